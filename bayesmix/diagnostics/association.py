"""What the classes of a fit go with: covariates, and the probes that tell two classes apart."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import fft
from sklearn.utils import check_random_state

from bayesmix.diagnostics.matching import match_samples
from bayesmix.estimators.lazy import has_row_results
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.progress import progress

MOST_LEVELS = 1000
MOST_PERMUTATIONS = 1_000_000
_COLUMNS = ["kind", "n", "levels", "measure", "effect", "chance", "p_value", "p_adjusted", "status"]
_BLOCK_CELLS = 1 << 20


def associate(
    fit: Any,
    covariates: Any,
    *,
    categorical: Sequence[Any] | str = (),
    n_permutations: int = 10_000,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Test each covariate against the classes of `fit`, by permutation, on the soft memberships.

    Parameters
    ----------
    fit : a fitted mixture or RPMM
    covariates : frame, Series or array
        One row a sample, matched by name where both sides have names. A missing value leaves its
        sample out of that covariate's test.
    categorical : column names
        Numeric columns that are codes, such as a batch number.
    n_permutations : int
        The least number of arrangements tried, the observed one among them.

    Returns
    -------
    A frame with a row for each covariate: ``kind``; ``n``, the samples used; ``levels``; ``effect``,
    from 0 to 1, which is Cramér's V or the correlation ratio as ``measure`` says; ``chance``, the
    root mean square of the effect over all permutations; ``p_value``; ``p_adjusted``, by Holm's
    method; and ``status``, "ok" or why there is no test. ``attrs["unmatched"]`` counts the fitted
    samples that `covariates` lacks.
    """
    if not (isinstance(n_permutations, numbers.Integral) and 20 <= n_permutations <= MOST_PERMUTATIONS):
        raise ValueError(
            f"n_permutations is {n_permutations!r}. Give a whole number from 20 to {MOST_PERMUTATIONS:,}."
        )
    membership = _membership(fit)
    rows, frame = match_samples(fit, covariates, "covariates")
    codes = [categorical] if isinstance(categorical, str) else list(categorical)
    if unknown := [name for name in codes if name not in frame.columns]:
        raise ValueError(f"categorical names {unknown[0]!r}, but the covariates are {list(frame.columns)}.")
    # One seed for all, so that a covariate's p-value does not depend on its neighbours.
    seed = check_random_state(random_state).randint(2**31)
    results = []
    with progress("Permuting", frame.shape[1], "covariates") as bar:
        for name, column in frame.items():
            values, numeric = _coded(column, name in codes)
            seen = ~np.isnan(values)
            random = np.random.default_rng(seed)
            results.append(_test(membership[rows[seen]], values[seen], numeric, n_permutations, random))
            bar.update()
    table = pd.DataFrame(results, index=frame.columns.to_flat_index().rename("covariate"), columns=_COLUMNS)
    table["p_adjusted"] = _holm(table["p_value"].to_numpy(float))
    table.attrs["unmatched"] = len(membership) - len(rows)
    return table.astype({"levels": "Int64"})


def _membership(fit: Any) -> Floats:
    if hasattr(fit, "n_rows_") and not has_row_results(fit):
        raise ValueError(
            "This mixture was fitted on Dask, so it has neither its rows' names nor their memberships in "
            "memory. Fit a sample in memory, or join membership_table(X) to the other table with Dask."
        )
    if not hasattr(fit, "membership_"):
        raise ValueError(f"This {type(fit).__name__} has no membership_. Pass a mixture after its fit(X).")
    return np.asarray(fit.membership_, np.float64)


def _coded(column: pd.Series, categorical: bool) -> tuple[Floats, bool]:
    """A covariate as numbers or as the codes of its levels, NaN where missing, and which it is."""
    column = column.infer_objects()
    if not categorical and column.dtype.kind in "mM":
        column = (column - column.min()).dt.total_seconds()
    if not categorical and column.dtype.kind in "iuf":
        values = column.to_numpy(np.float64, na_value=np.nan)
        if np.isinf(values).any():
            sample = column.index[np.isinf(values)].tolist()[0]
            raise ValueError(f"Covariate {column.name!r} is infinite for {sample!r}. Correct or blank it.")
        return values, True
    codes, levels = pd.factorize(column)
    blank = np.append([isinstance(level, str) and not level.strip() for level in levels], True).astype(bool)
    return np.where(blank[codes], np.nan, codes), False


