"""From a checked table to a `FitResult`: bind the distribution, search, and describe the winner."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import itemgetter
from typing import Any

import numpy as np
from numba import typeof
from sklearn.exceptions import ConvergenceWarning

from bayesmix.data.columns import column_ranges, left_out_notes
from bayesmix.data.kinds import left_out
from bayesmix.data.parts import each_part, in_memory
from bayesmix.data.table import ALL_EQUAL, Table
from bayesmix.distributions.base import Clusters, Data, Distribution, FirstFit
from bayesmix.distributions.specification import Space, box_between, rows_for
from bayesmix.estimators import checks
from bayesmix.estimators.classes import Classes
from bayesmix.estimators.result import FitResult, Memberships, Scores
from bayesmix.estimators.training import Training
from bayesmix.fitting.candidates import Candidate, Settings, best_of
from bayesmix.fitting.criteria import Criteria
from bayesmix.fitting.model import REASONS, WEIGHT
from bayesmix.fitting.supervised import Classifier, Known, search_classes
from bayesmix.runtime.ahead import Job, compiling_ahead
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import Interpreted
from bayesmix.runtime.messages import Field, Message

# The first fit for a default prior also tries every smaller number of components under this.
_PILOT_COUNTS = 12
HEAVY_WEIGHT = 5  # A mean weight from which survey weights, taken as counts, mislead badly.

type Warnings = list[tuple[str, type[Warning]]]


@dataclass(frozen=True)
class Request:
    """An estimator's options, checked as far as they can be without the data."""

    distribution: Distribution
    settings: Settings
    family: Any = None
    prior: Any = None
    equal_weights: bool = False
    noise_volume: float | None = None
    keep_order: bool = False  # Of the labels, in place of sorting the components by weight.
    known: Known | None = None
    class_names: Any = None


def select(request: Request, table: Table, weights: Floats) -> tuple[FitResult, Warnings]:
    """The best candidate, and what the user should be warned of. The result's notes include that."""
    settings, names = request.settings, table.names
    data, used, redundant = _usable(request, table, weights)
    rows, distribution = data.rows, request.distribution.bind(data)
    families, missing = distribution.families(request.family), data.table.n_missing > 0
    space = Space(distribution, families, rows.total, request.equal_weights, missing=missing)
    if settings.noise:
        space = replace(space, box=_box(distribution, data, request.noise_volume))
    asked = checks.prior_by_name(request.prior, table.columns, used)
    for plain, prior in _attempts(space, data, asked):
        with compiling_ahead(partial(_needed_later, plain)):
            space = _with_prior(plain, prior, used, len(names), data, settings)
            if request.known is not None:
                candidates = search_classes(space, rows, request.known, settings)
            else:
                candidates = space.distribution.search(space, data, replace(settings, nested=prior is None))
        if any(c.fit is not None for c in candidates) or not any(c.status in REASONS for c in candidates):
            break
    winner = best_of(candidates, settings.criterion)
    if winner is None or winner.fit is None or winner.criteria is None:
        raise _refusal(candidates, distribution.advice(data), prior, settings)

    specification, parameters = (
        space.specification(winner.family, k := winner.n_components),
        winner.fit.parameters,
    )
    order = np.arange(len(parameters))
    classes = Classes.of(request.class_names, winner.classes) if isinstance(winner, Classifier) else None
    if classes is not None:
        order[:k] = np.lexsort([-parameters[:k, WEIGHT, 0], classes.of_components])
    elif not request.keep_order:
        order[:k] = np.argsort(-parameters[:k, WEIGHT, 0], kind="stable")
    # By way of the variables, so that a saved fit comes back to the last digit.
    parameters = specification.pack(specification.unpack(parameters[order]))
    scores = Scores(
        winner.fit.log_likelihood,
        *winner.criteria,
        bool(abs(winner.fit.gain) < settings.tol * rows.total),
        winner.fit.passes,
        len(rows.values),
        rows.total,
        table.n_missing,
        [_selection_row(candidate) for candidate in candidates],
    )
    result = FitResult(specification, parameters, Training.of(table, used, weights), scores, classes=classes)
    if request.known is not None:
        result = replace(result, memberships=_by_class(result, data.table, request.known.codes))
    elif in_memory(rows.values):
        labels, _, uncertainty, membership = result.classify(
            data.table, "labels", "uncertainty", "membership"
        )
        result = replace(result, memberships=Memberships(labels, uncertainty, membership))

    note, suspect = space.distribution.notes(result.variables, [names[j] for j in used])
    said = [*_count_warnings(k, scores, rows.weights, settings, suspect), *[note] * suspect]
    if prior is not asked:
        fallback = "By maximum likelihood every fit degenerated, so this is the posterior mode under "
        said.append(Message(fallback, Field("prior", "auto"), ". ", distribution.advice(data)))
    said += left_out_notes(redundant, table)
    warnings: Warnings = [(message, UserWarning) for message in said]
    if not scores.converged and settings.tol > 0:
        more = Message("Raise ", Field("max_iter"), ".")
        remedy = more if scores.n_iter >= settings.max_iter else "Going on, it degenerates."
        warnings.append(
            (Message(f"EM had not converged after {scores.n_iter} passes. ", remedy), ConvergenceWarning)
        )
    notes = (*(message for message, _ in warnings), *[note] * (bool(note) and not suspect))
    return replace(result, notes=notes + (classes.notes() if classes else ())), warnings


