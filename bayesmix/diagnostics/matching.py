"""A fit's samples: their classes, their weights, and their rows in another table."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.parts import refuse_dask
from bayesmix.data.table import Table, as_weights
from bayesmix.estimators.hierarchy import ModelHierarchy
from bayesmix.estimators.lazy import has_row_results
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.imports import is_instance
from bayesmix.runtime.notices import warn


def _is_posterior(fit: Any) -> bool:
    return is_instance(fit, "bayesmix.bayes.posterior", "Posterior")


def fitted_samples(fit: Any, sample_weight: Any) -> tuple[Floats, Floats]:
    """The memberships, (n, K), which are 0 or 1 for hard clusters, and the given weights or the fit's own."""
    if _is_posterior(fit):
        given = fit.required_data().rows.weights if sample_weight is None else sample_weight
        return fit.membership, as_weights(given, fit.features())
    if not hasattr(fit, "row_names_"):
        raise ValueError(f"This {type(fit).__name__} has no clusters. Pass an estimator after its fit(X).")
    if not has_row_results(fit):
        raise ValueError(
            "This model was fitted on Dask, or built from parameters, so it holds no results for its rows. "
            "Fit a sample in memory, or join its predictions to the other table with Dask."
        )
    if hasattr(fit, "membership_"):
        membership = np.asarray(fit.membership_, np.float64)
    else:
        membership = np.equal.outer(fit.labels_, np.arange(fit.labels_.max() + 1)).astype(float)
    own = fit._weights if isinstance(fit, ModelHierarchy) else fit.training_.sample_weight
    if sample_weight is None and own is not None and not len(own):
        raise ValueError("This fit was saved without its row weights. Pass them as sample_weight.")
    given = own if sample_weight is None else sample_weight
    return membership, as_weights(given, Table(membership, None, fit.row_names_))


def match_samples(fit: Any, table: Any, what: str) -> tuple[Ints, pd.DataFrame]:
    """`match_names` for the rows of a fit."""
    labels = fit.labels if _is_posterior(fit) else fit.labels_
    return match_names(fit.row_names_, len(labels), table, what)


def match_names(names: Any, n_samples: int, table: Any, what: str) -> tuple[Ints, pd.DataFrame]:
    """The positions of the fitted samples that `table` has, and its rows for them in that order.

    A frame or Series is matched by its index or, failing that, by a column of sample names, which
    is then dropped. Where either side has no names, rows are matched by position.
    """
    refuse_dask(table, what)
    frame = _as_frame(table)
    plain = isinstance(table, np.ndarray | list | tuple | dict | pd.Categorical)
    if names is not None and not (plain and isinstance(frame.index, pd.RangeIndex)):
        rows, frame = _by_name(names, frame, what)
        if (rows >= 0).any():
            return _matched(rows, names, frame, what)
        raise ValueError(
            f"No fitted sample is in {what}: the fit has {_some(names)}, and {what} has "
            f"{_some(frame.index)}. Index {what} by the same names, or pass an array to match by position."
        )
    if len(frame) != n_samples:
        raise ValueError(
            f"{what} has {len(frame):,} rows and the fit has {n_samples:,}. Give one row for each sample, "
            "in order, or use frames indexed by sample name for both."
        )
    return np.arange(n_samples), frame


def _as_frame(table: Any) -> pd.DataFrame:
    if type(table).__module__.startswith("polars"):
        table = table.to_pandas()
    return table if isinstance(table, pd.DataFrame) else pd.DataFrame(table, copy=False).infer_objects()


def _by_name(names: pd.Index, frame: pd.DataFrame, what: str) -> tuple[Ints, pd.DataFrame]:
    """Each name's row in `frame`, or −1."""
    if names.name is not None and names.name in frame.columns and frame.index.name != names.name:
        frame = frame.set_index(names.name)
    elif not _comparable(frame.index, names).isin(_comparable(names, frame.index)).any():
        texts = frame.select_dtypes(exclude=["number", "bool"])
        found = [_text(pd.Index(column)).isin(_text(names)).sum() for _, column in texts.items()]
        if any(found):
            frame = frame.set_index(texts.columns[np.argmax(found)])
    wanted, offered = _comparable(names, frame.index), _comparable(frame.index, names)
    useful = np.flatnonzero(offered.isin(wanted))
    for owner, index in (("The fitted data", wanted), (what, offered[useful])):
        if index.has_duplicates:
            raise ValueError(
                f"{owner} has several rows named {_some(index[index.duplicated()].unique())}. "
                "Give each sample one row and its own name, or pass an array to match by position."
            )
    return np.append(useful, -1)[offered[useful].get_indexer(wanted)], frame


def _comparable(names: pd.Index, others: pd.Index) -> pd.Index:
    """A header gives the sample 101 as text, where a column gives it as a number."""
    numbers = pd.api.types.is_numeric_dtype(names) and pd.api.types.is_numeric_dtype(others)
    return names if numbers else _text(names)


def _text(names: pd.Index) -> pd.Index:
    # Objects, because Arrow's strings are slow to search for many values.
    whole = pd.Index(names.to_flat_index().to_series().convert_dtypes())
    return whole.astype(str).str.strip().astype(object)


def _matched(rows: Ints, names: pd.Index, frame: pd.DataFrame, what: str) -> tuple[Ints, pd.DataFrame]:
    found = np.flatnonzero(rows >= 0)
    if len(found) < len(names):
        warn(
            f"{len(names) - len(found):,} of the {len(names):,} fitted samples are not in {what} and are "
            f"left out: {_some(names[rows < 0])}. {len(frame) - len(found):,} of its rows match no sample.",
        )
    return found, frame if np.array_equal(rows, np.arange(len(frame))) else frame.iloc[rows[found]]


def _some(names: pd.Index) -> str:
    return ", ".join(map(repr, names[:3].tolist())) + (", ..." if len(names) > 3 else "") or "no rows"
