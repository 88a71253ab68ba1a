"""The bootstrap likelihood-ratio test of the number of components (McLachlan 1987)."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from bayesmix.data.parts import refuse_dask
from bayesmix.diagnostics.resampling import LEAST_RESAMPLES, distinct_rows, in_batches
from bayesmix.distributions.base import Distribution
from bayesmix.estimators import checks
from bayesmix.estimators.mixture import MAX_COMPONENTS, Mixture
from bayesmix.fitting import neighbours
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.fitting.multistart import Origins, Plan, multistart
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.notices import warn
from bayesmix.runtime.threads import check_cancelled

MAX_SIMULATED_CELLS = 100_000_000
_RANDOM_SPLITS = 5
_CELLS_AT_ONCE = 100_000
_RULES = Rules(tolerance=0.01, max_passes=300, trial_passes=3, finalists=3, patience=10.0)


def bootstrap_lrt(
    X: Any,
    family: str | Distribution = "VVV",
    n_resamples: int = 999,
    *,
    level: float = 0.05,
    max_components: int = 9,
    sample_weight: Any = None,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Test 1 component against 2, then 2 against 3, and so on until a test is not significant.

    The likelihood ratio of mixtures has no χ² distribution, so it is compared with its values on
    data simulated from the smaller model.

    Parameters
    ----------
    X : array or frame of shape (n, d)
        The rows.
    family : str or Distribution, default "VVV"
        One covariance family, "beta" for beta components, or a distribution of your own.
    n_resamples : int, default 999
        Simulated data sets for each test. The least p-value is 1 / (n_resamples + 1).
    level : float, default 0.05
        The significance level of each test.
    max_components : int, default 9
        The most components in any model.
    sample_weight : array of shape (n,), optional
        A row counts as that many copies, so a simulated data set has as many rows as their sum.
    random_state : int, Generator or None, default 0
        The same seed gives the same result.

    Returns
    -------
    DataFrame
        Indexed by the smaller `n_components`, with the `statistic` (twice the gain in log-likelihood from
        one more), the `critical` value that it must exceed, the `p_value` and whether the smaller model
        is `rejected`. ``attrs["n_components"]`` is the number that the tests arrive at.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([[0, 0]] * 60 + [[4, 1]] * 40)
    >>> bm.bootstrap_lrt(X, "EII", 39).attrs["n_components"]
    2
    """
    n_resamples = checks.whole_number("n_resamples", n_resamples, LEAST_RESAMPLES)
    most = checks.whole_number("max_components", max_components, 2, MAX_COMPONENTS)
    if not 1 / (n_resamples + 1) <= level < 1:
        raise ValueError(
            f"level must be under 1 and, with {n_resamples} resamples, at least {1 / (n_resamples + 1):.3g}, "
            f"not {level!r}. Raise n_resamples for a lower one."
        )
    seed = checks.as_seed(random_state)
    refuse_dask(X)
    null = _estimator(family, seed).fit(X, sample_weight=sample_weight)
    rows = distinct_rows(null.result_.specification.rows(null._features(X), sample_weight))[0]
    if rows.total * rows.values.shape[1] > MAX_SIMULATED_CELLS:
        raise ValueError(
            f"A simulated data set would have {rows.total:,.0f} rows of {rows.values.shape[1]:,} features, "
            f"and the limit is {MAX_SIMULATED_CELLS:,} cells. Test on a sample."
        )

    lines = []
    for k in range(1, most):
        try:
            if k > 1:
                with warnings.catch_warnings(action="ignore"):  # The first fit has given them.
                    null = clone(null).set_params(n_components=k).fit(X, sample_weight=sample_weight)
            observed, simulated = _test(null, rows, n_resamples, seed)
        except ValueError as error:
            if k == 1:
                raise
            warn(f"{k} components could not be tested against {k + 1}, so the tests end there. {error}")
            break
        p_value = (1 + np.count_nonzero(simulated >= observed)) / (n_resamples + 1)
        critical = np.sort(simulated)[-int(level * (n_resamples + 1) + 1e-9)]
        lines.append((k, observed, critical, p_value, p_value <= level))
        if p_value > level:
            break
    else:
        warn(f"Every test up to {most} components was significant. Raise max_components.")
    frame = pd.DataFrame(lines, columns=["n_components", "statistic", "critical", "p_value", "rejected"])
    frame = frame.set_index("n_components")
    frame.attrs["n_components"] = 1 + int(frame["rejected"].sum())
    return frame


def _estimator(family: Any, seed: int) -> Any:
    if isinstance(family, Distribution) or (isinstance(family, str) and family.lower() == "beta"):
        return Mixture(1, distribution=family, random_state=seed)
    if not isinstance(family, str):
        raise TypeError(
            f"family must be one name, such as 'VVV', or 'beta' or a Distribution, not {family!r}."
        )
    return Mixture(1, distribution="gaussian", family=family, random_state=seed)


def _test(null: Any, rows: Rows, n_resamples: int, seed: int) -> tuple[float, Floats]:
    """The statistic of the rows, and those of data sets simulated from the `null` fit."""
    size, k = round(rows.total), null.n_components_
    smaller, larger = (replace(null.result_.specification, n_components=count).model for count in (k, k + 1))
    start = smaller.expected_statistics(null.result_.parameters, size)[None]
    # Simulated rows lack the cells that the real ones lack.
    sources = np.searchsorted(np.cumsum(rows.weights), (np.arange(size) + 0.5) * (rows.total / size))
    missing, ones = np.isnan(rows.values)[sources], np.ones(size)

    def statistic(these: Rows, random: np.random.Generator) -> float:
        """One search serves real and simulated rows: a better one for the real would inflate the level."""
        fewer = multistart_em(smaller, these, start.copy(), _RULES)
        if not isinstance(fewer, Fit):
            return np.nan
        plan = Plan(standard=True, splits=max(1, _RANDOM_SPLITS // k), insertions=2)
        more = multistart(larger, these, Origins(k + 1, random, fewer=fewer), plan, _RULES, fewer.objective)
        if not isinstance(more, Fit):
            return 0.0
        if k > 1:
            # The gain may be that of a better arrangement of the smaller number.
            better = multistart_em(smaller, these, neighbours.merges(more, 1), _RULES, fewer.objective)
            fewer = better if isinstance(better, Fit) else fewer
        return max(0.0, 2 * (more.log_likelihood - fewer.log_likelihood))

    def data_sets(random: np.random.Generator, count: int) -> Iterator[Floats]:
        count = min(count, max(1, _CELLS_AT_ONCE // missing.size))
        while True:
            drawn = null.sample(count * size, random)[0].reshape(count, size, -1)
            drawn[:, missing] = np.nan
            yield from drawn

    def simulate(supply: Iterator[Floats], random: np.random.Generator) -> float:
        # The real rows gave the smaller model a fit, so data sets that do not are drawn again.
        for values in islice(supply, 100):
            check_cancelled()
            if not np.isnan(found := statistic(rows.kind(values, ones), random)):
                return found
        raise ValueError("Their fit degenerates on data simulated from itself. Try a simpler family.")

    def batch(count: int, random: np.random.Generator) -> Floats:
        supply = data_sets(random, count)
        return np.array([simulate(supply, random) for _ in range(count)])

    observed = float(np.nan_to_num(statistic(rows, np.random.default_rng([seed, k]))))
    return observed, in_batches(f"Testing {k} against {k + 1}", n_resamples, rows, [seed, k, 1], batch)
