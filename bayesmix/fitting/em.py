"""Accelerated EM from several starts.

The same lines run compiled on a small block, where the interpreter would be the cost, and
interpreted on large data, where each pass is shared among threads.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesmix.fitting.bounds import check_arrays
from bayesmix.fitting.model import (
    COUNT,
    OK,
    REASONS,
    TOO_FEW_ROWS,
    WEIGHT,
    Mixing,
    Model,
    clusters_of,
)
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import Interpreted, inlined, inner, kernel
from bayesmix.runtime.scratch import scratch

# Ctrl-C cannot stop compiled code, so one compiled call may take this many multiplications at most.
_COMPILED_WORK = 5e10
# A noise weight of 0 would leave any row, however far, to a cluster. This one changes no sum of weights.
LEAST_NOISE_WEIGHT = 1e-16

_RUN = np.dtype(
    [
        ("objective", "f8"),  # What EM raises: the log-likelihood, with the log prior under MAP.
        ("log_likelihood", "f8"),
        ("icl_penalty", "f8"),
        ("gain", "f8"),  # The objective's rise over the last cycle of three passes.
        ("step_length", "f8"),  # The longest extrapolation to try.
        ("passes", "i8"),
        ("status", "i8"),
        ("finalist", "i8"),
    ]
)


class Rules(NamedTuple):
    """When runs of EM stop, and how many of the starts go on."""

    tolerance: float  # A run has converged once a cycle gains less.
    max_passes: int
    hard: bool = False  # Classification EM.
    trial_passes: int = 3  # What every start is given.
    finalists: int = 1  # How many go on.
    patience: float = 0.0  # A run is dropped if this times its last gain is less than its gap to the best.


@dataclass(frozen=True)
class Fit:
    """A mixture's parameters, with the statistics and scores of the rows under them."""

    model: Any
    parameters: Floats
    statistics: Floats
    objective: float
    log_likelihood: float
    icl_penalty: float  # -Σ log(largest membership)
    gain: float
    passes: int


@kernel
def set_weights(mixing: Mixing, statistics: Floats, parameters: Floats) -> float:
    """The M-step of the mixing weights. Returns their log prior density.

    The noise's weight is free even if the others are equal, and its Dirichlet parameter is 1.
    """
    n_components, extra = mixing.n_clusters or len(statistics), mixing.concentration - 1.0
    pooled = log_prior = 0.0
    for k in range(n_components):
        pooled += statistics[k, COUNT, 0] + extra
    whole = pooled
    if n_components < len(statistics):
        whole += statistics[-1, COUNT, 0]
        parameters[-1, WEIGHT, 0] = max(statistics[-1, COUNT, 0] / whole, LEAST_NOISE_WEIGHT)
    for k in range(n_components):
        weight = (
            pooled / whole / n_components
            if mixing.equal_weights
            else (statistics[k, COUNT, 0] + extra) / whole
        )
        parameters[k, WEIGHT, 0] = weight
        if extra != 0.0:
            log_prior += extra * math.log(weight)
    return log_prior


@kernel
def _combine(out: Floats, iterates: Floats, a: float, b: float, c: float) -> None:
    """Write a x the first iterate + b x the first difference + c x the second difference to `out`."""
    for k in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                step = iterates[1, k, i, j] - iterates[0, k, i, j]
                bend = iterates[2, k, i, j] - iterates[1, k, i, j] - step
                out[k, i, j] = a * iterates[0, k, i, j] + b * step + c * bend


@kernel
def copy(out: Floats, source: Floats) -> None:
    for k in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                out[k, i, j] = source[k, i, j]


@inlined
def _fisher_norm(model: Model, change: Floats, parameters: Floats, n_rows: float) -> float:
    k = clusters_of(model, change)
    norm = model.fisher_norm(change[:k], parameters[:k])
    if k < len(change):
        norm += change[k, COUNT, 0] * change[k, COUNT, 0] / (n_rows * parameters[k, WEIGHT, 0])
    return norm


@inner
def _squarem_step(
    model: Model, iterates: Floats, parameters: Floats, limit: float, statistics: Floats
) -> float:
    """Extrapolate from three iterates (Varadhan and Roland's SQUAREM), and return the step length."""
    n_rows = 0.0
    for k in range(len(statistics)):
        n_rows += statistics[k, COUNT, 0]
    _combine(statistics, iterates, 0.0, 1.0, 0.0)
    step = _fisher_norm(model, statistics, parameters, n_rows)
    _combine(statistics, iterates, 0.0, 0.0, 1.0)
    bend = _fisher_norm(model, statistics, parameters, n_rows)
    if not step > bend:
        copy(statistics, iterates[2])
        return 1.0
    step_length = limit if step >= bend * limit * limit else math.sqrt(step / bend)
    _combine(statistics, iterates, 1.0, 2.0 * step_length, step_length * step_length)
    return step_length


