"""Options for reading a table and choosing its columns."""

import csv
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

# What a saved model's "methylation" metadata says it was fitted to. Exact 0 and 1 have no M-value.
BETA_VALUES, M_VALUES, COUNTS = "beta values", "M-values", "counts"
M_MARGIN = 0.001

TableFile = Annotated[
    Path,
    typer.Argument(
        metavar="FILE", help="CSV, TSV, Excel, .h5ad, Parquet or a folder of Parquet; a row per case."
    ),
]
Weights = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="A column that says how many times each row counts.")
]
SurveyWeights = Annotated[
    bool,
    typer.Option(
        "--survey-weights", help="The weights say whom a row stands for, not how often it was seen."
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option("--columns", metavar="A,B", help="Columns to cluster. [default: detected]"),
]
Kinds = Annotated[
    list[str] | None,
    typer.Option("--kinds", metavar="A=KIND,B=KIND", help="Such as ward=categorical. [default: detected]"),
]
Exclude = Annotated[
    list[str] | None, typer.Option("--exclude", metavar="A,B", help="Columns to carry along as text.")
]
Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Whether a row names the columns. [default: detected]"),
]
Separator = Annotated[
    str | None, typer.Option("--separator", metavar="CHAR", help="What parts the cells. [default: detected]")
]
Decimal = Annotated[
    str | None, typer.Option("--decimal", metavar="CHAR", help="The decimal mark. [default: detected]")
]
Encoding = Annotated[
    str | None, typer.Option("--encoding", metavar="NAME", help="Such as cp1251. [default: detected]")
]
Sheet = Annotated[str | None, typer.Option("--sheet", metavar="NAME", help="The sheet of a workbook.")]
Probes = Annotated[
    Literal["rows", "columns"] | None,
    typer.Option("--probes", case_sensitive=False, help="Where the probes are. [default: from their names]"),
]
Drop = Annotated[
    list[str] | None,
    typer.Option("--drop", metavar="A,B", help="Columns or samples of beta values to leave out."),
]
MaxDetectionP = Annotated[
    float | None,
    typer.Option(metavar="P", min=0, max=1, help="Mask beta values with a greater detection p-value."),
]
Scheduler = Annotated[
    str | None,
    typer.Option(
        "--scheduler", metavar="ADDRESS", help="A Dask cluster to read a folder. [default: threads]"
    ),
]


def form(context: typer.Context) -> dict[str, Any]:
    """Those of a command's options that say how its file is written, as the readers take them."""
    wanted = "header", "separator", "decimal", "encoding", "sheet"
    return {name: value for name, value in context.params.items() if name in wanted and value is not None}


def refuse_with_counts(given: dict[str, Any]) -> None:
    """Refuse any of these options that is set, since files of reads have no use for it."""
    for name, value in given.items():
        if value or type(value) is float:
            raise ValueError(f"--{name.replace('_', '-')} does not apply to counts of reads. Leave it out.")


def names(given: list[str] | None) -> list[str]:
    """The names in a repeatable option of comma-separated ones. Double quotes keep a comma in a name."""
    rows = csv.reader(given or [], skipinitialspace=True)
    return list(dict.fromkeys(name.strip() for row in rows for name in row if name.strip()))
