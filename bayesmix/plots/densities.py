"""The fitted density, as a curve, contours or a surface."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import stats

from bayesmix.clustering.estimator import Clustering
from bayesmix.estimators import checks
from bayesmix.estimators.pipelines import takes_pipeline
from bayesmix.plots import marks, scenes, style, views
from bayesmix.plots.scenes import PlotData
from bayesmix.plots.views import View
from bayesmix.runtime.arrays import Floats

# The contours enclose these shares of the rows, other than noise.
ENCLOSED = (0.99, 0.9, 0.75, 0.5, 0.25)
_BAND_DRAWS = 200

# Points, (n, m), to the mixture's density, (n,), and each component's part of it, (n, K).
type Density = Callable[[Floats], tuple[Floats, Floats]]


@takes_pipeline
def density(
    model: Any,
    X: Any = None,
    *,
    columns: Any = None,
    kind: str = "auto",
    prob: float = 0.9,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the fitted density over the data: a curve over a histogram, or contours for two features.

    Above two features it is the marginal density of those shown.

    Parameters
    ----------
    model : fitted mixture or Posterior
        The model whose density is drawn.
    X : array or frame of shape (n, d)
        The rows to draw. A posterior defaults to its own.
    columns : str, int or list of them, optional
        One or two features, by name or position. With more than two, the default is the projection that
        best separates the clusters.
    kind : {"auto", "contour", "surface"}, default "auto"
        "surface" draws two features in 3-D, and needs 3-D Axes if `ax` is given.
    prob : float, default 0.9
        A posterior's curve has a band that holds the density at each point with this probability.
    sample_weight : array of shape (n,), optional
        The rows' weights. The default is those that the model was fitted with.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The plot.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([[0, 0]] * 60 + [[4, 1]] * 40)
    >>> fit = bm.GaussianMixture(2, family="VVV").fit(X)
    >>> bm.plots.density(fit, X, columns=0).get_title()
    'Marginal density'
    """
    kind = checks.one_of("kind", kind, ["auto", "contour", "surface"])
    if isinstance(model, Clustering):
        model = model.model_
    if getattr(model, "transform_", None) is not None:
        model.result_.refuse_transformed()
    scene = scenes.scene_of(model, X, sample_weight)
    view = views.panel_view(model, scene, columns)
    if len(view.names) == 1 and kind != "auto":
        raise ValueError(f"kind={kind!r} needs two features. Leave it out to draw a curve.")
    if kind == "surface" and ax is not None and ax.name != "3d":
        raise ValueError("A surface needs 3-D Axes. Make them with add_subplot(projection='3d').")
    points = view.rows(model, scene)
    complete = np.isfinite(points).all(axis=1)
    if not complete.any():
        raise ValueError(f"No row has a value in each of {view.names}. Choose other columns.")
    covariances = views.scale_matrices(model)
    whole = view.positions is not None and covariances is None and not (points[complete] % 1).any()

    def marginal(mixture: Any) -> tuple[Density, str]:
        at, title = _marginal(mixture, scene, view, points, views.scale_matrices(mixture))
        return partial(_at_whole_numbers, at) if whole else at, title

    (at, title), tails = marginal(model), checks.tails(prob)
    # A model without covariances may be bounded, so its grid stays among the data.
    margin = 0 if covariances is None and view.positions is not None else 0.12

    def steps(axis: int, count: int) -> Floats:
        if len(levels := view.levels(axis)) > 1 and (np.diff(levels) == 1).all():
            return np.linspace(levels[0] - 0.499, levels[-1] + 0.499, count)
        return _ticks(points[complete, axis], count, margin)

    if len(view.names) == 1:
        ax = style.axes(ax)
        bars, ticks = marks.backdrop(ax, points[complete, 0], scene.weights[complete]), steps(0, 400)
        total, parts = at(ticks[:, None])
        noise = total - parts.sum(axis=1) if len(model.weights_) > model.n_components_ else None
        if scenes.fit_of(model) is not model:
            mixtures = model.mixtures(min(_BAND_DRAWS, model.n_draws), any_size=True)
            curves = np.array([marginal(mixture)[0](ticks[:, None])[0] for mixture in mixtures])
            total = curves.mean(axis=0)
            ax.fill_between(
                ticks, *np.quantile(curves, tails, axis=0), color=style.INK, alpha=0.2, linewidth=0
            )
            title += f", with its {100 * prob:g}% credible band"
        _curves(ax, ticks, total, parts, noise, bars.max())
    else:
        grid = np.meshgrid(steps(0, 100), steps(1, 100))
        heights = at(np.column_stack([axis.ravel() for axis in grid]))[0].reshape(grid[0].shape)
        if kind == "surface":
            ax = ax or style.figure((7, 5.6)).add_subplot(projection="3d")
            _surface(ax, grid, heights)
        else:
            ax = style.axes(ax)
            rows = scene.thinned(marks.MAX_POINTS)
            # The noise is flat, so no contour can enclose a share of it.
            clustered = complete & (scene.labels >= 0)
            counted = clustered if clustered.any() else complete
            _contours(ax, grid, heights, at(points[counted])[0], scene.weights[counted])
            marks.scatter(
                ax, view.jittered(points[rows]), scene.labels[rows], marks.point_size(len(rows)) / 2
            )
            title = marks.heading(title, len(rows), scene.total)
    view.label(ax)
    ax.set_title(title)
    return ax