@inner
def _run_em(
    model: Model,
    rows: Any,
    statistics: Floats,
    parameters: Floats,
    run: Any,
    rules: Rules,
    limit: int,
    lead: float,
) -> None:
    """SQUAREM-accelerated EM for up to `limit` passes. It gives up early if it cannot reach `lead`."""
    iterates, fallback = scratch((3,) + statistics.shape), scratch(parameters.shape)
    phase, mark, k = 0, run["objective"], clusters_of(model, statistics)
    while run["passes"] < limit and not abs(run["gain"]) < rules.tolerance:
        if phase == 0 and rules.patience * abs(run["gain"]) < lead - mark:
            return
        copy(iterates[phase], statistics)
        before, step_length = run["objective"], 1.0
        if phase == 2 and not rules.hard and run["passes"] + 2 <= rules.max_passes:
            copy(fallback, parameters)
            step_length = _squarem_step(model, iterates, parameters, run["step_length"], statistics)
            if step_length == run["step_length"]:
                run["step_length"] = 4.0 * step_length
        while True:
            run["status"], log_prior = model.maximize(statistics[:k], parameters[:k])
            if k < len(statistics) and not statistics[k, COUNT, 0] >= 0.0:
                run["status"] = TOO_FEW_ROWS  # An extrapolation took the noise below nothing.
            if run["status"] == OK:
                log_prior += set_weights(model.mixing, statistics, parameters)
                log_likelihood, icl_penalty = rows.e_step(model, parameters, rules.hard, statistics)
                run["log_likelihood"], run["icl_penalty"] = log_likelihood, icl_penalty
                run["objective"] = log_likelihood + log_prior - (icl_penalty if rules.hard else 0.0)
                run["passes"] += 1
            if step_length == 1.0 or (run["status"] == OK and run["objective"] >= before):
                break
            # The extrapolation went downhill: take the plain step instead, so that the objective never falls.
            copy(statistics, iterates[2])
            copy(parameters, fallback)
            run["step_length"], step_length = (step_length / 4.0 if step_length > 4.0 else 1.0), 1.0
        if run["status"] != OK:
            return
        phase = (phase + 1) % 3
        if phase == 0 or rules.hard or abs(run["objective"] - before) < rules.tolerance / 100.0:
            run["gain"], mark = run["objective"] - mark, run["objective"]


def _multistart(
    model: Model, rows: Any, starts: Floats, fits: Floats, runs: Any, rules: Rules, lead: float
) -> int:
    """Run each start briefly, then the best ones on. Returns the index of a winner above `lead`, or -1."""
    for index in range(len(runs)):
        _run_em(model, rows, starts[index], fits[index], runs[index], rules, rules.trial_passes, -np.inf)
    winner, finished = -1, 0
    while finished < rules.finalists:
        index = -1
        for other in range(len(runs)):
            waiting = runs[other]["status"] == OK and not runs[other]["finalist"]
            if waiting and (index < 0 or runs[other]["objective"] > runs[index]["objective"]):
                index = other
        if index < 0:
            break
        run = runs[index]
        run["finalist"] = 1
        _run_em(model, rows, starts[index], fits[index], run, rules, rules.max_passes, lead)
        if run["status"] == OK:
            k = clusters_of(model, starts[index])
            run["status"] = model.check_degeneracy(starts[index, :k], fits[index, :k])
        if run["status"] == OK:
            finished += 1
            if run["objective"] > lead:
                winner, lead = index, run["objective"]
    return winner


_compiled_multistart = kernel(_multistart)
_FRESH = np.array([(-np.inf, -np.inf, 0.0, np.inf, 1.0, 0, OK, 0)], _RUN)


def _run(
    model: Model, rows: Rows, starts: Floats, fits: Floats, runs: Any, rules: Rules, lead: float
) -> Fit | str:
    work = rows.work(model, starts.shape[1])
    check_arrays(model, rows.values, fits, starts)
    if rules.trial_passes > rules.max_passes:
        rules = rules._replace(trial_passes=rules.max_passes)
    small = rows.in_one_block(work) and not isinstance(model, Interpreted)
    if small and work * rules.max_passes * rules.finalists < _COMPILED_WORK:
        winner = _compiled_multistart(model, rows.whole, starts, fits, runs, rules, lead)
    else:
        with np.errstate(invalid="ignore"):  # Infinities stand for "nothing yet".
            winner = _multistart(model, rows, starts, fits, runs, rules, lead)
    if winner < 0:
        return REASONS[runs["status"].max()]
    objective, log_likelihood, icl_penalty, gain, _, passes, *_ = runs[winner].item()
    if (exact := model.exact()) is not model:
        log_likelihood, icl_penalty = rows.e_step(exact, fits[winner], False, np.empty_like(starts[winner]))
    return Fit(
        model,
        fits[winner].copy(),
        starts[winner].copy(),
        objective,
        log_likelihood,
        icl_penalty,
        gain,
        passes,
    )


def multistart_em(
    model: Model, rows: Rows, starts: Floats, rules: Rules, lead: float = -np.inf, near: Fit | None = None
) -> Fit | str:
    """Run EM from a stack of starting statistics, which are overwritten, and return the best fit.

    Where no run ends above the objective `lead`, returns the gravest reason why one failed. If the starts
    are `near` a fit, an M-step that iterates begins from its parameters.
    """
    fits = model.new_parameters(*starts.shape[:2])
    if near is not None:
        fits[:] = near.parameters
    return _run(model, rows, starts, fits, _FRESH.repeat(len(starts)), rules, lead)


def resume(fit: Fit, rows: Rows, rules: Rules) -> Fit | str:
    """Continue EM from a fit, to the finer tolerance of `rules`."""
    runs = np.array(
        [(fit.objective, fit.log_likelihood, fit.icl_penalty, fit.gain, 4.0, fit.passes, OK, 0)], _RUN
    )
    return _run(
        fit.model, rows, fit.statistics[None].copy(), fit.parameters[None].copy(), runs, rules, -np.inf
    )
