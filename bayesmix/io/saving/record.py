"""One group of a saved file, and the parts that all kinds of model have."""

import datetime
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.data.kinds import Kind
from bayesmix.data.parts import is_dask
from bayesmix.data.power import PowerTransform
from bayesmix.distributions.base import Distribution, distribution_class
from bayesmix.estimators.training import Training
from bayesmix.fitting.novelty import Reach
from bayesmix.runtime.arrays import Floats

# For each tag in a file, the types that get it and what reads their text.
_TIMES: dict[str, tuple[Any, Any]] = {
    "period": (pd.Period, pd.Period),
    "timestamp": (datetime.datetime | np.datetime64, pd.Timestamp),
    "duration": (datetime.timedelta | np.timedelta64, pd.Timedelta),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
}
_REACH = *["class feature"] * 2, *["class"] * 3


class Array(NamedTuple):
    dims: tuple[str, ...]
    values: Any
    facts: dict[str, Any]


class Record:
    """Named arrays and facts. A reader states an array's dimensions, so that their sizes must agree."""

    def __init__(self, facts: Mapping[str, Any] | None = None) -> None:
        self.facts = dict(facts or {})
        self.arrays: dict[str, Array] = {}
        self.sizes: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def add(self, name: str, array: Array) -> None:
        for dim, size in zip(array.dims, array.values.shape, strict=True):
            if self.sizes.setdefault(dim, size) != size:
                raise ValueError(f"{name} has {size} of {dim}, where others have {self.sizes[dim]}")
        self.arrays[name] = array

    def put(self, dims: str, **arrays: Any) -> None:
        """Store arrays whose dimensions are the words of `dims`."""
        for name, values in arrays.items():
            self.add(name, Array(tuple(dims.split()), np.asarray(values), {}))

    def get(self, dims: str, name: str, kind: Any = np.float64) -> Any:
        array = self.arrays[name]
        return np.array(array.values.transpose([*map(array.dims.index, dims.split())]), kind, order="C")

    def starting_with(self, prefix: str) -> dict[str, Any]:
        """The arrays whose names start with `prefix`, under the rest of their names."""
        found = self.arrays.items()
        return {name.removeprefix(prefix): array.values for name, array in found if name.startswith(prefix)}

    def put_fields(self, prefix: str, kind: Any, dims: Sequence[str], arrays: Iterable[Any]) -> None:
        """Store an array for each field of a named tuple."""
        for field, own, array in zip(kind._fields, dims, arrays, strict=True):
            self.put(own, **{f"{prefix}_{field}": array})

    def get_fields(self, prefix: str, kind: Any, dims: Sequence[str]) -> list[Floats]:
        return [self.get(own, f"{prefix}_{field}") for field, own in zip(kind._fields, dims, strict=True)]

    def nest(self, name: str, inner: "Record") -> None:
        """Store another record, with `name` before each of its own names."""
        for old, array in inner.arrays.items():
            self.add(f"{name}__{old}", array._replace(dims=tuple(f"{name}__{dim}" for dim in array.dims)))
        self.facts.update({f"{name}__{old}": value for old, value in inner.facts.items()})

    def nested(self, name: str) -> "Record":
        prefix = f"{name}__"
        inner = Record(
            {key.removeprefix(prefix): v for key, v in self.facts.items() if key.startswith(prefix)}
        )
        for own in self.starting_with(prefix):
            array = self.arrays[prefix + own]
            inner.add(own, array._replace(dims=tuple(dim.removeprefix(prefix) for dim in array.dims)))
        return inner

    def put_text(self, dim: str, name: str, texts: Iterable[str]) -> None:
        self.put(dim, **{name: np.array(list(texts), object)})

    def get_text(self, dim: str, name: str) -> list[str]:
        return [str(text) for text in self.get(dim, name, object)]

    def put_json(self, name: str, value: Any) -> None:
        self.facts[name] = json.dumps(value, default=_plain)

    def get_json(self, name: str) -> Any:
        return json.loads(self.facts[name], object_hook=_as_range)

    def put_labels(self, dim: str, name: str, labels: Any) -> None:
        """Names of rows or columns: numbers or text as they are, and anything else as JSON."""
        index = labels if isinstance(labels, pd.Index) else pd.Index(labels)
        if isinstance(index.dtype, np.dtype) and index.dtype.kind in "iuf":
            self.put(dim, **{name: index})
        elif all(isinstance(label, str) for label in index.tolist()):
            self.put_text(dim, name, index.tolist())
        else:
            self.put_text(dim, name, (json.dumps(label, default=_tagged) for label in index.tolist()))
            self.arrays[name].facts["encoded"] = "json"
        self.arrays[name].facts["titles"] = json.dumps(list(index.names), default=_plain)

    def get_labels(self, dim: str, name: str) -> pd.Index:
        labels, facts = self.get(dim, name, None), self.arrays[name].facts
        if "encoded" in facts:
            labels = [json.loads(label, object_hook=_untagged) for label in labels]
            labels = [tuple(label) if isinstance(label, list) else label for label in labels]
        titles = json.loads(facts["titles"])
        if len(titles) > 1:
            return pd.MultiIndex.from_tuples(labels, names=titles)
        return pd.Index(labels, tupleize_cols=False).set_names(titles)

    def put_prior(self, name: str, prior: Any, kinds: dict[str, type]) -> None:
        """A dict of numbers, or a dataclass of them that is one of the `kinds`."""
        if prior is None:
            return
        self.facts[name] = next((word for word, kind in kinds.items() if type(prior) is kind), "dict")
        fields = {
            field: value
            for field, value in (prior if isinstance(prior, Mapping) else vars(prior)).items()
            if value is not None
        }
        for field, value in fields.items():
            dims = " ".join(f"{name}_{field}_axis{axis}" for axis in range(np.ndim(value)))
            self.put(dims, **{f"{name}_{field}": np.asarray(value, float)})

    def get_prior(self, name: str, kinds: dict[str, type]) -> Any:
        if name not in self.facts:
            return None
        own = self.starting_with(f"{name}_")
        kind = (kinds | {"dict": dict})[self.facts[name]]
        return kind(**{field: value if value.ndim else float(value) for field, value in own.items()})


