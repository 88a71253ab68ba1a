"""Checksums by which a fit recognises its training rows, since it keeps no copy of them."""

import hashlib
import zlib

import numpy as np

from bayesmix.runtime.arrays import Floats, Ints

_CELLS_AT_ONCE = 100_000


def fingerprint(values: Floats) -> int:
    """The CRC-32 of the values, row by row. Saved files hold these numbers, so the rule must not change."""
    step, checksum = max(1, _CELLS_AT_ONCE // max(1, values[:1].size)), 0
    for start in range(0, len(values), step):
        checksum = zlib.crc32(np.ascontiguousarray(values[start : start + step], "<f8").data, checksum)
    return checksum


def row_fingerprints(values: Floats) -> Ints:
    """A 64-bit hash of each row, by which a model knows a row that it was fitted to."""
    digests = []
    for part in np.array_split(values, 1 + values.size // _CELLS_AT_ONCE):
        # NaN and zero each have several spellings.
        cells = np.ascontiguousarray(np.where(np.isnan(part), np.nan, part + 0.0), "<f8")
        digests += [hashlib.sha256(row).digest()[:8] for row in cells]
    return np.frombuffer(b"".join(digests), "<i8")
