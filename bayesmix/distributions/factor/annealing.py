"""The annealing of a move that gives many rows of factor analysers other labels.

Factors that were drawn for one partition suit no other, so they are drawn afresh at each step. A row that
counts by a share s has its density given its factors raised to the power s. With the factors integrated
out, that is the density with uniquenesses ψ / s, times Π ψ^((1 - s) / 2).
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesmix.distributions.factor import estimates
from bayesmix.distributions.factor.latent import Cells, Components, Factors, add_rows, drawn, infer
from bayesmix.fitting.e_step import Block
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.random import RandomState, generator_from

if TYPE_CHECKING:
    from bayesmix.distributions.factor.model import Factor


class _Labelled:
    """The rows of a block, each in its own one of k components, or in none if it is noise."""

    def __init__(self, model: "Factor", block: Block, k: int) -> None:
        self.cells: Cells = model.cells(np.ascontiguousarray(block.values.T))
        self.members = (np.arange(k)[:, None] == block.labels) * block.weights
        self._seen = self.members @ ~np.isnan(block.values)

    def tempered(self, components: Components, share: float) -> tuple[float, Factors]:
        """Their log-likelihood when each counts by `share`, less a constant, and their factors."""
        means, loadings, uniquenesses = components
        found, factors = infer(Components(means, loadings, uniquenesses / share), self.cells)
        excess = (1 - share) / 2 * (self._seen * np.log(uniquenesses)).sum()
        return (found * self.members).sum() + excess, factors

    def log_likelihood(self, components: Components, share: float) -> float:
        return self.tempered(components, share)[0] if share else 0.0


@dataclass(frozen=True)
class Annealer:
    """What `Factor.for_annealing` gives."""

    model: "Factor"
    anneals = True

    def reallocate(
        self, blocks: tuple[Block, Block, Block], shares: Floats, parameters: Floats, random: RandomState
    ) -> float:
        """As described in `bayesmix.fitting.model.Model.for_annealing`."""
        model, generator, k = self.model, generator_from(random), len(parameters)
        staying, leaving, joining = (_Labelled(model, block, k) for block in blocks)
        components = model.components(parameters)
        log_ratio = -leaving.log_likelihood(components, 1.0)
        for step, share in enumerate(shares[1:-1], 1):
            # Two kinds of update take turns, in an order that is the same backwards. The factors' own prior
            # is not tempered, so in the update that shifts and scales them every row counts wholly.
            expands = model.family.n_factors and min(step, len(shares) - 1 - step) % 2 == 0
            sums = model.sums(model.new_statistics(k))
            for rows, own in (staying, 1.0), (leaving, 1 - share), (joining, share):
                found, factors = rows.tempered(components, own)
                factors = drawn(factors, rows.members, generator)
                add_rows(rows.cells, factors, (1.0 if expands else own) * rows.members, sums)
                log_ratio += found * (rows is not staying)
            if expands:
                components = estimates.reversible_expansion(
                    model.family, model.prior, sums.moments, components, generator
                )
            else:
                components = estimates.regression_draw(model.family, model.prior, sums, generator)
            log_ratio -= leaving.log_likelihood(components, 1 - share) + joining.log_likelihood(
                components, share
            )
        model.write(components, parameters)
        return log_ratio + joining.log_likelihood(components, 1.0)
