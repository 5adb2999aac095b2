"""Find the text column by a name as people type it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from ..errors import InputError

# Where the text may be. The last is a plain name: the one to give in an error, or to a text that has none.
Columns = Sequence[str | re.Pattern[str]]
HEADER_WITHIN_ROWS = 50


class NoColumnError(InputError):
    """Nothing in a file or a record is named as its text."""


def matching_columns(names: Sequence[str], column: str | re.Pattern[str]) -> list[int]:
    """Return the places of the exact name or, failing that, of the name in any case and spacing."""
    if not isinstance(column, str):
        return [place for place, name in enumerate(names) if column.fullmatch(name.strip())]
    exact = [place for place, name in enumerate(names) if name == column]
    wanted = column.strip().casefold()
    return exact or [place for place, name in enumerate(names) if name.strip().casefold() == wanted]


def possible_headers(rows: Iterable[list[str]]) -> Iterator[tuple[int, list[str]]]:
    """Yield the early rows that could have only titles above them, which fill fewer cells, or one."""
    widest = 0
    for line, row in enumerate(islice(rows, HEADER_WITHIN_ROWS)):
        if filled(row) > widest or filled(row) == widest == 1:
            widest = filled(row)
            yield line, row


def filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def refuse_texts_above(rows: Sequence[list[str]], header: str) -> None:
    """Above a lone column's header, only one title, set off by an empty row, is surely not part of the column."""
    titles = sum(map(bool, map(filled, rows)))
    if titles > 1 or (titles and filled(rows[-1])):
        raise InputError(
            f"{header} could be the header, below a title, or a text below another header. "
            "Remove the title, or name the real header with --column."
        )


def header_choices(columns: Columns) -> list[Columns]:
    """Return the names to know a header by, the surest first, since a title can be a word such as "Output"."""
    return [columns[-1:], [column for column in columns if isinstance(column, str)], columns]


def find_column(names: Sequence[str], column: str, where: str | Path) -> int:
    places = matching_columns(names, column)
    if len(places) != 1:
        raise column_error(names, column, where, len(places))
    return places[0]


def column_error(names: Iterable[str], column: str, where: str | Path, matches: int = 0) -> InputError:
    if matches:
        return InputError(f'{where} has {matches} columns named "{column}". Rename all but one.')
    return NoColumnError(f'{where} has no column "{column}". It has: {some_names(names)}. Choose one with --column.')


def some_names(names: Iterable[str]) -> str:
    return ", ".join(" ".join(name[:200].split())[:40] for name in islice(names, 20))
