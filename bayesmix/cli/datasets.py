"""A file's columns by the part they play, and the results that go out beside them."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bayesmix.io.results import write_csv
from bayesmix.io.tables import listed, positions_of, read_table


@dataclass(frozen=True)
class Dataset:
    """The measurements to cluster, the text to carry to the output, and the rows' weights if any."""

    features: pd.DataFrame
    carried: pd.DataFrame
    weights: pd.Series | None
    unused: list[str]

    def describe(self, used: Any) -> str:
        """What became of each column, given those that the model `used`."""
        used = list(used)
        left_out = self.features.columns.difference(used, sort=False)
        roles = {
            "Columns used": used,
            "Row names": [name for name in self.features.index.names if name is not None],
            "Weights": [] if self.weights is None else [self.weights.name],
            "Carried along, not clustered": list(self.carried),
            "Not used": [*self.unused, *left_out],
        }
        return "\n".join(f"{role}: {listed(names)}" for role, names in roles.items() if names)

    def write_beside(self, results: pd.DataFrame, path: Path) -> None:
        """Write a row's name, its carried text and its `results`. A clashing name gets "input_" in front."""
        front = self.carried.copy(deep=False)
        index = self.features.index
        taken = {*results, *front, index.name}

        def free(name: str) -> str:
            while name in taken:
                name = f"input_{name}"
            taken.add(name)
            return name

        front.columns = [free(name) if name in results else name for name in front]
        title = (
            index.name if index.name is not None and index.name not in results else free(index.name or "row")
        )
        write_csv(pd.concat([front, results.set_axis(index)], axis="columns").rename_axis(title), path)


def read_dataset(
    path: Path, columns: list[str], exclude: list[str], weights: str | None = None, **form: Any
) -> Dataset:
    """Read `path`, with `form` for `read_table`. Without `columns`, all measurements are features."""
    weighing = [] if weights is None else [weights]
    if both := {*columns, *weighing} & set(exclude):
        raise ValueError(f"--exclude names {listed(sorted(both))}, which another option uses. Choose one.")
    table = read_table(path, numeric=[*columns, *weighing] if columns else None, text=exclude, **form)
    if weighing and not columns and weights not in table.select_dtypes("number"):
        # The weights may look like running numbers, or hold the cell that has to be named.
        table = read_table(path, numeric=[*table.select_dtypes("number"), *weighing], text=exclude, **form)
    if isinstance(table.index, pd.RangeIndex):
        table.index += 1
    numbers = table.select_dtypes("number")
    carried = table.drop(columns=numbers.columns)
    row_weights = None if weights is None else numbers.iloc[:, positions_of(weights, numbers)[0]]
    if row_weights is not None:
        numbers = numbers.drop(columns=row_weights.name)
    if columns:
        if weights in columns:
            raise ValueError(f"{weights!r} cannot be both the weights and one of --columns. Choose one.")
        features = numbers.iloc[:, positions_of(columns, numbers)]
    else:
        features = numbers.dropna(axis="columns", how="all")
        if empty := list(numbers.columns.difference(features.columns, sort=False)):
            warnings.warn(f"Empty columns were left out: {listed(empty)}.", stacklevel=2)
    if features.columns.empty:
        raise ValueError(
            f"{path.name} has no column of measurements among {listed([*table] or table.index.names)}. "
            "Name some with --columns, or check --separator."
        )
    return Dataset(
        features, carried, row_weights, list(numbers.columns.difference(features.columns, sort=False))
    )
