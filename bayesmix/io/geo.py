"""Read the samples' characteristics from a GEO series matrix."""

import csv
import os
import re
from itertools import chain, count
from pathlib import Path
from typing import TextIO

import pandas as pd

from bayesmix.io.cells import MISSING, MISSING_SIGNS
from bayesmix.io.unpacking import open_text, reading

_DESCRIPTIONS = {"title": "title", "source_name_ch1": "source_name", "description": "description"}
_FIELD = re.compile(r'\s*"?!sample_([\w/]+) *"? *([\t,;])', re.IGNORECASE)
# A colon inside brackets belongs to the key, as in "sex (1: male): 1".
_PAIR = re.compile(r"((?:\([^)]*\)|[^:])+?)\s*:(?!//)\s*(.*)", re.DOTALL)
# "None" is not among these, since it is a real answer to "treatment".
_BLANK = ("", "na", "n/a", "nan", "null", "--")
_NO_NUMBER = (*MISSING, *MISSING_SIGNS, "unknown", "not available", "nd")


def read_geo_samples(path: str | os.PathLike[str]) -> pd.DataFrame:
    """The samples of a GEO series matrix, indexed by accession as `read_methylation` indexes them.

    The columns are ``title``, ``source_name``, ``description`` and one for each characteristic.
    Characteristics are found by their keys, since GEO's rows mix them when samples have different
    ones. A column that holds only numbers is numeric. The table of values is not read.
    """
    path = Path(path).expanduser()
    with reading(path), open_text(path) as stream:
        fields = _sample_fields(stream)
        accessions = next((cells for field, cells in fields if field == "geo_accession"), None)
        if accessions is None:
            raise ValueError("It has no !Sample_geo_accession line. Use GEO's series_matrix.txt.gz file.")
        while accessions and not accessions[-1]:
            accessions.pop()
        index = pd.Index(accessions, name="sample")
        if index.has_duplicates:
            raise ValueError(f"It has the sample {index[index.duplicated()][0]!r} twice. Remove one.")
        for field, cells in fields:
            if len(cells) < len(index) or any(cells[len(index) :]):
                raise ValueError(
                    f"!Sample_{field} has {len(cells)} cells for {len(index)} samples. Download it again."
                )

    samples: list[dict[str, str]] = [{} for _ in index]
    spellings: dict[str, str] = {}
    for field, cells in fields:
        for sample, cell in zip(samples, cells, strict=False):
            for key, value in _entries(field, cell):
                key = spellings.setdefault(key.casefold(), key)
                repeats = chain([key], (f"{key} {n}" for n in count(2)))
                sample[next(name for name in repeats if name not in sample)] = value
    frame = pd.DataFrame(samples, index, dtype=object)
    return pd.DataFrame({name: _typed(column) for name, column in frame.items()}, index)


def _sample_fields(stream: TextIO) -> list[tuple[str, list[str]]]:
    fields = []
    for line in stream:
        if found := _FIELD.match(line):
            cells = next(csv.reader([line], delimiter=found[2], skipinitialspace=True))
            fields.append((found[1].lower(), [cell.strip() for cell in cells[1:]]))
        elif "!series_matrix_table_begin" in line[:40].lower():
            return fields
    if fields:
        raise ValueError("It ends before !series_matrix_table_begin, so it is cut short. Download it again.")
    return fields


def _entries(field: str, cell: str) -> list[tuple[str, str]]:
    """The keys and values in one cell."""
    if cell and field in _DESCRIPTIONS:
        return [(_DESCRIPTIONS[field], cell)]
    if not cell or not field.startswith("characteristics"):
        return []
    channel = " ch2" if field.endswith("ch2") else ""
    # Older series put several pairs in one cell.
    for pieces in (cell.rstrip(";").split(";"), [cell]):
        pairs = [found for piece in pieces if (found := _PAIR.fullmatch(piece.strip()))]
        if len(pairs) == len(pieces):
            return [(pair[1] + channel, pair[2]) for pair in pairs]
    return [("characteristics" + channel, cell)]


def _typed(column: pd.Series) -> pd.Series:
    text = column.astype("string")
    text = text.mask(text.str.lower().isin(_BLANK))
    known = text.mask(text.str.lower().isin(_NO_NUMBER)).dropna()
    # Leading zeros mark a code, and so do more digits than a float can hold.
    if len(known) and known.str.fullmatch(r"[+-]?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][+-]\d+)?").all():
        return pd.to_numeric(known.astype(object)).reindex(column.index)
    return column.where(text.notna()).infer_objects()
