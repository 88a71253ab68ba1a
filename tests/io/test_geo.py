import numpy as np
import pytest

from bayesmix import read_geo_samples, read_methylation

SERIES = """!Series_title\t"A study, with commas; and more"

!Sample_title\t"one"\t"two"\t"three"
!Sample_geo_accession\t"GSM1"\t"GSM2"\t"GSM3"
!Sample_characteristics_ch1\t"age: 31"\t"treatment: None"\t"Age: unknown; id: 007"
!Sample_characteristics_ch1\t"treatment: a: high"\t"age: 4.5"\t"treatment: NA"
!Sample_characteristics_ch1\t"sex (1: male): 1"\t"liver"\t""
!Sample_characteristics_ch1\t"treatment: b"\t""\t""
!series_matrix_table_begin
"ID_REF"\t"GSM1"\t"GSM2"\t"GSM3"
"1"\t0.1\tnull\t0.3
"2"\t0.4\t0.5\t
!series_matrix_table_end
"""


@pytest.fixture
def series(tmp_path):
    def write(text=SERIES):
        (tmp_path / "series.txt").write_text(text)
        return tmp_path / "series.txt"

    return write


def test_a_real_series_gives_values_and_characteristics_under_the_same_names(shared):
    path = shared / "data" / "geo_series_matrix.txt.gz"
    samples, values = read_geo_samples(path), read_methylation(path)
    assert values.shape == (5, 37)
    assert values.loc["GSM1009664", "cg00001747"] == 0.06418935
    assert samples.index.equals(values.index)
    assert samples["age"].tolist() == [32, 24, 65, 25, 32]
    assert samples["gender"].tolist() == ["Male"] * 4 + ["Female"]
    assert samples["cancer type (icd-10)"].dropna().to_dict() == {"GSM1009662": "C50", "GSM1009664": "C50"}


def test_characteristics_are_found_by_key_whatever_their_row(series):
    samples = read_geo_samples(series())
    assert {name: column.dropna().to_dict() for name, column in samples.items()} == {
        "title": {"GSM1": "one", "GSM2": "two", "GSM3": "three"},
        "age": {"GSM1": 31, "GSM2": 4.5},
        "treatment": {"GSM1": "a: high", "GSM2": "None"},
        "treatment 2": {"GSM1": "b"},
        "sex (1: male)": {"GSM1": 1},
        "characteristics": {"GSM2": "liver"},
        "id": {"GSM3": "007"},
    }
    np.testing.assert_array_equal(read_methylation(series()).T, [[0.1, np.nan, 0.3], [0.4, 0.5, np.nan]])


@pytest.mark.parametrize("cell", ['"one\rmore"', "one\rmore"])
def test_a_carriage_return_inside_a_cell_does_not_end_its_line(series, cell):
    path = series(SERIES.replace('"one"', cell))
    assert read_geo_samples(path)["title"].tolist() == ["one more", "two", "three"]
    assert read_methylation(path).shape == (3, 2)


def test_a_series_without_values_points_to_the_supplement(series):
    path = series("".join(line for line in SERIES.splitlines(True) if line[1:2] not in ("1", "2")))
    assert len(read_geo_samples(path)) == 3
    with pytest.raises(ValueError, match="supplementary files"):
        read_methylation(path)


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (read_methylation, SERIES[: SERIES.index('"2"')], "cut short"),
        (read_geo_samples, SERIES[: SERIES.index("!Sample_char")], "cut short"),
        (read_geo_samples, SERIES.replace('\t"two"', ""), "title has 2 cells for 3 samples"),
        (read_geo_samples, "sample,age\na,3\n", "no !Sample_geo_accession"),
    ],
)
def test_broken_series_are_refused(series, reader, text, message):
    with pytest.raises(ValueError, match=message):
        reader(series(text))
