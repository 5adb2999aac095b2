"""What there is to scan: files, patterns, folders and standard input."""

import glob
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ...errors import InputError, printable
from ...text.columns import Columns, matching_columns
from ...text.files import (
    DOCUMENTS,
    SUFFIXES,
    document_records,
    exists,
    file_records,
    files_in,
    in_natural_order,
    is_about_the_folder,
    kind_of,
    open_text,
    typed_path,
    whole_text,
)
from ...text.json_records import have_a_column, json_records
from ...text.records import Record, bounded_lines
from ..logs.layouts import recognise
from ..logs.messages import is_conversation
from ..logs.names import TABLE, meaning
from .archives import sample_records

STANDARD_INPUT = Path("-")
SUMMARY, TEXTS, RATES, PAGE = OUTPUTS = ("scan.json", "scan-texts.csv", "scan-rates.csv", "scan.html")
_LOGS = (*SUFFIXES, ".eval", ".traj")
FORMATS = tuple(suffix[1:] for suffix in (*_LOGS, ".md"))
# By these a reader knows a header, and tells a record from a wrapper around many.
ANSWER_COLUMNS: Columns = (
    *("choices", "response.choices", "response.body.choices", "messages", "candidates"),
    *("response", "output", "completion", "generation", "generated_text", "output_text", "reply", "resps"),
    *("role", "message.role", "message.content", "gen_ai.output.messages"),
    re.compile(TABLE["columns"]["maybe_answer"], re.IGNORECASE),
    "text",
)
_OUTPUT = re.compile(r"scan(-texts|-rates)?(-[0-9a-f]{8})?\.(json|csv|html)")  # also once it has been set aside
_RUN_TABLE = Path("tables", "loops.parquet")
_COMPRESSIONS = {b"\x1f\x8b": ".gz", b"\x28\xb5\x2f\xfd": ".zst"}
_BINARY_KINDS = {b"PAR1": ".parquet", b"PK\x03\x04": ".xlsx"}


class Source(NamedTuple):
    name: str
    records: Callable[[Columns], Iterator[Record]]
    by_line: bool = False
    is_documents: bool = False  # each record is a file, and names itself
    may_be_other: bool = False  # it lay in a folder, and need not be a log


def sources(paths: Sequence[Path], encoding: str, file_format: str | None = None) -> list[Source]:
    if file_format not in (None, *FORMATS):
        raise InputError(f'There is no format "{file_format}". Choose from {", ".join(FORMATS)}.')
    kind = file_format and f".{file_format}"
    found: dict[str, Source] = {}  # a file that is named twice is read once
    for path in (match for typed in paths for match in _matches(typed)):
        if path == STANDARD_INPUT or not (path.is_dir() or path.is_file()):
            name = "standard input" if path == STANDARD_INPUT else str(path)
            found.setdefault(name, Source(name, partial(_piped_records, path, kind, name, encoding), kind == ".txt"))
        else:
            for place, source in _folder(path, encoding) if path.is_dir() else [(path, _file(path, kind, encoding))]:
                found.setdefault(os.path.realpath(place), source)
    return list(found.values())


def title_of(paths: Sequence[Path]) -> str:
    first = "stdin" if paths[0] == STANDARD_INPUT else Path(os.path.realpath(typed_path(paths[0]))).name
    return printable(first) + (f" and {len(paths) - 1} more" if paths[1:] else "")


def _matches(typed: Path) -> list[Path]:
    path = typed_path(typed)
    if path == STANDARD_INPUT or exists(path):
        return [path]
    with suppress(OSError, ValueError):  # Windows, and a call from Python, leave a pattern for us to expand
        if matches := [Path(name) for name in glob.glob(str(path), recursive=True)]:  # noqa: PTH207
            return in_natural_order(filter(exists, matches))
    raise InputError(f'"{str(path)[:300]}" does not exist. Give files, a folder, or - for standard input.')


def _file(path: Path, kind: str | None, encoding: str) -> Source:
    kind = kind or kind_of(path)
    if kind[1:] not in FORMATS:
        raise InputError(
            f"{path} is not a kind of file that can be read. Save it as {', '.join(_LOGS)}, "
            "or say which it is with --format."
        )
    return Source(str(path), partial(_records, path, kind, str(path), encoding), by_line=kind == ".txt")


