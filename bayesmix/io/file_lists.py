"""Lists and folders of files that each hold a sample."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bayesmix.io.text import OPENERS

type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# What downloads from the GDC and GEO, and Bismark's runs, leave beside the samples.
_NO_SAMPLE = re.compile(
    r"(manifest|annotations|readme|filelist|md5sums?)(\..*)?|.*\.(parcel|md5|log|tbi|csi|json|html)"
    r"|.*(splitting_report|[sp]e_report|m-bias)\.txt",
    re.IGNORECASE,
)


def named_files(paths: Paths) -> dict[Path, str]:
    """List the files, with a folder's in natural order, and name a sample after each."""
    files: list[Path] = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(given).expanduser()
        inside = (file for file in files_in(path) if not _NO_SAMPLE.fullmatch(file.name))
        files += inside if path.is_dir() else [path]
    if not files:
        raise ValueError("There are no files to read. Give a file, several, or a folder that holds some.")
    stems = [Path(file.stem if file.suffix.lower() in OPENERS else file.name).stem for file in files]
    folders = [file.absolute().parent.name for file in files]
    choices = [file.name.split(".")[0] for file in files], stems, folders, [str(file) for file in files]
    for names in choices:
        if len(set(names)) == len(files):
            return dict(zip(files, names, strict=True))
    raise ValueError(f"{next(file for file in files if files.count(file) > 1)} is given twice. Give it once.")


def files_in(folder: Path) -> Iterator[Path]:
    """List the files at any depth, with part.10 after part.9. Names that begin with . or _ are skipped."""
    found = []
    for parent, folders, files in folder.walk(on_error=_raise, follow_symlinks=True):
        folders[:] = [name for name in folders if name[0] not in "._"]
        found += [parent / name for name in files if name[0] not in "._"]
    yield from sorted(found, key=lambda path: natural_order(path.as_posix()))


def natural_order(name: str) -> list[Any]:
    """A sort key that compares runs of digits as numbers."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def _raise(error: OSError) -> None:
    raise error
