"""The labels that a user gives as `init` or as `known`."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from bayesmix.data.parts import each_part, in_memory, is_dask
from bayesmix.data.table import aligned
from bayesmix.runtime.arrays import Ints

_SMALL = 1000  # Whole numbers under this are counted, which is quicker than sorting them.
_UNKNOWN_TEXT = {"-1", "-1.0", "nan", ""}  # What an array of text makes of the marks for no label.


def _per_row(given: Any, table: Any, name: str, wanted: str) -> Any:
    if not in_memory(table.values):
        return table.per_row(given, name, "label").map(np.asarray)
    if is_dask(given):
        raise ValueError(f"{name} is on Dask, but X is in memory. Pass {name}.compute().")
    if (labels := np.asarray(aligned(given, table, name))).shape != (n_rows := len(table.values),):
        raise ValueError(f"{name} must be {wanted} of the {n_rows} rows, not of shape {labels.shape}.")
    return labels


def coded_labels(init: Any, table: Any, noise: bool) -> tuple[Any, int]:
    """The rows' components from 0, in the labels' sorted order, and the number of clusters.

    With `noise`, the label -1 is that, and last.
    """
    labels = _per_row(init, table, "init", "'auto' or one label for each")
    names = _names(False, np.concatenate(each_part(partial(_names, noise), labels)))
    if not len(names):
        raise ValueError("init labels every row as noise. Put some rows in a cluster.")
    if -1 in names.tolist():
        raise ValueError(
            "init has the label -1, but it must put every row in a component. For rows of unknown class, "
            "pass the labels as fit(X, known=labels); for outliers, add noise=True; or renumber that group."
        )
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


def known_labels(known: Any, table: Any, weights: Any) -> tuple[Any, Any]:
    """The classes in sorted order, and each row's place among them or -1. A row of no weight names none."""
    if isinstance(known, list | tuple):  # NumPy would turn numbers beside text into text.
        known = np.array(known, object)
    elif isinstance(known, np.ma.MaskedArray):
        known = np.ma.filled(known.astype(object), -1)
    labels = _per_row(known, table, "known", "one label, or -1, for each")
    found = set().union(*each_part(_distinct, labels, weights))
    if not (all(isinstance(name, str) for name in found) or all(isinstance(name, Real) for name in found)):
        raise ValueError("known must hold either numbers or names, with -1, None or NaN where it has none.")
    names = as_names(sorted(found))
    code = partial(_known_codes, names)
    return names, code(labels) if in_memory(labels) else labels.map(code)


def as_names(labels: list[Any]) -> Any:
    """An array of the labels, with text as objects, so that a longer name can join it."""
    return np.array(labels, object if any(isinstance(label, str) for label in labels) else None)


def _is_unknown(label: Any) -> bool:
    try:
        return bool(label is None or label != label or label == -1 or label in _UNKNOWN_TEXT)
    except TypeError:  # pandas.NA is neither true nor false.
        return True


def _distinct(labels: Any, weights: Any) -> set[Any]:
    labels = labels[weights > 0]
    found = set((np.unique(labels) if labels.dtype.kind in "iufb" else labels).tolist())
    return {
        label.item() if isinstance(label, np.generic) else label for label in found if not _is_unknown(label)
    }


def _known_codes(names: Any, labels: Any) -> Ints:
    if labels.dtype.kind in "iufb" and len(names):
        places = np.searchsorted(names, labels).clip(max=len(names) - 1)
        return np.where(names[places] == labels, places, -1)
    places = {name: place for place, name in enumerate(names.tolist())}
    return np.array([places.get(label, -1) for label in labels.tolist()], np.int64)
