"""Information criteria. Lower is better, unlike in mclust, which prints their negatives."""

import math
from typing import NamedTuple


class Criteria(NamedTuple):
    bic: float
    icl: float
    aic: float


def criteria(log_likelihood: float, icl_penalty: float, n_parameters: int, n_rows: float) -> Criteria:
    """Compute BIC, ICL and AIC. `icl_penalty` is the sum over rows of -log(largest membership)."""
    bic = -2 * log_likelihood + n_parameters * math.log(n_rows)
    return Criteria(bic, bic + 2 * icl_penalty, -2 * log_likelihood + 2 * n_parameters)
