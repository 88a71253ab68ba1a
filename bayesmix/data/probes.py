"""Match a model's probes to those of a table that was measured on another methylation array."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesmix.data.parts import is_dask
from bayesmix.data.table import as_frame, as_table, column_names
from bayesmix.runtime.notices import warn

# EPICv2 adds the design and the number of the replicate to a probe's name, as in cg00000029_TC21.
_REPLICATE = re.compile(r"_[TB][CO][12]\d+$")


def site_of(name: Any) -> Any:
    """A probe's name without EPICv2's suffix."""
    return _REPLICATE.sub("", name) if isinstance(name, str) else name


def with_probes(X: Any, wanted: Sequence[Any] | None, source: str = "X") -> Any:
    """Rebuild `X` with the `wanted` columns, if both have names and it lacks some of them.

    A probe that it lacks is the mean of its replicates under other names, or else missing. Arrays differ,
    so up to half may be missing, with a warning.
    """
    if wanted is None or X is None or is_dask(X):
        return X
    X = as_frame(X)
    given = column_names(X)
    if given is None or set(wanted) <= set(given):
        return X
    import pandas as pd

    own, replicates = set(given), dict[Any, list[Any]]()
    for name in given:
        replicates.setdefault(site_of(name), []).append(name)
    sources = [[name] if name in own else replicates.get(site_of(name), []) for name in wanted]
    if absent := [name for name, found in zip(wanted, sources, strict=True) if not found]:
        some = ", ".join(map(repr, absent[:3])) + ", ..." * (len(absent) > 3)
        cause = f"{source} has no values for {len(absent):,} of the model's {len(wanted):,} probes ({some})"
        if len(wanted) - len(absent) < max(len(wanted) // 2, 1):
            raise ValueError(f"{cause}. Check that it is from the same kind of array, with a column a probe.")
        warn(f"{cause}. They count as missing.")
    read = {name: at for at, name in enumerate(dict.fromkeys(name for found in sources for name in found))}
    table = as_table(X[list(read)], allow_missing=True)
    cells = pd.DataFrame(table.values[:, [read[name] for found in sources for name in found]].T)
    means = cells.groupby(np.repeat(np.arange(len(wanted)), list(map(len, sources)))).mean()
    return pd.DataFrame(means.reindex(range(len(wanted))).to_numpy().T, table.index, pd.Index(wanted))
