"""`save` and `load`."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Final, NamedTuple

import xarray as xr
from sklearn.utils.validation import check_is_fitted

from bayesmix.clustering.estimator import Clustering
from bayesmix.estimators.beta import BetaMixture
from bayesmix.estimators.gaussian import GaussianMixture
from bayesmix.estimators.hierarchy import ModelHierarchy
from bayesmix.estimators.kmeans import KMeans
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.rpmm import RPMM
from bayesmix.io.outputs import staged
from bayesmix.io.saving import clusterings, mixtures, partitions, trees
from bayesmix.io.saving.record import Record

FORMAT = 2
_ENGINE: Final = "h5netcdf"
_SIGNATURE = b"\x89HDF\r\n\x1a\n"


class _Kind(NamedTuple):
    estimator: type
    write: Callable[[Record, Any, bool], None]
    read: Callable[[Record], Any]


# A file chooses among these by name, and can reach no other class.
_KINDS = {
    "Clustering": _Kind(Clustering, clusterings.write_clustering, clusterings.read_clustering),
    "GaussianMixture": _Kind(
        GaussianMixture, mixtures.write_mixture, partial(mixtures.read_mixture, GaussianMixture)
    ),
    "BetaMixture": _Kind(BetaMixture, mixtures.write_mixture, partial(mixtures.read_mixture, BetaMixture)),
    "Mixture": _Kind(Mixture, mixtures.write_mixture, partial(mixtures.read_mixture, Mixture)),
    "RPMM": _Kind(RPMM, trees.write_rpmm, trees.read_rpmm),
    "ModelHierarchy": _Kind(ModelHierarchy, partitions.write_hierarchy, partitions.read_hierarchy),
    "KMeans": _Kind(KMeans, partitions.write_kmeans, partitions.read_kmeans),
}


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
    if not any(isinstance(obj, kind.estimator) for kind in _KINDS.values()):
        from bayesmix.bayes.posterior import Posterior  # It loads ArviZ, which an estimator does not need.
        from bayesmix.io.saving.posteriors import write_posterior

        if not isinstance(obj, Posterior):
            raise TypeError(
                f"save takes (model, path), where the model is a Posterior or a fitted {', '.join(_KINDS)} "
                f"of bayesmix, not a {type(obj).__module__}.{type(obj).__name__}."
            )
        fit, groups = obj.fit, write_posterior(obj, data)
    check_is_fitted(fit)
    name, record, root = (
        next(n for n, kind in _KINDS.items() if isinstance(fit, kind.estimator)),
        Record(),
        Record(),
    )
    record.facts["kind"] = name
    _KINDS[name].write(record, fit, data)
    root.facts.update(bayesmix_format=FORMAT, written_by=_writer(), kind="Posterior" if groups else name)
    root.put_json("metadata", dict(metadata or {}))
    tree = xr.DataTree.from_dict({"/": root.dataset, "model": record.dataset, **groups})
    checksummed = {
        node.path: {
            name: {"fletcher32": True}
            for name, array in node.data_vars.items()
            if array.dtype.kind in "iuf" and array.ndim and array.size
        }
        for node in tree.subtree
    }
    with _replacing(Path(path).expanduser(), overwrite) as file, _without_cluster():
        # HDF5 writes to memory, since it does not recover from a full disk.
        file.write(tree.to_netcdf(engine=_ENGINE, encoding=checksummed))


def _without_cluster() -> Any:
    """Bypass any Dask client, from which xarray would ask for a lock that fails for a file in memory."""
    dask = sys.modules.get("dask")
    return nullcontext() if dask is None else dask.config.set(scheduler="synchronous")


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
def _opened(path: Path) -> Iterator[xr.DataTree]:
    """Yield the groups of a saved model, and refuse a file that is foreign, damaged or too new."""
    with path.open("rb") as file:
        start = file.read(len(_SIGNATURE))
        if not _SIGNATURE.startswith(start):
            raise ValueError(
                f"{path.name} is not a saved model. Give a file from save, or a command's model.nc."
            )
        try:
            with xr.open_datatree(file, engine=_ENGINE, decode_times=False, decode_timedelta=False) as tree:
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
        return Record(tree.to_dataset()).get_json("metadata")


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
        groups = {name: node.to_dataset().load().drop_encoding() for name, node in tree.children.items()}
        found = _KINDS[groups["model"].attrs["kind"]].read(Record(groups["model"]))
        if tree.attrs["kind"] == "Posterior":
            from bayesmix.io.saving.posteriors import read_posterior

            found = read_posterior(groups, found)
    if X is None and sample_weight is None:
        return found
    if not hasattr(found, "with_data") or found.data is not None:
        raise ValueError("X is only for a posterior that was saved without its data. Leave it out.")
    return found.with_data(X, sample_weight)
