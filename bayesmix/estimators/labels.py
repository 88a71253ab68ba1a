"""The labels that a user gives as `init`."""

from functools import partial
from typing import Any

import numpy as np

from bayesmix.data.parts import each_part, in_memory, is_dask
from bayesmix.data.table import aligned
from bayesmix.runtime.arrays import Ints

_SMALL = 1000  # Whole numbers under this are counted, which is quicker than sorting them.


def coded_labels(init: Any, table: Any, noise: bool) -> tuple[Any, int]:
    """The rows' components from 0, in the labels' sorted order, and the number of clusters.

    With `noise`, the label -1 is that, and last.
    """
    if not in_memory(table.values):
        labels = table.per_row(init, "init", "label").map(np.asarray)
    elif is_dask(init):
        raise ValueError("init is on Dask, but X is in memory. Pass init.compute().")
    elif (labels := np.asarray(aligned(init, table, "init"))).shape != (n_rows := len(table.values),):
        raise ValueError(
            f"init must be 'auto' or one label for each of the {n_rows} rows, not of shape {labels.shape}."
        )
    names = _names(False, np.concatenate(each_part(partial(_names, noise), labels)))
    if not len(names):
        raise ValueError("init labels every row as noise. Put some rows in a cluster.")
    code = partial(_codes, names, noise)
    return code(labels) if in_memory(labels) else labels.map(code), len(names)


def _are_small(labels: Any) -> bool:
    return labels.dtype.kind in "iu" and 0 <= labels.min(initial=0) <= labels.max(initial=0) < _SMALL


def _names(noise: bool, labels: Any) -> Any:
    labels = labels[labels != -1] if noise else labels
    if _are_small(labels):
        return np.flatnonzero(np.bincount(labels.astype(np.int64, copy=False)))
    try:
        names = np.unique(labels)
        if (names == names).all():
            return names
    except TypeError:
        pass
    raise ValueError("init has missing labels, or labels of mixed kinds. Give every row a number or a name.")


def _codes(names: Any, noise: bool, labels: Any) -> Ints:
    if noise:
        codes, clustered = np.full(len(labels), len(names)), labels != -1
        codes[clustered] = _codes(names, False, labels[clustered])
        return codes
    if _are_small(labels):
        return np.searchsorted(names, np.arange(_SMALL))[labels]
    return np.searchsorted(names, labels)