def _plain(value: Any) -> Any:
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) else str(value)


def _tagged(label: Any) -> Any:
    """A label for JSON. A time keeps its type, or it would no longer equal the name of its column."""
    if isinstance(label, pd.Period):
        return {"period": [str(label), label.freqstr]}
    kind = next((name for name, (types, _) in _TIMES.items() if isinstance(label, types)), None)
    return _plain(label) if kind is None else {kind: [str(label)]}


def _untagged(found: dict[str, Any]) -> Any:
    ((kind, arguments),) = found.items()
    return _TIMES[kind][1](*arguments)


def _as_range(found: dict[str, Any]) -> Any:
    return range(*found["range"]) if list(found) == ["range"] else found


def write_common(record: Record, estimator: Any, data: bool, **replaced: Any) -> None:
    """Store the options and the columns' names, and with `data` the rows' names, weights and `init`."""
    options, training = estimator.get_params(deep=False), estimator.training_
    options |= {name: value for name, value in replaced.items() if name in options}
    if not isinstance(options.get("random_state"), int | np.integer | None):
        options["random_state"] = None
    if isinstance(kinds := options.get("distribution"), Mapping):
        options["distribution"] = {str(name): kind for name, kind in kinds.items()}
    if not isinstance(options.get("init", ""), str):
        init = options.pop("init")
        options |= {"init": np.asarray(init)} if data and not is_dask(init) else {}
    record.put_json("options", options)

    record.facts["n_columns"] = training.n_columns
    record.put("feature", feature_columns=np.array(training.used, np.int64))
    if training.columns is not None:
        record.put_labels("column", "column_names", list(training.columns))
    if training.kinds is not None:
        record.put_json("column_kinds", training.kinds)
    names, weights = training.row_names, training.sample_weight
    if names is not None:
        record.facts["n_named_rows"] = len(names)
        if data or isinstance(names, pd.RangeIndex):
            record.put_labels("row", "row_names", names)
    if training.fingerprint is not None:
        record.facts["checksum"] = training.fingerprint
    record.facts["weighted"] = int(weights is not None)
    if data and weights is not None and len(weights):
        record.put("row", row_weights=weights)


