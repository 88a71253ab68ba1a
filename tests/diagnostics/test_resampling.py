import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesmix as bm
from bayesmix.diagnostics import resampling
from tests.support import blobs


def test_errors_of_separate_groups_are_the_textbook_ones():
    X, y = blobs((300, 200), 3, gap=30)
    fit = bm.GaussianMixture(family="VVV", init=y).fit(pd.DataFrame(X, columns=list("abc")))
    found = bm.bootstrap(fit, X, 2000)
    np.testing.assert_allclose(found.loc["weights", "se"], np.sqrt(0.6 * 0.4 / 500), rtol=0.06)
    for k in range(2):
        gaps = X[y == k] - X[y == k].mean(axis=0)
        terms = {("means", "b"): X[y == k, 1], ("variances", "c"): gaps[:, 2] ** 2}
        terms["covariances", "a × c"] = gaps[:, 0] * gaps[:, 2]
        terms["covariances", "b × c"] = gaps[:, 1] * gaps[:, 2]
        for (variable, feature), term in terms.items():
            line, error = found.loc[variable, k, feature], term.std() / np.sqrt(len(term))
            assert line["estimate"] == pytest.approx(term.mean())
            assert line["se"] == pytest.approx(error, rel=0.06)
            assert line["upper"] - line["lower"] == pytest.approx(2 * 1.645 * error, rel=0.08)
    assert (found.stability == 1).all()


def test_errors_agree_with_mclusts(dataset):
    X, _ = dataset("lecture")
    found = bm.bootstrap(bm.GaussianMixture(3, family="VVV").fit(X), X)
    # From MclustBootstrap, 999 resamples.
    np.testing.assert_allclose(found.loc["weights", "se"], [0.0252, 0.0251, 0.0128], rtol=0.15)
    means = [0.0896, 0.0472, 0.0577, 0.0614, 0.1849, 0.1475]
    np.testing.assert_allclose(found.loc["means", "se"], means, rtol=0.15)


def test_the_unstable_rows_are_those_between_clusters():
    X, y = blobs((80, 60), 2, gap=2.5)
    X = pd.DataFrame(X).rename(index="r{}".format)
    fit = bm.GaussianMixture(family="EEE", init=y).fit(X)
    stability = bm.bootstrap(fit, X, 200).stability
    assert stability.index.equals(X.index)
    assert stability.iloc[fit.uncertainty_.argmax()] < 0.8
    assert stability[fit.uncertainty_ < 0.01].min() > 0.98


def test_refits_whose_components_swap_are_matched(monkeypatch):
    X, y = blobs()
    fit = bm.GaussianMixture(family="VVI", init=y).fit(X)
    plain, multistart_em = bm.bootstrap(fit, X, 50), resampling.multistart_em
    monkeypatch.setattr(
        resampling,
        "multistart_em",
        lambda model, rows, starts, rules: multistart_em(model, rows, np.roll(starts, 1, 1), rules),
    )
    swapped = bm.bootstrap(fit, X, 50)
    np.testing.assert_allclose(swapped, plain, rtol=1e-6)
    pd.testing.assert_series_equal(swapped.stability, plain.stability)


@pytest.mark.filterwarnings("ignore:Every test up to")
def test_weights_order_and_threads_change_nothing(monkeypatch):
    X, _ = blobs((900, 600), 6)
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    copies = X.repeat(weights, axis=0)[::-1]
    found = []
    for threads, rows, given in ("1", X, weights), ("2", copies, None):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        fit = bm.GaussianMixture(2, family="VVV").fit(rows, sample_weight=given)
        test = bm.bootstrap_lrt(rows, "EEE", 19, max_components=2, sample_weight=given)
        found.append((bm.bootstrap(fit, rows, 40), test))
    np.testing.assert_allclose(found[0][0], found[1][0], atol=1e-5)
    np.testing.assert_allclose(*(test[["statistic", "critical"]].iloc[0] for _, test in found), rtol=1e-4)


@pytest.mark.parametrize("weight", [0.25, 100])
def test_errors_shrink_with_the_root_of_the_weight(weight):
    X = np.random.default_rng(0).normal(size=400)
    found = bm.bootstrap(bm.GaussianMixture(1).fit(X, sample_weight=weight), X)
    assert found.loc["means", "se"].item() == pytest.approx(X.std() / np.sqrt(400 * weight), rel=0.08)


