"""Read a table of beta values, keeping only the wanted probes as it streams past."""

import logging
import numbers
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesmix.data.proportions import check_proportions
from bayesmix.io.probe_blocks import Block, file_blocks
from bayesmix.io.sources import in_order
from bayesmix.io.text import Form, reading
from bayesmix.io.totals import SUMMARY_NAME
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.notices import warn
from bayesmix.runtime.progress import progress

MOST_CELLS = 1_000_000_000
_MAX_MISSING_FOR_TOP = 0.2
# EPICv2 adds the design and the number of the replicate to a probe's name, as in cg00000029_TC21.
_REPLICATE = re.compile(r"_[TB][CO][12]\d+$")

_log = logging.getLogger("bayesmix")


def read_methylation(
    path: str | os.PathLike[str],
    top: int | None = None,
    exclude: Iterable[str] | None = None,
    max_missing: float | None = None,
    *,
    probes: Literal["rows", "columns"] | None = None,
    only: Iterable[str] | None = None,
) -> pd.DataFrame:
    """Read beta values as a frame of samples × probes, both in the file's order, with NaN for missing.

    Parameters
    ----------
    path : CSV, TSV or a GEO series matrix, compressed or not, or Parquet
        Probes may be its rows or its columns. Detection p-values, intensities and annotation are
        left out, with a warning.
    top : int, optional
        Keep this many probes: those of greatest variance, after `exclude` and `max_missing`.
    exclude : probe names, optional
        A name without EPICv2's suffix stands for all its replicates.
    max_missing : float, optional
        Drop probes that are missing in a greater share of the samples. The default is 0.2 with
        `top`, since a few cells can have a large variance by chance, and otherwise 1. A probe with
        no value at all is always dropped.
    probes : "rows" or "columns", optional
        Where the probes are, for a file whose names do not show it.
    only : probe names, optional
        Exclude all others, such as those that a fitted model does not use.

    Returns
    -------
    The frame. Its ``attrs["probes"]`` counts the probes that were ``read``, ``excluded``, too often
    ``missing``, ``less_variable`` and ``kept``. If any went, the "bayesmix" logger says so too.
    """
    if top is not None and (isinstance(top, bool) or not isinstance(top, numbers.Integral) or top < 1):
        raise ValueError(f"top is {top!r}. Give the number of probes to keep, or None for all.")
    if max_missing is None:
        max_missing = 1.0 if top is None else _MAX_MISSING_FOR_TOP
    if not 0 <= max_missing <= 1:
        raise ValueError(f"max_missing is {max_missing!r}. Give a share of the samples, from 0 to 1.")
    if probes not in (None, "rows", "columns"):
        raise ValueError(f'probes is {probes!r}. Give "rows", "columns" or None.')
    for name, given in ("exclude", exclude), ("only", only):
        if isinstance(given, str | os.PathLike) or getattr(given, "ndim", 1) != 1:
            raise TypeError(f"{name} must be a list of probe names, such as Path(file).read_text().split().")
    wanted = None if only is None else frozenset(str(name).strip() for name in only)
    unwanted = frozenset(() if exclude is None else (str(name).strip() for name in exclude))

    path = Path(path).expanduser()
    with reading(path), ExitStack() as stack:
        source = file_blocks(path, probes, Form(), stack)
        samples = _checked(pd.Index(source.samples, name="sample"))
        screen = partial(
            _screen, samples=source.samples, unwanted=unwanted, wanted=wanted, max_missing=max_missing
        )
        parts, counts = _select(in_order(partial(screen, task) for task in source.tasks), top, path.name)
        if wanted and counts["excluded"] == counts["read"]:
            raise ValueError(f"It has none of the {len(wanted):,} wanted probes, such as {min(wanted)!r}.")
        if not counts["kept"]:
            raise ValueError(f"No probe is left. {_account(counts, max_missing)} Loosen the filters.")
        block = _most_variable(parts, top)
        names = _checked(pd.Index(block.probes.to_pandas(), name="probe"))

    for reason, labels in source.left_out.items():
        some = ", ".join(map(repr, labels[:3])) + (", ..." if len(labels) > 3 else "")
        warn(f"{path.name}: left out {len(labels):,} as {reason}: {some}.")
    if unwanted and not counts["excluded"]:
        example = f"It has {min(unwanted)!r}, and the file has {names[0]!r}."
        warn(f"{path.name}: exclude names none of the probes. {example}")
    if (unwanted and counts["excluded"]) or counts["missing"]:
        _log.warning("%s: %s", path.name, _account(counts, max_missing))
    frame = pd.DataFrame(block.values, samples, names, copy=False)
    frame.attrs["probes"] = {
        key: counts[key] for key in ("read", "excluded", "missing", "less_variable", "kept")
    }
    return frame


