"""A row of a user's file, whatever the file's format."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TextIO

from ..errors import InputError
from .columns import Columns, column_error, matching_columns

LONGEST_RECORD = 100_000_000  # characters
STREAM_PIECE = (
    "is a piece of a streamed response, and a loop shows only in the whole. "
    "Join each response's pieces into one record, or log with streaming off."
)


class Record(NamedTuple):
    """A column's name may reach into inner objects, with dots.

    >>> nested_record({"usage": {"model": "a"}}, "").value("Usage.Model")
    'a'
    """

    names: Sequence[str]
    values: Sequence[Any]
    where: str  # such as "Line 3 of texts.csv"
    line: int | None = None  # where it starts, in a file that has lines or numbered rows

    def has(self, column: str) -> bool:
        return bool(self._matches(column))

    def value(self, column: str) -> Any:
        matches = self._matches(column)
        if len(matches) != 1:
            raise column_error(self.dotted_names(), column, self.where, len(matches))
        return matches[0]

    def text(self, column: str) -> str:
        value = self.value(column)
        if not isinstance(value, str | None):
            raise InputError(f'{self.where} has no text in "{column}". Choose another column with --column.')
        return well_formed(value or "")

    def first_of(self, columns: Columns) -> str | None:
        """Return the name of the first of these that the record has."""
        for column in columns:
            if isinstance(column, str) and self.has(column):
                return column
            if places := matching_columns(self.names, column):
                return self.names[places[0]]
        return None

    def dotted_names(self) -> Iterator[str]:
        """Yield every field's name, the outer ones first. Long ones are cut short."""
        waiting = deque(zip(self.names, self.values, strict=True))
        while waiting:
            name, value = waiting.popleft()
            yield name
            if isinstance(value, dict):
                waiting.extend((f"{name[:40]}.{inner}", value[inner]) for inner in value)

    def _matches(self, column: str) -> list[Any]:
        if self.names.count(column) == 1:
            return [self.values[self.names.index(column)]]
        fields = list(zip(self.names, self.values, strict=True))
        return _reach(fields, column, str) or _reach(fields, _loosely(column), _loosely)


def _reach(fields: Iterable[tuple[str, Any]], column: str, spelling: Callable[[str], str]) -> list[Any]:
    here, deeper = [], []
    for name, value in fields:
        spelt = spelling(name)
        if spelt == column:
            here.append(value)
        elif isinstance(value, dict) and column.startswith(spelt + "."):
            deeper += _reach(value.items(), column[len(spelt) + 1 :], spelling)
    return here or deeper


def _loosely(name: str) -> str:
    return name.strip().casefold()


def nested_record(fields: dict[str, Any], where: str, line: int | None = None) -> Record:
    return Record(list(fields), list(fields.values()), where, line)


def well_formed(text: str) -> str:
    """A JSON escape can spell half a surrogate pair, which cannot be encoded or tokenized."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def bounded_lines(file: TextIO, path: str) -> Iterator[str]:
    """Yield the lines, without ever holding more of one than the limit."""
    while line := file.readline(LONGEST_RECORD + 1):
        if len(line) > LONGEST_RECORD:
            raise InputError(f"{path} has a line of over {LONGEST_RECORD:,} characters, the limit. Split it.")
        yield line
