import gzip
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bayesmix import read_table
from bayesmix.io import sources

CLEAN = "name,height,mass µg,group\nZoë,1.5,1060.25,a\nBob,-1.75,72.5,b\nCy,,58,a\nDi,1.125,80,b\n"
TABLE = pd.DataFrame(
    {"height": [1.5, -1.75, np.nan, 1.125], "mass µg": [1060.25, 72.5, 58, 80], "group": list("abab")},
    pd.Index(["Zoë", "Bob", "Cy", "Di"], name="name"),
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "thousands points": EUROPEAN.replace("1060", "1.060"),
    "thousands commas": CLEAN.replace("1060.25", '"1,060.25"'),
    "separator hint": "sep=;\n" + EUROPEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "mac lines": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",", ", "),
    "title": "Results, 2024\n\n" + CLEAN,
    "padded title": "Results,,,\nRows:,4,,\n,,,\n" + CLEAN,
    "comments": "# made by: a, b, c, d\n# today\n" + CLEAN,
    "group names": ",Body,,\n" + CLEAN,
    "dashes for units": CLEAN.replace("group\n", "group\n,-,-,\n"),
    "101 lines of notes": "".join(f"Note {i} of 101\n" for i in range(101)) + CLEAN,
    "500 padded notes": "Measured twice,,,\n" * 500 + CLEAN,
    "500 settings": "".join(f"setting {i},{i}\n" for i in range(500)) + CLEAN,
    "source": CLEAN + "Source: Smith, J. (2020)\n",
    "padded source": CLEAN + ",,,\nSource: own data,,,\n* after a meal,,,\n",
    "footnotes": CLEAN + "\n* Measured twice\nAll masses were taken before noon.\n",
    "blank rows": "\n" + CLEAN.replace("b\n", "b\n\n,,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-", "−"),
    **{
        f"missing as {na}": CLEAN.replace(",,", f",{na},") for na in ("NA", "n/a", "NaN", "#N/A", "NULL", ".")
    },
}


@pytest.fixture
def read(tmp_path):
    def reader(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return reader


def same(table, expected):
    pd.testing.assert_frame_equal(table, expected, check_exact=True)


@pytest.mark.parametrize("variant", VARIANTS)
def test_ordinary_variants_give_the_clean_table(read, variant):
    same(read(VARIANTS[variant]), TABLE)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16", "utf-16-le"])
def test_encodings_are_detected(read, encoding):
    same(read(CLEAN.encode(encoding)), TABLE)


def test_an_accent_far_down_a_windows_file_is_read(read):
    table = read(("x,who\n" + "1.5,a\n" * 60_000 + "2.5,é\n").encode("cp1252"))
    assert table["who"].iloc[-1] == "é"


@pytest.mark.parametrize("shift", range(3))
@pytest.mark.parametrize("rest", ["", "€" * 1000], ids=["alone", "among others"])
def test_a_character_across_two_blocks_is_read(read, monkeypatch, shift, rest):
    monkeypatch.setattr("bayesmix.io.text.BLOCK_BYTES", 1000)
    word = "a" * (987 + shift) + "€" + rest
    assert read(f"x,who\n1.5,{word}\n2.5,b\n")["who"].iloc[0] == word


def test_a_last_row_of_prose_without_values_stays_among_its_like(read):
    assert len(read("item,x\nI like my work,1.5\nI sleep well at night,2.5\nI am often tired,\n")) == 3


def test_compressed_excel_and_parquet_files_give_the_clean_table(read, tmp_path):
    same(read(gzip.compress(CLEAN.encode()), "t.CSV.GZ"), TABLE)
    TABLE.to_parquet(tmp_path / "t.parquet")
    same(read_table(tmp_path / "t.parquet"), TABLE)
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="openpyxl") as book:
        pd.DataFrame(["About"]).to_excel(book, sheet_name="Notes")
        TABLE.to_excel(book, sheet_name="Data", startrow=2, startcol=1)
    same(read_table(tmp_path / "t.xlsx", sheet="Data"), TABLE)
    with pytest.warns(UserWarning, match="'Data' was read"):
        same(read_table(tmp_path / "t.xlsx"), TABLE)


def test_a_hidden_sheet_is_read_only_if_it_is_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="openpyxl") as book:
        TABLE.to_excel(book, sheet_name="Data")
        pd.DataFrame({"key": np.arange(99) / 8}).to_excel(book, sheet_name="Lookup")
        book.sheets["Lookup"].sheet_state = "hidden"
        book.sheets["Data"].append(["Source: own data"])
    same(read_table(tmp_path / "t.xlsx"), TABLE)
    assert read_table(tmp_path / "t.xlsx", sheet="Lookup").shape == (99, 1)


