"""Files that appear whole and together, or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def output_folder(
    folder: Path, names: Iterable[str], *, inputs: Iterable[Path] = (), overwrite: bool = False
) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` if the block ends without an error.

    Enter it before the work starts, with the `names` of all files that the work may write: a clash
    is refused at once. `overwrite` replaces earlier results, and removes those of `names` that this
    run did not write, so that two runs never mix. No file of `inputs` is ever replaced.
    """
    names, inputs = set(names), list(inputs)
    _check(folder, names, inputs, overwrite)
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"{folder} cannot be written to. Choose another --out.")
        with staged(folder, names) as new:
            yield new
            # Another run may have finished in the meantime.
            _check(folder, names | {path.name for path in new.iterdir()}, inputs, overwrite)
    except BaseException:
        for path in created:
            with suppress(OSError):
                path.rmdir()
        raise


@contextmanager
def staged(folder: Path, stale: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a scratch folder whose files then replace those in `folder`. The `stale` files are removed."""
    with TemporaryDirectory(prefix=".unfinished-", dir=folder) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        old.mkdir()
        yield new
        moves = [(path, folder / path.name) for path in new.iterdir()]
        for path, target in moves:
            with path.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, path)
        # One file is replaced in one step. Several need the old ones kept until all are in place.
        names = {*stale, *(path.name for path, _ in moves)}
        aside = [(folder / name, old / name) for name in names if os.path.lexists(folder / name)]
        if len(moves) == len(names) == 1:
            os.replace(*moves[0])
        else:
            _move_all(aside + moves)


def _check(folder: Path, names: set[str], inputs: list[Path], overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. Give --out a folder.")
    present = [folder / name for name in sorted(names) if os.path.lexists(folder / name)]
    for path in present:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder, where a result would go. Choose another --out.")
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise FileExistsError(f"A result would replace the input {path}. Choose another --out.")
    if present and not overwrite:
        raise FileExistsError(f"{present[0]} already exists. Choose another --out, or add --overwrite.")


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Move every file, and undo the earlier moves if one fails."""
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                target.replace(source)
        raise
