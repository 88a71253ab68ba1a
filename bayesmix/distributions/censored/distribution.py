"""The `Distribution` of Gaussian measurements that stop at a detection limit or saturate."""

from typing import Any, Self

import numpy as np

from bayesmix.data import piles
from bayesmix.data.kinds import Kind
from bayesmix.data.table import Table
from bayesmix.data.ties import COLUMN, HIGH, LOW, NO_INTERVALS, SPREAD, Ties
from bayesmix.distributions.base import Data, Variables
from bayesmix.distributions.censored.model import Censored
from bayesmix.distributions.gaussian.distribution import GaussianDistribution
from bayesmix.distributions.gaussian.model import Incomplete
from bayesmix.distributions.specification import Specification
from bayesmix.fitting.model import Mixing
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats


class CensoredDistribution(GaussianDistribution):
    """Gaussian components, whose variables are those of the values before they were cut off."""

    name = "censored"

    intervals = NO_INTERVALS

    @property
    def _limits(self) -> Floats:
        return self.intervals[self.intervals[:, SPREAD] == 0]

    def _ends(self) -> Floats:
        """Each column's lowest and highest possible record, (2, d)."""
        ends = np.repeat([[-np.inf], [np.inf]], self.n_features, axis=1)
        for j, low, high, _ in self._limits:
            ends[int(np.isinf(high)), int(j)] = low if np.isinf(high) else high
        return ends

    def bind(self, data: Data) -> Self:
        kinds = data.table.kinds or (Kind(self.name),) * data.rows.values.shape[1]
        limits = piles.find_limits(data.sample, kinds, self.name)
        lines = [line for j, low, high in limits for line in ((j, -np.inf, low, 0), (j, high, np.inf, 0))]
        intervals = np.reshape([line for line in lines if not np.isnan(line).any()], (-1, 4))
        return GaussianDistribution.bind(self.replace(intervals=intervals), data)

    def with_ties(self, ties: Ties) -> Self:
        """A pile at a limit needs no interval of its own."""
        columns, (least, most) = ties.intervals[:, COLUMN].astype(np.int64), self._ends()
        low, high = ties.intervals[:, LOW], ties.intervals[:, HIGH]
        others = np.isinf(low) | ((least[columns] < low) & (high < most[columns]))
        bound = super().with_ties(ties._replace(intervals=ties.intervals[others]))
        return bound.replace(intervals=np.vstack([bound.intervals, self._limits]))

    def notes(self, variables: Variables, names: list[str]) -> tuple[str, bool]:
        tied = self.replace(intervals=self.intervals[self.intervals[:, SPREAD] > 0])
        note, suspect = GaussianDistribution.notes(tied, variables, names)
        limits = [
            f"{names[int(j)]!r} " + (f"above {low:.6g}" if np.isinf(high) else f"below {high:.6g}")
            for j, low, high, _ in self._limits
        ]
        shown = ", ".join(limits[:10]) + f" and {len(limits) - 10:,} more" * (len(limits) > 10)
        own = f"Values at a limit were read as lying beyond it, and the estimates allow for that: {shown}. "
        return (own * bool(limits) + note).strip(), suspect

    def describe(self, family: str) -> str:
        return f"Censored {super().describe(family)}"

    def model(self, family: str, n_components: int, prior: Any, mixing: Mixing) -> Censored:
        return Censored(*super().model(family, n_components, prior, mixing))

    def marginal_log_density(self, variables: Variables, columns: list[int], points: Floats) -> Floats:
        rows = np.full((len(points), self.n_features), np.nan)
        rows[:, columns] = points
        alone = Specification(self, self.families("VVI" if "variances" in variables else "VVV")[0], 1)
        each = alone.pack(
            {name: values[:, None] for name, values in variables.items()} | {"weights": np.ones(1)}
        )
        read = alone.rows(Table(rows))
        return np.column_stack([read.classify(alone.model, own, "log_density").log_density for own in each])

    def missing_moments(self, model: Any, parameters: Floats, rows: Rows) -> tuple[Floats, Floats] | None:
        """Here a censored cell stands at its limit."""
        return super().missing_moments(Incomplete(*model), parameters, rows)

    def sample(self, variables: Variables, size: int, random: np.random.Generator) -> Floats:
        return super().sample(variables, size, random).clip(*self._ends())

    def random_graph(self, labels: Any, components: dict[str, Any]) -> Any:
        return super().random_graph(labels, components).clip(*self._ends())

    def declare_rows(self, model: Any, weights: Any, components: dict[str, Any], **rows: Any) -> None:
        from bayesmix.graphs.rows import compiled_rows

        compiled_rows(self, model, weights, components, **rows)
