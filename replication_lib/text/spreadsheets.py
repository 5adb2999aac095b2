"""Read the text column of a CSV or TSV file, as spreadsheets and people save them."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from ..errors import InputError
from .columns import find_column, matching_columns

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 50


class _Layout(NamedTuple):
    separator: str
    header: list[str]
    header_line: int


def spreadsheet_documents(file: TextIO, column: str, path: Path) -> Iterator[str]:
    csv.field_size_limit(2**31 - 1)  # the default is shorter than many documents
    headers = sorted(_possible_headers(file), key=lambda layout: (layout.header_line, -len(layout.header)))
    if not headers:
        return
    # Under a wrong separator every row looks like a lone cell, so one counts only if all of them agree.
    votes = Counter(layout.header_line for layout in headers)
    named = [
        layout
        for layout in headers
        if matching_columns(layout.header, column)
        and (len(layout.header) > 1 or votes[layout.header_line] == len(_SEPARATORS))
    ]
    layout = (named or headers)[0]  # a header that lacks the column goes on to be quoted in the error
    if named and len(layout.header) == 1:
        # A lone column does not show its separator: take one that splits no row.
        fitting = [other for other in named if _fits(file, other, column, path)]
        if lower := [other.header_line for other in fitting if len(other.header) > 1]:
            raise InputError(
                f"The header of {path} could be line {layout.header_line} or line {lower[0]}. "
                "Remove the title above the header, or put quotes around each text."
            )
        layout = (fitting or named)[0]
    yield from _documents(file, layout, column, path)


def _possible_headers(file: TextIO) -> Iterator[_Layout]:
    """Yield the early rows, under each separator, that could have only titles above them."""
    for separator in _SEPARATORS:
        file.seek(0)
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        widest = 0
        for row in islice(reader, _HEADER_WITHIN_ROWS):
            filled = sum(bool(cell.strip()) for cell in row)
            if filled > widest or filled == widest == 1:
                widest = filled
                yield _Layout(separator, row, reader.line_num)


def _fits(file: TextIO, layout: _Layout, column: str, path: Path) -> bool:
    with suppress(InputError):
        return sum(1 for _ in _documents(file, layout, column, path)) > 0
    return False


def _documents(file: TextIO, layout: _Layout, column: str, path: Path) -> Iterator[str]:
    place = find_column(layout.header, column, path)
    file.seek(0)
    above = list(islice(file, layout.header_line))
    # Spaces after separators are layout only if the header has them too; otherwise they are text.
    spaced = all(cell.startswith(" ") for cell in above[-1].split(layout.separator)[1:] or [""])
    reader = csv.reader(file, delimiter=layout.separator, skipinitialspace=spaced, strict=True)
    width = len(layout.header)
    # Spreadsheets pad rows with empty cells, and not always evenly.
    named_width = max(index for index, name in enumerate(layout.header) if name.strip()) + 1
    line = layout.header_line + 1
    try:
        for row in reader:
            if "".join(row).strip(_SEPARATORS + " " if width == 1 else None) and row != layout.header:
                overflows = len(row) > 1 if width == 1 else "".join(row[named_width:]).strip()
                if overflows or len(row) < named_width:
                    raise InputError(
                        f"Line {line} of {path} does not fit the header (cells: {len(row)}, columns: {named_width}). "
                        "Quote any text that holds a separator or a line break, and remove notes below the table."
                    )
                yield row[place]
            line = layout.header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'Line {line} of {path} has a stray quote ({error}). Close it, and write "" for a quote in a text.'
        ) from error
