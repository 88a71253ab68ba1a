"""RPMM's default: classes that are real, and a certainty that says how far they are."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from bayesmix import RPMM, beta_to_m
from tests import methylation as simulate
from tests.methylation import exceptions, methylation
from tests.support import same_partition


@pytest.fixture(scope="module")
def colon(shared):
    return simulate.colon(shared)


@pytest.fixture(scope="module")
def blood(shared):
    return pd.read_csv(shared / "data" / "blood_beta.csv.gz", index_col=0).T.to_numpy()


def is_split(X, distribution="beta"):
    return RPMM(distribution, max_depth=1).fit(X).n_components_ > 1


def test_a_blend_of_two_profiles_is_one_class_where_housemans_rule_cuts_it():
    X = simulate.blend(np.random.default_rng(0), 200, 1000)
    tree, housemans = RPMM().fit(X), RPMM(criterion="bic", max_depth=1).fit(X)
    root = tree.nodes_.loc["root"]
    assert root["status"] == "no gap"
    assert root["split_chance"] < 0.1
    assert housemans.n_components_ == 2
    assert "not tested" in housemans.summary().notes[-1]
    assert "certainty" not in housemans.membership_table()


def test_real_data_with_each_probe_shuffled_are_one_class(colon, blood):
    for X in colon[0].to_numpy(), blood:
        assert not is_split(np.random.default_rng(0).permuted(X, axis=0))


def test_at_most_one_in_twenty_populations_of_one_class_is_split(colon):
    def shuffled(random, n, d):
        return random.permuted(colon[0].to_numpy()[:, random.permutation(1000)[:d]], axis=0)[:n]

    random = np.random.default_rng(0)
    kinds = simulate.independent, simulate.blocks, simulate.cell_mixture, shuffled
    assert sum(is_split(kind(random, n, 200)) for kind in kinds for n in [20, 40, 60, 100, 150] * 5) <= 5


@pytest.mark.parametrize("distribution", ["beta", "gaussian"])
@pytest.mark.parametrize("d", [5, 10, 20])
def test_a_small_group_with_few_probes_is_one_leaf(distribution, d):
    groups = [methylation((n,), d, seed=seed)[0] for n in (8, 10, 12, 16, 24, 40) for seed in range(10)]
    scale = beta_to_m if distribution == "gaussian" else np.asarray
    assert sum(is_split(scale(X), distribution) for X in groups) <= 3


def test_one_probe_with_two_levels_makes_no_class():
    X = methylation((100,), 8)[0]
    X[:, 0] = np.random.default_rng(0).beta(np.resize([4, 60], 100), np.resize([60, 4], 100))
    assert RPMM().fit(X).nodes_["status"].tolist() == ["does not replicate"]


def test_ratios_of_few_reads_are_not_split_by_their_graininess():
    random = np.random.default_rng(0)
    X, _ = simulate.sequenced(random, np.tile(random.uniform(0.03, 0.97, 500), (80, 1)), [15, 50] * 40)
    assert not is_split(X)


def test_subtypes_are_found_under_varying_purity():
    X, labels, _ = simulate.diluted_subtypes(np.random.default_rng(0))
    tree = RPMM().fit(X)
    assert same_partition(tree.labels_, labels)
    splits = tree.nodes_.query("status == 'split'")
    assert (splits["gap"] > splits["gap_needed"]).all()
    assert (splits[["replication", "split_chance"]] > 0.95).all(axis=None)


def test_many_classes_are_found_although_none_alone_pays_for_a_component():
    X, labels = methylation((5,) * 12, 500, 0.1)
    assert same_partition(RPMM().fit(X).labels_, labels)


def test_three_samples_are_told_from_three_if_leaves_may_be_so_light():
    X, labels = methylation((3, 3), 200)
    assert same_partition(RPMM(min_leaf_weight=3).fit(X).labels_, labels)


def test_the_order_of_samples_and_probes_changes_nothing():
    X, random = methylation((30, 20, 12), changed=0.12, missing=0.05)[0], np.random.default_rng(0)
    rows, columns = random.permutation(62), random.permutation(60)
    tree, shuffled = RPMM().fit(X), RPMM().fit(X[rows][:, columns])
    assert tree.n_components_ > 1
    np.testing.assert_allclose(shuffled.certainty_, tree.certainty_[rows], atol=1e-4)


def test_housemans_tissues_are_found_at_least_as_well_as_by_r(shared):
    X = pd.read_csv(shared / "data" / "illumina_beta.csv", index_col=0)
    tissue = pd.read_csv(shared / "data" / "illumina_tissue.csv")["tissue"]
    assert adjusted_rand_score(tissue, RPMM().fit(X).labels_) >= 0.43


def test_normal_colon_is_kept_apart_from_the_tumours(colon):
    assert exceptions(RPMM().fit(colon[0]).labels_, colon[1]) <= 4


@pytest.mark.parametrize(("size", "least"), [(4, 15), (8, 16)])
def test_a_few_tumours_are_told_from_a_few_normals_and_it_shows(colon, size, least):
    (X, normal), random, found = colon, np.random.default_rng(0), []
    for _ in range(20):
        rows = np.concatenate(
            [random.choice(np.flatnonzero(side), size, False) for side in (normal, ~normal)]
        )
        tree = RPMM().fit(X.iloc[rows])
        if not exceptions(tree.labels_, normal[rows]):
            found.append(tree.pruned(1).membership_table()[["certainty", "loo_membership"]].mean())
    assert len(found) >= least
    assert (np.mean(found, axis=0) > [0.8, 0.95]).all()
    assert np.min(found) > 0.65


def test_pairs_that_are_called_sure_agree_between_overlapping_subsamples(colon):
    X, random = colon[0], np.random.default_rng(0)
    first, second = (RPMM().fit(X.sample(frac=0.8, random_state=random)).membership_table() for _ in range(2))
    for one, other in (first, second), (second, first):
        sure = one.index[one["certainty"] > 0.9].intersection(other.index)
        assert len(sure) > 50
        together = [np.equal.outer(*[table.loc[sure, "cluster"].to_numpy()] * 2) for table in (one, other)]
        assert (together[0] == together[1]).mean() >= 0.95


def test_the_certainty_is_how_often_a_sample_keeps_its_class_in_another_study():
    random, said, kept = np.random.default_rng(0), [], []
    for spread in np.linspace(0.12, 0.3, 60):
        labels, step = np.arange(120) % 60 < 24, random.uniform(0.07, 0.2) * random.choice([-1, 1], 60)
        means = random.uniform(0.4, 0.6, 60) + np.outer(labels + random.normal(0, spread, 120), step)
        X = random.beta(60 * means.clip(0.02, 0.98), 60 * (1 - means.clip(0.02, 0.98)))
        tree, again = RPMM().fit(X[:60]), RPMM().fit(X[60:]).predict(X[:60])
        old, new = (np.equal.outer(found, found) for found in (tree.labels_, again))
        said.append(tree.certainty_.mean())
        kept.append(((old & new).sum(axis=1) / (old | new).sum(axis=1)).mean())
    assert 0.6 < np.mean(kept) < 0.95
    assert np.mean(said) == pytest.approx(np.mean(kept), abs=0.08)


def test_there_is_one_certainty_under_every_documented_name():
    X = methylation((30, 20), 40, changed=0.15)[0]
    tree = RPMM().fit(X)
    table = tree.membership_table()
    np.testing.assert_allclose(table["certainty"], tree.certainty_)
    for same in table["stability"], 1 - table["uncertainty"], tree.stability_, 1 - tree.uncertainty_:
        np.testing.assert_allclose(same, tree.certainty_)
    np.testing.assert_array_equal(tree.predict_proba(X), tree.loo_membership_)
    assert list(tree.summary().tables["Leaves"]) == ["leaf", "weight", "rows", "certainty", "status"]
