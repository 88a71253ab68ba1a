"""The `Distribution` of a table with columns of several kinds."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from bayesmix.data.kinds import DISCRETE, LEFT_OUT, WITH_LEVELS, Kind, Kinds
from bayesmix.data.piles import split_kinds
from bayesmix.data.table import Table
from bayesmix.distributions.base import (
    Clusters,
    Data,
    Dims,
    Distribution,
    FirstFit,
    Variables,
    distribution_class,
)
from bayesmix.distributions.discrete import Discrete
from bayesmix.distributions.mixed.names import prefixed
from bayesmix.distributions.specification import Specification, mixed_moments, rows_for
from bayesmix.fitting.model import Mixing, clusters_of
from bayesmix.fitting.pair import Pair, joined, part_of
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.messages import Field, Message

# The kinds that can stand side by side, in the order of the parts. Only the first part may have families.
_CORRELATED = "gaussian", "censored", "student"
KINDS = *_CORRELATED, "beta", *DISCRETE


def distribution_for(kinds: Kinds) -> Distribution:
    """The distribution of columns of these kinds, which is a plain one if they are all alike."""
    names = {kind.name for kind in kinds} - set(LEFT_OUT)
    if not names:
        remedy = "Give the kind of one that should count, as in distribution={'name': 'categorical'}."
        raise ValueError(Message(Field("X"), f" has no column of measurements or categories. {remedy}"))
    names -= {"gaussian"} if "censored" in names else set()  # They are one block.
    alone = [distribution_class(name) for name in sorted(names)]
    if len(alone) == 1:
        return alone[0]()
    if others := sorted(names - {*KINDS, "piled"}):
        raise ValueError(f"{others[0]!r} columns cannot stand beside others. Choose from {', '.join(KINDS)}.")
    if len(names & set(_CORRELATED)) > 1:
        raise ValueError(
            "The numeric columns are one block, which is 'gaussian' or 'student'. Name them all."
        )
    return distribution_class("piled" if "piled" in names else "mixed")()


def _places(table: Table) -> dict[str, list[int]]:
    kinds = split_kinds(np.empty((0, 3)), table.kinds or ())  # A piled column is in the numeric block.
    if Kind("censored") in kinds:
        kinds = tuple(Kind("censored") if kind.name == "gaussian" else kind for kind in kinds)
    found = {name: [j for j, kind in enumerate(kinds) if kind.name == name] for name in KINDS}
    return {name: places for name, places in found.items() if places}


def _data(part: Distribution, data: Data, columns: Any) -> Data:
    table = data.table.select(list(columns))
    return Data(table, rows_for(part, table, data.rows.weights, noise=True))


def _own(part: Distribution, named: Mapping[str, Any]) -> dict[str, Any]:
    """The entries that `prefixed` gave to a part, under its own names."""
    prefix = f"{part.name}_"
    return {name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)}


class MixedDistribution(Distribution):
    """One part for each kind of column. Within a component the parts are independent.

    `means` covers every column. The other variables are the parts', with the kind before their names and
    those of their axes, as in `gaussian_covariances`. The fields of the prior, a dict, are named likewise.
    """

    name = "mixed"
    priors: ClassVar = {"mixed": dict}

    parts: list[Distribution]
    owners: Ints  # The part that describes each column.

    def each(self) -> Iterator[tuple[Distribution, Ints]]:
        """Yield each part with its columns."""
        return ((part, np.flatnonzero(self.owners == index)) for index, part in enumerate(self.parts))

    def family_of(self, part: Distribution, family: str) -> str:
        return family if part is self.parts[0] else part.name

    def in_order(self, arrays: Any, join: Callable[..., Any] = np.concatenate) -> Any:
        """Join arrays along their last axis, which runs over each part's columns."""
        return join(list(arrays), axis=-1)[..., self.owners.argsort(kind="stable").argsort()]

    def split(self, variables: Mapping[str, Any]) -> list[Variables]:
        """Return each part's variables."""
        return [{"means": variables["means"][..., own], **_own(part, variables)} for part, own in self.each()]

    def whole(self, variables: list[Variables], join: Callable[..., Any] = np.concatenate) -> Variables:
        """Return the inverse of `split`."""
        pairs = zip(self.parts, variables, strict=True)
        rest = {prefixed(part, name): own[name] for part, own in pairs for name in own if name != "means"}
        return {"means": self.in_order((own["means"] for own in variables), join), **rest}

    def models(self, model: Any) -> list[Any]:
        """Return each part's model. A pair's second model holds all the later parts."""
        return [model.first.model, *self.models(model.second.model)] if isinstance(model, Pair) else [model]

    def arrays(self, model: Any, parameters: Floats) -> list[Floats]:
        """Return each part's parameters."""
        if not isinstance(model, Pair):
            return [parameters]
        first, rest = (part_of(parameters, part.parameters) for part in model.parts)
        return [first, *self.arrays(model.second.model, rest)]

    def paired(self, models: list[Any]) -> Any:
        """Return the inverse of `models`."""
        model = models[-1]
        for index in reversed(range(len(models) - 1)):
            model = Pair.of(models[index], model, self.owners[self.owners >= index] == index)
        return model

    def _each_model(self, model: Any, parameters: Floats) -> Iterator[tuple[Any, Any, Floats]]:
        return zip(self.parts, self.models(model), self.arrays(model, parameters), strict=True)

    # The data.

    def split_names(self, features: Any) -> list[Any]:
        """Return the names of the columns that the parts describe."""
        return list(features)

    def split_data(self, data: Data) -> Data:
        """Return the columns that the parts describe."""
        return data

    def check(self, table: Table) -> None:
        columns = table.columns or tuple(range(table.values.shape[1]))
        for name, places in _places(table).items():
            distribution_class(name)().check(replace(table, columns=columns).select(places))

    def redundant_columns(self, data: Data) -> dict[int, tuple[int, ...]]:
        found = {}
        for name, places in _places(data.table).items():
            part = distribution_class(name)()
            for j, sources in part.redundant_columns(_data(part, data, places)).items():
                found[places[j]] = tuple(places[i] for i in sources)
        return dict(sorted(found.items()))

    def bind(self, data: Data) -> Any:
        parts, owners = list[Distribution](), np.zeros(data.rows.values.shape[1], np.int64)
        for name, places in _places(data.table).items():
            owners[places], part = len(parts), distribution_class(name)()
            parts.append(part.bind(_data(part, data, places)))
        return (
            parts[0] if len(parts) == 1 else self.replace(parts=parts, owners=owners, n_features=len(owners))
        )

    def fallbacks(self, data: Data) -> Iterator[Self]:
        first, columns = next(self.each())
        return (
            self.replace(parts=[safer, *self.parts[1:]])
            for safer in first.fallbacks(_data(first, self.split_data(data), columns))
        )

    def advice(self, data: Data) -> str:
        first, columns = next(self.each())
        return first.advice(_data(first, self.split_data(data), columns))

    def notes(self, variables: Variables, names: list[str]) -> tuple[str, bool]:
        found = [
            part.notes(own | {"weights": variables["weights"]}, [names[j] for j in columns])
            for (part, columns), own in zip(self.each(), self.split(variables), strict=True)
        ]
        return " ".join(note for note, _ in found if note), any(suspect for _, suspect in found)

    def noise_limits(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        limits = self.in_order(np.array(part.noise_limits(low[own], high[own])) for part, own in self.each())
        return limits[0], limits[1]

    # The candidates.

    def families(self, wanted: Any = None) -> tuple[str, ...]:
        if self.parts[0].name in _CORRELATED:
            return self.parts[0].families(wanted)
        return super().families(wanted)

    def pilot_families(self) -> tuple[str, ...]:
        return self.parts[0].pilot_families() if self.parts[0].name in _CORRELATED else self.families()

    def contains(self, family: str, other: str) -> bool:
        return self.parts[0].contains(family, other)

    def learns_from(self, family: str, other: str) -> bool:
        return self.parts[0].learns_from(family, other)

    def n_parameters(self, family: str, n_components: int) -> int:
        return sum(part.n_parameters(self.family_of(part, family), n_components) for part in self.parts)

    def obstacle(self, family: str, n_components: int, n_rows: float, has_prior: bool) -> str | None:
        found = (
            part.obstacle(self.family_of(part, family), n_components, n_rows, has_prior)
            for part in self.parts
        )
        return next(filter(None, found), None)

    def describe(self, family: str) -> str:
        names = [f"{part.name} ({family})" if part.name in _CORRELATED else part.name for part in self.parts]
        return f"Mixture of {', '.join(names[:-1])} and {names[-1]} columns"

    def model(self, family: str, n_components: int, prior: Any, mixing: Mixing) -> Any:
        return self.paired(
            [
                part.model(self.family_of(part, family), n_components, self.prior_of(part, prior), mixing)
                for part in self.parts
            ]
        )

    # The variables.

    def dims(self, family: str) -> Dims:
        dims: Dims = {"means": ("feature",)}
        for part in self.parts:
            for name, axes in part.dims(self.family_of(part, family)).items():
                if name != "means":
                    dims[prefixed(part, name)] = tuple(prefixed(part, axis) for axis in axes)
        return dims

    def coords(self, family: str, features: list[str]) -> dict[str, Any]:
        coords = {"feature": features}
        for part, columns in self.each():
            own = part.coords(self.family_of(part, family), [features[j] for j in columns])
            coords |= {prefixed(part, axis): labels for axis, labels in own.items()}
        return coords

    def unpack(self, model: Any, parameters: Floats) -> Variables:
        return self.whole(
            [part.unpack(own, array) for part, own, array in self._each_model(model, parameters)]
        )

    def pack(self, model: Any, variables: Variables) -> Floats:
        each = zip(self.parts, self.models(model), self.split(variables), strict=True)
        return _nested([part.pack(own, values) for part, own, values in each])

    def properties(self, variables: Variables) -> dict[str, Callable[[], Any]]:
        each = zip(self.parts, self.split(variables), strict=True)
        return {
            prefixed(part, name): make for part, own in each for name, make in part.properties(own).items()
        }

    def moments(self, variables: Variables) -> tuple[Floats, Floats]:
        spreads = (part.moments(own)[1] for part, own in zip(self.parts, self.split(variables), strict=True))
        variances = (own[:, 0] if own.shape[1] == 1 else own.diagonal(0, 1, 2) for own in spreads)
        return variables["means"], self.in_order(variances)[:, None]

    def marginal_log_density(self, variables: Variables, columns: list[int], points: Floats) -> Floats:
        found = np.zeros((len(points), len(variables["means"])))
        for (part, places), own in zip(self.each(), self.split(variables), strict=True):
            if (shown := np.isin(columns, places)).any():
                within = np.searchsorted(places, np.array(columns)[shown]).tolist()
                found += part.marginal_log_density(own, within, points[:, shown])
        return found

    def cell_moments(self, variables: Variables, X: Floats) -> Iterator[tuple[Floats, Floats]]:
        each = zip(self.each(), self.split(variables), strict=True)
        for found in zip(
            *(_imputed_in_each(part, own, X[:, columns]) for (part, columns), own in each), strict=True
        ):
            means, spreads = self.in_order(found)
            yield means, spreads**2

    def missing_moments(self, model: Any, parameters: Floats, rows: Rows) -> tuple[Floats, Floats]:
        variables = self.unpack(model, parameters[: clusters_of(model, parameters)])
        membership = rows.classify(model, parameters, "membership").membership
        means, variances = mixed_moments(
            membership, self.cell_moments(variables, rows.values), model.mixing.box
        )
        for (part, columns), own in zip(self.each(), self.split(variables), strict=True):
            if isinstance(part, Discrete) and part.name in WITH_LEVELS:
                real = columns[columns < self.n_features]
                means[:, real], variances[:, real] = np.array(part.likeliest(own, membership))[
                    ..., : len(real)
                ]
        return means, variances

    def sample(self, variables: Variables, size: int, random: np.random.Generator) -> Floats:
        return self.in_order(
            part.sample(own, size, random)
            for part, own in zip(self.parts, self.split(variables), strict=True)
        )

    def tables(self, variables: Variables, names: list[str]) -> dict[str, tuple[list[str], Floats]]:
        found: dict[str, tuple[list[str], Floats]] = {}
        for (part, columns), own in zip(self.each(), self.split(variables), strict=True):
            for title, (labels, values) in part.tables(own, [names[j] for j in columns]).items():
                before = found.get(title, ([], values[:, :0]))
                found[title] = [*before[0], *labels], np.hstack([before[1], values])
        return found

    # The prior and the posterior.

    def prior_of(self, part: Distribution, prior: Mapping[str, Any] | None) -> Any:
        """Return a part's prior, in the class that the part takes."""
        if prior is None:
            return None
        own = _own(part, prior) | {name: prior[name] for name in ("concentration",) if name in prior}
        kind: Any = next(iter(part.priors.values()), None)
        if kind and (unknown := sorted(set(own) - {field.name for field in fields(kind)})):
            raise ValueError(f"The prior of the {part.name} columns has no {unknown[0]!r}.")
        return (kind or dict)(**own)

    def prior_rule(self, given: Any, data: Data, first_fit: FirstFit) -> Callable[[str, int], Any]:
        prefixes = tuple(f"{part.name}_" for part in self.parts)
        if unknown := [name for name in given if name != "concentration" and not name.startswith(prefixes)]:
            raise ValueError(
                f"The prior has no {unknown[0]!r}. Give 'concentration' or names that begin {prefixes}."
            )

        def rule_of(index: int, part: Distribution, columns: Ints) -> Callable[[str, int], Any]:
            def own_fit(most: int | None) -> Clusters | None:
                found = first_fit(most)
                return found and Clusters(found.counts, self.split(found.variables)[index])

            own = part.checked_prior(self.prior_of(part, given), list(range(len(columns))), len(columns))
            return part.prior_rule(own, _data(part, self.split_data(data), columns), own_fit)

        rules = [rule_of(index, *pair) for index, pair in enumerate(self.each())]

        @cache
        def rule(family: str, k: int) -> dict[str, Any]:
            found, concentrations = dict[str, Any](), []
            for part, own_rule in zip(self.parts, rules, strict=True):
                prior = own_rule(self.family_of(part, family), k)
                own = dict(prior if isinstance(prior, Mapping) else vars(prior))
                concentrations.append(own.pop("concentration"))
                found |= {prefixed(part, name): value for name, value in own.items()}
            return {"concentration": min(concentrations), **found}

        return rule

    def sampler(self, specification: Any, start: Floats, data: Data) -> tuple[Any, Floats, None]:
        models, starts = [], []
        for (part, columns), array in zip(self.each(), self.arrays(specification.model, start), strict=True):
            own = replace(
                specification,
                distribution=part,
                family=self.family_of(part, specification.family),
                prior=self.prior_of(part, specification.prior),
            )
            model, begun, _ = part.sampler(own, array, _data(part, self.split_data(data), columns))
            models.append(model)
            starts.append(begun)
        return self.paired(models), _nested(starts), None

    def derived(self, model: Any, start: Floats, variables: Variables) -> dict[str, tuple[Any, Floats]]:
        found = {}
        for (part, own, array), values in zip(
            self._each_model(model, start), self.split(variables), strict=True
        ):
            more = part.derived(own, array, values)
            if part.name not in DISCRETE:  # Its means are free variables of the PyMC model.
                more["means"] = dict.fromkeys(("component", "feature")), values["means"]
            for name, (dims, draws) in more.items():
                found[prefixed(part, name)] = {prefixed(part, axis): dims[axis] for axis in dims}, draws
        return found

    def declare_components(self, model: Any, prior: Any, start: Floats, counts: Floats) -> dict[str, Any]:
        from bayesmix.distributions.mixed.pymc import declare_components

        return declare_components(self, model, prior, start, counts)

    def free_graph(self, model: Any, components: dict[str, Any]) -> Any:
        from bayesmix.distributions.mixed.pymc import free_graph

        return free_graph(self, model, components)

    def random_graph(self, labels: Any, components: dict[str, Any]) -> Any:
        import pytensor.tensor as pt

        each = zip(self.parts, self.split(components), strict=True)
        return self.in_order(
            (part.random_graph(labels, own).astype("float64") for part, own in each), pt.concatenate
        )

    def declare_rows(self, model: Any, weights: Any, components: dict[str, Any], **rows: Any) -> None:
        from bayesmix.graphs.rows import compiled_rows

        compiled_rows(self, model, weights, components, **rows)

    # Saving.

    def state(self) -> dict[str, tuple[str, Any]]:
        state: dict[str, tuple[str, Any]] = {
            "feature_kinds": ("feature", [self.parts[i].name for i in self.owners])
        }
        for part in self.parts:
            for name, (dims, value) in part.state().items():
                state[prefixed(part, name)] = " ".join(prefixed(part, axis) for axis in dims.split()), value
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        kinds = [str(name) for name in state["feature_kinds"]]
        names = sorted(set(kinds), key=KINDS.index)
        owners, parts = np.array([names.index(name) for name in kinds]), []
        for index, kind in enumerate(map(distribution_class, names)):
            shared = {name: state[name] for name in ("weights", "total_weight") if name in state}
            parts.append(
                kind.from_state(shared | {"means": state["means"][:, owners == index]} | _own(kind(), state))
            )
        if len(parts) < 2 or [part.n_features for part in parts] != np.bincount(owners).tolist():
            raise ValueError("its parts do not match its features")
        return cls().replace(parts=parts, owners=owners, n_features=len(owners))


def _nested(arrays: list[Floats]) -> Floats:
    return joined(arrays[0], _nested(arrays[1:])) if len(arrays) > 1 else arrays[0]


def _imputed_in_each(part: Distribution, variables: Variables, X: Floats) -> Iterator[Floats]:
    """For each component alone, the cells' means and standard deviations given the part's other cells."""
    family = next(name for name in part.families()[::-1] if part.dims(name).keys() == variables.keys())
    alone, table = Specification(part, family, 1), Table(X)
    for k in range(len(variables["means"])):
        own = {name: values[k : k + 1] for name, values in variables.items()}
        yield np.array(alone.impute(alone.pack(own | {"weights": np.ones(1)}), table))
