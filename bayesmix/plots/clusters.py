"""The rows by cluster, and by how doubtful their cluster is."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from bayesmix.estimators import checks
from bayesmix.estimators.hierarchy import ModelHierarchy
from bayesmix.estimators.kmeans import KMeans
from bayesmix.estimators.pipelines import takes_pipeline
from bayesmix.plots import marks, scenes, style, views
from bayesmix.plots.scenes import PlotData
from bayesmix.plots.views import View
from bayesmix.runtime.arrays import Floats

USUAL_PAIRS = 5
MAX_PAIRS = 10
_STEPS = 1, 2, 2.5, 5, 10


@takes_pipeline
def classification(
    model: Any,
    X: Any = None,
    *,
    columns: Any = None,
    kind: str = "auto",
    prob: float = 0.95,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes | Figure:
    """Plot the rows by cluster, with each component's mean and ellipse.

    One feature gives a stacked histogram and two a scatter plot. Three to five give a Figure of all
    pairs; more, or an `ax`, give the projection that best separates the clusters.

    Parameters
    ----------
    model : fitted estimator or Posterior
        A fit of any kind, `KMeans` and `ModelHierarchy` among them.
    X : array or frame of shape (n, d)
        The rows to draw. A posterior defaults to its own.
    columns : str, int or list of them, optional
        The features to show, by name or position.
    kind : {"auto", "pairs", "projection"}, default "auto"
        How to show more than two features.
    prob : float, default 0.95
        The share of a component that its ellipse holds.
    sample_weight : array of shape (n,), optional
        The rows' weights. The default is those that the model was fitted with.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes or Figure
        A Figure for pairs of more than two features.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([[0, 0]] * 60 + [[4, 1]] * 40)
    >>> fit = bm.GaussianMixture(2, family="VVV").fit(X)
    >>> bm.plots.classification(fit, X).figure.savefig("clusters.png")
    """
    kind = checks.one_of("kind", kind, ["auto", "pairs", "projection"])
    if kind == "projection" and columns is not None:
        raise ValueError("A projection uses every column. Leave out either columns or kind.")
    if isinstance(model, KMeans | ModelHierarchy):
        model, scene = scenes.hard_scene_of(model, X, sample_weight)
    else:
        model, scene = scenes.clusters_and_scene(model, X, sample_weight)
    d = len(model.columns_)
    if columns is None and (kind == "pairs" or (kind == "auto" and ax is None and d <= USUAL_PAIRS)):
        chosen = range(d) if d <= MAX_PAIRS else views.separating_columns(model, scene, USUAL_PAIRS)
        columns = [model.columns_[j] for j in chosen]
    view = views.panel_view(model, scene) if columns is None else views.column_view(model, columns)
    if len(view.names) > 2:
        if ax is not None:
            raise ValueError(
                "Pairs of several columns need a whole figure. Leave out ax, or name two columns."
            )
        return _pairs(model, scene, view, prob)

    ax = style.axes(ax)
    points, rows = view.rows(model, scene), scene.thinned(marks.MAX_POINTS)
    if len(view.names) == 1:
        _histogram(ax, points[:, 0], scene)
        ax.set(ylabel="rows", title=marks.heading("Classification", len(points), scene.total))
    else:
        marks.scatter(ax, view.jittered(points[rows]), scene.labels[rows])
        _components(ax, points, *_in_view(model, view), [0, 1], prob)
        ax.set_title(marks.heading("Classification", len(rows), scene.total))
    view.label(ax)
    style.legend(ax, scene.clusters(model), names=scenes.component_names(model))
    return ax


@takes_pipeline
def uncertainty(
    model: Any, X: Any = None, *, columns: Any = None, sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot the rows by cluster, each as large as the chance that it belongs to another.

    With one feature that chance is the height.

    Parameters
    ----------
    model : fitted estimator or Posterior
        Any model that gives memberships.
    X : array or frame of shape (n, d)
        The rows to draw. A posterior defaults to its own.
    columns : str, int or list of them, optional
        One or two features, by name or position. With more than two, the default is the projection that
        best separates the clusters.
    sample_weight : array of shape (n,), optional
        The rows' weights. The default is those that the model was fitted with.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The plot.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([[0, 0]] * 60 + [[4, 1]] * 40)
    >>> fit = bm.GaussianMixture(2, family="VVV").fit(X)
    >>> bm.plots.uncertainty(fit, X, columns=0).get_ylabel()
    'uncertainty'
    """
    model, scene = scenes.clusters_and_scene(model, X, sample_weight)
    view, rows = views.panel_view(model, scene, columns), scene.thinned(marks.MAX_POINTS)
    points = view.jittered(view.rows(model, scene)[rows])
    labels, doubt = scene.labels[rows], scene.uncertainty[rows]
    ax = style.axes(ax)
    if len(view.names) == 1:
        marks.scatter(ax, np.column_stack([points, doubt]), labels)
        ax.set(ylabel="uncertainty", ylim=(-0.02, max(0.5, doubt.max()) + 0.02))
    else:
        unit = marks.point_size(len(rows))
        marks.scatter(ax, points, labels, _area(doubt, unit), alpha=0.65)
        key = [
            Line2D([], [], marker="o", ls="", color="0.3", mew=0, ms=_area(u, unit) ** 0.5, label=f"{u:g}")
            for u in (0, 0.1, 0.3, 0.5)
        ]
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.12), "ncols": len(key)}
        sizes = ax.legend(handles=key, title="uncertainty", frameon=False, fontsize="small", **place)
        ax.add_artist(sizes).set_clip_on(False)
        ax.legend_ = None
    view.label(ax)
    ax.set_title(marks.heading("Uncertainty", len(rows), scene.total))
    style.legend(ax, scene.clusters(model), names=scenes.component_names(model))
    return ax