class _Part(NamedTuple):
    probes: pa.Array
    values: Floats  # (samples, probes)
    variances: Floats

    def take(self, wanted: Any) -> "_Part":
        if wanted.all():
            return self
        return _Part(self.probes.filter(wanted), self.values.compress(wanted, axis=1), self.variances[wanted])


type _Screened = tuple[_Part, Counter[str]]


def _screen(
    task: Callable[[], Block],
    samples: list[str],
    unwanted: frozenset[str],
    wanted: frozenset[str] | None,
    max_missing: float,
) -> _Screened:
    """Make a block, check it, and drop its excluded and missing probes."""
    probes, values = task()
    names = probes.to_pylist() if unwanted or wanted is not None else []
    excluded = np.zeros(len(probes), bool)
    excluded[: len(names)] = [name in unwanted or _REPLICATE.sub("", name) in unwanted for name in names]
    if wanted is not None:
        excluded |= np.array([name not in wanted for name in names], bool)
    if excluded.any():
        values = np.where(excluded, np.nan, values)
    check_proportions(values, lambda i, j: f"probe {probes[j].as_py()!r} of sample {samples[i]!r}")

    missing = np.isnan(values)
    seen = len(values) - missing.sum(axis=0)
    centred = np.where(missing, 0, values)
    centred -= centred.sum(axis=0) / np.maximum(seen, 1)
    centred[missing] = 0
    # Rounded, so that equal variances tie whatever the order of summation.
    variances = (np.einsum("ij,ij->j", centred, centred) / np.maximum(seen - 1, 1)).round(14)

    unnamed = np.asarray(pc.equal(probes, ""))
    if (unnamed & (seen > 0)).any():
        raise ValueError("A row has values but no probe name. Name it or remove it.")
    kept = (seen > 0) & (len(values) - seen <= max_missing * len(values) + 1e-9)
    read, n_excluded = int((~unnamed).sum()), int((excluded & ~unnamed).sum())
    counts = Counter(read=read, excluded=n_excluded, missing=read - n_excluded - int(kept.sum()))
    return _Part(probes, values, variances).take(kept), counts


def _select(screened: Iterator[_Screened], top: int | None, name: str) -> tuple[list[_Part], Counter[str]]:
    """Hold at most about 1.5 × `top` probes at a time. Of equally variable probes the earlier stays."""
    parts: list[_Part] = []
    counts: Counter[str] = Counter()
    held, least = 0, -1.0
    with progress(f"Reading {name}", unit="probes") as bar:
        for part, counted in screened:
            counts.update(counted)
            bar.update(counted["read"])
            parts.append(part.take(part.variances > least))
            held += len(parts[-1].variances)
            if top is not None and held > 1.5 * top:
                parts = [_most_variable(parts, top)]
                held, least = top, parts[0].variances.min()
            if min(held, top or held) * len(part.values) > MOST_CELLS:
                raise ValueError(f"It gives more than {MOST_CELLS:,} values. Keep fewer probes with top.")
    counts["kept"] = min(held, top or held)
    counts["less_variable"] = counts["read"] - counts["excluded"] - counts["missing"] - counts["kept"]
    return parts, counts


def _most_variable(parts: list[_Part], top: int | None) -> _Part:
    """Empty `parts` into one of at most `top` probes, freeing each as it is copied."""
    probes = pa.concat_arrays([part.probes for part in parts])
    variances = np.concatenate([part.variances for part in parts])
    values, end = np.empty((len(parts[0].values), len(probes))), len(probes)
    while parts:
        last = parts.pop().values
        values[:, end - last.shape[1] : end] = last
        end -= last.shape[1]
    best = np.argsort(-variances, kind="stable")[:top]
    return _Part(probes, values, variances).take(np.bincount(best, minlength=len(probes)) > 0)


def _checked(names: pd.Index) -> pd.Index:
    if len(names) and SUMMARY_NAME.fullmatch(names[-1]):
        raise ValueError(
            f"Its last {names.name} is {names[-1]!r}, which seems to sum up the others. Remove it."
        )
    if names.has_duplicates:
        repeated = names[names.duplicated()][0]
        raise ValueError(
            f"It has the {names.name} {repeated!r} more than once. Rename or remove the repeats."
        )
    return names


def _account(counts: Counter[str], max_missing: float) -> str:
    share = "all" if max_missing == 1 else f"over {100 * max_missing:g}% of the"
    reasons = {
        "excluded": "excluded",
        "missing": f"missing in {share} samples",
        "less_variable": "less variable",
    }
    gone = [f"{counts[key]:,} {reason}" for key, reason in reasons.items() if counts[key]]
    return f"Probes: {counts['read']:,} read, {', '.join([*gone, f'{counts["kept"]:,} kept'])}."
