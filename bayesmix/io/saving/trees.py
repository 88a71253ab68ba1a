"""RPMM in a saved file."""

from typing import Any

import numpy as np

from bayesmix.estimators.rpmm import RPMM
from bayesmix.fitting.boundaries import Boundary
from bayesmix.fitting.independent.layout import FIRST, PRECISION, SECOND, SEEN, pad
from bayesmix.fitting.independent.model import Independent
from bayesmix.fitting.independent.normal import normal_model
from bayesmix.fitting.model import WEIGHT
from bayesmix.fitting.splitting import ROOT, SPLIT, Evidence, Node, children_of
from bayesmix.io.saving.record import (
    Record,
    checked,
    read_common,
    read_distribution,
    read_reach,
    write_common,
    write_distribution,
    write_reach,
)
from bayesmix.runtime.arrays import Floats

_NUMBERS = "weight", "bic_one", "bic_two"
_SHARES = "node_membership", "node_loo_membership", "node_stability"
# The dimensions of each field.
_BOUNDARY = "split feature", *["split side feature"] * 2, *["split side"] * 3
_EVIDENCE = ["node"] * len(Evidence._fields)


def write_rpmm(record: Record, tree: RPMM, data: bool) -> None:
    write_common(record, tree, data)
    nodes, model = tree._nodes, tree._model
    record.put_text("node", "node_name", (node.name for node in nodes))
    record.put_text("node", "node_status", (node.status for node in nodes))
    record.put("node", **{f"node_{name}": [getattr(node, name) for node in nodes] for name in _NUMBERS})
    record.put("row node", **dict(zip(_SHARES, tree._shares, strict=True)))
    record.facts.update(n_missing=tree.n_missing_)
    record.put_json("notes", tree._notes)
    write_reach(record, tree)
    if tree._reach is not None:
        record.put("row", row_checksums=tree._row_fingerprints)
    if tree._tested:
        record.put_fields("node", Evidence, _EVIDENCE, zip(*(n.evidence for n in nodes), strict=True))
    if boundaries := [node.boundary for node in nodes if node.boundary is not None]:
        record.put_fields("boundary", Boundary, _BOUNDARY, zip(*boundaries, strict=True))

    write: Any
    if tree._scaling is None:
        assert tree._distribution is not None
        write = _write_shapes
        write_distribution(record, tree._distribution)
    else:
        write, (centres, scales) = _write_normals, tree._scaling
        ceilings = model.ceilings[: model.n_features]
        record.put("feature", feature_centres=centres, feature_scales=scales, most_precision=ceilings)
    write(record, "node", "node_", model, np.array([node.component for node in nodes]))
    if pairs := [node.parameters for node in nodes if node.parameters is not None]:
        record.put("split side", split_weights=np.array(pairs)[:, :, WEIGHT, 0])
        write(record, "split side", "split_", model, np.array(pairs))


def read_rpmm(record: Record) -> RPMM:
    tree = read_common(record, RPMM)
    read: Any
    if "feature_scales" in record:
        read, scales = _read_normals, record.get("feature", "feature_scales")
        tree._distribution, tree._scaling = None, np.stack([record.get("feature", "feature_centres"), scales])
        ceilings = pad(record.get("feature", "most_precision"), 1.0)
        tree._model = normal_model(scales, scales)._replace(ceilings=ceilings, collapse=ceilings)
    else:
        distribution: Any = read_distribution(record, record.facts.get("distribution", "beta"))
        read, tree._scaling, tree._distribution, tree._model = (
            _read_shapes,
            None,
            distribution,
            distribution.base,
        )

    names, statuses = record.get_text("node", "node_name"), record.get_text("node", "node_status")
    splits = [name for name, status in zip(names, statuses, strict=True) if status == SPLIT]
    if names != [ROOT, *sorted(child for name in splits for child in children_of(name))]:
        raise ValueError("its nodes do not form a tree")
    pairs = {}
    tree._tested = "node_gap" in record
    if splits and not tree._tested:
        found = read(record, "split side", "split_", tree._model, record.get("split side", "split_weights"))
        pairs = dict(zip(splits, found, strict=True))
    weights, ones, twos = (record.get("node", f"node_{name}").tolist() for name in _NUMBERS)
    components = read(record, "node", "node_", tree._model, np.ones(len(names)))
    lines = zip(names, weights, ones, twos, statuses, components, map(pairs.get, names), strict=True)
    tree._shares = tuple(record.get("row node", name) for name in _SHARES)
    tree.n_missing_ = int(record.facts["n_missing"])
    tree._notes = tuple(record.get_json("notes"))
    read_reach(record, tree)
    if tree._reach is not None:
        tree._row_fingerprints = record.get("row", "row_checksums", np.int64)
    nodes = [Node(*line) for line in lines]
    tree._set_tree(_with_tests(record, nodes, splits) if tree._tested else nodes)
    return tree


def _with_tests(record: Record, nodes: list[Node], splits: list[str]) -> list[Node]:
    fields = record.get_fields("boundary", Boundary, _BOUNDARY) if splits else []
    boundaries = {name: Boundary(*own) for name, *own in zip(splits, *fields, strict=True)}
    evidence = np.transpose(record.get_fields("node", Evidence, _EVIDENCE)).tolist()
    return [
        node._replace(boundary=boundaries.get(node.name), evidence=Evidence(*own))
        for node, own in zip(nodes, evidence, strict=True)
    ]


# A standardised value z has the log density constant + slope x z - precision x z²/2.
_NORMAL_LINES = {"constant": SEEN, "slope": FIRST, "precision": PRECISION}


def _write_normals(record: Record, dim: str, prefix: str, model: Any, parameters: Floats) -> None:
    real = parameters[..., : model.n_features]
    record.put(
        f"{dim} feature", **{prefix + name: real[..., line, :] for name, line in _NORMAL_LINES.items()}
    )


def _read_normals(record: Record, dim: str, prefix: str, model: Any, weights: Floats) -> Floats:
    parameters = model.new_parameters(*weights.shape)
    parameters[..., WEIGHT, 0] = weights
    for name, line in _NORMAL_LINES.items():
        parameters[..., line, :] = pad(record.get(f"{dim} feature", prefix + name), 1.0)
    parameters[..., SECOND, :] = -0.5 * parameters[..., PRECISION, :]
    return checked(parameters)


def _log_betas(model: Any, parameters: Floats) -> Floats:
    """Return a view of -log B(α, β). It is saved, since it cannot be recomputed exactly from tiny shapes."""
    return parameters[..., SEEN, : model.n_features]


def _write_shapes(record: Record, dim: str, prefix: str, model: Any, parameters: Floats) -> None:
    alpha, beta = model.shapes(parameters)
    record.put(f"{dim} feature", **{f"{prefix}alpha": alpha, f"{prefix}beta": beta})
    if isinstance(model, Independent):
        record.put(f"{dim} feature", **{f"{prefix}log_beta": -_log_betas(model, parameters)})


def _read_shapes(record: Record, dim: str, prefix: str, model: Any, weights: Floats) -> Floats:
    alpha, beta = (record.get(f"{dim} feature", prefix + name) for name in ("alpha", "beta"))
    parameters = model.parameters_of(weights, alpha, beta)
    if isinstance(model, Independent):
        _log_betas(model, parameters)[:] = -record.get(f"{dim} feature", f"{prefix}log_beta")
    return checked(parameters)
