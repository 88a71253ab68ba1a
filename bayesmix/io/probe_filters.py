"""Check and filter blocks of probes as they stream past."""

import numbers
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesmix.data.probes import site_of
from bayesmix.data.proportions import check_proportions
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.messages import Field, Message
from bayesmix.runtime.progress import progress

MOST_CELLS = 1_000_000_000
# Normalising can push a beta value this far past 0 or 1. Further out, it is on another scale.
OVERSHOOT = 0.1

_MAX_MISSING_FOR_TOP = 0.2


class Block(NamedTuple):
    probes: pa.Array
    values: Floats  # (samples, probes)


def checked_filters(top: Any, max_missing: float | None) -> float:
    """Check the two filters that the readers share, and return `max_missing` with its default filled in."""
    if top is not None and (isinstance(top, bool) or not isinstance(top, numbers.Integral) or top < 1):
        raise ValueError(f"top is {top!r}. Give the number of probes to keep, or None for all.")
    if max_missing is None:
        return 1.0 if top is None else _MAX_MISSING_FOR_TOP
    if not 0 <= max_missing <= 1:
        raise ValueError(f"max_missing is {max_missing!r}. Give a share of the samples, from 0 to 1.")
    return max_missing


class _Part(NamedTuple):
    probes: pa.Array
    values: Floats  # (samples, probes)
    variances: Floats

    def take(self, wanted: Any) -> "_Part":
        if wanted.all():
            return self
        return _Part(self.probes.filter(wanted), self.values.compress(wanted, axis=1), self.variances[wanted])


type _Screened = tuple[_Part, Counter[str]]


def screen(
    task: Callable[[], Block],
    samples: list[str],
    unwanted: frozenset[str],
    wanted: frozenset[str] | None,
    max_missing: float,
) -> _Screened:
    """Parse a block, check its range, and drop the probes that are excluded or too often missing."""
    probes, values = task()
    names = probes.to_pylist() if unwanted or wanted is not None else []
    excluded = np.zeros(len(probes), bool)
    excluded[: len(names)] = [name in unwanted or site_of(name) in unwanted for name in names]
    if wanted is not None:
        excluded |= np.array([name not in wanted and site_of(name) not in wanted for name in names], bool)
    if excluded.any():
        values = np.where(excluded, np.nan, values)
    clipped = 0
    if np.fmin.reduce(values, None, initial=0) < 0 or np.fmax.reduce(values, None, initial=1) > 1:
        overshot = ((values < 0) | (values > 1)) & (abs(values - 0.5) <= 0.5 + OVERSHOOT)
        rest = np.where(overshot, np.nan, values)
        check_proportions(rest, lambda i, j: f"probe {probes[j].as_py()!r} of sample {samples[i]!r}")
        values, clipped = values.clip(0, 1), int(overshot.sum())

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
    counts["clipped"] = clipped
    return _Part(probes, values, variances).take(kept), counts


def select(screened: Iterator[_Screened], top: int | None, name: str) -> tuple[list[_Part], Counter[str]]:
    """Keep the `top` most variable probes of a stream, and count what became of the others.

    At most about 1.5 × `top` probes are held at a time. Of equally variable probes the earlier stays.
    """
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
                parts = [most_variable(parts, top)]
                held, least = top, parts[0].variances.min()
            if min(held, top or held) * len(part.values) > MOST_CELLS:
                cause = f"It gives more than {MOST_CELLS:,} values. Keep fewer probes with "
                raise ValueError(Message(cause, Field("top"), "."))
    counts["kept"] = min(held, top or held)
    counts["less_variable"] = counts["read"] - counts["excluded"] - counts["missing"] - counts["kept"]
    return parts, counts


def most_variable(parts: list[_Part], top: int | None) -> _Part:
    """Merge `parts` into one of the `top` most variable probes. The list is emptied, to save memory."""
    probes = pa.concat_arrays([part.probes for part in parts])
    variances = np.concatenate([part.variances for part in parts])
    values, end = np.empty((len(parts[0].values), len(probes))), len(probes)
    while parts:
        last = parts.pop().values
        values[:, end - last.shape[1] : end] = last
        end -= last.shape[1]
    best = np.argsort(-variances, kind="stable")[:top]
    return _Part(probes, values, variances).take(np.bincount(best, minlength=len(probes)) > 0)


def account(counts: Counter[str], max_missing: float) -> str:
    """Say in a sentence how many probes were kept, and why the others were not."""
    share = "all" if max_missing == 1 else f"over {100 * max_missing:g}% of the"
    reasons = {
        "excluded": "excluded",
        "missing": f"missing in {share} samples",
        "less_variable": "less variable",
    }
    gone = [f"{counts[key]:,} {reason}" for key, reason in reasons.items() if counts[key]]
    return f"Probes: {counts['read']:,} read, {', '.join([*gone, f'{counts["kept"]:,} kept'])}."
