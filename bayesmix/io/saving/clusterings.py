"""A `Clustering` in a saved file."""

import json
from typing import Any

import numpy as np

from bayesmix.clustering.ensemble import Ensemble, Member
from bayesmix.clustering.estimator import Alternative, Clustering, Findings
from bayesmix.clustering.mixed import MixedView, is_mixed
from bayesmix.clustering.views import View
from bayesmix.data.kinds import Kinds
from bayesmix.estimators.lazy import has_row_results
from bayesmix.estimators.mixture import Mixture
from bayesmix.io.saving.mixtures import read_mixture, write_mixture
from bayesmix.io.saving.record import (
    Record,
    read_common,
    read_reach,
    read_transform,
    write_common,
    write_reach,
    write_transform,
)

_FIGURES = {"n_clusters": int, "n_rows": int, "n_missing": int, "weight": float, "expected_agreement": float}


def write_clustering(record: Record, fit: Clustering, data: bool) -> None:
    findings = fit._findings
    write_common(record, fit, data)
    record.facts.update({name: getattr(fit, f"{name}_") for name in _FIGURES})
    record.put_json("notes", fit._notes)
    record.put_json("count_probabilities", list(findings.count_probabilities.items()))
    record.put_json("alternatives", [(a.n_clusters, a.weight, a.agreement) for a in fit.alternatives_])
    record.put("cluster", stability=findings.stability)
    record.put("tally cluster", tallies=findings.tallies)
    record.put("feature profile", profiles=findings.profiles)
    if has_row_results(fit):
        record.put("row cluster", membership=fit.membership_)
        others = np.reshape([other.labels for other in fit.alternatives_], (-1, fit.n_rows_))
        record.put("alternative row", alternative_labels=others.astype(np.int16))
    write_reach(record, fit)
    record.nest("model", _mixture_record(fit.model_, data))
    record.facts["n_views"] = len(findings.ensembles[0].views)
    for number, view in enumerate(findings.ensembles[0].views):
        record.nest(f"view{number}", _view_record(view))
    # Hundreds of small arrays would be slow to write one by one, so each ensemble is one text.
    texts = (json.dumps([_member_fields(member) for member in each.members]) for each in findings.ensembles)
    record.put_text("answer", "ensembles", texts)


def read_clustering(record: Record) -> Clustering:
    fit = read_common(record, Clustering)
    vars(fit).update({f"{name}_": kind(record.facts[name]) for name, kind in _FIGURES.items()})
    fit._notes = tuple(record.get_json("notes"))
    read_reach(record, fit)
    views = [
        _read_view(record.nested(f"view{number}"), fit.training_.used_kinds)
        for number in range(record.facts["n_views"])
    ]
    fit._findings = Findings(
        [
            Ensemble(views, [_read_member(views, *fields) for fields in json.loads(text)])
            for text in record.get_text("answer", "ensembles")
        ],
        dict(record.get_json("count_probabilities")),
        record.get("cluster", "stability"),
        record.get("tally cluster", "tallies"),
        record.get("feature profile", "profiles"),
    )
    alternatives = record.get_json("alternatives")
    others = [None] * len(alternatives)
    if "membership" in record:
        fit.membership_ = record.get("row cluster", "membership")
        fit.labels_, fit.uncertainty_ = fit.membership_.argmax(axis=1), 1 - fit.membership_.max(axis=1)
        others = record.get("alternative row", "alternative_labels", np.int64)
    fit.alternatives_ = [
        Alternative._make([*own, labels]) for own, labels in zip(alternatives, others, strict=True)
    ]
    fit.model_ = read_mixture(record.nested("model"))
    return fit


def _mixture_record(mixture: Mixture, data: bool) -> Record:
    record = Record({"kind": type(mixture).__name__})
    write_mixture(record, mixture, data)
    return record


def _view_record(view: View | MixedView) -> Record:
    record = Record()
    if isinstance(view, MixedView):
        record = record if view.numeric is None else _view_record(view.numeric)
        record.put("pile limit_field", limits=view.limits)
        return record
    record.put("side feature", fences=view.fences)
    write_transform(record, view.transform)
    if view.axes is not None:
        record.put("feature", centre=view.centre)
        record.put("feature axis", axes=view.axes)
    return record


def _read_view(record: Record, kinds: Kinds | None) -> Any:
    if kinds and is_mixed(kinds):
        numeric = _read_view(record, None) if "fences" in record else None
        return MixedView(kinds, record.get("pile limit_field", "limits"), numeric)
    projection = (
        (record.get("feature", "centre"), record.get("feature axis", "axes")) if "axes" in record else ()
    )
    return View(record.get("side feature", "fences"), read_transform(record), *projection)


def _member_fields(member: Member) -> list[Any]:
    record = _mixture_record(member.mixture, False)
    arrays = {
        name: (dims, values.shape, values.tolist()) for name, (dims, values, _) in record.arrays.items()
    }
    return [
        member.view,
        arrays,
        record.facts,
        member.weight,
        member.clusters.tolist(),
        member.translation.tolist(),
    ]


def _read_member(
    views: list[View], view: int, arrays: Any, facts: Any, weight: float, clusters: Any, translation: Any
) -> Member:
    record = Record(facts)
    for name, (dims, shape, values) in arrays.items():
        record.put(" ".join(dims), **{name: np.reshape(values, shape)})
    mixture = read_mixture(record)
    if not 0 <= view < len(views) or len(clusters) != mixture.n_components_:
        raise ValueError("its mixtures do not match its clusters")
    return Member(view, mixture, weight, np.array(clusters, np.int64), np.array(translation, float))
