"""A number by which to know rows again, since a fit keeps no copy of them."""

import zlib

import numpy as np

from bayesmix.runtime.arrays import Floats

_CELLS_AT_ONCE = 100_000


def fingerprint(values: Floats) -> int:
    """The CRC-32 of the values, row by row. Saved files hold these numbers, so the rule must not change."""
    step, checksum = max(1, _CELLS_AT_ONCE // max(1, values[:1].size)), 0
    for start in range(0, len(values), step):
        checksum = zlib.crc32(np.ascontiguousarray(values[start : start + step], "<f8").data, checksum)
    return checksum