def _by_class(result: FitResult, table: Table, codes: Any) -> Memberships:
    """The fitted rows' results, in which a known label stands. Those of Dask's rows are lazy."""
    task = partial(_given_labels, replace(result, training=result.training.without_rows()))
    if in_memory(codes):
        return task(table.values, codes)
    values: Any = table.values
    found, like = values.map(task, codes), task(np.full((1, values.shape[1]), np.nan), np.zeros(1, np.int64))
    return Memberships._make(found.map(itemgetter(i)).lazy(item) for i, item in enumerate(like))


def _given_labels(result: FitResult, values: Floats, codes: Any) -> Memberships:
    labels, _, uncertainty, membership = result.classify(Table(values), "labels", known=codes)
    return Memberships(labels, uncertainty, membership)


def _needed_later(space: Space) -> list[Job]:
    """What spare cores can compile while this one compiles EM: the starts, then the sampler."""
    model = space.specification(space.families[0], 1).model
    sampler = [] if isinstance(model, Interpreted) else [("bayesmix.rehearsals:draws", typeof(model))]
    return [("bayesmix.rehearsals:starts",), *sampler]


def _usable(request: Request, table: Table, weights: Floats) -> tuple[Data, list[int], dict[int, Any]]:
    """The data without redundant columns, the places of the rest, and why each was left out."""

    def data_of(features: Table) -> Data:
        return Data(features, rows_for(request.distribution, features, weights, request.settings.noise))

    table.check(request.distribution.check)
    redundant = request.distribution.redundant_columns(data := data_of(table))
    redundant |= dict.fromkeys(left_out(table.kinds), ())
    used = [j for j in range(table.values.shape[1]) if j not in redundant]
    low, high = np.fmin.reduce(data.sample.values), np.fmax.reduce(data.sample.values)
    if not used or (data.sample.complete and not (low < high).any()):
        raise ValueError(ALL_EQUAL)
    return (data_of(table.select(used)) if redundant else data), used, redundant


def _box(distribution: Distribution, data: Data, volume: float | None) -> Floats:
    low, high = column_ranges(data.rows.values, data.rows.weights)
    if (low == high).any():
        name = data.table.names[(low == high).argmax()]
        raise ValueError(f"Column {name!r} is constant, so no noise can be spread over it. Leave it out.")
    return box_between(*distribution.noise_limits(low, high), volume)


def _attempts(space: Space, data: Data, prior: Any) -> Iterator[tuple[Space, Any]]:
    """The models and the prior that were asked for, then safer ones for when every fit degenerates."""
    yield space, prior
    for distribution in space.distribution.fallbacks(data):
        yield (space := replace(space, distribution=distribution)), prior
    if prior is None and space.distribution.priors:
        yield space, "auto"


