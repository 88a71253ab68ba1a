from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from bayesmix import GaussianMixture, KMeans, ModelHierarchy, associate, separating_probes
from bayesmix.estimators.training import Training


def fit_of(membership, names=None, weights=None, **more):
    return SimpleNamespace(
        membership_=membership,
        labels_=membership.argmax(axis=1),
        row_names_=names,
        training_=Training(0, None, [], names, None, weights),
        **more,
    )


@pytest.fixture(scope="module")
def study():
    random = np.random.default_rng(0)
    group = np.repeat([0, 1, 2], [50, 30, 20])
    names = pd.Index([f"s{i}" for i in range(100)])
    X = pd.DataFrame(random.normal(size=(100, 3)), names, ["first", "second", "noise"])
    X["first"] += 8 * (group == 1)
    X["second"] += 8 * (group == 2)
    covariates = pd.DataFrame(
        {"tissue": np.array(list("abc"))[group], "age": random.normal(50 + 10 * group, 8)}, names
    ).assign(batch=random.integers(3, size=100))
    return GaussianMixture(3, family="EII").fit(X), X, covariates


def test_related_covariates_are_found(study):
    fit, _, covariates = study
    table = associate(fit, covariates, categorical="batch")
    assert table["kind"].tolist() == ["categorical", "numeric", "categorical"]
    assert table["p_value"].tolist()[:2] == [1e-4, 1e-4]
    assert table["p_adjusted"].tolist() == pytest.approx([3e-4, 3e-4, table["p_value"]["batch"]])
    assert table["p_value"]["batch"] > 0.05


@pytest.mark.parametrize("n", [200, 30_011])
def test_hard_classes_give_the_textbook_effects_and_p_values(n):
    random = np.random.default_rng(n)
    labels, level, value = np.sort(random.integers(4, size=n)), random.integers(3, size=n), random.random(n)
    table = associate(fit_of(np.eye(4)[labels]), {"level": level.astype(str), "value": 1e6 + value})
    counts = pd.crosstab(labels, level)
    anova = stats.f_oneway(*(value[labels == k] for k in range(4)))
    eta = np.sqrt(3 * anova.statistic / (3 * anova.statistic + n - 4))
    assert table["effect"].tolist() == pytest.approx([stats.contingency.association(counts), eta])
    expected = [stats.chi2_contingency(counts).pvalue, anova.pvalue]
    assert table["p_value"].tolist() == pytest.approx(expected, abs=0.025)


def test_soft_classes_agree_with_trying_every_permutation():
    random = np.random.default_rng(1)
    membership, value = random.dirichlet([0.3] * 3, 7), np.array([0, 0, 1, 1, 2, 5, 9.0])
    centred = np.array(list(permutations(value - value.mean())))
    shares = ((centred @ membership) ** 2 / membership.sum(axis=0)).sum(axis=1) / (centred[0] ** 2).sum()
    row = associate(fit_of(membership), value, n_permutations=100_000).iloc[0]
    assert row["p_value"] == pytest.approx(np.mean(shares >= shares[0] - 1e-12), abs=0.01)
    assert [row["effect"] ** 2, row["chance"] ** 2] == pytest.approx([shares[0], shares.mean()])


@pytest.mark.parametrize("n", [12, 90, 1013])
def test_the_level_holds_with_rare_classes_and_heavy_tails(n):
    random = np.random.default_rng(n)
    fit = fit_of(random.dirichlet([0.5, 0.2, 0.01], n))
    tails = pd.DataFrame(random.standard_cauchy((n, 400))).mask(random.random((n, 400)) < 0.1)
    rare = pd.DataFrame(random.choice(list("abc"), (n, 400), p=[0.6, 0.37, 0.03]))
    for covariates in (tails, rare):
        p_values = associate(fit, covariates, n_permutations=200)["p_value"].dropna()
        for level in (0.05, 0.5):
            assert stats.binomtest((p_values <= level).sum(), len(p_values), level).pvalue > 0.002


def test_samples_are_matched_by_name_wherever_the_names_are(study):
    fit, _, covariates = study
    expected = associate(fit, covariates)
    shuffled = covariates.sample(frac=1, random_state=0)
    extra = pd.concat([shuffled, shuffled.head(2).set_axis(["other", "other"])])
    for given in (shuffled, extra, shuffled.reset_index(), pl.from_pandas(shuffled.reset_index())):
        pd.testing.assert_frame_equal(associate(fit, given), expected)
    assert associate(fit, covariates["age"].to_numpy())["effect"][0] == expected["effect"]["age"]


