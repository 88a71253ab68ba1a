"""A fit's results stay consistent: they are set together, and its parameters cannot be edited."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import numpy as np

from bayesmix.runtime.arrays import Floats


def all_or_nothing[F: Callable[..., Any]](fit: F) -> F:
    """Run `fit` on a copy of the estimator, so that an error or Ctrl-C leaves the estimator as it was."""

    @wraps(fit)
    def on_copy(self: Any, *arguments: Any, **options: Any) -> Any:
        self.__dict__ = vars(fit(copy.copy(self), *arguments, **options))
        return self

    return cast(F, on_copy)


def read_only[A](array: A) -> A:
    """A view that refuses edits. A number is that already."""
    if not isinstance(array, np.ndarray):
        return array
    view = array.view()
    view.flags.writeable = False
    return view


class Parameter:
    """A fitted array that users can read but not change. Its estimator sets it through ``__dict__``."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Floats:
        if estimator is None:
            return cast(Floats, self)
        if self._name not in vars(estimator):
            raise AttributeError(f"This {type(estimator).__name__} has no {self._name}. Is it fitted?")
        return read_only(vars(estimator)[self._name])

    def __set__(self, estimator: Any, value: Any) -> None:
        raise cannot_set(self._name)


def cannot_set(name: str) -> AttributeError:
    return AttributeError(
        f"{name} cannot be set, because the fit's other results depend on it. Build a mixture with "
        "from_parameters, or start a fit from your own labels or centres with init."
    )
