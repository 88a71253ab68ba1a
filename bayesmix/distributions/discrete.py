"""What the distributions of categorical, ordinal and count columns have in common."""

import numbers
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from bayesmix.data.columns import column_ranges
from bayesmix.data.kinds import MAX_LEVELS, level_name
from bayesmix.data.parts import each_part
from bayesmix.distributions.base import Data, Dims, Distribution, Variables
from bayesmix.fitting.levels.kernels import LOG, OWN, TALLY
from bayesmix.fitting.levels.model import Levels
from bayesmix.fitting.model import Mixing, clusters_of
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints

PRIOR_ROWS = 2.0


class Discrete(Distribution):
    """Independent columns, each with a list of levels. By default the variables are their probabilities.

    The prior adds pseudo-observations to each component, which are spread as `prior_shares` says.
    """

    variable_dims: ClassVar[Dims] = {"means": ("feature",), "probabilities": ("level",)}
    model_class: ClassVar[type[Levels]]

    base: Levels  # The model by maximum likelihood.
    level_names: list[str]

    def redundant_columns(self, data: Data) -> dict[int, tuple[int, ...]]:
        low, high = column_ranges(data.rows.values, data.rows.weights)
        return dict.fromkeys(np.flatnonzero(~(low < high)).tolist(), ())

    def levels_of(self, data: Data) -> list[Floats]:
        """Return each column's levels, rising."""
        parts = each_part(_distinct, data.rows.values, data.rows.weights)
        found = [np.unique(np.concatenate(column)) for column in zip(*parts, strict=True)]
        for name, levels in zip(data.table.names, found, strict=True):
            if len(levels) > MAX_LEVELS:
                raise ValueError(
                    f"Column {name!r} has over {MAX_LEVELS:,} levels, too many to be {self.name}. "
                    "Group them, or give it another kind."
                )
        return found

    def bind(self, data: Data) -> Self:
        columns, rows, kinds = self.levels_of(data), data.rows, data.table.kinds
        levels, starts = np.concatenate(columns), np.cumsum([0, *map(len, columns)])
        model = self.model_class(Mixing(), rows.total, levels, starts, 0 * levels, 0 * levels)
        tallies = rows.statistics_from_labels(model, None, 1)[0, TALLY]
        names = [level_name(kinds and kinds[j], level) for j, own in enumerate(columns) for level in own]
        base = model._replace(shares=tallies / model.by_column(tallies)[model.columns])
        return self.replace(n_features=len(columns), base=base, level_names=names)

    def noise_limits(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The noise gives all levels the same probability."""
        halves = np.diff(self.base.starts) / 2
        return (low + high) / 2 - halves, (low + high) / 2 + halves

    def prior_shares(self) -> Floats:
        """Return each level's pseudo-observations for one of the prior's rows."""
        return (self.base.shares + 1 / np.diff(self.base.starts)[self.base.columns]) / 2

    def model(self, family: str, n_components: int, prior: Any, mixing: Mixing) -> Levels:
        rows = 0.0 if prior is None else float(prior["rows"])
        return self.base._replace(mixing=mixing, prior_tallies=rows * self.prior_shares())

    def coords(self, family: str, features: list[str]) -> dict[str, Any]:
        levels = zip(self.base.columns.tolist(), self.level_names, strict=True)
        return {"feature": features, "level": [f"{features[j]}={name}" for j, name in levels]}

    def unpack(self, model: Levels, parameters: Floats) -> Variables:
        probabilities = parameters[..., OWN, :]
        return {"means": model.by_column(probabilities * model.levels), "probabilities": probabilities}

    def pack(self, model: Levels, variables: Variables) -> Floats:
        probabilities = variables["probabilities"]
        parameters = model.new_parameters(*probabilities.shape[:-1])
        with np.errstate(divide="ignore", invalid="ignore"):
            parameters[..., OWN, :], parameters[..., LOG, :] = probabilities, np.log(probabilities)
        return parameters

    def moments(self, variables: Variables) -> tuple[Floats, Floats]:
        base = self.base
        means = base.by_column(variables["probabilities"] * base.levels)
        squares = variables["probabilities"] * (base.levels - means[:, base.columns]) ** 2
        return means, base.by_column(squares)[:, None] + 1e-12

    def _stretches(self) -> list[slice]:
        return list(map(slice, self.base.starts[:-1], self.base.starts[1:]))

    def marginal_log_density(self, variables: Variables, columns: list[int], points: Floats) -> Floats:
        found, stretches = np.zeros((len(points), len(variables["means"]))), self._stretches()
        for j, cells in zip(columns, points.T, strict=True):
            nearest = np.abs(cells[:, None] - self.base.levels[stretches[j]]).argmin(axis=1)
            found += np.log(variables["probabilities"][:, stretches[j]]).T[nearest]
        return found

    def missing_moments(self, model: Any, parameters: Floats, rows: Rows) -> tuple[Floats, Floats] | None:
        variables = self.unpack(model, parameters[: clusters_of(model, parameters)])
        return self.likeliest(variables, rows.classify(model, parameters, "membership").membership)

    def likeliest(self, variables: Variables, membership: Floats) -> tuple[Floats, Floats]:
        """Return the likeliest level of each cell given its row's membership, and its mean squared error."""
        k, found = len(variables["means"]), np.empty((2, len(membership), self.n_features))
        for j, stretch in enumerate(self._stretches()):
            levels = self.base.levels[stretch]
            chances = membership[:, :k] @ variables["probabilities"][:, stretch]
            chances += membership[:, k:].sum(axis=1, keepdims=True) / len(levels)
            found[0, :, j] = likeliest = levels[chances.argmax(axis=1)]
            found[1, :, j] = (chances * (levels - likeliest[:, None]) ** 2).sum(axis=1)
        return found[0], found[1]

    def sample(self, variables: Variables, size: int, random: np.random.Generator) -> Floats:
        levels, chances = self.base.levels, variables["probabilities"]
        return np.column_stack(
            [random.choice(levels[own], size, p=chances[own]) for own in self._stretches()]
        )

    def checked_prior(self, given: Any, used: list[int], n_columns: int) -> Any:
        prior = super().checked_prior(given, used, n_columns)
        for name, value in prior.items():
            if not (isinstance(value, numbers.Real) and 0 < float(value) < np.inf):
                raise ValueError(f"The prior's {name!r} must be a positive number, not {value!r}.")
        return prior

    def default_prior(self, counts: Floats, variables: Variables) -> dict[str, Any]:
        return {"rows": PRIOR_ROWS}

    # The PyMC model has one free vector, the *point*, in which the pseudo-observations are the whole prior
    # or most of it.

    def point_of(self, variables: Variables) -> Floats:
        """Return the point, (..., coordinates), of variables with any leading axes."""
        raise self._lacks("point_of")

    def logits_of(self, point: Any, n_components: int) -> Any:
        """Return a tensor of each level's log probability, (K, levels), less any constant for its column."""
        raise self._lacks("logits_of")

    def tensors_of(self, point: Any, n_components: int) -> dict[str, Any]:
        """Return the variables as tensors."""
        from bayesmix.graphs.levels import normalized

        return normalized(self.base, self.logits_of(point, n_components))

    def log_measure(self, point: Any) -> Any:
        """Return the part of the point's log prior density that is not pseudo-observations."""
        return 0.0

    def free_graph(self, model: Any, components: dict[str, Any]) -> Any:
        import pytensor.tensor as pt

        return pt.stack([pt.log(components["probabilities"]), components["probabilities"]], axis=1)

    def random_graph(self, labels: Any, components: dict[str, Any]) -> Any:
        from bayesmix.graphs.levels import random_levels

        return random_levels(self.base, labels, components["probabilities"])

    def derived(self, model: Any, start: Floats, variables: Variables) -> dict[str, tuple[Any, Floats]]:
        point = self.point_of(variables)
        return {f"{self.name}_parameters": ({f"{self.name}_parameter": np.arange(point.shape[-1])}, point)}

    def declare_components(self, model: Any, prior: Any, start: Floats, counts: Floats) -> dict[str, Any]:
        from bayesmix.graphs.levels import declare_levels

        return declare_levels(self, model, start, counts)

    def declare_rows(self, model: Any, weights: Any, components: dict[str, Any], **rows: Any) -> None:
        from bayesmix.graphs.rows import compiled_rows

        compiled_rows(self, model, weights, components, **rows)

    def state(self) -> dict[str, tuple[str, Any]]:
        return {
            "levels": ("level", self.base.levels),
            "level_names": ("level", self.level_names),
            "level_shares": ("level", self.base.shares),
            "n_levels": ("feature", np.diff(self.base.starts)),
            "level_rows": ("", self.base.n_rows),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        levels, shares = (np.array(state[name], float) for name in ("levels", "level_shares"))
        starts = np.cumsum([0, *state["n_levels"]], dtype=np.int64)
        base = cls.model_class(Mixing(), float(state["level_rows"]), levels, starts, shares, 0 * shares)
        if not (levels.shape == shares.shape == (starts[-1],) and cls.are_levels(levels, starts)):
            raise ValueError("its levels do not match its features")
        return cls().replace(
            n_features=base.n_features, base=base, level_names=[*map(str, state["level_names"])]
        )

    @staticmethod
    def are_levels(levels: Floats, starts: Ints) -> bool:
        """Return whether the kernels can take these levels, which come from a file."""
        return bool((np.diff(starts) > 0).all())

    def tables(self, variables: Variables, names: list[str]) -> dict[str, tuple[list[str], Floats]]:
        return {
            "Probabilities of levels": (self.coords("", names)["level"], variables["probabilities"].round(3))
        }


def _distinct(values: Floats, weights: Floats) -> list[Floats]:
    """Each column's observed values in the rows that count, up to one more than the limit."""
    return [np.unique(column[(column == column) & (weights > 0)])[: MAX_LEVELS + 1] for column in values.T]
