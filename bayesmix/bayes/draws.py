"""Draws of a mixture's parameters, apart from the sampler that made them and from the data."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from bayesmix.bayes.convergence import Mixing, mixing
from bayesmix.bayes.pointwise import Pointwise, Tabulated
from bayesmix.data.fingerprint import fingerprint
from bayesmix.data.table import Table
from bayesmix.distributions.base import Data
from bayesmix.distributions.specification import Specification
from bayesmix.estimators.mixture import Mixture
from bayesmix.runtime.arrays import Floats

LOG_LIKELIHOOD_BYTES = 256 * 2**20
SAMPLE = "chain", "draw"


@dataclass(frozen=True, eq=False)
class Draws:
    """Packed parameters, with components numbered as in `fit`, and what sampling found out about them."""

    fit: Mixture
    specification: Specification  # The fit's, with the prior.
    parameters: Floats  # (chains, draws, components, ...)
    mixing: Mixing
    notes: tuple[str, ...]
    attributes: dict[str, Any]  # Of the trace: the `sampler`, and its steps between draws as `thin`.
    statistics: dict[str, Any] = field(default_factory=dict)  # The sampler's own, each (chains, draws).
    checksums: tuple[int, int] | None = None  # Of the rows and their weights, if those were not saved.
    source: xr.DataTree | None = None  # The user's own trace, relabelled, if they were read from one.
    joint: Floats | None = None  # Where rows have parameters of their own: log(weight x density), (S, K, n).
    # Where the count was inferred: all draws, in no order of components. Those above are of one count.
    unlabelled: "Draws | None" = None
    steps: tuple[Any, ...] = ()  # Those of a pipeline, which rows pass before the fit sees them.

    @property
    def flat(self) -> Floats:
        """The draws of all chains, one chain after another."""
        return self.parameters.reshape(-1, *self.parameters.shape[2:])

    def on(self, table: Table, places: Any = None) -> Pointwise:
        """The draws on these rows, which are at `places` among the sampled ones, if that is known."""
        if self.joint is not None and places is not None:
            return Tabulated(None, self.joint[:, :, places], table.values)
        if "means" in self.attributes.get("by_row", ""):
            raise ValueError(
                "This model's means differ by row, so it describes only the rows that it was sampled on. "
                "Predict others with its PyMC model."
            )
        return Pointwise(self.specification.model_for(table), self.flat, table.values)

    def variables(self, derived: bool = False) -> xr.Dataset:
        """The named variables and, if asked, those that are `derived` from them for the PyMC model."""
        specification, k = self.specification, self.specification.n_components
        coords = self._coords | specification.coords(list(self.fit.columns_))
        variables = {name: np.array(value) for name, value in specification.unpack(self.parameters).items()}
        every = {name: (SAMPLE + specification.dims[name], value) for name, value in variables.items()}
        more = {}
        if derived:
            more = specification.distribution.derived(
                specification.model, self.fit.result_.parameters[:k], variables
            )
        if derived and specification.equal_weights and specification.n_noise:
            more["shares"] = {"share": [0, 1]}, np.add.reduceat(variables["weights"], [0, k], axis=-1)
        for name, (labels, values) in more.items():
            coords, every[name] = labels | coords, ((*SAMPLE, *labels), values)
        return _group(coords, **every).assign_attrs(self.attributes)

    @property
    def _coords(self) -> dict[str, Any]:
        return dict(zip(SAMPLE, map(np.arange, self.parameters.shape), strict=False))

    def sample_stats(self) -> xr.Dataset:
        return _group(self._coords, **{name: (SAMPLE, values) for name, values in self.statistics.items()})

    def as_trace(self, data: Data | None) -> xr.DataTree:
        """ArviZ's layout. The rows' log-likelihoods are included while they fit their budget."""
        if self.unlabelled is not None:
            return self.unlabelled.as_trace(data)
        coords = self._coords
        if self.source is not None:
            groups = {name: node.to_dataset() for name, node in self.source.children.items()}
            coords = {dim: groups["posterior"][dim].to_numpy() for dim in SAMPLE}
        elif "n_clusters" in self.statistics:
            groups = {"posterior": self.sample_stats().assign_attrs(self.attributes)}
        else:
            groups = {"posterior": self.variables(derived=self.specification.prior is not None)}
            groups |= {"sample_stats": self.sample_stats()} if self.statistics else {}
        if data is not None and "log_likelihood" not in groups:
            places: Any = np.s_[:]
            rows, coords["row"] = data.rows, row_names(data)
            if not (rows.weights % 1).any() and 8 * len(self.flat) * rows.total <= LOG_LIKELIHOOD_BYTES:
                if (rows.weights != 1).any():  # ArviZ knows no weights, so it is given the copies.
                    places = np.arange(len(rows.values)).repeat(rows.weights.astype(np.int64))
                    coords["row"] = np.arange(len(places))
                found = self.on(data.table, np.s_[:]).take(rows=places).log_densities()
                found = found.reshape(*self.parameters.shape[:2], -1)
                groups["log_likelihood"] = _group(coords, X=((*SAMPLE, "row"), found))
            groups.setdefault("observed_data", _group(coords, X=(("row", "feature"), rows.values[places])))
        return xr.DataTree.from_dict(groups)


def _group(coords: dict[str, Any], **variables: tuple[tuple[str, ...], Any]) -> xr.Dataset:
    used = {dim for dims, _ in variables.values() for dim in dims}
    return xr.Dataset(variables, {dim: coords[dim] for dim in coords if dim in used})


def mixing_of(specification: Specification, fit: Mixture, parameters: Floats) -> Mixing:
    """Diagnose relabelled draws, (chains, draws, ...)."""
    coords = specification.coords(list(fit.columns_))
    labels = {name: [coords[dim] for dim in dims] for name, dims in specification.dims.items()}
    return mixing(specification.unpack(parameters), labels)


def row_names(data: Data) -> Any:
    """The rows' own names if those can be a coordinate, and otherwise their positions."""
    index = data.table.index
    named = index is not None and index.is_unique and index.nlevels == 1
    return np.asarray(index) if named else np.arange(len(data.table.values))


def checksums(data: Data) -> tuple[int, int]:
    """Of the rows' values and of their weights."""
    parts = data.rows.values, data.rows.weights
    values, weights = (fingerprint(np.nan_to_num(part, nan=np.inf) + 0.0) for part in parts)
    return values, weights