def _test(
    membership: Floats, values: Floats, numeric: bool, n_permutations: int, random: np.random.Generator
) -> dict[str, Any]:
    """Both tests are the squared length of AᵀB, for scaled memberships A and orthonormal columns B.

    With B the centred covariate that is the share of its variance between classes. With B the
    levels' indicators it is Pearson's χ²/n of the soft table of classes by levels.
    """
    n = len(values)
    levels, counts = np.unique(values, return_counts=True)
    row: dict[str, Any] = {"kind": "numeric" if numeric else "categorical", "n": n}
    row["levels"] = None if numeric else len(levels)
    if len(levels) < 2:
        return row | {"status": "one value only" if n else "no values"}
    if not numeric and (len(levels) == n or len(levels) > MOST_LEVELS):
        return row | {"status": "a level for each sample" if len(levels) == n else "too many levels"}
    # What the components leave over belongs to the noise.
    classes = np.vstack([membership.T, (1 - membership.sum(axis=1)).clip(0)])
    weights = classes.sum(axis=1)
    present = weights > 1e-3
    if present.sum() < 2:
        return row | {"status": "one class only"}
    classes = (classes[present] - weights[present, None] / n) / np.sqrt(weights[present, None])

    if numeric:
        values = values - values.mean()
        values /= np.abs(values).max()
    shifts = _Shifts(classes, n_permutations, random)
    arranged = shifts.arrange(values)
    columns: Iterable[Floats] = (
        [arranged / np.linalg.norm(values)]
        if numeric
        else ((arranged == level) / np.sqrt(count) for level, count in zip(levels, counts, strict=True))
    )
    statistics = np.asarray(sum(map(shifts.squared_products, columns)))
    observed = statistics[0, 0]
    freedom = 1 if numeric else len(levels) - 1
    largest = min(freedom, len(classes) - 1)
    return row | {
        "measure": "correlation ratio" if numeric else "Cramér's V",
        "effect": min(1.0, np.sqrt(observed / largest)),
        "chance": np.sqrt(np.sum(classes**2) * freedom / (n - 1) / largest),
        "p_value": np.mean(statistics >= observed * (1 - 1e-9) - 1e-20),
        "status": "ok",
    }


class _Shifts:
    """Thousands of permutations for the price of a few: every cyclic shift of some shuffles.

    Fourier transforms give the products at all shifts at once. The shifts are a group and the
    shuffles are uniform, so under the null the observed arrangement is equally likely to be any of
    those tried, and the test is exact. Long data turn as several rings in
    step, and the few samples that fill no ring stay in place.
    """

    def __init__(self, classes: Floats, n_permutations: int, random: np.random.Generator) -> None:
        n = classes.shape[1]
        self.rings = max(1, n // n_permutations)
        self.length = n // self.rings
        self.turning = self.rings * self.length
        # Shuffling both sides alike keeps the observed pairs, but parts the neighbours of a sorted file.
        self.orders = random.permuted(np.tile(np.arange(n), (-(-n_permutations // self.length), 1)), axis=1)
        classes = classes[:, self.orders[0]]
        self.spectra, self.resting = self._spectra(classes).conj(), classes[:, self.turning :]

    def arrange(self, values: Floats) -> Floats:
        """The covariate in each shuffle, (shuffles, n). The first is as observed."""
        return values[self.orders]

    def squared_products(self, arranged: Floats) -> Floats:
        """Σₖ (class k · covariate)² for each shuffle and shift."""
        spectra, total = self._spectra(arranged), np.zeros((len(arranged), self.length))
        for turning, resting in zip(self.spectra, self.resting, strict=True):
            products = fft.irfft(np.einsum("srf,rf->sf", spectra, turning), self.length)
            total += (products + (arranged[:, self.turning :] @ resting)[:, None]) ** 2
        return total

    def _spectra(self, rows: Floats) -> Any:
        return fft.rfft(rows[:, : self.turning].reshape(len(rows), self.rings, self.length))


def _holm(p_values: Floats) -> Floats:
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def separating_probes(fit: Any, X: Any, a: Any, b: Any = None) -> pd.DataFrame:
    """The probes of `X`, those that best tell class `a` from class `b` first.

    Parameters
    ----------
    fit : a fitted mixture or RPMM
    X : (samples, probes)
        Matched to the fit by sample name. It may hold NaN, and probes that were not fitted.
    a, b : a class's number, the name of an RPMM node such as "rL", or a list of them
        Without `b`, `a` is set against all other samples.

    Returns
    -------
    A frame with a row for each probe: ``mean_a``, ``mean_b`` and their ``difference``; ``weight_a``
    and ``weight_b``, the memberships summed over observed cells; ``correlation`` between the probe
    and being in `a` rather than `b`; and ``score``, that times √(weight − 1), whose size sets the
    order. There is no p-value, since the classes were chosen to differ on these data.
    """
    membership = _membership(fit)
    first = _classes(fit, a)
    second = sorted(set(range(membership.shape[1])) - set(first)) if b is None else _classes(fit, b)
    if set(first) & set(second) or not second:
        raise ValueError(f"a={a!r} and b={b!r} must be separate sets of classes, with neither empty.")
    rows, frame = match_samples(fit, X, "X")
    weights = np.array([membership[rows][:, side].sum(axis=1) for side in (first, second)])
    try:
        values = frame.to_numpy(np.float64, na_value=np.nan)
    except (ValueError, TypeError) as error:
        raise ValueError(f"X must hold numbers only ({error}). Leave out its other columns.") from None
    step = max(1, _BLOCK_CELLS // len(values))
    blocks = [_contrast(weights, values[:, j : j + step]) for j in range(0, max(1, values.shape[1]), step)]
    names = ["mean_a", "mean_b", "difference", "weight_a", "weight_b", "correlation", "score"]
    table = pd.DataFrame(np.hstack(blocks).T, frame.columns.to_flat_index().rename("probe"), names)
    return table.sort_values("score", key=np.abs, ascending=False, kind="stable")


def _classes(fit: Any, wanted: Any) -> list[int]:
    """The columns of the membership that a number, a node's name or a list of them stands for."""
    n_classes, leaves = fit.membership_.shape[1], list(getattr(fit, "leaves_", ()))
    found = []
    if isinstance(wanted, str):
        found = [k for k, leaf in enumerate(leaves) if wanted == "root" or leaf.startswith(wanted or "?")]
    elif isinstance(wanted, Iterable):
        found = sorted({k for one in wanted for k in _classes(fit, one)})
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
