"""Each cluster across the columns, whatever their kinds."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bayesmix.data.kinds import Kind, level_name
from bayesmix.estimators.pipelines import takes_pipeline
from bayesmix.plots import scenes, style, views
from bayesmix.runtime.arrays import Floats

_DEFAULT_COLUMNS, _MOST_COLUMNS = 12, 48
# Beyond this many, a categorical column's rarest levels are drawn as one. A rating keeps up to 11.
_MOST_CATEGORIES, _MOST_RANKS = 8, 11
_QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95


@takes_pipeline
def column_profiles(model: Any, X: Any = None, *, columns: Any = None, sample_weight: Any = None) -> Figure:
    """Draw a panel for each column, with a line in it for each cluster.

    Measurements and counts show their median, their middle half and their middle 90%. Categories and
    ratings show the share of each level. A row counts in each cluster by its membership.

    Parameters
    ----------
    model : Mixture, Clustering or Posterior
        A fitted model.
    X : array or frame of shape (n, d), optional
        The rows to describe. A posterior has its own.
    columns : str, int or sequence of them, optional
        Up to 48 columns, by name or position. The default is the 12 that best tell the clusters apart.
    sample_weight : array of shape (n,), optional
        The default is the weights of the fit.

    Returns
    -------
    Figure
        The panels.

    Examples
    --------
    >>> import pandas as pd
    >>> age = np.random.default_rng(0).normal(np.repeat([30, 60], 50), 5)
    >>> X = pd.DataFrame({"age": age, "home": np.repeat(["town", "farm"], 50)})
    >>> [ax.get_title() for ax in bm.plots.column_profiles(bm.Mixture(2).fit(X), X, columns="home").axes]
    ['home']
    """
    scene = scenes.scene_of(model, X, sample_weight)
    values, counts = scene.table.values, scene.membership * scene.weights[:, None]
    kinds = scenes.fit_of(model).training_.used_kinds or (Kind("gaussian"),) * values.shape[1]
    if columns is None:
        strengths = [_dependence(column, counts, kind) for column, kind in zip(values.T, kinds, strict=True)]
        places = np.argsort(np.negative(strengths), kind="stable")[:_DEFAULT_COLUMNS].tolist()
    elif len(places := views.column_view(model, columns).positions or []) > _MOST_COLUMNS:
        raise ValueError(f"One figure shows at most {_MOST_COLUMNS} columns, not {len(places)}. Name fewer.")

    k, across = counts.shape[1], min(3, len(places))
    down = -(-len(places) // across)
    whole = style.figure((3.6 * across + 1.0, down * (1.3 + 0.25 * min(k, 30)) + 0.3))
    labels = [
        f"{style.name_of(label)} ({share:.0%})"
        for label, share in enumerate(counts.sum(0) / scene.weights.sum())
    ]
    for index, j in enumerate(places):
        ax, seen = style.tidy(whole.add_subplot(down, across, index + 1)), ~np.isnan(values[:, j])
        draw = (
            _shares if 0 < len(kinds[j].levels) <= _MOST_RANKS or kinds[j].name == "categorical" else _ranges
        )
        draw(ax, values[seen, j], counts[seen], kinds[j])
        ax.set(title=style.plain(model.columns_[j]), ylim=(k - 0.4, -0.6))
        ax.set_yticks(range(k), labels if index % across == 0 else [""] * k)
    return whole


def _tallies(cells: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The distinct values, and each cluster's weight at each, (K, values)."""
    levels, places = np.unique(cells, return_inverse=True)
    return levels, np.array([np.bincount(places, own, len(levels)) for own in counts.T])


def _dependence(column: Floats, counts: Floats, kind: Kind) -> float:
    """The mutual information between the clusters and a column's categories or quintiles."""
    if not (seen := ~np.isnan(column)).any():
        return 0.0
    cells = column[seen]
    if kind.name != "categorical":
        cells = np.searchsorted(np.quantile(cells, [0.2, 0.4, 0.6, 0.8]), cells).astype(float)
    joint = _tallies(cells, counts[seen])[1] + 1e-100
    joint /= joint.sum()
    return float((joint * np.log(joint / joint.sum(axis=0) / joint.sum(axis=1, keepdims=True))).sum())


def _ranges(ax: Axes, cells: Floats, counts: Floats, kind: Kind) -> None:
    for label, own in enumerate(counts.T):
        if own.any():
            least, low, median, high, most = np.quantile(
                cells, _QUANTILES, weights=own, method="inverted_cdf"
            )
            ax.hlines([label] * 2, [least, low], [most, high], [style.color(label)], linewidth=[1.5, 7])
            ax.plot(median, label, "o", color="white", markeredgecolor=style.INK, markersize=6)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=kind.name in ("count", "ordinal")))


def _shares(ax: Axes, cells: Floats, counts: Floats, kind: Kind) -> None:
    levels, tallies = _tallies(cells, counts)
    names = [style.plain(level_name(kind, level), 16) for level in levels]
    if kind.name == "categorical" and len(levels) > _MOST_CATEGORIES:
        order = np.argsort(-tallies.sum(axis=0), kind="stable")
        kept, rest = order[: _MOST_CATEGORIES - 1], order[_MOST_CATEGORIES - 1 :]
        names = [*(names[at] for at in kept), f"{len(rest)} others"]
        tallies = np.column_stack([tallies[:, kept], tallies[:, rest].sum(axis=1)])
    shares = tallies / (tallies.sum(axis=1, keepdims=True) + 1e-300)
    # These colours are no cluster's: the clusters are the lines.
    ordered = colormaps[style.SEQUENTIAL](np.linspace(0.05, 0.95, len(names)))
    shades = colormaps["Set2"](range(len(names))) if kind.name == "categorical" else ordered
    bars = [
        ax.barh(range(len(shares)), own, 0.75, end - own, color=shade, edgecolor="white", linewidth=0.5)
        for own, end, shade in zip(shares.T, shares.cumsum(axis=1).T, shades, strict=True)
    ]
    ax.set(xlim=(0, 1), xticks=[0, 0.5, 1])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    if bars:
        ax.legend(
            bars,
            names,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize="small",
            handlelength=1,
            labelspacing=0.2,
        )
