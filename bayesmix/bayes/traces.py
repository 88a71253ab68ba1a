"""Read the trace of a user's own model as the draws of a mixture."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesmix.bayes import convergence
from bayesmix.bayes.alignment import fit_near
from bayesmix.bayes.draws import SAMPLE, Draws, mixing_of
from bayesmix.bayes.optimum import paired
from bayesmix.bayes.pointwise import Pointwise, Tabulated
from bayesmix.bayes.relabel import Matcher
from bayesmix.bayes.target import as_mixture, weighted_rows
from bayesmix.distributions.base import Data, Variables
from bayesmix.distributions.specification import Specification
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.refitting import fitted_to, refitted
from bayesmix.fitting.model import WEIGHT
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.progress import progress

MOST_ROW_BYTES = 2 * 2**30
_LEAST_DRAWS = 25
# The variables that show a trace not to be Gaussian, and those that are derived from others if absent.
_TELLING = {"degrees_of_freedom": "student", "alpha": "beta"}
_STAND_INS = {"variances": "standard_deviations", "squared_scales": "scales"}


class _Reader:
    """A trace's variables under this package's names, and which of their axes are the components."""

    def __init__(self, trace: Any, var_names: Mapping[str, str] | None) -> None:
        if not isinstance(trace, xr.DataTree) or "posterior" not in trace.children:
            raise TypeError("from_trace takes (trace, X), with the DataTree that pm.sample returns first.")
        self.group = trace["posterior"].to_dataset().transpose(*SAMPLE, ...)
        if var_names is not None and not isinstance(var_names, Mapping):
            raise TypeError("var_names maps this package's names to the trace's, as in {'means': 'mu'}.")
        if absent := [name for name in (var_names or {}).values() if name not in self.group]:
            raise ValueError(f"The trace has no {absent[0]!r}. Its variables are {list(self.group)}.")
        self.names = {str(name): str(name) for name in self.group} | dict(var_names or {})
        self.component_dims: set[Any] = set()
        self.by_row: list[str] = []

    def has(self, name: str) -> bool:
        return name in self.names or _STAND_INS.get(name) in self.names

    def missing(self, name: str) -> ValueError:
        return ValueError(
            f"The trace has no {name!r} among {list(self.group)}. Record it with pm.Deterministic, or say "
            f"which it is, as in var_names={{{name!r}: 'yours'}}."
        )

    def read(self, name: str, k: int, shape: tuple[int, ...], n_rows: int) -> Floats:
        """(chains, draws, rows or 1, k, *shape). Components may share it, and features may."""
        array = self.group[self.names.get(name) or self.names[_STAND_INS[name]]]
        dims, given = array.dims[2:], array.shape[2:]
        # Where the axes have names, one that is not the components' is not taken for theirs.
        named = [dim for dim in (*dims, *self.component_dims) if "_dim_" not in str(dim)]
        shared = len(named) > len(dims) and given == shape and not self.component_dims & set(dims)
        layouts = [((k, *shape), 0), (shape, None), ((k,), 0), ((), None)][shared:]
        layouts += [((n_rows, k, *shape), 1), ((n_rows, k), 1)] * (name in ("weights", "means"))
        for layout, axis in layouts:
            whole = layout[0 if axis is None else axis + 1 :] == shape
            if given == layout and (whole or len(shape) < 2 or shape[0] == 1):
                self.component_dims |= set() if axis is None else {dims[axis]}
                self.by_row += [name] * (axis == 1)
                leading = (*array.shape[:2], n_rows if axis == 1 else 1)
                own = (1 if axis is None else k, *(shape if whole else [1] * len(shape)))
                values = array.to_numpy().astype(float).reshape(*leading, *own) ** (
                    1 + (name not in self.names)
                )
                return np.broadcast_to(values, (*leading, k, *shape))
        raise ValueError(
            f"A draw of {array.name!r} has shape {given}, where {k} components need {(k, *shape)}. Only "
            f"weights and means may have a first axis for the {n_rows:,} rows of X."
        )


def _specification(reader: _Reader, fit: Mixture, k: int, given: bool) -> Specification:
    """The fit's model if the trace has its variables, and otherwise the freest family whose it has."""
    own = fit.result_.specification
    distribution, families = own.distribution, own.distribution.families()
    tried = [own.family] * given + [*reversed(families)]
    needs = [[name for name in distribution.dims(family) if not reader.has(name)] for family in tried]
    # Whole matrices in the trace outrank a diagonal fit.
    best = min(
        range(len(tried)), key=lambda i: (len(needs[i]), -sum(map(len, distribution.dims(tried[i]).values())))
    )
    return replace(own, family=tried[best], n_components=k, prior=None, equal_weights=False)


