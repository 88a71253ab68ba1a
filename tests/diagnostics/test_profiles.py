"""How clusters differ on other columns, and pipelines and posteriors in place of a fit."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import bayesmix as bm
from tests.bayes.support import SLOW, sample


def survey(seed, n=1000, gap=1.8):
    """Two groups whose centres are `gap` apart, and whose outcomes differ by 2."""
    random = np.random.default_rng(seed)
    labels = (random.random(n) < 0.45).astype(int)
    X = pd.DataFrame(random.normal(np.outer(labels, [gap, 0])), [f"r{i}" for i in range(n)], ["a", "b"])
    answers = np.where(random.random(n) < np.array([0.2, 0.7])[labels], "yes", "no")
    return X, pd.DataFrame({"outcome": random.normal(2 * labels), "answer": answers}, X.index), labels


@SLOW
@pytest.mark.parametrize("source", ["fit", "posterior"])
def test_a_difference_between_overlapping_groups_is_unbiased_and_covered(source):
    gaps, covered = [], []
    for seed in range(150):
        X, others, labels = survey(seed)
        fit = bm.GaussianMixture(family="EII", init=labels).fit(X)
        model = fit if source == "fit" else sample(fit, X, draws=100, thin=10, tune=20, chains=2)
        table = bm.profile(model, others).loc[["outcome", "answer=yes"]]
        order = np.argsort(fit.means_[:, 0])
        estimate, lower, upper = table.to_numpy().reshape(2, 2, 3)[:, order].transpose(2, 0, 1)
        gaps.append(np.diff(estimate[0]))
        covered.append((lower < [[0, 2], [0.2, 0.7]]) & (upper > [[0, 2], [0.2, 0.7]]))
    assert np.mean(gaps) == pytest.approx(2, abs=0.05)
    assert (np.abs(np.mean(covered, axis=(0, 2)) - 0.9) <= 0.04).all()


def test_the_correction_undoes_the_blurring_of_plain_means():
    X, others, _ = survey(0, 20_000)
    fit = bm.GaussianMixture(2, family="EII").fit(X)
    found = bm.profile(fit, others.sample(frac=1, random_state=0))
    assert np.ptp(others["outcome"].groupby(fit.labels_).mean()) < 1.35
    np.testing.assert_allclose(found.loc["outcome"]["estimate"], [0, 2], atol=0.06)
    np.testing.assert_allclose(found.loc["answer=yes"]["estimate"], [0.2, 0.7], atol=0.025)


def test_distinct_clusters_get_plain_means_with_students_and_wilsons_intervals():
    X, others, labels = survey(1, 40, gap=30)
    others.iloc[:3, 0], others["rare"] = np.nan, pd.Categorical(np.where(labels, "x", "y"))
    fit = bm.GaussianMixture(2, family="EII").fit(X)
    found = bm.profile(fit, others)
    for k, own in others["outcome"].groupby(fit.labels_):
        ends = stats.ttest_1samp(own.dropna(), 0).confidence_interval(0.9)
        np.testing.assert_allclose(found.loc["outcome", k], [own.mean(), *ends])
    lacking = fit.labels_[labels == 0][0]
    wilson = stats.binomtest(0, np.sum(labels == 0)).proportion_ci(0.9, "wilson")
    np.testing.assert_allclose(found.loc["rare=x", lacking], [0, *wilson], atol=1e-12)


def test_weights_count_as_copies():
    X, others, _ = survey(2, 60, gap=4)
    weights, fit = np.arange(60) % 3, bm.KMeans(2).fit(X)
    copies = others.iloc[np.arange(60).repeat(weights)]
    means = copies["outcome"].groupby(fit.labels_.repeat(weights))
    found = bm.profile(fit, others, sample_weight=weights).loc["outcome"]
    np.testing.assert_allclose(
        found["upper"], means.mean() + stats.t.ppf(0.95, means.size() - 1) * means.sem()
    )


def test_columns_that_cannot_be_profiled_are_named():
    X, others, _ = survey(3, 100, gap=5)
    fit = bm.GaussianMixture(2, family="EII").fit(X)
    with pytest.warns(UserWarning, match=r"\['a', 'b'\] were clustered"):
        assert bm.profile(fit, X.join(others)).index.unique(0).tolist() == [
            "outcome",
            "answer=no",
            "answer=yes",
        ]
    with pytest.warns(UserWarning, match="100 levels"), pytest.raises(ValueError, match="no column"):
        bm.profile(fit, np.array(X.index))


@pytest.mark.filterwarnings("ignore:LOO is unreliable")
def test_a_pipeline_and_its_posterior_answer_as_the_last_step_does_on_transformed_rows(tmp_path):
    X, others, _ = survey(4, 200, gap=4)
    X = 50 * X + 100
    pipeline = make_pipeline(StandardScaler(), bm.GaussianMixture(2, family="VVI")).fit(X)
    fit, scaled = pipeline[-1], pipeline[0].transform(X)
    piped, plain = sample(pipeline, X), sample(fit, scaled)
    np.testing.assert_array_equal(piped.predict_proba(X[:5]), plain.predict_proba(scaled[:5]))
    for first in pipeline, piped.fit:
        table = bm.compare_membership(first, piped, X)
        assert table.index.equals(X.index)
        np.testing.assert_array_equal(table, bm.compare_membership(fit, plain, scaled))
    np.testing.assert_array_equal(
        bm.compare({"a": pipeline, "b": piped}, X), bm.compare({"a": fit, "b": plain}, scaled)
    )
    pd.testing.assert_frame_equal(bm.profile(pipeline, others), bm.profile(fit, others))
    pd.testing.assert_frame_equal(bm.associate(piped, others[::-1]), bm.associate(plain, others))
    assert bm.associate(pipeline, others)["p_value"].max() < 0.001
    np.testing.assert_allclose(bm.profile(piped, others), bm.profile(fit, others), atol=0.03)
    pd.testing.assert_frame_equal(bm.bootstrap(pipeline, X, 99), bm.bootstrap(fit, scaled, 99))
    assert bm.plots.classification(pipeline, X=X).dataLim.xmax < 5
    other = make_pipeline(MinMaxScaler(), bm.GaussianMixture(2, family="VVI")).fit(X)
    with pytest.raises(ValueError, match="transform X differently"):
        bm.compare({"a": pipeline, "b": other}, X)
    with pytest.raises(ValueError, match="pipeline"):
        bm.save(piped, tmp_path / "p.nc")


def test_the_plot_draws_each_interval():
    X, others, _ = survey(5, 200, gap=4)
    table = bm.profile(bm.GaussianMixture(2, family="EII").fit(X), others.rename(columns={"outcome": "$a^$"}))
    figure = bm.plots.profile(table)
    figure.canvas.draw()
    drawn = [line.get_xdata() for ax in figure.axes for line in ax.lines[::2]]
    np.testing.assert_array_equal(drawn, table[["lower", "upper"]])
