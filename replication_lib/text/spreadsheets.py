"""Read the text column of a CSV or TSV file, as spreadsheets and people save them."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from ..errors import InputError
from .columns import find_column, matching_columns

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 20


class _Layout(NamedTuple):
    separator: str
    header: list[str]
    header_line: int


def spreadsheet_documents(file: TextIO, column: str, path: Path) -> Iterator[str]:
    csv.field_size_limit(2**31 - 1)  # the default is shorter than many documents
    layouts = _layouts(file, column)
    if not layouts:
        return
    if len(layouts[0].header) == 1:
        # A lone column does not show its separator: take one that splits no row.
        layouts = [layout for layout in layouts if _fits(file, layout, column, path)] or layouts
    yield from _documents(file, layouts[0], column, path)


def _layouts(file: TextIO, column: str) -> list[_Layout]:
    """List the rows that could be the header, under each separator, the widest first."""
    rows = []
    for separator in _SEPARATORS:
        file.seek(0)
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        filled = (row for row in reader if "".join(row).strip())
        rows += [_Layout(separator, row, reader.line_num) for row in islice(filled, _HEADER_WITHIN_ROWS)]
    named = [layout for layout in rows if matching_columns(layout.header, column)]
    # With no such row, the first one goes on to be quoted in the error.
    candidates = named or [layout for layout in rows if layout.header_line == rows[0].header_line]
    widest = max((len(layout.header) for layout in candidates), default=0)
    firsts: dict[str, _Layout] = {}
    for layout in candidates:
        if len(layout.header) == widest:
            firsts.setdefault(layout.separator, layout)
    return list(firsts.values())


def _fits(file: TextIO, layout: _Layout, column: str, path: Path) -> bool:
    with suppress(InputError):
        for _ in _documents(file, layout, column, path):
            pass
        return True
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
                overflows = len(row) > 1 if width == 1 else "".join(row[width:]).strip()
                if overflows or len(row) < named_width:
                    raise InputError(
                        f"Line {line} of {path} has {len(row)} cells, and the header has {width}. Put quotes "
                        "around a text that holds a separator or a line break, and remove notes below the table."
                    )
                yield row[place]
            line = layout.header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'Line {line} of {path} has a stray quote ({error}). Close it, and write "" for a quote in a text.'
        ) from error
