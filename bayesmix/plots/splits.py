"""The tree of an RPMM."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from sklearn.utils.validation import check_is_fitted

from bayesmix.fitting.splitting import SPLIT, children_of, depth_of
from bayesmix.plots import style

MAX_LEAVES = 128
_COLUMNS = {"leaf": 0.02, "cluster": 0.4, "rows": 0.55, "left out": 0.76, "stability": 1.0}


def tree(fit: Any, *, depth: int | None = None, ax: Axes | None = None) -> Axes:
    """The splits down to `depth`, with each node's weight, and how far each leaf can be trusted.

    Beside a leaf are its rows' mean membership once left out, and their mean stability.
    """
    check_is_fitted(fit)
    if not hasattr(fit, "leaves_"):
        raise ValueError(f"plots.tree draws an RPMM, not a {type(fit).__name__}.")
    fit = fit if depth is None else fit.pruned(depth)
    if fit.n_components_ > MAX_LEAVES:
        raise ValueError(f"The tree has {fit.n_components_} leaves, too many to draw. Pass depth=7 or less.")
    leaves = fit.summary().tables["Leaves"].sort_values("leaf")
    ax = style.axes(ax, (9, max(2.6, 1.1 + 0.27 * len(leaves))))
    nodes = fit.nodes_
    end = nodes["depth"].max() + 0.25
    places = branches(ax, fit, {name: y for y, name in enumerate(leaves["leaf"])}, end)
    for name, weight in nodes.loc[nodes["status"] == SPLIT, "weight"].items():
        box = {"boxstyle": "round,pad=0.25", "facecolor": "white", "edgecolor": "0.6"}
        ax.text(*places[name], f"{weight:,.0f}", ha="center", va="center", fontsize="x-small", bbox=box)

    width = 0.9 * (end + 0.5)

    def write(y: float, cells: Any, **text: Any) -> None:
        for (title, share), cell in zip(_COLUMNS.items(), cells, strict=True):
            side = "left" if title == "leaf" else "right"
            ax.text(end + width * (share + 0.02), y, cell, ha=side, va="center", fontsize="small", **text)

    write(-1, _COLUMNS, fontweight="bold")
    for y, (k, leaf) in enumerate(leaves.iterrows()):
        ax.plot(end, y, style.marker(k), color=style.color(k))
        sure = [f"{leaf[column]:.0%}" for column in ("loo membership", "stability")]
        write(y, [style.plain(leaf["leaf"], 12), k, f"{leaf['rows']:,}", *sure], color=style.INK)
    ax.set(xlim=(-0.06 * (end + 0.5), end + 1.04 * width), ylim=(len(leaves) - 0.4, -1.6))
    ax.set_title(fit.summary().title)
    ax.set_axis_off()
    return ax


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
                shades.append(style.color(fit.leaves_.index(child)) if child in heights else style.INK)
    ax.add_collection(LineCollection(lines, colors=shades, linewidths=1.3))
    return places
