"""How the candidates of a search compare."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesmix.fitting.criteria import Criteria
from bayesmix.plots import style


def criteria(
    model: Any, criterion: str | None = None, *, within: float | None = None, ax: Axes | None = None
) -> Axes:
    """BIC by family and number of components, with the best ringed. Lower is better; mclust plots -BIC.

    `criterion` ("bic", "icl" or "aic") defaults to the one that chose the model. `within` zooms in
    on the candidates that are at most that far behind the best.
    """
    if within is not None and not within > 0:
        raise ValueError(f"within must be a positive number, such as 50, not {within!r}.")
    table = model.criterion_table() if criterion is None else model.criterion_table(criterion)
    scores, selection = table.to_numpy(float), model.selection_
    if criterion is None:
        criterion = next(c for c in Criteria._fields if selection[c].dropna().isin(scores.ravel()).all())
    ax = style.axes(ax)
    # Families that differ only in volume share a colour and a marker; equal volume is dashed and hollow.
    shapes = list(dict.fromkeys(str(family)[1:] for family in table.columns))
    handles = []
    for family, column in table.dropna(axis="columns", how="all").items():
        shape, equal = shapes.index(str(family)[1:]), str(family).startswith("E")
        handles += ax.plot(
            table.index,
            column,
            "--" if equal else "-",
            color=style.color(shape),
            marker=style.marker(shape),
            markerfacecolor="white" if equal else style.color(shape),
            markersize=5,
            linewidth=1.2,
            label=style.plain(family),
        )
    row, place = np.unravel_index(np.nanargmin(scores.round(6)), scores.shape)
    best, count = scores[row, place], table.index[row]
    ax.plot(count, best, "o", markersize=14, markerfacecolor="none", color=style.INK)
    ax.set(
        xlabel="components",
        ylabel=f"{criterion.upper()} (lower is better)",
        title=f"Best: {style.plain(table.columns[place])} with {count} component{'s' * int(count > 1)}",
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False, scilimits=(-4, 9))
    if within is not None:
        ax.set_ylim(best - 0.05 * within, best + within)
    style.side_legend(ax, handles, "family")
    return ax
