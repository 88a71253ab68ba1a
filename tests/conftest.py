import os
from pathlib import Path

import pandas as pd
import pytest

os.environ["MPLBACKEND"] = "Agg"
# Graphs left to Python would otherwise wait for a C compiler.
os.environ["PYTENSOR_FLAGS"] = "cxx="


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and R's results, which lies beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "reference").is_dir():
        stop = pytest.fail if os.environ.get("BAYESMIX_REQUIRE_SHARED") else pytest.skip
        stop("the reference data in ../shared is absent")
    return folder


@pytest.fixture(scope="session")
def dataset(shared):
    """Read a data set by name, as its features and its labels, if it has any."""

    def read(name):
        table = pd.read_csv(shared / "data" / f"{name}.csv")
        return table.drop(columns="label", errors="ignore"), table.get("label")

    return read