def _records(path: Path, kind: str, name: str, encoding: str, columns: Columns) -> Iterator[Record]:
    if kind == ".md":
        yield Record([str(columns[-1])], [whole_text(path, encoding, name)], name)
    elif kind == ".eval":
        yield from sample_records(path, name)
    elif kind in (".json", ".traj"):
        with open_text(path, encoding, name) as file:
            yield from json_records(file, columns, name, _are_records, partial(_is_one_record, columns))
    else:
        yield from file_records(path, kind, name, columns, encoding, nested=True)


def _is_one_record(columns: Columns, value: Any) -> bool:
    """A record in a known layout is not taken apart, unless the user has named a column."""
    layout = recognise(value) if isinstance(value, dict) and columns is ANSWER_COLUMNS else None
    return layout is not None and "records" not in layout


def _are_records(key: str, rows: list[Any], columns: Columns, name: str | None) -> bool:
    """Whether this list in a JSON file holds the log's records, and is not one record's turns or choices."""
    if meaning("columns", key) not in (None, "envelope") or is_conversation(rows):
        return False
    has_known_field = any(meaning("columns", inner) for inner in rows[0])
    return have_a_column(key, rows, columns, name) or (name is None and has_known_field)


def _folder(folder: Path, encoding: str) -> Iterator[tuple[Path, Source]]:
    if (folder / "manifest.json").is_file() and (folder / _RUN_TABLE).is_file():  # its shards hold the same texts
        yield folder / _RUN_TABLE, _file(folder / _RUN_TABLE, None, encoding)
        return
    names = [name for name in files_in(folder) if not _OUTPUT.fullmatch(name.name)]
    documents = [name for name in names if kind_of(name) in DOCUMENTS]
    logs = [name for name in names if kind_of(name) in _LOGS and kind_of(name) not in DOCUMENTS]
    if logs and all(map(is_about_the_folder, documents)):
        documents = []
    if not (documents or logs):
        raise InputError(f'"{folder}" is a folder with no {", ".join(_LOGS)} or .md files. Name a file in it.')

    def read_documents(columns: Columns) -> Iterator[Record]:
        return document_records(folder, documents, str(columns[-1]), encoding)

    if documents:
        yield folder, Source(str(folder), read_documents, is_documents=True)
    read = {*documents, *logs}
    for name in names:
        if name not in read:  # it gives no records, and so is named among the files left out
            yield folder / name, Source(str(folder / name), lambda _: iter(()), may_be_other=True)
    for name in logs:
        yield folder / name, _file(folder / name, None, encoding)._replace(may_be_other=True)


def _piped_records(path: Path, kind: str | None, name: str, encoding: str, columns: Columns) -> Iterator[Record]:
    """The readers go back to the start, which a pipe cannot, so it is copied to a file."""
    if path == STANDARD_INPUT and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("Nothing is piped to standard input. Pipe a log to the command, or name a file.")
    with tempfile.TemporaryDirectory() as folder:
        try:
            if path == STANDARD_INPUT:
                copy = _copy(sys.stdin.buffer, Path(folder))
            else:
                with path.open("rb") as pipe:
                    copy = _copy(pipe, Path(folder))
        except OSError as error:
            raise InputError(f"{name} cannot be copied to {folder} ({error.strerror}). Name a file instead.") from error
        kind = kind or kind_of(copy) or _text_kind(copy, name, encoding, columns)
        yield from _records(copy, kind, name, encoding, columns)


def _copy(pipe: BinaryIO, folder: Path) -> Path:
    start = pipe.read(4)
    suffix = next((suffix for mark, suffix in (_COMPRESSIONS | _BINARY_KINDS).items() if start.startswith(mark)), "")
    with (folder / f"input{suffix}").open("wb") as file:
        file.write(start)
        shutil.copyfileobj(pipe, file)
    return folder / f"input{suffix}"


def _text_kind(path: Path, name: str, encoding: str, columns: Columns) -> str:
    with open_text(path, encoding, name) as file:
        lines = filter(None, map(str.strip, bounded_lines(file, name)))
        first, second = next(lines, ""), next(lines, "")
    if first.startswith(("data:", "event:")) or (first[:1] == second[:1] == "{"):
        return ".jsonl"
    if not first or first.startswith(("{", "[")):
        return ".json"
    header = [cell.strip('" ') for cell in re.split(r"[,;\t|]", first)]
    if any(matching_columns(header, column) for column in columns):
        return ".csv"
    raise InputError(
        f"{name} is neither JSON nor a table with a known column. "
        "Give --format txt for a text a line, --format md for one text, or --column for a table."
    )
