import numpy as np
import pandas as pd
import pytest
from scipy import special

from bayesmix import RPMM, adjust_for, separating_probes
from tests.methylation import diluted_subtypes, methylation
from tests.support import same_partition


def test_other_scales_get_the_residuals_of_least_squares_on_each_probes_own_cells():
    random = np.random.default_rng(0)
    X, age, batch = random.normal(size=(30, 4)), random.normal(size=30), np.arange(30) % 3
    X[random.random(X.shape) < 0.1] = np.nan
    design = np.column_stack([np.ones(30), age, batch == 1, batch == 2])
    found = adjust_for(X, {"age": age, "batch": batch}, categorical="batch")
    for column, adjusted in zip(X.T, found.T, strict=True):
        slopes = np.linalg.lstsq(design[~np.isnan(column)], column[~np.isnan(column)])[0]
        np.testing.assert_allclose(adjusted, column - (design - design.mean(axis=0)) @ slopes, atol=1e-6)


def test_batches_stop_being_classes_and_the_true_ones_stay():
    values, labels = methylation((40, 30), 200, missing=0.02)
    batch = pd.Series(np.resize(["a", "b"], 70)).rename(index="s{}".format)
    shifts = np.outer(batch == "a", np.random.default_rng(0).normal(0, 1, 200))
    X = pd.DataFrame(special.expit(special.logit(values) + shifts), batch.index)
    assert RPMM().fit(X).n_components_ == 4
    adjusted = adjust_for(X, batch[::-1])
    assert adjusted.isna().equals(X.isna())
    assert same_partition(RPMM().fit(adjusted).labels_, labels)


def test_purity_leaves_no_trace_in_beta_values():
    X, labels, purity = diluted_subtypes(np.random.default_rng(0), 300)
    adjusted = adjust_for(X, purity)
    assert 0 <= adjusted.min() < adjusted.max() <= 1
    assert np.abs(np.corrcoef(purity, adjusted.T)[0, 1:]).max() < 0.1
    assert same_partition(RPMM().fit(adjusted).labels_, labels)


@pytest.mark.parametrize(
    ("covariate", "cause"),
    [([1.0, np.nan] * 5, "missing for 5"), (list("abcdefghij"), "too many effects"), ([1, 2], "has 2 rows")],
)
def test_covariates_that_cannot_be_taken_out_are_named(covariate, cause):
    with pytest.raises(ValueError, match=cause):
        adjust_for(methylation((10,))[0], {"x": covariate})


def test_plain_labels_separate_probes_as_a_fit_with_those_classes_does():
    values, labels = methylation(changed=0.6, missing=0.05)
    X = pd.DataFrame(values).rename(index="s{}".format)
    names = pd.Series(np.take(["blood", "lung", "brain"], labels), X.index)
    expected = separating_probes(RPMM(criterion="bic").fit(X), X, 0, [1, 2])
    for given, a in (names[::-1], "blood"), (labels + 5, 5), (names.tolist(), ["blood"]):
        pd.testing.assert_frame_equal(separating_probes(given, X, a), expected)
    known = separating_probes(names.where(names != "brain"), X, "blood")
    pd.testing.assert_frame_equal(known, separating_probes(names, X, "blood", "lung"))
    with pytest.raises(ValueError, match="no class 'liver'"):
        separating_probes(names, X, "liver")
