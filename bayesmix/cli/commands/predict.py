"""``bayesmix predict``."""

import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from bayesmix.cli import inputs, options

RESULTS = ("summary.txt", "membership.csv", "membership.parquet")


def predict(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model.nc or posterior.nc.")],
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A table or a folder, with the model's columns."),
    ],
    out: options.Out,
    exclude: inputs.Exclude = None,
    probes: inputs.Probes = None,
    drop: inputs.Drop = None,
    max_detection_p: inputs.MaxDetectionP = None,
    header: inputs.Header = None,
    separator: inputs.Separator = None,
    decimal: inputs.Decimal = None,
    encoding: inputs.Encoding = None,
    sheet: inputs.Sheet = None,
    scheduler: inputs.Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Assign new rows to the clusters of a saved model."""
    from bayesmix.io.outputs import output_folder

    with (
        output_folder(out, RESULTS, inputs=[model, file], overwrite=overwrite) as folder,
        ExitStack() as stack,
    ):
        import bayesmix as bm
        from bayesmix.cli.datasets import Dataset
        from bayesmix.cli.opening import check_place, open_dataset
        from bayesmix.cli.parquet import holds_parquet
        from bayesmix.data.proportions import look_like_probes
        from bayesmix.estimators.lazy import without_rows
        from bayesmix.io.saving.files import read_metadata

        check_place(file, out, scheduler)
        saved, metadata = bm.load(model), read_metadata(model)
        if adjusted := metadata.get("adjusted_for"):
            raise ValueError(
                f"{model.name} was fitted to values adjusted for {adjusted}, unlike {file.name}. "
                "Cluster the old and new samples together."
            )
        fit = saved.fit if hasattr(saved, "trace") else saved
        if not hasattr(fit, "predict"):
            raise ValueError(
                f"{model.name} is a hierarchy, which places only the rows that it was built on. "
                "Fit a mixture to classify new ones."
            )
        wanted = (
            []
            if fit.training_.columns is None
            else list(getattr(fit, "columns_", map(str, fit.training_.columns)))
        )
        form = inputs.form(context)
        is_beta = hasattr(fit, "alpha_") and look_like_probes(wanted)
        plain = not exclude and header is None
        is_methylation = "methylation" in metadata or probes or drop or max_detection_p is not None
        if is_methylation or (is_beta and plain and not holds_parquet(file)):
            if not plain:
                raise ValueError("A methylation file takes neither --exclude nor --header. Use --drop.")
            form |= {"probes": probes, "drop": inputs.names(drop), "max_detection_p": max_detection_p}
            data = _read_probes(file, wanted, metadata, form)
        else:
            kinds = fit.training_.used_kinds or ()
            text = [name for name, kind in zip(wanted, kinds, strict=False) if kind.is_text]
            data = stack.enter_context(
                open_dataset(file, wanted, inputs.names(exclude), None, scheduler, 0, text, **form)
            )
        if not wanted:
            warnings.warn("The model has no column names, so columns are matched by position.", stacklevel=1)
        saved = saved if isinstance(data, Dataset) else without_rows(saved)
        counts = data.write_membership(
            partial(_classified, saved, fit.training_.columns, wanted), folder
        ).counts
        report = f"{data.describe(data.features.columns)}\n\n{_summary(model, counts)}\n"
        (folder / "summary.txt").write_text(report, encoding="utf-8")
    print(f"{report}\nResults are in {out}")


def _read_probes(file: Path, wanted: list[str], metadata: dict[str, str], form: dict[str, Any]) -> Any:
    """Read the model's probes from a file, on the model's scale. Up to half of them may be absent."""
    import bayesmix as bm
    from bayesmix.cli.datasets import Dataset
    from bayesmix.data.probes import site_of, with_probes

    if (scale := metadata.get("methylation")) == inputs.COUNTS:
        inputs.refuse_with_counts(form)
        ratios, reads = bm.read_methylation_counts(file, int(metadata.get("min_coverage", 1)), only=wanted)
        X = bm.with_coverage(with_probes(ratios, wanted, file.name)[wanted], reads.reindex(columns=wanted))
    else:
        X = bm.read_methylation(file, only=[*map(site_of, wanted)] or None, **form)
        X = with_probes(X, wanted, file.name)[wanted] if wanted else X
    X = bm.beta_to_m(X, inputs.M_MARGIN) if scale == inputs.M_VALUES else X
    return Dataset(X, X.iloc[:, :0], None, [])


def _as_fitted(columns: Any, features: Any, wanted: list[str]) -> Any:
    """The features under the fit's own names, with zeros for columns that it left out."""
    if not wanted:
        return features
    named = features.set_axis(wanted, axis="columns").reindex(columns=[*map(str, columns)], fill_value=0)
    return named.set_axis(list(columns), axis="columns")


def _classified(model: Any, columns: Any, wanted: list[str], features: Any) -> Any:
    import pandas as pd

    X = _as_fitted(columns, features, wanted)
    if hasattr(model, "membership_table"):
        return model.membership_table(X)
    return pd.DataFrame({"cluster": model.predict(X), "distance": model.transform(X).min(axis=1)}, X.index)


def _summary(model: Path, counts: Any) -> Any:
    from bayesmix.estimators.summary import Summary

    clusters, facts = counts[["rows"]], {"rows": f"{counts['rows'].sum():,}"}
    if "uncertainty" in counts:
        facts["rows under 90% sure"] = f"{counts['unsure'].sum():,}"
        clusters = clusters.assign(**{"mean uncertainty": (counts["uncertainty"] / counts["rows"]).round(4)})
    return Summary(f"Predicted by {model.name}", facts, {"Clusters": clusters.rename(index={-1: "noise"})})
