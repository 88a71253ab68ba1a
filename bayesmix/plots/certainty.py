"""What a posterior says of the rows, beside what EM says."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

import bayesmix as bm  # Its `compare_membership` loads ArviZ, which `co_clustering` does not need.
from bayesmix.clustering.estimator import Clustering
from bayesmix.data.table import Table
from bayesmix.estimators import checks
from bayesmix.plots import marks, scenes, style

# Each row is evaluated under every draw, so large data are thinned first.
MAX_CERTAINTIES = 5000
MAX_INTERVALS = 100
MAX_PAIRED = 500
_CANDIDATES = 2000
_TICKS = {0.01: "≤1%", 0.1: "10%", 0.5: "50%", 0.9: "90%", 0.99: "99%", 0.999: "99.9%", 0.9999: "≥99.99%"}


def posterior_rows(posterior: Any, X: Any) -> Table:
    """The rows to plot a posterior on: by default its own."""
    if not scenes.is_posterior(posterior):
        raise TypeError(
            f"This plot takes a Posterior first, not a {type(posterior).__name__}. "
            f"Make one with sample_posterior(fit{'.model_' * isinstance(posterior, Clustering)}, X)."
        )
    return posterior.features(X)


def _em_and_rows(model: Any, X: Any) -> tuple[Any, Table]:
    """The EM fit behind a posterior or a clustering, and the rows to plot."""
    if isinstance(model, Clustering):
        return model.model_, model._features(X)
    table = posterior_rows(model, X)
    return model.fit, table


def _name(model: Any) -> str:
    return "clustering" if isinstance(model, Clustering) else "posterior"


def _some_rows(posterior: Any, X: Any, most: int) -> tuple[Table, int]:
    """About `most` rows with every cluster among them, and the number that they stand for."""
    scene = scenes.scene_of(*_em_and_rows(posterior, X), sample_weight=1)
    return scenes.part(scene.table, np.sort(scene.thinned(most))), scene.total


def certainty(posterior: Any, X: Any = None, *, ax: Axes | None = None) -> Axes:
    """Plot each row's probability of the cluster that EM gave it: by EM, and by the posterior.

    EM overstates the rows under the diagonal. The axes are in log odds, which parts 99% from 99.9%.

    Parameters
    ----------
    posterior : Posterior
        From `sample_posterior`.
    X : array or frame of shape (n, d), optional
        The rows to draw. The default is the posterior's own.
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
    >>> bm.plots.certainty(posterior).get_title()
    'EM against the posterior'
    """
    table, total = _some_rows(posterior, X, MAX_CERTAINTIES)
    found = bm.compare_membership(_em_and_rows(posterior, table)[0], posterior, table)
    points = found[["em_certainty", "posterior_certainty"]].to_numpy().clip(min(_TICKS), max(_TICKS))
    labels, moved = found["em_cluster"].to_numpy(), found["disagree"].to_numpy()
    ax = style.axes(ax, (7.0, 5.6))
    ax.set(xscale="logit", yscale="logit")
    ends = 0.8 * min(0.5, points.min()), 0.99993
    ax.plot(ends, ends, color="0.6", linewidth=1, zorder=0)
    marks.scatter(ax, points, labels)
    if moved.any():
        size = 3.5 * marks.point_size(len(points))
        ax.scatter(
            points[moved, 0], points[moved, 1], size, facecolors="none", edgecolors=style.INK, linewidths=0.7
        )
    note = "Below the line, EM is too sure" + "\nRinged rows change cluster" * bool(moved.any())
    ax.text(0.03, 0.97, note, transform=ax.transAxes, va="top", color="0.35", fontsize="small")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_ticks(list(_TICKS), list(_TICKS.values()))
    ax.minorticks_off()
    ax.set(
        xlim=(0.8 * min(0.5, points[:, 0].min()), ends[1]),
        ylim=ends,
        xlabel="EM's certainty",
        ylabel=f"the {_name(posterior)}'s certainty of the same cluster",
        title=marks.heading(f"EM against the {_name(posterior)}", len(points), total),
    )
    style.legend(ax, np.unique(labels).tolist())
    return ax


def membership_intervals(
    posterior: Any, X: Any = None, *, n_rows: int = 25, prob: float = 0.9, ax: Axes | None = None
) -> Axes:
    """Plot the rows whose membership of EM's cluster has the widest credible interval.

    Of more than 2,000 rows, the 2,000 that EM is least sure of are examined.

    Parameters
    ----------
    posterior : Posterior
        From `sample_posterior`.
    X : array or frame of shape (n, d), optional
        The rows to draw. The default is the posterior's own.
    n_rows : int, default 25
        How many rows to show, up to 100.
    prob : float, default 0.9
        The intervals' probability.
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
    >>> bm.plots.membership_intervals(posterior, n_rows=10).get_title()
    'The widest 90% intervals (10 of 100 rows)'
    """
    n_rows = checks.whole_number("n_rows", n_rows, 1, MAX_INTERVALS)
    fit, table = _em_and_rows(posterior, X)
    doubt = 1 - fit.predict_proba(table).max(axis=1)
    candidates = scenes.part(table, np.argsort(-doubt, kind="stable")[:_CANDIDATES])
    found = bm.compare_membership(fit, posterior, candidates, prob=prob)
    widest = np.argsort((found["lower"] - found["upper"]).to_numpy(), kind="stable")[:n_rows]
    found = found.iloc[widest].sort_values("posterior_certainty", kind="stable")
    places, labels = np.arange(len(found)), found["em_cluster"].to_numpy()

    ax = style.axes(ax, (7.0, 1.8 + 0.2 * max(len(found), 8)))
    ax.hlines(
        places, found["lower"], found["upper"], style.colors(labels).tolist(), linewidth=2.5, alpha=0.45
    )
    marks.scatter(ax, np.column_stack([found["posterior_certainty"], places]), labels, 34, alpha=1)
    (em,) = ax.plot(found["em_certainty"], places, "|", color=style.INK, ms=9, mew=1.6, label="EM")
    ax.set_yticks(places, [style.plain(name, 24) for name in found.index], fontsize="small")
    ax.set(
        xlim=(-0.02, 1.02),
        ylim=(len(found) - 0.3, -0.7),
        xlabel="probability of the cluster that EM gave the row",
        ylabel="row",
        title=f"The widest {100 * prob:g}% intervals ({len(found)} of {len(doubt):,} rows)",
    )
    keys = [
        Line2D(
            [],
            [],
            color=style.color(k),
            marker=style.marker(k),
            label=f"{_name(posterior)}, {style.name_of(k)}",
        )
        for k in np.unique(labels).tolist()[: style.MAX_LEGEND_ENTRIES]
    ]
    style.side_legend(ax, [em, *keys])
    return ax


def co_clustering(posterior: Any, X: Any = None, *, ax: Axes | None = None) -> Axes:
    """Plot the probability that two rows share a component, with each cluster's surest rows first.

    Of more than 500 rows, a sample is shown.

    Parameters
    ----------
    posterior : Posterior
        From `sample_posterior`.
    X : array or frame of shape (n, d), optional
        The rows to draw. The default is the posterior's own.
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
    >>> bm.plots.co_clustering(posterior).images[0].get_array().shape
    (100, 100)
    """
    table, total = _some_rows(posterior, X, MAX_PAIRED)
    found = posterior.membership_table(table)
    order = np.lexsort((found["uncertainty"], found["cluster"], found["cluster"] < 0))
    table, labels, n = scenes.part(table, order), found["cluster"].to_numpy()[order], len(order)

    ax = style.axes(ax, (6.6, 5.6))
    image = ax.imshow(posterior.co_clustering(table), style.SEQUENTIAL, vmin=0, vmax=1, extent=(0, n, n, 0))
    strip, (near, far) = style.colors(labels), (-0.008 * n, -0.035 * n)
    ax.imshow(strip[:, None], extent=(far, near, n, 0), interpolation="nearest")
    ax.imshow(strip[None], extent=(0, n, near, far), interpolation="nearest")
    if n <= 40:
        ticks, names = np.arange(n) + 0.5, [style.plain(name, 24) for name in table.index]
    else:
        clusters, firsts, sizes = np.unique(labels, return_index=True, return_counts=True)
        roomy = sizes >= n / 40
        ticks, names = (firsts + sizes / 2)[roomy], [style.name_of(k) for k in clusters[roomy].tolist()]
    ax.set_yticks(ticks, names, fontsize="small")
    ax.set(xlim=(far, n), ylim=(n, far), xticks=[], title=marks.heading("Co-clustering", n, total))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.figure.colorbar(image, ax=ax, label="probability of sharing a cluster", shrink=0.8)
    return ax
