"""Read an Excel workbook: every visible sheet that has the column."""

import warnings
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from ..errors import InputError, first_line
from .columns import (
    HEADER_WITHIN_ROWS,
    Columns,
    column_error,
    filled,
    header_choices,
    matching_columns,
    possible_headers,
    refuse_texts_above,
)
from .records import Record

LARGEST_WORKBOOK = 250_000_000  # bytes, unpacked: its texts are held whole


def workbook_records(path: Path, columns: Columns, name: str) -> Iterator[Record]:
    names: list[str] = []
    found = False
    for sheet, rows in _sheets(path, name):
        early = list(islice(rows, HEADER_WITHIN_ROWS))
        line = _header_line(early, columns)
        if line is None:
            names += filter(None, max(early, key=filled, default=[]))
            continue
        header, found = early[line], True
        if filled(header) == 1:
            refuse_texts_above(early[:line], f'Row {line + 1} of sheet "{sheet}" in {name}')
        own_name = [] if matching_columns(header, "sheet") else [sheet]
        for number, row in enumerate(chain(early[line + 1 :], rows), start=line + 2):
            if any(row) and row != header:
                cells = (row + [""] * len(header))[: len(header)]
                where = f'Row {number} of sheet "{sheet}" in {name}'
                yield Record(header + ["sheet"] * len(own_name), cells + own_name, where, number)
    if not found:
        raise column_error(names, str(columns[-1]), name)


def _header_line(rows: list[list[str]], columns: Columns) -> int | None:
    possible = [line for line, _ in possible_headers(rows)]
    for choice in header_choices(columns):
        if named := [line for line in possible if any(matching_columns(rows[line], column) for column in choice)]:
            return next((line for line in named if filled(rows[line]) > 1), named[0])
    return None


def _sheets(path: Path, name: str) -> Iterator[tuple[str, Iterator[list[str]]]]:
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    def unreadable(error: Exception) -> InputError:
        return InputError(f"{name} is not a readable workbook ({first_line(error)}). Save it again, or as CSV.")

    def rows(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # some programs store a wrong size, which would cut the sheet short
        try:
            for row in sheet.iter_rows(values_only=True):
                yield ["" if cell is None else unescape(str(cell)).replace("\r\n", "\n") for cell in row]
        except Exception as error:  # the archive, the XML and each kind of cell fail in their own way
            raise unreadable(error) from error

    try:
        with path.open("rb") as file:
            if sum(member.file_size for member in ZipFile(file).infolist()) > LARGEST_WORKBOOK:
                raise InputError(f"{name} unpacks to over {LARGEST_WORKBOOK:,} bytes, the limit. Save it as CSV.")
            with warnings.catch_warnings(action="ignore"):  # about styles and charts
                workbook = load_workbook(file, read_only=True, data_only=True)
            yield from ((sheet.title, rows(sheet)) for sheet in workbook.worksheets if sheet.sheet_state == "visible")
    except InputError:
        raise
    except Exception as error:
        raise unreadable(error) from error
