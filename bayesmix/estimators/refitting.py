"""A mixture for the rows at hand, where they are not those that it was fitted to.

A posterior or a bootstrap sets its results beside EM's, which means something only on the same rows.
"""

import copy
import warnings
from dataclasses import replace

import numpy as np

from bayesmix.data.table import Table, refuse_empty_columns
from bayesmix.estimators import checks
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.result import FitResult
from bayesmix.runtime.arrays import Floats, Ints

_OTHER_ROWS = "These rows or weights are not those of the fit"
_REFITTED = f"{_OTHER_ROWS}, so EM was run afresh on them, and its figures here are from that run."
_NOT_REFITTED = f"{_OTHER_ROWS}, and EM found no fit to them, so its figures here are those of the first fit."


def refit_notes(fit: Mixture) -> tuple[str, ...]:
    """What `fitted_to` had to do to make this mixture, in words."""
    return tuple(note for note in fit.result_.notes if note.startswith(_OTHER_ROWS))


def fitted_to(fit: Mixture, table: Table, weights: Floats) -> Mixture:
    """The mixture itself if these are its rows and weights, and otherwise the same model fitted to them.

    EM starts from the fit's clusters and keeps their numbers. Rows that the fit describes badly, such as
    rescaled ones, also get the usual starts, whose result must be clearly better to be taken.
    """
    result = fit.result_
    result.refuse_classes("a posterior, a PyMC model or a bootstrap")
    if _is_fitted_to(result, table, weights):
        return fit
    best, reached = None, result.evaluate(table, weights).log_likelihood
    margin = fit.n_parameters_ * np.log(max(weights.sum(), 2)) / 2
    warm = refitted(fit, table, weights, fit.n_components_, fit.predict(table) % len(result.parameters))
    close = warm is not None and warm.log_likelihood_ < reached + margin
    if warm is not None:
        best, reached = warm, warm.log_likelihood_
    if not close:
        cold = refitted(fit, table, weights, fit.n_components_)
        best = cold if cold is not None and cold.log_likelihood_ > reached + margin else best
    note = _NOT_REFITTED if best is None else _REFITTED
    best = copy.copy(fit) if best is None else best
    notes = (other for other in best.result_.notes if other not in refit_notes(best))
    best.result_ = replace(best.result_, notes=(*notes, note))
    return best


def _is_fitted_to(result: FitResult, table: Table, weights: Floats) -> bool:
    same, own = result.training.has_values(table), result.training.sample_weight
    if same is None or (same and own is not None and not len(own)):
        return result.has_fitted_likelihood(table, weights)
    return same and bool((weights == (1 if own is None else own)).all())


def refitted(
    fit: Mixture, table: Table, weights: Floats, n_components: int | range, labels: Ints | None = None
) -> Mixture | None:
    """The fit's model on these rows, or None if they cannot support all its components and columns."""
    old, again = fit.result_.training, fit.with_result(fit.result_)
    request = again.set_params(n_components=n_components, init="auto")._request(table)
    if (prior := checks.prior_by_name(fit.prior, old.columns, old.used)) is not None:
        prior = request.distribution.checked_prior(prior, old.used, old.n_columns)
    settings = replace(request.settings, labels=labels)
    request = replace(
        request, settings=settings, family=fit.family_, prior=prior, keep_order=labels is not None
    )
    try:
        checks.require_two_rows(weights)
        refuse_empty_columns(table, weights)
        with warnings.catch_warnings(action="ignore"):
            again._fit(request, table, weights)
    except ValueError:
        return None
    # A prior that the fit did without could hold up a cluster that these rows do not have.
    propped = again.prior_ is not None and fit.prior_ is None
    if len((new := again.result_.training).used) < len(old.used) or propped:
        return None
    training = replace(new, n_columns=old.n_columns, columns=old.columns, used=old.used, kinds=old.kinds)
    again.result_ = replace(again.result_, training=training)
    return again
