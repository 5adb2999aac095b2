"""The one store of finished work. A result is filed under all that determines it, so it never goes stale."""

import hashlib
import io
import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import pyarrow
import pyarrow.parquet

from .errors import InputError, first_line
from .progress import say

_Result = TypeVar("_Result")
_TABLE, _TENSORS = ".parquet", ".safetensors"
_LONE_TENSOR = ""  # its name in a file
EARLIER = "earlier"
LIBRARY_SEAL = Path(__file__).with_name("shipped.txt")


class Store:
    """A result is a table, a tensor or a dict of tensors. With no folder, nothing is kept."""

    def __init__(self, folder: str | Path | None) -> None:
        self.folder = None if folder is None else Path(folder).expanduser()
        if self.folder:  # a bad folder fails before the work
            with explaining_disk_errors(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)

    def file(self, kind: str, key: Any, suffix: str) -> Path:
        """Return the place of a result. `key` is anything that JSON can hold."""
        return (self.folder or Path()) / kind / f"{key_name(key)}{suffix}"

    def read(self, kind: str, key: Any) -> Any:
        """Return a result as it was written, or None if it is missing or damaged."""
        for suffix in (_TABLE, _TENSORS) if self.folder else ():
            with suppress(OSError, ValueError, pyarrow.ArrowException):
                content = self.file(kind, key, suffix).read_bytes()
                return from_bytes(content) if suffix == _TABLE else _tensors_from(content)
        return None

    def write(self, kind: str, key: Any, result: Any) -> None:
        if self.folder and isinstance(result, pd.DataFrame):
            write_whole(self.file(kind, key, _TABLE), to_bytes(result))
        elif self.folder:
            write_whole(self.file(kind, key, _TENSORS), _tensor_bytes(result))

    def forget(self, kind: str, key: Any) -> None:
        for suffix in (_TABLE, _TENSORS):
            self.file(kind, key, suffix).unlink(missing_ok=True)

    def cached(self, kind: str, key: Any, compute: Callable[[], _Result]) -> _Result:
        """Return the stored result, or else compute and store it. Stored tensors come back on the CPU."""
        if (result := self.read(kind, key)) is None:
            self.write(kind, key, result := compute())
        return result


def key_name(key: Any) -> str:
    """A key knows the library's functions only by name, so a library that has been edited gets keys of its own."""
    return digest((json.dumps(key, sort_keys=True) + _library_edit()).encode())


def library_seal() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"), key=Path.as_posix)
    return digest("".join(path.read_text(encoding="utf-8") for path in files).encode())


@cache
def _library_edit() -> str:
    return "" if (seal := library_seal()) == LIBRARY_SEAL.read_text().strip() else seal


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def to_bytes(table: pd.DataFrame) -> bytes:
    try:
        return table.to_parquet(index=False, write_page_checksum=True)
    except (pyarrow.ArrowException, TypeError, ValueError) as error:
        raise InputError(
            f"This table cannot be stored ({first_line(error)}). Give each column its own name and one kind of value: "
            "numbers, text, or lists of them. Turn a tensor into those with .tolist()."
        ) from error


def from_bytes(content: bytes) -> pd.DataFrame:
    """Lists come back as lists: on Parquet's arrays, + and * would do arithmetic."""
    table = pd.read_parquet(io.BytesIO(content), page_checksum_verification=True)
    lists = [
        field.name for field in pyarrow.parquet.read_schema(io.BytesIO(content)) if pyarrow.types.is_list(field.type)
    ]
    for name, values in pyarrow.parquet.read_table(io.BytesIO(content), columns=lists).to_pydict().items():
        table[name] = pd.Series(values, dtype=object)
    return table


def _tensor_bytes(result: Any) -> bytes:
    import safetensors.torch  # which imports torch, and tables need none

    tensors = result if isinstance(result, dict) else {_LONE_TENSOR: result}
    # Copies, since safetensors refuses tensors that share memory.
    return safetensors.torch.save({name: one.detach().cpu().contiguous().clone() for name, one in tensors.items()})


def _tensors_from(content: bytes) -> Any:
    import safetensors.torch

    try:
        tensors = safetensors.torch.load(content)
    except safetensors.SafetensorError:
        return None
    return tensors.get(_LONE_TENSOR, tensors)


def write_whole(path: Path, content: bytes) -> None:
    """After a kill or a full disk, the file is whole or as it was."""
    with staged(path, content):
        pass


def write_result(path: Path, content: bytes) -> None:
    """Write something that a user has waited for. It replaces nothing: another file of that name is set aside."""
    with staged(path, content):
        if path.is_file() and path.read_bytes() != content:
            say(f"The earlier {path.name} is kept as {set_aside(path, path.parent / EARLIER)}.")


def set_aside(path: Path, folder: Path) -> Path:
    """Move a file into this folder, under a name that only the same content can have."""
    with path.open("rb") as file:
        aside = folder / f"{path.stem}-{hashlib.file_digest(file, 'sha256').hexdigest()[:8]}{path.suffix}"
    folder.mkdir(exist_ok=True)
    return path.replace(aside)


@contextmanager
def staged(path: Path, content: bytes) -> Iterator[None]:
    """Put the content on disk before the block, and rename it into place after."""
    scratch = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        with explaining_disk_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with scratch.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            yield
            scratch.replace(path)
    finally:
        with suppress(OSError):
            scratch.unlink()


@contextmanager
def explaining_disk_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path} ({error.strerror}). Free some space, or choose another place. Finished work is kept."
        ) from error
