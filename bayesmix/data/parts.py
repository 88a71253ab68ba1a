"""One way to visit rows, whether they are in memory or in Dask's blocks. It does not load Dask."""

from collections.abc import Callable
from typing import Any

import numpy as np


def is_dask(X: Any) -> bool:
    """Whether `X` is a Dask array, frame or Series."""
    return type(X).__module__.startswith(("dask.array", "dask.dataframe"))


def refuse_dask(X: Any, name: str = "X") -> None:
    if is_dask(X):
        some = ".sample(frac=0.01)" if hasattr(X, "sample") else "[::100]"
        raise ValueError(
            f"{name} is a Dask collection, and this needs its rows in memory: only Clustering, the "
            f"mixtures and KMeans fit and predict on Dask. Pass a sample, such as {name}{some}.compute(), "
            f"or {name}.compute() if it fits."
        )


def in_memory(values: Any) -> bool:
    """Whether checked values are an array, and not `bayesmix.data.blocks.Blocks`."""
    return isinstance(values, np.ndarray)


def each_part[R](task: Callable[..., R], values: Any, *beside: Any) -> list[R]:
    """Map `task` over the blocks of `values` and the matching ones of `beside`. An array is one block."""
    return [task(values, *beside)] if in_memory(values) else values.each(task, *beside)