def test_parquets_identifiers_bytes_and_lists_are_carried_as_text(tmp_path):
    keys = [uuid.UUID(int=2**127 + i) for i in range(2)]
    columns = {"key": pa.array([key.bytes for key in keys], pa.uuid()), "raw": [b"\xff\x00", None]}
    others = {"tags": [[1, 2], []], "sure": [True, None], "day": pd.to_datetime(["2024-01-02", None])}
    pq.write_table(pa.table({**columns, **others, "x": [1.5, 2.5]}), tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert list(table.index) == [str(key) for key in keys]
    assert table.iloc[0].tolist() == ["ff00", "[1, 2]", "True", "2024-01-02", 1.5]
    assert table.iloc[1].isna().tolist() == [True, False, True, True, False]


def test_a_partitioned_folder_gives_its_keys_as_text(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5, 0.5], "year": [2023, 2023, 2024]})
    frame.to_parquet(folder := tmp_path / "run=1" / "t.parquet", partition_cols=["year"])
    same(read_table(folder), frame.astype({"year": "str"}))
    same(read_table(folder, numeric=["x", "year"]), frame.astype(float))
    same(read_table(next(folder.glob("year=2024/*"))), pd.DataFrame({"x": [0.5]}))


def test_a_counted_index_in_parquet_names_the_rows(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5, 0.5]}, pd.RangeIndex(5, 8, name="run"))
    frame.to_parquet(tmp_path / "t.parquet")
    same(read_table(tmp_path / "t.parquet"), frame)


def test_blocks_part_neither_quoted_lines_nor_a_row_of_na_from_the_rest(read, monkeypatch):
    monkeypatch.setattr("bayesmix.io.text.BLOCK_BYTES", 1000)
    frame = pd.DataFrame({"x": np.arange(900) % 7 / 8, "place": ["1 High St\nYork", "Hull", 'a "b"'] * 300})
    same(read(frame.to_csv(index=False)), frame)
    frame = frame.assign(place=frame["x"] + 1).mask(frame["x"] == 0.5)
    same(read(frame.to_csv(index=False, na_rep="NA") + ",\n"), frame)


@pytest.mark.parametrize("seed", range(40))
def test_random_tables_survive_any_way_of_saving(read, seed):
    random = np.random.default_rng(seed)
    n, d = random.integers(12, 300), random.integers(2, 7)
    values = (random.standard_normal((n, d)) * 10.0 ** random.integers(0, 4, d)).round(random.integers(1, 6))
    values[1:, 1:][random.random((n - 1, d - 1)) < 0.1] = np.nan
    separator, decimal = [(",", "."), (";", ","), ("\t", "."), ("\t", ","), (" ", "."), ("|", ".")][seed % 6]
    header, index = [(True, True), (True, False), (False, False), (False, True)][seed // 6 % 4]
    frame = pd.DataFrame(values).add_prefix("v")
    table = read(frame.to_csv(sep=separator, decimal=decimal, header=header, index=index, na_rep="NA"))
    np.testing.assert_array_equal(table.select_dtypes("number"), values)


@pytest.mark.parametrize(
    "content",
    ['"","a","b"\n"7",1.5,2\n"3",2.5,9\n', '"a" "b"\n"7" 1.5 2\n"3" 2.5 9\n', "a\tb\n7\t1.5\t2\n3\t2.5\t9\n"],
)
def test_rs_row_names_become_the_index(read, content):
    same(read(content), pd.DataFrame({"a": [1.5, 2.5], "b": [2.0, 9]}, [7, 3]))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1.5,,2\n2.5,3,1\n0.5,7,8\n", {"x0": [1.5, 2.5, 0.5], "x1": [np.nan, 3, 7], "x2": [2, 1, 8]}),
        ("0,1\n1.5,2.5\n3.5,0.5\n", {"0": [1.5, 3.5], "1": [2.5, 0.5]}),
        ("id,400,410\na,1.5,2.5\nb,3.5,0.5\n", {"400": [1.5, 3.5], "410": [2.5, 0.5]}),
        ("b,a,\n1.5,2,1\n2.5,9,2\n0.5,4,3\n", {"b": [1.5, 2.5, 0.5], "a": [2, 9, 4]}),
        ("A title\na,b\n1.5,2\n2.5,9\n", {"a": [1.5, 2.5], "b": [2, 9]}),
        ("# a,b\n1.5,2\n2.5,9\n", {"a": [1.5, 2.5], "b": [2, 9]}),
        ("# a b\n1.5 2\n2.5 9\n", {"a": [1.5, 2.5], "b": [2, 9]}),
        ("day,at,x\n01.02.2024,12 Main St,1.5\n02.02.2024,4 High Rd,2.5\n", {"x": [1.5, 2.5]}),
        ("leaf length\n1.5\n2.5\n", {"leaf length": [1.5, 2.5]}),
        ("0.0,oak\n1.5,elm\n2.5,oak\n", {"x0": [0, 1.5, 2.5]}),
        ("gi|7|oak,1.5,2.5\ngi|9|elm,2.5,9.5\n", {"x1": [1.5, 2.5], "x2": [2.5, 9.5]}),
        ("x\n1,5\n2\n2,25\n", {"x": [1.5, 2, 2.25]}),
    ],
)
def test_the_header_is_found_or_its_absence_seen(read, content, expected):
    assert (
        read(content)
        .select_dtypes("number")
        .equals(pd.DataFrame(expected, dtype=float).set_axis(read(content).index))
    )


