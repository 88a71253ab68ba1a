import gzip

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from bayesmix import beta_to_m, read_methylation
from bayesmix.io import probe_filters, probe_layout, sources


def simulated(n_probes=600, n_samples=10):
    random = np.random.default_rng(0)
    values = random.uniform(0.001, 0.999, (n_samples, n_probes)).round(4)
    values[random.random(values.shape) < 0.1] = np.nan
    samples = pd.Index([f"donor {i}" for i in range(n_samples)], name="sample")
    return pd.DataFrame(values, samples, pd.Index([f"cg{j:08}" for j in range(n_probes)], name="probe"))


BETA = simulated()
TALL = BETA.T.rename_axis(index=None, columns=None)
WRITERS = {
    "csv": lambda table, path: table.to_csv(path),
    "tsv.gz": lambda table, path: table.to_csv(path, sep="\t", na_rep="null"),
    "csv.bz2": lambda table, path: table.to_csv(path, na_rep="NA", quoting=1),
    "r.txt": lambda table, path: table.to_csv(path, sep=" ", na_rep="NA", index_label=False),
    "r.tsv": lambda table, path: table.to_csv(path, sep="\t", index_label=False),
    "german.csv": lambda table, path: table.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
    "unicode.txt": lambda table, path: table.to_csv(path, sep="\t", encoding="utf-16", lineterminator="\r\n"),
    "numbered.csv": lambda table, path: table.reset_index(names="ID").to_csv(path),
    "padded.csv": lambda table, path: path.write_text(table.to_csv(na_rep="NA").replace(",", " , ")),
    "titled.csv": lambda table, path: path.write_text(f"Study 2.5\n# a, b\n\n{table.to_csv()}\n,,\n"),
    "open.csv": lambda table, path: table.to_csv(path, lineterminator=",\n"),
    "xlsx": lambda table, path: table.to_excel(path, startrow=2),
    "h5ad": lambda table, path: anndata.AnnData(table).write_h5ad(path),
    "sparse.h5ad": lambda table, path: anndata.AnnData(
        sparse.csr_matrix(table), table[[]], table.T[[]]
    ).write_h5ad(path),
    "parquet": lambda table, path: table.to_parquet(path),
    "polars.pq": lambda table, path: pl.from_pandas(table.reset_index(names="id")).write_parquet(path),
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CELLS", 100)
    monkeypatch.setattr("bayesmix.io.text.BLOCK_BYTES", 4000)


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "beta.csv").write_text(text)
        return read_methylation(tmp_path / "beta.csv", **options)

    return read


def same(frame, expected):
    pd.testing.assert_frame_equal(frame, expected, check_exact=True)


@pytest.mark.parametrize("table", [TALL, TALL.T], ids=["probes in rows", "probes in columns"])
@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.filterwarnings("ignore:.*as annotation. ''")
def test_every_format_and_orientation_gives_the_same_frame(tmp_path, suffix, table):
    path = tmp_path / f"beta.{suffix}"
    WRITERS[suffix](table, path)
    same(read_methylation(path), BETA)


@pytest.mark.parametrize("table", [TALL, TALL.T], ids=["probes in rows", "probes in columns"])
@pytest.mark.parametrize("top", [1, 37, 5000])
def test_top_follows_the_other_filters_and_all_are_counted(read, caplog, table, top):
    exclude = BETA.var().nlargest(50).index
    allowed = BETA.drop(columns=exclude)
    allowed = allowed.loc[:, allowed.isna().sum() <= 1]
    expected = allowed.loc[:, allowed.columns.isin(allowed.var().nlargest(top).index)]
    frame = read(table.to_csv(), top=top, exclude=exclude, max_missing=0.1)
    same(frame, expected)
    kept, missing = expected.shape[1], 550 - allowed.shape[1]
    assert list(frame.attrs["probes"].values()) == [600, 50, missing, 550 - missing - kept, kept]
    assert f"600 read, 50 excluded, {missing} missing in over 10%" in caplog.text


def test_a_probe_seen_twice_is_kept_but_cannot_win_on_variance(read):
    text = "probe,a,b,c\nempty,,,\nrare,0,1,\nfirst,0.2,0.3,0.4\ntie,0.4,0.3,0.2\n"
    assert list(read(text)) == ["rare", "first", "tie"]
    assert list(read(text, top=1)) == ["first"]


def test_exclude_covers_replicates_and_warns_if_it_matches_nothing(read):
    text = "id,a,b\ncg00000001_TC21,0.1,0.2\ncg00000001_TC110,0.1,0.2\ncg00000001_BC11,0.1,0.2\n"
    text += "cg00000002_TC21,0.1,0.2\n"
    assert list(read(text, exclude=["cg00000001"])) == ["cg00000002_TC21"]
    with pytest.warns(UserWarning, match="exclude names none"):
        read(text, exclude=["chrX"])


