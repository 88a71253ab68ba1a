"""What only some models do. Each question is settled by the model's type when a kernel compiles."""

from typing import Any

from numba.extending import overload

from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.random import RandomState

_OPTIONS = {"_nrt": False}


def n_noise(model: Any) -> int:
    """1 if the model's last component is uniform noise, and 0 otherwise."""
    return getattr(type(model), "N_NOISE", 0)


@overload(n_noise, inline="always", jit_options=_OPTIONS)
def _n_noise(model):  # type: ignore[no-untyped-def]
    count = getattr(model.instance_class, "N_NOISE", 0)
    return lambda model: count


def prepared(model: Any, parameters: Floats, tile: Floats, size: int, random: RandomState | None) -> Any:
    """The tile as the model's kernels take it: itself, unless the model has a `prepare` of its own.

    A model that fills in missing cells does so from `parameters`, which is empty before there are
    any, and by draws if `random` is given. The result is valid until the call is repeated.
    """
    raise TypeError("Tiles are prepared only inside kernels.")


@overload(prepared, inline="always", jit_options=_OPTIONS, strict=False)
def _prepared(model, parameters, tile, size, random):  # type: ignore[no-untyped-def]
    clusters = model[0] if hasattr(model.instance_class, "N_NOISE") else model
    return getattr(clusters.instance_class, "prepare", lambda model, parameters, tile, size, random: tile)
