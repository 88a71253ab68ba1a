"""The heat map by class, and one probe's fitted densities."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy import stats
from scipy.cluster import hierarchy

from bayesmix.data.proportions import look_like_probes
from bayesmix.data.sample import centred_and_spread
from bayesmix.estimators import checks
from bayesmix.estimators.pipelines import takes_pipeline
from bayesmix.plots import marks, scenes, splits, style, views
from bayesmix.runtime.arrays import Floats, Ints

MAX_PROBES = 5000
MAX_COVARIATES = 6
_MOST_SAMPLES = 2000
_MOST_LEVELS = 12
_NAMED = 50
# So few probes are each wide enough to see, so all are drawn.
_ALL_SHOWN = 100
# Yellow for unmethylated and blue for methylated is the field's habit.
_VALUES = colormaps[f"{style.SEQUENTIAL}_r"].with_extremes(bad="white")
_CERTAINTY = colormaps["Reds_r"]
# Its grey comes last, where no level is drawn in grey for being rare.
_LEVEL_HUES = [0, 3, 2, 5, 6, 9, 11, 4, 7, 10, 1, 8]
_RAMPS = ("Purples", "Greens", "Oranges", "Blues", "RdPu", "YlOrBr")


@takes_pipeline
def heatmap(fit: Any, X: Any, covariates: Any = None, *, n_probes: int = 1000) -> Figure:
    """Samples by class against the probes that separate the classes, with missing cells white.

    On the left are an RPMM's tree, the classes and the samples' certainty. On the right is a bar for each
    covariate. A `GaussianMixture`'s columns are standardised, unless named like probes.

    Parameters
    ----------
    fit : RPMM or fitted mixture
        With one class, the most variable probes are drawn.
    X : array or frame of shape (n, d)
        Fitted or new samples.
    covariates : frame, optional
        Up to six, matched by sample name. One with two values gets two colours.
    n_probes : int, default 1000
        The most probes to draw. Of more than 100, those that hardly differ between classes are left out.

    Returns
    -------
    Figure
        The heat map and its bars.

    Examples
    --------
    >>> X = np.random.default_rng(0).beta(np.repeat([[5], [20]], 20, axis=0), 10, (40, 50))
    >>> figure = bm.plots.heatmap(bm.RPMM().fit(X), X, {"batch": [1, 2] * 20})
    """
    n_probes = checks.whole_number("n_probes", n_probes, 1, MAX_PROBES)
    table = scenes.features_of(fit, X)
    found = scenes.by_component(fit).membership_table(table)
    bars = pd.DataFrame(index=range(len(found))) if covariates is None else _aligned(covariates, table)
    order = _sample_order(fit, found)
    labels, values = found["cluster"].to_numpy()[order], table.values[order]
    beta = hasattr(getattr(fit, "model_", fit), "alpha_")
    general = not (beta or hasattr(fit, "leaves_") or look_like_probes(fit.columns_))
    if general:  # Otherwise the column with the largest units would take all the colours.
        cells = pd.DataFrame(values)
        values = ((cells - cells.mean()) / cells.std().replace(0, 1)).to_numpy()
    shown = _probe_order(values, labels, n_probes)
    sure = (
        ["certainty"] if "certainty" in found else [n for n in ("loo_membership", "stability") if n in found]
    )

    figure = style.figure((11.5, 7.5))
    has_tree = len(getattr(fit, "leaves_", ())) > 1
    widths = [5.0] * has_tree + [0.7] * (1 + len(sure)) + [30.0] + [0.8] * bars.shape[1]
    panels = list(figure.subplots(1, len(widths), width_ratios=widths, gridspec_kw={"wspace": 0}))
    present, firsts, sizes = np.unique(labels, return_index=True, return_counts=True)
    middles = firsts + (sizes - 1) / 2
    if has_tree:
        ax, end = panels.pop(0), fit.nodes_["depth"].max()
        heights = {fit.leaves_[k]: y for k, y in zip(present, middles, strict=True) if k >= 0}
        splits.branches(ax, fit, heights, end)
        ax.set(xlim=(-0.1, end), ylim=(len(order) - 0.5, -0.5))
        ax.set_axis_off()
    ax = _bar(panels.pop(0), style.colors(labels), "cluster").axes
    for k, y in zip(present[sizes > len(order) / 70], middles[sizes > len(order) / 70], strict=True):
        ink = style.INK if np.dot(style.color(k), (0.3, 0.6, 0.1)) > 0.55 else "white"
        ax.text(0, y, k, ha="center", va="center", fontsize=6, color=ink)
    scales = {}
    for name in sure:
        title = "left out" if name == "loo_membership" else name
        image = _bar(panels.pop(0), found[name].to_numpy()[order], title, cmap=_CERTAINTY, vmin=0, vmax=1)
        scales["left out, stability" if len(sure) > 1 else name] = image

    ax = panels.pop(0)
    low, high = (0, 1) if beta else np.nanquantile(values[:, shown], [0.01, 0.99])
    image = ax.imshow(values[:, shown], _VALUES, vmin=low, vmax=high, aspect="auto", interpolation="nearest")
    for y in firsts[firsts > 0]:
        ax.axhline(y - 0.5, color="black", linewidth=0.7)
    names = [style.plain(fit.columns_[j], 18) for j in shown] if len(shown) <= _NAMED else []
    ax.set_xticks(range(len(names)), names, rotation=90, fontsize="x-small")
    d = table.values.shape[1]
    some = f"{len(shown):,} of " * (len(shown) < d)
    ax.set(yticks=[], xlabel=f"{some}{d:,} {'features' if general else 'probes'}")
    ax.set_title(marks.heading("Rows by cluster" if general else "Samples by class", len(order), len(found)))

    scales = {"beta value" if beta else "standard score" if general else "value": image} | scales
    keys: list[Any] = []
    for turn, (panel, (name, column)) in enumerate(zip(panels, bars.iloc[order].items(), strict=True)):
        title = style.plain(name, 16)
        if column.dtype.kind in "iuf" and column.nunique() > 2:
            numbers = column.to_numpy(float, na_value=np.nan)
            scales[title] = _bar(panel, numbers, title, cmap=_RAMPS[turn])
        else:
            keys += _levels(panel, column, title, _RAMPS[turn])
    if table.index is not None and len(order) <= _NAMED:
        last = (panels or [ax])[-1]
        last.yaxis.tick_right()
        last.set_yticks(
            range(len(order)), [style.plain(n, 30) for n in table.index[order]], fontsize="x-small"
        )
    if keys:
        figure.legend(
            handles=keys, loc="outside right upper", frameon=False, fontsize=8, ncols=1 + len(keys) // 42
        )
    _colour_bars(ax, scales, 0.09 + 0.012 * max(map(len, names), default=0))
    return figure


def _aligned(covariates: Any, table: Any) -> pd.DataFrame:
    """The covariates by position among the table's rows, missing where a sample has none."""
    from bayesmix.diagnostics.matching import match_names  # It loads ArviZ.

    rows, frame = match_names(table.index, len(table.values), covariates, "covariates")
    if frame.shape[1] > MAX_COVARIATES:
        raise ValueError(f"covariates has {frame.shape[1]} columns. Choose up to {MAX_COVARIATES} to draw.")
    return frame.set_axis(rows).reindex(range(len(table.values)))


