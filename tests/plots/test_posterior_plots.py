import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.figure import Figure

import bayesmix as bm
from bayesmix.plots import marks
from tests.support import blobs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:tests")
OF_POSTERIORS = ["certainty", "membership_intervals", "ellipses", "co_clustering", "predictive_check"]


def sampled(d, sizes=(60, 40, 30), gap=3.5, **options):
    X, y = blobs(sizes, d, gap)
    X = pd.DataFrame(X, columns=[f"${j}^$" for j in range(d)]).rename(index="$r{}^$".format)
    fit = bm.GaussianMixture(family="EEE", init=y).fit(X, **options)
    return bm.sample_posterior(fit, X, draws=100, chains=2, thin=2), X


@pytest.fixture(scope="module")
def two():
    return sampled(2)


def dots(ax):
    return np.vstack([c.get_offsets() for c in ax.collections if isinstance(c, PathCollection)])


@pytest.mark.parametrize("d", [1, 2, 7])
def test_every_plot_draws_a_posterior_on_its_own_rows_and_on_others(d):
    posterior, X = sampled(d)
    for name in [*OF_POSTERIORS, "classification", "uncertainty", "density"]:
        for rows in None, X.iloc[::5, ::-1]:
            figure = getattr(bm.plots, name)(posterior, rows).get_figure(root=True)
            figure.canvas.draw()
            assert figure.axes[0].has_data()


@pytest.mark.parametrize("name", OF_POSTERIORS)
def test_a_plot_uses_the_callers_axes_and_refuses_a_fit(two, name):
    posterior, X = two
    ax = plt.figure().add_subplot()
    assert getattr(bm.plots, name)(posterior, ax=ax) is ax
    with pytest.raises(TypeError, match="sample_posterior"):
        getattr(bm.plots, name)(posterior.fit, X)


def test_certainty_puts_em_across_and_the_posterior_up(two):
    posterior, X = two
    em = posterior.fit.predict_proba(X)
    wanted = np.column_stack([em.max(axis=1), posterior.membership[range(len(X)), em.argmax(axis=1)]])
    shown = np.unique(dots(bm.plots.certainty(posterior)).round(9), axis=0)
    np.testing.assert_allclose(shown, np.unique(wanted.clip(0.01, 0.9999).round(9), axis=0))


def test_the_intervals_are_the_widest_under_their_rows_names(two):
    posterior, X = two
    table = bm.compare_membership(posterior.fit, posterior, X, prob=0.8)
    ax = bm.plots.membership_intervals(posterior, n_rows=7, prob=0.8)
    names = [label.get_text().replace("\\", "") for label in ax.get_yticklabels()]
    assert set(names) == set((table["upper"] - table["lower"]).nlargest(7).index)
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, table.loc[names, ["lower", "upper"]])


def test_ellipses_are_those_of_the_draws(two):
    posterior, _ = two
    ax = bm.plots.ellipses(posterior, n_draws=5)
    draws, em = (c.get_segments() for c in ax.collections if isinstance(c, LineCollection))
    last = posterior.trace["posterior"].isel(chain=-1, draw=-1)
    assert len(draws) == 15
    np.testing.assert_allclose(draws[-3:], marks.outlines(last["means"].values, last["covariances"].values))
    np.testing.assert_allclose(em, marks.outlines(posterior.fit.means_, posterior.fit.covariances_))


def test_co_clustering_is_in_blocks_and_thinned():
    posterior, _ = sampled(2, (900, 500), gap=9)
    ax = bm.plots.co_clustering(posterior)
    together = np.asarray(ax.images[0].get_array())
    first = int(together[0].round().sum())
    assert "500 of 1,400" in ax.get_title()
    assert first == pytest.approx(500 * 9 / 14, abs=30)
    assert together[:first, :first].min() > 0.99
    assert together[:first, first:].max() < 0.01


def outside_the_band(posterior):
    band, _, data = (patch.get_data() for patch in bm.plots.predictive_check(posterior).patches)
    return np.mean((data.values < band.baseline - 1e-12) | (data.values > band.values + 1e-12))


def test_the_predictive_check_tells_a_wrong_model_from_a_right_one():
    random = np.random.default_rng(0)
    shares = []
    for X in random.normal(size=2000), random.exponential(size=2000):
        shares.append(outside_the_band(bm.sample_posterior(bm.GaussianMixture(1).fit(X), X, draws=50)))
    assert shares[0] < 0.2 < 0.4 < shares[1]


def test_the_predictive_check_counts_weights():
    X, weights = np.unique(np.random.default_rng(0).normal(size=2000).round(1), return_counts=True)
    fit = bm.GaussianMixture(1).fit(X, sample_weight=weights)
    assert outside_the_band(bm.sample_posterior(fit, X, draws=50)) < 0.25


def test_the_comparison_shows_how_far_each_model_is_behind(two):
    posterior, X = two
    one = bm.GaussianMixture(1, family="EII").fit(X)
    table = bm.compare({"$one^$": bm.sample_posterior(one, X, draws=100), "three": posterior, "fit": one}, X)
    figure = bm.plots.comparison(table)
    figure.canvas.draw()
    assert isinstance(figure, Figure)
    bic, loo = (ax.containers[0].lines[0].get_xdata().astype(float) for ax in figure.axes)
    np.testing.assert_allclose(bic, table["bic"] - table["bic"].min())
    np.testing.assert_allclose(loo, table["elpd"].max() - table["elpd"], atol=1e-9)
    fits = bm.compare({"one": one, "three": posterior.fit}, X)
    assert bm.plots.comparison(fits).get_title() == "BIC prefers three"
    with pytest.raises(ValueError, match="Only posteriors"):
        bm.plots.comparison(fits, "elpd")


def test_the_credible_band_is_the_range_of_the_draws_densities():
    X = np.random.default_rng(0).normal([[0, 0]] * 60 + [[6, 1]] * 40)
    posterior = bm.sample_posterior(bm.GaussianMixture(2, family="VVI").fit(X), X)
    corners = bm.plots.density(posterior, columns=0, prob=0.8).collections[-1].get_paths()[0].vertices
    x = corners[np.abs(corners[:, 0]).argmin(), 0]
    drawn = posterior.trace.posterior.sel(feature="x0")
    parts = np.exp(-((x - drawn["means"]) ** 2) / drawn["variances"] / 2) / np.sqrt(
        2 * np.pi * drawn["variances"]
    )
    expected = (drawn["weights"] * parts).sum("component").quantile([0.1, 0.9])
    np.testing.assert_allclose(np.unique(corners[corners[:, 0] == x, 1]), expected, rtol=0.04)
