"""How many clusters k-means should look for."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_score

from bayesmix.data.sample import standard_sample
from bayesmix.estimators import checks
from bayesmix.estimators.kmeans import FewDistinctRowsWarning, checked_spread
from bayesmix.fitting import kmeans
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.notices import warn
from bayesmix.runtime.progress import progress
from bayesmix.runtime.threads import parallel_map

# The silhouette and the gap statistic use this many rows, or so many for each cluster if that is more.
_MOST_ROWS = 3000
_ROWS_EACH = 20
_MOST_K = 500
_REFERENCE_STARTS = 3


def choose_k(
    X: Any, ks: Any = range(1, 11), *, n_init: int = 10, n_references: int = 20, random_state: Any = 0
) -> pd.DataFrame:
    """Run k-means for several numbers of clusters, and score the results.

    Parameters
    ----------
    X : array or frame of shape (n, d)
        The rows, with their columns on one scale.
    ks : sequence of int, default 1 to 10
        The numbers of clusters to try.
    n_init : int, default 10
        The starts for each number.
    n_references : int, default 20
        The uniform data sets of the gap statistic, drawn in the box of the principal axes.
    random_state : int, Generator or None, default 0
        The same seed gives the same result.

    Returns
    -------
    DataFrame
        Indexed by k, with the columns

        - `inertia`: the within-cluster sum of squares, whose elbow is the classic guide;
        - `silhouette` and `calinski_harabasz`: higher is better, and neither exists for k = 1;
        - `gap` and `gap_se`: how far log(inertia) lies below that of the uniform data sets, and its
          standard error (Tibshirani, Walther and Hastie 2001);
        - `recommended`: true for the least k whose gap is within two standard errors of the largest.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([[0, 0], [9, 0], [0, 9]] * 30)
    >>> bm.choose_k(X, range(1, 6)).query("recommended").index.tolist()
    [3]
    """
    asked = checks.whole_numbers("ks", ks, _MOST_K)
    n_init = checks.whole_number("n_init", n_init)
    n_references = checks.whole_number("n_references", n_references, 2)
    seed = checks.as_seed(random_state)
    table, weights = checks.training_rows(X, None, None)
    rows, n = Rows(table.values, weights), len(weights)
    around = checked_spread(rows)

    random = np.random.default_rng(seed)
    size = max(_MOST_ROWS, _ROWS_EACH * asked[-1])
    picks = np.arange(n) if n <= size else np.sort(random.choice(n, size, replace=False))
    some = table.values[picks]
    counts = _possible(asked, rows, some)

    with progress("Choosing k", len(counts) * (2 + n_references), "fits") as bar:
        between, inertias, silhouettes = cdist(some, some), [], []
        for k in counts:
            found = _best(rows, around, k, n_init, seed)
            inertias.append(found.inertia)
            silhouettes.append(_silhouette(between, found.labels[picks]))
            bar.update(2)
        sample_inertias = inertias if n <= size else _curve(some, counts, n_init, seed)
        widths = _box(some)

        def reference(own: np.random.Generator) -> list[float]:
            uniform = own.random((len(some), len(widths))) * widths
            curve = _curve(uniform, counts, min(n_init, _REFERENCE_STARTS), seed)
            bar.update(len(counts))
            return curve

        expected = np.log(parallel_map(reference, random.spawn(n_references)))

    within, count = np.array(inertias), np.array(counts)
    frame = pd.DataFrame({"inertia": within, "silhouette": silhouettes}, pd.Index(count, name="k"))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = (n * around.variance - within) / (count - 1) / (within / (n - count))
        frame["calinski_harabasz"] = np.where(count > 1, ratio, np.nan)
        frame["gap"] = expected.mean(axis=0) - np.log(sample_inertias)
    frame["gap_se"] = expected.std(axis=0) * np.sqrt(1 + 1 / n_references)
    top = frame["gap"].idxmax()
    enough = frame["gap"] >= frame.at[top, "gap"] - 2 * frame.at[top, "gap_se"]
    frame["recommended"] = frame.index == enough.idxmax()
    return frame


def _possible(asked: list[int], rows: Rows, some: Floats) -> list[int]:
    """The numbers of clusters that leave something to measure, given the distinct rows."""
    distinct = len(standard_sample(some, np.ones(len(some))).values)
    counts = [k for k in asked if k <= distinct and k < len(some)]
    if counts != asked:
        whose = "X has" if len(some) == len(rows.values) else f"A sample of {len(some):,} rows of X has"
        cause = f"{whose} only {distinct} distinct rows"
        if not counts:
            raise ValueError(f"{cause}, too few for any of ks={asked}. Try smaller numbers.")
        warn(f"{cause}, so k stops at {counts[-1]}.", FewDistinctRowsWarning)
    return counts


def _best(rows: Rows, around: kmeans.Spread, k: int, n_starts: int, seed: int) -> kmeans.Clustering:
    sample = kmeans.start_sample(rows, around, k)
    return kmeans.best_start(rows, sample, k, n_starts, np.random.default_rng(seed))[0]


def _curve(values: Floats, counts: list[int], n_starts: int, seed: int) -> list[float]:
    """The least inertia found for each number of clusters."""
    rows = Rows(values, np.ones(len(values)))
    sample, random = standard_sample(values, rows.weights), np.random.default_rng(seed)
    return [kmeans.best_start(rows, sample, k, n_starts, random)[0].inertia for k in counts]


def _box(values: Floats) -> Floats:
    """The rows' extent along each principal axis. k-means does not see how a box is turned."""
    scores, lengths, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    return np.ptp(scores, axis=0) * lengths


def _silhouette(between: Floats, labels: Ints) -> float:
    if labels.min() == labels.max():
        return np.nan
    return float(silhouette_score(between, labels, metric="precomputed"))
