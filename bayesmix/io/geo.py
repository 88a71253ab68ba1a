"""GEO's series matrices: the samples' characteristics, and the table of values below them."""

import csv
import os
import re
from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path

import pandas as pd

from bayesmix.io.cells import MISSING, MISSING_SIGNS
from bayesmix.io.text import reading, text_blocks

_START = re.compile(rb"^\W*!(series|sample)_", re.IGNORECASE | re.MULTILINE)
_BEGIN = re.compile(rb"!series_matrix_table_begin.*\n?", re.IGNORECASE)
_END = re.compile(rb'"?!series_matrix_table_end', re.IGNORECASE)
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

    Parameters
    ----------
    path : str or path
        A ``series_matrix.txt`` file, compressed or not.

    Returns
    -------
    DataFrame
        A row for each sample.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "series_matrix.txt")
    >>> lines = ["!Sample_geo_accession,GSM1,GSM2", "!Sample_characteristics_ch1,age: 31,age: 58"]
    >>> _ = path.write_text("\\n".join([*lines, "!series_matrix_table_begin"]))
    >>> bm.read_geo_samples(path)["age"].to_dict()
    {'GSM1': 31, 'GSM2': 58}
    """
    path = Path(path).expanduser()
    with reading(path):
        fields = _sample_fields(_notes(text_blocks(path))[0].decode())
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


def without_geo_notes(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield only the table of values of a GEO series matrix. Any other text passes unchanged."""
    notes, first = _notes(blocks)
    if not notes:
        yield from chain([first], blocks)
        return
    lines = 0
    for block in chain([first], blocks):
        end = _END.search(block) if b"!" in block else None
        block = block[: end.start()] if end else block
        lines += block.count(b"\n")
        if end and lines < 2:
            raise ValueError("It has no rows of values. GEO keeps this series' in its supplementary files.")
        yield block
        if end:
            return
    raise ValueError("It ends before !series_matrix_table_end, so it is cut short. Download it again.")


def _notes(blocks: Iterator[bytes]) -> tuple[bytes, bytes]:
    """Split off the lines above a series matrix's table, and return them with the rest of their block."""
    notes = [next(blocks)]
    if not _START.search(notes[0][:4096]):
        return b"", notes[0]
    while not (begin := _BEGIN.search(notes[-1])):
        if (block := next(blocks, None)) is None:
            raise ValueError(
                "It ends before !series_matrix_table_begin, so it is cut short. Download it again."
            )
        notes.append(block)
    return b"".join([*notes[:-1], notes[-1][: begin.end()]]), notes[-1][begin.end() :]


def _sample_fields(notes: str) -> list[tuple[str, list[str]]]:
    """Each line's field and cells. A carriage return, which GEO leaves in pasted text, counts as a space."""
    fields = []
    for line in notes.replace("\r", " ").split("\n"):
        if found := _FIELD.match(line):
            cells = next(csv.reader([line], delimiter=found[2], skipinitialspace=True))
            fields.append((found[1].lower(), [cell.strip() for cell in cells[1:]]))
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
