"""``bayesmix rpmm``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bayesmix.cli import inputs, options

TABLES = ("membership", "nodes", "associations", "probes")
PLOTS = ("tree", "heatmap", "probe")
RESULTS = ("summary.txt", "model.nc", *(f"{name}.csv" for name in TABLES), *(f"{name}.png" for name in PLOTS))


def rpmm(
    context: typer.Context,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Beta values: a table, a GEO series matrix, or files or a folder of samples.",
        ),
    ],
    out: options.Out,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="Keep the N most variable probes.")] = 10_000,
    max_depth: Annotated[
        int | None, typer.Option(metavar="D", min=0, help="The most splits to a leaf. [default: no limit]")
    ] = None,
    covariates: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table with a row per sample, a GEO series matrix or .h5ad."),
    ] = None,
    categorical: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Covariates whose numbers are codes.")
    ] = None,
    adjust: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Covariates to take out first, such as batch.")
    ] = None,
    exclude: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Probes to leave out, one name a line.")
    ] = None,
    max_missing: Annotated[
        float, typer.Option(metavar="SHARE", min=0, max=1, help="Drop probes that are missing more often.")
    ] = 0.2,
    counts: Annotated[
        bool, typer.Option("--counts", help="The files hold reads: Bismark, methylKit or bedMethyl.")
    ] = False,
    min_coverage: Annotated[
        int, typer.Option(metavar="N", min=1, help="With --counts, a site with fewer reads is missing.")
    ] = 1,
    probes: inputs.Probes = None,
    drop: inputs.Drop = None,
    max_detection_p: inputs.MaxDetectionP = None,
    distribution: Annotated[
        str, typer.Option(metavar="NAME", help="beta, or gaussian to fit the M-values.")
    ] = "beta",
    criterion: Annotated[
        str, typer.Option(metavar="NAME", help="replicated, or Houseman's bic, level_bic or icl.")
    ] = "replicated",
    min_leaf_weight: Annotated[float, typer.Option(min=2, help="The fewest samples in a leaf.")] = 4,
    refits: Annotated[
        int, typer.Option(metavar="N", min=0, help="Regrow the tree on resampled probes N times.")
    ] = 0,
    seed: options.Seed = 0,
    plots: options.Plots = True,
    separator: inputs.Separator = None,
    decimal: inputs.Decimal = None,
    encoding: inputs.Encoding = None,
    sheet: inputs.Sheet = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Cluster methylation samples into a tree of classes."""
    from bayesmix.io.outputs import output_folder

    sources = [path for path in (*files, covariates, exclude) if path is not None]
    with output_folder(out, RESULTS, inputs=sources, overwrite=overwrite) as folder:
        import bayesmix as bm
        from bayesmix.cli.opening import check_place
        from bayesmix.estimators.checks import one_of
        from bayesmix.estimators.summary import format_number
        from bayesmix.fitting.splitting import CRITERIA
        from bayesmix.io.results import write_csv

        for file in files:
            check_place(file, out, None)
        tree = bm.RPMM(
            one_of("distribution", distribution, ["beta", "gaussian"]),
            criterion=one_of("criterion", criterion, CRITERIA),
            max_depth=max_depth,
            min_leaf_weight=min_leaf_weight,
            random_state=seed,
        )
        codes = inputs.names(categorical)
        known = None if covariates is None else _read_covariates(covariates, files[0], codes)
        form = inputs.form(context)
        form |= {"probes": probes, "drop": inputs.names(drop), "max_detection_p": max_detection_p}
        if counts:
            unfit = {"adjust": adjust, "exclude": exclude, "distribution": tree.distribution != "beta"}
            inputs.refuse_with_counts(form | unfit)
            X = bm.with_coverage(
                *bm.read_methylation_counts(files, min_coverage, top, max_missing=max_missing)
            )
            heading = f"Sites: {X.shape[1]:,} kept"
        elif min_coverage > 1:
            raise ValueError("--min-coverage is for files of reads. Add --counts.")
        else:
            X = bm.read_methylation(files, top, _read_names(exclude), max_missing, **form)
            steps = (f"{n:,} {why.replace('_', ' ')}" for why, n in X.attrs["probes"].items())
            heading = f"Probes: {', '.join(steps)}"
        if nuisances := inputs.names(adjust):
            X = _adjusted(X, known, nuisances, codes)
            heading += f"; adjusted for {', '.join(nuisances)}"
        X = X if tree.distribution == "beta" else bm.beta_to_m(X, inputs.M_MARGIN)
        tree.fit(X)

        tables = {"membership": tree.membership_table(), "nodes": tree.nodes_}
        report = f"{heading}\n\n{tree.summary()}\n\nTree\n{tree}\n"
        if refits:
            at = tables["membership"].columns.get_loc("stability") + 1
            tables["membership"].insert(at, "refit_stability", tree.refit_stability(X, refits))
        if tree.n_components_ > 1:
            tables["probes"] = _probes_by_split(tree, X)
        if known is not None:
            tables["associations"] = tests = bm.associate(tree, known, categorical=codes, random_state=seed)
            report += f"\nCovariates\n{tests.to_string(float_format=format_number)}\n"
        (folder / "summary.txt").write_text(report, encoding="utf-8")
        for name, table in tables.items():
            write_csv(table, folder / f"{name}.csv")
        scale = inputs.BETA_VALUES if tree.distribution == "beta" else inputs.M_VALUES
        metadata = (
            {"methylation": inputs.COUNTS, "min_coverage": str(min_coverage)}
            if counts
            else {"methylation": scale}
        )
        metadata |= {"adjusted_for": ", ".join(nuisances)} if nuisances else {}
        bm.save(tree, folder / "model.nc", metadata=metadata)
        if plots:
            _draw(tree, X, known, tables, folder)
    print(f"{report}\nResults are in {out}")