def _area(doubt: Any, unit: float) -> Any:
    return unit * (0.3 + 16 * doubt)


def _in_view(model: Any, view: View) -> tuple[Floats, Floats | None, Floats]:
    matrices = views.scale_matrices(model)
    matrices = None if matrices is None else view.covariances(matrices)
    # The mean of a column's categories is none of them.
    means = np.where(
        [kind.name == "categorical" for kind in view.kinds] or False, np.nan, view.points(model.means_)
    )
    return means, matrices, views.degrees_of_freedom(model)


def _components(
    ax: Axes,
    points: Floats,
    means: Floats,
    covariances: Floats | None,
    dof: Floats,
    pair: list[int],
    prob: float,
) -> None:
    if covariances is not None:
        marks.ellipses(ax, means[:, pair], covariances[:, pair][:, :, pair], prob, dof)
    ax.plot(*means[:, pair].T, "+", color=style.INK, markersize=8)
    marks.stay_near(ax, points[:, pair], means[:, pair])


def _histogram(ax: Axes, values: Floats, scene: PlotData) -> None:
    labels, edges = scene.labels, marks.bin_edges(values, scene.weights)
    below = np.zeros(len(edges) - 1)
    for k in np.unique(labels).tolist():
        above = below + np.histogram(values[labels == k], edges, weights=scene.weights[labels == k])[0]
        ax.stairs(above, edges, baseline=below, fill=True, color=style.color(k), linewidth=0)
        below = above
    ax.locator_params(axis="y", integer=True)


def _pairs(model: Any, scene: PlotData, view: View, prob: float) -> Figure:
    """The lower triangle of scatter plots, with histograms on the diagonal."""
    m = len(view.names)
    if m > MAX_PAIRS:
        raise ValueError(f"Pairs show at most {MAX_PAIRS} columns, not {m}. Name fewer, or use a projection.")
    points, rows = view.rows(model, scene), scene.thinned(marks.MAX_POINTS // 3)
    components, dots = _in_view(model, view), view.jittered(points[rows])
    figure = style.figure((1.8 * m + 1.8, 1.8 * m + 1))
    grid = figure.add_gridspec(m, m)
    tops: list[Axes] = []
    for i in range(m):
        first = None
        for j in range(i + 1):
            ax = style.tidy(
                figure.add_subplot(
                    grid[i, j], sharex=tops[j] if j < i else None, sharey=first if j < i else None
                )
            )
            first = first or ax
            if j == i:
                tops.append(ax)
                _histogram(ax, points[:, i], scene)
                ax.use_sticky_edges = False
                ax.set(yticks=[], ylim=(0, None))
                ax.spines["left"].set_visible(False)
            else:
                marks.scatter(ax, dots[:, [j, i]], scene.labels[rows], marks.point_size(len(rows)) / 2)
                _components(ax, points, *components, [j, i], prob)
                ax.xaxis.set_major_locator(MaxNLocator(4, steps=_STEPS))
                ax.yaxis.set_major_locator(MaxNLocator(4, steps=_STEPS))
                view.name_axis(ax.yaxis, i, 22)
            view.name_axis(ax.xaxis, j, 22)
            ax.tick_params(labelsize="small")
            ax.label_outer()
    figure.align_labels()
    figure.suptitle(marks.heading("Classification", len(rows), scene.total))
    style.legend(figure, scene.clusters(model), names=scenes.component_names(model))
    return figure
