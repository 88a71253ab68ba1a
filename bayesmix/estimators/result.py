"""What a mixture's fit leaves behind, as one frozen value."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayesmix.data.parts import each_part, in_memory
from bayesmix.data.power import PowerTransform
from bayesmix.data.table import Table
from bayesmix.distributions.base import Variables
from bayesmix.distributions.specification import Specification, corners_of
from bayesmix.estimators.classes import Classes
from bayesmix.estimators.fitted import read_only
from bayesmix.estimators.training import Training
from bayesmix.fitting.criteria import Criteria, criteria
from bayesmix.fitting.model import LOG_WIDTH
from bayesmix.fitting.rows import Classified
from bayesmix.fitting.supervised import allowed_components
from bayesmix.runtime.arrays import Floats, Ints

SELECTION_COLUMNS = (
    "family",
    "n_components",
    "log_likelihood",
    "n_parameters",
    *Criteria._fields,
    "status",
    "final",
)


class Scores(NamedTuple):
    """How the winner and the other candidates did on the fitted rows."""

    log_likelihood: float
    bic: float
    icl: float
    aic: float
    converged: bool
    n_iter: int
    n_rows: int
    total_weight: float
    n_missing: int
    candidates: list[tuple[Any, ...]]  # With the `SELECTION_COLUMNS`.


class Evaluation(NamedTuple):
    log_likelihood: float
    criteria: Criteria
    total_weight: float


class Memberships(NamedTuple):
    """The results for each fitted row. Those of Dask's rows are lazy."""

    labels: Ints
    uncertainty: Floats
    membership: Floats


@dataclass(frozen=True, eq=False)
class FitResult:
    """A model with its parameters. A mixture that was built from parameters has no scores."""

    specification: Specification
    parameters: Floats
    training: Training
    scores: Scores | None = None
    memberships: Memberships | None = None
    notes: tuple[str, ...] = ()
    classes: Classes | None = None  # If it was fitted with known labels.
    transform: PowerTransform | None = None  # If there is one, the parameters describe the columns' images.

    def refuse_transformed(self) -> None:
        """Stop whatever would read the parameters as if they described the columns as given."""
        if self.transform:
            raise ValueError(
                "This is not available for a mixture with transform='power', whose components describe the "
                "transformed columns. Fit a mixture without it to Z = fit.transform_(X), and use that with Z."
            )

    @property
    def n_parameters(self) -> int:
        return self.specification.n_parameters + (self.transform.n_parameters if self.transform else 0)

    @property
    def title(self) -> str:
        return self.specification.title + ", posterior mode" * (self.specification.prior is not None)

    @property
    def variables(self) -> Variables:
        return self.specification.unpack(self.parameters)

    def attributes(self) -> dict[str, Callable[[], Any]]:
        """What the estimator shows, each under its name followed by an underscore."""
        specification, variables, box = self.specification, self.variables, self.specification.box
        values = {
            "n_components": specification.n_components,
            "family": specification.family,
            "prior": specification.prior,
            "n_parameters": self.n_parameters,
            "transform": self.transform,
            "noise_box": read_only(corners_of(box)) if len(box) else None,
            "noise_volume": _volume(box),
            **{name: read_only(values) for name, values in variables.items()},
            **({} if self.scores is None else self.scores._asdict()),
            **({} if self.memberships is None else self.memberships._asdict()),
        }
        values.pop("candidates", None)
        if (classes := self.classes) is not None:
            values["classes"] = read_only(classes.names)
            values["component_classes"] = read_only(classes.names[classes.of_components])
        values |= {name.removesuffix("_"): value for name, value in self.training.attributes().items()}
        made: dict[str, Any] = {
            name: lambda make=make: read_only(make())
            for name, make in specification.distribution.properties(variables).items()
        }
        made["column_kinds"] = lambda: self.training.column_kinds(specification.distribution.name)
        made["column_levels"] = self.training.column_levels
        return made | {name: lambda value=value: value for name, value in values.items()}

    def with_parameters(self, parameters: Floats) -> "FitResult":
        """The same model with other parameters, which the scores do not describe."""
        return replace(self, parameters=parameters, scores=None, memberships=None, notes=())

    def required_scores(self, what: str) -> Scores:
        if self.scores is None:
            raise ValueError(
                f"This mixture was built from parameters, so it has no {what}. Fit it to data first."
            )
        return self.scores

    def refuse_classes(self, what: str) -> None:
        """For work that would refit or resample the rows as if none had a label."""
        if self.classes is not None:
            raise ValueError(
                f"This mixture was fitted with known labels, which {what} would ignore. "
                "Fit it without known=, if need be from init=fit.labels_."
            )

    def classify(self, table: Table, *wanted: str, known: Ints | None = None) -> Classified:
        """The `wanted` results for rows of the model's features. The noise's label is -1.

        With `classes` they are by class, and rows whose place among those is `known` keep it.
        """
        rows, model = (
            self.specification.rows(images(self.transform, table)),
            self.specification.model_for(table),
        )
        classes = None if wanted == ("log_density",) else self.classes
        if classes is not None:
            wanted = (*wanted, "membership")
            if known is not None:
                rows = replace(rows, labels=allowed_components(classes.of_components.tolist(), known))
        found = rows.classify(model, self.parameters, *wanted)
        if self.transform and "log_density" in wanted:
            found.log_density[:] += self.transform.log_jacobian(table.values)
        self.specification.as_labels(found.labels)
        return found if classes is None else classes.classified(found)

    def evaluate(self, table: Table, weights: Any = None) -> Evaluation:
        """The log-likelihood and the criteria on these rows."""
        rows, model = (
            self.specification.rows(images(self.transform, table), weights),
            self.specification.model_for(table).exact(),
        )
        sums = rows.e_step(model, self.parameters, False, model.new_statistics(len(self.parameters)))
        total = sums[0] + log_jacobian(self.transform, table, rows.weights)
        return Evaluation(total, criteria(total, sums[1], self.n_parameters, rows.total), rows.total)

    def has_fitted_likelihood(self, table: Table, weights: Floats) -> bool:
        """How the fitted rows are known where a fingerprint or the weights were not kept."""
        if self.scores is None:  # It was built from parameters, and serves any rows.
            return True
        gap = self.evaluate(table, weights).log_likelihood - self.scores.log_likelihood
        return len(weights) == self.scores.n_rows and abs(gap) <= 1e-8 * self.scores.total_weight


def images(transform: PowerTransform | None, table: Table) -> Table:
    """The table under a transform, wherever its rows are."""
    if transform is None:
        return table
    values: Any = table.values
    return replace(
        table, values=transform(values) if in_memory(values) else values.map(transform, tail=values.shape[1:])
    )


def log_jacobian(transform: PowerTransform | None, table: Table, weights: Floats) -> float:
    """What a transform adds to the log-likelihood of the table's images."""
    if transform is None:
        return 0.0
    return float(
        sum(each_part(lambda values, own: own @ transform.log_jacobian(values), table.values, weights))
    )


def _volume(box: Floats) -> float | None:
    """With very many features it can round to 0 or infinity, though no fit does."""
    with np.errstate(over="ignore"):
        return float(np.exp(box[LOG_WIDTH].sum())) if len(box) else None
