"""What EM, the search and the samplers ask of one candidate model.

Statistics and parameters are both arrays of shape (components, lines, width), so that generic code can
copy, stack and extrapolate them. A model says what each line means, except the first:
``statistics[k, COUNT, 0]`` is the weight of the rows in component k, and ``parameters[k, WEIGHT, 0]`` is
its mixing weight. Any noise is the last component. It has those two numbers alone, and a model's own
kernels never see it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np
from numba.extending import overload

from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inlined
from bayesmix.runtime.random import RandomState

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

# The lines of the noise's box.
CENTRE, LOG_WIDTH = range(2)
NO_BOX = np.zeros((0, 0))
# The noise's share of a start that comes without any.
_FIRST_NOISE_SHARE = 0.1


class Mixing(NamedTuple):
    """The part of a model that is the same for every distribution: its weights and its noise."""

    equal_weights: bool = False
    concentration: float = 1.0  # Of the weights' Dirichlet prior; 1 for maximum likelihood.
    box: Floats = NO_BOX  # Where a uniform component for outliers lies (Banfield and Raftery 1993).
    n_clusters: int = 0  # The components beside the noise, if there is any.


@inlined
def n_noise(model: Any) -> int:
    """1 if the model's last component is uniform noise, and 0 otherwise."""
    return 1 if len(model.mixing.box) else 0


@inlined
def clusters_of(model: Any, components: Floats) -> int:
    """How many of these statistics or parameters are clusters. A partition's statistics have no noise."""
    return model.mixing.n_clusters if len(model.mixing.box) else len(components)


def prepared(model: Any, parameters: Floats, tile: Floats, size: int, random: RandomState) -> Any:
    """The state that a model's kernels share for one tile: the tile itself, unless it has a `prepare`.

    `Model.log_densities` leaves in that state whatever `Model.accumulate` needs, such as missing cells'
    moments or latent scales. They are drawn if `random` is not empty. It lasts until the next call.
    """
    return model.prepare(parameters, tile, size, random) if hasattr(model, "prepare") else tile


def _tile_itself(model: Any, parameters: Floats, tile: Floats, size: int, random: RandomState) -> Floats:
    return tile


@overload(prepared, inline="always", jit_options={"_nrt": False}, strict=False)
def _prepared(model, parameters, tile, size, random):  # type: ignore[no-untyped-def]
    return getattr(model.instance_class, "prepare", _tile_itself)


