"""The clusters' means and proportions of other columns."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bayesmix.plots import style

MAX_PANELS = 24


def profile(table: Any) -> Figure:
    """Plot each cluster's estimate and interval, in a panel for each column or level.

    Parameters
    ----------
    table : DataFrame
        From `bayesmix.profile`, or some of its lines, for up to 24 columns and levels.

    Returns
    -------
    Figure
        The panels.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([[0, 0]] * 60 + [[4, 1]] * 40)
    >>> fit = bm.GaussianMixture(2).fit(X[:, 0])
    >>> len(bm.plots.profile(bm.profile(fit, {"dose": X[:, 1]})).axes)
    1
    """
    if not isinstance(table, pd.DataFrame) or list(table.index.names) != ["column", "cluster"] or table.empty:
        raise TypeError("This plot takes the frame from profile(fit, table).")
    names, clusters = (table.index.unique(level) for level in (0, 1))
    if len(names) > MAX_PANELS:
        raise ValueError(
            f"The figure has room for {MAX_PANELS} of the {len(names)} columns and levels. "
            "Choose some, as in table.loc[['age', 'sex=f']]."
        )
    numbered = pd.api.types.is_integer_dtype(clusters) and -1 <= clusters.min() <= clusters.max() < 1000
    panels = style.panels(len(names), 3)
    for ax, name in zip(panels, names, strict=True):
        lines = table.xs(name).reindex(clusters)
        for place, (estimate, lower, upper) in enumerate(lines[["estimate", "lower", "upper"]].to_numpy()):
            k = clusters[place] if numbered else place
            ax.plot([lower, upper], [place, place], color=style.color(k), linewidth=2)
            ax.plot(estimate, place, color=style.color(k), marker=style.marker(k), markersize=7)
        labels = [style.name_of(k) if numbered else style.plain(k, 16) for k in clusters]
        ax.set_yticks(np.arange(len(clusters)), labels)
        ax.set(title=style.plain(name, 32), ylim=(len(clusters) - 0.5, -0.5))
        ax.grid(axis="x", color="0.92")
        if "=" in str(name) and lines["estimate"].dropna().between(0, 1).all():
            ax.set_xlim(-0.03, 1.03)
            ax.xaxis.set_major_formatter(PercentFormatter(1))
    figure: Any = panels[0].figure
    return figure
