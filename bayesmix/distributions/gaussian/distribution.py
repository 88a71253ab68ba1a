"""The Gaussian `Distribution`, in 14 covariance families."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from bayesmix.data.columns import column_ranges, redundant_columns
from bayesmix.data.parts import in_memory
from bayesmix.data.ties import COLUMN, LEAST_VARIANCE, NO_INTERVALS, SPREAD, Ties, find_ties, ties_note
from bayesmix.distributions.base import Data, Dims, Distribution, FirstFit, Variables
from bayesmix.distributions.gaussian import prior as priors
from bayesmix.distributions.gaussian.coordinates import Coordinates
from bayesmix.distributions.gaussian.family import EQUAL, Family, resolve_families
from bayesmix.distributions.gaussian.imputation import missing_moments
from bayesmix.distributions.gaussian.layout import (
    COVARIANCE,
    MEAN,
    SCATTER,
    as_square,
    as_stored,
    diagonals,
    stored_matrices,
)
from bayesmix.distributions.gaussian.model import Gaussian, plain_model
from bayesmix.distributions.gaussian.prior import FraleyRaftery, Prior
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.fitting.model import COUNT, Mixing
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.messages import Field, Message

# The d x d matrices of a search stay within a few gigabytes up to here.
MAX_FULL_FEATURES = 500
# A diagonal family's draws come as whole matrices too, while those take no more than this.
COVARIANCES_BYTES = 256 * 2**20


class GaussianDistribution(Distribution):
    """Gaussian components. Diagonal families have `variances`, and the others `covariances`."""

    name = "gaussian"
    priors: ClassVar = {"gaussian": Prior, "fraley-raftery": FraleyRaftery}

    n_rows: float
    centre: Floats  # Each feature's mean.
    scales: Floats  # Its standard deviation.
    floors: Floats  # The variance under which a component rests on values that are taken as exact.
    intervals: Floats

    @classmethod
    def around(cls, weights: Floats, variables: Variables) -> Self:
        """The distribution of a mixture that is known, and so has no data to take its scales from."""
        means, centre = variables["means"], weights @ variables["means"]
        scales = np.sqrt(weights @ (diagonals(stored(variables)) + (means - centre) ** 2))
        own = {"centre": centre, "scales": scales, "floors": 0 * scales, "intervals": NO_INTERVALS}
        return cls().replace(n_features=len(centre), n_rows=1.0, **own)

    def redundant_columns(self, data: Data) -> dict[int, tuple[int, ...]]:
        return redundant_columns(data.rows.values, data.rows.weights, data.sample)

    def bind(self, data: Data) -> Self:
        centre, (variances,) = overall_moments(data, full=False)
        if variances.min() < 1e-280:
            name = data.table.names[variances.argmin()]
            raise ValueError(f"Column {name!r} varies by less than 1e-140. Rescale it.")
        bound = super().bind(data).replace(n_rows=data.rows.total, centre=centre, scales=np.sqrt(variances))
        return bound.with_ties(find_ties(data.sample))

    def with_ties(self, ties: Ties) -> Self:
        floors = LEAST_VARIANCE * ties.steps**2
        # A pile's interval is at least one step wide, and the floor must leave it room.
        floors[ties.intervals[:, COLUMN].astype(np.int64)] /= 4
        rounding = (1e3 * np.spacing(np.abs(self.centre) + self.scales)) ** 2
        floors = np.minimum(np.maximum(floors, rounding), self.scales**2 / 4)
        return self.replace(floors=floors, intervals=ties.intervals)

    def fallbacks(self, data: Data) -> Iterator[Self]:
        ties = find_ties(data.sample, every_column=True)
        yield self.with_ties(ties._replace(steps=0 * ties.steps))

    def advice(self, data: Data) -> str:
        table, rows = data.table, data.rows
        if in_memory(rows.values):
            shares = rows.weights[:, None] * ((rows.values - self.centre) / self.scales) ** 2 / rows.total
            row, column = divmod(int(np.nanargmax(shares)), shares.shape[1])
            if shares[row, column] >= 0.9:  # One cell holds nearly all of its column's variance.
                return (
                    f"The value {rows.values[row, column]:.10g} at {table.place(row, column)} lies far from "
                    "the rest. Correct it, or set it to NaN if it stands for a missing value."
                )
        return "Try fewer components, a simpler family such as 'EII', or leaving out nearly constant columns."

    def notes(self, variables: Variables, names: list[str]) -> tuple[str, bool]:
        if not len(self.intervals):
            return "", False
        note, columns = ties_note(self.intervals, names), self.intervals[:, COLUMN].astype(np.int64)
        held = (diagonals(self.moments(variables)[1])[:, columns] < 2 * self.intervals[:, SPREAD]).any(axis=0)
        if len(variables["weights"]) == 1 or not held.any():
            return note, False
        listed = ", ".join(repr(names[j]) for j in np.unique(columns[held])[:10])
        remedy = "If it is not, leave such columns out."
        return f"{note} A component rests on the ties in {listed}, and may be no group. {remedy}", True

    def families(self, wanted: Any = None) -> tuple[str, ...]:
        return resolve_families(wanted, self.n_features)

    def pilot_families(self) -> tuple[str, ...]:
        return self.families(("VII", "EEI", "VVI", "EEE", "VVV"))

    def contains(self, family: str, other: str) -> bool:
        return family != other and Family.named(family).contains(Family.named(other))

    def learns_from(self, family: str, other: str) -> bool:
        # A start that depends on the columns' units would make a scale-free family depend on them.
        return Family.named(other).scale_free or not Family.named(family).scale_free

    def n_parameters(self, family: str, n_components: int) -> int:
        return n_components * self.n_features + Family.named(family).n_parameters(
            n_components, self.n_features
        )

    def obstacle(self, family: str, n_components: int, n_rows: float, has_prior: bool) -> str | None:
        parts, d = Family.named(family), self.n_features
        if not parts.diagonal and d > MAX_FULL_FEATURES:
            return f"full covariances are limited to {MAX_FULL_FEATURES} features"
        shared = n_components + (d if parts.orientation == EQUAL else 1)
        needed = max(n_components * parts.rows_per_component(d), shared)
        return (
            f"too few rows: it needs {needed} for {d} feature(s)"
            if n_rows < needed and not has_prior
            else None
        )

    def describe(self, family: str) -> str:
        return f"Gaussian mixture {family} ({Family.named(family).describe(self.n_features)})"

    def model(self, family: str, n_components: int, prior: Any, mixing: Mixing) -> Gaussian:
        parts = Family.named(family)
        model = plain_model(parts, self.n_features)._replace(
            mixing=mixing,
            n_rows=self.n_rows,
            least_count=parts.rows_per_component(self.n_features) - 0.5,
            small_count=2.0 * max(parts.rows_per_component(self.n_features), 2) + 2.5,
            scales=self.scales,
            floors=self.floors,
            intervals=self.intervals,
            prior_mean=self.centre,
        )
        if prior is None:
            return model
        _, count, scatter = priors.pseudo_observations(prior, parts, n_components)
        # For EEI alone, mclust's EM departs from the paper: it leaves the means as they are, and
        # takes the variances' mode with the means integrated out. Its prior is here to reproduce it.
        as_mclust = isinstance(prior, FraleyRaftery) and family == "EEI"
        return model._replace(
            least_count=max(0.5, 1.5 - prior.concentration),
            shrinkage=float(prior.shrinkage),
            prior_count=float(count - as_mclust),
            shrinks_means=not as_mclust,
            prior_mean=np.array(prior.mean),
            prior_scatter=np.array(scatter, order="C"),
        )

    def dims(self, family: str) -> Dims:
        if Family.named(family).diagonal:
            return {"means": ("feature",), "variances": ("feature",)}
        return {"means": ("feature",), "covariances": ("feature", "feature_bis")}

    def unpack(self, model: Gaussian, parameters: Floats) -> Variables:
        matrices = stored_matrices(parameters, COVARIANCE)
        spread = {"variances": matrices[..., 0, :]} if model.family.diagonal else {"covariances": matrices}
        return {"means": parameters[..., MEAN, :], **spread}

    def pack(self, model: Gaussian, variables: Variables) -> Floats:
        parameters = model.new_parameters(*variables["means"].shape[:-1])
        parameters[..., MEAN, :] = variables["means"]
        stored_matrices(parameters, COVARIANCE)[:] = as_stored(stored(variables), model.lines)
        model.complete(parameters.reshape(-1, *parameters.shape[-2:]))
        return parameters

    def properties(self, variables: Variables) -> dict[str, Callable[[], Any]]:
        return {"covariances": lambda: as_square(stored(variables))}

    def moments(self, variables: Variables) -> tuple[Floats, Floats]:
        return variables["means"], stored(variables)

    def marginal_log_density(self, variables: Variables, columns: list[int], points: Floats) -> Floats:
        matrices = stored(variables)[..., columns]
        roots = np.linalg.cholesky(as_square(matrices) if matrices.shape[1] == 1 else matrices[:, columns])
        whitened = np.linalg.solve(roots, (points - variables["means"][:, None, columns]).mT)
        peaks = -np.log(diagonals(roots) * np.sqrt(2 * np.pi)).sum(axis=1)
        return peaks - 0.5 * (whitened**2).sum(axis=1).T

    def missing_moments(self, model: Any, parameters: Floats, rows: Rows) -> tuple[Floats, Floats] | None:
        return None if model.family.diagonal else missing_moments(model, parameters, rows)

    def sample(self, variables: Variables, size: int, random: np.random.Generator) -> Floats:
        noise, matrix = random.standard_normal((size, self.n_features)), stored(variables)
        spread = noise * np.sqrt(matrix) if len(matrix) == 1 else noise @ np.linalg.cholesky(matrix).T
        return variables["means"] + spread

    def checked_prior(self, given: Any, used: list[int], n_columns: int) -> Any:
        if isinstance(given, Prior):
            return given.for_features(used, n_columns)
        if not isinstance(given, str) or given.lower() not in priors.NAMES:
            choices = ", ".join(map(repr, priors.NAMES))
            raise ValueError(Message(Field("prior", given), f" is not known. Choose from {choices}."))
        return Prior() if given.lower() == "auto" else given.lower()

    def prior_rule(self, given: Any, data: Data, first_fit: FirstFit) -> Callable[[str, int], Prior]:
        moments = cache(lambda full: overall_moments(data, full))

        @cache
        def filled(k: int) -> Prior:
            centred = given if given.mean is not None else replace(given, mean=self.centre)
            if not given.needs_clusters:
                return centred
            if (first := first_fit(k)) is None:
                means, covariances = (moment[None] for moment in moments(False))
                return priors.from_clusters(np.ones(1), means, covariances, data.rows.total, centred)
            n_rows = first.counts.sum()
            return priors.from_clusters(
                first.counts / n_rows, *self.moments(first.variables), n_rows, centred
            )

        def rule(family: str, k: int) -> Prior:
            parts = Family.named(family)
            if isinstance(given, Prior):
                return priors.for_family(filled(k), parts, k)
            return priors.for_family(priors.fraley_raftery(*moments(not parts.diagonal), parts, k), parts, k)

        return rule

    def sampler(self, specification: Any, start: Floats, data: Data) -> tuple[Any, Floats, None]:
        model, k = specification.model, specification.n_components
        count = priors.pseudo_observations(specification.prior, model.family, k)[0]
        return model._replace(prior_count=float(count), shrinks_means=True), _with_axes(model, start, k), None

    def derived(self, model: Any, start: Floats, variables: Variables) -> dict[str, tuple[Any, Floats]]:
        chart, matrices = Coordinates(model.family, _with_axes(model, start, len(start))), stored(variables)
        found: dict[str, Any] = {
            "covariance_parameters": ({"covariance_parameter": chart.names}, chart.of_covariances(matrices))
        }
        if model.family.diagonal and matrices.nbytes * self.n_features <= COVARIANCES_BYTES:
            found["covariances"] = dict.fromkeys(("component", "feature", "feature_bis")), as_square(matrices)
        return found

    def declare_components(self, model: Any, prior: Any, start: Floats, counts: Floats) -> dict[str, Any]:
        from bayesmix.distributions.gaussian.pymc import declare_components

        return declare_components(model, start, counts, COVARIANCES_BYTES, ("covariances", "variances"))

    def declare_rows(self, model: Any, weights: Any, components: dict[str, Any], **rows: Any) -> None:
        from bayesmix.distributions.gaussian.pymc import declare_rows

        declare_rows(model, weights, *components.values(), **rows)

    def free_graph(self, model: Any, components: dict[str, Any]) -> Any:
        from bayesmix.distributions.gaussian.pymc import free_lines

        return free_lines(model, *components.values())

    def random_graph(self, labels: Any, components: dict[str, Any]) -> Any:
        from bayesmix.distributions.gaussian.pymc import random_rows

        return random_rows(labels, *components.values())

    def state(self) -> dict[str, tuple[str, Any]]:
        return {
            "feature_means": ("feature", self.centre),
            "feature_scales": ("feature", self.scales),
            "least_variances": ("feature", self.floors),
            "intervals": ("interval interval_field", self.intervals),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        scales, intervals = state["feature_scales"], state.get("intervals", NO_INTERVALS)
        if intervals.shape[1:] != (4,) or not np.isin(intervals[:, COLUMN], np.arange(len(scales))).all():
            raise ValueError("its intervals do not match its features")
        # Format 1 holds neither intervals nor the features' means.
        centre = np.average(state["means"], 0, state["weights"][: len(state["means"])])
        return cls().replace(
            n_features=len(scales),
            n_rows=float(state.get("total_weight", 1)),
            centre=state.get("feature_means", centre),
            scales=scales,
            floors=state["least_variances"],
            intervals=intervals,
        )


def _with_axes(model: Gaussian, parameters: Floats, k: int) -> Floats:
    """The axes are not among the variables. An M-step on the first k components' moments finds them."""
    plain, parameters = plain_model(model.family, model.n_features), parameters.copy()
    plain.maximize(plain.expected_statistics(parameters[:k], 1.0), fresh := plain.new_parameters(k))
    parameters[:k, MEAN:] = fresh[:, MEAN:]
    return parameters


def stored(variables: Variables) -> Floats:
    """The covariances as they are stored: (..., d, d), or (..., 1, d) for their diagonals."""
    return variables["variances"][..., None, :] if "variances" in variables else variables["covariances"]


def overall_moments(data: Data, full: bool) -> tuple[Floats, Floats]:
    """The mean and the covariance of all rows, as stored. With missing cells they are EM's."""
    rows, missing = data.rows, data.table.n_missing > 0
    model = plain_model(Family.named("VVV" if full else "VVI"), rows.values.shape[1])
    if missing:
        low, high = column_ranges(rows.values, rows.weights)
        model = model._replace(n_rows=rows.total, prior_mean=(low + high) / 2, scales=(high - low) / 4)
        model = model.allowing_missing()
    (statistics,) = rows.statistics_from_labels(model, None, 1)
    if missing:
        fit = multistart_em(model, rows, statistics[None, None].copy(), Rules(1e-12 * rows.total, 200))
        statistics = fit.statistics[0] if isinstance(fit, Fit) else statistics
    return statistics[MEAN], statistics[SCATTER:] / (statistics[COUNT, 0] - 1)
