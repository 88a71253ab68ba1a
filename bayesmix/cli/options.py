"""Options that several commands take."""

import re
from pathlib import Path
from typing import Annotated

import typer

Out = Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder for the results.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in that folder.")]
Seed = Annotated[int, typer.Option("--seed", min=0, help="The same seed gives the same result.")]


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
