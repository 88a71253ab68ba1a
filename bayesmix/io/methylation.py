"""Read tables of beta values, keeping only the wanted probes."""

import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from bayesmix.io import probe_filters as filters
from bayesmix.io.file_lists import Paths, named_files
from bayesmix.io.probe_blocks import Options, file_blocks, joined_blocks
from bayesmix.io.probe_layout import DROPPED, P_VALUES
from bayesmix.io.sources import in_order
from bayesmix.io.text import Form, reading
from bayesmix.io.totals import SUMMARY_NAME
from bayesmix.runtime.messages import Field, Message
from bayesmix.runtime.notices import warn

_log = logging.getLogger("bayesmix")


def read_methylation(
    path: Paths,
    top: int | None = None,
    exclude: Iterable[str] | None = None,
    max_missing: float | None = None,
    *,
    probes: Literal["rows", "columns"] | None = None,
    only: Iterable[str] | None = None,
    drop: str | Iterable[str] = (),
    max_detection_p: float | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read beta values as a frame of samples × probes.

    Probes may be a table's rows or its columns. Detection p-values, intensities and annotation are
    known by what they hold and are left out, with a warning. A table of methylated and unmethylated
    signals alone gives M / (M + U + 100).

    Parameters
    ----------
    path : path or list of paths
        CSV, TSV or a GEO series matrix, compressed or not; Excel; Parquet; or ``.h5ad``. Several files,
        or a folder of them, are joined by their probes' names. A lone unnamed sample takes its file's name.
    top : int, optional
        Keep this many probes: those of greatest variance, after `exclude` and `max_missing`.
    exclude : list of str, optional
        Probes to leave out. A name without EPICv2's suffix stands for all its replicates.
    max_missing : float, optional
        Drop probes that are missing in a greater share of the samples. The default is 0.2 with
        `top`, since a few cells can have a large variance by chance, and otherwise 1. A probe with
        no value at all is always dropped.
    probes : {"rows", "columns"}, optional
        Where the probes are, for a file whose names do not show it.
    only : list of str, optional
        Exclude all other probes, such as those that a fitted model does not use. Names are read as in
        `exclude`.
    drop : str or list of str, optional
        Columns or samples to leave out, such as a control or a column of means.
    max_detection_p : float, optional
        Make a value missing where its detection p-value is greater than this, such as 0.01.
    separator, decimal, encoding, sheet : str, optional
        As in `read_table`.

    Returns
    -------
    DataFrame of shape (samples, probes)
        Both are in the file's order, with NaN for missing values. ``attrs["probes"]`` counts the probes
        that were ``read``, ``excluded``, too often ``missing``, ``less_variable`` and ``kept``. If any
        were excluded or missing, the "bayesmix" logger says so too.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "beta.csv")
    >>> _ = path.write_text("ID_REF,liver,lung\\ncg00000029,0.1,0.8\\ncg00000108,0.5,0.6\\n")
    >>> bm.read_methylation(path, top=1).to_dict()
    {'cg00000029': {'liver': 0.1, 'lung': 0.8}}
    """
    max_missing = filters.checked_filters(top, max_missing)
    wanted, unwanted = _probe_names("only", only), _probe_names("exclude", exclude) or frozenset()
    dropped = frozenset([drop] if isinstance(drop, str) else map(str, drop))
    options = Options(Form(None, separator, decimal, encoding, sheet), probes, dropped, max_detection_p)
    files = named_files(path)
    (first, name), *others = files.items()
    whole = Path(os.path.commonpath([file.absolute() for file in files])) if others else first

    with ExitStack() as stack:
        source = joined_blocks(files, options, stack) if others else None
        stack.enter_context(reading(whole))
        source = source or file_blocks(first, name, options, stack)
        if unknown := dropped - set(source.left_out.pop(DROPPED, ())):
            raise ValueError(Message(f"It has no column or sample {min(unknown)!r} for ", Field("drop"), "."))
        if not source.samples:
            raise ValueError(Message("No sample is left. Name fewer in ", Field("drop"), "."))
        samples = _checked(pd.Index(source.samples, name="sample"))
        screen = partial(
            filters.screen, samples=source.samples, unwanted=unwanted, wanted=wanted, max_missing=max_missing
        )
        parts, counts = filters.select(
            in_order(partial(screen, task) for task in source.tasks), top, whole.name
        )
        if wanted and counts["excluded"] == counts["read"]:
            raise ValueError(f"It has none of the {len(wanted):,} wanted probes, such as {min(wanted)!r}.")
        if not counts["kept"]:
            raise ValueError(f"No probe is left. {filters.account(counts, max_missing)} Loosen the filters.")
        block = filters.most_variable(parts, top)
        names = _checked(pd.Index(block.probes.to_pandas(), name="probe"))

    for reason, labels in source.left_out.items():
        some = ", ".join(map(repr, labels[:3])) + (", ..." if len(labels) > 3 else "")
        advice = (" They mask no value without ", Field("max_detection_p"), ".") * (reason == P_VALUES)
        warn(Message(f"{whole.name}: left out {len(labels):,} as {reason}: {some}.", *advice))
    if counts["clipped"]:
        cause = "lay slightly outside 0 to 1, as normalising can leave them"
        warn(f"{whole.name}: {counts['clipped']:,} value(s) {cause}, and were set to 0 or 1.")
    if unwanted and not counts["excluded"]:
        example = f"It has {min(unwanted)!r}, and the file has {names[0]!r}."
        warn(f"{whole.name}: exclude names none of the probes. {example}")
    if (unwanted and counts["excluded"]) or counts["missing"]:
        _log.warning("%s: %s", whole.name, filters.account(counts, max_missing))
    frame = pd.DataFrame(block.values, samples, names, copy=False)
    steps = "read", "excluded", "missing", "less_variable", "kept"
    frame.attrs["probes"] = {step: counts[step] for step in steps}
    return frame


def _probe_names(option: str, given: Any) -> frozenset[str] | None:
    if isinstance(given, str | os.PathLike) or getattr(given, "ndim", 1) != 1:
        raise TypeError(f"{option} must be a list of probe names, such as Path(file).read_text().split().")
    return None if given is None else frozenset(str(name).strip() for name in given)


def _checked(names: pd.Index) -> pd.Index:
    if len(names) and SUMMARY_NAME.fullmatch(names[-1]):
        raise ValueError(
            f"Its last {names.name} is {names[-1]!r}, which seems to sum up the others. Remove it."
        )
    if names.has_duplicates:
        repeated = names[names.duplicated()][0]
        raise ValueError(
            f"It has the {names.name} {repeated!r} more than once. Rename or remove the repeats."
        )
    return names
