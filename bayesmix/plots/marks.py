"""What several plots draw: rows, ellipses and histogram bins."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.special import exprel

from bayesmix.estimators.checks import tails
from bayesmix.plots import style
from bayesmix.runtime.arrays import Floats, Ints

MAX_POINTS = 10_000


def outlines(means: Floats, covariances: Floats, prob: float = 0.95, dof: Any = np.inf) -> Floats:
    """Ellipses, (..., 121, 2), that hold `prob` of Gaussians, given as (..., 2) and (..., 2, 2).

    With finite `dof`, (...), they hold that share of Student t distributions with those scale matrices.
    """
    angles, squared = np.linspace(0, 2 * np.pi, 121), -2 * np.log(2 * tails(prob)[0])
    radius = np.sqrt(squared * exprel(squared / np.asarray(dof)))[..., None]
    # Cholesky's factor in closed form, which a flat ellipse or axes of unlike scales cannot upset.
    width = np.sqrt(covariances[..., 0, 0])
    shear = covariances[..., 0, 1] / width
    height = np.sqrt(np.maximum(covariances[..., 1, 1] - shear**2, 0))
    x, y = radius * np.cos(angles), radius * np.sin(angles)
    offsets = np.stack([width[..., None] * x, shear[..., None] * x + height[..., None] * y], axis=-1)
    return means[..., None, :] + offsets


def ellipses(
    ax: Axes, means: Floats, covariances: Floats, prob: float = 0.95, dof: Any = np.inf, **line: Any
) -> LineCollection:
    """Draw `outlines` in the components' colours. `means` is (K, 2), or (draws, K, 2) for many fits."""
    labels = np.broadcast_to(np.arange(means.shape[-2]), means.shape[:-1]).ravel()
    curves = outlines(means, covariances, prob, dof).reshape(len(labels), -1, 2)
    lines = LineCollection(list(curves), **{"colors": style.colors(labels), "linewidths": 1.5, **line})
    ax.add_collection(lines)
    ax.autoscale_view()
    return lines


def stay_near(ax: Axes, *points: Floats) -> None:
    """Narrow a view that one wide ellipse has stretched far beyond the `points`, each (n, 2)."""
    both = np.vstack(points)
    low, high = np.nanmin(both, axis=0), np.nanmax(both, axis=0)
    for j, limits in enumerate((ax.get_xlim(), ax.get_ylim())):
        if room := 0.3 * (high[j] - low[j]):
            (ax.set_xlim, ax.set_ylim)[j](*np.clip(limits, low[j] - room, high[j] + room))


def point_size(n_points: int) -> float:
    """A marker's area, in square points, that shrinks as the panel fills."""
    return float(np.clip(500 / np.sqrt(n_points), 4, 28))


def scatter(ax: Axes, points: Floats, labels: Ints, sizes: Any = None, alpha: float | None = None) -> None:
    """Rows, (n, 2), in their components' colours and markers, with small clusters on top."""
    sizes = np.broadcast_to(point_size(len(points)) if sizes is None else sizes, len(points))
    crowded = len(points) > 2000
    for k in np.unique(labels).tolist():
        ax.scatter(
            points[labels == k, 0],
            points[labels == k, 1],
            s=sizes[labels == k] * (3 if k < 0 else 1),  # The noise's dot is half as wide as a marker.
            color=style.color(k),
            marker=style.marker(k),
            alpha=alpha or (0.4 if crowded else 0.8),
            linewidths=0,
            rasterized=crowded,
        )


def bin_edges(values: Floats, weights: Floats) -> Floats:
    """Histogram bins. Rounded data get bins of whole steps, which would otherwise show false teeth."""
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < 2:
        return np.histogram_bin_edges(distinct, 1)
    span, step = np.ptp(distinct), np.diff(distinct).min()
    width = span / np.clip(2 * np.sqrt(weights.sum()), 10, 100)
    if span > 2000 * step or len(distinct) > weights.sum() / 2:
        return np.linspace(distinct[0], distinct[-1], round(span / width) + 1)
    width = step * max(1, round(width / step))
    return distinct[0] - step / 2 + width * np.arange(int((span + step / 2) / width) + 2)


def backdrop(ax: Axes, values: Floats, weights: Floats) -> Floats:
    """A grey histogram of the observed values, to draw densities over. Returns its heights."""
    seen = np.isfinite(values)
    values, weights = values[seen], weights[seen]
    heights, edges = np.histogram(values, bin_edges(values, weights), weights=weights, density=True)
    ax.stairs(heights, edges, fill=True, color="0.87")
    return heights


def heading(title: str, shown: int, total: int) -> str:
    """A title that says so when only some rows are drawn."""
    return title if shown == total else f"{title} ({shown:,} of {total:,} rows shown)"
