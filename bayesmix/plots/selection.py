"""How the candidates of a search, or named models, compare."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesmix.clustering.estimator import Clustering
from bayesmix.estimators import checks
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.pipelines import takes_pipeline
from bayesmix.fitting.criteria import Criteria
from bayesmix.plots import style
from bayesmix.plots.answers import cluster_counts
from bayesmix.plots.scenes import fit_of


@takes_pipeline
def criteria(
    model: Any, criterion: str | None = None, *, within: float | None = None, ax: Axes | None = None
) -> Axes:
    """Plot BIC by family and number of components, with the best ringed.

    Lower is better; mclust plots -BIC.

    Parameters
    ----------
    model : fitted mixture or Posterior
        The result of a search.
    criterion : {"bic", "icl", "aic"}, optional
        The default is the one that chose the model.
    within : float, optional
        Zoom in on the candidates that are at most this far behind the best; ``math.inf`` shows all. By
        default the plot zooms in only if hopeless families would flatten the rest.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The plot.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([[0, 0]] * 60 + [[4, 1]] * 40)
    >>> bm.plots.criteria(bm.GaussianMixture([1, 2, 3], family=["EII", "VVV"]).fit(X)).get_title()
    'Best: EII with 2 components'
    """
    if isinstance(fit := fit_of(model), Clustering):
        return cluster_counts(fit, ax=ax)
    if not isinstance(fit, Mixture):
        raise TypeError(
            f"plots.criteria draws a GaussianMixture or BetaMixture, not a {type(fit).__name__}. "
            "For k-means, use plots.choose_k(choose_k(X))."
        )
    if within is not None and not within > 0:
        raise ValueError(f"within must be a positive number, such as 50, not {within!r}.")
    table, name = fit.criterion_table(criterion), (criterion or fit.criterion).upper()
    scores = table.to_numpy(float)
    row, place = np.unravel_index(np.nanargmin(scores.round(6)), scores.shape)
    best, count, winner = scores[row, place], table.index[row], table.columns[place]
    within = _useful_range(table - best) if within is None else within
    # Families that differ only in volume share a colour and a marker; equal volume is dashed and hollow.
    shapes = list(dict.fromkeys(family[1:] for family in table.columns))
    table, alone = table.dropna(axis="columns", how="all"), len(table) == 1

    ax, handles = style.axes(ax), []
    for turn, (family, column) in enumerate(table.items()):
        shape, equal = shapes.index(family[1:]), family.startswith("E")
        handles += ax.plot(
            [turn] if alone else table.index,
            column,
            "--" if equal else "-",
            color=style.color(shape),
            marker=style.marker(shape),
            markerfacecolor="white" if equal else style.color(shape),
            markersize=5,
            linewidth=1.2,
            label=family + " (above)" * bool(column.min() > best + within),
        )
    ringed = table.columns.get_loc(winner) if alone else count
    ax.plot(ringed, best, "o", markersize=14, markerfacecolor="none", color=style.INK)
    ax.set(
        ylabel=f"{name} (lower is better)",
        title=f"Best: {winner} with {count} component{'s' * int(count > 1)}",
    )
    ax.ticklabel_format(axis="y", useOffset=False, scilimits=(-4, 9))
    if within < np.inf:
        ax.set_ylim(best - 0.05 * within, best + within)
    if alone:
        ax.set_xticks(range(len(handles)), [str(line.get_label()) for line in handles], rotation=90)
        ax.set_xlabel("family")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set_xlabel("components")
        style.side_legend(ax, handles, "family")
    return ax


def _useful_range(behind: Any) -> float:
    """Room for the leader at each number of components and for half of all candidates, if that is a zoom."""
    needed = max(1.5 * behind.min(axis="columns").max(), 1.1 * np.nanmedian(behind))
    return float(needed) if 0 < 4 * needed < np.nanmax(behind) else np.inf


def comparison(table: Any, criterion: str | None = None, *, ax: Axes | None = None) -> Axes | Figure:
    """Plot how far each model is behind the best, with its weight on the right.

    Parameters
    ----------
    table : DataFrame
        The result of `compare`.
    criterion : {"bic", "icl", "aic", "elpd"}, optional
        The bars of elpd are one standard error of the difference. The default is BIC, with elpd in a
        second panel if there are several posteriors and no `ax`.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes or Figure
        A Figure for two panels.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([[0, 0]] * 60 + [[4, 1]] * 40)
    >>> fits = {f"K = {k}": bm.GaussianMixture(k, family="EII").fit(X) for k in (1, 2, 3)}
    >>> bm.plots.comparison(bm.compare(fits, X)).get_title()
    'BIC prefers K = 2'
    """
    if not {"bic", "elpd_diff"} <= set(getattr(table, "columns", ())):
        raise TypeError("comparison takes the frame from compare({name: fit or posterior}, X).")
    size, sampled = 1.5 + 0.35 * max(len(table), 3), int(table["elpd"].count())
    if criterion is None and ax is None and sampled > 1:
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
