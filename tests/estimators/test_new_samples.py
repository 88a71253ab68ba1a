"""Samples that a tree has not seen: from other tissues, and from other arrays."""

import numpy as np
import pandas as pd
import pytest

from bayesmix import RPMM, BetaMixture, load, save
from tests import methylation as simulate
from tests.methylation import methylation


@pytest.fixture(scope="module")
def held_out(shared):
    """Three trees, each with the third of the colon samples that it has not seen."""
    X, folds = simulate.colon(shared)[0], np.arange(334) % 3
    return [(RPMM().fit(X[folds != k]), X[folds == k]) for k in range(3)]


@pytest.fixture(scope="module")
def named():
    X = pd.DataFrame(methylation(d=80)[0]).rename(columns="cg{:08}".format, index="s{}".format)
    return RPMM().fit(X[::2]), X[1::2]


def test_held_out_samples_match_and_noise_does_not(held_out):
    assert sum((tree.predict(X) < 0).sum() for tree, X in held_out) <= 0.02 * 334
    for tree, X in held_out:
        table = tree.membership_table(np.random.default_rng(0).random(X.shape))
        assert (table[["cluster", "leaf", "certainty"]] == [-1, "no match", 0]).all(axis=None)
        np.testing.assert_allclose(table["p0"], 1 / tree.n_components_)


@pytest.mark.parametrize("criterion", ["replicated", "bic"])
@pytest.mark.parametrize(("known", "other"), [("blood", "lung"), ("lung", "blood"), ("lung", "placenta")])
def test_another_tissue_matches_no_class(shared, known, other, criterion):
    X = pd.read_csv(shared / "data" / "illumina_beta.csv", index_col=0)
    tissue = pd.read_csv(shared / "data" / "illumina_tissue.csv")["tissue"].to_numpy()
    tree = RPMM(criterion=criterion).fit(X[tissue == known][::2])
    assert (tree.predict(X[tissue == other]) == -1).all()
    assert (tree.predict(X[tissue == known][1::2]) == -1).sum() <= 1


def test_samples_that_are_sure_on_odd_and_on_even_probes_get_one_leaf(held_out):
    sure = changed = 0
    for tree, X in held_out:
        with pytest.warns(UserWarning, match="no values for 500 of the model's 1,000 probes"):
            odd, even = (tree.predict_proba(X.iloc[:, start::2]) for start in (0, 1))
        both = (odd.max(axis=1) > 0.99) & (even.max(axis=1) > 0.99)
        sure, changed = sure + both.sum(), changed + (odd.argmax(axis=1) != even.argmax(axis=1))[both].sum()
    assert sure >= 91
    assert changed <= 0.02 * sure


@pytest.mark.parametrize("seen", [1, 0.1])
def test_probabilities_are_calibrated_however_many_probes_are_seen(seen):
    random = np.random.default_rng(0)
    labels, step = np.arange(4300) % 3 == 0, 0.06 * random.choice([-1, 1], 100)
    means = random.uniform(0.3, 0.7, 100) + np.outer(labels + random.normal(0, 0.15, 4300), step)
    X = random.beta(40 * means, 40 * (1 - means))
    tree, new = RPMM().fit(X[:300]), np.where(random.random((4000, 100)) < seen, X[300:], np.nan)
    matched = tree.predict(new) >= 0
    membership, truth = tree.predict_proba(new)[matched], labels[300:][matched]
    assert matched.mean() > 0.99
    errors, expected = (membership.argmax(axis=1) != truth).sum(), (1 - membership.max(axis=1)).sum()
    assert 0.4 * expected < errors < 1.3 * expected


def test_a_flat_mixture_of_probes_rejects_noise_too_even_once_saved(named, tmp_path):
    X = named[1]
    save(BetaMixture(3).fit(X[::2]), tmp_path / "model.nc")
    fit, noise = load(tmp_path / "model.nc"), np.random.default_rng(1).random((5, 80))
    assert (fit.predict(noise) == -1).all()
    assert (fit.membership_table(noise)[["cluster", "uncertainty"]] == [-1, 1]).all(axis=None)
    with pytest.warns(UserWarning, match="no values for 20"):
        assert (fit.predict(X.iloc[:, 20:].add_suffix("_TC21")) >= 0).all()


def test_a_sample_with_no_cells_gets_the_classes_shares(named):
    tree, X = named
    np.testing.assert_allclose(tree.predict_proba(X[:1] * np.nan)[0], tree.weights_)


def test_absent_probes_count_as_missing_up_to_half(named):
    tree, X = named
    with pytest.warns(UserWarning, match="no values for 30 of the model's 80 probes"):
        found = tree.membership_table(X.iloc[:, :29:-1])
    pd.testing.assert_frame_equal(found, tree.membership_table(X.iloc[:, 30:].reindex(columns=X.columns)))
    with pytest.raises(ValueError, match="same kind of array"):
        tree.predict(X.iloc[:, :39])


def test_a_450k_model_averages_the_replicates_of_epic_v2(named):
    tree, X = named
    first, second = (X * 0.99).add_suffix("_TC21"), (X.iloc[:, :40] * 0.95).add_suffix("_BC110")
    second.iloc[0] = np.nan
    expected = X * np.where(np.arange(80) < 40, 0.97, 0.99)
    expected.iloc[0] = X.iloc[0] * 0.99
    found = tree.membership_table(pd.concat([second, first], axis=1).assign(note="text"))
    pd.testing.assert_frame_equal(found, tree.membership_table(expected), rtol=1e-9, atol=0)
