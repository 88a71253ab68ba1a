"""How the candidates of a search, or named models, compare."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesmix.estimators import checks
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


def comparison(table: Any, criterion: str | None = None, *, ax: Axes | None = None) -> Axes | Figure:
    """How far each model in the frame from `compare` is behind the best, with its weight on the right.

    `criterion` is "bic", "icl", "aic" or "elpd", whose bars are one standard error of the difference.
    The default is BIC, with elpd in a second panel if there are posteriors and no `ax`.
    """
    if not {"bic", "elpd_diff"} <= set(getattr(table, "columns", ())):
        raise TypeError("comparison takes the frame from compare({name: fit or posterior}, X).")
    size, sampled = 1.5 + 0.35 * max(len(table), 3), bool(table["elpd"].notna().any())
    if criterion is None and ax is None and sampled:
        figure = style.figure((10.0, size))
        for name, panel in zip(("bic", "elpd"), figure.subplots(1, 2, sharey=True), strict=True):
            comparison(table, name, ax=style.tidy(panel))
        return figure
    criterion = checks.one_of("criterion", criterion or "bic", [*Criteria._fields, "elpd"])
    if criterion == "elpd" and not sampled:
        raise ValueError("Only posteriors have an elpd. Give compare the results of sample_posterior.")

    ax, places = style.axes(ax, (7.0, size)), np.arange(len(table))
    if criterion == "elpd":
        behind, errors, title = -table["elpd_diff"], table["diff_se"], "LOO"
    else:
        behind, errors, title = table[criterion] - table[criterion].min(), None, criterion.upper()
    ax.axvline(0, color="0.6", linewidth=1)
    ax.errorbar(behind, places, xerr=errors, fmt="o", color=style.color(0))
    best = places[np.nanargmin(behind.to_numpy(float))]
    ax.plot(0, best, "o", markersize=14, markerfacecolor="none", color=style.INK)
    ax.set_yticks(places, [style.plain(name, 30) for name in table.index])
    ax.set(
        ylim=(len(table) - 0.5, -0.5),
        xlabel="elpd behind the best, ± one standard error"
        if errors is not None
        else f"{title} behind the best",
        title=f"{title} prefers {style.plain(table.index[best], 30)}",
    )
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    if kind := {"bic": "bic_weight", "elpd": "stacking_weight"}.get(criterion):
        shares = ax.secondary_yaxis("right")
        shares.set_ticks(places, ["" if np.isnan(weight) else f"{abs(weight):.0%}" for weight in table[kind]])
        shares.set_ylabel(kind.replace("_", " ").replace("bic", "BIC"))
        shares.tick_params(length=0)
        shares.spines["right"].set_visible(False)
    return ax
