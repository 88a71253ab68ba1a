import numpy as np
import pandas as pd
import polars as pl
import pytest

from bayesmix import beta_to_m, m_to_beta
from bayesmix.data.proportions import check_proportions, look_like_probes

BETA = np.random.default_rng(0).beta(0.5, 0.5, (30, 8))
BETA[3, 4] = np.nan


def test_conversions_follow_their_definitions():
    assert beta_to_m(0.8) == pytest.approx(2)
    assert beta_to_m([0, 0.2, 0.5, 1]) == pytest.approx([-np.inf, -2, 0, np.inf])
    assert beta_to_m([0, 1], margin=0.2) == pytest.approx([-2, 2])
    assert m_to_beta([-5000, 2, 5000]) == pytest.approx([0, 0.8, 1])
    np.testing.assert_allclose(m_to_beta(beta_to_m(BETA)), BETA)


def test_conversions_keep_names():
    frame = pd.DataFrame(BETA, index=[f"s{i}" for i in range(30)], columns=list("abcdefgh"))
    pd.testing.assert_frame_equal(m_to_beta(beta_to_m(frame.convert_dtypes())), frame)
    pd.testing.assert_series_equal(beta_to_m(frame["e"]), np.log2(frame["e"] / (1 - frame["e"])))
    square = pl.DataFrame({"a": [0.2, 0.5], "b": [0.8, 0.8]})
    assert beta_to_m(square)["a"].to_list() == pytest.approx([-2, 0])
    assert beta_to_m(square["b"]).name == "b"


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        (BETA * 100, "percentages: divide them by 100"),
        (np.log2(BETA / (1 - BETA)), "M-values: convert them with bayesmix.m_to_beta"),
        (BETA * 20000, "intensities"),
        (BETA * 1.04 - 0.02, "Normalising"),
        (np.where(BETA > 0.8, -999, BETA), "stand for missing"),
        (np.nan_to_num(BETA, nan=55), "cell 3 4 is 55.*Correct those cells"),
    ],
)
def test_other_scales_are_refused_by_name(values, advice):
    with pytest.raises(ValueError, match=advice):
        check_proportions(values, lambda row, column: f"cell {row} {column}")


def test_m_values_cannot_be_converted_twice():
    with pytest.raises(ValueError, match=r"row 'b', column 'x' is -3.*M-values"):
        beta_to_m(pd.DataFrame({"x": [0.5, -3, 4]}, index=list("abc")))


@pytest.mark.parametrize(
    "name",
    ["cg00000029", "cg25324105_BC11", "ch.2.30415474F", "ch.X.97129969R_TC21", "rs10796216", "OSM_P188_F",
     "HIC-1_seq_48_S103_R", "mu00123456_TC21", "nv-GRCh38-chr7-140753336-140753336-A-T_BC11"],
)  # fmt: skip
def test_probe_names_are_recognised(name):
    assert look_like_probes(pd.Index([name, name, "control"]))


@pytest.mark.parametrize(
    "names", [None, [], range(9), ["GSM1009660"], ["TCGA-3L-AA1B-01A"], ["5773467014_R01C02"], ["CG1", "ch1"]]
)
def test_sample_names_are_not_probes(names):
    assert not look_like_probes(names)
