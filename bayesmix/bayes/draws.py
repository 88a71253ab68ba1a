"""Draws of a mixture's parameters, apart from the sampler that made them and from the data."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from bayesmix.bayes.convergence import Mixing
from bayesmix.bayes.pointwise import log_densities
from bayesmix.data.fingerprint import fingerprint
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

    @property
    def flat(self) -> Floats:
        """The draws of all chains, one chain after another."""
        return self.parameters.reshape(-1, *self.parameters.shape[2:])

    def as_trace(self, data: Data | None) -> xr.DataTree:
        """ArviZ's layout. The rows' log-likelihoods are included while they fit their budget."""
        specification, k = self.specification, self.specification.n_components
        coords = dict(zip(SAMPLE, map(np.arange, self.parameters.shape), strict=False))
        coords |= specification.coords(list(self.fit.columns_))
        variables = {name: np.array(value) for name, value in specification.unpack(self.parameters).items()}
        every = {name: (SAMPLE + specification.dims[name], value) for name, value in variables.items()}
        derived = specification.distribution.derived(
            specification.model, self.fit.result_.parameters[:k], variables
        )
        if specification.equal_weights and specification.n_noise:
            derived["shares"] = {"share": [0, 1]}, np.add.reduceat(variables["weights"], [0, k], axis=-1)
        for name, (labels, values) in derived.items():
            coords, every[name] = labels | coords, ((*SAMPLE, *labels), values)
        groups = {"posterior": _group(coords, **every).assign_attrs(self.attributes)}
        if self.statistics:
            groups["sample_stats"] = _group(
                coords, **{key: (SAMPLE, v) for key, v in self.statistics.items()}
            )
        if data is not None:
            rows, values, coords["row"] = data.rows, data.rows.values, row_names(data)
            if not (rows.weights % 1).any() and 8 * len(self.flat) * rows.total <= LOG_LIKELIHOOD_BYTES:
                if (rows.weights != 1).any():  # ArviZ knows no weights, so it is given the copies.
                    values = values.repeat(rows.weights.astype(np.int64), axis=0)
                    coords["row"] = np.arange(len(values))
                found = log_densities(specification.model, self.flat, values)
                found = found.reshape(*self.parameters.shape[:2], -1)
                groups["log_likelihood"] = _group(coords, X=((*SAMPLE, "row"), found))
            groups["observed_data"] = _group(coords, X=(("row", "feature"), values))
        return xr.DataTree.from_dict(groups)


def _group(coords: dict[str, Any], **variables: tuple[tuple[str, ...], Any]) -> xr.Dataset:
    used = {dim for dims, _ in variables.values() for dim in dims}
    return xr.Dataset(variables, {dim: coords[dim] for dim in coords if dim in used})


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