def _packed(specification: Specification, variables: Variables, reader: _Reader) -> Floats:
    try:
        parameters = specification.pack(variables)
    except KeyError as error:
        raise reader.missing(error.args[0]) from None
    weights = parameters[..., WEIGHT, 0]
    if not (np.isfinite(parameters).all() and (weights >= 0).all() and np.allclose(weights.sum(axis=-1), 1)):
        raise ValueError(
            "Some draws are no mixture: weights must add up to 1, and variances be positive. Check var_names."
        )
    parameters[..., WEIGHT, 0] = weights.clip(1e-300)
    return parameters


def _joint(specification: Specification, flat: Floats, variables: Variables, values: Floats) -> Floats:
    """log(weight x density), (S, K, rows), where weights or means differ by row."""
    if 8 * flat[:, :, 0, 0].size * len(values) > MOST_ROW_BYTES:
        raise ValueError(
            f"Parameters for each row may take {MOST_ROW_BYTES >> 30} GB at most. Thin the trace."
        )
    if specification.n_noise:
        raise ValueError("Weights or means that differ by row cannot go with noise. Leave out the fit.")
    weights, means = (
        variables[name].reshape(len(flat), *variables[name].shape[2:]) for name in ("weights", "means")
    )
    alone, model = flat.copy(), specification.model
    alone[..., WEIGHT, 0] = 1
    joint = np.log(np.broadcast_to(weights, (len(flat), len(values), flat.shape[1])).clip(1e-300)).mT.copy()
    with progress("Evaluating draws", joint[..., 0].size, "components") as bar:
        for k in range(flat.shape[1]):
            if means.shape[1] == 1:
                joint[:, k] += Pointwise(model, alone[:, [k]], values).log_densities()
                continue
            for draw, own in enumerate(means[:, :, k]):  # A mean of its own is a shift of the row.
                shifted = values - own + own.mean(axis=0)
                joint[draw, k] += Pointwise(model, alone[None, draw, [k]], shifted).log_densities()[0]
                bar.update()
    return joint


def _reordered(group: xr.Dataset, dims: set[Any], order: Ints) -> xr.Dataset:
    """Renumber the components along each of these dims, by a (chains, draws, K) order."""
    group = group.copy()
    for name, array in list(group.items()):
        for axis in (axis for axis, dim in enumerate(array.dims) if dim in dims):
            index = np.expand_dims(
                order[..., : array.shape[axis]], (*range(2, axis), *range(axis + 1, array.ndim))
            )
            group[name] = group[name].copy(data=np.take_along_axis(group[name].to_numpy(), index, axis))
    return group


def _doubts(trace: xr.DataTree, reader: _Reader, order: Ints, pointwise: Pointwise, data: Data) -> list[str]:
    notes, k = [], order.shape[-1]
    unknown = [
        str(name)
        for name, array in reader.group.items()
        if not reader.component_dims & set(array.dims)
        and any(
            size in (k, k - 1) and ("_dim_" in str(dim) or "component" in str(dim))
            for dim, size in list(array.sizes.items())[2:]
        )
    ]
    if unknown and (order != np.arange(k)).any():
        notes.append(
            f"The components were renumbered, but not in {', '.join(unknown)}, where no axis is known to be "
            "theirs. If one is, give it the dim that the means have."
        )
    theirs = list(trace["log_likelihood"].to_dataset().values()) if "log_likelihood" in trace.children else []
    if len(theirs) == 1 and theirs[0].shape[2:] == data.rows.weights.shape and (data.rows.weights == 1).all():
        gap = np.abs(theirs[0][0, 0].to_numpy() - pointwise.take(slice(1)).log_densities()[0]).max()
        if gap > 1e-3:
            notes.append(
                f"The trace's own log-likelihood differs from that of the mixture read from it, by up to "
                f"{gap:.2g} for a row. Check X and var_names: memberships and LOO here are the mixture's."
            )
    return notes


