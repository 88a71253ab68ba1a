"""`Distribution`: everything that is particular to one kind of component."""

import copy
import math
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bayesmix.data.sample import Sample, standard_sample
from bayesmix.data.table import Table
from bayesmix.distributions.numpy_model import NumPyModel
from bayesmix.distributions.weights import default_concentration
from bayesmix.fitting.candidates import Candidate, Settings
from bayesmix.fitting.model import Mixing
from bayesmix.fitting.rows import Rows
from bayesmix.fitting.search import search
from bayesmix.runtime.arrays import Bools, Floats, Ints
from bayesmix.runtime.messages import Field, Message

type Variables = dict[str, Floats]
type Dims = dict[str, tuple[str, ...]]

_DEFINED: dict[str, type["Distribution"]] = {}
_SIMULATED_ROWS = 2000


@dataclass(frozen=True)
class Data:
    """The features that a mixture is fitted to, as a table with their names and as weighted rows."""

    table: Table
    rows: Rows

    @cached_property
    def sample(self) -> Sample:
        return standard_sample(self.rows.values, self.rows.weights, "C" if self.rows.kind.wide else "F")


class Clusters(NamedTuple):
    """A first fit, from which a default prior takes its scale."""

    counts: Floats  # The rows in each cluster.
    variables: Variables


# Gives a first fit with at most that many clusters or, for None, the best one. There may be none.
type FirstFit = Callable[[int | None], Clusters | None]


