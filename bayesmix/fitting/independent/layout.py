"""Where things are in the arrays of components with independent features.

A cell is *encoded* as three numbers: 1 and its two sufficient statistics, or three zeros if it is
missing. Its log density is linear in them.

========== ====================================================================================
statistics count, and for each feature the sums of the three numbers
parameters weight, the three numbers' coefficients, and a precision for each feature
========== ====================================================================================

The axis of features is padded with features that are always missing. Its length is a multiple of `LANES`
on every CPU, so that a model can be pickled on one and used on another.
"""

import numpy as np

from bayesmix.runtime.arrays import Floats

SEEN, FIRST, SECOND, PRECISION = range(1, 5)
_MOST_LANES = 32


def pad(per_feature: Floats, fill: float) -> Floats:
    """The array with its last axis as long as that of the statistics."""
    *leading, d = per_feature.shape
    out = np.full((*leading, d + -d % _MOST_LANES), fill)
    out[..., :d] = per_feature
    return out
