"""The bootstrap of a mixture's parameters and of its rows' clusters."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.utils.validation import check_is_fitted

from bayesmix.bayes.estimates import estimate_names, flat_estimates
from bayesmix.bayes.target import weighted_rows
from bayesmix.data.sample import group_equal_rows
from bayesmix.distributions.specification import Specification
from bayesmix.estimators import checks
from bayesmix.estimators.checks import tails
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.pipelines import takes_pipeline
from bayesmix.estimators.refitting import fitted_to, refit_notes
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.notices import warn
from bayesmix.runtime.progress import progress
from bayesmix.runtime.threads import check_cancelled, one_thread, parallel_map

LEAST_RESAMPLES = 19
MAX_ESTIMATE_BYTES = 2**30
# A log-likelihood this far from its peak leaves the estimates a twentieth of a standard error off.
_TOLERANCE = 1e-3
_BATCH, _BATCH_CELLS = 50, 100_000
# Below this many multiplications in a pass, threads would only contend for the interpreter.
_THREADED_WORK = 2e5


class Bootstrap(pd.DataFrame):
    """The frame that `bootstrap` returns, with each row's `stability` as an attribute."""

    _metadata: ClassVar = ["stability"]
    stability: pd.Series


def distinct_rows(rows: Rows) -> tuple[Rows, Ints]:
    """Equal rows pooled, in the standard order, and the place of each original row among them.

    Shuffled rows, and weights in place of copies, are then resampled alike.
    """
    order, firsts = group_equal_rows(rows.values, rows.weights)
    places = np.empty(len(order), np.int64)
    places[order] = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(order)))
    return rows.kind(rows.values[order[firsts]], np.bincount(places, rows.weights)), places