class Distribution:
    """The distribution of a mixture's components. Subclass it to add one, and pass that to `Mixture`.

    A subclass sets the attributes below and writes `log_density`, `statistics`, `maximize` and `sample`
    in NumPy. That gives it the search, missing cells, weights, noise, the bootstrap, saving, plots and
    Dask. `default_prior` and `log_prior` add MAP, `draw` adds the Gibbs sampler, and `declare` and
    `cell_distribution` add the PyMC model. The manual's page "Your own distribution" has them all.

    The other methods have defaults that follow from those. The built-in distributions override them
    with compiled code.

    Attributes
    ----------
    name : str
        What `Mixture` and saved files call it.
    variable_dims : dict
        Each variable of one component, with the names of its axes. One of them must be "means".
    support : str
        The values that `in_support` allows, in words.

    Examples
    --------
    >>> class Exponential(bm.Distribution):
    ...     name, variable_dims = "exponential", {"means": ("feature",)}
    ...     def log_density(self, X, variables):
    ...         means = variables["means"]
    ...         return np.nansum(-X[:, None] / means - np.log(means), axis=2)
    ...     def statistics(self, X):
    ...         return np.stack([~np.isnan(X), np.nan_to_num(X)], axis=1)
    ...     def maximize(self, statistics, prior):
    ...         return {"means": statistics[:, 1] / statistics[:, 0]}
    ...     def sample(self, variables, size, random):
    ...         return random.exponential(variables["means"], (size, self.n_features))
    >>> waits = np.random.default_rng(0).exponential(np.repeat([1, 200], 300))
    >>> bm.Mixture(distribution=Exponential()).fit(waits).n_components_
    2
    """

    name: ClassVar[str]
    variable_dims: ClassVar[Dims]
    support: ClassVar[str] = "numbers"
    priors: ClassVar[dict[str, type]] = {}  # The classes of its priors, by their names in saved files.
    n_features: int  # Set by `bind`.

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _DEFINED[cls.name] = cls

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    # What a subclass writes. Variables have a first axis of K components, and X is (n, d) with NaN for gaps.

    def log_density(self, X: Floats, variables: Variables) -> Floats:
        """Compute each row's log density in each component, over the cells that it has.

        Parameters
        ----------
        X : ndarray of shape (n, d)
            The rows, with NaN for missing cells.
        variables : dict of ndarray
            Those of `variable_dims`, each with a first axis of K components.

        Returns
        -------
        ndarray of shape (n, K)
            The log densities, without the mixing weights.
        """
        raise self._lacks("log_density")

    def statistics(self, X: Floats) -> Floats:
        """Compute each row's sufficient statistics.

        Parameters
        ----------
        X : ndarray of shape (n, d)
            The rows, with NaN for missing cells.

        Returns
        -------
        ndarray of shape (n, ...)
            Terms that the E-step sums by membership. A missing cell must add 0.
        """
        raise self._lacks("statistics")

    def maximize(self, statistics: Floats, prior: Any) -> Variables:
        """Find the best variables for each component: the M-step.

        Parameters
        ----------
        statistics : ndarray of shape (K, ...)
            Each component's summed statistics.
        prior : dict or None
            As from `default_prior`. None asks for maximum likelihood.

        Returns
        -------
        dict of ndarray
            The variables, each with a first axis of K components.
        """
        raise self._lacks("maximize")

    def sample(self, variables: Variables, size: int, random: np.random.Generator) -> Floats:
        """Draw random rows from one component.

        Parameters
        ----------
        variables : dict of ndarray
            That component's variables, with no axis of components.
        size : int
            How many rows.
        random : Generator
            The only source of random numbers.

        Returns
        -------
        ndarray of shape (size, d)
            The rows.
        """
        raise self._lacks("sample")

    def in_support(self, X: Floats) -> Bools:
        """Tell which cells are possible values.

        Parameters
        ----------
        X : ndarray of shape (n, d)
            The rows.

        Returns
        -------
        bool ndarray of shape (n, d)
            The answer for NaN does not count.
        """
        return np.ones(X.shape, bool)

    def default_prior(self, counts: Floats, variables: Variables) -> dict[str, Any]:
        """Choose a prior on the scale of a first fit.

        Parameters
        ----------
        counts : ndarray of shape (K,)
            The number of rows in each component of that fit.
        variables : dict of ndarray
            Its variables.

        Returns
        -------
        dict
            The prior's numbers by name. A user's own dict overrides them.
        """
        raise self._lacks("default_prior")

    def log_prior(self, variables: Variables, prior: Any) -> float:
        """Compute the log prior density that `maximize` adds to the log-likelihood.

        Parameters
        ----------
        variables : dict of ndarray
            Each has a first axis of K components.
        prior : dict
            As from `default_prior`.

        Returns
        -------
        float
            The sum over the components, less any constant.
        """
        raise self._lacks("log_prior")

    def draw(
        self, statistics: Floats, prior: Any, current: Variables, random: np.random.Generator
    ) -> Variables:
        """Draw the variables from their posterior given the statistics: a step of the Gibbs sampler.

        Parameters
        ----------
        statistics : ndarray of shape (K, ...)
            Each component's summed statistics. They may be fractional, and 0 for an empty component.
        prior : dict
            As from `default_prior`.
        current : dict of ndarray
            The last draw, from which a Metropolis move can start.
        random : Generator
            The only source of random numbers.

        Returns
        -------
        dict of ndarray
            The variables, each with a first axis of K components.
        """
        raise self._lacks("draw")

    def declare(self, prior: Any) -> dict[str, Any]:
        """Add the variables and their prior to the current PyMC model.

        Parameters
        ----------
        prior : dict
            As from `default_prior`.

        Returns
        -------
        dict of tensors
            The variables, with the dims "component" and their own.
        """
        raise self._lacks("declare")

    def cell_distribution(self, variables: dict[str, Any]) -> Any:
        """Make PyMC's distribution of a cell.

        Parameters
        ----------
        variables : dict of tensors
            The variables that `declare` gave, or some components of them.

        Returns
        -------
        TensorVariable
            The result of a ``dist`` method, batched as the tensors are.
        """
        raise self._lacks("cell_distribution")

    def _lacks(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"This needs the method {method}, which {type(self).__name__} lacks.")

    # The data.

    def replace(self, **attributes: Any) -> Self:
        """Return a copy with these attributes. A distribution is never changed in place."""
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def check(self, table: Table) -> None:
        """Refuse rows in memory that hold a value outside the support."""
        if type(self).in_support is Distribution.in_support:  # A table's values are finite already.
            return
        with np.errstate(invalid="ignore"):
            outside = np.argwhere(~(self.in_support(table.values) | np.isnan(table.values)))
        if len(outside):
            row, column = outside[0].tolist()
            raise ValueError(
                f"The {self.name} distribution takes {self.support}, but {table.place(row, column)} is "
                f"{table.values[row, column]:.9g}. Correct it, or choose another distribution."
            )

    def row_layout(self, n_features: int) -> type[Rows]:
        """Return the class that reads such rows fastest."""
        return Rows

    def redundant_columns(self, data: Data) -> dict[int, tuple[int, ...]]:
        """Return the columns to leave out, as `bayesmix.data.columns.redundant_columns` does."""
        return {}

    def bind(self, data: Data) -> Self:
        """Return a copy that has taken what it needs from the data. Its attributes are saved with a fit."""
        return self.replace(n_features=data.rows.values.shape[1])

    def noise_limits(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Return the corners of the noise's box, given each column's least and greatest value."""
        return low, high

    def fallbacks(self, data: Data) -> Iterator[Self]:
        """Yield safer versions of itself, for data on which every fit degenerates."""
        return iter(())

    def advice(self, data: Data) -> str:
        """Return what to try if no candidate can be fitted."""
        return "Try fewer components."

    def notes(self, variables: Variables, names: list[str]) -> tuple[str, bool]:
        """Return what a summary should add about a fit, if anything, and whether components may be false."""
        return "", False

    def tables(self, variables: Variables, names: list[str]) -> dict[str, tuple[list[str], Floats]]:
        """Return a summary's tables by title: the labels of their lines, and (K, lines) values."""
        means = variables["means"]
        # A mean of 1e-64 beside one of 0.35 is 0 to a reader.
        return {"Means": (names, np.where(np.abs(means) < 1e-12 * np.abs(means).max(axis=0), 0, means))}

    # The candidates.

    def families(self, wanted: Any = None) -> tuple[str, ...]:
        """Return the constraints on the components that `wanted` names, each after those nested in it."""
        if wanted not in (None, self.name):
            raise ValueError(
                Message(Field("family", wanted), f" is not for {self.name} components. Leave it out.")
            )
        return (self.name,)

    def pilot_families(self) -> tuple[str, ...]:
        """Return the families among which the first fit for a default prior is sought."""
        return self.families()

    def contains(self, family: str, other: str) -> bool:
        """Return whether `other` is nested in `family`."""
        return False

    def learns_from(self, family: str, other: str) -> bool:
        """Return whether fits of `other` may serve `family` as starts."""
        return False

    def n_parameters(self, family: str, n_components: int) -> int:
        """Return the number of free parameters, without the mixing weights."""
        return n_components * sum(map(math.prod, self.shapes(family).values()))

    def obstacle(self, family: str, n_components: int, n_rows: float, has_prior: bool) -> str | None:
        """Return why the data cannot estimate a candidate, if that is known without trying."""
        return None

    def describe(self, family: str) -> str:
        """Return the mixture in words, up to its number of components."""
        return f"{self.name.capitalize()} mixture"

    def search(self, space: Any, data: Data, settings: Settings) -> list[Candidate]:
        """Fit the candidates of a `bayesmix.distributions.specification.Space`, or those that may win."""
        return search(space, data.rows, data.sample, settings)

    def model(self, family: str, n_components: int, prior: Any, mixing: Mixing) -> Any:
        """Return a candidate's `bayesmix.fitting.model.Model`. No `prior` means maximum likelihood."""
        return NumPyModel(self, prior, mixing)

    # The mapping between a model's packed parameters and named variables. Both may have leading axes.

    def dims(self, family: str) -> Dims:
        """Return each variable of one component, with the names of its axes."""
        return self.variable_dims

    def coords(self, family: str, features: list[str]) -> dict[str, Any]:
        """Return the labels along each axis that `dims` names."""
        return {"feature": features, "feature_bis": features}

    def shapes(self, family: str) -> dict[str, tuple[int, ...]]:
        """Return the shape of each variable of one component."""
        coords = self.coords(family, [""] * self.n_features)
        return {name: tuple(len(coords[dim]) for dim in dims) for name, dims in self.dims(family).items()}

    def unpack(self, model: Any, parameters: Floats) -> Variables:
        """Return the variables of `dims`."""
        return model.unpack(parameters)

    def pack(self, model: Any, variables: Variables) -> Floats:
        """Return the parameters that `unpack` would turn into these variables, with weights of 0."""
        return model.pack(variables)

    def properties(self, variables: Variables) -> dict[str, Callable[[], Any]]:
        """Return further attributes of a fit by name, each made only when it is asked for."""
        return {}

    def moments(self, variables: Variables) -> tuple[Floats, Floats]:
        """Return each component's mean, (K, d), and covariance, (K, d, d), or (K, 1, d) if it is diagonal."""
        random = np.random.default_rng(0)
        rows = (self.sample(own, _SIMULATED_ROWS, random) for own in each_component(variables))
        return variables["means"], np.array([[simulated.var(axis=0) + 1e-12] for simulated in rows])

    def marginal_log_density(self, variables: Variables, columns: list[int], points: Floats) -> Floats:
        """Return each component's log density, (n, K), at `points` in some of the columns."""
        rows = np.full((len(points), self.n_features), np.nan)
        rows[:, columns] = points
        return self.log_density(rows, variables)

    def missing_moments(self, model: Any, parameters: Floats, rows: Rows) -> tuple[Floats, Floats] | None:
        """Return each cell's mean and variance given its row, or None if `cell_moments` tells them."""
        return None

    def cell_moments(self, variables: Variables, X: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield the missing cells' means and variances in each component. They broadcast to (n, d)."""
        means, covariances = self.moments(variables)
        return zip(means, covariances[:, 0], strict=True)

    # The prior and the posterior.

    def checked_prior(self, given: Any, used: list[int], n_columns: int) -> Any:
        """Return the prior that a user's argument stands for, on the `used` columns."""
        if not isinstance(given, Mapping) and not (isinstance(given, str) and given.lower() == "auto"):
            raise ValueError(Message(Field("prior", given), " is not known here. Give 'auto' or a dict."))
        return dict(given) if isinstance(given, Mapping) else {}

    def prior_rule(self, given: Any, data: Data, first_fit: FirstFit) -> Callable[[str, int], Any]:
        """Return the prior of each family and number of components, with its defaults filled in."""
        if (clusters := first_fit(None)) is None:
            raise ValueError("The default prior needs a first fit by maximum likelihood, and there is none.")
        defaults = {
            "concentration": default_concentration(clusters.counts, *self.moments(clusters.variables))
        }
        defaults |= self.default_prior(*clusters)
        if unknown := [name for name in given if name not in defaults]:
            raise ValueError(f"The prior has no {unknown[0]!r}. Choose from {', '.join(defaults)}.")
        return lambda family, n_components: defaults | given

    def sampler(self, specification: Any, start: Floats, data: Data) -> tuple[Any, Floats, Ints | None]:
        """Return the model that draws, its start, and any rows whose labels that model draws itself."""
        return specification.model, start, None

    def derived(self, model: Any, start: Floats, variables: Variables) -> dict[str, tuple[Any, Floats]]:
        """Return what else a trace holds, with its dims: PyMC draws from the prior any variable it lacks."""
        return {}

    def declare_components(self, model: Any, prior: Any, start: Floats, counts: Floats) -> dict[str, Any]:
        """Add the components to the current PyMC model, near the parameters `start` of `counts` rows."""
        return self.declare(prior)

    def declare_rows(self, model: Any, weights: Any, components: dict[str, Any], **rows: Any) -> None:
        """Add the likelihood to the current PyMC model, as `bayesmix.graphs.rows.mixture_rows` does."""
        from bayesmix.graphs.rows import independent_rows

        independent_rows(model, weights, components, self.variable_dims, self.cell_distribution, **rows)

    def free_graph(self, model: Any, components: dict[str, Any]) -> Any:
        """Return a compiled model's free lines as a tensor, (K, lines, width), given its variables."""
        raise self._lacks("free_graph")

    def random_graph(self, labels: Any, components: dict[str, Any]) -> Any:
        """Return a tensor with a random row from each of the components that `labels` names."""
        raise self._lacks("random_graph")

    # Saving.

    def state(self) -> dict[str, tuple[str, Any]]:
        """Return the attributes to save, each with the names of its axes. They must be numbers or text."""
        return {
            f"own_{name}": (" ".join(f"own_{name}_axis{axis}" for axis in range(np.ndim(value))), value)
            for name, value in vars(self).items()
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Return the bound distribution whose `state` is among these arrays and facts."""
        own = {name.removeprefix("own_"): state[name] for name in state if name.startswith("own_")}
        return object.__new__(cls).replace(**own)


def each_component(variables: Variables) -> list[Variables]:
    return [dict(zip(variables, values, strict=True)) for values in zip(*variables.values(), strict=True)]


def _built_in() -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.ispkg]


def distribution_class(name: Any) -> type[Distribution]:
    """The built-in distribution of this name, or one that the user's own code has already defined."""
    if isinstance(name, str) and name not in _DEFINED and (name := name.lower()) in _built_in():
        import_module(f"{__package__}.{name}.distribution")
    if not isinstance(name, str) or name not in _DEFINED:
        known = ", ".join(map(repr, sorted({*_built_in(), *_DEFINED})))
        remedy = f" is not known. Choose from {known}, or define or import its Distribution first."
        raise ValueError(Message(Field("distribution", name), remedy))
    return _DEFINED[name]
