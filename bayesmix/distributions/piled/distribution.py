"""The `Distribution` of a table in which some measurements pile up at a limit."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from bayesmix.data.piles import COLUMN, HIGH, LOW, find_limits, split_piles, split_table
from bayesmix.distributions.base import Data, Dims, Variables
from bayesmix.distributions.mixed.distribution import MixedDistribution
from bayesmix.distributions.piled.model import AtLimits
from bayesmix.distributions.specification import rows_for
from bayesmix.runtime.arrays import Floats, Ints

_WITHIN = "means_within_limits"


class PiledDistribution(MixedDistribution):
    """A two-part model (Cragg 1971): a cell is at a limit with a probability, or else in the numeric block.

    It is the mixed distribution of the split columns, whose last categorical ones are the cells' states.
    """

    name = "piled"

    limits: Floats = np.empty((0, 3))

    @property
    def _piled(self) -> Ints:
        return self.limits[:, COLUMN].astype(np.int64)

    def split_names(self, features: Any) -> list[Any]:
        return [*features, *(features[j] for j in self._piled)]

    def _limit_moments(self, variables: Mapping[str, Any]) -> list[Any]:
        """By component and column: the chance of a limit, and the sums of it x the limit and its square."""
        base = next(part for part in self.parts if part.name == "categorical").base  # type: ignore[attr-defined]
        lines = base.columns - (base.n_features - len(self.limits))
        (at,) = np.nonzero((lines >= 0) & (base.levels > 0))
        values, columns = self.limits[lines[at], base.levels[at].astype(np.int64)], self._piled[lines[at]]
        chances = variables["categorical_probabilities"][..., at]
        return [(chances * values**power) @ np.eye(self.n_features)[columns] for power in range(3)]

    def split_data(self, data: Data) -> Data:
        table = split_table(self.limits, data.table)
        return Data(table, rows_for(self, table, data.rows.weights, noise=True))

    def bind(self, data: Data) -> Any:
        limits = find_limits(data.sample, data.table.kinds or ())
        split = MixedDistribution().bind(self.replace(limits=limits).split_data(data))
        own = {"limits": limits, "n_features": data.rows.values.shape[1]}
        return self.replace(**vars(split) | own) if len(limits) else split

    def split(self, variables: Mapping[str, Any]) -> list[Variables]:
        # The states' own means are never used, so any column's can stand in their place.
        return super().split(
            {**variables, "means": variables[_WITHIN][..., self.split_names(range(self.n_features))]}
        )

    def whole(self, variables: list[Variables], join: Callable[..., Any] = np.concatenate) -> Variables:
        found = super().whole(variables, join)
        within, (chances, sums, _) = found["means"][..., : self.n_features], self._limit_moments(found)
        return found | {"means": (1 - chances) * within + sums, _WITHIN: within}

    def models(self, model: Any) -> list[Any]:
        return super().models(model.split if isinstance(model, AtLimits) else model)

    def arrays(self, model: Any, parameters: Floats) -> list[Floats]:
        return super().arrays(model.split if isinstance(model, AtLimits) else model, parameters)

    def paired(self, models: list[Any]) -> AtLimits:
        return AtLimits(models[0].mixing, super().paired(models).allowing_missing(), self.limits)

    def describe(self, family: str) -> str:
        return f"{super().describe(family)}, piled at limits,"

    def dims(self, family: str) -> Dims:
        return super().dims(family) | {_WITHIN: ("feature",)}

    def coords(self, family: str, features: list[str]) -> dict[str, Any]:
        return super().coords(family, self.split_names(features)) | {"feature": features}

    def notes(self, variables: Variables, names: list[str]) -> tuple[str, bool]:
        return super().notes(variables, self.split_names(names))

    def tables(self, variables: Variables, names: list[str]) -> dict[str, tuple[list[str], Floats]]:
        marked = [f"{name} within limits" if j in self._piled else name for j, name in enumerate(names)]
        return super().tables(variables, marked + self.split_names(names)[len(names) :])

    def noise_limits(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        low, high = super().noise_limits(np.array(self.split_names(low)), np.array(self.split_names(high)))
        return low[: self.n_features], high[: self.n_features]

    def _overall(self, variables: Variables, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """The moments of the columns, from those of the split ones."""
        (chances, sums, squares), means = self._limit_moments(variables), means[..., : self.n_features]
        # About the mean within the limits, so that the other columns lose no digits.
        shift = sums - chances * means
        spread = squares - 2 * sums * means + chances * means**2 - shift**2
        return means + shift, (1 - chances) * variances[..., : self.n_features] + spread.clip(0)

    def moments(self, variables: Variables) -> tuple[Floats, Floats]:
        means, variances = self._overall(variables, variables[_WITHIN], super().moments(variables)[1][:, 0])
        return means, variances[:, None]

    def cell_moments(self, variables: Variables, X: Floats) -> Iterator[tuple[Floats, Floats]]:
        for k, moments in enumerate(super().cell_moments(variables, split_piles(self.limits, X))):
            yield self._overall({name: values[k] for name, values in variables.items()}, *moments)

    def marginal_log_density(self, variables: Variables, columns: list[int], points: Floats) -> Floats:
        rows = np.full((len(points), self.n_features), np.nan)
        rows[:, columns] = points
        rows, found = split_piles(self.limits, rows), np.empty((len(points), len(variables["means"])))
        patterns, which = np.unique(~np.isnan(rows), axis=0, return_inverse=True)
        for index, seen in enumerate(patterns):
            shown = np.flatnonzero(seen).tolist()
            found[which == index] = super().marginal_log_density(
                variables, shown, rows[which == index][:, seen]
            )
        return found

    def _joined(self, rows: Any, where: Callable[..., Any]) -> Any:
        """The inverse of `split_piles`, for NumPy or PyTensor."""
        found, d = rows[..., : self.n_features], self.n_features
        for index, (j, *limits) in enumerate(self.limits.tolist()):
            for state, limit in zip((LOW, HIGH), np.nan_to_num(limits), strict=True):
                at_limit = abs(rows[..., d + index, None] - state) < 0.5
                found = where(at_limit & (np.arange(d) == j), limit, found)
        return found

    def sample(self, variables: Variables, size: int, random: np.random.Generator) -> Floats:
        return self._joined(super().sample(variables, size, random), np.where)

    def random_graph(self, labels: Any, components: dict[str, Any]) -> Any:
        import pytensor.tensor as pt

        return self._joined(super().random_graph(labels, components), pt.where)

    def state(self) -> dict[str, tuple[str, Any]]:
        kinds = "split_feature", super().state()["feature_kinds"][1]
        return super().state() | {"feature_kinds": kinds, "limits": ("pile limit_field", self.limits)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        limits, d = np.array(state["limits"], float), state["means"].shape[1]
        fitting = limits.shape[1:] == (3,) and len(state["feature_kinds"]) == d + len(limits)
        if not (fitting and np.isin(limits[:, COLUMN], np.arange(d)).all()):
            raise ValueError("its limits do not match its features")
        split = super().from_state({**state, "means": np.pad(state["means"], [(0, 0), (0, len(limits))])})
        return split.replace(limits=limits, n_features=d)
