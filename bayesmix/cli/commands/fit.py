"""``bayesmix fit``."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from bayesmix.cli import inputs, options

PLOTS = ("criteria", "column_profiles", "classification", "uncertainty", "density")
POSTERIOR_PLOTS = ("certainty", "membership_intervals", "ellipses", "co_clustering", "predictive_check")
RESULTS = (
    *("summary.txt", "membership.csv", "membership.parquet", "selection.csv", "model.nc"),
    *("posterior_membership.csv", "estimates.csv", "posterior.nc"),
    *(f"{plot}.png" for plot in PLOTS + POSTERIOR_PLOTS),
)


def fit(
    context: typer.Context,
    file: inputs.TableFile,
    out: options.Out,
    columns: inputs.Columns = None,
    exclude: inputs.Exclude = None,
    weights: inputs.Weights = None,
    survey_weights: inputs.SurveyWeights = False,
    distribution: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="auto takes text too. Or gaussian, student, beta, ordinal, count. [default: gaussian]",
        ),
    ] = None,
    kinds: inputs.Kinds = None,
    family: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Such as VVV, EII,VII or diag. [default: all]")
    ] = None,
    components: Annotated[
        str, typer.Option("--components", "-k", metavar="K", help="3, 1-9 or 2,4.")
    ] = "1-9",
    criterion: Annotated[str, typer.Option(metavar="NAME", help="bic, icl or aic.")] = "bic",
    prior: Annotated[
        str | None, typer.Option(metavar="NAME", help="auto or fraley-raftery, for the posterior mode.")
    ] = None,
    algorithm: Annotated[str, typer.Option(metavar="NAME", help="em, or cem for hard assignments.")] = "em",
    equal_weights: Annotated[
        bool, typer.Option("--equal-weights", help="Hold the mixing weights equal.")
    ] = False,
    noise: Annotated[bool, typer.Option("--noise", help="Add a uniform component for outliers.")] = False,
    posterior: Annotated[
        bool, typer.Option("--posterior", help="Sample the best model's posterior, and set EM against it.")
    ] = False,
    draws: Annotated[
        int | None, typer.Option(metavar="N", min=25, help="Draws in each of the 4 chains. [default: 1000]")
    ] = None,
    max_iter: Annotated[int, typer.Option(min=1, help="The most passes over the data for one fit.")] = 1000,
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
    """Cluster the rows of a table with the best mixture."""
    from bayesmix.io.outputs import output_folder

    with output_folder(out, RESULTS, inputs=[file], overwrite=overwrite) as folder, ExitStack() as stack:
        import bayesmix as bm
        from bayesmix.cli.categories import categories_for, distribution_for
        from bayesmix.cli.datasets import weights_to_fit
        from bayesmix.cli.opening import check_place, open_dataset
        from bayesmix.estimators.lazy import without_rows
        from bayesmix.estimators.mixture import MAX_COMPONENTS
        from bayesmix.io.results import write_csv

        check_place(file, out, scheduler)
        if posterior and file.is_dir():
            raise ValueError("--posterior needs the rows in memory. Give it one file, such as a sample.")
        if draws and not posterior:
            raise ValueError("--draws counts the posterior's draws. Add --posterior.")
        counts, form = options.counts("--components", components, MAX_COMPONENTS), inputs.form(context)
        chosen = inputs.names(columns), inputs.names(exclude), weights, scheduler, seed
        data = stack.enter_context(open_dataset(file, *chosen, categories_for(distribution, kinds), **form))
        wanted = distribution_for(
            data, distribution or ("auto" if kinds or data.categories else "gaussian"), kinds
        )
        model = _estimator(wanted, inputs.names(family), noise).set_params(
            n_components=counts,
            criterion=criterion,
            prior=prior,
            algorithm=algorithm,
            equal_weights=equal_weights,
            max_iter=max_iter,
            random_state=seed,
        )
        if not columns:
            data.warn_of_codes(wanted)
        model.fit(data.features, sample_weight=weights_to_fit(data, survey_weights))

        report = f"{data.describe(model.columns_)}\n\n{options.reworded_summary(model.summary())}\n"
        classify = (without_rows(model) if file.is_dir() else model).membership_table
        _, plotted, counted = data.write_membership(classify, folder)
        write_csv(model.selection_, folder / "selection.csv", index=False)
        bm.save(model, folder / "model.nc")
        if plots:
            _draw(PLOTS, model, folder, X=plotted, sample_weight=counted)
            if len(plotted) < model.n_rows_:
                report += f"\nThe plots show a random sample of {len(plotted):,} rows.\n"
        if posterior:
            sampled = bm.sample_posterior(model, data.features, draws=draws or 1000, random_state=seed)
            report += f"\n{options.reworded_summary(sampled.summary())}\n"
            _write_posterior(sampled, data, folder)
            if plots:
                _draw(POSTERIOR_PLOTS, sampled, folder)
        (folder / "summary.txt").write_text(report, encoding="utf-8")
    print(f"{report}\nResults are in {out}")


def _write_posterior(posterior: Any, data: Any, folder: Path) -> None:
    import pandas as pd

    import bayesmix as bm
    from bayesmix.io.results import write_csv

    against = bm.compare_membership(posterior.fit, posterior).drop(columns="posterior_cluster")
    both = pd.concat([posterior.membership_table(), against], axis="columns")
    data.write_beside(both, folder / "posterior_membership.csv")
    write_csv(posterior.estimates(), folder / "estimates.csv")
    bm.save(posterior, folder / "posterior.nc")


def _estimator(distribution: Any, families: list[str], noise: bool) -> Any:
    import bayesmix as bm

    # These two have estimators of their own, which say more.
    if distribution == "gaussian":
        return bm.GaussianMixture(family=families or None, noise=noise)
    if distribution == "beta" and not (families or noise):
        return bm.BetaMixture()
    return bm.Mixture(distribution=distribution, family=families or None, noise=noise)


def _draw(names: tuple[str, ...], model: Any, folder: Path, **rows: Any) -> None:
    from bayesmix import plots
    from bayesmix.plots.scenes import fit_of
    from bayesmix.plots.style import save
    from bayesmix.plots.views import scale_matrices

    mixed = any(kind.name != "gaussian" for kind in fit_of(model).training_.used_kinds or ())
    for name in names:
        if name == "column_profiles" and not mixed:
            continue
        if name != "ellipses" or scale_matrices(model) is not None:
            plot = plots.criteria(model) if name == "criteria" else getattr(plots, name)(model, **rows)
            save(plot, folder / f"{name}.png")
