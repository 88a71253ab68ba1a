"""Options that several commands take."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

Out = Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder for the results.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in that folder.")]
Seed = Annotated[int, typer.Option("--seed", min=0, help="The same seed gives the same result.")]

# The library's advice names Python's arguments, and the command's users need its options.
_REWORDINGS: dict[str, Any] = {
    r"n_components=range\((\d+),\s(\d+)\)": lambda found: f"--components {found[1]}-{int(found[2]) - 1}",
    r"\b(prior|family|criterion|algorithm)=\[?'([\w-]*)'\]?": r"--\1 \2",
    r"\w+=\S* \((--[^)]+)\)": r"\1",
    r"\bRaise max_iter\b": "Raise --max-iter",
    r"\bnoise=True\b": "--noise",
    r"; loo\(\)\.pareto_k shows which": "",
    r"^sample_weight\b": "--weights",
    r"^X (has|lacks)\b": r"The table \1",
}


def reworded(message: str) -> str:
    """A message from the library, in terms of the command's options."""
    for pattern, replacement in _REWORDINGS.items():
        message = re.sub(pattern, replacement, message)
    return message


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
