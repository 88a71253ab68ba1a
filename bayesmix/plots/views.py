"""The directions along which a plot shows the rows."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from sklearn.utils.extmath import randomized_svd

from bayesmix.data.kinds import WITH_LEVELS, Kind, level_name
from bayesmix.plots import style
from bayesmix.plots.scenes import PlotData, fit_of
from bayesmix.runtime.arrays import Floats

# Above this, d x d matrices are too large to form for a picture.
MAX_MATRIX_FEATURES = 1000
_MOST_TICKS = 12


@dataclass(frozen=True)
class View:
    """A linear map, (x - origin) @ directions, from d features to m named axes.

    `positions` are the columns shown, or None for a projection. `kinds` are theirs, where they were settled.
    """

    names: tuple[str, ...]
    origin: Floats
    directions: Floats
    positions: list[int] | None = None
    kinds: tuple[Kind, ...] = ()

    def points(self, values: Floats) -> Floats:
        """(..., d) to (..., m)."""
        if self.positions is not None:
            return np.asarray(values)[..., self.positions]
        return (np.asarray(values) - self.origin) @ self.directions

    def covariances(self, matrices: Any) -> Floats:
        """(..., d, d) to (..., m, m)."""
        return self.directions.T @ np.asarray(matrices) @ self.directions

    def rows(self, model: Any, scene: PlotData) -> Floats:
        """The scene's rows, (n, m). A projection puts a missing cell at the row's expected mean."""
        return self.points(scene.table.values if self.positions is not None else _filled(model, scene))

    def levels(self, axis: int) -> Floats:
        """Where an axis has its categories or ratings, in rising order. A measurement has none."""
        if not self.kinds or self.kinds[axis].name not in WITH_LEVELS:
            return np.empty(0)
        kind = self.kinds[axis]
        return np.sort(np.array(range(len(kind.levels)) if kind.is_text else kind.levels, float))

    def jittered(self, points: Floats) -> Floats:
        """The points, moved a little at random around any levels, where they would hide each other."""
        steps = [min(np.diff(self.levels(axis)), default=0) for axis in range(len(self.names))]
        return points + steps * np.random.default_rng(0).uniform(-0.3, 0.3, points.shape)

    def name_axis(self, on: Axis, axis: int, width: int = 40) -> None:
        """Label a panel's x or y axis with one of the view's, and its ticks with any levels."""
        on.set_label_text(style.plain(self.names[axis], width))
        if len(levels := self.levels(axis)):
            levels = levels[:: -(-len(levels) // _MOST_TICKS)]
            names = [style.plain(level_name(self.kinds[axis], level), 14) for level in levels]
            crowded = on.axis_name == "x" and sum(map(len, names)) > width  # type: ignore[attr-defined]
            on.set_ticks(levels, names, rotation=90 * crowded)

    def label(self, ax: Axes) -> None:
        """Name the axes of a panel."""
        for axis, on in enumerate((ax.xaxis, ax.yaxis)[: len(self.names)]):
            self.name_axis(on, axis)


def column_view(model: Any, columns: Any) -> View:
    """Some of the model's columns, each given by name or by position."""
    names, training = [str(name) for name in model.columns_], fit_of(model).training_
    positions = []
    for column in [columns] if isinstance(columns, str | numbers.Integral) else columns:
        if str(column) in names:
            positions.append(names.index(str(column)))
        elif isinstance(column, numbers.Integral) and 0 <= int(column) < len(names):
            positions.append(int(column))
        elif column in (training.columns or ()):
            raise ValueError(f"The fit left out column {column!r}, since it adds nothing. Choose another.")
        else:
            raise ValueError(f"The model has no column {column!r}. Choose from {names[:20]}.")
    if not positions or len(set(positions)) < len(positions):
        raise ValueError(f"columns={columns!r} must name at least one column, and each only once.")
    directions = np.equal.outer(np.arange(len(names)), positions).astype(float)
    kinds = tuple(training.used_kinds[j] for j in positions) if training.used_kinds else ()
    return View(tuple(names[j] for j in positions), np.zeros(len(names)), directions, positions, kinds)


