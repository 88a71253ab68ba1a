"""The answers that a `Clustering` weighed: how many clusters, and which."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from bayesmix.clustering.estimator import Clustering
from bayesmix.estimators.lazy import has_row_results
from bayesmix.estimators.pipelines import takes_pipeline
from bayesmix.plots import scenes, style
from bayesmix.runtime.arrays import Floats, Ints

_GAP, _HALF_WIDTH = 0.025, 0.05


@takes_pipeline
def cluster_counts(fit: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the probability of each number of clusters, with the reported number in colour.

    Parameters
    ----------
    fit : Clustering
        A fitted one, or a posterior that inferred its number of components.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes
        The bars.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(np.repeat([[0, 0], [8, 0]], [60, 40], axis=0))
    >>> bm.plots.cluster_counts(bm.Clustering().fit(X)).get_title()
    'Reported: 2 clusters'
    """
    if getattr(fit, "n_clusters_probability", None) is not None:
        chances, reported = fit.n_clusters_probability, fit.n_components_
    else:
        chances, reported = _clustering(fit).n_clusters_probability_, fit.n_clusters_
    last = max([reported, *chances.index[chances >= 0.005]])
    chances = chances[chances.index <= max(last + 1, 5)]
    ax = style.axes(ax, (7.0, 3.6))
    shades = [style.PALETTE[0] if count == reported else "0.72" for count in chances.index]
    bars = ax.bar(chances.index, chances, color=shades)
    ax.bar_label(bars, [f"{chance:.0%}" * (chance >= 0.005) for chance in chances], padding=2)
    ax.set(xticks=chances.index, xlabel="number of clusters", ylabel="probability", ylim=(0, 1.08))
    ax.set_title(f"Reported: {_counted(reported)}")
    return ax


@takes_pipeline
def alternatives(fit: Any, X: Any = None, *, sample_weight: Any = None, ax: Axes | None = None) -> Axes:
    """Draw how the clusters split and merge from one supported partition to the next.

    Each partition is a stack of bars, with the fewest clusters on the left. The bands are the rows, in the
    colours of their reported clusters.

    Parameters
    ----------
    fit : Clustering
        A fitted one.
    X : array or frame of shape (n, d), optional
        The rows to follow. By default, the fitted ones.
    sample_weight : array of shape (n,), optional
        By default, the weights of the fit.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes
        The diagram.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> bm.plots.alternatives(bm.Clustering().fit(load_iris().data)).get_title()
    'The partitions that the data support'
    """
    partitions, weights = _partitions(_clustering(fit), X, sample_weight)
    answers = [
        (fit.n_clusters_, fit.weight_),
        *((other.n_clusters, other.weight) for other in fit.alternatives_),
    ]
    order = sorted(range(len(answers)), key=lambda place: answers[place][0])
    # A path is one combination of clusters, a column for each partition, with the reported cluster last.
    paths, places = np.unique(
        np.column_stack([*partitions[order], partitions[0]]), axis=0, return_inverse=True
    )
    shares = np.bincount(places, weights) / weights.sum()
    paths, shares = _untangled(paths[shares > 0], shares[shares > 0]), shares[shares > 0]

    ax = style.axes(ax, (max(5.0, 2.2 + 1.5 * len(order)), 4.8))
    for x in range(len(order)):
        sizes = np.bincount(paths[:, x], shares)
        tops = np.cumsum(sizes) - sizes + _offsets(paths[:, x], np.arange(len(sizes)))
        shades = style.colors(np.arange(len(sizes))) if order[x] == 0 else "0.3"
        ax.bar(x, sizes, 2 * _HALF_WIDTH, tops, color=shades, zorder=2)
    for left, right in pairwise(range(len(order))):
        _bands(ax, left, paths[:, [left, right, -1]], shares)
    names = [f"alternative {place - 1}" if place else "reported" for place in order]
    labels = [
        f"{name}\n{_counted(answers[p][0])}\nweight {answers[p][1]:.0%}"
        for name, p in zip(names, order, strict=True)
    ]
    ax.set_xticks(range(len(order)), labels, fontsize="small")
    ax.get_xticklabels()[order.index(0)].set_fontweight("bold")
    ax.set(yticks=[], xlim=(-0.35, len(order) - 0.65), title="The partitions that the data support")
    ax.yaxis.set_inverted(True)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    style.legend(ax, range(fit.n_clusters_))
    return ax


def _clustering(fit: Any) -> Clustering:
    if not isinstance(fit, Clustering):
        raise TypeError(f"This plot takes a fitted Clustering first, not a {type(fit).__name__}.")
    check_is_fitted(fit)
    return fit


def _counted(count: int) -> str:
    return f"{count} cluster{'s' * (count > 1)}"


def _partitions(fit: Clustering, X: Any, sample_weight: Any) -> tuple[Ints, Floats]:
    """The reported labels and then each alternative's, (answers, n), and the rows' weights."""
    if X is None and has_row_results(fit):
        partitions = np.array([fit.labels_, *(other.labels for other in fit.alternatives_)])
        weights = fit.training_.sample_weight if sample_weight is None else sample_weight
        return partitions, np.ones(fit.n_rows_) * (
            np.asarray(weights) if np.size(weights) and weights is not None else 1
        )
    scene = scenes.scene_of(fit, X, sample_weight)
    answers = range(1 + len(fit.alternatives_))
    return np.array([fit._labels(scene.table, answer) for answer in answers]), scene.weights


def _untangled(paths: Ints, shares: Floats) -> Ints:
    """Renumber the clusters by the mean reported cluster of their rows, so that few bands cross."""
    paths = paths.copy()
    for column in paths.T[:-1]:
        sizes = np.bincount(column, shares)
        means = np.where(
            sizes > 0, np.bincount(column, shares * paths[:, -1]) / sizes.clip(1e-300), np.arange(len(sizes))
        )
        column[:] = means.argsort(kind="stable").argsort()[column]
    return paths


def _offsets(column: Ints, clusters: Ints) -> Floats:
    """What the gaps between bars add to the position of each of `clusters`, with the stack centred."""
    return _GAP * (clusters - column.max() / 2)


def _bands(ax: Axes, x: int, paths: Ints, shares: Floats) -> None:
    """Join two stacks. Each path is a cluster on the left, one on the right, and the reported one."""
    paths, places = np.unique(paths, axis=0, return_inverse=True)
    shares, tops = np.bincount(places, shares), np.empty((len(paths), 2))
    for side in 0, 1:
        order = np.lexsort((paths[:, 1 - side], paths[:, 2], paths[:, side]))
        tops[order, side] = (
            np.cumsum(shares[order]) - shares[order] + _offsets(paths[:, side], paths[order, side])
        )
    along = np.linspace(0, 1, 40)
    across, eased = x + _HALF_WIDTH + along * (1 - 2 * _HALF_WIDTH), along**2 * (3 - 2 * along)
    for (start, end), share, cluster in zip(tops, shares, paths[:, 2].tolist(), strict=True):
        top = start + (end - start) * eased
        ax.fill_between(across, top, top + share, color=style.color(cluster), alpha=0.5, linewidth=0)
