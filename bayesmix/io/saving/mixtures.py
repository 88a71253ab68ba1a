"""A mixture of any distribution in a saved file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_type_hints

import numpy as np

from bayesmix.distributions.specification import Specification
from bayesmix.estimators import checks
from bayesmix.estimators.beta import BetaMixture
from bayesmix.estimators.classes import Classes
from bayesmix.estimators.gaussian import GaussianMixture
from bayesmix.estimators.labels import as_names
from bayesmix.estimators.lazy import has_row_results
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.result import SELECTION_COLUMNS, FitResult, Memberships, Scores
from bayesmix.fitting.em import LEAST_NOISE_WEIGHT
from bayesmix.fitting.model import NO_BOX
from bayesmix.io.saving.record import (
    Record,
    checked,
    read_distribution,
    read_reach,
    read_training,
    read_transform,
    write_common,
    write_distribution,
    write_reach,
    write_transform,
)

_CLASSES = {kind.__name__: kind for kind in (GaussianMixture, BetaMixture, Mixture)}
_SELECTION_KINDS = str, np.int64, float, np.int64, float, float, float, str, bool
# Results for each row that only some estimators have.
_FURTHER = {"loo_membership": "row component", "stability": "row"}


def _dims(specification: Specification, name: str) -> str:
    """Name a variable's dimensions in a file, where "component" counts any noise and "cluster" does not."""
    return " ".join(("component" if name == "weights" else "cluster", *specification.dims[name][1:]))


def write_mixture(record: Record, fit: Mixture, data: bool) -> None:
    result, specification = fit.result_, fit.result_.specification
    distribution, given = specification.distribution, fit.prior
    options: dict[str, Any] = (
        {} if isinstance(getattr(fit, "distribution", ""), str | Mapping) else {"distribution": None}
    )
    if not isinstance(given, str | None):
        given, options["prior"] = (
            checks.prior_by_name(given, result.training.columns, result.training.used),
            None,
        )
        record.put_prior("given_prior", given, distribution.priors)
    write_common(record, fit, data, **options)
    write_distribution(record, distribution)
    write_reach(record, fit)
    for name, values in result.variables.items():
        record.put(_dims(specification, name), **{name: values})
    record.put_prior("prior", specification.prior, distribution.priors)
    record.facts.update(
        family=specification.family,
        n_parameters=specification.n_parameters,
        incomplete=int(specification.missing),
    )
    if specification.n_noise:
        record.put("feature", noise_centre=specification.box[0], noise_log_widths=specification.box[1])
    record.put_json("notes", result.notes)
    if result.transform:
        write_transform(record, result.transform)
    if (classes := result.classes) is not None:
        record.put_json(
            "classes",
            {"known": classes.names[: classes.n_known].tolist(), "of": classes.of_components.tolist()},
        )
    if (scores := result.scores) is None:
        return
    record.facts.update(
        {name: value + 0 for name, value in zip(scores._fields[:-1], scores[:-1], strict=True)}
    )
    for name, kind, column in zip(
        SELECTION_COLUMNS, _SELECTION_KINDS, zip(*scores.candidates, strict=True), strict=True
    ):
        record.put(
            "candidate",
            **{f"selection_{name}": np.array(column, {str: object, bool: np.int8}.get(kind, kind))},
        )
    if has_row_results(fit) and classes is not None:
        record.put("row", uncertainty=fit.uncertainty_)
        record.put("row class", class_membership=fit.membership_)
    elif has_row_results(fit):
        record.put("row", labels=fit.labels_, uncertainty=fit.uncertainty_)
        record.put("row component", membership=fit.membership_)
        for name, dims in _FURTHER.items():
            if hasattr(fit, f"{name}_"):
                record.put(dims, **{name: getattr(fit, f"{name}_")})


