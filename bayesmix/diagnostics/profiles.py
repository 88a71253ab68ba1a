"""How the clusters differ on columns that were not clustered.

Averaging a column over each cluster's rows blurs the differences, since some rows are in the wrong cluster.
If the column depends on the features only through the cluster, its expectation is Σₖ membershipₖ · meanₖ.
So the means are the coefficients of its regression on the memberships, which is the correction of Bolck,
Croon and Hagenaars (2004) with proportional assignment (Vermunt 2010).
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesmix.bayes.posterior import Posterior
from bayesmix.data.table import Table
from bayesmix.diagnostics.association import coded_covariates
from bayesmix.diagnostics.matching import fitted_samples, match_samples
from bayesmix.estimators import checks
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.pipelines import split_pipeline
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.notices import warn
from bayesmix.runtime.progress import progress
from bayesmix.runtime.threads import parallel_map

MOST_LEVELS = 50
_REPLICATES, _SAMPLED_ROWS = 100, 3000
_RULES = Rules(1e-3, 1000)
_CRISP = 1e-3  # With less mean uncertainty than this, the parameters' error moves no membership.


def profile(
    fit: Any,
    table: Any,
    *,
    prob: float = 0.9,
    categorical: Sequence[Any] | str = (),
    sample_weight: Any = None,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Estimate each cluster's mean or proportions of other columns, corrected for misclassification.

    The correction assumes that, within a cluster, a column is unrelated to the features. For a mixture or
    a posterior, the intervals also allow for the error in the mixture's own parameters.

    Parameters
    ----------
    fit : fitted estimator, Pipeline or Posterior
        It gives the clusters. Hard clusters, such as those of `KMeans`, get plain means.
    table : frame, Series or array
        One row for each fitted row, matched by name where both sides have names. A missing value leaves
        its row out of that column. Columns that were clustered are left out, with a warning.
    prob : float, default 0.9
        The confidence of the intervals.
    categorical : str or sequence of str, optional
        Numeric columns that are codes. Text, categories and booleans always are, with up to 50 levels.
    sample_weight : array of shape (n,), optional
        A row counts as that many copies. By default, the weights of the fit.
    random_state : int, Generator or None, default 0
        Seeds the simulation of a mixture's error.

    Returns
    -------
    DataFrame
        `estimate`, `lower` and `upper` by `column` and `cluster`. A categorical column has lines for each
        level, named "column=level". Noise is cluster -1.

    Examples
    --------
    >>> import pandas as pd
    >>> random = np.random.default_rng(0)
    >>> fit = bm.GaussianMixture(2).fit(random.normal(np.repeat([0, 4], [600, 400])))
    >>> others = pd.DataFrame({"age": random.normal(np.repeat([30, 50], [600, 400]), 3)})
    >>> bm.profile(fit, others).loc["age"]["estimate"].round().tolist()
    [30.0, 50.0]
    """
    _, above = checks.tails(prob)
    model, seed = split_pipeline(fit)[0], checks.as_seed(random_state)
    membership, weights = fitted_samples(model, sample_weight)
    rows, frame = match_samples(model, table, "table")
    columns = list(_columns(frame.loc[:, ~_clustered(fit, frame)], categorical))
    if not columns:
        raise ValueError(
            "The table has no column to profile. Give numbers or categories that were not clustered."
        )
    distortions = _distortions(model, membership, weights, seed)
    membership, weights, lines = membership[rows], weights[rows], []
    for _, values, are_shares in columns:
        estimate, variance, n_rows = _regression(membership, weights, values)
        if distortions is not None:
            # The central range of the replicates, since a few of them can lie far out.
            low, high = np.quantile(distortions @ np.nan_to_num(estimate), [0.05, 0.95], axis=0)
            variance = variance + ((high - low) / (2 * special.ndtri(0.95))) ** 2
        reach = special.stdtrit(n_rows - 1, above) * np.sqrt(variance)
        found = np.stack([estimate, estimate - reach, estimate + reach])
        lines.append(
            (_as_shares(found, n_rows, special.ndtri(above)) if are_shares else found).T.reshape(-1, 3)
        )
    names, clusters = (
        [name for own, _, _ in columns for name in own],
        _cluster_names(model, membership.shape[1]),
    )
    if len(set(names)) < len(names):
        raise ValueError("Two of the table's columns have one name. Rename or drop one.")
    codes = np.indices((len(names), len(clusters))).reshape(2, -1)
    index = pd.MultiIndex([pd.Index(names, object), clusters], codes, names=["column", "cluster"])
    return pd.DataFrame(np.concatenate(lines), index, ["estimate", "lower", "upper"])


def _clustered(fit: Any, frame: pd.DataFrame) -> Any:
    """Which of the columns were features, for which the correction does not hold."""
    model, steps = split_pipeline(fit)
    model, steps = (model.fit, model.draws.steps) if isinstance(model, Posterior) else (model, steps)
    names = model.columns_ if model.training_.columns is not None else ()
    if steps and hasattr(steps[0][0], "feature_names_in_") and not hasattr(steps[0][0], "transformers_"):
        names = steps[0][0].feature_names_in_
    if (found := frame.columns.map(str).isin(names)).any():
        warn(
            f"The columns {frame.columns[found].tolist()[:10]} were clustered, so they are left out. "
            "The fit's summary describes them."
        )
    return found


