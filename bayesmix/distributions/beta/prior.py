"""The prior of a beta mixture.

Both shapes of a feature are exponential with one rate, in every component. That is the same as a
uniform mean α/(α + β) and, independent of it, a precision α + β that is Gamma(2, rate).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesmix.distributions.beta.model import Beta
from bayesmix.distributions.weights import MOST_CONCENTRATION, default_concentration
from bayesmix.fitting.independent.layout import pad
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.messages import Field, Message

# A cluster with fewer rows says too little about its own precision to widen the prior.
_LEAST_ROWS = 10


@dataclass(frozen=True, eq=False)
class BetaPrior:
    """A prior for a beta mixture. What is left as None is set from the data.

    Parameters
    ----------
    precision : (d,) array or number
        The expected α + β. Default: that within clusters.
    concentration : float
        The Dirichlet parameter of each mixing weight. Default: 4, which keeps overlapping clusters
        occupied, or as little as 1 where that would inflate a rare cluster that stands apart.

    Examples
    --------
    >>> X = np.random.default_rng(0).beta(4, 6, (50, 2))
    >>> bm.BetaMixture(1, prior=bm.BetaPrior(precision=20)).fit(X).prior_.precision
    array([20., 20.])
    """

    precision: Any = None
    concentration: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not np.all((np.asarray(value) > 0) & np.isfinite(value)):
                raise ValueError(f"The prior's {name} is {value!r}. It must be positive and finite.")

    def for_features(self, n_features: int) -> "BetaPrior":
        """Check the prior against the data's width, and fill in its concentration.

        Parameters
        ----------
        n_features : int
            The number of features, d.

        Returns
        -------
        BetaPrior
            A copy with a precision for each feature.
        """
        if np.shape(self.precision) not in ((), (n_features,)):
            raise ValueError(
                f"The prior's precision has shape {np.shape(self.precision)}. "
                f"Give one number, or one for each of the {n_features} features."
            )
        concentration = float(self.concentration or MOST_CONCENTRATION)
        return BetaPrior(np.full(n_features, self.precision, float), concentration)


def as_prior(given: Any) -> BetaPrior:
    """The prior that an argument stands for."""
    if isinstance(given, str) and given.lower() == "auto":
        return BetaPrior()
    if not isinstance(given, BetaPrior):
        raise ValueError(
            Message(Field("prior", given), " is not known for beta components. Give 'auto' or a BetaPrior.")
        )
    return given


def from_clusters(counts: Floats, alpha: Floats, beta: Floats, given: BetaPrior) -> BetaPrior:
    """Fill in the defaults from a mixture's counts of rows, (K,), and shapes, (K, d)."""
    precision, precisions = given.precision, alpha + beta
    if precision is None:
        # The pooled precision would swamp a much tighter cluster, so raise it wherever it would add
        # more than a tenth to one's scatter.
        shares = np.where(counts >= _LEAST_ROWS, 4 / np.maximum(counts / 10, 4), 0)
        pooled = counts.sum() / (counts @ (1 / precisions))
        precision = np.maximum(pooled, (shares[:, None] * precisions).max(axis=0))
    means = alpha / precisions
    variances = means * (beta / precisions) / (precisions + 1)
    concentration = given.concentration or default_concentration(counts, means, variances[:, None])
    return BetaPrior(precision, concentration).for_features(precisions.shape[1])


def with_prior(model: Beta, prior: BetaPrior) -> Beta:
    """The model under a prior whose defaults are filled in."""
    assert prior.concentration is not None
    rates, least_count = pad(2 / prior.precision, 0.0), max(0.5, 1.5 - prior.concentration)
    return model._replace(
        rates=rates, mixing=model.mixing._replace(concentration=prior.concentration), least_count=least_count
    )
