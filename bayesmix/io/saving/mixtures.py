"""Gaussian and beta mixtures in a saved file."""

from typing import Any

import numpy as np

from bayesmix.data.ties import NO_INTERVALS
from bayesmix.distributions.base import WEIGHT
from bayesmix.distributions.beta.model import Beta, BetaSpace, plain_model
from bayesmix.distributions.beta.prior import with_prior
from bayesmix.distributions.gaussian import prior as priors
from bayesmix.distributions.gaussian.incomplete import Incomplete
from bayesmix.distributions.gaussian.known import as_parameters
from bayesmix.distributions.gaussian.layout import COVARIANCE, stored_matrices
from bayesmix.distributions.gaussian.noise import Box, clusters_of
from bayesmix.distributions.gaussian.space import GaussianSpace
from bayesmix.distributions.independent.layout import SEEN
from bayesmix.distributions.traits import n_noise
from bayesmix.estimators.beta import BetaMixture
from bayesmix.estimators.gaussian import GaussianMixture
from bayesmix.estimators.lazy import has_row_results
from bayesmix.fitting.em import LEAST_NOISE_WEIGHT
from bayesmix.io.saving.record import Record, read_common, read_features, write_common, write_features
from bayesmix.runtime.arrays import Floats

_SCORES = {
    "log_likelihood": float,
    "bic": float,
    "icl": float,
    "aic": float,
    "converged": bool,
    "n_iter": int,
}
_SELECTION = {
    "family": str,
    "n_components": np.int64,
    "log_likelihood": float,
    "n_parameters": np.int64,
    "bic": float,
    "icl": float,
    "aic": float,
    "status": str,
}


def _write_mixture(record: Record, fit: Any, data: bool) -> None:
    write_common(record, fit, data)
    write_features(record, fit)
    record.put("component", weights=fit.weights_)
    record.put_prior("prior", fit.prior_)
    record.facts.update(family=fit.family_, n_parameters=fit.n_parameters_)
    record.put_json("notes", fit._notes)
    if not hasattr(fit, "_selection"):
        return
    record.facts.update({name: getattr(fit, f"{name}_") + 0 for name in _SCORES})
    record.facts.update(total_weight=fit._n_rows, n_missing=fit.n_missing_)
    if has_row_results(fit):
        record.put("row", labels=fit.labels_, uncertainty=fit.uncertainty_)
        record.put("row component", membership=fit.membership_)
    else:
        record.facts["n_rows"] = fit.n_rows_
    selection = fit.selection_
    for name, kind in _SELECTION.items():
        record.put(
            "candidate", **{f"selection_{name}": selection[name].to_numpy(object if kind is str else kind)}
        )
    if not selection["final"].all():
        record.put("candidate", selection_final=selection["final"].to_numpy(np.int8))


def _read_mixture(record: Record, kind: type) -> Any:
    fit, facts = read_common(record, kind), record.facts
    read_features(record, fit)
    fit.prior_, fit.family_ = record.get_prior("prior"), str(facts["family"])
    fit.n_parameters_ = int(facts["n_parameters"])
    fit._notes = tuple(record.get_json("notes")) if "notes" in facts else ()
    if "total_weight" not in facts:
        return fit
    for name, convert in _SCORES.items():
        setattr(fit, f"{name}_", convert(facts[name]))
    fit._n_rows, fit.n_missing_ = float(facts["total_weight"]), int(facts["n_missing"])
    if "n_rows" in facts:
        fit.n_rows_ = int(facts["n_rows"])
    else:
        fit.labels_, fit.uncertainty_ = (
            record.get("row", "labels", np.int64),
            record.get("row", "uncertainty"),
        )
        fit.membership_ = record.get("row component", "membership")
        fit.n_rows_ = len(fit.labels_)
    columns = [
        record.get("candidate", f"selection_{name}", kind).tolist() for name, kind in _SELECTION.items()
    ]
    final = [True] * len(columns[0])
    if "selection_final" in record:
        final = record.get("candidate", "selection_final", bool).tolist()
    fit._selection = list(zip(*columns, final, strict=True))
    return fit


def write_gaussian(record: Record, fit: GaussianMixture, data: bool) -> None:
    _write_mixture(record, fit, data)
    model = clusters_of(fit._model)
    matrices = stored_matrices(fit._parameters[: fit.n_components_], COVARIANCE)
    record.put("cluster feature", means=fit.means_)
    if model.lines == 1:
        record.put("cluster feature", variances=matrices[:, 0])
    else:
        record.put("cluster feature feature_bis", covariances=matrices)
    record.put("feature", feature_scales=model.scales, least_variances=model.floors)
    record.put("interval interval_field", intervals=model.intervals)
    record.facts["incomplete"] = int(isinstance(model, Incomplete))
    if n_noise(fit._model):
        record.put("feature", noise_centre=fit._model.box.centre, noise_log_widths=fit._model.box.log_widths)


