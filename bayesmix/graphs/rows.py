"""A mixture's rows as one observed variable of a PyMC model, with their labels summed out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.fitting.model import CENTRE, LOG_WIDTH, Mixing
from bayesmix.graphs.likelihood import RowDensities
from bayesmix.graphs.variables import core, observed_rows


def mixture_rows(
    mixing: Mixing,
    weights: Any,
    components: Sequence[tuple[Any, Sequence[str]]],
    log_densities: Callable[..., Any],
    draw: Callable[..., Any],
    *,
    name: str,
    observed: Any,
    sample_weight: Any,
    dims: Any,
) -> Any:
    """Declare the variable. `components` are tensors, each with a name for each of its axes.

    ``log_densities(weights, rows, *components)`` gives each row's log density, and
    ``draw(labels, *components)`` a random row from each of the clusters that `labels` names.
    """
    tensors, letters = zip(*components, strict=True)

    def cores(given: Sequence[Any]) -> list[Any]:
        return [core(tensor, len(axes)) for tensor, axes in zip(given, letters, strict=True)]

    def logp(value: Any, counts: Any, weights: Any, *given: Any) -> Any:
        return counts * log_densities(core(weights, 1), value, *cores(given))

    def dist(_: Any, weights: Any, *rest: Any) -> Any:
        labels, own = pm.Categorical.dist(core(weights, 1), size=rest[-1]), cores(rest[:-1])
        clusters = pt.minimum(labels, own[0].shape[0] - 1)
        rows = draw(clusters, *own).astype("float64")
        if not len(mixing.box):
            return rows
        centred = pm.Uniform.dist(-0.5, 0.5, size=(*labels.shape, mixing.box.shape[1]))
        noise = mixing.box[CENTRE] + centred * np.exp(mixing.box[LOG_WIDTH])
        return pt.where((labels > clusters)[..., None], noise, rows)

    axes = ",".join(f"({','.join(axes)})" for axes in letters)
    return pm.CustomDist(
        name,
        1.0 if sample_weight is None else np.array(sample_weight, dtype=float),
        weights,
        *tensors,
        logp=logp,
        dist=dist,
        signature=f"(),({'w' if len(mixing.box) else 'k'}),{axes}->(d)",
        observed=observed_rows(observed)[0],
        dims=dims,
        class_name="Mixture",
    )


def compiled_rows(distribution: Any, model: Any, weights: Any, variables: dict[str, Any], **rows: Any) -> Any:
    """As `mixture_rows`, for a compiled model whose distribution has `free_graph` and `random_graph`."""

    def log_densities(weights: Any, values: Any, *tensors: Any) -> Any:
        free = distribution.free_graph(model, dict(zip(variables, tensors, strict=True)))
        return RowDensities(model)(weights, free, values)

    def draw(labels: Any, *tensors: Any) -> Any:
        return distribution.random_graph(labels, dict(zip(variables, tensors, strict=True)))

    components = [
        (tensor, ["k", *(["d"] if name == "means" else (f"{name}{axis}" for axis in range(1, tensor.ndim)))])
        for name, tensor in variables.items()
    ]
    return mixture_rows(model.mixing, weights, components, log_densities, draw, **rows)


def with_noise(mixing: Mixing, weights: Any, logs: Any, seen: Any) -> Any:
    """Each row's log density, from those in the clusters, (n, K), and the cells that it has."""
    if len(mixing.box):
        logs = pt.concatenate([logs, -(seen * mixing.box[LOG_WIDTH]).sum(axis=1, keepdims=True)], axis=1)
    return pt.logsumexp(logs + pt.log(weights), axis=1)


def independent_rows(
    model: Any,
    weights: Any,
    variables: dict[str, Any],
    dims_of: dict[str, tuple[str, ...]],
    cell_distribution: Callable[[dict[str, Any]], Any],
    **rows: Any,
) -> Any:
    """As `mixture_rows`, for independent cells whose density PyMC knows."""
    letters = {"feature": "d"}
    for dim in (dim for dims in dims_of.values() for dim in dims):
        letters.setdefault(dim, "abcefghijlmnopqrstuv"[len(letters)])
    # A missing cell is given a possible value, so that its gradient is not NaN before it is dropped.
    possible = np.nanmax(rows["observed"], axis=0)

    def log_densities(weights: Any, value: Any, *tensors: Any) -> Any:
        seen, cells = value < np.inf, cell_distribution(dict(zip(variables, tensors, strict=True)))
        logs = pm.logp(cells, pt.where(seen, value, possible)[:, None].astype(cells.dtype))
        return with_noise(model.mixing, weights, pt.where(seen[:, None], logs, 0.0).sum(axis=2), seen)

    def draw(labels: Any, *tensors: Any) -> Any:
        return cell_distribution(
            {name: tensor[labels] for name, tensor in zip(variables, tensors, strict=True)}
        )

    components = [
        (tensor, "k" + "".join(map(letters.__getitem__, dims_of[name]))) for name, tensor in variables.items()
    ]
    return mixture_rows(model.mixing, weights, components, log_densities, draw, **rows)
