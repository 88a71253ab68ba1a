"""The models in models/ run, and find what they were built to find."""

import pytest

from models import covariate_weights, gaussian_family, sparse_mixture


@pytest.mark.filterwarnings("ignore:PyTensor could not link to a BLAS")  # From pm.LKJCorr.
def test_a_constraint_of_ones_own_separates_setosa():
    weights = gaussian_family.main(200).posterior["weights"]
    assert weights.mean(("chain", "draw"))[1].item() == pytest.approx(1 / 3, abs=0.03)


def test_a_covariates_effect_on_the_weights_is_recovered():
    slopes = covariate_weights.main(200).posterior["slopes"]
    assert slopes.mean().item() == pytest.approx(1.5, abs=3 * slopes.std().item())
    assert slopes.std() < 0.4


def test_a_sparse_mixture_counts_the_clusters():
    assert sparse_mixture.main(200).argmax() == 3
