"""A fitted `Pipeline` where a function expects the estimator that ends it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from bayesmix.data.table import Table
from bayesmix.runtime.imports import is_instance


def _is_pipeline(fit: Any) -> bool:
    return is_instance(fit, "sklearn.pipeline", "Pipeline")


def split_pipeline(fit: Any) -> tuple[Any, tuple[Any, ...]]:
    """The last estimator, and the steps that prepare its rows. Anything but a pipeline has none."""
    steps: tuple[Any, ...] = ()
    while _is_pipeline(fit):
        fit, steps = fit[-1], steps + (fit[:-1],) * (len(fit) > 1)
    return fit, steps


def prepared_rows(steps: tuple[Any, ...], X: Any) -> Any:
    """`X` after the steps, under its own row names. A `Table` is past them already."""
    if not steps or X is None or isinstance(X, Table):
        return X
    rows = functools.reduce(lambda rows, step: step.transform(rows), steps, X)
    if isinstance(rows, np.ndarray) and hasattr(X, "iloc"):
        import pandas as pd

        return pd.DataFrame(rows, X.index, copy=False)
    return rows


def takes_pipeline[F: Callable[..., Any]](function: F) -> F:
    """Let the first argument be a fitted pipeline: its last step is used, and any `X` passes the others."""
    signature = inspect.signature(function)
    first = next(iter(signature.parameters))

    @functools.wraps(function)
    def unwrapped(*arguments: Any, **options: Any) -> Any:
        if not _is_pipeline(arguments[0] if arguments else options.get(first)):
            return function(*arguments, **options)
        given = signature.bind(*arguments, **options).arguments
        given[first], steps = split_pipeline(given[first])
        if "X" in given:
            given["X"] = prepared_rows(steps, given["X"])
        return function(**given)

    return cast(F, unwrapped)