def read_mixture(record: Record) -> Mixture:
    kind = _CLASSES[record.facts["kind"]]
    if "distribution" not in record.facts:
        _upgrade_format_1(record)
    fit, facts, training = kind(**record.get_json("options")), record.facts, read_training(record)
    distribution = read_distribution(record, facts["distribution"])
    if "given_prior" in facts:
        fit.prior = record.get_prior("given_prior", distribution.priors)
    if getattr(fit, "distribution", "") is None:
        fit.distribution = distribution
    box = NO_BOX
    if "noise_centre" in record:
        box = np.stack([record.get("feature", "noise_centre"), record.get("feature", "noise_log_widths")])
    k, prior = record.sizes["cluster"], record.get_prior("prior", distribution.priors)
    (family,) = distribution.families(str(facts["family"]))
    specification = Specification(
        distribution, family, k, prior, bool(fit.equal_weights), box, bool(facts["incomplete"])
    )
    variables = {name: record.get(_dims(specification, name), name) for name in specification.dims}
    if len(variables["weights"]) != k + specification.n_noise or distribution.n_features != len(
        training.used
    ):
        raise ValueError("its parameters do not match its columns")
    variables["weights"][k:] = variables["weights"][k:].clip(LEAST_NOISE_WEIGHT)
    notes = tuple(record.get_json("notes")) if "notes" in facts else ()
    result = FitResult(specification, checked(specification.pack(variables)), training, notes=notes)
    if "transform_power" in record:
        result = replace(result, transform=read_transform(record))
    if "classes" in facts:
        result = _with_classes(result, record)
    elif "labels" in record:
        rows = record.get("row", "labels", np.int64), record.get("row", "uncertainty")
        result = replace(result, memberships=Memberships(*rows, record.get("row component", "membership")))
    fit.result_ = replace(result, scores=_read_scores(record)) if "total_weight" in facts else result
    read_reach(record, fit)
    fit.__dict__.update(
        {f"{name}_": record.get(dims, name) for name, dims in _FURTHER.items() if name in record}
    )
    return fit


def _with_classes(result: FitResult, record: Record) -> FitResult:
    saved, specification = record.get_json("classes"), result.specification
    classes = Classes.of(as_names(saved["known"]), np.array(saved["of"], np.int64))
    places, n_classes = classes.of_components.tolist(), len(classes.names)
    if (
        len(places) != specification.n_components
        or places != sorted(places)
        or set(places) != set(range(n_classes))
    ):
        raise ValueError("its classes do not match its components")
    if "class_membership" not in record:
        return replace(result, classes=classes)
    membership = record.get("row class", "class_membership")
    if membership.shape[1] != n_classes + specification.n_noise:
        raise ValueError("its memberships do not match its classes")
    labels = classes.labels(membership.argmax(axis=1), specification.n_noise > 0)
    return replace(
        result, classes=classes, memberships=Memberships(labels, record.get("row", "uncertainty"), membership)
    )


def _read_scores(record: Record) -> Scores:
    kinds = zip(SELECTION_COLUMNS, _SELECTION_KINDS, strict=True)
    columns = [record.get("candidate", f"selection_{name}", kind).tolist() for name, kind in kinds]
    figures = [kind(record.facts[name]) for name, kind in list(get_type_hints(Scores).items())[:-1]]
    return Scores._make([*figures, list(zip(*columns, strict=True))])


def _upgrade_format_1(record: Record) -> None:
    """Add to a mixture of format 1 what later formats always hold."""
    if record.facts["kind"] == "BetaMixture":
        alpha, beta = (record.get("component feature", name) for name in ("alpha", "beta"))
        record.put("cluster feature", means=alpha / (alpha + beta), alpha=alpha, beta=beta)
        record.facts.update(distribution="beta", incomplete=0)
    record.facts.setdefault("distribution", "gaussian")
    if "labels" in record:
        record.facts["n_rows"] = record.sizes["row"]
    if "total_weight" in record.facts and "selection_final" not in record:
        record.put("candidate", selection_final=np.ones(record.sizes["candidate"]))
