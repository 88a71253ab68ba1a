"""Results per row for Dask input: the method for rows in memory, left to run on each block."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any, cast

import numpy as np

from bayesmix.data.parts import is_dask

# What an estimator keeps for each fitted row, which no block needs.
_PER_ROW = "labels_ uncertainty_ membership_ loo_membership_ stability_ certainty_ row_names_ init"
_PER_ROW += " model_ alternatives_ _coverage"


def per_row[F: Callable[..., Any]](method: F) -> F:
    """Let a method of `X` take a Dask array or frame, and answer with a lazy one."""

    @wraps(method)
    def either(self: Any, *arguments: Any, **options: Any) -> Any:
        if not is_dask(arguments[0] if arguments else options.get("X")):
            return method(self, *arguments, **options)
        named = inspect.signature(method).bind(self, *arguments, **options).arguments
        return lazily(named.pop("self"), method.__name__, named.pop("X"), **named)

    return cast(F, either)


def has_row_results(estimator: Any) -> bool:
    """Whether the fitted rows' results are in memory. Those of Dask's rows are lazy, and are not saved."""
    return isinstance(getattr(estimator, "labels_", None), np.ndarray)


def lazily(estimator: Any, method: str, X: Any, source: Any = None, **options: Any) -> Any:
    """A method's results for a Dask `X`. `source` is its blocks, if a fit has counted their rows."""
    from bayesmix.data.dask_table import per_block

    return per_block(partial(_call, without_rows(estimator), method, options), X, source)


def without_rows(estimator: Any) -> Any:
    """A copy that is small enough to send to every worker."""
    light = copy.copy(estimator)
    for name in _PER_ROW.split():
        vars(light).pop(name, None)
    if hasattr(light, "result_"):
        light.result_ = replace(light.result_, memberships=None, training=light.training_.without_rows())
    else:
        light.training_ = light.training_.without_rows()
    return light


def _call(estimator: Any, method: str, options: dict[str, Any], block: Any) -> Any:
    return inspect.unwrap(getattr(type(estimator), method))(estimator, block, **options)


def summed(count: Callable[..., Any], *results: Any) -> Any:
    """Counts over results per row. Lazy ones are counted block by block, in one reading."""
    if not is_dask(results[0]):
        return count(*results)
    from bayesmix.data.blocks import Blocks

    first, *rest = (Blocks.of(result, optimize=False) for result in results)
    return np.sum(first.each(count, *rest), axis=0)
