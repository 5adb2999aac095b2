"""Read records from a local file or folder, with nothing retyped: `null`, `NA` and `007` stay text."""

import codecs
import gzip
import os
import re
import sys
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ..errors import InputError, first_line, printable
from .columns import Columns, matching_columns
from .json_records import json_line_records, json_records
from .records import LONGEST_RECORD, Record, bounded_lines, nested_record
from .spreadsheets import spreadsheet_records
from .workbooks import workbook_records

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DOCUMENTS = (".txt", ".md")  # in a folder, each is one text
_SYSTEM_FILES = ("thumbs.db", "desktop.ini")
_OPENERS: dict[str, Callable[..., TextIO]] = {".gz": gzip.open, ".zst": zstd.open}


def read_records(path: Path, column: str, encoding: str) -> Iterator[Record]:
    """Stream the records of a corpus."""
    if path.is_dir():
        return _folder(path, column, encoding)
    return file_records(path, kind_of(path), str(path), (column,), encoding, nested=False)


def file_records(path: Path, kind: str, name: str, columns: Columns, encoding: str, nested: bool) -> Iterator[Record]:
    """Read a file as the suffix `kind` says, and call it `name`.

    The text is in one of `columns`; a format with no names uses the last. Other `nested` columns are read if wanted.
    """
    if kind == ".parquet":
        yield from _parquet(path, name, columns, nested)
    elif kind == ".xlsx":
        yield from workbook_records(path, columns, name)
    elif kind in _TEXT_READERS:
        with open_text(path, encoding, name) as file:
            yield from _TEXT_READERS[kind](file, columns, name)
    else:
        raise InputError(f"{name} is not a kind of file that can be read. Save it as {', '.join(SUFFIXES)}.")


def kind_of(path: Path) -> str:
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in _OPENERS else name.suffix


def typed_path(typed: str | os.PathLike[str]) -> Path:
    """Expand `~`, and leave an unknown user's name as it is, where `Path.expanduser` would raise."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111


def exists(path: Path) -> bool:
    """`Path.exists` raises on a name that is too long."""
    return os.path.exists(path)  # noqa: PTH110


@contextmanager
def open_text(path: Path, encoding: str, name: str) -> Iterator[TextIO]:
    try:
        "a".encode(encoding)  # some codecs, such as hex, are not for text
    except (LookupError, ValueError) as error:
        raise InputError(f'There is no text encoding "{encoding}". Try utf-8, cp1252 or utf-16.') from error
    codec = codecs.lookup(encoding).name
    opener = _OPENERS.get(path.suffix.lower(), open)
    try:
        with opener(path, "rt", encoding="utf-8-sig" if codec == "utf-8" else codec) as file:
            if "\0" in file.read(4):  # UTF-16 decodes without complaint as text full of these
                raise UnicodeError
            file.seek(0)
            yield file
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {encoding} text. Name its encoding with --encoding, such as cp1252, utf-16 or utf-16-le."
        ) from error
    except (OSError, EOFError, zlib.error, zstd.ZstdError, RecursionError) as error:
        raise InputError(f"{name} cannot be read ({first_line(error)}). Check that it is whole.") from error


def _lines(file: TextIO, columns: Columns, path: str) -> Iterator[Record]:
    for number, line in enumerate(bounded_lines(file, path), start=1):
        if line.strip():
            yield Record([str(columns[-1])], [line.removesuffix("\n")], f"Line {number} of {path}", number)


def files_in(folder: Path) -> list[Path]:
    """Name the files in and below a folder, in natural order, without hidden ones and those of the system."""
    names = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    shown = [name for name in names if not any(part.startswith((".", "~$")) for part in name.parts)]
    return in_natural_order(name for name in shown if name.name.lower() not in _SYSTEM_FILES)


def is_about_the_folder(name: Path) -> bool:
    return name.name.lower().startswith(("readme", "license"))


def in_natural_order(names: Iterable[Path]) -> list[Path]:
    def as_people_count(name: Path) -> tuple[list[int | str], str]:
        parts = re.split(r"([0-9]+)", name.as_posix().casefold())
        return [int(part) if place % 2 else part for place, part in enumerate(parts)], str(name)

    return sorted(names, key=as_people_count)


def whole_text(path: Path, encoding: str, name: str) -> str:
    with open_text(path, encoding, name) as file:
        text = file.read(LONGEST_RECORD + 1)
    if len(text) > LONGEST_RECORD:
        raise InputError(f"{name} has over {LONGEST_RECORD:,} characters, the limit. Split it.")
    return text.removesuffix("\n")


def document_records(folder: Path, names: Iterable[Path], column: str, encoding: str) -> Iterator[Record]:
    for name in names:
        text = whole_text(folder / name, encoding, str(folder / name))
        yield nested_record(
            {"file": name.as_posix(), "folder": name.parent.as_posix(), column: text}, str(folder / name)
        )


def _folder(folder: Path, column: str, encoding: str) -> Iterator[Record]:
    names = files_in(folder)
    texts = [name for name in names if kind_of(name) in DOCUMENTS]
    others = [name for name in names if kind_of(name) not in DOCUMENTS]
    if not texts:
        raise InputError(f'"{folder}" is a folder with no .txt or .md files. Name a file in it.')
    tables = [name for name in others if kind_of(name) in SUFFIXES]
    if tables and all(map(is_about_the_folder, texts)):
        raise InputError(
            f'In a folder, only .txt and .md files are read, and "{folder}" has none but {texts[0]} and its like. '
            f"Name a file in it, such as {tables[0]}."
        )
    if others:
        message = f"Only .txt and .md files are read from {folder}. Left out: {len(others):,}, such as {min(others)}."
        warnings.warn(printable(message), stacklevel=1)
    yield from document_records(folder, texts, column, encoding)


def _parquet(path: Path, name: str, columns: Columns, nested: bool) -> Iterator[Record]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with path.open("rb") as source, ParquetFile(source, buffer_size=2**20, pre_buffer=False) as file:
            schema = file.schema_arrow
            named = {
                place
                for column in columns
                for place in matching_columns(schema.names, column)
                or matching_columns(schema.names, str(column).split(".")[0])
            }
            is_skipped = _is_bulk if nested else pyarrow.types.is_nested
            wanted = [field.name for place, field in enumerate(schema) if place in named or not is_skipped(field.type)]
            unread = dict.fromkeys(schema.names)  # an error can still list them
            batches = file.iter_batches(batch_size=256, columns=wanted or schema.names[:1])
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), start=1):
                yield nested_record(unread | row, f"Row {number} of {name}")
    except (pyarrow.ArrowException, OSError, OverflowError, UnicodeError) as error:
        raise InputError(f"{name} is not readable Parquet ({first_line(error)}). Export it again.") from error


def _is_bulk(kind: Any) -> bool:
    """Token ids, embeddings and images are slow to convert, and hold no text."""
    from pyarrow import types

    inner = getattr(kind, "value_type", None)
    if inner is None or types.is_dictionary(kind):
        return bool(types.is_binary(kind) or types.is_large_binary(kind))
    return bool(types.is_integer(inner) or types.is_floating(inner) or _is_bulk(inner))


_TEXT_READERS = {
    ".jsonl": json_line_records,
    ".ndjson": json_line_records,
    ".json": json_records,
    ".csv": spreadsheet_records,
    ".tsv": spreadsheet_records,
    ".txt": _lines,
}
SUFFIXES = (*_TEXT_READERS, ".parquet", ".xlsx")
