"""The families of factor analysers: Σₖ = loadingsₖ · loadingsₖᵀ + diag(uniquenessesₖ)."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from bayesmix.runtime.messages import Field, Message

# The loadings, then the uniquenesses, are Equal across components or Varying.
FORMS = "EE", "VE", "VV"
MOST_FACTORS = 30


class Family(NamedTuple):
    """A form with a number of factors, such as "EE3"."""

    form: str
    n_factors: int

    @staticmethod
    def named(name: str) -> "Family":
        return Family(name[:2], int(name[2:]))

    @property
    def name(self) -> str:
        return f"{self.form}{self.n_factors}"

    @property
    def shared_loadings(self) -> bool:
        return self.form[0] == "E"

    @property
    def shared_uniquenesses(self) -> bool:
        return self.form[1] == "E"

    @property
    def rows_per_component(self) -> int:
        """The fewest rows that determine what is a component's own."""
        return 2 if self.shared_loadings else (self.n_factors + 2) * (1 if self.shared_uniquenesses else 2)

    def n_parameters(self, n_components: int, n_features: int) -> int:
        """The free parameters of the covariances. A rotation of the factors changes nothing."""
        q = self.n_factors
        loadings = (1 if self.shared_loadings else n_components) * (n_features * q - q * (q - 1) // 2)
        return loadings + (1 if self.shared_uniquenesses else n_components) * n_features

    def describe(self) -> str:
        loadings, rest = ("equal" if letter == "E" else "varying" for letter in self.form)
        if not self.n_factors:
            return f"no factors; {rest} uniquenesses"
        return (
            f"{self.n_factors} factor{'s' * (self.n_factors > 1)}; {loadings} loadings; {rest} uniquenesses"
        )


def identifiable(n_features: int) -> int:
    """The most factors that take no more parameters than a free covariance (Ledermann's bound)."""
    return int((2 * n_features + 1 - (8 * n_features + 1) ** 0.5) / 2 + 1e-9)


def resolve_families(family: Any, usual: int, most: int) -> tuple[str, ...]:
    """The names that a `family` argument stands for. A form alone has up to the `usual` number of factors."""
    several = isinstance(family, Iterable) and not isinstance(family, str)
    found: set[Family] = set()
    for name in FORMS if family is None else list(family) or ["?"] if several else [family]:
        match = re.fullmatch(r"(EE|VE|VV)?(\d{0,6})", str(name).upper())
        if not match or not match[0] or int(match[2] or 0) > most:
            remedy = (
                f" does not name factor analysers for these data. Give a form ({', '.join(FORMS)}), a number "
                f"of factors from 0 to {most}, or both, as in 'EE{min(most, 3)}'."
            )
            raise ValueError(Message(Field("family", family), remedy))
        forms, counts = [match[1]] if match[1] else FORMS, [int(match[2])] if match[2] else range(usual + 1)
        found |= {Family(form, count) for form in forms for count in counts}
    if Family("EE", 0) in found:
        found.discard(Family("VE", 0))  # Without loadings they are one model.
    return tuple(each.name for each in sorted(found))
