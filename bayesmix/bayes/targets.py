"""Which posterior belongs to which estimator."""

from collections.abc import Callable
from typing import Any

from sklearn.utils.validation import check_is_fitted

from bayesmix.bayes.beta import beta_target, rpmm_target
from bayesmix.bayes.gaussian import gaussian_target
from bayesmix.bayes.target import Target
from bayesmix.estimators.beta import BetaMixture
from bayesmix.estimators.gaussian import GaussianMixture
from bayesmix.estimators.rpmm import RPMM

_BUILDERS: dict[type, Callable[..., Target]] = {
    GaussianMixture: gaussian_target,
    BetaMixture: beta_target,
    RPMM: rpmm_target,
}


def target_of(fit: Any, X: Any, prior: Any, sample_weight: Any) -> Target:
    for kind, build in _BUILDERS.items():
        if isinstance(fit, kind):
            check_is_fitted(fit)
            return build(fit, X, prior, sample_weight)
    kinds = " or ".join(kind.__name__ for kind in _BUILDERS)
    raise TypeError(f"A posterior needs a fitted {kinds} of bayesmix as its first argument, not {type(fit)}.")
