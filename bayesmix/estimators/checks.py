"""Checks of arguments and input that the estimators share."""

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted

from bayesmix.data.kinds import Kinds, as_pandas, left_out
from bayesmix.data.parts import is_dask
from bayesmix.data.table import Table, as_frame, as_table, as_weights, column_names, refuse_empty_columns
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.messages import Field, Message


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    """The choice that `value` spells, in any letter case."""
    for choice in choices:
        if isinstance(value, str) and value.lower() == choice.lower():
            return choice
    raise ValueError(
        Message(Field(name, value), f" is not known. Choose from {', '.join(map(repr, choices))}.")
    )


def whole_number(name: str, value: Any, least: int = 1, most: float = np.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limits = f"of at least {least}" if most == np.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)


def whole_numbers(name: str, value: Any, most: int) -> list[int]:
    """One or several positive whole numbers, in rising order."""
    given = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    checked = sorted({whole_number(name, number, 1, most) for number in given})
    if not checked:
        raise ValueError(f"{name} is empty. Give a number, or several such as range(1, 10).")
    return checked


def tolerance(tol: Any) -> float:
    if not isinstance(tol, numbers.Real) or not 0 <= float(tol) < np.inf:
        raise ValueError(f"tol must be a number that is not negative, not {tol!r}.")
    return float(tol)


def tails(prob: float) -> list[float]:
    """The two quantiles that have a share `prob` between them."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, such as 0.9, not {prob!r}.")
    return [(1 - prob) / 2, (1 + prob) / 2]


def as_seed(random_state: Any) -> int:
    """A seed from an int, a NumPy Generator or RandomState, or None for a fresh one."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**32))
    if isinstance(random_state, numbers.Integral):
        return whole_number("random_state", random_state, 0)
    return int(check_random_state(random_state).randint(2**31))


def any_table(X: Any, allow_missing: bool = False, kinds: Kinds | None = None) -> Table:
    """As `as_table`, which also takes a Dask array or frame."""
    if not is_dask(X):
        return as_table(X, allow_missing, kinds)
    from bayesmix.data.dask_table import dask_table

    return dask_table(X, allow_missing, kinds)


def training_rows(
    X: Any,
    y: Any,
    sample_weight: Any,
    allow_missing: bool = False,
    allow_dask: bool = False,
    kinds: Kinds | None = None,
) -> tuple[Table, Floats]:
    """The checked arguments of ``fit``."""
    table = (any_table if allow_dask else as_table)(X, allow_missing, kinds)
    if y is not None and table.values.shape[1] == 1 and np.ndim(X) == 1:
        raise ValueError(
            "fit(X, y) was given a 1-D X and a y, but clustering ignores y. To cluster on both, "
            "pass np.column_stack([X, y]); to cluster X alone, leave y out."
        )
    weights = as_weights(sample_weight, table)
    if len(weights) == 1:
        raise ValueError(
            Message(Field("X"), " has one row (1 sample). Clustering needs several: is it transposed?")
        )
    refuse_empty_columns(table, weights)
    return table, weights


def require_two_rows(weights: Floats) -> None:
    """Criteria count a row's weight as that many rows."""
    if weights.sum() < 2:
        raise ValueError(
            f"The weights add up to {weights.sum():g}, but each counts as a number of rows. "
            "Scale them so that they add up to the number of observations."
        )


def weights_for(estimator: Any, features: Table, sample_weight: Any) -> Floats:
    """The given weights, or else the fit's own, which serve for the fitted rows alone."""
    training = estimator.training_
    if sample_weight is not None or (own := training.sample_weight) is None:
        return as_weights(sample_weight, features)
    if len(own) == len(features.values):
        same = training.has_values(features)
        if estimator.result_.has_fitted_likelihood(features, own) if same is None else same:
            return own
    raise ValueError("The fit has weights for other rows than those of X. Pass sample_weight too.")


def prior_by_name(prior: Any, columns: Sequence[Any] | None, used: Iterable[int]) -> Any:
    """The prior with its pandas Series and frames in the order of the `used` columns, if those have names."""
    if columns is None or not is_dataclass(prior) or isinstance(prior, type):
        return prior
    names = [columns[j] for j in used]

    def places(field: str, axis: Any) -> Any:
        if axis.is_unique and (found := axis.get_indexer(names)).min() >= 0:
            return found
        if axis.tolist() == list(range(len(axis))):  # These are pandas's own numbers, and no names.
            return np.arange(len(axis))
        raise ValueError(
            f"The prior's {field} names {axis.tolist()[:10]}, but the fit has the columns {names[:10]}. "
            "Name each of them once, or give an array to match by position."
        )

    def ordered(field: str, value: Any) -> Floats:
        value = value.iloc[0] if value.ndim == 2 and len(value) == 1 else value
        return value.to_numpy(np.float64)[np.ix_(*(places(field, axis) for axis in value.axes))]

    return replace(
        prior, **{f: ordered(f, value) for f, value in vars(prior).items() if hasattr(value, "iloc")}
    )


def matching_rows(estimator: Any, X: Any, allow_dask: bool = False) -> Table:
    """New rows with the columns of the fit: by name if both have names, otherwise by position."""
    check_is_fitted(estimator)
    if X is None:
        raise ValueError("X is needed here, because a fitted estimator keeps no copy of its data.")
    X, training = as_frame(X), estimator.training_
    fitted, given, kinds = training.columns, column_names(X), training.kinds
    if fitted is not None and given is not None and given != fitted:
        if needless := [fitted[j] for j in left_out(kinds) if fitted[j] not in given]:
            X = X.copy() if is_dask(X) else as_pandas(X).copy(deep=False)
            for name in needless:
                X[name] = 0.0
        present = {*given, *needless}
        if missing := [name for name in fitted if name not in present]:
            raise ValueError(
                f"X lacks the columns {missing[:10]} that the model was fitted to. Add or rename them, "
                "or pass X.to_numpy() to match columns by position."
            )
        X = X[list(fitted)]
    table = (any_table if allow_dask else as_table)(X, get_tags(estimator).input_tags.allow_nan, kinds)
    if table.values.shape[1] != training.n_columns:
        raise ValueError(
            Message(
                Field("X"),
                f" has {table.values.shape[1]} features, but {type(estimator).__name__} is expecting "
                f"{training.n_columns} features as input. Reshape your data to rows x features; "
                "one row is X.reshape(1, -1).",
            )
        )
    return table
