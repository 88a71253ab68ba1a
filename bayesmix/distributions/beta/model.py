"""Beta components, and the rule for exact 0, exact 1 and ties."""

from typing import Any

import numpy as np

from bayesmix.data.sample import Sample
from bayesmix.data.ties import steps_and_ties
from bayesmix.distributions.beta import draws, moves, shapes, transfers
from bayesmix.fitting.independent.layout import FIRST, SECOND, pad
from bayesmix.fitting.independent.model import Independent
from bayesmix.fitting.model import WEIGHT
from bayesmix.fitting.wide import WIDE_FEATURES
from bayesmix.runtime.arrays import Bools, Floats, Ints

LEAST_MARGIN, MOST_MARGIN = 1e-4, 0.05
MOST_PRECISION = 1e6
_COARSE_MARGIN, _PILE = 1e-3, 0.05
_CELLS_AT_ONCE = 100_000


class Beta(Independent):
    """A `bayesmix.fitting.model.Model` of beta components. Precision is α + β."""

    __slots__ = ()

    encode = shapes.encode
    estimate = shapes.estimate
    draw = transfers.draw
    complete = draws.complete
    score = draws.score

    expected_statistics = moves.expected_statistics
    halves = moves.halves
    seeds = moves.seeds
    separations = moves.separations

    @property
    def free_lines(self) -> Ints:
        return np.array([FIRST, SECOND])

    def for_annealing(self) -> Any:
        return transfers.Carrier(self) if self.n_features >= WIDE_FEATURES else self

    def shapes(self, parameters: Floats) -> tuple[Floats, Floats]:
        """α and β, each (..., features)."""
        real = parameters[..., : self.n_features]
        return real[..., FIRST, :] + 1, real[..., SECOND, :] + 1

    def means(self, parameters: Floats) -> Floats:
        alpha, beta = self.shapes(parameters)
        return alpha / (alpha + beta)

    def parameters_of(self, weights: Floats, alpha: Floats, beta: Floats) -> Floats:
        """The parameters of mixtures with these weights, (..., K), and shapes, (..., K, features)."""
        parameters = self.new_parameters(*weights.shape)
        parameters[..., WEIGHT, 0] = weights
        parameters[..., FIRST, :], parameters[..., SECOND, :] = pad(alpha, 1.0) - 1, pad(beta, 1.0) - 1
        if not self.complete(parameters.reshape(-1, *parameters.shape[-2:])):
            parameters[:] = np.nan
        return parameters


def plain_model(ceilings: Floats, margin: float) -> Beta:
    """A model with no prior, which takes a feature to be uniform where it has seen no cell."""
    limits = pad(ceilings, MOST_PRECISION)
    # Coarse data hold honest components at their ceiling. In fine data only ties reach it.
    collapse = np.where(limits > 1 / LEAST_MARGIN, limits, np.inf)
    zeros = np.zeros(len(limits))
    return Beta(len(ceilings), np.full((2, len(limits)), -1.0), limits, collapse, zeros, zeros, margin)


def edges(values: Floats, weights: Floats) -> tuple[float, Bools]:
    """How near to 0 or 1 the other values come, and which features have an exact 0 or 1."""
    values = values if weights.all() else values[weights > 0]
    nearest, touches = 1.0, np.zeros(values.shape[1], bool)
    for start in range(0, len(values), step := max(1, _CELLS_AT_ONCE // values.shape[1])):
        part = values[start : start + step]
        distances = np.minimum(part, 1 - part)
        if (least := np.fmin.reduce(distances, axis=None)) == 0:
            touches |= (distances == 0).any(axis=0)
            least = distances.min(where=distances > 0, initial=1.0)
        nearest = np.fmin(nearest, least)
    return nearest, touches


def beta_model(parts: list[tuple[float, Bools]], sample: Sample, margin: float | None) -> Beta:
    """The model for rows whose parts have these `edges`, and of which `sample` holds some or all.

    Exact 0 and 1 are read as `margin` and 1 - `margin`: by default halfway to the nearest other
    value. Precision stops where a component would be narrower than the gaps between recorded
    values, or, in a feature with exact 0 or 1, than the margin.
    """
    nearest, touches = min(part[0] for part in parts), np.any([part[1] for part in parts], axis=0)
    if margin is None:
        margin = float(np.clip(nearest / 2, LEAST_MARGIN, MOST_MARGIN))
    cells = sample.values[:: 1 + sample.values.size // _CELLS_AT_ONCE].reshape(-1, 1)
    gap = np.clip(steps_and_ties(cells)[0].item() or 1.0, 1e-9, 2 * MOST_MARGIN)
    ceiling = min(0.5 / gap**2, MOST_PRECISION)
    ceilings = np.where(touches, min(ceiling, 1 / margin), ceiling)
    if margin > _COARSE_MARGIN and touches.any():
        # Ratios of few reads pile up at the ends. A component that is free to be as narrow as the
        # deepest of them would be spent on that pile.
        touching = sample.values[:, touches]
        piled = sample.weights @ ((touching == 0) | (touching == 1)) > _PILE * sample.weights.sum()
        ceilings[np.flatnonzero(touches)[piled]] = min(ceiling, 1 / max(margin, MOST_MARGIN))
    return plain_model(ceilings, margin)
