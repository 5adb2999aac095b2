"""The run folder: its manifest, its shards and its outputs."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
from filelock import FileLock, Timeout

from ..errors import InputError

FORMAT_VERSION = 1
# Recorded, but runs that differ only in these have the same results.
WITHOUT_EFFECT = ("toy_workers",)

_APPLICATION = "repetition-lab"
_MANIFEST = "manifest.json"
_SUBFOLDERS = ("shards", "tables", "lenses", "notebooks", "report")
_SCRATCH = ".partial"
_LEAST_FREE_BYTES = 20 * 2**20
# Names the folder whose lock this process, or the one that started its kernel, already holds.
_HELD = "REPETITION_LAB_HELD_FOLDER"


class RunFolder:
    """Shards are named after all that determines them, so they never go stale.

    Outputs (tables, notebooks, pages) belong to the run that the manifest describes.
    The first write for another run removes them, or moves them to edited/ if the user has changed them.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The system frees the lock when its holder dies, however it dies."""
        if os.environ.get(_HELD) == str(self.path):
            yield
            return
        lock = FileLock(self.path / ".lock", blocking=False)
        with self._explaining_disk_errors():
            self.path.mkdir(parents=True, exist_ok=True)
            self._manifest()  # refuses a folder that is not ours, before anything is put in it
            if shutil.disk_usage(self.path).free < _LEAST_FREE_BYTES:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            try:
                lock.acquire()
            except Timeout:
                raise InputError(
                    f"Another run is using {self.path}. Wait for it to finish, or choose another folder with --out."
                ) from None
        os.environ[_HELD] = str(self.path)
        try:
            shutil.rmtree(self.path / _SCRATCH, ignore_errors=True)  # left by a killed run
            yield
        finally:
            os.environ.pop(_HELD, None)
            lock.release()

    def shard_name(self, stage: str, determinants: Any, suffix: str = ".parquet") -> str:
        key = _digest(json.dumps(determinants, sort_keys=True).encode())
        return f"shards/{stage}/{key}{suffix}"

    def read_table(self, name: str) -> pd.DataFrame | None:
        """Return a table as it was written, or None if it is missing or damaged."""
        try:
            with (self.path / name).open("rb") as file:
                table = pd.read_parquet(file, page_checksum_verification=True)
        except (OSError, pyarrow.ArrowException):
            return None
        for column in table.columns[table.columns.str.endswith("_ids")]:
            lists = [None if ids is None else ids.tolist() for ids in table[column]]
            table[column] = pd.Series(lists, dtype=object)
        return table

    def describes(self, run: dict[str, Any]) -> bool:
        stored = self._manifest().get("run")
        return _agrees(stored, run) and (stored or {}).get("model") == run.get("model")

    def holds_a_run(self) -> bool:
        return (self.path / _MANIFEST).is_file()

    def stored_run(self) -> dict[str, Any]:
        """Return the description of the run whose outputs are here."""
        if not self.holds_a_run():
            raise InputError(f"{self.path} is not a run folder: it has no {_MANIFEST}. Give a run's --out folder.")
        return self._manifest()["run"]

    def read_output(self, run: dict[str, Any], name: str) -> bytes | None:
        """Return an output only if it was written for `run`, and is as it was written."""
        path = self.path / name
        content = path.read_bytes() if self.describes(run) and path.is_file() else None
        return content if content and _digest(content) == self._manifest()["outputs"].get(name) else None

    def table_digests(self) -> dict[str, str]:
        """Identify the tables and lenses as they are on disk now."""
        names = [name for name in self._manifest().get("outputs", {}) if name.startswith(("tables/", "lenses/"))]
        return {name: _digest((self.path / name).read_bytes()) for name in names if (self.path / name).is_file()}

    def write(self, run: dict[str, Any], name: str, content: bytes | pd.DataFrame) -> None:
        if isinstance(content, pd.DataFrame):
            content = content.to_parquet(index=False, write_page_checksum=True)
        # The content is on disk before anything is removed, so a full disk costs nothing old.
        with self.locked(), self._explaining_disk_errors(), self._staged(content) as publish:
            self._record(run, {} if name.startswith("shards/") else {name: _digest(content)})
            publish(name)

    def claim(self, run: dict[str, Any]) -> None:
        """Mark the folder as this run's, before something other than `write` puts shards in it."""
        with self.locked(), self._explaining_disk_errors():
            self._record(run, {})

    def _record(self, run: dict[str, Any], written: dict[str, str]) -> None:
        """Enter new outputs in the manifest, and clear away those that they replace or outdate."""
        old = self._manifest()
        listed: dict[str, str] = old.get("outputs", {})
        kept = {name: listed[name] for name in listed.keys() - written.keys()} if self.describes(run) else {}
        new = {"application": _APPLICATION, "format_version": FORMAT_VERSION, "run": run, "outputs": kept | written}
        with self._staged(json.dumps(new, indent=2, sort_keys=True).encode()) as publish:
            for name in (listed.keys() | written.keys()) - kept.keys():
                self._remove(name, listed.get(name))
            publish(_MANIFEST)

    def _remove(self, name: str, digest_as_written: str | None) -> None:
        path = self.path / name
        if not path.is_file() or path.parent not in [self.path / folder for folder in _SUBFOLDERS]:
            return
        digest = _digest(path.read_bytes())
        if digest == digest_as_written:
            path.unlink()
        else:  # the user changed it, so it cannot be computed again
            (self.path / "edited").mkdir(exist_ok=True)
            path.replace(self.path / "edited" / f"{path.stem}-{digest[:8]}{path.suffix}")

    @contextmanager
    def _staged(self, content: bytes) -> Iterator[Callable[[str], None]]:
        """Write to a scratch file, and yield a function that renames it into place."""
        scratch = self.path / _SCRATCH / uuid.uuid4().hex
        scratch.parent.mkdir(exist_ok=True)

        def publish(name: str) -> None:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            scratch.replace(self.path / name)

        try:
            with scratch.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            yield publish
        finally:
            scratch.unlink(missing_ok=True)

    def _manifest(self) -> dict[str, Any]:
        taken = [name for name in (_MANIFEST, *_SUBFOLDERS) if (self.path / name).exists()]
        if not taken:
            return {}
        try:
            manifest = json.loads((self.path / _MANIFEST).read_bytes())
        except (FileNotFoundError, ValueError):
            manifest = None
        if not isinstance(manifest, dict) or manifest.get("application") != _APPLICATION:
            raise InputError(
                f'{self.path} holds "{taken[0]}" but no readable run manifest, so a run could overwrite '
                "your files. Choose another folder with --out."
            )
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a newer repetition-lab. Upgrade to open it.")
        return manifest

    @contextmanager
    def _explaining_disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise InputError(
                    f"The disk that holds {self.path} is full. Free some space and run again: finished work is kept."
                ) from error
            raise InputError(
                f"Cannot write to {self.path} ({error.strerror}). Choose another folder with --out."
            ) from error


def _agrees(stored: Any, current: Any) -> bool:
    """Ignore what only `current` has: a setting that a later release added cannot have shaped the stored outputs."""
    if isinstance(stored, dict) and isinstance(current, dict):
        return all(name in current and _agrees(stored[name], current[name]) for name in stored.keys() - WITHOUT_EFFECT)
    return stored == current


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def plain_values(table: pd.DataFrame) -> Any:
    """Return a table's rows in a form that can determine a shard's name."""
    return json.loads(table.to_json(orient="values"))
