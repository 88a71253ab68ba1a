"""What each heuristic of the search is worth: switch it off, and see what the optima and the time do.

The data are simulated from seeds that no number in `Budget` was tuned on. Times are CPU times.
"""

import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

import bayesmix as bm
from bayesmix.fitting import budget, exploration, grid, neighbours, search, subsets
from bayesmix.fitting.partitions import Partitions
from benchmarks.gaussian import skewed_groups, varied_mixture
from benchmarks.harness import Line, benchmark, gaussian_clusters
from benchmarks.methylation import methylation

SEED = 2000
# One candidate that fails or falls far short counts as this far, so that it does not decide a mean.
MOST_LOSS = 20.0


def _with_rare_clusters(n, seed, size=25, distance=11):
    """Four clusters, and two of `size` rows each."""
    random = np.random.default_rng(seed)
    X = gaussian_clusters(n, 4, 4, seed)[0]
    for start in 0, size:
        direction = random.standard_normal(4)
        centre = distance * direction / np.linalg.norm(direction)
        X[start : start + size] = centre + random.standard_normal((size, 4))
    return random.permutation(X)


def _with_a_far_copy(seed):
    """Three round clusters, of whose rows 45 are moved far away together."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((200_000, 5)) + random.normal(0, 3, (3, 5))[random.integers(3, size=200_000)]
    X[:45] += 20
    return random.permutation(X)


def _in_noise(X, count, margin):
    low, high = X.min(axis=0) - margin, X.max(axis=0) + margin
    return np.vstack([X, np.random.default_rng(SEED).uniform(low, high, (count, X.shape[1]))])


def _searches(tables, estimator=bm.GaussianMixture):
    return [(estimator, X) for X in tables]


def suites():
    seeds = range(SEED, SEED + 8)
    one = partial(bm.GaussianMixture, family="VVV")
    three_families = partial(bm.GaussianMixture, family=["EII", "EEE", "VVV"], noise=True)
    return {
        "small": _searches([*map(skewed_groups, seeds), *(varied_mixture(seed)[0] for seed in seeds)]),
        "small groups in noise": _searches(
            (_in_noise(_with_rare_clusters(500, seed, 12, 7), 250, 3) for seed in seeds), three_families
        ),
        "one plain model": [(partial(one, 5), gaussian_clusters(4000, 6, 5, seed, 7)[0]) for seed in seeds],
        "one hard model": _searches(map(skewed_groups, range(SEED, SEED + 16)), partial(one, 6)),
        "many components": [(partial(one, 20), gaussian_clusters(3000, 4, 20, seed, 8)[0]) for seed in seeds],
        "noise": _searches(
            (_in_noise(gaussian_clusters(900, 3, 15, seed, 14)[0], 600, 10) for seed in seeds),
            partial(one, 15, noise=True),
        ),
        "medium": _searches(gaussian_clusters(4000, 6, 4, seed)[0] for seed in seeds[:4]),
        "large": _searches(_with_rare_clusters(200_000, seed) for seed in seeds[:3])
        + _searches(_with_a_far_copy(seed) for seed in seeds[:3]),
        "wide": _searches((methylation(80, 4000, 5, seed)[0] for seed in seeds[:4]), bm.BetaMixture),
    }


def _budgets(**changes):
    presets = {name: replace(getattr(budget, name), **changes) for name in ("NORMAL", "TALL", "WIDE")}
    return [patch.multiple(budget, **presets)]


def _no_hops_by(move):
    return _budgets(hops=tuple(plan for plan in budget.NORMAL.hops if not getattr(plan, move)))


def _skipped(name, *modules):
    return [patch.object(module, name, lambda *_: None) for module in modules]


def _no_sweep_starts(name):
    """The sweeps lose one kind of start, which the hops keep."""
    make = getattr(neighbours, name)
    moves = SimpleNamespace(**vars(neighbours) | {name: lambda *given: make(*given)[:0]})
    return [patch.object(exploration, "neighbours", moves)]


def _kmeans_only(sample, most, kind):
    return Partitions(sample, most, kind, max(budget.NORMAL.partition_rows, 20 * most))


SWITCHES = {
    "small": {
        "splits": _no_sweep_starts("splits"),
        "merges": _no_sweep_starts("merges"),
        "related families": [patch.object(grid.Task, "relatives", defaultdict(list))],
        "the sweep downwards": _budgets(sweeps=1),
        "basin hopping": _skipped("deepen", exploration, search),
    },
    "small groups in noise": {"insertions": _no_sweep_starts("insertions")},
    "one plain model": {"the early exit": _skipped("try_early_exit", search)},
    "one hard model": {
        "other counts": _budgets(fewer_components=0),
        "small hops": _budgets(small_hops=(), closing_hops=()),
        "the closing walk": _budgets(closing_hops=()),
        "long walks": _budgets(idle_hops_per_optimum=0),
        **{
            f"hops by {move}": _no_hops_by(move)
            for move in ("relocations", "relabellings", "splits", "drawn")
        },
    },
    "many components": {"hierarchies": [patch.object(grid, "Partitions", _kmeans_only)]},
    "noise": {"removing clutter": [patch.object(grid, "without_clutter", lambda sample, _: sample)]},
    "medium": {"the tall preset": _budgets(**vars(budget.NORMAL))},
    "large": {
        "pruning": _skipped("prune", exploration, subsets),
        "sharing": _skipped("share", subsets),
        "seeking rare clusters": _skipped("seek_rare_clusters", subsets),
        "tightening in steps": _budgets(tightening=np.inf),
    },
    "wide": {"the wide preset": _budgets(**vars(budget.NORMAL))},
}


def run(suite, patches=()):
    """The CPU time of a suite under some patches, and each fit's BIC for every candidate."""
    with ExitStack() as stack:
        for each in patches:
            stack.enter_context(each)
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
        run(suite[:1])
        whole = run(suite)
        for heuristic, patches in SWITCHES[name].items():
            ratio, winners, cells = compare(whole, run(suite, patches))
            notes = f"BIC of the winners {winners:+.1f}, of all candidates {cells:+.1f}"
            yield Line(f"Without {heuristic}, {name}", f"{ratio:.2f} of the time", notes=notes)
