"""The settings and the results of a search."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesmix.fitting.criteria import Criteria
from bayesmix.fitting.em import Fit
from bayesmix.runtime.arrays import Ints


@dataclass(frozen=True)
class Settings:
    """What the user asked of a search."""

    counts: Sequence[int]
    criterion: str
    hard: bool
    tol: float
    max_iter: int
    seed: int
    labels: Ints | None = None  # The one start, if the user gave it.
    nested: bool = True  # Whether objectives compare across families, which priors prevent.
    noise: bool = False  # Whether the models have a noise component, which `labels` numbers last.
    thorough: bool = True  # Whether the search goes on for longer where there are many optima.


@dataclass(frozen=True)
class Candidate:
    """A cell's outcome: its fit and criteria, or the reason why it has none."""

    family: str
    n_components: int
    n_parameters: int
    status: str
    fit: Fit | None = None
    criteria: Criteria | None = None
    final: bool = True  # If not, it lost on a subset of the rows, and its scores are estimated from that.


def best_of(candidates: Sequence[Candidate], criterion: str) -> Candidate | None:
    """Return the best candidate, and the first of any families that amount to the same model.

    Estimates count only where no candidate has a final fit.
    """
    candidates = [c for c in candidates if c.final and c.fit is not None] or candidates
    scores = [getattr(candidate.criteria, criterion, np.inf) for candidate in candidates]
    if (least := min(scores, default=np.inf)) == np.inf:
        return None
    return next(
        c for c, score in zip(candidates, scores, strict=True) if score <= least + 1e-11 * abs(least) + 1e-7
    )