def _marginal(
    model: Any, scene: PlotData, view: View, points: Floats, covariances: Floats | None
) -> tuple[Density, str]:
    """The model's density along the view's axes, and its title."""
    d, weights = len(model.columns_), np.asarray(model.weights_)[: model.n_components_]
    if len(view.names) == d:
        return lambda grid: _scored(
            model, replace(scene.table, values=grid @ view.directions.T, index=None)
        ), "Density"

    noise = _noise_level(model, view)
    result = getattr(scenes.fit_of(model), "result_", None)
    if result is not None and view.positions is not None:
        distribution, columns = result.specification.distribution, view.positions
        variables = {name: getattr(model, f"{name}_") for name in result.specification.dims}

        def exact(grid: Floats) -> tuple[Floats, Floats]:
            parts = weights * np.exp(distribution.marginal_log_density(variables, columns, grid))
            return parts.sum(axis=1) + noise, parts

        return exact, "Marginal density"

    means, title = view.points(model.means_), "Marginal density"
    if covariances is not None:
        spreads = view.covariances(covariances)
    else:
        # A projection sums many features, so each component is nearly normal along it.
        title += ", normal approximation"
        offsets = np.nan_to_num(points[:, None] - means)
        shares = scene.membership * scene.weights[:, None]
        counts = shares.sum(axis=0)[:, None, None]
        scatter = np.einsum("nk,nki,nkj->kij", shares, offsets, offsets)
        spreads = (scatter + np.diag(1e-3 * np.nanvar(points, axis=0))) / (counts + 1e-3)
    spreads = (spreads + spreads.swapaxes(1, 2)) / 2
    roots = np.linalg.cholesky(spreads)
    standard = [
        stats.multivariate_t(np.zeros(len(view.names)), df=dof) for dof in views.degrees_of_freedom(model)
    ]
    if len(model.weights_) > len(weights) and view.positions is None:
        title += " of the clusters"  # A box's projection has no simple density.

    def at(grid: Floats) -> tuple[Floats, Floats]:
        whitened = np.linalg.solve(roots, (grid - means[:, None]).mT).mT
        heights = [own.pdf(rows) for own, rows in zip(standard, whitened, strict=True)]
        parts = weights / np.linalg.det(roots) * np.column_stack(heights)
        return parts.sum(axis=1) + noise, parts

    return at, title


def _at_whole_numbers(at: Density, grid: Floats) -> tuple[Floats, Floats]:
    """Counts and codes have no density between their values, so they are drawn as steps."""
    return at(grid.round())


def _noise_level(model: Any, view: View) -> float:
    """The noise's part of the density in the view's columns."""
    if (box := getattr(model, "noise_box_", None)) is None or view.positions is None:
        return 0.0
    return model.weights_[-1] / np.ptp(view.points(box), axis=0).prod()


def _scored(model: Any, rows: Any) -> tuple[Floats, Floats]:
    total = np.exp(np.asarray(model.score_samples(rows)))
    return total, total[:, None] * scenes.shares(scenes.by_component(model).membership_table(rows))


def _ticks(values: Floats, count: int, margin: float) -> Floats:
    """Even steps, plus the data's quantiles, so that a narrow cluster cannot fall between two."""
    low, high = values.min(), values.max()
    pad = margin * (high - low or abs(high) or 1)
    quantiles = np.quantile(values, np.linspace(0, 1, count))
    return np.union1d(np.linspace(low - pad, high + pad, count), quantiles)


def _curves(
    ax: Axes, grid: Floats, total: Floats, parts: Floats, noise: Floats | None, tallest: float
) -> None:
    ax.plot(grid, total, color=style.INK, linewidth=2.5)
    for k, part in enumerate(parts.T):
        ax.plot(grid, part, color=style.color(k), linewidth=1.3)
    if noise is not None:
        ax.plot(grid, noise, color=style.color(-1), linewidth=1.3)
    # A density that is unbounded at an edge would flatten all the rest.
    ax.set(ylabel="density", ylim=(0, 1.05 * np.clip(ax.dataLim.ymax, tallest, 3 * tallest)))
    style.legend(ax, range(-(noise is not None), parts.shape[1]))


def _contours(ax: Axes, grid: Any, heights: Floats, at_rows: Floats, weights: Floats) -> None:
    levels = np.quantile(at_rows, 1 - np.array(ENCLOSED), weights=weights, method="inverted_cdf")
    levels, first = np.unique(levels, return_index=True)
    greys = [str(0.7 - 0.15 * j) for j in first]
    lines = ax.contour(*grid, heights, levels=levels, colors=greys, linewidths=1.1)
    handles = lines.legend_elements()[0]
    for handle, j in zip(handles, first, strict=True):
        handle.set_label(f"{ENCLOSED[j]:.0%}")
    style.side_legend(ax, handles[::-1], "rows inside")


def _surface(ax: Any, grid: Any, heights: Floats) -> None:
    ax.plot_surface(*grid, heights, cmap=style.SEQUENTIAL, rcount=100, ccount=100, antialiased=False)
    ax.set_zlabel("density", labelpad=8)
    ax.set_box_aspect((4, 4, 2.6), zoom=0.92)
    ax.locator_params(nbins=5)
