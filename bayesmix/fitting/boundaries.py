"""The boundary between two classes, with probabilities that are calibrated on held-out samples.

A likelihood that takes a thousand correlated probes for independent is sure of everything. Here the probes
are combined into one score by ridge regression, and each class's spread of that score is measured on samples
that had no part in the regression.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, expit

from bayesmix.fitting.spectrum import Spectrum, centred, spectrum
from bayesmix.runtime.arrays import Bools, Floats

# Multiples of the components' mean sum of squares.
_PENALTIES = np.geomspace(0.03, 100, 8)
# However many samples there are, real scores have heavier tails than a normal distribution.
_MOST_DEGREES = 20
# With fewer probes than this, none can be held out.
FEWEST_PROBES = 5


class Boundary(NamedTuple):
    """A linear classifier. A sample's *position* is its score, scaled to put the class means at 0 and 1."""

    coefficients: Floats  # (features,)
    means: Floats  # (2, features)
    variances: Floats  # (2, features)
    centres: Floats  # (2,): where each class's held-out samples lie.
    spreads: Floats  # (2,)
    counts: Floats  # (2,)

    def membership(self, values: Floats, shifts: Floats | float = 0.0) -> Floats:
        """Return each row's probability of each class, (rows, 2).

        For fitted rows, `shifts` turn each position into its leave-one-out value.
        """
        positions, blur = self.positions(values)
        # Far beyond the tighter class, the wider one would win again.
        ends = (self.centres - self.spreads).min(), (self.centres + self.spreads).max()
        positions = (positions + shifts).clip(*ends)[:, None]
        degrees, variances = (self.counts - 1).clip(1, _MOST_DEGREES), self.spreads**2 + blur
        logs = np.log(self.counts) - 0.5 * np.log(degrees * variances) - betaln(0.5, degrees / 2)
        logs -= (degrees + 1) / 2 * np.log1p((positions - self.centres) ** 2 / (degrees * variances))
        odds = np.where(blur[:, 0] < 1e6, logs[:, 1] - logs[:, 0], np.log(self.counts[1] / self.counts[0]))
        return expit(np.stack([-odds, odds], axis=1))

    def positions(self, values: Floats) -> tuple[Floats, Floats]:
        """Positions from the observed cells, and the variance that the missing ones add in each class."""
        missing = np.isnan(values)
        steps = self.coefficients * (self.means[1] - self.means[0])
        terms = np.vstack([steps, self.coefficients * self.means[0], self.coefficients**2 * self.variances]).T
        whole, lost = terms.sum(axis=0), np.zeros((len(values), 4))
        if missing.any():
            values, lost = np.where(missing, 0.0, values), missing @ terms
        kept, step = whole - lost, max(whole[0], 1e-100)
        seen = np.maximum(kept[:, :1], 1e-9 * step)
        blur = kept[:, 2:].clip(0) * (1 / seen - 1 / step) ** 2 + lost[:, 2:] / step**2
        positions = (values @ self.coefficients - kept[:, 1]) / seen[:, 0]
        return positions, np.where(seen > 1e-9 * step, blur, 1e6)


class Regression(NamedTuple):
    """Rows with their principal components, from which a ridge regression on any bisection is cheap."""

    values: Floats
    deviations: Floats
    means: Floats
    spectrum: Spectrum

    @classmethod
    def of(cls, values: Floats) -> "Regression":
        deviations, means = centred(values)
        return cls(values, deviations, means, spectrum(deviations))

    def held_out(self, side: Bools) -> tuple[Floats, Floats, Floats]:
        """Return each row's leave-one-out score, its fitted score, and its dual coefficient.

        The penalty is that of least held-out error, which has a closed form (Golub, Heath and Wahba 1979).
        """
        (vectors, squares), target = self.spectrum, side - side.mean()
        inverses = 1 / (squares + _PENALTIES[:, None] * squares.sum() / max(len(squares), 1))
        loadings = target @ vectors
        fitted = (inverses * squares * loadings) @ vectors.T
        leverages = (inverses * squares) @ (vectors**2).T + 1 / len(side)
        errors = (target - fitted) / (1 - leverages).clip(1e-9)
        best = (errors**2).sum(axis=1).argmin()
        return target - errors[best], fitted[best], vectors @ (inverses[best] * loadings)

    def boundary(self, side: Bools) -> tuple[Boundary, Floats]:
        """Fit the boundary whose second class is `side`, and return it with the leave-one-out shifts."""
        without, fitted, parts = self.held_out(side)
        sides = np.stack([~side, side]).astype(float)
        # One more cell, at the mean of all rows, stands in where a class lacks a probe.
        counts, seen = sides.sum(axis=1), sides @ ~np.isnan(self.values) + 1e-3
        offsets = sides @ self.deviations / seen
        variances = (sides @ self.deviations**2 / seen - offsets**2).clip(0)
        variances += variances.mean(axis=0) / seen.clip(1)
        rough = Boundary(parts @ self.deviations, self.means + offsets, variances, counts, counts, counts)
        shifts = (without - fitted) / max(rough.coefficients @ (offsets[1] - offsets[0]), 1e-100)
        positions, blur = rough.positions(self.values)
        positions, sides = positions + shifts, sides / (1 + 10 * blur.T)
        centres = sides @ positions / sides.sum(axis=1)
        scatters = (sides * (positions - centres[:, None]) ** 2).sum(axis=1)
        # A class of few samples borrows a little spread from the other.
        spreads = (scatters + 0.2 * scatters.sum() / len(side) + 1e-6) / (counts - 0.8) * (1 + 1 / counts)
        return rough._replace(centres=centres, spreads=np.sqrt(spreads)), shifts


def least_replication(n_samples: int) -> float:
    """Return the correlation that a split needs: 0.5, or 2.5 standard errors if that is more."""
    return max(0.5, math.tanh(2.5 / math.sqrt(n_samples - 3)))


def replication(values: Floats, side: Bools, boundary: Boundary) -> float:
    """The correlation between held-out memberships that are worked out from each half of the probes alone.

    The probes are dealt in turn, from the one that matters most, so that each half gets its share of a few.
    """
    order = np.argsort(
        -np.abs(boundary.coefficients * (boundary.means[1] - boundary.means[0])), kind="stable"
    )
    calls = []
    for half in order[::2], order[1::2]:
        part = np.take(values, np.sort(half), axis=1)
        own, shifts = Regression.of(part).boundary(side)
        membership = own.membership(part, shifts)[:, 1] * (own.centres[1] > own.centres[0])
        calls.append(membership - membership.mean())
    return float(calls[0] @ calls[1] / max(np.linalg.norm(calls[0]) * np.linalg.norm(calls[1]), 1e-9))
