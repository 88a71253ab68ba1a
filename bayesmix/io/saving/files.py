"""`save` and `load`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import h5netcdf
from sklearn.utils.validation import check_is_fitted

from bayesmix.io.outputs import staged
from bayesmix.io.saving.netcdf import encode, read_group
from bayesmix.io.saving.record import Record

FORMAT = 2
_SIGNATURE = b"\x89HDF\r\n\x1a\n"

# For each class, its module here and the word in that module's write_ and read_ functions. A file chooses
# among these by name, and can reach no other class. Only the module that is needed is imported.
_KINDS = {
    "Clustering": ("clusterings", "clustering"),
    "GaussianMixture": ("mixtures", "mixture"),
    "BetaMixture": ("mixtures", "mixture"),
    "Mixture": ("mixtures", "mixture"),
    "RPMM": ("trees", "rpmm"),
    "ModelHierarchy": ("partitions", "hierarchy"),
    "KMeans": ("partitions", "kmeans"),
}


def _function(verb: str, kind: str) -> Any:
    module, word = _KINDS[kind]
    return getattr(import_module(f"{__package__}.{module}"), f"{verb}_{word}")


def _kind_of(obj: Any) -> str | None:
    ours = (kind.__name__ for kind in type(obj).__mro__ if kind.__module__.startswith("bayesmix."))
    return next((name for name in ours if name in _KINDS), None)


def save(
    obj: Any,
    path: str | os.PathLike[str],
    *,
    data: bool = False,
    overwrite: bool = False,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write a fitted estimator or a `Posterior` to one netCDF file, which appears whole or not at all.

    Parameters
    ----------
    obj : fitted estimator or Posterior
        What to save.
    path : str or path
        The file. By custom its name ends in ".nc".
    data : bool, default False
        Also save what came with the input: the rows' names and weights, an `init` array, and a
        posterior's values.
    overwrite : bool, default False
        Replace any file at `path`. By default, only a saved model is replaced.
    metadata : dict of str, optional
        Kept with the model, for other programs to read.

    Examples
    --------
    >>> fit = bm.KMeans(2).fit([[0], [1], [2], [10], [12]])
    >>> bm.save(fit, "centres.nc")
    >>> bm.load("centres.nc").cluster_centers_.tolist()
    [[1.0], [11.0]]
    """
    fit, groups = obj, {}
    if _kind_of(obj) is None:
        from bayesmix.bayes.posterior import Posterior  # It loads ArviZ, which an estimator does not need.
        from bayesmix.io.saving.posteriors import write_posterior

        if not isinstance(obj, Posterior):
            raise TypeError(
                f"save takes (model, path), where the model is a Posterior or a fitted {', '.join(_KINDS)} "
                f"of bayesmix, not a {type(obj).__module__}.{type(obj).__name__}."
            )
        fit, groups = obj.fit, write_posterior(obj, data)
    check_is_fitted(fit)
    record = Record({"kind": (name := _kind_of(fit))})
    _function("write", str(name))(record, fit, data)
    root = Record(
        {"bayesmix_format": FORMAT, "written_by": _writer(), "kind": "Posterior" if groups else name}
    )
    root.put_json("metadata", dict(metadata or {}))
    with _replacing(Path(path).expanduser(), overwrite) as file:
        file.write(encode(root, {"model": record, **groups}))


def _writer() -> str:
    try:
        return f"bayesmix {version('bayesmix')}"
    except PackageNotFoundError:
        return "bayesmix"


@contextmanager
def _replacing(path: Path, overwrite: bool) -> Iterator[Any]:
    """Yield a new file, which replaces `path` atomically once it is on the disk."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give a file's name, such as {path / 'model.nc'}.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent}. Make it first.")
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{path} is not an ordinary file. Choose another name.")
    if path.exists() and path.stat().st_size and not overwrite:
        try:
            read_metadata(path)
        except ValueError:
            raise FileExistsError(
                f"{path} exists, and is not a model that this release reads. Choose another name, or pass "
                "overwrite=True."
            ) from None
    target = path.resolve()
    with staged(target.parent) as new, (new / target.name).open("wb") as file:
        yield file


@contextmanager
def _opened(path: Path) -> Iterator[h5netcdf.File]:
    """Yield the groups of a saved model, and refuse a file that is foreign, damaged or too new."""
    with path.open("rb") as file:
        start = file.read(len(_SIGNATURE))
        if not _SIGNATURE.startswith(start):
            raise ValueError(
                f"{path.name} is not a saved model. Give a file from save, or a command's model.nc."
            )
        try:
            with h5netcdf.File(file, "r", decode_vlen_strings=True) as tree:
                found = tree.attrs.get("bayesmix_format")
                if found is not None and 1 <= found <= FORMAT:
                    yield tree
                    return
                writer = tree.attrs.get("written_by")
        except (OSError, RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(
                f"{path.name} is cut short or damaged ({error}). Copy or save it again."
            ) from error
    if found is None:
        raise ValueError(f"{path.name} is a netCDF or HDF5 file, but not a model that bayesmix saved.")
    raise ValueError(
        f"{path.name} has format {found}, from {writer}, and this release reads up to {FORMAT}. "
        "Upgrade bayesmix."
    )


def read_metadata(path: Path) -> dict[str, str]:
    """The `metadata` that `save` was given."""
    with _opened(path) as tree:
        return read_group(tree).get_json("metadata")


def load(path: str | os.PathLike[str], X: Any = None, sample_weight: Any = None) -> Any:
    """Read the estimator or `Posterior` that `save` wrote.

    Only numbers and text are read, so no file can run code.

    Parameters
    ----------
    path : str or path
        The file.
    X : array or frame of shape (n, d), optional
        The rows of a posterior that was saved without its data. Each method that needs them takes them too.
    sample_weight : array of shape (n,), optional
        The weights of those rows.

    Returns
    -------
    fitted estimator or Posterior
        It predicts exactly as the saved one did.

    Examples
    --------
    >>> bm.save(bm.GaussianMixture.from_parameters([0.7, 0.3], [0, 5], [1, 1]), "model.nc")
    >>> bm.load("model.nc").predict([-1, 6])
    array([0, 1])
    """
    with _opened(Path(path).expanduser()) as tree:
        groups = {name: read_group(group) for name, group in tree.groups.items()}
        found = _function("read", groups["model"].facts["kind"])(groups["model"])
        if tree.attrs["kind"] == "Posterior":
            from bayesmix.io.saving.posteriors import read_posterior

            found = read_posterior(groups, found)
    if X is None and sample_weight is None:
        return found
    if not hasattr(found, "with_data") or found.data is not None:
        raise ValueError("X is only for a posterior that was saved without its data. Leave it out.")
    return found.with_data(X, sample_weight)
