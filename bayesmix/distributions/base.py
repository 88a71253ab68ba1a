"""What the fitting code asks of a distribution.

Statistics and parameters are both arrays of shape (components, lines, features), so that generic
code can copy, stack and extrapolate them. A distribution says what each line means, except the
first: ``statistics[k, COUNT, 0]`` is the weight of the rows in component k, and
``parameters[k, WEIGHT, 0]`` is its mixing weight. See `bayesmix.distributions.traits` for noise and for
models that need more than the bare tile.
"""

from typing import Any, Protocol

import numpy as np

from bayesmix.runtime.arrays import Floats

COUNT = 0
WEIGHT = 0

OK, TOO_FEW_ROWS, SINGULAR, TIED, SPURIOUS = range(5)
REASONS = (
    "ok",
    "a component has too few rows for its parameters",
    "a component's covariance is singular",
    "a component collapsed onto tied values",
    "a component is spurious: very thin, on few rows or on tied values",
)


class Model(Protocol):
    """A distribution with its constraints and its prior: a ``NamedTuple`` with these members."""

    @property
    def n_features(self) -> int:
        """The columns of a row."""

    @property
    def equal_weights(self) -> bool:
        """Whether the mixing weights are held equal."""

    @property
    def concentration(self) -> float:
        """The Dirichlet prior of the mixing weights; 1 for maximum likelihood."""

    # Kernels. A tile holds one feature a line and one row a column, `size` of them.

    def log_densities(self, parameters: Floats, tile: Floats, size: int, out: Floats, /) -> None:
        """Write log(weight x density) for each component (a line of `out`) and row."""

    def accumulate(self, tile: Floats, size: int, membership: Floats, statistics: Floats, /) -> None:
        """Add a tile's rows to `statistics`, each with its weight in each component."""

    def merge(self, statistics: Floats, other: Floats, /) -> None:
        """Add the statistics `other` to `statistics`, component by component."""

    def maximize(self, statistics: Floats, parameters: Floats, /) -> tuple[int, float]:
        """The M-step, less the mixing weights. Returns a status and the log prior density.

        It may start from what `parameters` holds: an earlier estimate, or zeros.
        """

    def check_degeneracy(self, statistics: Floats, parameters: Floats, /) -> int:
        """The status of a finished fit."""

    def fisher_norm(self, change: Floats, parameters: Floats, /) -> float:
        """The size of a change in the statistics, in a measure free of the data's units."""

    # Python. Starts are stacks of statistics.

    def new_statistics(self, *leading: int) -> Floats:
        """Zeros, for ``leading[-1]`` components."""

    def new_parameters(self, *leading: int) -> Floats:
        """Zeros, for ``leading[-1]`` components."""

    def pass_cost(self) -> float:
        """Roughly the multiplications that one row costs one component in a pass."""

    def exact(self) -> "Model":
        """The model that takes every value as exact, and so gives the density that users see."""

    def adopt(self, statistics: Floats, /) -> Floats:
        """Another family's statistics in this one's layout."""

    def rescaled(self, statistics: Floats, factor: float, /) -> Floats:
        """The statistics of the same rows with `factor` times the weight."""

    def expected_statistics(self, parameters: Floats, n_rows: float, /) -> Floats:
        """Statistics whose maximum likelihood estimate is `parameters`."""

    def halves(self, statistics: Floats, random: np.random.Generator | None, /) -> Floats:
        """Each component cut in two, (K, 2, ...): where it is widest, or at random."""

    def seeds(self, statistics: Floats, rows: Floats, /) -> Floats:
        """A small new component at each of `rows`."""

    def separations(self, statistics: Floats, /) -> Floats:
        """A (K, K) table of how much is lost by merging each pair."""


class ModelSpace(Protocol):
    """The models that a search compares: named families, each with any number of components."""

    @property
    def families(self) -> tuple[str, ...]:
        """Their names, each after those nested in it."""

    def model(self, family: str, n_components: int) -> Any:
        """The `Model` of one candidate."""

    def n_parameters(self, family: str, n_components: int) -> int:
        """Its free parameters, the mixing weights included."""

    def obstacle(self, family: str, n_components: int) -> str | None:
        """Why these data cannot estimate it, if that is known without trying."""

    def contains(self, family: str, other: str) -> bool:
        """Whether `other` is nested in `family`."""

    def learns_from(self, family: str, other: str) -> bool:
        """Whether fits of `other` may serve `family` as starts."""
