"""Find constant and linearly dependent columns."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bayesmix.data.kinds import left_out, left_out_by_kind
from bayesmix.data.parts import each_part
from bayesmix.data.sample import Sample, standardized
from bayesmix.data.table import Table, has_missing
from bayesmix.runtime.arrays import Bools, Floats

# A column is a combination of others when they leave this little of its standard deviation, which
# allows for sums stored in float32 or printed to seven digits.
_RESIDUAL = 1e-5
_CHUNK = 10_000


def redundant_columns(values: Floats, weights: Floats, sample: Sample) -> dict[int, tuple[int, ...]]:
    """Map each redundant column to the earlier ones that it combines, or to () if it is constant.

    With missing cells, combinations are sought in the complete rows.
    """
    d = sample.values.shape[1]
    varying = _varies(sample.values)
    if not (sample.complete or varying.all()):
        varying = _varies(np.stack(column_ranges(values, weights)))
    redundant: dict[int, tuple[int, ...]] = dict.fromkeys(np.flatnonzero(~varying).tolist(), ())
    kept = [j for j in range(d) if j not in redundant]
    if has_missing(sample.values):
        whole = ~np.isnan(sample.values)[:, kept].any(axis=1)
        sample = Sample(sample.values[whole], sample.weights[whole], False)
    if d < 2 or len(sample.values) < 3 * d:
        return redundant

    # Differences between neighbouring rows, each of unit length, show the spread inside clusters.
    # Without them, clusters very far apart along a line would pass for dependent columns.
    rows = sample.thinned(max(1000, 3 * d))
    z = standardized(rows.values[:, kept], rows.weights)
    steps = np.diff(z, axis=0)
    steps /= np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-300)
    lengths = np.linalg.norm(steps, axis=0)
    left = np.abs(np.linalg.qr(steps, mode="r").diagonal())
    for position in np.flatnonzero((left < 100 * _RESIDUAL * lengths) & (lengths > 0)).tolist():
        j = kept[position]
        earlier = [i for i in kept[:position] if i not in redundant]
        if sources := _explained_by(values, weights, rows, j, earlier):
            redundant[j] = sources
    return dict(sorted(redundant.items()))


def left_out_notes(redundant: dict[int, tuple[int, ...]], table: Table) -> list[str]:
    """Why these columns of the table were left out: for their kind, or because they add nothing."""
    by_kind = set(left_out(table.kinds))
    rest = {j: sources for j, sources in redundant.items() if j not in by_kind}
    notes = left_out_by_kind(table.kinds, table.names), rest and left_out_note(rest, table.names)
    return [str(note) for note in notes if note]


def left_out_note(redundant: dict[int, tuple[int, ...]], names: tuple[str, ...]) -> str:
    """Word the result of `redundant_columns` as a note for the user."""

    def listed(columns: Sequence[int]) -> str:
        shown = ", ".join(repr(names[j]) for j in columns[:20])
        return shown + (f" and {len(columns) - 20} more" if len(columns) > 20 else "")

    constant = [j for j, sources in redundant.items() if not sources]
    causes = [f"{listed(constant)} (constant)"] if constant else []
    causes += [
        f"{names[j]!r} (a linear combination of {listed(sources)})"
        for j, sources in redundant.items()
        if sources
    ]
    return f"Columns that add nothing were left out: {'; '.join(causes)}."


def _varies(values: Floats) -> Bools:
    """Whether each column's observed values differ by more than rounding error."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return high - low > 4 * np.spacing(np.abs(high))


def _explained_by(
    values: Floats, weights: Floats, rows: Sample, j: int, earlier: list[int]
) -> tuple[int, ...]:
    """Return the earlier columns of which column j is a linear function in every row, or ()."""
    centre, spread = rows.values.mean(axis=0), rows.values.std(axis=0)
    spread[spread == 0] = 1
    z = (rows.values - centre) / spread
    slopes = np.linalg.lstsq(z[:, earlier], z[:, j])[0]
    needed = np.abs(slopes) > 100 * _RESIDUAL
    formula = partial(_holds, j, earlier, slopes, needed, centre, spread)
    if not all(each_part(formula, values, weights)):
        return ()
    return tuple(i for i, is_needed in zip(earlier, needed, strict=True) if is_needed)


def _holds(
    j: int,
    earlier: list[int],
    slopes: Floats,
    needed: Bools,
    centre: Floats,
    spread: Floats,
    values: Floats,
    weights: Floats,
) -> bool:
    for start in range(0, len(values), _CHUNK):
        place = slice(start, start + _CHUNK)
        z = (values[place][weights[place] > 0] - centre) / spread
        # A row is passed over only if it lacks a column that the formula needs.
        terms = np.where(np.isnan(z[:, earlier]) & ~needed, 0, z[:, earlier])
        if (np.abs(z[:, j] - terms @ slopes) > 3 * _RESIDUAL * (1 + np.abs(z[:, j]))).any():
            return False
    return True


def column_ranges(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each column's least and greatest observed value, in the rows of positive weight."""
    lows, highs = zip(*each_part(_ranges, values, weights), strict=True)
    return np.min(lows, axis=0), np.max(highs, axis=0)


def _ranges(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    counted = True if weights.all() else weights[:, None] > 0
    return (
        np.fmin.reduce(values, where=counted, initial=np.inf),
        np.fmax.reduce(values, where=counted, initial=-np.inf),
    )
