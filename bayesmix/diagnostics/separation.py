"""The probes that tell two classes apart."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.table import Table, as_weights
from bayesmix.diagnostics.matching import fitted_samples, match_names
from bayesmix.estimators.pipelines import takes_pipeline
from bayesmix.runtime.arrays import Floats

_BLOCK_CELLS = 1 << 20


@takes_pipeline
def separating_probes(fit: Any, X: Any, a: Any, b: Any = None, *, sample_weight: Any = None) -> pd.DataFrame:
    """The probes of `X`, those that best tell class `a` from class `b` first.

    Parameters
    ----------
    fit : fitted estimator, or labels
        Labels are a Series, array or list with a value for each sample. A missing one is in no class.
    X : array or frame of shape (samples, probes)
        Matched to the fit by sample name. It may hold NaN, and probes that were not fitted.
    a : class, or list of classes
        A class is a label, a cluster's number, or the name of an RPMM node such as "rL".
    b : class, or list of classes, optional
        Without it, `a` is set against all other classes.
    sample_weight : array of shape (n,), optional
        One for each fitted sample. By default, the weights of the fit.

    Returns
    -------
    DataFrame
        A row for each probe: ``mean_a``, ``mean_b`` and their ``difference``; ``weight_a``
        and ``weight_b``, the memberships summed over observed cells; ``correlation`` between the probe
        and being in `a` rather than `b`; and ``score``, that times √(weight − 1), whose size sets the
        order. There is no p-value, since the classes were chosen to differ on these data.

    Examples
    --------
    >>> X = [[0.5, 0.1], [0.4, 0.2], [0.4, 0.8], [0.5, 0.9]]
    >>> bm.separating_probes(["normal", "normal", "tumour", "tumour"], X, "tumour").index.tolist()
    [1, 0]
    """
    if not pd.api.types.is_list_like(fit):
        (membership, counts), samples = fitted_samples(fit, sample_weight), fit.row_names_
        find = partial(_classes, n_classes=membership.shape[1], leaves=list(getattr(fit, "leaves_", ())))
        if hasattr(fit, "classes_"):
            find = partial(_levels, levels=pd.Index(fit.classes_))
    else:
        if np.ndim(fit) != 1:
            raise ValueError("Pass a fitted estimator, or one label for each sample, before X.")
        codes, levels = pd.factorize(pd.Series(fit))
        membership, samples = np.equal.outer(codes, range(len(levels))), getattr(fit, "axes", [None])[0]
        counts, find = (
            as_weights(sample_weight, Table(membership, None, samples)),
            partial(_levels, levels=levels),
        )
    first = find(a)
    second = sorted(set(range(membership.shape[1])) - set(first)) if b is None else find(b)
    if set(first) & set(second) or not second:
        raise ValueError(f"a={a!r} and b={b!r} must be separate sets of classes, with neither empty.")
    rows, frame = match_names(samples, len(membership), X, "X")
    weights = counts[rows] * np.array([membership[rows][:, side].sum(axis=1) for side in (first, second)])
    try:
        values = frame.to_numpy(np.float64, na_value=np.nan)
    except (ValueError, TypeError) as error:
        raise ValueError(f"X must hold numbers only ({error}). Leave out its other columns.") from None
    step = max(1, _BLOCK_CELLS // len(values))
    blocks = [_contrast(weights, values[:, j : j + step]) for j in range(0, max(1, values.shape[1]), step)]
    names = ["mean_a", "mean_b", "difference", "weight_a", "weight_b", "correlation", "score"]
    table = pd.DataFrame(np.hstack(blocks).T, frame.columns.to_flat_index().rename("probe"), names)
    return table.sort_values("score", key=np.abs, ascending=False, kind="stable")


def _levels(wanted: Any, levels: pd.Index) -> list[int]:
    """The places among the distinct labels of one label or a list of them."""
    known, asked = levels.tolist(), list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
    if not asked or any(label not in known for label in asked):
        raise ValueError(f"The labels have no class {wanted!r}. They include {known[:10]}.")
    return sorted({known.index(label) for label in asked})


def _classes(wanted: Any, n_classes: int, leaves: list[str]) -> list[int]:
    """The columns of the membership that a number, a node's name or a list of them stands for."""
    found = []
    if isinstance(wanted, str):
        found = [k for k, leaf in enumerate(leaves) if wanted == "root" or leaf.startswith(wanted or "?")]
    elif isinstance(wanted, Iterable):
        found = sorted({k for one in wanted for k in _classes(one, n_classes, leaves)})
    elif wanted in range(n_classes):
        found = [int(wanted)]
    if not found:
        named = f", the leaves {', '.join(leaves)} and the nodes above them" if leaves else ""
        raise ValueError(f"The fit has no class {wanted!r}. It has 0 to {n_classes - 1}{named}.")
    return found


def _contrast(weights: Floats, values: Floats) -> Floats:
    if np.isinf(values).any():
        raise ValueError("X holds infinity. Make those cells NaN, or give beta_to_m a margin.")
    seen = ~np.isnan(values)
    sizes = weights @ seen
    total = sizes.sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        centre = weights.sum(axis=0) @ np.where(seen, values, 0) / total
        centred = np.where(seen, values - centre, 0)
        # A class that is all but unobserved would borrow the other's values through tiny memberships.
        means = np.where(sizes >= 0.5, weights @ centred / sizes, np.nan)
        spread = np.sqrt(weights.sum(axis=0) @ centred**2 / total)
        spread[spread <= 1e-14 * np.abs(centre)] = np.inf
        correlation = (means[0] - means[1]) * np.sqrt(sizes.prod(axis=0)) / total / spread
        score = correlation * np.sqrt(total - 1)
    return np.vstack([means + centre, means[0] - means[1], sizes, correlation, score])
