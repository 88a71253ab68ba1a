"""Open a command's input, which is a file or a folder."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from bayesmix.cli.categories import Categories
from bayesmix.cli.datasets import assign_roles
from bayesmix.io.tables import read_table


def check_place(path: Path, out: Path, scheduler: str | None) -> None:
    """Refuse --scheduler with a single file, and an output folder inside the input folder."""
    if scheduler is not None and path.is_file():
        raise ValueError("--scheduler is for a folder of Parquet files. Give a folder, or leave it out.")
    if path.is_dir() and out.resolve().is_relative_to(path.resolve()):
        raise ValueError(
            f"Results inside {path} would be read as data next time. Choose an --out outside it."
        )


def open_dataset(
    path: Path,
    columns: list[str],
    exclude: list[str],
    weights: str | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    categories: Categories = (),
    **form: Any,
) -> AbstractContextManager[Any]:
    """A `Dataset` for a file, and a `bayesmix.cli.folders.Folder` for a folder."""
    if not path.is_dir():
        return nullcontext(
            assign_roles(partial(read_table, path, **form), path, columns, exclude, weights, categories)
        )
    from bayesmix.cli.folders import open_folder

    return open_folder(path, columns, exclude, weights, scheduler, seed, categories)
