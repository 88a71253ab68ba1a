"""The covariance families: Σₖ = volumeₖ · orientationₖ · shapeₖ · orientationₖᵀ."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from bayesmix.runtime.messages import Field, Message

# Each part is the Identity, Equal across components, or Varying.
IDENTITY, EQUAL, VARYING = range(3)

FAMILIES = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE"),
    *("VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
ONE_FEATURE_FAMILIES = ("E", "V")
_ALIASES = {"FULL": "VVV", "TIED": "EEE", "DIAG": "VVI", "SPHERICAL": "VII"}


class Family(NamedTuple):
    """A constraint on the covariances, after Celeux and Govaert (1995)."""

    volume: int
    shape: int
    orientation: int

    @staticmethod
    @cache
    def named(name: str) -> "Family":
        """The family of a name in `FAMILIES` or `ONE_FEATURE_FAMILIES`."""
        return Family(*map("IEV".index, name.ljust(3, "I")))

    @property
    def diagonal(self) -> bool:
        return self.orientation == IDENTITY

    @property
    def shared(self) -> bool:
        """Whether all components have one covariance."""
        return VARYING not in (self.volume, self.shape, self.orientation)

    @property
    def scale_free(self) -> bool:
        """Whether rescaling a feature leaves the family as it is."""
        return self.shape != IDENTITY and self.orientation in (IDENTITY, self.shape)

    def contains(self, other: "Family") -> bool:
        """Whether every set of covariances that `other` allows is allowed here too."""
        return (
            self.volume >= other.volume
            and self.shape >= other.shape
            and self.orientation >= other.orientation
        )

    def n_parameters(self, n_components: int, n_features: int) -> int:
        """The free parameters of the covariances."""
        copies = (0, 1, n_components)
        return (
            copies[self.volume]
            + copies[self.shape] * (n_features - 1)
            + copies[self.orientation] * n_features * (n_features - 1) // 2
        )

    def rows_per_component(self, n_features: int) -> int:
        """The fewest rows that determine what is a component's own."""
        # A shared axis can turn to where a component with a shape of its own has no spread.
        if not self.diagonal and VARYING in (self.shape, self.orientation):
            return n_features + 1
        return 1 if self.shared else 2

    def describe(self, n_features: int) -> str:
        """The family in words, such as "ellipsoidal, equal shape"."""
        if n_features == 1:
            return "equal variance" if self.shared else "varying variance"
        form = "ellipsoidal" if not self.diagonal else "diagonal" if self.shape else "spherical"
        phrases = [form]
        for level, word in (EQUAL, "equal"), (VARYING, "varying"):
            parts = [part for part, value in self._asdict().items() if value == level]
            if parts:
                phrases.append(f"{word} {', '.join(parts[:-1])}{' and ' * (len(parts) > 1)}{parts[-1]}")
        return "; ".join(phrases)


def resolve_families(family: str | Iterable[str] | None, n_features: int) -> tuple[str, ...]:
    """The names that a `family` argument stands for, in the standard order."""
    available = ONE_FEATURE_FAMILIES if n_features == 1 else FAMILIES
    if family is None:
        return available
    given = list(family) if isinstance(family, Iterable) and not isinstance(family, str) else [family]
    names = {_ALIASES.get(str(name).upper(), str(name).upper()) for name in given}
    if n_features == 1:
        names = {name[0] if name in FAMILIES else name for name in names}
    if not names or not names <= set(available):
        choices = ", ".join([*available, *map(str.lower, _ALIASES)])
        raise ValueError(
            Message(
                Field("family", family),
                f" does not name families for {n_features} feature(s). Choose from {choices}.",
            )
        )
    return tuple(name for name in available if name in names)