@pytest.mark.parametrize("name", ["Detection Pval", "{}.Detection.Pval", "{}_detP", "{} p-value", "pval_{}"])
@pytest.mark.parametrize("turn", [False, True])
def test_detection_p_values_are_left_out_by_name(read, name, turn):
    table = pd.concat(
        [part for s in TALL for part in (TALL[s], (TALL[s] / 100).rename(name.format(s)))], axis=1
    )
    with pytest.warns(UserWarning, match="left out 10 as detection p-values"):
        same(read((table.T if turn else table).to_csv()), BETA)


@pytest.mark.parametrize(
    "text",
    [
        "[Header]\nGSGX Version\t1.9.0\n[Sample Methylation Profile]\n"
        "Index\tTargetID\ta.AVG_Beta\ta.Signal_A\tb.AVG_Beta\tb.Signal_A\tCHR\n"
        "1\tcg00000001\t0.1\t900\t0.2\t800\t1\n2\tcg00000002\t0.3\t700\t0.4\t600\t1\n",
        "Hybridization REF\ta\ta\tb\tb\n"
        "Composite Element REF\tBeta_value\tChromosome\tBeta_value\tChromosome\n"
        "cg00000001\t0.1\t1\t0.2\t1\ncg00000002\t0.3\tX\t0.4\tX\n",
        'sample,tissue,smoker,cg00000001,cg00000002,cg00000003,cg00000004\na,"lung, left",0,0.1,0.3,,\n'
        "b,blood,1,0.2,0.4,,\n",
    ],
    ids=["GenomeStudio", "TCGA", "covariates"],
)
def test_annotation_is_left_out(read, text):
    with pytest.warns(UserWarning, match="left out . as (annotation|intensities)"):
        frame = read(text)
    assert frame.to_dict() == {"cg00000001": {"a": 0.1, "b": 0.2}, "cg00000002": {"a": 0.3, "b": 0.4}}


def beside(title, seed=0):
    """Each sample followed by a column of p-values, and which of those are over 0.05."""
    random = np.random.default_rng(seed)
    p = TALL.notna() * np.where(random.random(TALL.shape) < 0.05, 0.2, 1e-12)
    titles = [title.format(sample, i) for i, sample in enumerate(TALL)]
    table = pd.concat([TALL, p.set_axis(titles, axis=1)], axis=1)
    return table.iloc[:, np.arange(20).reshape(2, 10).T.ravel()], p.T.to_numpy() > 0.05


@pytest.mark.parametrize("title", ["{0}DectionPvalue", "Nachweis", "Q{1}", "{0} Detection Pval"])
@pytest.mark.parametrize(
    "order",
    [range(20), [*range(0, 20, 2), *range(1, 20, 2)], np.arange(20) ^ 1],
    ids=["after", "behind all", "before"],
)
def test_p_values_are_known_by_what_they_hold_and_can_mask(read, title, order):
    table, failed = beside(title)
    text = table.iloc[:, order].to_csv()
    with pytest.warns(UserWarning, match="left out 10 as detection p-values.*max_detection_p"):
        same(read(text), BETA)
    same(read(text, max_detection_p=0.05), BETA.mask(failed))
    same(read(text, max_detection_p=0.05, drop="donor 3"), BETA.mask(failed).drop("donor 3"))


def test_p_values_in_another_order_mask_the_samples_that_they_name(read):
    table, failed = beside("{0}.detP")
    same(
        read(table.iloc[:, [*range(0, 20, 2), *range(19, 0, -2)]].to_csv(), max_detection_p=0.05),
        BETA.mask(failed),
    )


def test_unmethylated_samples_are_not_taken_for_p_values(read):
    table = TALL.iloc[:, :4].mul([1, 0.01, 1, 0.01]).round(6).set_axis(["T_1", "N_1", "T_2", "N_2"], axis=1)
    assert list(read(table.to_csv()).index) == list(table)
    assert list(read(table.iloc[:, :2].set_axis(["S1", "S10"], axis=1).to_csv()).index) == ["S1", "S10"]


def test_annotation_is_known_by_what_it_holds(read):
    table = TALL.assign(Kennung=np.arange(600) * 17 + 5, Zeile=range(600), Chromosom=1, Gen="TP53")
    with pytest.warns(UserWarning, match="left out 4 as annotation"):
        same(read(table.to_csv()), BETA)