def read_gaussian(record: Record) -> GaussianMixture:
    fit = _read_mixture(record, GaussianMixture)
    weights, means = record.get("component", "weights"), record.get("cluster feature", "means")
    k, box = len(means), None
    if "noise_centre" in record:
        box = Box(record.get("feature", "noise_centre"), record.get("feature", "noise_log_widths"))
    space = GaussianSpace(
        (fit.family_,),
        float(record.facts.get("total_weight", 1)),
        record.get("feature", "feature_scales"),
        record.get("feature", "least_variances"),
        equal_weights=bool(fit.equal_weights),
        prior=None if fit.prior_ is None else lambda family, k: priors.for_family(fit.prior_, family, k),
        centre=np.average(means, 0, weights[:k]),
        missing=bool(record.facts["incomplete"]),
        box=box,
        intervals=record.get("interval interval_field", "intervals")
        if "intervals" in record
        else NO_INTERVALS,
    )
    model = space.model(fit.family_, k)
    if "variances" in record:
        covariances = record.get("cluster feature", "variances")[:, None]
    else:
        covariances = record.get("cluster feature feature_bis", "covariances")
    parameters = model.new_parameters(k + n_noise(model))
    parameters[:k] = as_parameters(clusters_of(model), weights[:k], means, covariances)
    parameters[:, WEIGHT, 0] = weights.reshape(len(parameters))
    parameters[k:, WEIGHT, 0] = weights[k:].clip(LEAST_NOISE_WEIGHT)
    fit._set_components(model, checked(parameters))
    return fit


def checked(parameters: Floats) -> Floats:
    if not np.isfinite(parameters).all():
        raise ValueError("its parameters are not those of a mixture")
    return parameters


def write_beta(record: Record, fit: BetaMixture, data: bool) -> None:
    _write_mixture(record, fit, data)
    write_beta_model(record, fit._model)
    write_shapes(record, "component", "", fit._model, fit._parameters)
    if hasattr(fit, "stability_") and has_row_results(fit):
        record.put("row component", loo_membership=fit.loo_membership_)
        record.put("row", stability=fit.stability_)


def read_beta(record: Record) -> BetaMixture:
    fit, weights = _read_mixture(record, BetaMixture), record.get("component", "weights")
    model = read_beta_model(record)._replace(equal_weights=bool(fit.equal_weights))
    space = BetaSpace(model if fit.prior_ is None else with_prior(model, fit.prior_), 0)
    fit._set_components(
        space.model("beta", len(weights)), read_shapes(record, "component", "", model, weights)
    )
    if "stability" in record:
        fit.loo_membership_ = record.get("row component", "loo_membership")
        fit.stability_ = record.get("row", "stability")
    return fit


def write_beta_model(record: Record, model: Beta) -> None:
    """The rules that the data set for all components."""
    logs, rests = model.overall[:, : model.n_features]
    record.put(
        "feature", most_precision=model.ceilings[: model.n_features], mean_log=logs, mean_log_rest=rests
    )
    record.facts["margin"] = model.margin


def read_beta_model(record: Record) -> Beta:
    model = plain_model(record.get("feature", "most_precision"), float(record.facts["margin"]))
    model.overall[:, : model.n_features] = [record.get("feature", n) for n in ("mean_log", "mean_log_rest")]
    return model


def log_betas(model: Any, parameters: Floats) -> Floats:
    """A view of -log B(α, β), which is saved since a small α or β has lost digits that went into it."""
    return parameters[..., SEEN, : model.n_features]


def write_shapes(record: Record, dim: str, prefix: str, model: Any, parameters: Floats) -> None:
    values = *model.shapes(parameters), -log_betas(model, parameters)
    names = [prefix + name for name in ("alpha", "beta", "log_beta")]
    record.put(f"{dim} feature", **dict(zip(names, values, strict=True)))


def read_shapes(record: Record, dim: str, prefix: str, model: Any, weights: Floats) -> Floats:
    alpha, beta, log_beta = (record.get(f"{dim} feature", prefix + n) for n in ("alpha", "beta", "log_beta"))
    parameters = model.parameters_of(weights, alpha, beta)
    log_betas(model, parameters)[:] = -log_beta
    return checked(parameters)
