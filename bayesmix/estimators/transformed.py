"""A mixture that is fitted together with a power transform of its columns."""

from dataclasses import replace

import numpy as np

from bayesmix.data.columns import redundant_columns
from bayesmix.data.kinds import Kinds
from bayesmix.data.power import PowerTransform
from bayesmix.data.sample import Sample, standard_sample
from bayesmix.data.table import Table
from bayesmix.distributions.mixed.distribution import distribution_for
from bayesmix.estimators.result import FitResult, images, log_jacobian
from bayesmix.estimators.selection import Request, Warnings, select
from bayesmix.estimators.training import Training
from bayesmix.fitting.criteria import criteria
from bayesmix.runtime.arrays import Floats

_UNBOUNDED = ("gaussian", "student", "factor")
_PILOT_ROWS, _ROUNDS = 2000, 3


def select_transformed(request: Request, table: Table, weights: Floats) -> tuple[FitResult, Warnings]:
    """As `select`, on the scale that suits the clusters. The scores are those of the columns as given."""
    names = [kind.name for kind in table.kinds or ()] or [request.distribution.name]
    if not set(names) & set(_UNBOUNDED):
        raise ValueError(
            f"transform='power' is for unbounded numbers, not for {request.distribution.name!r} components. "
            "Leave it out."
        )
    sample = standard_sample(table.values, weights)
    # A column that is a sum of others would no longer be one, and would stay in the model.
    redundant = redundant_columns(table.values, weights, sample)
    fixed = [j for column, sources in redundant.items() for j in (column, *sources)]
    fixed += [j for j, name in enumerate(names) if name not in _UNBOUNDED]
    transform = _best_transform(request, sample.thinned(_PILOT_ROWS), fixed, table.kinds)
    return _select(request, table, weights, transform)


def _best_transform(
    request: Request, sample: Sample, fixed: list[int], kinds: Kinds | None
) -> PowerTransform:
    """Alternate between the clusters and the transform. None at all wins if its criterion is best."""
    values, weights, table = sample.values, sample.weights, Table(sample.values, kinds=kinds)
    rough = replace(request.settings, labels=None, tol=1e-4, max_iter=200)
    block = (
        distribution_for(tuple(kind for kind in kinds if kind.name in _UNBOUNDED))
        if kinds
        else request.distribution
    )
    families = request.family or block.replace(n_features=values.shape[1]).pilot_families()
    pilot = replace(request, settings=rough, family=families, prior=None, known=None)

    def scored(transform: PowerTransform) -> tuple[float, Floats]:
        result = _select(pilot, table, weights, transform)[0]
        counts = (
            result.classify(table.select(result.training.used), "membership").membership * weights[:, None]
        )
        return getattr(result.scores, rough.criterion), counts

    best = PowerTransform.identity(values)
    least, counts = scored(best)[0], weights[:, None]
    for _ in range(_ROUNDS):
        transform = PowerTransform.fitted(values, counts)
        transform.power[fixed] = 1
        score, counts = scored(transform)
        if score < least:
            least, best = score, transform
    return best


def _select(
    request: Request, table: Table, weights: Floats, whole: PowerTransform
) -> tuple[FitResult, Warnings]:
    result, warnings = select(request, images(whole, table), weights)
    scores, used = result.required_scores("scores"), result.training.used
    transform = PowerTransform(*(np.array(field[used]) for field in vars(whole).values()))
    gain = log_jacobian(transform, table.select(used), weights)
    shifts = criteria(gain, 0.0, transform.n_parameters, scores.total_weight)
    candidates = [
        (
            family,
            k,
            log_likelihood + gain,
            count + transform.n_parameters,
            *np.add(rest[:3], shifts).tolist(),
            *rest[3:],
        )
        for family, k, log_likelihood, count, *rest in scores.candidates
    ]
    scores = scores._replace(
        log_likelihood=scores.log_likelihood + gain,
        candidates=candidates,
        **{name: getattr(scores, name) + shift for name, shift in shifts._asdict().items()},
    )
    return replace(
        result, scores=scores, transform=transform, training=Training.of(table, used, weights)
    ), warnings