def panel_view(model: Any, scene: PlotData, columns: Any = None) -> View:
    """The view for one panel: the given columns, all if there are one or two, or else a projection."""
    d = len(model.columns_)
    if columns is None and d > 2:
        return projection(model, scene)
    view = column_view(model, model.columns_ if columns is None else columns)
    if len(view.names) > 2:
        raise ValueError(f"One panel shows one or two columns, not {len(view.names)}. Name fewer.")
    return view


def projection(model: Any, scene: PlotData) -> View:
    """The plane that best separates the means, in standard deviations within the clusters (Fisher).

    One or two components do not span a plane, so principal directions complete it.
    """
    origin, offsets, residuals, spread = _standardised(model, scene)
    n, d = residuals.shape
    # With few rows a feature, whitening would separate any labels at all.
    whiten = None
    if d <= min(n / 5, MAX_MATRIX_FEATURES):
        variances, vectors = np.linalg.eigh(residuals.T @ residuals / n)
        whiten = vectors / np.sqrt(np.maximum(variances, 1e-6))
    _, strengths, axes = np.linalg.svd(offsets if whiten is None else offsets @ whiten, full_matrices=False)
    axes = axes[:2][strengths[:2] > 1e-6 * max(strengths[0], 1)].T
    directions = axes if whiten is None else whiten @ axes
    names = [f"discriminant {j + 1}" for j in range(directions.shape[1])]
    if missing := 2 - len(names):
        scores = residuals @ directions
        slopes = np.linalg.lstsq(scores, residuals)[0]
        principal = randomized_svd(residuals - scores @ slopes, 2, random_state=0)[2][:missing].T
        directions = np.hstack([directions, principal - directions @ (slopes @ principal)])
        names += [f"principal direction {j + 1}" for j in range(missing)]
    scale = np.sqrt(((residuals @ directions) ** 2).mean(axis=0))
    signs = np.sign(directions[np.abs(directions).argmax(axis=0), range(directions.shape[1])])
    return View(tuple(names), origin, directions * signs / np.where(scale > 0, scale, 1) / spread[:, None])


def separating_columns(model: Any, scene: PlotData, most: int) -> list[int]:
    """The positions of the columns in which the means differ most, for the spread around them."""
    _, offsets, _, _ = _standardised(model, scene)
    return sorted(np.argsort(-(offsets**2).sum(axis=0), kind="stable")[:most].tolist())


def scale_matrices(model: Any) -> Floats | None:
    """The covariances, or a Student's scale matrices. None if there are none, or too many columns."""
    if len(model.columns_) > MAX_MATRIX_FEATURES:
        return None
    return getattr(model, "covariances_", getattr(model, "scale_matrices_", None))


def degrees_of_freedom(model: Any) -> Floats:
    """Each component's. A Gaussian's are infinite."""
    return np.broadcast_to(getattr(model, "degrees_of_freedom_", np.inf), model.n_components_)


def _filled(model: Any, scene: PlotData) -> Floats:
    values = scene.table.values
    missing = np.isnan(values)
    return np.where(missing, scene.membership @ np.asarray(model.means_), values) if missing.any() else values


def _standardised(model: Any, scene: PlotData) -> tuple[Floats, Floats, Floats, Floats]:
    """The centre; the weighted means about it and the rows about their means, scaled; and that scale."""
    means, weights = np.asarray(model.means_), np.asarray(model.weights_)[: model.n_components_]
    origin = np.average(means, axis=0, weights=weights)
    rows = scene.thinned(5000)
    if (scene.labels[rows] >= 0).any():
        rows = rows[scene.labels[rows] >= 0]
    residuals = np.nan_to_num(scene.table.values[rows] - means[scene.labels[rows]])
    residuals *= np.sqrt(scene.weights[rows] / scene.weights[rows].mean())[:, None]
    spread = np.sqrt((residuals**2).mean(axis=0))
    spread[spread == 0] = 1
    return origin, np.sqrt(weights)[:, None] * (means - origin) / spread, residuals / spread, spread
