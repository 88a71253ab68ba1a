"""``bayesmix cluster``."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from bayesmix.cli import inputs, options

TABLES = ("clusters", "counts", "columns", "alternatives")
PLOTS = (
    "cluster_counts",
    "alternatives",
    "co_clustering",
    "classification",
    "uncertainty",
    "column_profiles",
)
RESULTS = (
    *("summary.txt", "membership.csv", "membership.parquet", "model.nc"),
    *(f"{name}.csv" for name in TABLES),
    *(f"{name}.png" for name in PLOTS),
)


def cluster(
    context: typer.Context,
    file: inputs.TableFile,
    out: options.Out,
    clusters: Annotated[
        str | None, typer.Option("--clusters", "-k", metavar="K", help="3, 2-6 or 2,4. [default: any]")
    ] = None,
    columns: inputs.Columns = None,
    exclude: inputs.Exclude = None,
    weights: inputs.Weights = None,
    survey_weights: inputs.SurveyWeights = False,
    distribution: Annotated[str, typer.Option(metavar="NAME", help="auto, gaussian or beta.")] = "auto",
    kinds: inputs.Kinds = None,
    methylation: Annotated[
        bool, typer.Option("--methylation", help="FILE holds beta values, as for rpmm: cluster its samples.")
    ] = False,
    top: Annotated[
        int, typer.Option(metavar="N", min=1, help="With --methylation, keep the N most variable probes.")
    ] = 10_000,
    seed: options.Seed = 0,
    plots: options.Plots = True,
    header: inputs.Header = None,
    separator: inputs.Separator = None,
    decimal: inputs.Decimal = None,
    encoding: inputs.Encoding = None,
    sheet: inputs.Sheet = None,
    scheduler: inputs.Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Find the groups in a table, and say how sure they are."""
    from bayesmix.io.outputs import output_folder

    with output_folder(out, RESULTS, inputs=[file], overwrite=overwrite) as folder, ExitStack() as stack:
        import bayesmix as bm
        from bayesmix.cli.categories import categories_for, distribution_for
        from bayesmix.cli.datasets import Dataset, weights_to_fit
        from bayesmix.cli.opening import check_place, open_dataset
        from bayesmix.clustering.steps import MAX_CLUSTERS
        from bayesmix.data.proportions import look_like_probes
        from bayesmix.estimators.lazy import without_rows

        check_place(file, out, scheduler)
        counts = None if clusters is None else options.counts("--clusters", clusters, MAX_CLUSTERS)
        model, form = (
            bm.Clustering(counts, distribution=distribution, random_state=seed),
            inputs.form(context),
        )
        if methylation:
            if columns or exclude or weights or header is not None:
                raise ValueError("--methylation takes none of --columns, --exclude, --weights and --header.")
            X = bm.read_methylation(file, top, **form)
            data: Any = Dataset(X, X.iloc[:, :0], None, [])
            model.set_params(distribution="beta" if distribution == "auto" else distribution)
        else:
            chosen = inputs.names(columns), inputs.names(exclude), weights, scheduler, seed
            data = stack.enter_context(
                open_dataset(file, *chosen, categories_for(distribution, kinds), **form)
            )
            model.set_params(distribution=distribution_for(data, distribution, kinds))
            if isinstance(data, Dataset) and look_like_probes(data.features.index[:1000].tolist()):
                raise ValueError(
                    f"The rows of {file.name} are probes. Add --methylation to cluster its samples."
                )
            if not columns:
                data.warn_of_codes(model.distribution)
        model.fit(data.features, sample_weight=weights_to_fit(data, survey_weights))

        summary = options.reworded_summary(model.summary())
        report = f"{data.describe(model.columns_)}\n\n{summary}\n"
        in_memory = isinstance(data, Dataset)
        classify = (lambda _: model.membership_table()) if in_memory else without_rows(model).membership_table
        _, plotted, counted = data.write_membership(classify, folder)
        _write_tables(model, data if in_memory else None, folder)
        bm.save(
            model, folder / "model.nc", metadata={"methylation": inputs.BETA_VALUES} if methylation else None
        )
        if plots:
            _draw(model, plotted, counted, folder)
            if len(plotted) < model.n_rows_:
                report += f"\nThe plots show a random sample of {len(plotted):,} rows.\n"
        (folder / "summary.txt").write_text(report, encoding="utf-8")
    print(f"{report}\nResults are in {out}")


def _write_tables(model: Any, data: Any, folder: Path) -> None:
    import pandas as pd

    from bayesmix.io.results import write_csv

    write_csv(model.cluster_table_, folder / "clusters.csv")
    write_csv(model.n_clusters_probability_.to_frame(), folder / "counts.csv")
    write_csv(model.column_table_.rename_axis("column"), folder / "columns.csv")
    if data is not None and model.alternatives_:
        others = {f"alternative {place}": other.labels for place, other in enumerate(model.alternatives_)}
        data.write_beside(pd.DataFrame({"cluster": model.labels_, **others}), folder / "alternatives.csv")


def _draw(model: Any, X: Any, weights: Any, folder: Path) -> None:
    from bayesmix import plots
    from bayesmix.plots.style import save

    save(plots.cluster_counts(model), folder / "cluster_counts.png")
    save(plots.co_clustering(model, X), folder / "co_clustering.png")
    for name in "alternatives", "classification", "uncertainty", "column_profiles":
        save(getattr(plots, name)(model, X, sample_weight=weights), folder / f"{name}.png")
