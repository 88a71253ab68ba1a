"""What an estimator remembers of the table that it was fitted to, of which it keeps no copy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesmix.data.fingerprint import fingerprint
from bayesmix.data.kinds import LEFT_OUT, Kind, Kinds
from bayesmix.data.parts import in_memory
from bayesmix.data.table import Table
from bayesmix.runtime.arrays import Floats


@dataclass(frozen=True, eq=False)
class Training:
    """The table's columns and rows. Every estimator has one as `training_`."""

    n_columns: int
    columns: tuple[Any, ...] | None
    used: list[int]  # The places of the columns that the model describes.
    row_names: Any = None
    fingerprint: int | None = None  # Of those columns. Rows on Dask leave none.
    # None if all are 1. Weights that were not kept are an empty array, so that they are asked for.
    sample_weight: Floats | None = None
    kinds: Kinds | None = None  # Of all the columns, where they were settled.

    @staticmethod
    def of(table: Table, used: Sequence[int] | None = None, weights: Floats | None = None) -> "Training":
        """The record of a fit to the `used` columns of this table, which are all by default."""
        d = table.values.shape[1]
        used = list(range(d) if used is None else used)
        known = fingerprint(table.select(used).values) if in_memory(table.values) else None
        if weights is not None and not in_memory(weights):
            weights = np.empty(0)
        elif weights is not None:
            weights = None if (weights == 1).all() else np.array(weights)
        return Training(d, table.columns, used, table.index, known, weights, table.kinds)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the columns in use."""
        return tuple(f"x{j}" if self.columns is None else str(self.columns[j]) for j in self.used)

    @property
    def used_kinds(self) -> Kinds | None:
        return self.kinds and tuple(self.kinds[j] for j in self.used)

    def column_kinds(self, default: str) -> dict[Any, str]:
        """Each column's kind, by its name or else its position. It is `default` if none was settled."""
        used, kinds = set(self.used), self.kinds or (Kind(default),) * self.n_columns
        names = [
            kind.name if j in used or kind.name in LEFT_OUT else "redundant" for j, kind in enumerate(kinds)
        ]
        return dict(zip(self.columns or range(self.n_columns), names, strict=True))

    def column_levels(self) -> dict[Any, tuple[Any, ...]]:
        """The levels of each categorical and ordinal column."""
        names = self.columns or range(self.n_columns)
        return {name: kind.levels for name, kind in zip(names, self.kinds or (), strict=False) if kind.levels}

    def without_rows(self) -> "Training":
        return replace(self, row_names=None, fingerprint=None, sample_weight=None)

    def has_values(self, features: Table) -> bool | None:
        """Whether these are the fitted rows in their order, or None if there is no fingerprint."""
        return None if self.fingerprint is None else self.fingerprint == fingerprint(features.values)

    def attributes(self) -> dict[str, Any]:
        """An estimator's attributes that follow from this, scikit-learn's among them."""
        found = {"training_": self, "n_features_in_": self.n_columns, "row_names_": self.row_names}
        if self.columns is not None and all(isinstance(name, str) for name in self.columns):
            found["feature_names_in_"] = np.array(self.columns, dtype=object)
        return found | {"columns_": self.feature_names}

    def attach_to(self, estimator: Any) -> None:
        vars(estimator).pop("feature_names_in_", None)
        vars(estimator).update(self.attributes())
