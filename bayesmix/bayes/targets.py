"""Which posterior belongs to which estimator."""

from collections.abc import Callable
from typing import Any

from sklearn.utils.validation import check_is_fitted

from bayesmix.bayes.beta import beta_target
from bayesmix.bayes.gaussian import gaussian_target
from bayesmix.bayes.target import Target
from bayesmix.estimators import checks
from bayesmix.estimators.beta import BetaMixture
from bayesmix.estimators.gaussian import GaussianMixture
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.refitting import fitted_to
from bayesmix.estimators.rpmm import RPMM

_BUILDERS: dict[type[Mixture], Callable[..., Target]] = {
    GaussianMixture: gaussian_target,
    BetaMixture: beta_target,
}


def target_of(fit: Any, X: Any, prior: Any, sample_weight: Any, refit: bool = True) -> Target:
    """The posterior of the fit's model on `X`. With `refit`, other rows than its own are fitted first."""
    fit = fit.as_mixture() if isinstance(fit, RPMM) else fit
    for kind, build in _BUILDERS.items():
        if isinstance(fit, kind):
            check_is_fitted(fit)
            table = fit._features(X)
            weights = checks.weights_for(fit, table, sample_weight)
            prior = checks.prior_by_name(prior, fit._columns, fit._used)
            return build(fitted_to(fit, table, weights) if refit else fit, table, prior, weights)
    kinds = " or ".join(kind.__name__ for kind in (*_BUILDERS, RPMM))
    raise TypeError(f"A posterior needs a fitted {kinds} of bayesmix as its first argument, not {type(fit)}.")
