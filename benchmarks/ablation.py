"""What each heuristic of the search is worth: switch it off, and see what the optima and the time do.

The data are simulated from seeds that no number in `Budget` was tuned on. Times are CPU times.
"""

import time
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

import bayesmix as bm
from bayesmix.fitting import budget
from benchmarks.gaussian import skewed_groups, varied_mixture
from benchmarks.harness import Line, benchmark, gaussian_clusters
from benchmarks.methylation import methylation

SEED = 1000
# One candidate that fails or falls far short counts as this far, so that it does not decide a mean.
MOST_LOSS = 20.0


def _with_rare_clusters(n, seed):
    """Four clusters, and two of 25 rows each that a sample is likely to miss."""
    random = np.random.default_rng(seed)
    X = gaussian_clusters(n, 4, 4, seed)[0]
    for start in 0, 25:
        direction = random.standard_normal(4)
        X[start : start + 25] = random.standard_normal((25, 4)) + 11 * direction / np.linalg.norm(direction)
    return random.permutation(X)


def _with_a_far_copy(seed):
    """Three round clusters, of whose rows 45 are moved far away together."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((200_000, 5)) + random.normal(0, 3, (3, 5))[random.integers(3, size=200_000)]
    X[:45] += 20
    return random.permutation(X)


def _with_outliers(seed):
    X = gaussian_clusters(900, 3, 15, seed, separation=14)[0]
    return np.vstack([X, np.random.default_rng(seed).uniform(X.min(0) - 10, X.max(0) + 10, (600, 3))])


def _searches(tables, estimator=bm.GaussianMixture):
    return [(estimator, X) for X in tables]


def suites():
    seeds = range(SEED, SEED + 8)
    one = partial(bm.GaussianMixture, family="VVV")
    return {
        "small": _searches([*map(skewed_groups, seeds), *(varied_mixture(seed)[0] for seed in seeds)]),
        "one plain model": [(partial(one, 5), gaussian_clusters(4000, 6, 5, seed, 7)[0]) for seed in seeds],
        "one hard model": _searches(map(skewed_groups, range(SEED, SEED + 16)), partial(one, 6)),
        "many components": [(partial(one, 20), gaussian_clusters(3000, 4, 20, seed, 8)[0]) for seed in seeds],
        "noise": _searches(map(_with_outliers, seeds), partial(one, 15, noise=True)),
        "medium": _searches(_with_rare_clusters(20_000, seed) for seed in seeds[:5]),
        "large": _searches(_with_rare_clusters(200_000, seed) for seed in seeds[:3])
        + _searches(_with_a_far_copy(seed) for seed in seeds[:3]),
        "wide": _searches((methylation(80, 4000, 5, seed)[0] for seed in seeds[:4]), bm.BetaMixture),
    }


def _without(move):
    return {"hops": tuple(plan for plan in budget.NORMAL.hops if not getattr(plan, move))}


SWITCHES = {
    "small": {
        "splits": {"splits": 0},
        "insertions": {"insertions": 0},
        "merges": {"merges": 0},
        "related families": {"relatives": False},
        "the sweep downwards": {"sweeps": 1},
        "basin hopping": {"hops": ()},
        **{f"hops by {move}": _without(move) for move in ("relocations", "relabellings", "splits", "drawn")},
    },
    "one plain model": {"the early exit": {"early_exit": False}},
    "one hard model": {
        "fewer components": {"fewer_components": 0},
        "more components": {"more_components": 0},
    },
    "many components": {"hierarchies": {"hierarchies": False}},
    "noise": {"removing clutter": {"declutter": False}},
    "medium": {
        "new starts on more rows": {"rare_insertions": 0},
        "pruning": {"prune": False},
        "the tall preset": vars(budget.NORMAL),
    },
    "large": {
        "pruning": {"prune": False},
        "sharing": {"share": False},
        "the worst rows": {"worst_rows": 0},
        "tightening in steps": {"tightening": np.inf},
    },
    "wide": {"the wide preset": vars(budget.NORMAL)},
}


def run(suite, changes):
    """The CPU time of a suite under a changed budget, and each fit's BIC for every candidate."""
    presets = {name: replace(getattr(budget, name), **changes) for name in ("NORMAL", "TALL", "WIDE")}
    with patch.multiple(budget, **presets):
        start = time.process_time()
        fits = [estimator().fit(X) for estimator, X in suite]
        seconds = time.process_time() - start
    return seconds, [fit.selection_.bic.fillna(np.inf).to_numpy() for fit in fits]


def compare(whole, ablated):
    """The ratio of the times, and the mean rise in BIC of the winners and of all candidates."""
    pairs = list(zip(whole[1], ablated[1], strict=True))
    with np.errstate(invalid="ignore"):
        cells = np.nan_to_num(np.concatenate([after - before for before, after in pairs]))
    winners = np.array([after.min() - before.min() for before, after in pairs])
    return ablated[0] / whole[0], *(np.clip(rise, -MOST_LOSS, MOST_LOSS).mean() for rise in (winners, cells))


@benchmark
def ablation():
    for name, suite in suites().items():
        run(suite[:1], {})
        whole = run(suite, {})
        for heuristic, changes in SWITCHES[name].items():
            ratio, winners, cells = compare(whole, run(suite, changes))
            notes = f"BIC of the winners {winners:+.1f}, of all candidates {cells:+.1f}"
            yield Line(f"Without {heuristic}, {name}", f"{ratio:.2f} of the time", notes=notes)