@pytest.mark.parametrize(
    ("methylated", "unmethylated"),
    [("{} Methylated Signal", "{} Unmethylated Signal"), ("{}.Signal_B", "{}.Signal_A"), ("{}_M", "{}_U")],
)
def test_signals_give_beta_values(read, methylated, unmethylated):
    columns = {
        unmethylated.format("Meth1"): [1900, 8900, -20.5],
        methylated.format("b"): [5000, 2000, np.nan],
        methylated.format("Meth1"): [8000, 1000, 900],
        unmethylated.format("b"): [4900, 7900, 700],
        "Meth1 Dection": [0, 0.2, 0],
        "b Dection": [0, 0, 0],
    }
    frame = read(pd.DataFrame(columns, TALL.index[:3]).to_csv(), max_detection_p=0.01)
    np.testing.assert_allclose(frame.loc[["Meth1", "b"]], [[0.8, np.nan, 0.9], [0.5, 0.2, np.nan]])


def test_a_slight_overshoot_is_clipped_with_a_warning(read):
    with pytest.warns(UserWarning, match="2 value.s. lay slightly outside"):
        frame = read("probe,a,b\np,0.7,1.002\nq,-0.0004,0.27\n")
    assert frame.to_numpy().tolist() == [[0.7, 0], [1, 0.27]]


@pytest.mark.parametrize("turn", [False, True])
def test_dropped_columns_and_samples_are_gone_before_the_filters(read, turn):
    table = TALL.assign(mean=TALL.mean(axis=1))
    text, rest = (table.T if turn else table).to_csv(), BETA.drop("donor 2")
    expected = rest.loc[:, rest.columns.isin(rest.var().nlargest(20).index)]
    same(read(text, top=20, max_missing=1, drop=["mean", "donor 2"]), expected)
    with pytest.raises(ValueError, match="no column or sample 'donor 22'"):
        read(text, drop=["mean", "donor 22"])


def test_files_of_one_sample_are_joined_by_their_probes(tmp_path):
    expected = BETA.copy()
    expected.iloc[0, 500:] = expected.iloc[4, :50] = np.nan
    for i, (sample, values) in enumerate(BETA.iterrows()):
        (folder := tmp_path / str(i)).mkdir()
        values = values[:500] if i == 0 else values[:49:-1] if i == 4 else values
        values.to_csv(folder / f"{sample}.level3betas.txt.gz", sep="\t", header=False, na_rep="NA")
    (tmp_path / "MANIFEST.txt").write_text("id\tfilename\n")
    same(read_methylation(tmp_path), expected)
    files = sorted(tmp_path.glob("*/*"))
    same(
        read_methylation(files, 30, max_missing=1),
        expected.loc[:, BETA.columns.isin(expected.var().nlargest(30).index)],
    )
    with pytest.raises(ValueError, match="given twice"):
        read_methylation([*files, files[0]])
    files[3].write_bytes(gzip.compress(b"cg00000001\t0.5\ncg00000002\toops\n"))
    with pytest.raises(ValueError, match=r"^donor 3.level3betas.txt.gz: .*'oops'"):
        read_methylation(tmp_path)


@pytest.mark.filterwarnings("ignore:.*(left out|slightly outside)")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "cbioportal.txt",
            {
                f"TCGA-ZZ-000{i + 1}-01": row
                for i, row in enumerate([[0.61, 0.09, 0.85], [0.73, np.nan, 0.82], [0.31, 0.3, 0.44]])
            },
        ),
        ("genomestudio_cy.txt", {"A1": [0.64, 0.22], "A2": [0.93, 0.95]}),
        (
            "row_numbers.csv",
            {"200000000001_R01C01": [0.69, 0.91, 0.11], "200000000001_R02C01": [0.65, 0.88, 0.18]},
        ),
        ("dection.csv", {"S1": [0.69, 0.91], "S2": [0.65, 0.88]}),
        ("methylprep_processed.csv", {"methylprep_processed": [0.859, 0.484]}),
        ("gdc_patientA.txt", {"gdc_patientA": [0.48, 0.31]}),
        ("slightly_outside.csv", {"S1": [0.7, 0, 0.03], "S2": [1, 0.27, 0.01]}),
        ("geo_signals.txt", {"S1": [0.8, 0.1], "S2": [0.5, 0.2]}),
    ],
)
def test_the_exports_of_other_programs_are_read(shared, name, expected):
    np.testing.assert_equal(read_methylation(shared / "files" / name).T.to_dict("list"), expected)


