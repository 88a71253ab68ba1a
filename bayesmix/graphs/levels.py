"""The PyMC pieces of columns whose cells take one of a list of levels."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.fitting.levels.model import Levels
from bayesmix.fitting.model import WEIGHT
from bayesmix.graphs.variables import Around, seeded
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.random import random_state

# The sampler, given no rows, forgets its start within this many steps.
_PRIOR_STEPS = 100


def _in_column(model: Levels) -> Floats:
    """1 where a level, down, is in a column, across."""
    return np.eye(model.n_features)[model.columns]


def normalized(model: Levels, logits: Any) -> dict[str, Any]:
    """The `means` and `probabilities` that these logits, (K, levels), give."""
    odds, in_column = pt.exp(logits), _in_column(model)
    probabilities = odds / (odds @ in_column)[:, model.columns]
    return {"means": (probabilities * model.levels) @ in_column, "probabilities": probabilities}


def random_levels(model: Levels, labels: Any, probabilities: Any) -> Any:
    """A random row from each of the components that `labels` names."""
    # Each column's probabilities add up to 1, so the running sum starts afresh once its number is taken off.
    before = pt.cumsum(probabilities, axis=1) - probabilities - model.columns
    marks = pm.Uniform.dist(size=(*labels.shape, model.n_features))
    passed = (marks[..., model.columns] > before[labels]) @ _in_column(model)
    return pt.as_tensor(model.levels)[model.starts[:-1] + pt.maximum(passed.astype("int64") - 1, 0)]


def declare_levels(distribution: Any, model: Levels, start: Floats, counts: Floats) -> dict[str, Any]:
    """Declare the point of a `bayesmix.distributions.discrete.Discrete`, and the variables that it gives."""
    k, dim = len(start), f"{distribution.name}_parameter"

    def logp(point: Any, _: Any) -> Any:
        logs = distribution.free_graph(model, distribution.tensors_of(point, k))[:, 0]
        return (logs * model.prior_tallies).sum() + distribution.log_measure(point)

    def point_after(steps: int, statistics: Floats, seed: int) -> Floats:
        state, random = start.copy(), random_state(seed)
        for _ in range(steps):
            model.draw(statistics, state, random)
        return distribution.point_of(distribution.unpack(model, state))

    # A fit by maximum likelihood may lie far out, so the centre and the scale come from a few draws.
    expected = model.expected_statistics(start, counts.sum() / start[:, WEIGHT, 0].sum())
    draws = np.array([point_after(30, expected, seed) for seed in range(20)])
    centre = draws.mean(axis=0)
    pm.modelcontext(None).add_coord(dim, np.arange(len(centre)))
    point = pm.CustomDist(
        f"{dim}s",
        centre,
        logp=logp,
        dist=lambda _, size: seeded(
            lambda seed: point_after(_PRIOR_STEPS, model.new_statistics(k), seed), len(centre), size
        ),
        support_point=lambda *_: pt.as_tensor(centre),
        signature="(p)->(p)",
        transform=Around(centre, draws.std(axis=0) + 1e-9),
        dims=dim,
        class_name="LevelPrior",
    )
    dims = distribution.variable_dims
    return {
        name: pm.Deterministic(name, tensor, dims=("component", *dims[name]))
        for name, tensor in distribution.tensors_of(point, k).items()
    }
