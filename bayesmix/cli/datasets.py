"""Sort a file's columns into features, weights and carried text, and write results beside them."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from bayesmix.cli.categories import ALL, IF_NEEDED, Categories, as_categories, find_categories
from bayesmix.cli.codes import warn_of_codes
from bayesmix.data.survey import survey_weights
from bayesmix.io.cells import mostly_measurements
from bayesmix.io.results import write_csv
from bayesmix.io.tables import listed, positions_of

type Classify = Callable[[pd.DataFrame], pd.DataFrame]


class Written(NamedTuple):
    """What the summary and the plots need of the rows, once their results have been written."""

    counts: pd.DataFrame  # From `cluster_counts`.
    plotted: pd.DataFrame  # The features of the rows to plot.
    weights: pd.Series | None  # Of those rows.


def cluster_counts(results: pd.DataFrame) -> pd.DataFrame:
    """For each cluster: its `rows`, and with memberships the sum of their `uncertainty` and the `unsure`."""
    keys = [name for name in ("cluster", "leaf") if name in results]
    terms = results[keys].assign(rows=1)
    if "uncertainty" in results:
        terms = terms.assign(uncertainty=results["uncertainty"], unsure=results["uncertainty"] > 0.1)
    return terms.groupby(keys).sum()


def free_name(name: str, taken: set[Any]) -> str:
    """Put "input_" before `name` until it is not in `taken`, then add it to `taken` and return it."""
    while name in taken:
        name = f"input_{name}"
    taken.add(name)
    return name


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
        left_out = self.features.columns.difference([*used, *self.carried], sort=False)
        roles = {
            "Columns used": used,
            "Row names": [name for name in self.features.index.names if name is not None],
            "Weights": [] if self.weights is None else [self.weights.name],
            "Carried along, not clustered": list(self.carried.columns.difference(used, sort=False)),
            "Not used": [*self.unused, *left_out],
        }
        return "\n".join(f"{role}: {listed(names)}" for role, names in roles.items() if names)

    @property
    def categories(self) -> list[str]:
        """The features that are text."""
        return list(self.features.select_dtypes(exclude="number"))

    def warn_of_codes(self, distribution: Any = "gaussian") -> None:
        warn_of_codes(self.features.select_dtypes("number"), distribution)

    def write_membership(self, classify: Classify, folder: Path) -> Written:
        self.write_beside(results := classify(self.features), folder / "membership.csv")
        return Written(cluster_counts(results), self.features, self.weights)

    def write_beside(self, results: pd.DataFrame, path: Path) -> None:
        """Write a row's name, its carried text and its `results`. A clashing name gets "input_" in front."""
        front = self.carried.copy(deep=False)
        index = self.features.index
        taken = {*results, *front, index.name}
        front.columns = [free_name(name, taken) if name in results else name for name in front]
        named = index.name is not None and index.name not in results
        title = index.name if named else free_name(index.name or "row", taken)
        write_csv(pd.concat([front, results.set_axis(index)], axis="columns").rename_axis(title), path)


def weights_to_fit(data: Any, survey: bool) -> Any:
    """The weights to fit a dataset with."""
    if survey and data.weights is None:
        raise ValueError("--survey-weights says what the weights mean. Name their column with --weights.")
    return survey_weights(data.weights) if survey else data.weights


def assign_roles(
    read: Callable[..., pd.DataFrame],
    path: Path,
    columns: list[str],
    exclude: list[str],
    weights: str | None,
    categories: Categories = (),
) -> Dataset:
    """Sort the columns into features, weights and carried text. By default every measurement is a feature.

    Empty columns are left out, unless `path` is a folder, of which `read` gives only the first rows.
    """
    weighing = [] if weights is None else [weights]
    if twice := {*columns, *weighing} & set(exclude):
        raise ValueError(f"--exclude names {listed(sorted(twice))}, which another option uses. Choose one.")
    if columns and isinstance(categories, str):
        table = _with_row_names(read(numeric=weighing, text=exclude), columns)
        words = as_categories(table.iloc[:, positions_of(columns, table)].select_dtypes(exclude="number"))
        categories = [
            name
            for name in find_categories(words, path.is_file())
            if not mostly_measurements(pa.chunked_array([words[name].dropna().tolist()], pa.string()))
        ]
    text = [] if isinstance(categories, str) else list(categories)
    numeric = [name for name in columns if name.casefold() not in map(str.casefold, text)]
    table = read(numeric=[*numeric, *weighing] if columns else None, text=[*exclude, *text])
    if weighing and not columns and weights not in table.select_dtypes("number"):
        # The weights may look like running numbers, or hold the cell that has to be named.
        table = read(numeric=[*table.select_dtypes("number"), *weighing], text=exclude)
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
        words = _with_row_names(carried, text)
        both = pd.concat([numbers, as_categories(words.iloc[:, positions_of(text, words)])], axis="columns")
        features = both.iloc[:, positions_of(columns, both)]
    else:
        features = numbers if path.is_dir() else numbers.dropna(axis="columns", how="all")
        if empty := list(numbers.columns.difference(features.columns, sort=False)):
            warnings.warn(f"Empty columns were left out: {listed(empty)}.", stacklevel=2)
        if categories == ALL or (categories == IF_NEEDED and features.columns.empty):
            words = carried[[name for name in carried if name.casefold() not in map(str.casefold, exclude)]]
            both = pd.concat(
                [features, as_categories(words[find_categories(words, path.is_file())])], axis="columns"
            )
            features = both[[name for name in table if name in both]]
    if features.columns.empty:
        raise ValueError(
            f"{path.name} has no column of measurements among {listed([*table] or table.index.names)}. "
            "Name some with --columns, or check --separator."
        )
    return Dataset(
        features, carried, row_weights, list(numbers.columns.difference(features.columns, sort=False))
    )


def _with_row_names(table: pd.DataFrame, wanted: Sequence[str]) -> pd.DataFrame:
    """A first column of text names the rows if none of it repeats, but it may be `wanted` as a column."""
    name = str(table.index.name)
    return (
        table.assign(**{name: table.index.astype("str")})
        if name.casefold() in map(str.casefold, wanted)
        else table
    )
