"""The models in models/ run, find what they were built to find, and reach ArviZ's comparison."""

import arviz as az
import numpy as np
import pytest

import bayesmix as bm
from models import (
    covariate_weights,
    gaussian_family,
    regressions,
    shared_across_sites,
    shared_precision,
    sparse_mixture,
    student_components,
)

# Such short runs warn of too few draws.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def gain_over_one_component(posterior):
    """In elpd, by ArviZ from PyMC's own log-likelihoods, which must be those that the posterior computes."""
    X, kind = posterior.features().values, posterior.draws.specification.distribution.name
    one = bm.sample_posterior(bm.Mixture(1, distribution=kind).fit(X), X, draws=200)
    table = az.compare({"own": posterior.trace, "one": one.trace}, round_to="none")
    assert table.loc["own", "elpd"] == pytest.approx(posterior.loo().elpd, abs=1)
    assert not [note for note in posterior.notes if "log-likelihood differs" in note]
    return table.loc["own", "elpd"] - table.loc["one", "elpd"]


def test_a_constraint_of_ones_own_separates_setosa():
    posterior = gaussian_family.main(200)
    assert posterior.weights_[1] == pytest.approx(1 / 3, abs=0.03)
    assert gain_over_one_component(posterior) > 50


def test_a_covariates_effect_on_the_weights_is_recovered():
    posterior = covariate_weights.main(200)
    slopes = posterior.trace.posterior["slopes"]
    assert slopes.mean().item() == pytest.approx(1.5, abs=3 * slopes.std().item())
    assert slopes.std() < 0.4
    assert gain_over_one_component(posterior) > 50


def test_a_sparse_mixture_counts_the_clusters():
    posterior, shares = sparse_mixture.main(200)
    assert shares.argmax() == 3
    assert gain_over_one_component(posterior) > 50


def test_probes_that_share_a_prior_have_better_precisions():
    posterior, errors = shared_precision.main(200)
    assert errors["shared"] < 0.7 * errors["each alone"]
    assert gain_over_one_component(posterior) > 50


def test_each_sites_weights_are_recovered():
    posterior = shared_across_sites.main(200)
    found = posterior.trace.posterior["site_weights"].sel(component=1).to_numpy().reshape(-1, 4)
    assert (np.abs(found.mean(axis=0) - [0.1, 0.3, 0.7, 0.4]) < 3 * found.std(axis=0)).all()
    assert found[:, :3].std(axis=0).max() < 0.08
    assert gain_over_one_component(posterior) > 30


def test_crossing_lines_are_told_apart_and_relabelled():
    posterior = regressions.main(200)
    slopes = posterior.trace.posterior["slopes"]
    np.testing.assert_allclose(np.sort(slopes.mean(("chain", "draw"))[0]), [-0.5, 1], atol=0.1)
    assert slopes.std(("chain", "draw")).max() < 0.1
    assert gain_over_one_component(posterior) > 30


def test_heavy_tails_are_recovered():
    posterior = student_components.main(200)
    dof = posterior.trace.posterior["degrees_of_freedom"]
    assert dof.mean().item() == pytest.approx(3, abs=3 * dof.std().item())
    assert dof.std() < 2
    assert gain_over_one_component(posterior) > 50
