"""A posterior's draws over the data."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from bayesmix.estimators import checks
from bayesmix.estimators.checks import tails
from bayesmix.plots import marks, scenes, style, views
from bayesmix.plots.certainty import posterior_rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.progress import progress
from bayesmix.runtime.threads import parallel_map

USUAL_PANELS = 6
MAX_PANELS = 24
_MOST_SIMULATED_CELLS = 1_000_000


def _mixtures(posterior: Any, n_draws: int, any_size: bool = False) -> list[Any]:
    return posterior.mixtures(min(checks.whole_number("n_draws", n_draws), posterior.n_draws), any_size)


def ellipses(
    posterior: Any,
    X: Any = None,
    *,
    columns: Any = None,
    n_draws: int = 40,
    prob: float = 0.95,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each component's ellipse: in colour for draws from the posterior, and dashed for EM.

    One feature gives the components' curves. Rows have the colours of EM's clusters.

    Parameters
    ----------
    posterior : Posterior
        From `sample_posterior`.
    X : array or frame of shape (n, d), optional
        The rows to draw. The default is the posterior's own.
    columns : str, int or list of them, optional
        One or two features, by name or position. With more than two, the default is the projection that
        best separates the clusters.
    n_draws : int, default 40
        How many draws to show.
    prob : float, default 0.95
        The share of a component that its ellipse holds.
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
    >>> posterior = bm.sample_posterior(bm.GaussianMixture(2, family="VVV").fit(X), X)
    >>> bm.plots.ellipses(posterior, n_draws=10).get_title()
    '10 draws, with EM dashed'
    """
    table = posterior_rows(posterior, X)
    fit = posterior.fit
    if views.scale_matrices(fit) is None:
        raise ValueError(
            f"Ellipses need Gaussian or Student t components of at most {views.MAX_MATRIX_FEATURES:,} "
            "features. Use predictive_check for this posterior."
        )
    scene = scenes.scene_of(fit, table, scenes.weights_of(posterior, table, sample_weight))
    view, mixtures = views.panel_view(fit, scene, columns), [*_mixtures(posterior, n_draws), fit]
    means = np.array([view.points(mixture.means_) for mixture in mixtures])
    covariances = np.array([view.covariances(views.scale_matrices(mixture)) for mixture in mixtures])
    dof = np.array([views.degrees_of_freedom(mixture) for mixture in mixtures])
    points, title = view.rows(fit, scene), f"{len(mixtures) - 1} draws, with EM dashed"
    faint: dict[str, Any] = {"alpha": float(np.clip(10 / len(mixtures), 0.05, 0.7)), "linewidth": 0.8}
    ax = style.axes(ax)
    if len(view.names) == 1:
        marks.backdrop(ax, points[:, 0], scene.weights)
        steps, (low, high) = np.linspace(-4, 4, 161)[:, None, None], ax.get_xlim()
        widths = np.sqrt(covariances[:, :, 0, 0])
        weights = np.array([mixture.weights_[: fit.n_components_] for mixture in mixtures])
        x, y = (
            means[:, :, 0] + steps * widths,
            weights * stats.t.pdf(steps, dof) / widths,
        )
        for k in range(fit.n_components_):
            ax.plot(x[:, :-1, k], y[:, :-1, k], color=style.color(k), **faint)
        ax.plot(x[:, -1], y[:, -1], "--", color=style.INK, linewidth=1.2)
        ax.set(ylabel="density", xlim=(low, high))
    else:
        rows = scene.thinned(marks.MAX_POINTS // 3)
        marks.scatter(ax, points[rows], scene.labels[rows], marks.point_size(len(rows)) / 2)
        marks.ellipses(ax, means[:-1], covariances[:-1], prob, dof[:-1], alpha=faint["alpha"], linewidths=0.8)
        marks.ellipses(
            ax, means[-1], covariances[-1], prob, dof[-1], colors=style.INK, linestyles="--", linewidths=1.1
        )
        marks.stay_near(ax, points, means[-1])
        title = marks.heading(title, len(rows), scene.total)
    view.label(ax)
    ax.set_title(title)
    style.legend(ax, scene.clusters(fit))
    return ax


def predictive_check(
    posterior: Any,
    X: Any = None,
    *,
    columns: Any = None,
    n_draws: int = 100,
    prob: float = 0.9,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes | Figure:
    """Plot each feature's histogram over a band of histograms simulated from the posterior.

    If the model fits, about `prob` of the bins lie in the band.

    Parameters
    ----------
    posterior : Posterior
        From `sample_posterior`.
    X : array or frame of shape (n, d), optional
        The rows to draw. The default is the posterior's own.
    columns : str, int or list of them, optional
        The features to show, by name or position. The default is the six whose means differ most.
    n_draws : int, default 100
        How many data sets to simulate.
    prob : float, default 0.9
        The share of the simulated histograms that the band holds.
    sample_weight : array of shape (n,), optional
        The rows' weights. The default is those that the model was fitted with.
    ax : Axes, optional
        Where to draw a single feature. The default is a new figure.

    Returns
    -------
    Axes or Figure
        A Figure for several features.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([[0, 0]] * 60 + [[4, 1]] * 40)
    >>> posterior = bm.sample_posterior(bm.GaussianMixture(2, family="VVV").fit(X), X)
    >>> len(bm.plots.predictive_check(posterior, n_draws=20).axes)
    2
    """
    below, above = tails(prob)
    table, fit = posterior_rows(posterior, X), posterior.fit
    weights, d = scenes.weights_of(posterior, table, sample_weight), len(fit.columns_)
    if columns is None:
        chosen = views.separating_columns(
            fit, scenes.scene_of(fit, table, weights), 1 if ax else USUAL_PANELS
        )
        columns = [fit.columns_[j] for j in chosen]
    view = views.column_view(fit, columns)
    count = len(view.names)
    if count > (most := 1 if ax else MAX_PANELS):
        raise ValueError(f"{'One Axes' if ax else 'The figure'} has room for {most} of the {count} columns.")

    observed = view.points(table.values).T
    seen = np.isfinite(observed) & (weights > 0)
    edges = [
        _widened(marks.bin_edges(values[has], weights[has]))
        for values, has in zip(observed, seen, strict=True)
    ]
    # A simulated column is as long as the observed one, so that their histograms are as rough.
    lengths = (seen @ weights).round().clip(1, max(1000, _MOST_SIMULATED_CELLS // d)).astype(np.int64)
    mixtures = _mixtures(posterior, n_draws, any_size=True)

    def simulate(index: int) -> list[Floats]:
        rows = view.points(mixtures[index].sample(lengths.max(), random_state=index)[0])
        bar.update()
        return [np.histogram(rows[:n, j], edges[j])[0] / n for j, n in enumerate(lengths)]

    with progress("Simulating", len(mixtures), "data sets") as bar:
        simulated = parallel_map(simulate, range(len(mixtures)))
    panels = [style.axes(ax)] if count == 1 else style.panels(count, 3)
    for j, panel in enumerate(panels):
        own = np.histogram(observed[j, seen[j]], edges[j], weights=weights[seen[j]])[0] / (seen[j] @ weights)
        low, middle, high = np.quantile([shares[j] for shares in simulated], [below, 0.5, above], axis=0)
        band: dict[str, Any] = {
            "color": style.color(0),
            "alpha": 0.25,
            "linewidth": 0,
            "label": f"{100 * prob:g}% of simulated",
        }
        handles = [
            panel.stairs(high, edges[j], baseline=low, fill=True, **band),
            panel.stairs(middle, edges[j], color=style.color(0), linewidth=0.8, label="their median"),
            panel.stairs(own, edges[j], color=style.INK, linewidth=1.3, label="data"),
        ]
        view.name_axis(panel.xaxis, j, 30)
        panel.set_ylabel("share of rows" if j % 3 == 0 else "")
    if count == 1:
        panels[0].set_title("Predictive check")
        style.side_legend(panels[0], handles[::-1])
        return panels[0]
    figure: Any = panels[0].figure
    figure.suptitle("Predictive check")
    style.side_legend(figure, handles[::-1])
    return figure


def _widened(edges: Floats) -> Floats:
    """With some empty bins on each side, where a model with too heavy tails shows."""
    steps = (edges[1] - edges[0]) * np.arange(1, 2 + len(edges) // 15)
    return np.concatenate([edges[0] - steps[::-1], edges, edges[-1] + steps])
