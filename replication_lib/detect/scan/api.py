"""A scan from Python."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError, require_count
from ...text.columns import Columns
from ...text.files import exists
from ...text.records import Record, nested_record
from ..exact import LEAST_BYTES
from .findings import what_was_read
from .scan import Scan
from .sources import Source, sources

_TYPES = {"onset": "Int64", "period": "Int64", "copies": "float64", "end": "Int64", "line": "Int64"}
_TYPES |= {"id": "string", "finish_reason": "string"}


def scan(
    texts_or_path: str | os.PathLike[str] | Iterable[Any],
    *,
    column: str | None = None,
    by: str | Sequence[str] = (),
    exact_only: bool = False,
    min_copies: int = 3,
    min_bytes: int = LEAST_BYTES,
    encoding: str = "utf-8",
    format: str | None = None,
) -> pd.DataFrame:
    """Return the table of `repetition-lab scan`, with a row for each text that is not blank. Nothing is written.

    Give a path or a pattern, a list of paths, a DataFrame, or a list of texts, records or conversations.
    `attrs["read"]` says which fields were read, and what was left out.

    >>> scan(["Fine.", "I am sure. " * 9])[["record", "loops", "kind"]].values.tolist()[1]
    [2, 1, 'exact']
    """
    require_count("min_copies", min_copies)
    require_count("min_bytes", min_bytes)
    names = [by] if isinstance(by, str) else list(by) if isinstance(by, Iterable) else [by]
    if not all(isinstance(name, str) for name in [*names, "" if column is None else column]):
        raise InputError(f"column and by take the names of columns, not {column!r} and {by!r}.")
    settings = Scan(column, list(dict.fromkeys(names)), min_copies, min_bytes, exact_only)
    rows: list[list[Any]] = []
    tally = settings.tally(_sources(texts_or_path, encoding, format), rows.append)
    table = pd.DataFrame(rows, columns=settings.header).astype(_TYPES)
    table.attrs["read"] = " ".join(what_was_read(tally))
    return table


def _sources(given: Any, encoding: str, file_format: str | None) -> list[Source]:
    if isinstance(given, str | os.PathLike):
        try:
            return sources([Path(given if given != "" else " ")], encoding, file_format)
        except InputError as error:
            is_text = isinstance(given, str) and not exists(Path(given)) and len(given.split()) > 1
            raise InputError(f"{error} To scan one text, put it in a list.") if is_text else error from None
    if isinstance(given, pd.DataFrame):
        names = list(map(str, given.columns))
        given = (Record(names, row, "") for row in given.itertuples(index=False, name=None))
    elif isinstance(given, Mapping) or hasattr(given, "model_dump"):
        given = pd.DataFrame(given).to_dict("records") if _is_by_column(given) else [given]
    elif not isinstance(given, Iterable) or isinstance(given, bytes):
        raise InputError(f"scan takes a path, a DataFrame, or a list of texts or records, not {type(given).__name__}.")
    elif not isinstance(given, list | tuple):
        given = list(given)
    if isinstance(given, list | tuple) and given and all(map(_is_path, given)):
        return sources(list(map(Path, given)), encoding, file_format)
    return [Source("The input", lambda columns: _records(given, columns))]


def _is_by_column(given: Any) -> bool:
    values: list[Any] = list(given.values()) if isinstance(given, Mapping) else [None]
    lists = all(isinstance(cells, list) and all(isinstance(cell, str) for cell in cells) for cells in values)
    return lists and len(set(map(len, values))) == 1


def _is_path(item: Any) -> bool:
    """`glob.glob` gives paths as strings."""
    return isinstance(item, os.PathLike) or (isinstance(item, str) and "." in item[1:] and os.path.isfile(item))  # noqa: PTH113


def _records(items: Iterable[Any], columns: Columns) -> Iterator[Record]:
    for number, item in enumerate(items, start=1):
        where = f"Item {number}"
        if isinstance(item, Record):
            yield Record(item.names, list(map(_as_in_json, item.values)), where)
            continue
        value = _as_in_json(item)
        if isinstance(value, list) and all(isinstance(turn, dict) for turn in value):
            value = {"output" if columns[-1] == "text" else str(columns[-1]): value}
        if not isinstance(value, dict | str | None):
            raise InputError(f"{where} is {type(item).__name__}. Give texts, records or conversations, and not ids.")
        yield nested_record(value if isinstance(value, dict) else {str(columns[-1]): value}, where)


def _as_in_json(value: Any) -> Any:
    if isinstance(value, str | bool | int):
        return value
    if hasattr(value, "model_dump"):  # the objects of the vendors' own libraries
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return {str(key): _as_in_json(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(_as_in_json, value.tolist() if isinstance(value, np.ndarray) else value))
    return None if pd.isna(value) is True else value