def _sample_order(fit: Any, found: pd.DataFrame) -> Ints:
    """Classes in the tree's order, each with its surest samples first, thinned if they are many."""
    labels = found["cluster"].to_numpy()
    ranks = (
        np.append(np.argsort(np.argsort(fit.leaves_)), np.inf)[labels] if hasattr(fit, "leaves_") else labels
    )
    doubt = -found["stability"] if "stability" in found else found["uncertainty"]
    return np.lexsort((doubt.to_numpy(), ranks))[:: -(-len(labels) // _MOST_SAMPLES)]


def _probe_order(values: Floats, labels: Ints, most: int) -> Ints:
    """The probes that separate the classes, with those next to each other whose classes' means are alike."""
    centred, _ = centred_and_spread(values, np.ones(len(values)))
    # Samples that match no class are no class to separate.
    members = np.equal.outer(np.unique(labels[labels >= 0]), labels)
    profiles = members @ centred / np.sqrt(members.sum(axis=1, keepdims=True))
    squares = np.einsum("ij,ij->j", centred, centred)
    kept = np.argsort(-squares, kind="stable")[:most]
    if len(members) > 1:
        # Each probe's share of what sets a class apart beyond chance, so that a small class counts as much.
        chance = (squares - (profiles**2).sum(axis=0)) / max(len(values) - len(members), 1)
        excess = (profiles**2 - 4 * chance).clip(0)
        merits = (excess / excess.sum(axis=1, keepdims=True).clip(1e-300)).sum(axis=0)
        order = np.lexsort((-squares, -merits))
        enough = np.searchsorted(merits[order].cumsum(), 0.9 * merits.sum()) + 1
        kept = order[: most if len(order) <= _ALL_SHOWN else min(most, max(enough, 10))]
    if len(kept) < 3:
        return kept
    alike = profiles if len(members) > 1 else centred[:: 1 + len(centred) // 100]
    return kept[hierarchy.leaves_list(hierarchy.linkage(alike[:, kept].T, "ward"))]


def _bar(ax: Axes, per_sample: Any, title: str, **colours: Any) -> Any:
    image = ax.imshow(per_sample[:, None], aspect="auto", interpolation="nearest", **colours)
    ax.set_xticks([0], [title], rotation=90, fontsize="small")
    ax.set_yticks([])
    ax.tick_params(length=0)
    ax.spines[:].set(color="0.7", linewidth=0.5)
    return image


def _levels(ax: Axes, column: pd.Series, title: str, ramp: str) -> list[Any]:
    """Draw a categorical bar, with its rarest levels grey if it has many. Returns its key.

    Its colours are not the classes', so that none suggests a leaf.
    """
    names = column.convert_dtypes().astype(str)
    counts = names[column.notna()].value_counts()
    levels = sorted(counts.index[: _MOST_LEVELS - (len(counts) > _MOST_LEVELS)])
    hues = colormaps[ramp]([0.3, 0.9]) if len(levels) <= 2 else colormaps["Set3"](_LEVEL_HUES)
    shades = np.vstack([hues[:, :3], style.color(-1)])[pd.Index(levels).get_indexer(names)]
    _bar(ax, np.where(column.isna().to_numpy()[:, None], 1.0, shades), title)
    keys = [Patch(color=hue, label=style.plain(level, 24)) for level, hue in zip(levels, hues, strict=False)]
    others = [Patch(color=style.NOISE, label="other")] * (len(counts) > len(levels))
    return [Line2D([], [], linestyle="", label=f"{title}:"), *keys, *others]


def _colour_bars(ax: Axes, scales: dict[str, Any], drop: float) -> None:
    """A row of small colour bars under the heat map."""
    step = 1 / max(4, len(scales))
    for turn, (title, image) in enumerate(scales.items()):
        place = ax.inset_axes((turn * step + 0.02, -drop, 0.75 * step, 0.015))
        # Plain numbers, since a common offset would be written over the title.
        ticks: dict[str, Any] = {"ticks": MaxNLocator(2), "format": "%.10g"}
        ax.figure.colorbar(image, place, orientation="horizontal", **ticks).set_label(title, fontsize="small")
        place.tick_params(labelsize="x-small")


@takes_pipeline
def probe(fit: Any, X: Any, probe: Any, *, sample_weight: Any = None, ax: Axes | None = None) -> Axes:
    """One probe's values stacked by class, under each class's fitted density.

    Parameters
    ----------
    fit : RPMM or BetaMixture
        A fitted model.
    X : array or frame of shape (n, d)
        Fitted or new samples. Those that match no class are left out of the bars.
    probe : name or int
        The probe, by name or position.
    sample_weight : array of shape (n,), optional
        By default, the weights of the fit.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes
        The drawing.

    Examples
    --------
    >>> X = np.random.default_rng(0).beta(np.repeat([[5], [20]], 20, axis=0), 10, (40, 50))
    >>> bm.plots.probe(bm.RPMM().fit(X), X, 0).get_xlabel()
    'beta value'
    """
    scene = scenes.scene_of(fit, X, sample_weight)
    view = views.column_view(fit, [probe])
    j = int(view.directions[:, 0].argmax())
    seen = ~np.isnan(scene.table.values[:, j])
    values, labels, weights = scene.table.values[seen, j], scene.labels[seen], scene.weights[seen]
    if not len(values):
        raise ValueError(f"Probe {view.names[0]!r} is missing in every sample of X.")
    if hasattr(fit, "alpha_"):
        components, (low, high) = stats.beta(fit.alpha_[:, j], fit.beta_[:, j]), (0.0, 1.0)
    elif hasattr(fit, "variances_"):
        components = stats.norm(fit.means_[:, j], np.sqrt(fit.variances_[:, j]))
        low, high = (
            min(values.min(), components.ppf(0.005).min()),
            max(values.max(), components.ppf(0.995).max()),
        )
    else:
        raise ValueError("plots.probe draws a BetaMixture or an RPMM. For other fits use plots.density.")

    ax = style.axes(ax)
    classes = range(fit.n_components_)
    edges = np.linspace(low, high, int(np.clip(3 * np.sqrt(weights.sum()), 20, 100)) + 1)
    shares = weights / weights.sum() / (edges[1] - edges[0])
    heights = [np.histogram(values, edges, weights=shares * (labels == k))[0] for k in classes]
    tops = np.cumsum(heights, axis=0)
    # Quantiles, so that a narrow class cannot fall between two even steps.
    quantiles = components.ppf(np.linspace(0.001, 0.999, 41)[:, None])
    grid = np.union1d(np.linspace(low, high, 400), quantiles.clip(low, high))[1:-1]
    parts = components.pdf(grid[:, None]) * fit.weights_
    ax.plot(grid, parts.sum(axis=1), color=style.INK, linewidth=2.2)
    curves = []
    for k, name in enumerate(getattr(fit, "leaves_", classes)):
        bottom = tops[k] - heights[k]
        ax.stairs(tops[k], edges, baseline=bottom, fill=True, color=style.color(k), alpha=0.3, linewidth=0)
        curves += ax.plot(grid, parts[:, k], color=style.color(k), linewidth=1.3, label=name)
    ceiling = 1.05 * np.clip(parts.sum(axis=1).max(), tops.max(), 2 * tops.max())
    ax.set(xlim=(low, high), ylim=(0, ceiling), ylabel="density")
    ax.set_xlabel("beta value" if hasattr(fit, "alpha_") else "value")
    ax.set_title(marks.heading(style.plain(view.names[0]), len(seen), scene.total))
    if len(curves) <= style.MAX_LEGEND_ENTRIES:
        style.side_legend(ax, curves, "leaf" if hasattr(fit, "leaves_") else "cluster")
    return ax
