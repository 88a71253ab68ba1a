import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from scipy import sparse

import bayesmix as bm
from bayesmix.data.table import as_table

VALUES = np.arange(12.0).reshape(4, 3) ** 2
FRAME = pd.DataFrame(VALUES, list("wxyz"), list("abc"))


@pytest.mark.parametrize(
    "X",
    [
        xr.DataArray(FRAME, dims=["case", "feature"], name="measured"),
        pa.Table.from_pandas(FRAME),
        pa.RecordBatch.from_pandas(FRAME),
        anndata.AnnData(FRAME),
        anndata.AnnData(sparse.csr_matrix(VALUES), FRAME[[]], FRAME.T[[]]),
    ],
    ids=["DataArray", "Arrow table", "Arrow batch", "AnnData", "sparse AnnData"],
)
def test_labelled_containers_keep_their_values_and_names(X):
    table = as_table(X)
    np.testing.assert_array_equal(table.values, VALUES)
    assert (table.columns, list(table.index)) == (("a", "b", "c"), list("wxyz"))
    fit = bm.KMeans(2).fit(FRAME.iloc[:, ::-1])
    np.testing.assert_array_equal(fit.predict(X), fit.labels_)


@pytest.mark.parametrize("values", [VALUES, VALUES[:, 0]], ids=["2-D", "1-D"])
def test_the_name_of_an_array_is_not_the_name_of_a_column(tmp_path, values):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        stored = zarr.open_group(tmp_path / "a.zarr").create_array("x", data=values)
        for X in file.create_dataset("x", data=values), stored, xr.DataArray(values, name="x"):
            table = as_table(X)
            np.testing.assert_array_equal(table.values, values.reshape(4, -1))
            assert table.columns is None


@pytest.mark.parametrize("form", [lambda X: X, pd.DataFrame.to_numpy, lambda X: X["a"]])
def test_pandas_na_among_objects_is_a_missing_cell(form):
    X = pd.DataFrame({"a": [1.5, pd.NA, None, 4], "b": [1.0, 2, 3, 5]})
    np.testing.assert_array_equal(as_table(form(X), True).values[:, 0], [1.5, np.nan, np.nan, 4])
    assert X["a"][1] is pd.NA
