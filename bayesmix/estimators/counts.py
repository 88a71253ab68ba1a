"""The argument `coverage`, which turns a model of beta values into one of counts."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from bayesmix.data.coverage import counts_of, holds_counts, joined, with_coverage
from bayesmix.data.table import Table
from bayesmix.distributions.beta.distribution import BetaDistribution
from bayesmix.distributions.beta_binomial.distribution import BetaBinomialDistribution
from bayesmix.estimators.training import Training
from bayesmix.runtime.arrays import Ints

_DOCUMENTED = """
        coverage : array or frame of shape (n, d), optional
            The reads behind each ratio in `X`, for a beta-binomial model.

        Returns
"""


def takes_coverage(method: Callable[..., Any]) -> Callable[..., Any]:
    """Give a method of `X` the keyword `coverage`. It then gets the two as one table of counts."""

    @wraps(method)
    def either(self: Any, X: Any = None, *arguments: Any, coverage: Any = None, **options: Any) -> Any:
        return method(self, with_coverage(X, coverage), *arguments, **options)

    signature = inspect.signature(method)
    keyword = inspect.Parameter("coverage", inspect.Parameter.KEYWORD_ONLY, default=None)
    vars(either)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), keyword])
    either.__doc__ = (method.__doc__ or "").replace("\n\n        Returns\n", _DOCUMENTED)
    return either


def distribution_for(values: Any, margin: Any = None) -> BetaDistribution:
    """The beta-binomial for counts, and the beta for plain values."""
    return (BetaBinomialDistribution if holds_counts(values) else BetaDistribution)(margin)


def coverage_in(table: Table) -> Ints | None:
    """What an estimator keeps of counts, so that its own ratios need not come with their coverage again."""
    return counts_of(table.values)[1].astype(np.int32) if holds_counts(table.values) else None


def as_fitted(table: Table, counted: bool, coverage: Ints | None, training: Training) -> Table:
    """The table for a model that was or was not fitted to counts. The fitted ratios get their coverage."""
    if holds_counts(table.values):
        if counted or np.isnan(table.values).all():
            return table
        raise ValueError("This model was fitted without coverage. Leave it out here, or fit with it.")
    if coverage is not None and table.source is None and coverage.shape == table.values.shape:
        counts = replace(table, values=joined(np.rint(table.values * coverage), coverage), complete=False)
        return counts if training.has_values(counts) else table
    return table
