"""The tree of a hierarchical clustering."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.cluster import hierarchy as scipy_hierarchy
from sklearn.utils.validation import check_is_fitted

from bayesmix.estimators import checks
from bayesmix.estimators.hierarchy import ModelHierarchy
from bayesmix.estimators.pipelines import takes_pipeline
from bayesmix.plots import style

MAX_LEAVES = 500
_NAMED_LEAVES = 60


@takes_pipeline
def dendrogram(
    hierarchy: Any, k: int | None = None, *, n_leaves: int = 50, heights: str = "cost", ax: Axes | None = None
) -> Axes:
    """Plot the top of a hierarchy, coloured by cluster.

    Parameters
    ----------
    hierarchy : ModelHierarchy
        A fitted tree.
    k : int, optional
        The number of clusters to colour. The default is that of `labels_`.
    n_leaves : int, default 50
        The most branches to draw. One that stands for several rows shows their number in brackets.
    heights : {"cost", "order"}, default "cost"
        "order" spaces the merges evenly, which opens up a tree of very unequal costs.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The plot.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([[0, 0]] * 60 + [[4, 1]] * 40)
    >>> bm.plots.dendrogram(bm.ModelHierarchy().fit(X), 3).get_title()
    'VVV hierarchy, cut into 3 clusters'
    """
    if not isinstance(hierarchy, ModelHierarchy):
        raise TypeError(
            f"plots.dendrogram draws a ModelHierarchy, not a {type(hierarchy).__name__}. "
            "Make one with ModelHierarchy().fit(X); plots.tree draws an RPMM."
        )
    check_is_fitted(hierarchy)
    labels = hierarchy.labels_ if k is None else hierarchy.cut(k)
    n, k = len(labels), int(labels.max()) + 1
    leaves = min(n, max(checks.whole_number("n_leaves", n_leaves, 2, MAX_LEAVES), min(k, MAX_LEAVES)))
    linkage = hierarchy.linkage_.copy()
    by_cost = checks.one_of("heights", heights, ["cost", "order"]) == "cost"
    if not by_cost:
        linkage[:, 2] = np.maximum(np.arange(n - 1) - (n - leaves) + 1, 0)
    # The merges below the cut lie inside one cluster, and take its label.
    owners = labels.tolist()
    for child in linkage[: n - k, 0].astype(int).tolist():
        owners.append(owners[child])
    # SciPy only passes on what this function returns, so a node's number stands in for its colour.
    tree = scipy_hierarchy.dendrogram(linkage, leaves, "lastp", no_plot=True, link_color_func=str)
    ax = style.axes(ax, (max(9, 2 + 0.18 * leaves) if leaves <= _NAMED_LEAVES else 9, 4.8))

    def shade(node: int) -> Any:
        return style.color(owners[node]) if node < len(owners) else style.INK

    # Each half of a merge has the colour of the branch below it, so a cluster of one leaf shows too.
    halves, shades = [], []
    for node, x, y in zip(map(int, tree["color_list"]), tree["icoord"], tree["dcoord"], strict=True):
        for child, end in zip(linkage[node - n, :2].astype(int).tolist(), (0, 3), strict=True):
            halves.append([(x[end], y[end]), (x[end], y[1]), ((x[0] + x[3]) / 2, y[1])])
            shades.append(shade(child))
    ax.add_collection(LineCollection(halves, colors=shades, linewidths=1.4))

    names = range(n) if hierarchy.row_names_ is None else hierarchy.row_names_
    ticks = [
        style.plain(names[node], 20) if node < n else f"({int(linkage[node - n, 3]):,})"
        for node in (tree["leaves"] if leaves <= _NAMED_LEAVES else [])
    ]
    ax.set_xticks(5 + 10 * np.arange(len(ticks)), ticks, rotation=90, fontsize="small")
    ax.tick_params(axis="x", length=0)
    ax.ticklabel_format(axis="y", useOffset=False, scilimits=(-4, 9))
    ax.set(
        xlim=(0, 10 * leaves),
        ylim=(0, 1.04 * linkage[-1, 2]),
        xlabel="row" if leaves == n else "row, or (number of rows)",
        ylabel="total cost of the merges" if by_cost else "order of the merges",
        title=f"{hierarchy.family.upper()} hierarchy, cut into {k} cluster{'s' * (k > 1)}",
    )
    style.legend(ax, range(k))
    return ax
