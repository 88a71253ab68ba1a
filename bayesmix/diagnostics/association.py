"""Which covariates go with the classes of a fit."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import fft

from bayesmix.diagnostics.matching import fitted_samples, match_samples
from bayesmix.estimators import checks
from bayesmix.estimators.pipelines import takes_pipeline
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.progress import progress

MOST_LEVELS = 1000
MOST_PERMUTATIONS = 1_000_000
MOST_COPIES = 10_000_000
_COLUMNS = ["kind", "n", "levels", "measure", "effect", "chance", "p_value", "p_adjusted", "status"]


@takes_pipeline
def associate(
    fit: Any,
    covariates: Any,
    *,
    categorical: Sequence[Any] | str = (),
    n_permutations: int = 10_000,
    sample_weight: Any = None,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Test each covariate against the classes of `fit`, by permutation, on the soft memberships.

    Parameters
    ----------
    fit : fitted estimator, Pipeline or Posterior
        It gives the classes.
    covariates : frame, Series or array
        One row a sample, matched by name where both sides have names. A missing value leaves its
        sample out of that covariate's test.
    categorical : str or sequence of str, optional
        Numeric columns that are codes, such as a batch number.
    n_permutations : int, default 10,000
        The least number of arrangements tried, the observed one among them.
    sample_weight : int array of shape (n,), optional
        One for each fitted sample, which counts as that many independent ones. By default, the
        weights of the fit; `KMeans` keeps none.
    random_state : int, Generator or None, default 0
        The same seed gives the same result.

    Returns
    -------
    DataFrame
        A row for each covariate: `kind`; `n`, the samples used; `levels`; `effect`, from 0 to 1, which is
        Cramér's V or the correlation ratio as `measure` says; `chance`, the root mean square of the effect
        over all permutations; `p_value`; `p_adjusted`, by Holm's method; and `status`, "ok" or why there
        is no test. ``attrs["unmatched"]`` counts the fitted samples that `covariates` lacks.

    Examples
    --------
    >>> import pandas as pd
    >>> X = np.random.default_rng(0).normal([[0, 0]] * 60 + [[4, 1]] * 40)
    >>> fit = bm.GaussianMixture(2, family="VVV").fit(X)
    >>> sheet = pd.DataFrame({"site": ["north"] * 60 + ["south"] * 40, "sex": ["f", "m"] * 50})
    >>> (bm.associate(fit, sheet)["p_adjusted"] < 0.05).to_dict()
    {'site': True, 'sex': False}
    """
    n_permutations = checks.whole_number("n_permutations", n_permutations, 20, MOST_PERMUTATIONS)
    membership, weights = fitted_samples(fit, sample_weight)
    copies = _copies(weights)
    rows, frame = match_samples(fit, covariates, "covariates")
    coded = coded_covariates(frame, categorical)
    # One seed for all, so that a covariate's p-value does not depend on its neighbours.
    seed = checks.as_seed(random_state)
    results = []
    with progress("Permuting", frame.shape[1], "covariates") as bar:
        for values, numeric in coded:
            seen = np.repeat(np.arange(len(rows)), copies[rows] * ~np.isnan(values))
            random = np.random.default_rng(seed)
            results.append(_test(membership[rows[seen]], values[seen], numeric, n_permutations, random))
            bar.update()
    table = pd.DataFrame(results, index=frame.columns.to_flat_index().rename("covariate"), columns=_COLUMNS)
    table["p_adjusted"] = _holm(table["p_value"].to_numpy(float))
    table.attrs["unmatched"] = len(membership) - len(rows)
    return table.astype({"levels": "Int64"})


def _copies(weights: Floats) -> Ints:
    """How often each sample enters the permutations."""
    if (weights % 1).any():
        raise ValueError(
            "A permutation test shuffles the copies of each sample, so it needs whole weights. "
            "Pass sample_weight=1 to count each sample once."
        )
    if weights.sum() > max(MOST_COPIES, len(weights)):
        raise ValueError(
            f"The weights add up to {weights.sum():,.0f}, and at most {MOST_COPIES:,} copies are shuffled. "
            "Pass a smaller sample_weight."
        )
    return weights.astype(np.int64)


def coded_covariates(frame: pd.DataFrame, categorical: Sequence[Any] | str) -> list[tuple[Floats, bool]]:
    """Each covariate as numbers or codes, and whether it is numeric."""
    codes = [categorical] if isinstance(categorical, str) else list(categorical)
    if unknown := [name for name in codes if name not in frame.columns]:
        raise ValueError(f"categorical names {unknown[0]!r}, but the covariates are {list(frame.columns)}.")
    return [_coded(column, name in codes) for name, column in frame.items()]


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
    classes = membership.T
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
