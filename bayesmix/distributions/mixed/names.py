"""The names that the parts' variables take in a mixed distribution."""

from bayesmix.distributions.base import Distribution


def prefixed(part: Distribution, name: str) -> str:
    """A part's variable or axis under its name in the whole."""
    return name if name == "component" or name.startswith(f"{part.name}_") else f"{part.name}_{name}"
