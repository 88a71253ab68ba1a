"""Gaussian mixtures in the 14 covariance families."""

import numbers
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, Self

import numpy as np

from bayesmix.data.columns import column_ranges, left_out_note, redundant_columns
from bayesmix.data.parts import in_memory
from bayesmix.data.sample import Sample, standard_sample
from bayesmix.data.table import ALL_EQUAL, Table
from bayesmix.data.ties import COLUMN, SPREAD, find_ties, ties_note
from bayesmix.distributions.base import COUNT, REASONS, WEIGHT
from bayesmix.distributions.gaussian import prior as priors
from bayesmix.distributions.gaussian.family import Family, resolve_families
from bayesmix.distributions.gaussian.known import known_mixture
from bayesmix.distributions.gaussian.layout import (
    COVARIANCE,
    MEAN,
    SCATTER,
    as_square,
    diagonals,
    stored_matrices,
)
from bayesmix.distributions.gaussian.noise import Box, allowing_missing
from bayesmix.distributions.gaussian.prior import Prior
from bayesmix.distributions.gaussian.space import (
    MAX_FULL_FEATURES,
    GaussianSpace,
    plain_model,
)
from bayesmix.distributions.traits import n_noise
from bayesmix.estimators import checks
from bayesmix.estimators.fitted import read_only
from bayesmix.estimators.lazy import per_row
from bayesmix.estimators.mixture import Mixture
from bayesmix.fitting.dask_rows import as_rows
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.fitting.imputation import impute
from bayesmix.fitting.rows import Rows
from bayesmix.fitting.search import Settings, best_of, search
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.messages import Field, Message

# The default prior takes its scale from the best of these by maximum likelihood.
_PILOT_FAMILIES = ("VII", "EEI", "VVI", "EEE", "VVV")


