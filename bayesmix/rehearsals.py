"""Small jobs whose only use is to fill the cache of compiled kernels."""

from itertools import combinations
from typing import Any

import numpy as np
from numba import typeof

import bayesmix as bm

_STACK = typeof(np.empty((1, 1, 1)))


def _rows(n_features: int = 3, gaps: bool = False) -> Any:
    """Two groups of proportions, which every continuous distribution takes."""
    random = np.random.default_rng(0)
    rows = random.beta(np.repeat([[10], [30]], 40, axis=0), 20, (80, n_features))
    return np.where(gaps & (random.random(rows.shape) < 0.05), np.nan, rows)


def starts() -> None:
    from bayesmix.data.sample import standard_sample
    from bayesmix.fitting.partitions import Partitions

    rows = _rows()
    Partitions(standard_sample(rows, np.ones(len(rows)), "F"), 2).standard(2, np.random.default_rng(0))


def draws(model_type: Any) -> None:
    """The Gibbs draw of a model with this numba type."""
    from bayesmix.bayes.gibbs import draw_parameters
    from bayesmix.runtime.random import random_state

    random = typeof(random_state(np.random.SeedSequence(0)))
    draw_parameters.compiled((model_type, _STACK, _STACK, random))  # type: ignore[attr-defined]


def mixture(distribution: str, n_features: int, gaps: bool) -> None:
    _rehearse(distribution, _rows(n_features, gaps))


def limits(kind: str) -> None:
    _rehearse({0: kind}, np.maximum(_rows(), [0.3, 0, 0]))


def _rehearse(distribution: Any, X: Any) -> None:
    fit = bm.Mixture([1, 2], distribution=distribution).fit(X)
    fit.summary()
    posterior = bm.sample_posterior(fit, X, draws=100)
    posterior.summary()
    posterior.loo()


def columns(kinds: tuple[str, ...], gaps: bool) -> None:
    """A table with two columns of each of these kinds."""
    X = _rows(2 * len(kinds), gaps)
    named = dict(enumerate(np.repeat(kinds, 2).tolist()))
    _rehearse(named, np.where(np.repeat(kinds, 2) == "gaussian", X, np.floor(5 * X)))


def estimator(name: str, n_features: int, gaps: bool) -> None:
    X = _rows(n_features, gaps)
    fit = getattr(bm, name)().fit(X)
    if hasattr(fit, "predict"):
        fit.predict(X)


def counts() -> None:
    X = np.round(_rows(40) * 20) / 20
    bm.sample_posterior(bm.RPMM().fit(X, coverage=20), X, draws=25, chains=1, thin=1, tune=5)


def everything() -> list[tuple[Any, ...]]:
    """A job for each distribution and estimator, on narrow and wide rows, with and without missing cells."""
    mixtures = [(name, width) for name in ("gaussian", "beta") for width in (3, 600)]
    mixtures += [("student", 3), ("factor", 8)]
    jobs: list[tuple[Any, ...]] = [(mixture, *case, gaps) for case in mixtures for gaps in (False, True)]
    kinds = "gaussian", "categorical", "ordinal", "count"
    for some in (some for size in range(1, 5) for some in combinations(kinds, size) if some != kinds[:1]):
        jobs += [(columns, some, gaps) for gaps in (False, True)[: 1 + ("gaussian" in some)]]
    jobs += [(limits, kind) for kind in ("censored", "piled")]
    jobs += [(estimator, name, 600, gaps) for name in ("RPMM", "BetaMixture") for gaps in (False, True)]
    jobs.append((counts,))
    return jobs + [(estimator, name, 3, False) for name in ("Clustering", "KMeans", "ModelHierarchy")]
