"""The scales on which the rows are clustered. None depends on the columns' units."""

from dataclasses import dataclass, replace

import numpy as np

from bayesmix.clustering.ladder import Ladder, best_by_bic
from bayesmix.data.power import PowerTransform
from bayesmix.data.sample import Sample
from bayesmix.runtime.arrays import Floats

# More columns than this are replaced by so many principal components.
MOST_COLUMNS, N_AXES = 30, 20
_TAIL = 0.002
_PILOT_COMPONENTS, _PILOT_FAMILIES = 5, ("VVI", "EEE", "VVV")


@dataclass(frozen=True, eq=False)
class View:
    """Columns that are held within fences, transformed, scaled to a range of 1, and perhaps projected."""

    fences: Floats  # (2, d)
    transform: PowerTransform
    centre: Floats | None = None  # (d,)
    axes: Floats | None = None  # (d, N_AXES)

    def __call__(self, values: Floats) -> Floats:
        low, high = self.transform.low, self.transform.high
        scaled = (self.transform(values.clip(*self.fences)) - low) / (high - low)
        if self.axes is None or self.centre is None:
            return scaled
        # A missing cell stands at its column's mean, and the row's other cells make up its length.
        seen = ~np.isnan(scaled)
        with np.errstate(invalid="ignore"):
            return np.where(seen, scaled - self.centre, 0) @ self.axes / seen.mean(axis=1, keepdims=True)

    @property
    def is_plain(self) -> bool:
        """Whether it shows measurements alone, on their own scale."""
        return not self.transform.changed

    def ladder(self, sample: Sample) -> Ladder:
        return Ladder(self(sample.values), sample.weights)

    def penalty(self, sample: Sample) -> float:
        """What the transform adds to the AIC of a fit on this scale, so that views can be compared."""
        log_jacobian = sample.weights @ self.transform.log_jacobian(sample.values.clip(*self.fences))
        return 2 * (self.transform.n_parameters - float(log_jacobian))


def views_of(sample: Sample, random: np.random.Generator) -> list[View]:
    """The columns as they are, and under a power transform. Wide rows get only the latter."""
    fences = _fences(sample)
    values, weights = sample.values.clip(*fences), sample.weights
    wide = values.shape[1] > MOST_COLUMNS

    def view(transform: PowerTransform) -> View:
        return _projected(View(fences, transform), sample) if wide else View(fences, transform)

    # The transform is best judged within clusters, and the clusters on the transformed scale.
    transform = PowerTransform.fitted(values, weights[:, None])
    for _ in range(2):
        ladder = Ladder(view(transform)(values), weights, _PILOT_FAMILIES)
        rungs = [rung for rungs in ladder.climb(_PILOT_COMPONENTS, random, weights) for rung in rungs]
        transform = PowerTransform.fitted(values, best_by_bic(rungs).membership * weights[:, None])
    if wide or not transform.changed:
        return [view(transform)]
    return [view(PowerTransform.identity(values)), view(transform)]


def _fences(sample: Sample) -> Floats:
    """Limits one range beyond all but the most extreme values, so that no stray one sets the scale."""
    weights = sample.weights
    tail = min(max(_TAIL, 1.5 / weights.sum()), 0.25)
    fences = np.empty((2, sample.values.shape[1]))
    for j, column in enumerate(sample.values.T):
        seen = column == column
        low, high = np.quantile(column[seen], [tail, 1 - tail], weights=weights[seen], method="inverted_cdf")
        fences[:, j] = (2 * low - high, 2 * high - low) if high > low else (-np.inf, np.inf)
    return fences


def _projected(view: View, sample: Sample) -> View:
    scaled, weights = view(sample.values), sample.weights
    seen = ~np.isnan(scaled)
    centre = weights @ np.where(seen, scaled, 0) / (weights @ seen)
    centred = np.where(seen, scaled - centre, 0)
    _, spreads, axes = np.linalg.svd(centred * np.sqrt(weights)[:, None], full_matrices=False)
    axes = axes[: min(N_AXES, max(1, len(scaled) // 5), np.count_nonzero(spreads > 1e-6 * spreads[0]))].T
    # The sign of an axis is arbitrary, and would otherwise depend on the order of the columns.
    return replace(view, centre=centre, axes=axes * np.where(weights @ (centred @ axes) ** 3 < 0, -1, 1))