class GaussianMixture(Mixture):
    """Gaussian mixtures, with the covariance family and the number of components chosen for you.

    A NaN is a cell missing at random: its row counts through the cells that it has.

    Parameters
    ----------
    n_components : int or several, default 1 to 9
    family : str or several, default all
        EII, VII, EEI, VEI, EVI, VVI, EEE, VEE, EVE, VVE, EEV, VEV, EVV or VVV: the components'
        volume, shape and orientation are Equal, Varying or the Identity. With one feature, E or V.
        scikit-learn's "full", "tied", "diag" and "spherical" work too.
    criterion : "bic", "icl" or "aic"
        What picks the winner. Lower is better; mclust prints their negatives.
    prior : None, "auto", "fraley-raftery" or Prior
        None is maximum likelihood, and the others give the posterior mode. "fraley-raftery"
        reproduces mclust's ``priorControl()``.
    algorithm : "em" or "cem"
        Classification EM gives each row wholly to its likeliest component while fitting.
    init : "auto" or (n,) labels
        "auto" races many starts. Labels are the only start, and set the number of components.
        With `noise`, the label -1 starts a row as noise.
    equal_weights : bool
        Hold the mixing weights equal.
    noise : bool
        Add a uniform component for outliers, labelled -1. It is not counted in K, and it adds a last
        entry to `weights_` and a last column to `membership_` and `predict_proba`.
    noise_volume : float, optional
        1 over the noise's density. Default: the volume of the box around the rows.
    tol : float
        The fit has converged once three passes raise the objective by less than this, per row.
        0 runs to `max_iter`.
    max_iter : int
        The most passes over the data for one fit.
    random_state : int, Generator or None

    Attributes
    ----------
    n_components_, family_ : the winner
    weights_ : (K,), falling; (K + 1,) with noise
    means_ : (K, d)
    covariances_ : (K, d, d)
    columns_ : names of the d columns used; constant and dependent ones are left out
    row_names_ : the index of the fitted frame, or None
    prior_ : the Prior with its defaults filled in, or None
    labels_, uncertainty_ : (n,), each row's likeliest component and 1 minus its probability
    membership_ : (n, K); (n, K + 1) with noise
    noise_box_, noise_volume_ : the noise's lowest and highest corner, (2, d), and its volume, or None
    n_rows_, n_missing_ : the numbers of rows and of missing cells
    log_likelihood_, n_parameters_, bic_, icl_, aic_, converged_, n_iter_
    selection_ : a frame with one row per candidate
    """

    _allows_missing = True

    def __init__(
        self,
        n_components: Any = None,
        *,
        family: Any = None,
        criterion: str = "bic",
        prior: str | Prior | None = None,
        algorithm: str = "em",
        init: Any = "auto",
        equal_weights: bool = False,
        noise: bool = False,
        noise_volume: float | None = None,
        tol: float = 1e-8,
        max_iter: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.criterion = criterion
        self.prior = prior
        self.algorithm = algorithm
        self.init = init
        self.equal_weights = equal_weights
        self.noise = noise
        self.noise_volume = noise_volume
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    @classmethod
    def from_parameters(
        cls, weights: Any, means: Any, covariances: Any, *, family: str | None = None, random_state: Any = 0
    ) -> Self:
        """A known mixture, to sample from or to score rows with. Components keep their order.

        `weights` is (K,), `means` (K, d) and `covariances` (K, d, d), or (d, d) if shared. With
        one feature, `means` and the variances may be (K,). A `family` is checked against them.
        """
        name, model, parameters = known_mixture(weights, means, covariances, family)
        n_components, _, d = parameters.shape
        mixture = cls(n_components, family=name, random_state=random_state)
        mixture._set_components(model, parameters)
        table = Table(mixture.means_)
        checks.remember_columns(mixture, table)
        mixture.family_, mixture.prior_, mixture.columns_, mixture._used = (
            name,
            None,
            table.names,
            list(range(d)),
        )
        mixture.n_parameters_ = GaussianSpace((name,), 0, model.scales, model.floors).n_parameters(
            name, n_components
        )
        return mixture

    def _fit(self, table: Table, weights: Floats, settings: Settings) -> None:
        n_features = table.values.shape[1]
        resolve_families(self.family, n_features)
        sample = standard_sample(table.values, weights)
        redundant = redundant_columns(table.values, weights, sample)
        used = [j for j in range(n_features) if j not in redundant]
        if not used:
            raise ValueError(ALL_EQUAL)
        names = table.names
        kept = table.select(used)
        rows, missing = as_rows(kept.values, weights), kept.n_missing > 0
        if redundant:
            sample = standard_sample(rows.values, weights)

        space = gaussian_space(
            rows, sample, resolve_families(self.family, len(used)), [names[j] for j in used], missing
        )
        space = replace(space, equal_weights=bool(self.equal_weights))
        if self.noise:
            space = replace(space, box=Box.between(*column_ranges(rows.values, weights), self.noise_volume))
        prior = checks.prior_by_name(self.prior, table.columns, used)
        far_row = None
        for plain, given in _attempts(space, sample, prior):
            rule = self._prior_rule(given, plain, rows, sample, settings, used, n_features)
            space = replace(plain, prior=rule)
            candidates = search(space, rows, sample, replace(settings, nested=rule is None))
            if any(c.fit is not None for c in candidates) or not any(c.status in REASONS for c in candidates):
                break
            far_row = _far_row(kept, rows, space)
        options = [Field("prior", "auto")] * (self.prior is None) + [Field("noise", False)] * bool(self.noise)
        advice = Message(
            "Try fewer components, a simpler family such as 'EII', ",
            *(Message(option, ", ") for option in options),
            "or leaving out columns that are nearly constant.",
        )
        winner = self._adopt(candidates, rows, settings, far_row or advice)
        if given is not prior:
            self._note(
                Message(
                    "By maximum likelihood every fit degenerated, so this is the posterior mode under ",
                    Field("prior", "auto"),
                    f". {far_row or 'Fewer components or a simpler family may need no prior.'}",
                )
            )
        if len(space.intervals) and not self._tied_columns():
            self._notes += (ties_note(space.intervals, [names[j] for j in used]),)
        elif len(space.intervals):
            self._note(
                f"{ties_note(space.intervals, [names[j] for j in used])} A component rests on the ties in "
                f"{', '.join(repr(names[used[j]]) for j in self._tied_columns()[:10])}, and may be no group. "
                "If it is not, leave such columns out."
            )

        self.family_ = winner.family
        self.prior_ = None
        if space.prior is not None:
            self.prior_ = priors.for_users(space.prior(Family.named(winner.family), winner.n_components))
        self._used, self.columns_ = used, tuple(names[j] for j in used)
        if redundant:
            self._note(left_out_note(redundant, names))

    def _tied_columns(self) -> list[int]:
        columns, spreads = self._model.intervals[:, COLUMN].astype(np.int64), self._model.intervals[:, SPREAD]
        variances = diagonals(stored_matrices(self._parameters[: self.n_components_], COVARIANCE))
        held = (variances[:, columns] < 2 * spreads).any(axis=0) & (len(self._parameters) > 1)
        return np.unique(columns[held]).tolist()

    def _settings(self, table: Table) -> Settings:
        if not isinstance(self.noise, bool | np.bool_):
            raise ValueError(
                f"noise must be True or False, not {self.noise!r}. To say which rows start as noise, "
                "label them -1 in init."
            )
        volume = self.noise_volume
        if volume is not None and not (isinstance(volume, numbers.Real) and 0 < volume < np.inf):
            raise ValueError(f"noise_volume must be a positive number or None, not {volume!r}.")
        if volume is not None and not self.noise:
            raise ValueError("noise_volume is given, but there is no noise component. Pass noise=True too.")
        return super()._settings(table)

    def _prior_rule(
        self,
        given: Any,
        space: GaussianSpace,
        rows: Rows,
        sample: Sample,
        settings: Settings,
        used: list[int],
        n_features: int,
    ) -> Callable[[Family, int], Prior] | None:
        """The prior of each family and number of components."""
        if given is None:
            return None
        if not isinstance(given, Prior):
            if checks.one_of("prior", given, priors.NAMES) == "auto":
                given = Prior()
            else:
                full = len(used) <= MAX_FULL_FEATURES and not all(
                    Family.named(f).diagonal for f in space.families
                )
                mean, covariance = moments(rows, full, space.missing)
                return lambda family, k: priors.for_family(
                    priors.fraley_raftery(mean, covariance, family, k), family, k
                )
        given = given.for_features(used, n_features)
        if given.mean is None:
            given = replace(given, mean=space.centre)
        if not given.needs_clusters:
            return lambda family, k: priors.for_family(given, family, k)

        pilot = replace(space, families=resolve_families(_PILOT_FAMILIES, len(used)))
        counts = (
            settings.counts
            if settings.labels is not None
            else sorted({*settings.counts, *range(1, min(settings.counts[-1], 12))})
        )
        candidates = search(pilot, rows, sample, replace(settings, counts=counts, tol=1e-4, max_iter=200))

        @cache
        def from_pilot(n_components: int) -> Prior:
            for k in range(n_components, 0, -1):
                best = best_of([c for c in candidates if c.n_components == k], "bic")
                if best is not None and best.fit is not None:
                    return clusters_prior(best.fit.parameters[:k], rows.total, given)
            mean, variances = moments(rows, False, space.missing)
            return priors.from_clusters(np.ones(1), mean[None], variances[None], rows.total, given)

        return lambda family, k: priors.for_family(from_pilot(k), family, k)

    def _set_components(self, model: Any, parameters: Floats) -> None:
        super()._set_components(model, parameters)
        self.__dict__.update(means_=parameters[: self.n_components_, MEAN].copy())

    def _model_for(self, table: Table, model: Any = None) -> Any:
        model = super()._model_for(table, model)
        return allowing_missing(model) if table.n_missing else model

    @property
    def covariances_(self) -> Floats:
        """(K, d, d). Diagonal families build it on demand, since d can be very large there."""
        return read_only(
            np.array(as_square(stored_matrices(self._parameters[: self.n_components_], COVARIANCE)))
        )

    @property
    def noise_box_(self) -> Floats | None:
        """The lowest and the highest corner of the noise's box, (2, d)."""
        return read_only(self._model.box.corners) if n_noise(self._model) else None

    @property
    def noise_volume_(self) -> float | None:
        """That box's volume. With very many features it can round to 0 or infinity, though no fit does."""
        with np.errstate(over="ignore"):
            return float(np.exp(self._model.box.log_widths.sum())) if n_noise(self._model) else None

    @per_row
    def impute(self, X: Any, return_std: bool = False) -> Any:
        """The `columns_` of `X`, (n, d), with each missing cell at its mean given the rest of its row.

        With `return_std`, also each cell's standard deviation: 0 where it was observed. Both allow
        for doubt about the row's component. A pandas or Polars frame gives frames.
        """
        table = self._features(X)
        found: Any = impute(allowing_missing(self._model), self._parameters, self._rows(table))
        if table.index is not None:
            import pandas as pd

            found = [pd.DataFrame(values, table.index, table.columns, copy=False) for values in found]
        elif hasattr(X, "schema"):
            found = [type(X)(values, schema=list(table.names), orient="row") for values in found]
        return tuple(found) if return_std else found[0]

    def _draw(self, k: int, size: int, random: np.random.Generator) -> Floats:
        if k == self.n_components_:
            low, high = self._model.box.corners
            return random.uniform(low, high, (size, len(low)))
        noise = random.standard_normal((size, self.means_.shape[1]))
        covariance = stored_matrices(self._parameters, COVARIANCE)[k]
        spread = (
            noise * np.sqrt(covariance) if len(covariance) == 1 else noise @ np.linalg.cholesky(covariance).T
        )
        return self.means_[k] + spread

    def _title(self) -> str:
        words = Family.named(self.family_).describe(len(self._used))
        method = "" if self.prior_ is None else ", posterior mode"
        count = f"{self.n_components_} component{'s' * (self.n_components_ > 1)}"
        count += " and noise" * n_noise(self._model)
        return f"Gaussian mixture {self.family_} ({words}) with {count}{method}"


def _attempts(space: GaussianSpace, sample: Sample, prior: Any) -> Iterator[tuple[GaussianSpace, Any]]:
    """The models and the prior that were asked for, then safer ones for when every fit degenerates."""
    yield space, prior
    if len((ties := find_ties(sample, every_column=True)).intervals) > len(space.intervals):
        yield (space := space.with_ties(ties)), prior
    yield space.with_ties(ties._replace(steps=0 * ties.steps)), prior or "auto"


def _far_row(table: Table, rows: Rows, space: GaussianSpace) -> str | None:
    """Advice that names a cell which holds nearly all of its column's variance, if there is one."""
    if not in_memory(rows.values) or space.centre is None:
        return None
    shares = rows.weights[:, None] * ((rows.values - space.centre) / space.scales) ** 2 / rows.total
    row, column = divmod(int(np.nanargmax(shares)), shares.shape[1])
    if shares[row, column] < 0.9:
        return None
    return (
        f"The value {rows.values[row, column]:.10g} at {table.place(row, column)} lies far from the rest. "
        "Correct it, or set it to NaN if it stands for a missing value."
    )


def clusters_prior(clusters: Floats, n_rows: float, given: Prior) -> Prior:
    """A prior whose defaults come from the parameters of a mixture's clusters, without its noise."""
    weights, covariances = clusters[:, WEIGHT, 0], stored_matrices(clusters, COVARIANCE)
    share = weights.sum()
    return priors.from_clusters(weights / share, clusters[:, MEAN], covariances, n_rows * share, given)


def moments(rows: Rows, full: bool, missing: bool = False) -> tuple[Floats, Floats]:
    """The mean and the covariance of all rows, as stored. With `missing` cells they are EM's."""
    model = plain_model(Family.named("VVV" if full else "VVI"), rows.values.shape[1])
    if missing:
        low, high = column_ranges(rows.values, rows.weights)
        model = model._replace(n_rows=rows.total, prior_mean=(low + high) / 2, scales=(high - low) / 4)
        model = allowing_missing(model)
    (statistics,) = rows.statistics_from_labels(model, None, 1)
    if missing:
        fit = multistart_em(model, rows, statistics[None, None].copy(), Rules(1e-12 * rows.total, 200))
        statistics = fit.statistics[0] if isinstance(fit, Fit) else statistics
    return statistics[MEAN], statistics[SCATTER:] / (statistics[COUNT, 0] - 1)


def gaussian_space(
    rows: Rows, sample: Sample, families: tuple[str, ...], names: list[str], missing: bool = False
) -> GaussianSpace:
    """The candidates for these rows, by maximum likelihood."""
    means, (variances,) = moments(rows, False, missing)
    if variances.min() < 1e-280:
        raise ValueError(f"Column {names[variances.argmin()]!r} varies by less than 1e-140. Rescale it.")
    space = GaussianSpace(families, rows.total, np.sqrt(variances), variances, centre=means, missing=missing)
    return space.with_ties(find_ties(sample))