def read_training(record: Record) -> Training:
    facts, n_columns = record.facts, int(record.facts["n_columns"])
    columns = (
        tuple(record.get_labels("column", "column_names").tolist()) if "column_names" in record else None
    )
    used = (
        record.get("feature", "feature_columns", np.int64).tolist()
        if "feature_columns" in record
        else list(range(n_columns))
    )
    if (columns is not None and len(columns) != n_columns) or not all(0 <= j < n_columns for j in used):
        raise ValueError("its columns do not match their names")
    names = None
    if "row_names" in record:
        names = record.get_labels("row", "row_names")
    elif "n_named_rows" in facts:
        # With no names at all, a table of covariates would be matched by position, and wrongly.
        names = "unsaved name " + pd.RangeIndex(int(facts["n_named_rows"])).astype(str)
    unsaved = np.empty(0) if facts["weighted"] else None
    weights = record.get("row", "row_weights") if "row_weights" in record else unsaved
    kinds = None
    if "column_kinds" in facts:
        kinds = tuple(Kind(str(name), tuple(levels)) for name, levels in record.get_json("column_kinds"))
        if len(kinds) != n_columns:
            raise ValueError("its columns do not match their kinds")
    checksum = int(facts["checksum"]) if "checksum" in facts else None
    return Training(n_columns, columns, used, names, checksum, weights, kinds)


def read_common(record: Record, kind: type) -> Any:
    """Rebuild an estimator with its options and names, for the caller to add the fitted values to."""
    estimator = kind(**record.get_json("options"))
    read_training(record).attach_to(estimator)
    return estimator


def checked(parameters: Floats) -> Floats:
    if not np.isfinite(parameters).all():
        raise ValueError("its parameters are not those of a mixture")
    return parameters


def write_reach(record: Record, estimator: Any) -> None:
    """How far a new sample may lie from each class, for the estimators that know."""
    if (reach := getattr(estimator, "_reach", None)) is not None:
        record.put_fields("reach", Reach, _REACH, reach)


def read_reach(record: Record, estimator: Any) -> None:
    if "reach_means" in record:
        estimator._reach = Reach(*record.get_fields("reach", Reach, _REACH))


def write_transform(record: Record, transform: PowerTransform) -> None:
    record.put("feature", **{f"transform_{name}": values + 0 for name, values in vars(transform).items()})


def read_transform(record: Record) -> PowerTransform:
    kinds = {"low": float, "high": float, "power": float, "offset": float, "mirrored": bool}
    return PowerTransform(*(record.get("feature", f"transform_{name}", kind) for name, kind in kinds.items()))


def write_distribution(record: Record, distribution: Distribution) -> None:
    record.facts["distribution"] = distribution.name
    for name, (dims, value) in distribution.state().items():
        if dims:
            record.put(
                dims, **{name: np.asarray(value, object) if np.asarray(value).dtype.kind == "U" else value}
            )
        elif isinstance(value, str | float):
            record.facts[name] = value
        else:
            record.put_json(f"json_{name}", value)


def read_distribution(record: Record, name: str) -> Distribution:
    state = record.starting_with("") | record.facts
    state |= {
        key.removeprefix("json_"): record.get_json(key) for key in record.facts if key.startswith("json_")
    }
    return distribution_class(name).from_state(state)
