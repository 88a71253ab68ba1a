"""The tree of an RPMM."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from sklearn.utils.validation import check_is_fitted

from bayesmix.estimators.pipelines import takes_pipeline
from bayesmix.fitting.real_splits import NO_GAP
from bayesmix.fitting.splitting import SPLIT, children_of, depth_of
from bayesmix.fitting.valleys import LEAST_VALLEY
from bayesmix.plots import style

MAX_LEAVES = 128
# The certainties that a summary may have, and their headings.
_CERTAINTIES = {"certainty": "certainty", "loo membership": "left out", "stability": "stability"}


@takes_pipeline
def tree(fit: Any, *, depth: int | None = None, ax: Axes | None = None) -> Axes:
    """The splits with the evidence for each, and how far each leaf can be trusted.

    A split shows its weight, its gap over the gap that it needed, and its replication. A leaf shows its mean
    certainty and why it was not split. Under Houseman's rules a split shows its weight alone, and a leaf its
    mean membership once left out and its mean stability.

    Parameters
    ----------
    fit : RPMM
        A fitted tree.
    depth : int, optional
        Stop at this depth. Leaves keep their numbers and colours, and a node that stands for several is grey.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes
        The drawing.

    Examples
    --------
    >>> X = np.random.default_rng(0).beta(np.repeat([[5], [20]], 20, axis=0), 10, (40, 50))
    >>> bm.plots.tree(bm.RPMM().fit(X)).get_title()
    'RPMM of beta components with 2 leaves'
    """
    check_is_fitted(fit)
    if not hasattr(fit, "leaves_"):
        raise ValueError(f"plots.tree draws an RPMM, not a {type(fit).__name__}.")
    shown = fit if depth is None else fit.pruned(depth)
    if shown.n_components_ > MAX_LEAVES:
        raise ValueError(
            f"The tree has {shown.n_components_} leaves, too many to draw. Pass depth=7 or less."
        )
    leaves, nodes = shown.summary().tables["Leaves"].sort_values("leaf"), shown.nodes_
    tested, end = "gap" in nodes, nodes["depth"].max() + 0.25
    size = (max(9, 5.5 + 0.95 * end), 1.3 + 0.5 * len(leaves)) if tested else (9, 1.1 + 0.27 * len(leaves))
    ax = style.axes(ax, (size[0], max(2.6, size[1])))
    places = branches(ax, fit, {name: y for y, name in enumerate(leaves["leaf"])}, end)
    for name, node in nodes[nodes["status"] == SPLIT].iterrows():
        box = {"boxstyle": "round,pad=0.25", "facecolor": "white", "edgecolor": "0.6"}
        ax.text(*places[name], _evidence(node), ha="center", va="center", fontsize="x-small", bbox=box)

    sure = [column for column in _CERTAINTIES if column in leaves]
    titles = ["leaf", "cluster", "rows", *map(_CERTAINTIES.get, sure), *["not split"] * tested]
    shares = (0.02, 0.28, 0.38, 0.56, 0.6) if tested else (0.02, 0.4, 0.55, 0.76, 1.0)
    width = (end + 0.5) * (5.2 / (size[0] - 5.2) if tested else 0.9)

    def write(y: float, cells: Any, **text: Any) -> None:
        for title, share, cell in zip(titles, shares, cells, strict=True):
            side = "left" if title in ("leaf", "not split") else "right"
            ax.text(end + width * (share + 0.02), y, cell, ha=side, va="center", fontsize="small", **text)

    write(-1, titles, fontweight="bold")
    for y, (_, leaf) in enumerate(leaves.iterrows()):
        k = _cluster(fit, leaf["leaf"])
        ax.plot(end, y, style.marker(k), color=style.color(k))
        cells = [style.plain(leaf["leaf"], 12), k if k >= 0 else "several", f"{leaf['rows']:,}"]
        cells += [f"{leaf[column]:.0%}" for column in sure]
        write(y, cells + [_reason(nodes.loc[leaf["leaf"]]) if k >= 0 else ""] * tested, color=style.INK)
    ax.set(xlim=(-0.1 * (end + 0.5), end + 1.04 * width), ylim=(len(leaves) - 0.4, -1.6))
    ax.set_title(fit.summary().title)
    ax.set_axis_off()
    return ax


def _cluster(fit: Any, name: str) -> int:
    """A leaf's number, or -1 for a node that holds several leaves."""
    return fit.leaves_.index(name) if name in fit.leaves_ else -1


def _evidence(node: Any) -> str:
    lines = [f"{node['weight']:,.0f}"]
    if "gap" in node:
        lines.append(f"gap {node['gap']:,.1f} > {node['gap_needed']:.1f}")
        lines += [f"replication {node['replication']:.2f}"] * (node["replication"] > 0)
    return "\n".join(lines)


def _reason(node: Any) -> str:
    if node["status"] != NO_GAP:
        return str(node["status"])
    if node["gap"] <= node["gap_needed"]:
        return f"no gap: {node['gap']:,.1f} < {node['gap_needed']:.1f}"
    return f"no gap: valley {node['valley']:.1f} < {LEAST_VALLEY:.0f}"


def branches(ax: Axes, fit: Any, heights: Mapping[str, float], end: float) -> dict[str, tuple[float, float]]:
    """Draw the tree from x = 0, a step a level, to leaves at x = `end` and the given `heights`.

    Returns each node's place. A leaf without a height is left out.
    """
    places: dict[str, tuple[float, float]] = {name: (end, y) for name, y in heights.items()}
    lines, shades = [], []
    for name in fit.nodes_.index[::-1]:
        if children := [child for child in children_of(name) if child in places]:
            x, y = places[name] = depth_of(name), float(np.mean([places[child][1] for child in children]))
            for child in children:
                lines.append([(x, y), (x, places[child][1]), places[child]])
                shades.append(style.color(_cluster(fit, child)) if child in heights else style.INK)
    ax.add_collection(LineCollection(lines, colors=shades, linewidths=1.3))
    return places