def test_numbered_samples_match_their_names_as_text():
    fit = fit_of(np.eye(2)[[0, 0, 1, 1]], pd.Index(["3", "2", "1", "0"], name="sample"))
    covariates = pd.DataFrame({"sample": [0, 2, 1, 3], "kind": list("abab")})
    assert associate(fit, covariates)["effect"].to_dict() == {"kind": pytest.approx(1)}


def test_unmatched_samples_are_counted_and_missing_values_left_out(study):
    fit, _, covariates = study
    with pytest.warns(UserWarning, match="10 of the 100 fitted samples are not in covariates.*'s0'"):
        fewer = associate(fit, covariates[10:])
    blanked = covariates.astype({"batch": "Int64"})
    blanked.iloc[:10] = ["", np.nan, pd.NA]
    assert fewer.attrs["unmatched"] == 10
    pd.testing.assert_frame_equal(associate(fit, blanked), fewer)


def test_bad_matches_are_refused(study):
    fit, _, covariates = study
    with pytest.raises(ValueError, match=r"No fitted sample.*'s0'.*'xs0'"):
        associate(fit, covariates.add_prefix("x", axis=0))
    with pytest.raises(ValueError, match="covariates has several rows named 's1'"):
        associate(fit, covariates.rename({"s0": "s1"}))
    with pytest.raises(ValueError, match="99 rows and the fit has 100"):
        associate(fit_of(fit.membership_), covariates[1:])


def test_untestable_covariates_say_why_and_cost_no_power(study):
    fit, _, covariates = study
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(covariates["age"], "D")
    table = associate(fit, pd.DataFrame({"id": "x" + day.index, "same": 1, "none": None, "day": day}))
    assert table["status"].tolist() == ["a level for each sample", "one value only", "no values", "ok"]
    assert table["p_adjusted"]["day"] == table["p_value"]["day"]
    assert associate(fit_of(np.ones((100, 1))), day)["status"].tolist() == ["one class only"]


def test_separating_probes_agree_with_the_correlation_over_observed_cells(study):
    fit, X, _ = study
    X = X.assign(flat=0.1, unseen=X["noise"].where(fit.labels_ == 0)) + 1e6
    X.iloc[::7, 0] = np.nan
    table = separating_probes(fit, X[::-1], 1, 0)
    assert table.index[[0, 3, 4]].tolist() == ["first", "flat", "unseen"]
    both = X["first"].notna() & (fit.labels_ < 2)
    expected = np.corrcoef(X["first"][both], fit.labels_[both])[0, 1]
    assert table["correlation"]["first"] == pytest.approx(expected, abs=1e-4)
    assert table["mean_a"]["first"] == pytest.approx(X["first"][fit.labels_ == 1].mean(), abs=1e-3)


def test_nodes_stand_for_their_leaves(study):
    fit, X, _ = study
    tree = fit_of(fit.membership_, fit.row_names_, leaves_=["rLL", "rLR", "rR"])
    pd.testing.assert_frame_equal(separating_probes(tree, X, "rL", "rR"), separating_probes(fit, X, [0, 1]))
    with pytest.raises(ValueError, match="separate sets"):
        separating_probes(tree, X, "rL", "rLR")
    with pytest.raises(ValueError, match=r"no class 'rRL'.*rLL, rLR, rR"):
        separating_probes(tree, X, "rRL", 0)


def test_a_fits_weights_count_as_repeated_samples(study):
    _, X, covariates = study
    counts = np.random.default_rng(0).integers(4, size=len(X))
    fit = GaussianMixture(3, family="EII").fit(X, sample_weight=counts)
    copies = np.repeat(np.arange(len(X)), counts)
    repeated = fit_of(fit.membership_[copies])
    pd.testing.assert_frame_equal(
        associate(fit, covariates[::-1]), associate(repeated, covariates.iloc[copies])
    )
    pd.testing.assert_frame_equal(
        separating_probes(fit, X, 0), separating_probes(repeated, X.iloc[copies], 0)
    )
    assert associate(fit, covariates, sample_weight=1)["n"].tolist() == [100] * 3
    with pytest.raises(ValueError, match=r"whole weights.*sample_weight=1"):
        associate(fit, covariates, sample_weight=counts / 2)


def test_hard_clusters_are_tested_too(study):
    _, X, covariates = study
    table = associate(KMeans(3).fit(X), covariates, random_state=np.random.default_rng(0))
    assert table["effect"]["tissue"] == pytest.approx(1)
    assert associate(ModelHierarchy().fit(X, sample_weight=2), covariates)["n"].tolist() == [200] * 3
