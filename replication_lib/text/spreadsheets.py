"""Read a CSV or TSV file, as spreadsheets and people save them."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, TextIO

from ..errors import InputError
from .columns import (
    HEADER_WITHIN_ROWS,
    Columns,
    NoColumnError,
    find_column,
    header_choices,
    matching_columns,
    possible_headers,
    refuse_texts_above,
)
from .records import LONGEST_RECORD, Record, bounded_lines

_SEPARATORS = ",;\t|"
_WIDEST_PADDING = 50  # separators in an empty row; more are a text, such as a model's loop
_FENCE = "```"


class _Layout(NamedTuple):
    separator: str
    header: list[str]
    header_line: int


def spreadsheet_records(file: TextIO, columns: Columns, path: str) -> Iterator[Record]:
    csv.field_size_limit(LONGEST_RECORD)  # the default is shorter than many documents
    headers = sorted(_possible_headers(file, path), key=lambda layout: (layout.header_line, -len(layout.header)))
    if not headers:
        return
    # Under a wrong separator every row looks like a lone cell, so one counts only if all of them agree.
    votes = Counter(layout.header_line for layout in headers)
    agreed = [layout for layout in headers if len(layout.header) > 1 or votes[layout.header_line] == len(_SEPARATORS)]
    named: list[_Layout] = []
    for choice in header_choices(columns):
        named = named or [layout for layout in agreed if any(matching_columns(layout.header, name) for name in choice)]
    if not named:
        tables = (other for other in headers if len(other.header) > 1 and _fits(file, other, path, HEADER_WITHIN_ROWS))
        try:
            find_column(next(tables, headers[0]).header, str(columns[-1]), path)
        except NoColumnError as error:
            raise NoColumnError(f"{error} If those are a title, remove it.") from None
    layout = (named or headers)[0]
    if len(layout.header) == 1:
        # A lone column does not show its separator: take one that splits no row.
        fitting = [other for other in named if _fits(file, other, path)]
        if lower := [other.header_line for other in fitting if len(other.header) > 1]:
            raise InputError(
                f"The header of {path} could be line {layout.header_line} or line {lower[0]}. "
                "Remove the title above the header, or put quotes around each text."
            )
        layout = (fitting or named or headers)[0]
        if named:
            file.seek(0)
            above = islice(bounded_lines(file, path), layout.header_line - 1)
            rows = [[line.strip().strip(_SEPARATORS)] for line in above if not line.startswith(_FENCE)]
            refuse_texts_above(rows, f"Line {layout.header_line} of {path}")
    for record in _records(file, layout, path):
        if layout.separator == "\t" and _swallows_rows(record):
            raise InputError(
                f"{record.where} opens a quote that runs over lines which look like rows, so they could be one text "
                "or several. Save the file as CSV with commas, or as JSONL."
            )
        yield record


def _swallows_rows(record: Record) -> bool:
    """In a TSV written without quoting, a text's opening quote reaches to the next closing one."""
    if any("\n" in cell and '"' in cell for cell in record.values):  # written as "", by a program that quotes
        return False
    lines = "\t".join(record.values).split("\n")
    return len(lines) > 1 < len(record.names) and all(line.count("\t") == len(record.names) - 1 for line in lines)


def _possible_headers(file: TextIO, path: str) -> Iterator[_Layout]:
    for separator in _SEPARATORS:
        file.seek(0)
        reader = csv.reader(bounded_lines(file, path), delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):  # under the right separator, it is met again and explained
            yield from (_Layout(separator, row, reader.line_num) for _, row in possible_headers(reader))


def _fits(file: TextIO, layout: _Layout, path: str, rows: int | None = None) -> bool:
    with suppress(InputError):
        return sum(1 for _ in islice(_records(file, layout, path), rows)) > 0
    return False


def _records(file: TextIO, layout: _Layout, path: str) -> Iterator[Record]:
    file.seek(0)
    lines = bounded_lines(file, path)
    above = list(islice(lines, layout.header_line))
    # Exports that were joined each bring their header, behind a byte-order mark.
    lines = (above[-1] if line == "\ufeff" + above[-1] else line for line in lines)
    # A table pasted from a chat keeps its Markdown fence.
    skipped = [layout.header, *([[_FENCE]] if any(line.startswith(_FENCE) for line in above) else [])]
    # Spaces after separators are layout only if the header has them too; otherwise they are text.
    spaced = all(cell.startswith(" ") for cell in above[-1].split(layout.separator)[1:] or [""])
    reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=spaced, strict=True)
    width = len(layout.header)
    # Spreadsheets pad rows with empty cells, and not always evenly.
    named_width = max(index for index, name in enumerate(layout.header) if name.strip()) + 1
    line = layout.header_line + 1
    try:
        for row in reader:
            cells = "".join(row)
            is_empty = not cells.strip(
                _SEPARATORS + " " if width == 1 and len(cells) + len(row) < _WIDEST_PADDING else None
            )
            if (not is_empty or (width == 1 and len(row) >= _WIDEST_PADDING)) and row not in skipped:
                overflows = len(row) > 1 if width == 1 else "".join(row[named_width:]).strip()
                if overflows or len(row) < named_width:
                    raise InputError(
                        f"Line {line} of {path} does not fit the header (cells: {len(row)}, columns: {named_width}). "
                        "Quote any text that holds a separator or a line break, and remove notes below the table."
                    )
                yield Record(layout.header[:named_width], row[:named_width], f"Line {line} of {path}", line)
            line = layout.header_line + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"Line {line} of {path} starts a cell of over {LONGEST_RECORD:,} characters, the limit. "
                "Split it, or close its quote."
            ) from error
        raise InputError(
            f'Line {line} of {path} has a stray quote ({error}). Close it, and write "" for a quote in a text.'
        ) from error