def read_trace(
    trace: Any, X: Any, fit: Any, var_names: Mapping[str, str] | None, sample_weight: Any
) -> tuple[Draws, Data]:
    """The work of `Posterior.from_trace`."""
    reader = _Reader(trace, var_names)
    if not reader.has("weights"):
        raise reader.missing("weights")
    if reader.group.sizes["draw"] < _LEAST_DRAWS:
        raise ValueError(
            f"The trace has {reader.group.sizes['draw']} draws a chain. Give at least {_LEAST_DRAWS}."
        )
    kind = next((kind for name, kind in _TELLING.items() if name in reader.names), "gaussian")
    given = fit is not None
    fit = as_mixture(fit) if given else Mixture(1, distribution=kind).fit(X, None, sample_weight)
    data = Data(*weighted_rows(fit, X, sample_weight))
    n_rows, width = len(data.table.values), reader.group[reader.names["weights"]].shape[-1]
    k = width - fit.result_.specification.n_noise
    if given and k != fit.n_components_:
        raise ValueError(f"The trace has {k} components and the fit {fit.n_components_}. Leave out the fit.")
    specification = replace(_specification(reader, fit, k, given), missing=data.table.n_missing > 0)
    shapes = specification.distribution.shapes(specification.family)
    variables = {"weights": reader.read("weights", width, (), n_rows)}
    variables |= {
        name: reader.read(name, k, shape, n_rows) for name, shape in shapes.items() if reader.has(name)
    }
    found = _packed(specification, {name: values.mean(axis=2) for name, values in variables.items()}, reader)
    flat = found.reshape(-1, *found.shape[2:])
    pointwise = Pointwise(specification.model, flat, data.rows.values)
    if reader.by_row:
        variables.setdefault("means", specification.unpack(found)["means"][:, :, None])
        pointwise = Tabulated(
            None, _joint(specification, flat, variables, data.rows.values), data.rows.values
        )

    if given and fit.family_ == specification.family:
        fit = fitted_to(fit, data.table, data.rows.weights)
    else:
        fit = _fit_in_family(fit, specification, data, flat, given)
    reference = fit.result_.parameters
    matcher = Matcher(specification, data.rows, reference)
    wanted = matcher.average(reference[None])
    if "means" in reader.by_row:  # No fit sees the covariates, so the draws follow the likeliest of them.
        best = pointwise.take(
            [np.argmax(pointwise.log_densities() @ data.rows.weights)], matcher.places
        ).average()
        wanted = best[paired(wanted.T, best.T, k)]
    matches = matcher.align(pointwise.take(rows=matcher.places), wanted)
    order = matches.order.reshape(*found.shape[:3])
    mixing = mixing_of(specification, fit, found := np.take_along_axis(found, order[..., None, None], axis=2))
    statistics = trace["sample_stats"].to_dataset() if "sample_stats" in trace.children else xr.Dataset()
    notes = [
        *convergence.mixing_notes(mixing),
        *convergence.divergence_notes(int(np.sum(statistics.get("diverging", 0))), "a higher target_accept"),
        *convergence.emptying_notes(matches.counts[:, :k]),
        *_doubts(trace, reader, order, pointwise, data),
    ]
    source = trace.copy()
    source["posterior"] = _reordered(reader.group, reader.component_dims, order)
    joint = np.take_along_axis(pointwise.draws, matches.order[..., None], axis=1) if reader.by_row else None
    attributes = {"sampler": "your own sampler", "thin": 1, "by_row": " ".join(reader.by_row)}
    return Draws(
        fit, specification, found, mixing, tuple(notes), attributes, source=source, joint=joint
    ), data


def _fit_in_family(
    fit: Mixture, specification: Specification, data: Data, flat: Floats, given: bool
) -> Mixture:
    """A fit in the trace's family. It keeps the numbering of one that was given."""
    near = fit_near(fit, specification, data, flat)
    if not given:
        return near
    labels = fit.predict(data.table) % flat.shape[1]
    return refitted(near, data.table, data.rows.weights, specification.n_components, labels) or near