class Model:
    """One candidate as the loops take it: a ``NamedTuple`` of settings whose methods are kernels.

    A subclass that is `bayesmix.runtime.compiled.Interpreted` writes them in NumPy instead.
    """

    __slots__ = ()
    # Whether `log_densities` spends most of its time on work that all components share.
    shares_work = False

    if TYPE_CHECKING:

        @property
        def mixing(self) -> Mixing: ...
        @property
        def n_features(self) -> int: ...

        @property
        def free_lines(self) -> Ints:
            """The lines of the parameters from which `complete` derives the rest."""

        # Kernels. A tile holds one feature a line and one row a column, `size` of them.

        def log_densities(self, parameters: Floats, state: Any, size: int, out: Floats, /) -> None:
            """Write log(weight x density) for each component (a line of `out`) and row."""

        def accumulate(self, state: Any, size: int, membership: Floats, statistics: Floats, /) -> None:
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
            """The squared size of a change in the statistics, in a measure free of the data's units."""

        def draw(self, statistics: Floats, parameters: Floats, random: RandomState, /) -> None:
            """Update the parameters, less the mixing weights, by a move that keeps their conditional."""

        def complete(self, parameters: Floats, /) -> bool:
            """Derive the lines that follow from the free ones. Returns whether those are valid."""

        def score(self, statistics: Floats, parameters: Floats, values: Floats, gradient: Floats, /) -> None:
            """Write each component's log-likelihood of its statistics, and its gradient in the free lines."""

        # Python. Starts are stacks of statistics.

        def new_statistics(self, *leading: int) -> Floats:
            """Return zeroed statistics for ``leading[-1]`` components."""

        def new_parameters(self, *leading: int) -> Floats:
            """Return zeroed parameters for ``leading[-1]`` components."""

        def pass_cost(self) -> float:
            """Roughly the multiplications that one row costs one component in a pass."""

        def expected_statistics(self, parameters: Floats, n_rows: float, /) -> Floats:
            """Statistics whose maximum likelihood estimate is `parameters`."""

        def halves(self, statistics: Floats, random: np.random.Generator | None, /) -> Floats:
            """Split each component in two, (K, 2, ...), along its widest direction or a random one."""

        def seeds(self, statistics: Floats, rows: Floats, /) -> Floats:
            """A small new component at each of `rows`."""

        def separations(self, statistics: Floats, /) -> Floats:
            """A (K, K) table of how much is lost by merging each pair."""

    def exact(self) -> Self:
        """The model that takes every value as exact, and so gives the density that users see."""
        return self

    def allowing_missing(self) -> Any:
        """The same model, for rows that may hold NaN."""
        return self

    def for_annealing(self) -> Any:
        """The model with a reversible `draw` that takes any share of any rows' statistics, if it has one.

        Moves between modes and between numbers of components need it. A compiled one also needs `score`.
        Or it is an object with ``reallocate(blocks, shares, parameters, random)``, which is given the rows
        that stay, leave and join. That moves the parameters, and returns the move's log odds.
        """
        return None

    def anchored(self, reference: Floats, parameters: Floats, /) -> Floats:
        """The `reference`, ready to draw latent variables, with what annealing keeps of the `parameters`."""
        return reference

    def log_marginal(self, statistics: Floats, /) -> float | None:
        """The log of the integral of `score`'s likelihood over the prior, if that has a closed form."""
        return None

    def rescaled(self, statistics: Floats, factor: float, /) -> Floats:
        """The statistics of the same rows with `factor` times the weight."""
        return statistics * factor

    def group_statistics(
        self, read: Callable[..., Any], summed: Callable[..., Floats], n_groups: int
    ) -> Floats:
        """The statistics of labelled rows, which `summed` gives. `read` runs another task on the blocks."""
        return summed()

    def in_own_layout(self, statistics: Floats, /) -> Floats:
        """Another family's statistics in this one's layout."""
        return statistics

    def adopt(self, statistics: Floats, /) -> Floats:
        """Convert a stack of any family's statistics to starts for this model.

        Any noise is given some weight, since EM cannot revive it from zero.
        """
        statistics, k = self.in_own_layout(statistics), self.mixing.n_clusters
        if not n_noise(self):
            return statistics
        starts = self.new_statistics(len(statistics), k + 1)
        starts[:, : statistics.shape[1]] = statistics
        n_rows, lacking = starts[:, :, COUNT, 0].sum(axis=1), starts[:, -1, COUNT, 0] < 0.5
        starts[lacking, -1, COUNT, 0] = (
            n_rows[lacking] * _FIRST_NOISE_SHARE if statistics.shape[1] == k else 0.5
        )
        return starts


class ModelSpace(Protocol):
    """The models that a search compares: named families, each with any number of components."""

    @property
    def families(self) -> tuple[str, ...]:
        """Their names, each after those nested in it."""

    def model(self, family: str, n_components: int) -> Any:
        """The `Model` of one candidate."""

    def without_noise(self) -> "ModelSpace":
        """The same models, less any noise component."""

    def n_parameters(self, family: str, n_components: int) -> int:
        """Its free parameters, the mixing weights included."""

    def obstacle(self, family: str, n_components: int) -> str | None:
        """Why these data cannot estimate it, if that is known without trying."""

    def contains(self, family: str, other: str) -> bool:
        """Whether `other` is nested in `family`."""

    def learns_from(self, family: str, other: str) -> bool:
        """Whether fits of `other` may serve `family` as starts."""
