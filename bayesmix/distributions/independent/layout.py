"""Where things are in the arrays of components with independent features.

A cell is *encoded* as three numbers: 1 and its two sufficient statistics, or three zeros if it is
missing. Its log density is linear in them.

========== ====================================================================================
statistics count, and for each feature the sums of the three numbers
parameters weight, the three numbers' coefficients, and a precision for each feature
========== ====================================================================================

The axis of features is padded to a multiple of `LANES`, with features that are always missing.
"""

import numpy as np

from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.lanes import padded

SEEN, FIRST, SECOND, PRECISION = range(1, 5)


def pad(per_feature: Floats, fill: float) -> Floats:
    """The array with its last axis as long as that of the statistics."""
    out = np.full((*per_feature.shape[:-1], padded(per_feature.shape[-1])), fill)
    out[..., : per_feature.shape[-1]] = per_feature
    return out
