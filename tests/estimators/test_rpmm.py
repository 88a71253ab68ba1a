import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesmix import RPMM, BetaMixture, beta_to_m, read_methylation
from tests.methylation import methylation
from tests.support import same_partition

either = pytest.mark.parametrize("criterion", ["replicated", "bic"])


@pytest.fixture(scope="module")
def illumina(shared):
    X = pd.read_csv(shared / "data" / "illumina_beta.csv", index_col=0)
    return X, RPMM(criterion="bic").fit(X)


def test_the_top_of_the_tree_is_rs_or_likelier(shared, illumina):
    _, tree = illumina
    theirs = pd.read_csv(shared / "reference" / "rpmm_depth2_nodes.csv", index_col=0)
    leaves = pd.read_csv(shared / "reference" / "rpmm_depth2_leaves.csv")["leaf"]
    for name in "root", "rL", "rR":
        assert tree.nodes_.loc[name, "bic_one"] == pytest.approx(theirs.loc[name, "bic_one"], rel=1e-7)
        assert tree.nodes_.loc[name, "bic_two"] <= theirs.loc[name, "bic_two"] + 1e-3
        below = leaves.str.startswith(name).to_numpy()
        likelier = tree.nodes_.loc[name, "bic_two"] < theirs.loc[name, "bic_two"] - 1
        assert likelier or same_partition(tree.cut(2)[below], leaves[below])


def test_blood_and_placenta_sit_in_pure_leaves_and_no_leaf_is_tiny(shared, illumina):
    _, tree = illumina
    table = pd.crosstab(tree.labels_, pd.read_csv(shared / "data" / "illumina_tissue.csv")["tissue"])
    in_pure = table[(table > 0).sum(axis=1) == 1].sum()
    assert in_pure["blood"] == 85
    assert in_pure["placenta"] >= 17
    assert table.sum(axis=1).min() >= 4
    assert np.count_nonzero(tree.uncertainty_ > 0.01) < 5
    assert np.count_nonzero(tree.loo_membership_.argmax(axis=1) != tree.labels_) > 25


@either
def test_a_node_holds_the_normal_colon_samples(shared, criterion):
    X = read_methylation(shared / "data" / "tcga_coad_chr21.tsv.gz", top=1000)
    tree, normal = RPMM(criterion=criterion).fit(X), X.index.str[13:15] == "11"
    leaves = tree.membership_table()["leaf"]
    inside = [leaves.str.startswith(name).to_numpy() for name in tree.nodes_.index]
    assert any(node[normal].all() and node[~normal].sum() <= 1 for node in inside)


@either
def test_a_cut_equals_a_fit_to_that_depth(illumina, criterion):
    X, _ = illumina
    tree = RPMM(criterion=criterion).fit(X)
    shallow, pruned = RPMM(criterion=criterion, max_depth=3).fit(X), tree.pruned(3)
    pd.testing.assert_frame_equal(pruned.membership_table(), shallow.membership_table())
    pd.testing.assert_series_equal(pruned.nodes_["bic_one"], shallow.nodes_["bic_one"])
    np.testing.assert_array_equal(pruned.predict(X), tree.cut(3))
    assert not tree.cut(0).any()
    np.testing.assert_array_equal(tree.cut(99), tree.labels_)


@pytest.mark.parametrize("distribution", ["beta", "gaussian"])
@pytest.mark.parametrize("n", [6, 8, 9, 12, 20, 40])
@either
def test_a_homogeneous_group_is_one_leaf(distribution, n, criterion):
    samples = [methylation((n,), 100, missing=0.03, seed=seed)[0] for seed in range(20)]
    scale = beta_to_m if distribution == "gaussian" else np.asarray
    assert sum(RPMM(distribution, criterion=criterion).fit(scale(X)).n_components_ > 1 for X in samples) <= 1


@either
def test_an_outlier_does_not_hide_a_split(criterion):
    X, labels = methylation((20, 20), 200, changed=0.15)
    X[0] = 1 - X[0]
    assert same_partition(RPMM(criterion=criterion, max_depth=1).fit(X).labels_[1:], labels[1:])


def test_soft_weights_are_passed_down_and_scored_as_in_the_lecture():
    X = methylation((150, 150, 100), 3, changed=1, seed=5)[0] ** 0.8
    X = np.vstack([X, np.random.default_rng(0).random((60, 3))])
    tree, top = (RPMM(criterion="bic", max_depth=depth).fit(X) for depth in (2, 1))
    weights = top.membership_[:, top.leaves_.index("rL")]
    assert np.count_nonzero((weights > 0.01) & (weights < 0.99)) > 5
    node = tree.nodes_.loc["rL"]
    assert node["weight"] == pytest.approx(weights.sum())
    assert node["bic_one"] == pytest.approx(BetaMixture(1).fit(X, sample_weight=weights).bic_)
    two = BetaMixture(init=tree.labels_ == tree.leaves_.index("rLL")).fit(X, sample_weight=weights)
    assert node["bic_two"] == pytest.approx(two.bic_, abs=0.1)