def _with_prior(
    space: Space, prior: Any, used: list[int], n_columns: int, data: Data, settings: Settings
) -> Space:
    if prior is None:
        return space
    given, first_fit = space.distribution.checked_prior(prior, used, n_columns), _pilot(space, data, settings)
    space = replace(space, prior_rule=space.distribution.prior_rule(given, data, first_fit))
    for k in settings.counts:  # Any first fits are made now, and not on the search's threads.
        space.specification(space.families[0], k)
    return space


def _pilot(space: Space, data: Data, settings: Settings) -> FirstFit:
    """Rough fits by maximum likelihood, which are made only if a default prior asks for one."""
    space, rough = (
        replace(space, families=space.distribution.pilot_families()),
        replace(settings, tol=1e-4, max_iter=200, thorough=False),
    )

    @cache
    def candidates(fewer: bool) -> list[Candidate]:
        counts = range(1, max(2, min(settings.counts[-1], _PILOT_COUNTS)))
        return space.distribution.search(
            space, data, replace(rough, counts=counts, labels=None) if fewer else rough
        )

    @cache
    def first_fit(most: int | None) -> Clusters | None:
        for fewer in False, True:
            fitted = [
                c for c in candidates(fewer) if c.fit is not None and c.n_components <= (most or np.inf)
            ]
            largest = max((c.n_components for c in fitted), default=0)
            best = best_of([c for c in fitted if most is None or c.n_components == largest], "bic")
            if best is not None and best.fit is not None:
                variables = space.specification(best.family, best.n_components).clusters(best.fit.parameters)
                return Clusters(
                    data.rows.total * best.fit.parameters[: best.n_components, WEIGHT, 0], variables
                )
        return None

    return first_fit


def _refusal(candidates: list[Candidate], advice: str, prior: Any, settings: Settings) -> ValueError:
    reasons = [reason for reason, _ in Counter(c.status for c in candidates).most_common(3)]
    options = [Field("prior", "auto")] * (prior is None) + [Field("noise", False)] * settings.noise
    further = (Message(" ", option, " may help.") for option in options)
    return ValueError(Message(f"No model could be fitted: {'; '.join(reasons)}. {advice}", *further))


def _count_warnings(
    k: int, scores: Scores, weights: Floats, settings: Settings, suspect: bool
) -> Iterator[str]:
    """Doubts about the number of components. More are not advised where some are `suspect` already."""
    counts = settings.counts
    most = len(counts) > 1 and k == counts[-1]
    # Whole weights may well be counts, which many components can be right for.
    surveyed = scores.total_weight > HEAVY_WEIGHT * scores.n_rows and (
        most or any(each_part(_fractional, weights))
    )
    if surveyed:
        yield Message(
            f"The weights add up to {scores.total_weight:,.0f} on {scores.n_rows:,} rows, and each counts as "
            "that many copies of its row. If they are survey weights, that gives too many components and too "
            "much certainty: pass ",
            Field("survey_weights", text="sample_weight=survey_weights(w)"),
            ".",
        )
    if (most and not suspect) or (len(counts) > 1 and k == counts[0] > 1):
        side, wider = ("most", range(counts[0], 2 * k + 1)) if most else ("fewest", range(1, counts[-1] + 1))
        advise = "If the weights are counts, try" if surveyed else "Try"
        start = (
            f"The best model has {k} components, the {side} that were tried, so a better one may lie beyond."
        )
        yield Message(f"{start} {advise} ", Field("n_components", wider), ".")


def _fractional(weights: Floats) -> bool:
    return bool((weights % 1).any())


def _selection_row(c: Candidate) -> tuple[Any, ...]:
    log_likelihood = np.nan if c.fit is None else c.fit.log_likelihood
    criteria = c.criteria or (np.nan,) * len(Criteria._fields)
    return c.family, c.n_components, log_likelihood, c.n_parameters, *criteria, c.status, c.final
