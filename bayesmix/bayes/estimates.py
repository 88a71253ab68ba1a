"""A mixture's variables as one list of named numbers, for the posterior's and the bootstrap's tables."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np
import pandas as pd

from bayesmix.distributions.specification import Specification
from bayesmix.runtime.arrays import Floats


def _is_symmetric(dims: Sequence[str]) -> bool:
    return len(dims) == 2 and dims[1] == f"{dims[0]}_bis"


def flat_estimates(specification: Specification, parameters: Floats, triangles: bool) -> Iterator[Floats]:
    """Yield each variable of a stack of S parameters as (S, entries), in the order of `estimate_names`."""
    for name, values in specification.unpack(parameters).items():
        parts = [values]
        if _is_symmetric(specification.dims[name][1:]):
            parts = [values.diagonal(0, -2, -1)]
            if triangles:
                parts.append(values[..., *np.triu_indices(values.shape[-1], 1)])
        yield from (part.reshape(len(parameters), -1) for part in parts)


def estimate_names(specification: Specification, features: Sequence[str], triangles: bool) -> pd.MultiIndex:
    """Each entry's variable, cluster and feature.

    A symmetric matrix gives its diagonal and then, if `triangles` is true, the entries above it.
    """
    coords, names = specification.coords(list(features)), []
    for variable, (clusters, *dims) in specification.dims.items():
        if _is_symmetric(dims):
            own = variable.replace("covariances", "variances").replace("scale_matrices", "squared_scales")
            places = {own if own != variable else f"{variable}_diagonal": list(coords[dims[0]])}
            if triangles:
                places[variable] = [" × ".join(pair) for pair in combinations(coords[dims[0]], 2)]
        else:
            places = {variable: [" × ".join(map(str, at)) for at in product(*(coords[dim] for dim in dims))]}
        names += [
            (name, k, place) for name in places for k in coords[clusters].tolist() for place in places[name]
        ]
    # With levels in order of appearance, pandas takes the index as sorted.
    codes, levels = zip(*(pd.factorize(pd.Index(level)) for level in zip(*names, strict=True)), strict=True)
    return pd.MultiIndex(levels, codes, names=["variable", "cluster", "feature"])