def _columns(frame: pd.DataFrame, categorical: Any) -> Iterator[tuple[list[Any], Floats, bool]]:
    """For each column: the names of its lines, their (n, lines) values, and whether those are indicators."""
    for (name, column), (values, numeric) in zip(
        frame.items(), coded_covariates(frame, categorical), strict=True
    ):
        codes, firsts = np.unique(values[~np.isnan(values)], return_index=True)
        if column.dtype.kind in "mM" and numeric:
            warn(f"Column {name!r} holds times, so it is left out. Turn them into numbers, such as days.")
        elif numeric:
            yield [name], values[:, None], False
        elif not 0 < len(codes) <= MOST_LEVELS:
            warn(f"Column {name!r} has {len(codes):,} levels, so it is left out. The most is {MOST_LEVELS}.")
        else:
            levels = column[~np.isnan(values)].iloc[firsts].reset_index(drop=True)
            levels = levels.astype(str).sort_values() if levels.dtype == object else levels.sort_values()
            indicators = np.where(np.isnan(values)[:, None], np.nan, values[:, None] == codes[levels.index])
            yield [f"{name}={level}" for level in levels], indicators, True


def _regression(membership: Floats, weights: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
    """The clusters' means, their sandwich variances, and the rows that each is worth: (K, lines) each."""
    seen = ~np.isnan(values[:, 0])
    membership, weights, values = membership[seen], weights[seen], values[seen]
    present = weights @ membership > 0.5
    found = np.full((3, len(present), values.shape[1]), np.nan)
    membership = membership[:, present]
    influence = np.linalg.pinv(membership.T * weights @ membership) @ membership.T
    estimate = influence * weights @ values
    n_rows = np.maximum(1 / (influence**2 @ weights), 1.001)[:, None]
    variance = influence**2 * weights @ (values - membership @ estimate) ** 2 * n_rows / (n_rows - 1)
    found[:, present] = np.broadcast_arrays(estimate, variance, np.where(n_rows < 1.5, np.nan, n_rows))
    return found[0], found[1], found[2]


def _as_shares(found: Floats, n_rows: Floats, z: float) -> Floats:
    """Keep proportions in range. Wilson's interval gives a level that a cluster lacks a width."""
    shares = found[0].clip(0, 1) / found[0].clip(0, 1).sum(axis=1, keepdims=True)
    centre = (n_rows * shares + z * z / 2) / (n_rows + z * z)
    reach = z * np.sqrt(n_rows * shares * (1 - shares) + z * z / 4) / (n_rows + z * z)
    return np.stack(
        [shares, np.minimum(found[1], centre - reach), np.maximum(found[2], centre + reach)]
    ).clip(0, 1)


def _distortions(model: Any, membership: Floats, weights: Floats, seed: int) -> Floats | None:
    """(replicates, K, K) matrices that take true means to those found with the parameters' error, less I."""
    if 1 - np.average(membership.max(axis=1), weights=weights) < _CRISP:
        return None
    if isinstance(model, Posterior):
        picks = np.sort(np.random.default_rng(seed).permutation(np.flatnonzero(weights))[:_SAMPLED_ROWS])
        root = np.sqrt(weights[picks, None])
        drawn = model.membership_draws(2 * _REPLICATES, picks)
        return np.linalg.pinv(root * membership[picks]) @ (root * drawn) - np.eye(membership.shape[1])
    if not isinstance(model, Mixture):
        return None
    specification, truth = model.result_.specification, model.result_.parameters
    size, exact = int(np.clip(weights.sum(), 2, _SAMPLED_ROWS)), specification.model.exact()

    def replicate(child: np.random.SeedSequence) -> Floats | None:
        rows = specification.rows(Table(specification.sample(truth, size, np.random.default_rng(child))[0]))
        rows.e_step(exact, truth, False, start := exact.new_statistics(len(truth)))
        found = multistart_em(exact, rows, start[None], _RULES)
        bar.update()
        if not isinstance(found, Fit):
            return None
        true, fitted = (
            rows.classify(exact, own, "membership").membership for own in (truth, found.parameters)
        )
        # The refit is given no known labels, which errs on the wide side.
        if (classes := model.result_.classes) is not None:
            true, fitted = classes.summed(true), classes.summed(fitted)
        return np.linalg.pinv(fitted) @ true - np.eye(membership.shape[1])

    with progress("Simulating", _REPLICATES, "data sets") as bar:
        found = [
            d
            for d in parallel_map(replicate, np.random.SeedSequence(seed).spawn(_REPLICATES))
            if d is not None
        ]
    if len(found) < _REPLICATES / 5:
        warn("EM fails on most data simulated from this fit, so the intervals take its parameters as exact.")
        return None
    return np.array(found) * np.sqrt(size / weights.sum())


def _cluster_names(model: Any, count: int) -> pd.Index:
    if len(getattr(model, "classes_", ())) == count:
        return pd.Index(model.classes_)
    noise = getattr(model, "noise_box_", None) is not None
    return pd.Index([*range(count - noise), *[-1] * noise])
