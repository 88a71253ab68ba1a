"""The two long steps of a fit: from a sample to the clusters, and from those to one mixture."""

import warnings
from typing import Any

import numpy as np

from bayesmix.clustering import methylation
from bayesmix.clustering.agreement import adjusted_rand, overlaps
from bayesmix.clustering.decision import Decision, decide
from bayesmix.clustering.ladder import best_by_bic, from_labels
from bayesmix.clustering.mixed import (
    is_mixed,
    ladder_for,
    named_kinds,
    views_for,
)
from bayesmix.clustering.trials import run_trials
from bayesmix.clustering.weighting import weigh
from bayesmix.data.kinds import Kinds
from bayesmix.data.sample import Sample
from bayesmix.estimators.training import Training
from bayesmix.runtime.arrays import Ints
from bayesmix.runtime.messages import Field, Message
from bayesmix.runtime.progress import progress
from bayesmix.runtime.threads import one_thread

MAX_CLUSTERS = 100


def find_clusters(
    sample: Sample, allowed: list[int] | None, seed: int, beta: bool, kinds: Kinds | None
) -> tuple[Decision, dict[int, float]]:
    """Run the trials. Returns their summary, and the probability of each number of clusters."""
    asked = Field("n_clusters", allowed and allowed[0])
    if allowed and allowed[0] > len(sample.values):
        raise ValueError(
            Message(asked, f" is more than the {len(sample.values)} distinct rows. Ask for fewer.")
        )
    with one_thread(sample.values.size < 3000), progress("Clustering") as bar:
        if beta:
            survey = methylation.survey(sample, np.random.default_rng(seed))
        views = [survey.view] if beta else views_for(sample, kinds, np.random.default_rng(seed))
        trials = run_trials(sample, views, allowed, seed, bar.update)
        if any(trial.subsample is None for trial in trials):
            probabilities = weigh(trials, sample.weights)
            if beta:
                trials, probabilities, views = methylation.tempered(
                    trials, probabilities, survey, sample, allowed
                )
            decision = decide(trials, probabilities, views, sample, allowed)
            if allowed is None or decision.answer.ensemble.n_clusters in allowed:
                totals = np.bincount([trial.n_clusters for trial in trials], probabilities, 1 + MAX_CLUSTERS)
                counts = allowed or range(1, max(trial.n_clusters for trial in trials) + 1)
                return decision, {count: float(totals[count]) for count in counts}
    raise ValueError(
        Message("No mixture with ", asked, " could be fitted to these rows. Ask for fewer clusters.")
    )


def nearest_mixture(
    X: Any,
    labels: Any,
    sample_weight: Any,
    sample: Sample,
    sample_labels: Ints,
    seed: int,
    training: Training,
) -> Any:
    """EM from the clusters, in the family of the best BIC among those that stay nearest to them."""
    rungs = ladder_for(sample, training.used_kinds).started_from(sample_labels)
    family = None if is_mixed(training.used_kinds) else "EII"
    if rungs:
        found = [rung.membership.argmax(axis=1) for rung in rungs]
        agreements = adjusted_rand(overlaps([sample_labels], found, sample.weights))[0]
        near = [
            rung
            for rung, agreement in zip(rungs, agreements, strict=True)
            if agreement > agreements.max() - 0.05
        ]
        family = best_by_bic(near).family
    with warnings.catch_warnings(action="ignore"):
        model = from_labels(family, labels, seed, named_kinds(training)).fit(X, sample_weight=sample_weight)
    return model.set_params(init="auto", n_components=model.n_components_)
