"""A mixture for the rows at hand, where they are not those that it was fitted to.

A posterior or a bootstrap sets its results beside EM's, which means something only on the same rows.
"""

import copy
import warnings
from typing import Any

import numpy as np
from sklearn.base import clone

from bayesmix.data.table import Table
from bayesmix.distributions.gaussian.prior import Prior
from bayesmix.estimators import checks
from bayesmix.runtime.arrays import Floats

_OTHER_ROWS = "These rows or weights are not those of the fit"
_REFITTED = f"{_OTHER_ROWS}, so EM was run afresh on them, and its figures here are from that run."
_NOT_REFITTED = f"{_OTHER_ROWS}, and EM found no fit to them, so its figures here are those of the first fit."
_COLUMNS = "n_features_in_", "feature_names_in_", "columns_", "_columns", "_used"


def refit_notes(fit: Any) -> tuple[str, ...]:
    """What `fitted_to` had to do to make this mixture, in words."""
    return tuple(note for note in fit._notes if note.startswith(_OTHER_ROWS))


def fitted_to(fit: Any, table: Table, weights: Floats) -> Any:
    """The mixture itself if these are its rows and weights, and otherwise the same model fitted to them.

    EM starts from the fit's clusters and keeps their numbers. Rows that the fit describes badly, such as
    rescaled ones, also get the usual starts, whose result must be clearly better to be taken.
    """
    if _is_fitted_to(fit, table, weights):
        return fit
    best, reached = None, fit._sums(table, weights)[0]
    margin = fit.n_parameters_ * np.log(max(weights.sum(), 2)) / 2
    warm = _fitted_from(fit.predict(table), fit, table, weights)
    close = warm is not None and warm.log_likelihood_ < reached + margin
    if warm is not None:
        best, reached = warm, warm.log_likelihood_
    if not close:
        cold = _fitted_from("auto", fit, table, weights)
        best = cold if cold is not None and cold.log_likelihood_ > reached + margin else best
    note = _NOT_REFITTED if best is None else _REFITTED
    best = copy.copy(fit) if best is None else best
    best._notes = (*(other for other in best._notes if other not in refit_notes(best)), note)
    return best


def _is_fitted_to(fit: Any, table: Table, weights: Floats) -> bool:
    same, own = checks.has_fitted_values(fit, table), fit._sample_weight
    if same is None or (same and own is not None and not len(own)):
        return fit._has_fitted_likelihood(table, weights)
    return same and bool((weights == (1 if own is None else own)).all())


def _fitted_from(init: Any, fit: Any, table: Table, weights: Floats) -> Any:
    """The fit's model on these rows, or None if they cannot support all its components and columns."""
    again = clone(copy.copy(fit).set_params(init="auto"))
    again.set_params(n_components=fit.n_components_, init=init)
    again.prior = checks.prior_by_name(fit.prior, fit._columns, fit._used)
    if isinstance(again.prior, Prior):
        again.prior = again.prior.for_features(fit._used, fit.n_features_in_)
    if hasattr(again, "family"):
        again.family = fit.family_
    again._keeps_order = not isinstance(init, str)
    try:
        with warnings.catch_warnings(action="ignore"):
            again.fit(table.values, sample_weight=weights)
    except ValueError:
        return None
    if len(again._used) < len(fit._used):
        return None
    del again._keeps_order
    vars(again).update({name: vars(fit)[name] for name in _COLUMNS if name in vars(fit)})
    again.row_names_ = table.index
    return again.set_params(init="auto")
