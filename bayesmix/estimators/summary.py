"""A report that reads as text in a terminal and as tables in Jupyter."""

import html
import textwrap
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from bayesmix.estimators.training import Training

_MOST_ROWS = 40
_MOST_COLUMNS = 14


def format_number(value: float) -> str:
    """Four significant digits, and more where a large number's decimals matter to a comparison."""
    return f"{value:.2f}" if 100 <= abs(value) < 1e15 else f"{value:.4g}"


def percent(share: float) -> str:
    """A probability, without rounding it to certainty."""
    return "over 99%" if share > 0.99 else "under 1%" if share < 0.01 else f"{share:.0%}"


def missing_cells(n_missing: int, n_cells: int) -> dict[str, str]:
    """The fact that counts missing cells, or none if the data were complete."""
    return {"missing cells": f"{n_missing:,} ({100 * n_missing / n_cells:.3g}%)"} if n_missing else {}


def kinds_of_columns(training: "Training") -> dict[str, str]:
    """The facts that list the columns of each kind, or none if no kinds were settled or all are Gaussian."""
    if all(kind.name == "gaussian" for kind in training.kinds or ()):
        return {}
    columns: dict[str, list[str]] = {}
    for name, kind in training.column_kinds("").items():
        columns.setdefault(kind, []).append(str(name))
    return {
        f"{'ignored' if kind == 'ignore' else kind} columns": ", ".join(names[:8])
        + f" and {len(names) - 8:,} more" * (len(names) > 8)
        for kind, names in columns.items()
    }


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """A title, named facts, named tables (pandas frames) and notes in plain words."""

    title: str
    facts: dict[str, str] = field(default_factory=dict)
    tables: "dict[str, pd.DataFrame]" = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        width = max(map(len, self.facts), default=0)
        parts = [self.title, "\n".join(f"{name:<{width}}  {value}" for name, value in self.facts.items())]
        for name, table in self.tables.items():
            text = table.to_string(float_format=format_number, max_rows=_MOST_ROWS, max_cols=_MOST_COLUMNS)
            parts.append(f"{name}\n{text}")
        parts += [textwrap.fill(f"Note: {note}", 100) for note in self.notes]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        facts = "".join(
            f'<tr><th style="text-align:left">{html.escape(name)}</th>'
            f'<td style="text-align:left">{html.escape(value)}</td></tr>'
            for name, value in self.facts.items()
        )
        parts = [f"<h4>{html.escape(self.title)}</h4>", f"<table>{facts}</table>"]
        for name, table in self.tables.items():
            text = table.to_html(
                float_format=format_number, max_rows=_MOST_ROWS, max_cols=_MOST_COLUMNS, border=0
            )
            parts.append(f"<p><b>{html.escape(name)}</b></p>{text}")
        parts += [f"<p><b>Note:</b> {html.escape(note)}</p>" for note in self.notes]
        # These classes keep MathJax from reading a name's dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