def test_names_stay_as_written(read):
    assert list(read("id,007,NA,1\ncg00000001,0.1,0.2,1\n").index) == ["007", "NA", "1"]
    assert list(read("id,1,2\ncg00000001,0.1,0.2\n").index) == ["1", "2"]
    assert list(read('cg00000001,cg00000002\n007,0.1,0.2\n"a, b",0.1,0.2\n').index) == ["007", "a, b"]


def test_one_sample_without_a_header_takes_the_name_of_its_file(read):
    assert read("cg00000001\tNA\ncg00000002\t0.25\n").to_dict() == {"cg00000002": {"beta": 0.25}}


def test_an_unclear_orientation_must_be_given(read):
    text = ",x,y\na,0.1,0.2\nb,0.3,0.4\n"
    with pytest.raises(ValueError, match='probes="rows"'):
        read(text)
    assert list(read(text, probes="rows")) == list(read("probe" + text)) == ["a", "b"]
    assert list(read(text, probes="columns")) == list(read("sample" + text)) == ["x", "y"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (beta_to_m(TALL).to_csv(), "M-values.*m_to_beta"),
        ((TALL.T * 100).to_csv(), "percentages"),
        (TALL.to_csv() + "cg99999999,0.1,oops" + ",0.1" * 8, "'cg99999999' and 'donor 1' is 'oops'"),
        ("id,a,b\ncg00000001,0.1,oops\ncg00000002,0.1,0.2\n", "'cg00000001' and 'b' is 'oops'"),
        (TALL.to_csv() + "cg99999999,0.1,0.", "'cg99999999,0.1,0.' has 3 cells"),
        (TALL.T.to_csv()[:-100], "cut short"),
        (
            "id,a,b,c\ncg00000001,0.1\ncg00000002,0.1,0.2,0.3\ncg00000003,0,1,1",
            "'cg00000001,0.1' has 2 cells",
        ),
        (TALL.T.to_csv() + "Mean" + ",0.5" * 600, "last sample is 'Mean'"),
        (TALL.to_csv(header=False), "no header"),
        (TALL.to_csv(index=False), "Neither its rows"),
        (TALL.rename(columns={"donor 0": "donor 1"}).to_csv(), "sample 'donor 1' more than once"),
        (pd.concat([TALL, TALL]).to_csv(), "probe 'cg00000000' more than once"),
        ("id,a,b\ncg00000001,NA,NA\n", "No probe is left"),
        ("id,a,b\n", "no rows"),
        (TALL.T.to_csv() + "last,0.5,oops" + ",0.5" * 598, "'last' and 'cg00000001' is 'oops'"),
        ("", "no rows"),
        (TALL.assign(odd=TALL["donor 0"] * 100).to_csv(), "sample 'odd' is"),
        ((TALL * 100).round().to_csv(), "percentages"),
        (beside("{0}Dection")[0].mul([100, 1] * 10).to_csv(), "percentages"),
        ("chr1\t100\t100\t75\t3\t1\nchr1\t150\t150\t0\t0\t10\n", "read_methylation_counts"),
        ("PAR1\0\1", "not text"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_refused_with_the_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_cut_archive_is_refused(tmp_path):
    (tmp_path / "beta.csv.gz").write_bytes(gzip.compress(TALL.to_csv().encode())[:-500])
    with pytest.raises(ValueError, match="cut short"):
        read_methylation(tmp_path / "beta.csv.gz")


@pytest.mark.parametrize(
    "options", [{"top": 0}, {"top": 0.5}, {"max_missing": 20}, {"exclude": "list.txt"}, {"probes": "up"}]
)
def test_bad_options_are_named(read, options):
    with pytest.raises((ValueError, TypeError), match=f"^{next(iter(options))} "):
        read(TALL.to_csv(), **options)


def test_limits_of_size_are_enforced(read, monkeypatch):
    monkeypatch.setattr(probe_filters, "MOST_CELLS", 1000)
    assert read(TALL.to_csv(), top=100).shape == (10, 100)
    with pytest.raises(ValueError, match="Keep fewer probes with top"):
        read(TALL.to_csv())
    monkeypatch.setattr(probe_layout, "MOST_SAMPLES", 9)
    with pytest.raises(ValueError, match="more than 9 samples"):
        read(TALL.T.to_csv(), top=1)


def test_real_files_agree_with_pandas(shared):
    path = shared / "data" / "tcga_coad_chr21.tsv.gz"
    table = pd.read_csv(path, sep="\t").T.rename_axis(index="sample", columns="probe")
    same(read_methylation(path, top=1000), table.loc[:, table.columns.isin(table.var().nlargest(1000).index)])
    path = shared / "data" / "illumina_beta.csv"
    same(read_methylation(path), pd.read_csv(path, index_col=0).rename_axis(columns="probe"))