@pytest.mark.parametrize("d", [3, 80])
def test_beta_mixtures_with_missing_cells_are_served(d):
    truth = bm.BetaMixture.from_parameters([0.6, 0.4], [[2] * d, [12] * d], [[12] * d, [3] * d])
    X, y = truth.sample(200)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    found = bm.bootstrap(bm.BetaMixture(2).fit(X), X, 400)
    errors = stats.sem(X[y == 0], nan_policy="omit")
    np.testing.assert_allclose(found.loc["means"].loc[0, "se"], errors, rtol=0.25)
    assert bm.bootstrap_lrt(X, "beta", 19).attrs["n_components"] == 2


def test_noise_and_missing_cells_are_resampled():
    random = np.random.default_rng(0)
    X, y = blobs((200, 150), 3, gap=15)
    X[random.random(X.shape) < 0.1] = np.nan
    assert bm.bootstrap_lrt(X, "VVV", 19).attrs["n_components"] == 2
    X = np.vstack([X, random.uniform(-60, 60, (50, 3))])
    found = bm.bootstrap(bm.GaussianMixture(2, family="VVV", noise=True).fit(X), X, 400)
    assert found.loc[("weights", -1, ""), "se"] == pytest.approx(np.sqrt(50 * 350 / 400**3), rel=0.15)
    errors = stats.sem(X[:350][y == 0], nan_policy="omit")
    np.testing.assert_allclose(found.loc["means"].loc[0, "se"], errors, rtol=0.15)


def test_degenerate_refits_are_counted_and_told():
    X, y = blobs((60, 5), 2, gap=20)
    fit = bm.GaussianMixture(family="VVV", init=y).fit(X)
    with pytest.warns(UserWarning, match="refits degenerated"):
        found = bm.bootstrap(fit, X, 100)
    assert found.attrs["n_failed"] > 5
    assert np.isfinite(found.to_numpy()).all()


def test_the_tests_stop_at_the_true_number():
    X, _ = blobs()
    found = bm.bootstrap_lrt(X, "VVV", 99)
    assert found["rejected"].tolist() == [True, True, False]
    assert (found["statistic"] > found["critical"]).tolist() == [True, True, False]
    assert found.attrs["n_components"] == 3
    gains = bm.GaussianMixture(range(1, 5), family="VVV").fit(X).selection_["log_likelihood"].diff()
    np.testing.assert_allclose(found["statistic"].iloc[:2], 2 * gains[1:3], atol=0.1)
    with pytest.warns(UserWarning, match="Raise max_components"):
        assert bm.bootstrap_lrt(X, "VVV", 19, max_components=2).attrs["n_components"] == 2


@pytest.mark.filterwarnings("ignore:Every test up to")
@pytest.mark.parametrize(("means", "family"), [([[0, 0]], "VVV"), ([[0, 0], [5, 0]], "EEE")])
def test_p_values_are_uniform_under_the_null(means, family):
    k, runs = len(means), 200
    truth = bm.GaussianMixture.from_parameters(np.full(k, 1 / k), means, np.eye(2))
    tests = [
        bm.bootstrap_lrt(truth.sample(80, 1000 + run)[0], family, 19, max_components=k + 1, random_state=run)
        for run in range(runs)
    ]
    p_values = np.array([test["p_value"].iloc[-1] for test in tests])
    for level in 0.05, 0.25, 0.5:
        assert stats.binomtest(int((p_values <= level).sum()), runs, level).pvalue > 0.005


def test_wrong_arguments_are_named():
    X, _ = blobs()
    with pytest.raises(TypeError, match="not a KMeans"):
        bm.bootstrap(bm.KMeans(), X)
    with pytest.raises(ValueError, match="Raise n_resamples"):
        bm.bootstrap_lrt(X, "VVV", 19, level=0.01)
    with pytest.raises(ValueError, match="Test on a sample"):
        bm.bootstrap_lrt(X, sample_weight=1e9)
    with pytest.raises(TypeError, match="one name"):
        bm.bootstrap_lrt(X, ["VVV", "EEE"])


def test_errors_are_not_drawn_from_a_minority_of_the_refits():
    X, y = blobs((60, 4, 4), 2, gap=20)
    with pytest.raises(ValueError, match=r"of 200 refits degenerated.*prior='auto'"):
        bm.bootstrap(bm.GaussianMixture(family="VVV", init=y).fit(X), X, 200)


def test_rows_with_no_sound_larger_fit_keep_the_smaller_model():
    X = np.random.default_rng(0).standard_normal((7, 3))
    with pytest.raises(ValueError, match="No model could be fitted"):
        bm.GaussianMixture(2, family="VVV").fit(X)
    found = bm.bootstrap_lrt(X, "VVV", 19)
    assert (found.attrs["n_components"], found.loc[1, "p_value"]) == (1, 1)