@pytest.mark.parametrize(
    "title", ["", "Survey, second wave\n\n", "Site: Oslo\nRows: 4\n\n", "# by A; B\n# in May\n"]
)
@pytest.mark.parametrize("separator", " \t,;|")
@pytest.mark.parametrize("cell", ["oak;elm", "oak|elm", "oak;17", "gi|6501|oak", "12 Oak Street", "oak,elm"])
def test_other_separators_inside_cells_part_nothing(read, cell, separator, title):
    for values in [27.0, 38, 8, -5], [27.5, 3.25, 8.5, -5.5]:
        frame = pd.DataFrame({"mass": values, "note": cell})
        same(read(title + frame.to_csv(sep=separator, index=False, float_format="%g")), frame)


def test_identifiers_codes_dates_and_running_numbers_are_not_measurements(read):
    content = "n,PatientID,zip,day,x,land\n1,52,01234,2024-01-02,4,NA\n"
    content += "2,17,90210,2024-01-03,9,DE\n3,17,10001,2024-01-04,2,\n"
    table = read(content)
    assert list(table.select_dtypes("number")) == ["x"]
    assert (table.index.tolist(), table["zip"].iloc[0], table["land"].iloc[0]) == ([1, 2, 3], "01234", "NA")
    assert list(read(content, numeric="N").select_dtypes("number")) == ["n", "x"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("72.5", "<0.5"), "Column 'mass µg' has '<0.5' in data row 2"),
        ("x,y\n1.5,<0.5\n2.5,<0.5\n4,<0.5\n", "'<0.5' in data row 1"),
        ("x,y\n" + "1.5,ND\n" * 5 + "1,2\n1,3\n", "'ND' in data row 1"),
        ("x,y\n" + "1.5,2\n" * 3000 + "1,oops\n", "'oops' in data row 3,001"),
        ("a;b\n1.234;5\n2.345;7\n", "decimal mark"),
        ("a\tb\n1,234\t5\n2,345\t7\n", "decimal mark"),
        ("land,2019,2020\nA,1.5,2.5\nB,3.5,0.5\n", "column names or data"),
        (CLEAN + "Total,1,2,\n", "last row is called 'Total'"),
        (CLEAN + "Ed,1\n", "'Ed,1' has 2"),
        (CLEAN.replace("72.5,b", '72.5,"b'), "quote"),
        ("who,a,b\nAl,x,y\nJan van der Berg,x\nBo,x,y\nCy,y,y\n", "'Jan van der Berg,x' has 2"),
        ("no,a,b\n#1,1.5,2\n#2,2.5,7\n#3,0.5,1\n#4,1.5\n", "'#4,1.5' has 2"),
        ("a,a\n1.5,2\n", "Several columns"),
        ("a,b\n1,5,2,5\n3,5,4,25\n", "decimal commas"),
        ("a,b\n" + "1,5,2\n" * 4, "decimal commas"),
        ("gi|1143|elm 44\ngi|4324|oak 14\ngi|882|ash 8\n", "split at '.' into .* or at .* separator"),
        ("Results of 2024\nheight\n113,8\n27,4\n-26,4\n", "'height' in data row 1"),
        ("-26,7\n27,5\n16,4\n", "'-26,7' may be one number or two"),
        ("0,oak\n1.5,elm\n2.5,oak\n", "column names or data"),
        ("a,b\n", "no rows"),
        ("", "empty"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_wrong_or_ambiguous_is_named(read, content, cause):
    with pytest.raises(ValueError, match=f"t.csv: .*{cause}"):
        read(content)


def test_options_settle_what_is_ambiguous(read):
    assert read("a;b\n1.234;5\n", decimal=",")["a"].item() == 1234
    assert read("a;b\n1.234;5\n", decimal=".")["a"].item() == 1.234
    assert read("-26,7\n27,5\n", decimal=",")["x0"].tolist() == [-26.7, 27.5]
    assert read("-26,7\n27,5\n", decimal=".").shape == (2, 2)
    assert list(read("land,2019,2020\nA,1.5,2.5\n", header=True)) == ["2019", "2020"]
    assert list(read("я,b\n1,2\n".encode("cp1251"), encoding="cp1251")) == ["я", "b"]
    for options in ({"text": "mass µg"}, {"numeric": "height"}):
        assert read(CLEAN.replace("72.5", "<0.5"), **options).loc["Bob", "mass µg"] == "<0.5"


@pytest.mark.parametrize("name", ["t.csv.gz", "t.xlsx", "t.parquet", "t.csv"])
def test_damaged_files_are_refused_by_name(read, name):
    with pytest.raises(ValueError, match=name):
        read(gzip.compress(CLEAN.encode())[:-20], name)


def test_limits_are_refused(read, monkeypatch):
    monkeypatch.setattr(sources, "MAX_COLUMNS", 3)
    with pytest.raises(ValueError, match="transposed"):
        read(CLEAN)
    monkeypatch.setattr(sources, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="Use a sample"):
        read(gzip.compress(b"1\n" * 1000), "t.gz")
