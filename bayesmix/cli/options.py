"""Options that several commands take."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from bayesmix.runtime.messages import Field, Message

Out = Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder for the results.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in that folder.")]
Plots = Annotated[bool, typer.Option("--plots/--no-plots", help="Whether to draw the plots.")]
Seed = Annotated[int, typer.Option("--seed", min=0, help="The same seed gives the same result.")]

# The library's fields that the command does not spell as an option of the same name.
_OPTIONS = {
    "n_clusters": "--clusters",
    "n_components": "--components",
    "text": "--exclude",
    "sample_weight": "--weights",
}
_WORDS = {"X": "The table", "pareto_k": "", "read_methylation_counts": "bayesmix rpmm --counts"}


def reworded(message: str | Exception) -> str:
    """A message from the library, with the command's options in place of Python's arguments."""
    return Message(message).worded(_as_option)


def reworded_summary(summary: Any) -> Any:
    return replace(summary, notes=tuple(map(reworded, summary.notes)))


def _as_option(field: Field) -> str:
    option, value = _OPTIONS.get(field.name, f"--{field.name.replace('_', '-')}"), field.value
    if field.name in _WORDS or value is ... or value is True:
        return _WORDS.get(field.name, option)
    if value is False:
        return "--no-header" if field.name == "header" else f"no {option}"
    if isinstance(value, range):
        return f"{option} {value[0]}-{value[-1]}"
    return f"{option} {','.join(map(str, value)) if isinstance(value, list) else value}"


def counts(option: str, text: str, most: int) -> list[int]:
    """The numbers that `text` spells, such as "3", "1-9" or "2,4-6", in rising order."""
    found: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:[-:]\s*(\d+)\s*)?", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= most:
            raise ValueError(f"{option} takes numbers from 1 to {most:,}, as in 3, 1-9 or 2,4, not {text!r}.")
        found.update(range(first, last + 1))
    return sorted(found)
