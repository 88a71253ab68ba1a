import numpy as np
import pytest
from sklearn.datasets import load_iris

import bayesmix as bm
from bayesmix.plots import style

X = load_iris(as_frame=True).data


@pytest.fixture(scope="module")
def fit():
    return bm.Clustering().fit(X)


def test_the_bars_are_the_probabilities_of_the_counts(fit):
    heights = [bar.get_height() for bar in bm.plots.cluster_counts(fit).patches]
    np.testing.assert_allclose(heights, fit.n_clusters_probability_.iloc[: len(heights)])


@pytest.mark.parametrize("rows", [None, X], ids=["fitted", "given"])
def test_each_partition_is_a_stack_of_its_clusters(fit, rows):
    stacks = bm.plots.alternatives(fit, rows).containers
    partitions = sorted([fit.labels_, *(other.labels for other in fit.alternatives_)], key=np.max)
    assert len(stacks) == len(partitions) > 1
    for stack, labels in zip(stacks, partitions, strict=True):
        np.testing.assert_allclose(np.sort(stack.datavalues), np.sort(np.bincount(labels)) / len(X))


def test_the_map_holds_the_co_clustering(fit):
    image = bm.plots.co_clustering(fit, X).images[0].get_array()
    np.testing.assert_allclose(np.sort(image.data, None), np.sort(fit.co_clustering(X), None), atol=1e-12)


@pytest.mark.parametrize("plot", ["classification", "uncertainty", "density", "certainty"])
def test_plots_of_rows_show_every_row(fit, plot):
    ax = getattr(bm.plots, plot)(fit, X, ax=style.axes())
    points = [c for c in ax.collections if type(c).__name__ == "PathCollection" and len(c.get_facecolor())]
    assert sum(len(c.get_offsets()) for c in points) == len(X)


def test_a_transformed_mixture_is_drawn_on_the_datas_scale():
    rows = np.exp(X.iloc[:, 2:])
    fit = bm.GaussianMixture(2, family="VVV", transform="power").fit(rows)
    centres = bm.plots.classification(fit, rows).lines[0].get_xydata()
    np.testing.assert_allclose(centres, rows.groupby(fit.labels_).mean(), rtol=0.01)


def test_other_models_are_refused():
    with pytest.raises(TypeError, match="takes a fitted Clustering"):
        bm.plots.alternatives(bm.GaussianMixture())
