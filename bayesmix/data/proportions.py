"""Methylation's two scales, beta values and M-values, and the names of its probes."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit, logit

from bayesmix.data.parts import refuse_dask
from bayesmix.data.table import Table, column_names
from bayesmix.runtime.arrays import Floats

_PROBE = re.compile(
    r"""
    (cg\d{8} | ch\.?[\dXY]{1,2}\.\d+[FR]? | rs\d{3,} | (mu|rp|uk)\d{7,8})
    (_[TB][CO][12]\d+ | _\d+)?      # EPICv2 and the mouse array add the design and the replicate
    | nv-GRCh\d\d-\S+               # EPICv2's nucleotide variants
    | \S+_[PES]\d+_[FR]             # GoldenGate: gene, offset, strand
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NAMES_TRIED = 200


def is_probe(name: str) -> bool:
    """Whether `name` is one of Illumina's probe identifiers."""
    return _PROBE.fullmatch(name) is not None


def look_like_probes(names: Sequence[Any] | Any) -> bool:
    """Whether most of `names` (a sequence, an index or None) are Illumina's probe identifiers."""
    if names is None:
        return False
    tried = list(names[:: 1 + len(names) // _NAMES_TRIED])
    return 2 * sum(is_probe(str(name).strip()) for name in tried) > len(tried)


def check_proportions(values: Floats, place: Callable[[int, int], str]) -> None:
    """Refuse values outside 0 to 1, naming the scale that they seem to be on. NaN passes.

    `values` is (rows, columns), and `place(row, column)` describes a cell.
    """
    low = np.fmin.reduce(values, axis=None, initial=np.inf)
    high = np.fmax.reduce(values, axis=None, initial=-np.inf)
    if low >= 0 and high <= 1:
        return
    cells = values.reshape(len(values), -1)
    outside = (cells < 0) | (cells > 1)
    row, column = divmod(int(outside.argmax()), cells.shape[1])
    strays, observed = cells[outside], int((~np.isnan(cells)).sum())
    raise ValueError(
        f"Beta values lie between 0 and 1, but {place(row, column)} is {float(cells[row, column]):.9g}. "
        f"Of {observed:,} values checked, from {low:.9g} to {high:.9g}, {len(strays):,} lie outside. "
        + _likely_cause(strays, observed)
    )


def _likely_cause(strays: Floats, observed: int) -> str:
    low, high = strays.min(), strays.max()
    if low > -0.25 and high < 1.25:
        return "Normalising or rounding may have pushed them out. If so, clip them to that range yourself."
    if len(strays) > observed / 20:
        if low > 0 and high <= 100:
            return "They look like percentages: divide them by 100."
        if low > -40 and high < 40 and low < high:
            return "They look like M-values: convert them with bayesmix.m_to_beta."
        if low > 0 and low < high:
            return "They look like intensities or counts: use methylated / (methylated + unmethylated)."
    return "Correct those cells, or make them NaN if they stand for missing values."


def beta_to_m(beta: Any, margin: float = 0.0) -> Any:
    """Convert beta values to M-values, log2(β / (1 − β)).

    Parameters
    ----------
    beta : number, array, Series or frame
        Values from 0 to 1. Missing values stay missing.
    margin : float, default 0
        Keep β this far from both ends, such as 0.001. Otherwise exact 0 and 1 give −∞ and ∞.

    Returns
    -------
    number, array, Series or frame
        The M-values, with the shape and names of `beta`.

    Examples
    --------
    >>> bm.beta_to_m([0.2, 0.5, 0.8])
    array([-2.,  0.,  2.])
    """
    if not 0 <= margin < 0.5:
        raise ValueError(f"margin is {margin}. It must be at least 0 and under 0.5.")
    values = _floats(beta)
    cells = values.reshape(len(values) if values.ndim else 1, -1 if values.size else 0)
    index = beta.index if hasattr(beta, "iloc") else None
    check_proportions(cells, Table(cells, column_names(beta), index).place)
    return _shaped_like(beta, logit(values.clip(margin, 1 - margin)) / np.log(2))


def m_to_beta(m: Any) -> Any:
    """Convert M-values to beta values, 2^M / (1 + 2^M).

    Parameters
    ----------
    m : number, array, Series or frame
        The M-values. Missing values stay missing.

    Returns
    -------
    number, array, Series or frame
        The beta values, with the shape and names of `m`.

    Examples
    --------
    >>> bm.m_to_beta([-2, 0, 2])
    array([0.2, 0.5, 0.8])
    """
    return _shaped_like(m, expit(_floats(m) * np.log(2)))


def _floats(X: Any) -> Floats:
    refuse_dask(X)
    if hasattr(X, "iloc"):
        return X.to_numpy(dtype=np.float64, na_value=np.nan)
    return np.ma.filled(X.astype(np.float64), np.nan) if np.ma.isMaskedArray(X) else np.asarray(X, np.float64)


def _shaped_like(X: Any, values: Floats) -> Any:
    """`values` in the pandas or Polars container of `X`, with its names."""
    if hasattr(X, "iloc"):
        names = {"columns": X.columns} if X.ndim == 2 else {"name": X.name}
        return type(X)(values, index=X.index, copy=False, **names)
    if type(X).__module__.startswith("polars"):
        return (
            type(X)(values, schema=X.columns, orient="row") if values.ndim == 2 else type(X)(X.name, values)
        )
    return values