def in_batches(
    title: str, count: int, rows: Rows, seed: list[int], task: Callable[[int, np.random.Generator], Floats]
) -> Floats:
    """Join the results of ``task(size, random)`` for batches of resamples that add up to `count`.

    Each batch has random numbers of its own, so the threads change nothing.
    """
    size = int(np.clip(_BATCH_CELLS // (np.count_nonzero(rows.weights) * rows.values.shape[1]), 1, _BATCH))

    def run(start: int) -> Floats:
        check_cancelled()
        found = task(min(size, count - start), np.random.default_rng([*seed, start]))
        bar.update(len(found))
        return found

    with progress(title, count, "resamples") as bar:
        return np.concatenate(parallel_map(run, range(0, count, size)))


@takes_pipeline
def bootstrap(
    fit: Any,
    X: Any,
    n_resamples: int = 999,
    *,
    prob: float = 0.9,
    sample_weight: Any = None,
    random_state: Any = 0,
) -> Bootstrap:
    """Estimate standard errors and percentile intervals, from refits to rows drawn with replacement.

    Each refit starts from the fit and keeps its family, number of components and prior. Its
    components are matched to the fit's by the rows that they share.

    Parameters
    ----------
    fit : Mixture
        A fitted mixture of any distribution.
    X : array or frame of shape (n, d)
        The fitted rows. On any others, or with other weights, EM is first run afresh from the fit.
    n_resamples : int, default 999
        The number of refits.
    prob : float, default 0.9
        The intervals' coverage.
    sample_weight : array of shape (n,), optional
        By default, the weights of the fit. A row counts as that many copies, which are drawn singly.
    random_state : int, Generator or None, default 0
        The same seed gives the same result.

    Returns
    -------
    DataFrame
        `estimate`, `se`, `lower` and `upper`, indexed by `variable`, `cluster` and `feature`.
        Its attribute `stability` is, for each row, the share of refits that leave it in its cluster.
        ``attrs["n_failed"]`` counts the refits that degenerated and are left out. Over half is an error.
        ``attrs["notes"]`` says if EM was run afresh.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([[0, 0]] * 60 + [[8, 1]] * 40)
    >>> fit = bm.GaussianMixture(2, family="VVV").fit(X)
    >>> weights = bm.bootstrap(fit, X).query("variable == 'weights'")
    >>> weights[["lower", "upper"]].to_numpy().round(1).tolist()
    [[0.5, 0.7], [0.3, 0.5]]
    """
    if not isinstance(fit, Mixture):
        raise TypeError(f"bootstrap takes a fitted mixture first, not a {type(fit).__name__}.")
    check_is_fitted(fit)
    fit.result_.required_scores("sampling error")
    n_resamples = checks.whole_number("n_resamples", n_resamples, LEAST_RESAMPLES)
    ends = tails(prob)
    table, given = weighted_rows(fit, X, sample_weight)
    checks.require_two_rows(given.weights)
    fit = fitted_to(fit, table, given.weights)
    specification, fitted = fit.result_.specification, fit.result_.parameters
    estimates = _estimates(specification, fitted[None])[0]
    if 8 * n_resamples * len(estimates) > MAX_ESTIMATE_BYTES:
        raise ValueError(
            f"{n_resamples:,} resamples of {len(estimates):,} parameters take over 1 GB. Lower n_resamples."
        )

    rows, places = distinct_rows(given)
    model, k = specification.model_for(table), len(fitted)
    rules = Rules(_TOLERANCE, fit.max_iter, fit.algorithm.lower() == "cem")
    start = model.new_statistics(1, k)
    rows.e_step(model, fitted, rules.hard, start[0])
    labels = rows.classify(model, fitted, "labels").labels
    kept, failures, turn = np.zeros(len(labels), np.int64), list[str](), threading.Lock()

    def refit(size: int, random: np.random.Generator) -> Floats:
        results = [
            multistart_em(model, replace(rows, weights=weights), start.copy(), rules)
            for weights in _resampled(rows, size, random)
        ]
        failures.extend(result for result in results if isinstance(result, str))
        refits = np.array([result.parameters for result in results if isinstance(result, Fit)])
        stayed = np.zeros_like(kept)
        for parameters in refits:
            again = rows.classify(model, parameters, "labels").labels
            shared = np.bincount(labels * k + again, rows.weights, k * k).reshape(k, k)
            order = _matching(shared, fit.n_components_)
            parameters[:] = parameters[order]
            stayed += order[labels] == again
        with turn:
            kept[:] += stayed
        return _estimates(specification, refits) if len(refits) else np.empty((0, len(estimates)))

    with one_thread(rows.work(model, k) < _THREADED_WORK):
        found = in_batches("Resampling", n_resamples, rows, [checks.as_seed(random_state)], refit)
    _report(failures, n_resamples)
    errors = found.std(axis=0, ddof=1)
    lower, upper = np.quantile(found, ends, axis=0, overwrite_input=True)
    frame = Bootstrap(
        {"estimate": estimates, "se": errors, "lower": lower, "upper": upper},
        estimate_names(specification, fit.columns_, triangles=True),
    )
    frame.attrs.update(n_failed=len(failures), notes=refit_notes(fit))
    frame.stability = pd.Series(kept[places] / len(found), table.index, name="stability")
    return frame


def _resampled(rows: Rows, count: int, random: np.random.Generator) -> Floats:
    """How much weight each row has in each of `count` resamples."""
    n, size = len(rows.weights), round(rows.total)
    if size > 4 * np.count_nonzero(rows.weights) or (rows.weights % 1).any():
        return random.multinomial(size, rows.weights / rows.total, count).astype(float) * (rows.total / size)
    # Picking copies takes a fifth of the time, where they are few.
    copies = np.repeat(np.arange(n), rows.weights.astype(np.int64))
    picks = copies[random.integers(size, size=(count, size))] + n * np.arange(count)[:, None]
    return np.bincount(picks.ravel(), minlength=count * n).reshape(count, n).astype(float)


def _matching(shared: Floats, k: int) -> Ints:
    """The refit's component for each of the fit's. A tie keeps the numbering that EM carried over."""
    order = np.arange(len(shared))
    order[:k] = linear_sum_assignment(shared[:k, :k] + 1e-9 * np.eye(k), maximize=True)[1]
    return order


def _report(failures: list[str], n_resamples: int) -> None:
    if len(failures) <= 0.05 * n_resamples:
        return
    reason = max(sorted(set(failures)), key=failures.count)
    cause = f"{len(failures):,} of {n_resamples:,} refits degenerated, mostly because {reason}."
    remedy = "Fit fewer components, a simpler family, or with prior='auto'."
    if len(failures) > n_resamples / 2:  # The few that are left would be no fair sample.
        raise ValueError(f"{cause} {remedy}")
    warn(f"{cause} They are left out, so the errors are understated. {remedy}")


def _estimates(specification: Specification, refits: Floats) -> Floats:
    """Every estimate of each of a stack of parameters."""
    return np.hstack(list(flat_estimates(specification, refits, triangles=True)))
