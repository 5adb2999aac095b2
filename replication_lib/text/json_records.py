"""Read JSON Lines, and the shapes in which people save a table as JSON."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from ..errors import InputError
from .columns import Columns
from .records import STREAM_PIECE, Record, bounded_lines, nested_record

LARGEST_JSON = 250_000_000  # characters: unlike JSON Lines, it is parsed whole

# A number stays as it was written, and NaN is how pandas users write a missing value.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None if name == "NaN" else name)
_NOT_SPACE = re.compile(r"[^\s\ufeff]")  # files that were joined keep their byte-order marks
_SERVER_EVENT = re.compile(r"(data|event):")
_RESPONSE_KEYS = {"text", "content", "message", "choices", "candidates", "output", "body"}

# Whether a list of objects holds a file's rows: (its key, the list, the columns, the wrapper's own such column)
AreRows = Callable[[str, list[Any], Columns, str | None], bool]


def have_a_column(key: str, rows: list[Any], columns: Columns, name: str | None) -> bool:
    return bool(nested_record(rows[0], "").first_of(columns))


def json_line_records(file: TextIO, columns: Columns, path: str) -> Iterator[Record]:
    for number, line in enumerate(bounded_lines(file, path), start=1):
        if start := _NOT_SPACE.search(line):
            where = f"Line {number} of {path}"
            try:
                fields = DECODER.decode(line[start.start() :])
            except json.JSONDecodeError as error:
                if _SERVER_EVENT.match(line):
                    raise InputError(f"{where} {STREAM_PIECE}") from error
                raise InputError(f"{where} is not JSON ({error.msg}). Write one object a line.") from error
            if not isinstance(fields, dict):
                raise InputError(f'{where} is not a JSON object. Write each line as {{"{columns[-1]}": "..."}}.')
            yield nested_record(fields, where, number)


def json_records(
    file: TextIO,
    columns: Columns,
    path: str,
    are_rows: AreRows = have_a_column,
    is_row: Callable[[Any], bool] = lambda value: False,
) -> Iterator[Record]:
    text = file.read(LARGEST_JSON + 1)
    if len(text) > LARGEST_JSON:
        raise InputError(f"{path} has over {LARGEST_JSON:,} characters, the limit for JSON. Save it as .jsonl.")
    rows = (
        row for value in _values(text, path) for row in ([value] if is_row(value) else _rows(value, columns, are_rows))
    )
    for number, row in enumerate(rows, start=1):
        where = f"Item {number} of {path}"
        if not isinstance(row, dict | str | None):
            raise InputError(f'{where} is neither a text nor an object. Write it as {{"{columns[-1]}": "..."}}.')
        yield nested_record(row if isinstance(row, dict) else {str(columns[-1]): row}, where)


def _values(text: str, path: str) -> Iterator[Any]:
    """Yield each top-level value: pandas and `datasets` both write JSON Lines under the name .json."""
    end = 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = DECODER.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise InputError(f"Line {error.lineno} of {path} is not JSON ({error.msg}). Export it again.") from error
        yield value


def _rows(value: Any, columns: Columns, are_rows: AreRows) -> list[Any]:
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):  # pandas' orient="split"
        names = list(map(str, value["columns"]))
        return [dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in value["data"]]
    record = nested_record(value, "")
    name = record.first_of(columns)
    if name not in (columns[-1], "messages", "choices") and (rows := _wrapped_rows(value, columns, name, are_rows)):
        return rows
    if name is None:
        return [value]
    cells = record.value(name)
    by_index = isinstance(cells, dict) and _RESPONSE_KEYS.isdisjoint(cells)
    if by_index and all(isinstance(c, dict) and c.keys() == cells.keys() for c in value.values()):
        return [{key: column[row] for key, column in value.items()} for row in cells]  # pandas' default
    by_column = name == columns[-1] or all(isinstance(c, list) for c in value.values())
    if by_column and isinstance(cells, list) and cells and all(isinstance(cell, str | None) for cell in cells):
        lists_by_name = {key: c for key, c in value.items() if isinstance(c, list) and len(c) == len(cells)}
        return [{name: cell} | {key: c[row] for key, c in lists_by_name.items()} for row, cell in enumerate(cells)]
    return [value]


def _wrapped_rows(value: dict[str, Any], columns: Columns, name: str | None, are_rows: AreRows) -> list[Any] | None:
    """Find the rows in {"data": [...]}. The wrapper may have a setting whose `name` is one of the columns."""
    lists = {key: rows for key, rows in value.items() if isinstance(rows, list) and rows and isinstance(rows[0], dict)}
    if name is None and len(lists) == 1:
        return next(iter(lists.values()))
    fitting = [rows for key, rows in lists.items() if key != name and are_rows(key, rows, columns, name)]
    return fitting[0] if len(fitting) == 1 else None
