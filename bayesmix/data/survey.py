"""Survey weights, which say whom a row stands for and not how often it was seen."""

from typing import Any

import numpy as np

from bayesmix.data.parts import is_dask
from bayesmix.data.table import checked_weights


def survey_weights(weights: Any) -> Any:
    """Rescale survey weights so that they add up to their effective sample size.

    A `sample_weight` counts as that many copies of a row, so weights that add up to a population
    would claim the evidence of a census. With these, estimates keep their weighting, while criteria,
    posteriors and the bootstrap take Kish's effective sample size, (Σw)² / Σw², as n.

    Parameters
    ----------
    weights : (n,) array or Series, in memory or on Dask
        Sampling or inverse-probability weights, on any scale.

    Returns
    -------
    (n,) array or Series
        To pass as `sample_weight`. A pandas Series keeps its index, and Dask input stays on Dask.

    Examples
    --------
    >>> from bayesmix import survey_weights
    >>> survey_weights([3000, 3000, 1000, 1000])
    array([1.2, 1.2, 0.4, 0.4])
    """
    if not (is_dask(weights) or hasattr(weights, "iloc")):
        weights = np.asarray(weights, np.float64)
    if weights.ndim != 1:
        raise ValueError(f"The survey weights have {weights.ndim} dimensions. Give one weight for each row.")
    largest = (
        _number(weights.max())
        if is_dask(weights)
        else checked_weights(np.asarray(weights, np.float64)).max(initial=0)
    )
    if not 0 < largest < np.inf:
        raise ValueError("The survey weights must be finite, and some of them positive.")
    shares = weights.astype(np.float64) / largest
    return shares * _number(shares.sum() / (shares**2).sum())


def _number(value: Any) -> float:
    return float(value.compute() if is_dask(value) else value)
