"""Whether the draws can be trusted, in figures and in plain words."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

from bayesmix.bayes.rhat import rhats
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.messages import Field, Message

MOST_RHAT, GRAVE_RHAT = 1.01, 1.05
LEAST_ESS = 400
# An effective sample size takes a millisecond, so it is found for the quantities that look worst.
_EXAMINED = 16


@dataclass(frozen=True)
class Mixing:
    """The worst rank-normalised R-hat and bulk effective sample size, and where they occur."""

    rhat: float
    rhat_at: str
    ess: float
    ess_at: str


def mixing(variables: dict[str, Floats], labels: dict[str, list[Any]] | None = None) -> Mixing:
    """Diagnose variables of shape (chains, draws, ...), whose further axes may have `labels`."""

    def place(name: str, at: int) -> str:
        shape = variables[name].shape[2:]
        axes = zip(labels[name] if labels else map(range, shape), np.unravel_index(at, shape), strict=True)
        return f"{name}[{', '.join(str(axis[i]) for axis, i in axes)}]".removesuffix("[]")

    suspects, worst = [], []
    for name, values in variables.items():
        chains, draws = values.shape[:2]
        flat = values.reshape(chains, draws, -1)
        batch = max(1, draws // 10)
        # Slow mixing and disagreement between chains both make the means of batches vary.
        means = flat[:, : draws // batch * batch].reshape(-1, batch, flat.shape[2]).mean(axis=1)
        spread = flat[:, :: max(1, draws // 100)].std(axis=(0, 1))
        varies = np.flatnonzero(spread > 1e-13 * np.abs(means[0]))
        # Entries that repeat another, as in a symmetric or a shared matrix, are examined once.
        scores, firsts = np.unique(means.std(axis=0)[varies] / spread[varies], return_index=True)
        for score, at in zip(scores[-_EXAMINED:], varies[firsts[-_EXAMINED:]], strict=True):
            suspects.append((score, place(name, at), flat[:, :, at]))
        if len(distinct := np.sort(varies[firsts])):
            found = rhats(flat, distinct)
            worst.append((float(found.max()), place(name, distinct[found.argmax()])))
    _, names, series = zip(*sorted(suspects, key=lambda suspect: -suspect[0])[:_EXAMINED], strict=True)
    ess = array_stats.ess(np.stack(series))
    return Mixing(*max(worst), float(ess.min()), names[ess.argmin()])


def mixing_notes(found: Mixing, longer: str = "a longer run") -> list[str]:
    """`longer` says how to get a run that is long enough."""
    notes, figure = [], f"R-hat is {found.rhat:.3f} for {found.rhat_at}, and should be at most {MOST_RHAT}"
    if not found.rhat <= GRAVE_RHAT:
        notes.append(
            f"The chains disagree: {figure}. They have not covered the same ground, so the estimates and the "
            f"modes' shares may be far off. Try {longer}. If R-hat stays as high, the chains are held in "
            "separate modes, of which fewer components or a simpler family usually have fewer."
        )
    elif found.rhat > MOST_RHAT:
        notes.append(
            f"The chains differ slightly: {figure}. That puts them about {np.sqrt(found.rhat**2 - 1):.1f} "
            f"posterior standard deviations apart, so the estimates are rough but usable. For more digits, "
            f"try {longer}."
        )
    if not found.ess >= LEAST_ESS:
        notes.append(
            f"The draws are too few or too alike: the effective sample size is {found.ess:.0f} for "
            f"{found.ess_at}, and should be at least {LEAST_ESS}. Try {longer}."
        )
    return notes


def emptying_notes(counts: Floats) -> list[str]:
    """From the rows in each component, (draws, K)."""
    shares = (counts < 0.5).mean(axis=0)
    return [
        f"Component {k} is empty in {shares[k]:.0%} of the draws, so the data do not need it and its "
        "estimates come partly from the prior. Try fewer components."
        for k in np.flatnonzero(shares > 0.05)
    ]


def count_notes(at_limit: float, most: int, has_moves: bool) -> list[str]:
    """For an inferred count, given the share of the draws that have the `most` clusters allowed."""
    limit = f"{at_limit:.0%} of the draws have {most} clusters, the most allowed. Pass a longer count_prior."
    slow = (
        "This model or this many rows allow no moves that split and merge clusters, so the chains began at "
        "BIC's count and change it slowly. They may understate the doubt about it."
    )
    return [limit] * bool(at_limit > 0.05) + [slow] * (not has_moves)


def divergence_notes(divergences: int, remedy: str = "sampler='gibbs'") -> list[str]:
    if not divergences:
        return []
    return [
        f"NUTS diverged {divergences} time{'s' * (divergences > 1)}, so it may have missed "
        f"part of the posterior. Try {remedy}."
    ]


def rival_notes(rival: tuple[float, float] | None) -> list[str]:
    if rival is None:
        return []
    return [
        f"A rival clustering, which differs on about {rival[1]:.0%} of the rows, fits about as well "
        f"or better (log posterior density {rival[0]:+.1f}), and no chain visited it. These "
        "draws describe one mode, and understate the uncertainty. "
        "Compare other numbers of components and families."
    ]


def good_pareto_k(n_draws: int) -> float:
    """The limit of Vehtari et al. (2024), which ArviZ applies too."""
    return float(min(1 - 1 / np.log10(n_draws), 0.7))


def pareto_notes(pareto_k: Floats, n_draws: int, every_row: bool = True) -> list[str]:
    limit = good_pareto_k(n_draws)
    if not (bad := pareto_k > limit).any():
        return []
    return [
        Message(
            f"LOO is unreliable for {'' if every_row else 'at least '}{bad.sum()} of the rows (Pareto k up "
            f"to {pareto_k[bad].max():.2f}, where under {limit:.2f} is safe). Such a row sways the fit, "
            "as an outlier or in a cluster with few rows for its parameters",
            Field("pareto_k", text="; loo().pareto_k shows which"),
            ".",
        )
    ]
