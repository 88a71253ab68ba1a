"""The scores that guide the number of clusters."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesmix.plots import style

_PANELS = {
    "inertia": "Within-cluster sum of squares",
    "silhouette": "Silhouette (higher is better)",
    "calinski_harabasz": "Calinski-Harabasz (higher is better)",
    "gap": "Gap statistic ± 2 standard errors",
}


def choose_k(table: Any) -> Figure:
    """Plot the four scores of k-means against k, with the recommended k marked.

    Parameters
    ----------
    table : DataFrame
        The result of ``bayesmix.choose_k``.

    Returns
    -------
    Figure
        A panel for each score.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([[0, 0], [9, 0], [0, 9]] * 30)
    >>> bm.plots.choose_k(bm.choose_k(X, range(1, 6))).get_suptitle()
    'Recommended by the gap statistic: k = 3'
    """
    if not isinstance(table, pd.DataFrame) or not {*_PANELS, "gap_se", "recommended"} <= set(table.columns):
        raise ValueError("table must be the frame that bayesmix.choose_k(X) returns.")
    figure = style.figure((8.5, 5.8))
    panels = figure.subplots(2, 2, sharex=True)
    chosen = table.index[table["recommended"]]
    for ax, (column, title) in zip(panels.flat, _PANELS.items(), strict=True):
        style.tidy(ax).set_title(title, fontsize="medium")
        ax.ticklabel_format(axis="y", useOffset=False, scilimits=(-4, 6))
        ax.plot(table.index, table[column], color=style.color(0), marker="o", markersize=4)
        for k in chosen:
            ax.axvline(k, color=style.color(1), linestyle="--", zorder=0)
    panels[1, 1].errorbar(table.index, table["gap"], 2 * table["gap_se"], fmt="none", color=style.color(0))
    panels[1, 1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for ax in panels[1]:
        ax.set_xlabel("clusters, k")
    if len(chosen):
        edge = (
            ", the most tried; it may want more" if table.index.min() < chosen[0] == table.index.max() else ""
        )
        figure.suptitle(f"Recommended by the gap statistic: k = {chosen[0]}{edge}")
    return figure