def _adjusted(X: Any, known: Any, nuisances: list[str], codes: list[str]) -> Any:
    import bayesmix as bm
    from bayesmix.diagnostics.matching import match_names

    if known is None:
        raise ValueError("--adjust names columns of --covariates. Give that file too.")
    rows, matched = match_names(X.index, len(X), known, "covariates")
    if unknown := [name for name in nuisances if name not in matched]:
        raise ValueError(f"--adjust names {unknown[0]!r}, but the covariates are {list(matched.columns)}.")
    chosen = matched[nuisances].set_axis(X.index[rows]).reindex(X.index)
    return bm.adjust_for(X, chosen, categorical=[name for name in codes if name in nuisances])


def _probes_by_split(tree: Any, X: Any) -> Any:
    """The probes once for each split, ranked by how well they tell its left side from its right."""
    import pandas as pd

    import bayesmix as bm
    from bayesmix.fitting.splitting import SPLIT, children_of

    splits = tree.nodes_.index[tree.nodes_["status"] == SPLIT]
    return pd.concat(bm.separating_probes(tree, X, *children_of(name)).assign(split=name) for name in splits)


def _read_names(path: Path | None) -> list[str] | None:
    """Read every word of a file as a probe's name, so that a header, quotes or more columns do no harm."""
    import re

    from bayesmix.io.text import reading, text_blocks

    if path is None:
        return None
    with reading(path):
        return re.findall(r"[^\s,;\"']+", b"".join(text_blocks(path)).decode())


def _read_covariates(path: Path, values: Path, codes: list[str]) -> Any:
    import bayesmix as bm
    from bayesmix.io.sources import read_h5ad
    from bayesmix.io.text import reading

    if path.suffix.lower() == ".h5ad":
        with reading(path):
            return read_h5ad(path, most_bytes=None).obs
    if "series_matrix" in path.name.lower() or path.resolve() == values.resolve():
        return bm.read_geo_samples(path)
    return bm.read_table(path, text=codes)


def _draw(tree: Any, X: Any, known: Any, tables: dict[str, Any], folder: Path) -> None:
    import warnings

    from bayesmix import plots
    from bayesmix.diagnostics.matching import match_samples
    from bayesmix.plots.methylation import MAX_COVARIATES
    from bayesmix.plots.splits import MAX_LEAVES
    from bayesmix.plots.style import save

    save(plots.tree(tree, depth=None if tree.n_components_ <= MAX_LEAVES else 7), folder / "tree.png")
    # The tests have already said which samples have no covariates.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        if known is not None:
            tests = tables["associations"].query("status in ('ok', 'one class only')")
            closest = tests.sort_values("p_value", kind="stable").index[:MAX_COVARIATES]
            rows, matched = match_samples(tree, known, "covariates")
            known = matched[closest].set_axis(X.index[rows]) if len(closest) else None
        save(plots.heatmap(tree, X, known), folder / "heatmap.png")
    ranked = [*(tables["probes"].index if "probes" in tables else ()), tree.columns_[0]]
    best = next(name for name in ranked if name in tree.columns_)
    save(plots.probe(tree, X, best), folder / "probe.png")