def test_the_other_rules_add_their_penalties():
    X = methylation((40, 30, 20), 4, changed=0.8, seed=3)[0]
    plain, level, icl = (RPMM(criterion=rule).fit(X) for rule in ("bic", "level_bic", "icl"))
    log_weight = np.log(plain.nodes_.loc["rL", "weight"])
    extra = (level.nodes_[["bic_one", "bic_two"]] - plain.nodes_[["bic_one", "bic_two"]]).loc[["root", "rL"]]
    np.testing.assert_allclose(extra, [[0, 0], [8 * log_weight, 17 * log_weight]])
    doubt = -np.log(plain.pruned(1).membership_.max(axis=1)).sum()
    assert icl.nodes_["bic_two"].iloc[0] - plain.nodes_["bic_two"].iloc[0] == pytest.approx(
        2 * doubt, abs=1e-6
    )


@pytest.mark.parametrize(("criterion", "why"), [("replicated", "no gap"), ("bic", "one class fits better")])
def test_every_leaf_says_why_it_stopped_and_the_tree_prints(criterion, why):
    X = methylation((30, 20, 6), changed=0.6)[0]
    tree = RPMM(criterion=criterion).fit(X)
    assert tree.nodes_.loc[tree.leaves_, "status"].tolist() == [
        *[why] * 2,
        "too light for two leaves",
    ]
    assert RPMM(max_depth=0).fit(X).nodes_["status"].tolist() == ["reached max_depth"]
    assert RPMM(criterion=criterion, min_leaf_weight=10).fit(X).nodes_["weight"].min() >= 9.99
    lines = str(tree).splitlines()
    assert [line.lstrip("├└│─ ").split()[0] for line in lines] == tree.nodes_.index.tolist()


@either
def test_new_samples_go_to_their_groups_leaves(criterion):
    X, labels = methylation((60, 40, 24), missing=0.1)
    tree = RPMM(criterion=criterion).fit(X[::2])
    assert same_partition(tree.predict(X), labels)
    np.testing.assert_array_equal(tree.as_mixture().predict(X), tree.predict(X))


@pytest.mark.parametrize("d", [10, 60])
@either
def test_gaussian_trees_score_as_scipy_does_in_any_units(d, criterion):
    X, labels = methylation((40, 30, 20), d, changed=0.8, missing=0.1)
    M = beta_to_m(X) * np.geomspace(1e-6, 1e6, d) + 1e8 * (np.arange(d) == d - 1)
    tree = RPMM("gaussian", criterion=criterion, max_depth=2, min_leaf_weight=15).fit(M)
    assert same_partition(tree.labels_, labels)
    log_likelihood = np.nansum(stats.norm.logpdf(M, np.nanmean(M, axis=0), np.nanstd(M, axis=0)))
    assert tree.nodes_["bic_one"].iloc[0] == pytest.approx(2 * d * np.log(90) - 2 * log_likelihood)
    np.testing.assert_allclose(tree.variances_[0], np.nanvar(M[labels == 0], axis=0), rtol=1e-3)
    whole = np.where(np.isnan(M), tree.means_[0], M)
    joint = stats.norm.logpdf(whole[:, None], tree.means_, tree.variances_**0.5).sum(axis=2)
    expected = special.logsumexp(joint + np.log(tree.weights_), axis=1)
    np.testing.assert_allclose(tree.as_mixture().score_samples(whole), expected)


def test_a_gaussian_tree_leaves_out_a_constant_column_and_does_not_split_on_ties():
    items = pd.DataFrame(np.random.default_rng(0).binomial(4, 0.5, (300, 6))).assign(site=3)
    with pytest.warns(UserWarning, match="'site' .constant"):
        tree = RPMM("gaussian").fit(items)
    assert tree.leaves_ == ["root"]
    assert not tree.predict(items).any()


@pytest.mark.parametrize(
    "wrong",
    [{"distribution": "t"}, {"criterion": "aic"}, {"max_depth": -1}, {"min_leaf_weight": 1}, {"margin": 1}],
)
def test_bad_arguments_are_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        RPMM(**wrong).fit(methylation()[0])
