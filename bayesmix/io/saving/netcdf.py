"""Records as the groups of a netCDF file, in the form that xarray reads and writes.

xarray itself is not used, because it imports Dask where that is installed, which takes longer than a fit.
"""

from collections.abc import Mapping
from io import BytesIO

import h5netcdf
import h5py
import numpy as np

from bayesmix.io.saving.record import Array, Record


def encode(root: Record, groups: Mapping[str, Record]) -> memoryview:
    """The bytes of a file. HDF5 writes to memory, since it does not recover from a full disk."""
    with h5netcdf.File(memory := BytesIO(), "w") as file:
        _write_group(file, root)
        for name, record in groups.items():
            _write_group(file.create_group(name), record)
    return memory.getbuffer()


def _write_group(group: h5netcdf.Group, record: Record) -> None:
    group.attrs.update(record.facts)
    group.dimensions.update(record.sizes)
    for name, (dims, values, facts) in record.arrays.items():
        if values.dtype.kind == "b":  # netCDF has no such type.
            values, facts = values.astype(np.int8), facts | {"dtype": "bool"}
        if values.dtype.kind in "OU":
            variable = group.create_variable(name, dims, h5py.string_dtype(), values.astype(object))
        else:
            variable = group.create_variable(name, dims, data=values, fletcher32=bool(dims and values.size))
        variable.attrs.update(facts)


def read_group(group: h5netcdf.Group) -> Record:
    record = Record(dict(group.attrs))
    for name, variable in group.variables.items():
        facts = dict(variable.attrs)
        kind = bool if facts.pop("dtype", None) == "bool" else str if variable.dtype is str else None
        record.add(name, Array(variable.dimensions, np.asarray(variable[...], kind), facts))
    return record
