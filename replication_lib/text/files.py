"""Read documents from a local file, with nothing retyped: `null`, `NA` and `007` stay text."""

import codecs
import gzip
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from ..errors import InputError, first_line
from .columns import find_column
from .spreadsheets import spreadsheet_documents


def read_file(path: Path, column: str, encoding: str) -> Iterator[str]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in READERS:
        raise InputError(f"{path} is not a kind of file that can be read. Save it as {', '.join(READERS)}.")
    try:
        yield from READERS[suffix](path, column, encoding)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text. Name its encoding with --encoding, such as cp1252 or utf-16."
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({first_line(error)}). Check that it is whole.") from error


@contextmanager
def _open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        codec = codecs.lookup(encoding).name
    except LookupError as error:
        raise InputError(f'There is no encoding "{encoding}". Try utf-8, cp1252 or utf-16.') from error
    opener: Callable[..., TextIO] = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig" if codec == "utf-8" else codec) as file:
        yield file


def _lines(path: Path, column: str, encoding: str) -> Iterator[str]:
    with _open_text(path, encoding) as file:
        yield from (line.removesuffix("\n") for line in file if line.strip())


def _spreadsheet(path: Path, column: str, encoding: str) -> Iterator[str]:
    with _open_text(path, encoding) as file:
        yield from spreadsheet_documents(file, column, path)


def _json_lines(path: Path, column: str, encoding: str) -> Iterator[str]:
    parse = partial(json.loads, parse_int=str, parse_float=str)  # a number stays as it was written
    with _open_text(path, encoding) as file:
        for number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            where = f"Line {number} of {path}"
            try:
                record = parse(line)
            except json.JSONDecodeError as error:
                raise InputError(f"{where} is not JSON ({error.msg}). Write one object a line.") from error
            if not isinstance(record, dict):
                raise InputError(f'{where} is not a JSON object. Write each line as {{"{column}": "..."}}.')
            text = list(record.values())[find_column(list(record), column, where)]
            if not isinstance(text, str | None):
                raise InputError(f'{where} has no text in "{column}". Choose another column with --column.')
            # An escape can spell half a surrogate pair, which no tokenizer takes.
            yield (text or "").encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _parquet(path: Path, column: str, encoding: str) -> Iterator[str]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            names = file.schema_arrow.names
            name = names[find_column(names, column, path)]
            for batch in file.iter_batches(batch_size=1000, columns=[name]):
                for text in batch.column(0).to_pylist():
                    if not isinstance(text, str | None):
                        raise InputError(f'{path} has no text in "{name}". Choose another with --column.')
                    yield text or ""
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not readable Parquet ({first_line(error)}). Export it again.") from error


READERS = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".csv": _spreadsheet,
    ".tsv": _spreadsheet,
    ".parquet": _parquet,
    ".txt": _lines,
}
