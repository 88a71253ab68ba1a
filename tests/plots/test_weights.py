"""A weighted row is drawn as that many copies of it would be."""

import dask.array as da
import numpy as np
import pytest
from matplotlib.contour import ContourSet
from matplotlib.patches import StepPatch

import bayesmix as bm
from tests.support import blobs


@pytest.fixture(scope="module")
def weighted():
    X, y = blobs((60, 40), 3)
    counts = np.random.default_rng(0).integers(4, size=len(X)) * (1 + 3 * y)
    return bm.GaussianMixture(family="VVV", init=y).fit(X, sample_weight=counts), X, counts


def assert_same_bars(ours, theirs):
    first, second = ([p.get_data() for p in ax.patches if isinstance(p, StepPatch)] for ax in (ours, theirs))
    assert len(first) == len(second) > 0
    for one, other in zip(first, second, strict=True):
        np.testing.assert_allclose(one.values, other.values)
        np.testing.assert_allclose(one.edges, other.edges)


@pytest.mark.parametrize("plot", [bm.plots.classification, bm.plots.density])
def test_histograms_count_the_fits_weights(weighted, plot):
    fit, X, counts = weighted
    assert_same_bars(plot(fit, X, columns=0), plot(fit, X.repeat(counts, 0), columns=0, sample_weight=1))


def test_the_projection_and_its_contours_count_them(weighted):
    fit, X, counts = weighted
    both = bm.plots.density(fit, X), bm.plots.density(fit, X.repeat(counts, 0), sample_weight=1)
    ours, theirs = (next(c.levels for c in ax.collections if isinstance(c, ContourSet)) for ax in both)
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("plot", [bm.plots.ellipses, bm.plots.classification])
def test_a_posterior_counts_the_weights_that_it_was_sampled_with(weighted, plot):
    fit, X, counts = weighted
    posterior = bm.sample_posterior(fit, X, draws=30, thin=1, sample_weight=counts[::-1])
    copies = plot(posterior, X.repeat(counts[::-1], 0), columns=0, sample_weight=1)
    assert_same_bars(plot(posterior, columns=0), copies)
    assert_same_bars(plot(posterior, X, columns=0), copies)


def test_a_probes_bars_count_them(weighted):
    _, X, counts = weighted
    tree = bm.RPMM("gaussian").fit(X, sample_weight=counts)
    assert_same_bars(
        bm.plots.probe(tree, X, 0), bm.plots.probe(tree, X.repeat(counts, 0), 0, sample_weight=1)
    )


def test_other_rows_need_weights_of_their_own(weighted):
    fit, X, _ = weighted
    with pytest.raises(ValueError, match="Pass sample_weight"):
        bm.plots.density(fit, X[:10])


def test_a_fit_on_dask_says_that_it_kept_no_weights(weighted):
    _, X, counts = weighted
    fit = bm.GaussianMixture(2, family="VVV").fit(da.from_array(X, (50, -1)), sample_weight=counts)
    with pytest.warns(UserWarning, match="each row is drawn once"):
        assert_same_bars(
            bm.plots.density(fit, X, columns=0), bm.plots.density(fit, X, columns=0, sample_weight=1)
        )
