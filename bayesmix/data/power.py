"""A power transform for each column, which takes the skew out of clusters."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy.special import boxcox1p, inv_boxcox1p

from bayesmix.runtime.arrays import Bools, Floats

_POWERS = (0.5, 1 / 3, 0.0, -0.5)
# How far the origin lies beyond a column's short tail, in multiples of the mean distance from that end.
_OFFSETS = (1 / 64, 1 / 16, 1 / 4, 1.0, 4.0)


@dataclass(frozen=True, eq=False)
class PowerTransform:
    """A shifted Box-Cox curve for each column, which maps the column's range onto itself.

    With t the position in the range, from 0 at the short tail to 1 at the long one, the curve is
    proportional to ``((1 + t / offset) ** power - 1) / power``. Beyond the range it goes on straight, so
    every number has an image, and a density of the images gives a density of the values.

    Attributes
    ----------
    low, high : (d,) arrays
        Each column's range.
    power : (d,) array
        1 leaves a column as it is, and 0 is a logarithm.
    offset : (d,) array
        The distance from the origin of the power to the range, as a share of the range.
    mirrored : (d,) array of bool
        Whether the long tail is the lower one.

    Examples
    --------
    >>> values = np.random.default_rng(0).lognormal(size=(500, 1))
    >>> transform = PowerTransform.fitted(values, np.ones((500, 1)))
    >>> transform.power
    array([0.])
    >>> bool(np.allclose(transform.inverse(transform(values)), values))
    True
    """

    low: Floats
    high: Floats
    power: Floats
    offset: Floats
    mirrored: Bools

    @classmethod
    def identity(cls, values: Floats) -> Self:
        """The transform that leaves `values`, (n, d), as they are."""
        d = values.shape[1]
        return cls(np.fmin.reduce(values), np.fmax.reduce(values), np.ones(d), np.ones(d), np.zeros(d, bool))

    @classmethod
    def fitted(cls, values: Floats, counts: Floats) -> Self:
        """The curves under which each column of `values`, (n, d), is most nearly normal within clusters.

        `counts`, (n, K), is each row's weight times its membership. A column is left as it is unless
        a curve raises its likelihood by more than BIC charges for a power and an offset.
        """
        found = cls.identity(values)
        for j, column in enumerate(values.T):
            # The ends set the origin, and values pile up there, so they would reward the steepest curve.
            inside = (found.low[j] < column) & (column < found.high[j])
            if counts[inside].sum() >= 10 * counts.shape[1]:
                positions = (column[inside] - found.low[j]) / (found.high[j] - found.low[j])
                found.power[j], found.offset[j], found.mirrored[j] = _best_curve(positions, counts[inside])
        return found

    @property
    def changed(self) -> list[int]:
        """The columns that are not left as they are."""
        return np.flatnonzero(self.power != 1).tolist()

    @property
    def n_parameters(self) -> int:
        """A power and an offset for each column that is changed."""
        return 2 * len(self.changed)

    def __call__(self, values: Floats) -> Floats:
        """The images of `values`, (n, d). A missing cell stays missing."""
        values = np.asarray(values, np.float64)
        if values.shape[1:] != self.power.shape:
            raise ValueError(f"The values have shape {values.shape}. Give rows of {len(self.power)} columns.")
        images = np.array(values, order="F") if self.changed else values
        for j in self.changed:
            positions = self._positions(values[:, j], j)
            inside = positions.clip(0, 1)
            curve = self.power[j], self.offset[j]
            beyond = (positions - inside) * np.where(positions < 0, *np.exp(_log_slope(_ENDS, *curve)))
            images[:, j] = self._values(_curve(inside, *curve) + beyond, j)
        return images

    def inverse(self, images: Floats) -> Floats:
        """The values that have these `images`, (n, d)."""
        values = np.array(images)
        for j in self.changed:
            heights = self._positions(images[:, j], j)
            inside = heights.clip(0, 1)
            power, offset = curve = self.power[j], self.offset[j]
            beyond = (heights - inside) / np.where(heights < 0, *np.exp(_log_slope(_ENDS, *curve)))
            positions = offset * inv_boxcox1p(inside * boxcox1p(1 / offset, power), power)
            values[:, j] = self._values(positions + beyond, j)
        return values

    def log_jacobian(self, values: Floats) -> Floats:
        """What each row's log density gains, (n,), when it is taken from the images back to `values`."""
        total = np.zeros(len(values))
        for j in self.changed:
            inside = self._positions(values[:, j], j).clip(0, 1)
            total += np.nan_to_num(_log_slope(inside, self.power[j], self.offset[j]))
        return total

    def _positions(self, column: Floats, j: int) -> Floats:
        distances = self.high[j] - column if self.mirrored[j] else column - self.low[j]
        return distances / (self.high[j] - self.low[j])

    def _values(self, positions: Floats, j: int) -> Floats:
        distances = positions * (self.high[j] - self.low[j])
        return self.high[j] - distances if self.mirrored[j] else self.low[j] + distances


_ENDS = np.array([0.0, 1.0])


def _curve(positions: Floats, power: float, offset: float) -> Floats:
    logs = np.log1p(positions / offset)
    return (np.expm1(power * logs) / power if power else logs) / boxcox1p(1 / offset, power)


def _log_slope(positions: Floats, power: float, offset: float) -> Floats:
    return (power - 1) * np.log1p(positions / offset) - np.log(offset * boxcox1p(1 / offset, power))


def _best_curve(positions: Floats, counts: Floats) -> tuple[float, float, bool]:
    """The power, offset and side of the greatest profile likelihood, less BIC's penalty."""
    weights, sizes = counts.sum(axis=1), counts.sum(axis=0) + 1e-300
    curves, heights, scores = [(1.0, 1.0, False)], [positions], [np.log(weights.sum())]
    for mirrored, side in (False, positions), (True, 1 - positions):
        for power, multiple in product(_POWERS, _OFFSETS):
            # An origin nearer than the first step would tear the end away from the other values.
            offset = max(multiple * float(np.average(side, weights=weights)), float(side.min()))
            curves.append((power, offset, mirrored))
            heights.append(_curve(side, power, offset))
            scores.append(weights @ _log_slope(side, power, offset))
    stack = np.array(heights)
    scatters = (stack**2 @ counts - (stack @ counts) ** 2 / sizes).clip(0)
    # One row of the pooled variance keeps a cluster of tied values from deciding the matter.
    variances = (scatters + scatters.sum(axis=1, keepdims=True) / sizes.sum()) / (sizes + 1)
    if variances[0].min() < 1e-14:
        return curves[0]
    return curves[int(np.argmax(scores - np.log(variances.clip(1e-300)) @ sizes / 2))]
