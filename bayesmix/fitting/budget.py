"""The numbers that steer the search, each with its reason.

Gains and tolerances are in units of log-likelihood, and margins in units of the criterion.
``python -m benchmarks ablation`` switches the heuristics off in turn, and shows what each is worth.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from bayesmix.fitting.rows import Rows


class Plan(NamedTuple):
    """How many starts of each kind a round of `multistart` has, and how many rounds there are."""

    standard: bool = False  # Whether the first round has the standard partitions and the widest-axis splits.
    drawn: int = 0  # Partitions about random centres.
    splits: int = 0  # Random cuts of each component of the fit with one fewer.
    insertions: int = 0  # New components at rows that the fit with one fewer explains badly.
    relocations: int = 0  # Moves of a component of the best fit so far, of each of two kinds.
    relabellings: int = 0  # The labels of the best fit so far, with some drawn again at random.
    subsamples: int = 0  # The components of the best fit so far, estimated from some of their rows.
    resplits: int = 0  # Two close components of the best fit so far, merged and cut anew.
    exchanges: bool = False  # Whether single wide rows of the best fit so far may change component.
    rounds: int = 1  # The most rounds. They end with the first that gains nothing.


_RESCUE = Plan(standard=True, drawn=6)
_MOVES = Plan(relocations=2), Plan(relabellings=4)


@dataclass(frozen=True)
class Budget:
    """How much work each step of a search is given."""

    # Samples. Each takes the largest of its three sizes.
    sample_rows: int = 2000  # Every candidate is fitted to these. A cluster of 1% has 20 of them.
    sample_rows_per_feature: int = 100  # A covariance needs many more rows than features.
    sample_rows_per_component: int = 50
    partition_rows: int = 1000  # Starts are made from fewer, since a hierarchy takes quadratic time.
    partition_rows_per_feature: int = 4
    partition_rows_per_component: int = 20

    # Starts from partitions.
    lloyd_steps: int = 6  # EM does the rest.
    plain_draws: int = 12  # k-means starts, where there are no hierarchies.
    screen_by_labels: bool = False  # Whether bisections are ranked by their labels alone, before any pass.

    # Starts from neighbours.
    sweeps: int = 2  # Upwards to split components, and then downwards to merge them.
    fewer_components: int = 12  # Up to this count, all smaller counts are fitted too, as sources of splits.
    more_components: int = 2  # So many larger counts are fitted too, as sources of merges,
    most_components: int = 9  # up to this count.
    splits: int = 9  # Of the heaviest components. This bounds the cost where there are many.
    insertions: int = 1  # New components at badly fitted rows, which find small clusters in noise.
    merges: int = 3  # Of the closest pairs.
    least_gain: float = 0.5  # A smaller rise is the same optimum, converged further.

    # The race between one candidate's starts.
    tolerance: float = 0.06  # Until the last step, a run stops once three passes gain less than this,
    tolerance_per_row: float = 1e-4  # or than this for each row. That is enough to rank candidates.
    trial_passes: int = 2  # The first pass mostly shows how a start was made, and the second where it leads.
    finalists: int = 4  # The starts that run on after the trial.
    patience: float = 10.0  # A run is dropped if so many times its last gain would not take the lead.

    # The candidates near the lead.
    contenders: int = 6
    margin: float = 15.0  # About what a better optimum gains in a typical candidate.
    margin_tolerances: float = 20.0  # What a fit may still gain after stopping at the tolerance.

    # Basin hopping, for the contenders. Each hop races one plan's starts, and the plans take turns.
    hops: tuple[Plan, ...] = (*_MOVES, Plan(splits=1), *_MOVES, Plan(drawn=4))
    # Among many optima, most differ by a few rows. These cheap hops then follow each of the others.
    small_hops: tuple[Plan, ...] = Plan(subsamples=1), Plan(resplits=1)
    many_optima: int = 4
    closing_hops: tuple[Plan, ...] = (
        *[Plan(resplits=1)] * 6,
        Plan(subsamples=1),
    )  # In the leaders' last walk.
    wandering_hops: int = 40  # After so many hops without a gain, the walk goes back to its best fit.
    hop_trial_passes: int = 6  # A moved component needs longer to show its worth than a split does.
    hop_patience: float = 30.0
    hop_depth: float = 10.0  # The mean of the random loss that a hop may take, to leave an optimum.
    idle_hops: int = 6  # The walk ends after this many hops without a gain,
    idle_hops_per_optimum: float = 1.0  # and these, times √parameters, for each other optimum met.
    hidden_optima: int = 4  # These are assumed besides, until a random partition leads to the best fit too.
    hops_per_parameter: int = 1  # The most hops. Models with few parameters have few optima.
    hop_work: float = (
        8e7  # The most hops in a walk times the multiplications in a pass: a quarter of a second.
    )
    scarce_rows: float = 2.0  # With fewer rows than this for each parameter, many optima are presumed.
    least_hops: int = 12  # Neither of those limits falls below this on a sample.
    rugged_hops: int = (
        5  # If hops paid on the sample, they go on with all the rows where so many are affordable.
    )
    confirming: float = 1e4  # A walk's new best fit is converged so many times further, lest it degenerate.
    former_fits: int = 4  # If a fit still degenerates late, these are tried in its place,
    rescue: Plan = _RESCUE  # and then new starts.

    # The early exit, for a single candidate.
    early_rows: int = 450  # Its sample, on which the starts are made and the elbow is first sought.
    early_rows_per_component: int = 120
    early_rows_per_parameter: int = 12  # Divided by the features, each of which a row measures.
    early_draws: int = 4  # k-means starts, in place of the hierarchies.
    early_tries: int = 8  # For each of their centres. Among many features, one draw often misses a cluster.
    early_overlap: float = 0.1  # The most ICL penalty for each row. Overlapping clusters have many optima.
    elbow_worst_rows: int = 50  # The worst fitted of all the rows join the sample for that.
    elbow_ratio: float = 20.0  # K - 1 must lose this many times what K + 1 gains.

    # More rows than the sample.
    rare_insertions: int = 4  # New components for the leaders, which find clusters that the sample missed.
    growth: int = 8  # Each subset of large data is this many times the last, so all cost a seventh of a pass.
    standard_errors: float = 3.0  # A candidate leaves the race if it trails by the margin and these,
    cycles: float = 10.0  # or, among the best few, by the margin and so many times its last gain.
    worst_rows: int = 5000  # The worst fitted of all the rows, among which new components are tried.
    unseen_rows: int = 30  # A cluster with more rows than this in a subset would have been found there.
    tightening: float = 10.0  # On all the rows, the tolerance falls by this factor at a time,
    tightening_tolerances: float = 40.0  # and a candidate that trails by so many of it stops.


NORMAL = Budget()
# With many rows, one pass ranks the starts well, and the optima differ less.
TALL = replace(NORMAL, trial_passes=1, finalists=2)
# With thousands of features a pass is slow, and EM hardly moves a row from where it starts.
WIDE = replace(
    NORMAL,
    screen_by_labels=True,
    sweeps=0,
    fewer_components=0,
    more_components=0,
    trial_passes=1,
    finalists=1,
    hops=(Plan(drawn=6, splits=1, insertions=4, exchanges=True),),
    small_hops=(),
    closing_hops=(),
    hop_trial_passes=1,
    hop_patience=10.0,
    hop_depth=0.0,
    idle_hops=1,
    idle_hops_per_optimum=0,
    hop_work=0.0,
    least_hops=5,
)
_TALL_ROWS = 1500
_WIDE_CELLS = 250_000


def budget_for(rows: Rows) -> Budget:
    """The preset for these rows."""
    n, d = rows.values.shape
    if rows.kind.wide and min(n, NORMAL.partition_rows) * d > _WIDE_CELLS:
        return WIDE
    return TALL if n >= _TALL_ROWS else NORMAL
