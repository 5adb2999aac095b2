"""The run folder: its manifest, and the tables, lenses, notebooks and pages that it lists."""

import errno
import json
import os
import shutil
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError
from ..progress import say
from ..store import EARLIER, digest, explaining_disk_errors, set_aside, staged, write_whole
from .origins import UNRECORDED, Origin, changes, unrecorded_origin

FORMAT_VERSION = 1

_APPLICATION = "repetition-lab"
_MANIFEST = "manifest.json"
_OPENING = f'{{\n  "application": "{_APPLICATION}"'.encode()
_OUTPUT_FOLDERS = ("tables", "lenses", "notebooks", "report")
_SCRATCH = f".{'[0-9a-f]' * 32}.partial"
_LEAST_FREE_BYTES = 20 * 2**20
_ONE_WRITER = threading.RLock()


class RunFolder:
    """Its outputs belong to the one run that the manifest describes.

    Nothing in it is lost. What is replaced or outdated goes to earlier/ or, if the user has changed it, to edited/.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The system frees the lock when its holder dies, however it dies."""
        # This variable tells a kernel that the command which started it holds the lock.
        held = f"REPETITION_LAB_HOLDS_{digest(os.fsencode(self.path)).upper()}"
        if held in os.environ:
            yield
            return
        lock = FileLock(self.path / ".lock", blocking=False)
        with explaining_disk_errors(self.path):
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
        os.environ[held] = "1"
        try:
            for path in self.path.rglob(_SCRATCH):  # left by a killed run
                path.unlink()
            yield
        finally:
            os.environ.pop(held, None)
            lock.release()

    def holds_a_run(self) -> bool:
        return (self.path / _MANIFEST).is_file()

    def last_run(self) -> dict[str, Any]:
        """Return the description of the run that is here, if one is."""
        return self._manifest().get("run", {}) if self.holds_a_run() else {}

    def stored_settings(self) -> dict[str, Any]:
        return self.last_run().get("settings", {})

    def stored_run(self) -> dict[str, Any]:
        """Return the description of the run whose outputs are here."""
        if not self.holds_a_run():
            raise InputError(f"{self.path} is not a run folder: it has no {_MANIFEST}. Give a run's --out folder.")
        if "run" not in (manifest := self._manifest()):
            raise InputError(f"The {_MANIFEST} of {self.path} is damaged. Run again into that folder to mend it.")
        return manifest["run"]

    def outputs(self) -> dict[str, Origin]:
        """Return each output, such as tables/loops.parquet, with its origin."""
        return _origins(self._manifest())

    def read_output(self, run: dict[str, Any], name: str) -> bytes | None:
        """Return an output only if it holds for `run`, and is as it was written."""
        path, manifest = self.path / name, self._manifest()
        if name not in manifest.get("outputs", {}) or name in _outdated(manifest, run) or not path.is_file():
            return None
        content = path.read_bytes()
        return content if digest(content) == manifest["outputs"][name] else None

    def announce(self, run: dict[str, Any]) -> None:
        """Say what this run will clear away, while there is still time to choose another folder."""
        manifest = self._manifest() if self.holds_a_run() else {}
        origins, outdated = _origins(manifest), _outdated(manifest, run)
        results = {origins[name].notebook or Path(name).stem for name in outdated if not name.startswith("report/")}
        if results:
            say(
                f"This run differs from the folder's last in {', '.join(sorted(changes(manifest['run'], run)))}, so it "
                f"will clear away the results of {', '.join(sorted(results))}. They move to earlier/, and "
                "their shards stay. To keep both runs whole, use another folder."
            )

    def claim(self, run: dict[str, Any], dropping: Collection[str] = ()) -> None:
        """Make the folder this run's, and clear away what that outdates."""
        with _ONE_WRITER, self.locked(), explaining_disk_errors(self.path):
            old = self._manifest()
            if old.get("run") == run and not dropping:
                return
            listed: dict[str, str] = old.get("outputs", {})
            # With the manifest lost, nothing tells whose the outputs are.
            leaving = self._files() if old.get("damaged") else {*dropping, *_outdated(old, run)}
            origins = {name: origin for name, origin in _origins(old).items() if name not in leaving}
            with staged(self.path / _MANIFEST, _manifest_bytes(run, listed, origins)):
                if "report/index.html" in leaving:
                    self.keep_report()
                for name in leaving:
                    self._clear(name, listed.get(name))
            if old.get("damaged"):
                say(f"The {_MANIFEST} of {self.path} was damaged, and has been written afresh. The shards are kept.")

    def write(self, run: dict[str, Any], name: str, content: bytes, origin: Origin = UNRECORDED) -> bool:
        """Store an output, and say whether it took the place of a different one."""
        with _ONE_WRITER, self.locked():
            self.claim(run)
            manifest = self._manifest()
            listed, origins = manifest["outputs"], _origins(manifest)
            before = origins.get(name, origin)
            same = listed.get(name) == digest(content) and self.read_output(run, name) is not None
            if same and (before == origin or not origin.shipped):
                return False  # notebooks store the same tables again, and every section publishes all pages
            with staged(self.path / name, content):  # first, so that a full disk costs nothing old
                recorded = _manifest_bytes(run, listed | {name: digest(content)}, origins | {name: origin})
                write_whole(self.path / _MANIFEST, recorded)
                if not same:
                    self._clear(name, listed.get(name))
            if not same and before.maker not in (origin.maker, UNRECORDED.maker):
                say(f"{name} came from other code, so that version was moved to earlier/.")
            return name in listed and not same

    def keep_report(self) -> None:
        """Copy the pages together, since they link to each other and share the script that draws their plots."""
        pages = [page for page in sorted(self.path.glob("report/*")) if page.is_file()]
        name = digest(b"".join(page.read_bytes() for page in pages))[:8]
        for page in pages:
            write_whole(self.path / EARLIER / f"report-{name}" / page.name, page.read_bytes())

    def _files(self) -> set[str]:
        return {f"{folder}/{path.name}" for folder in _OUTPUT_FOLDERS for path in (self.path / folder).glob("*")}

    def _clear(self, name: str, digest_as_written: str | None) -> None:
        path = self.path / name
        if not path.is_file() or path.parent not in [self.path / folder for folder in _OUTPUT_FOLDERS]:
            return
        if digest(path.read_bytes()) != digest_as_written:
            aside = set_aside(path, self.path / "edited")
            say(f"{name} is not as a run left it, so it was moved to edited/{aside.name}.")
        elif name.startswith("report/"):  # a page is only a view of its executed notebook, which is kept
            path.unlink()
        else:
            set_aside(path, self.path / EARLIER)

    def _manifest(self) -> dict[str, Any]:
        taken = [name for name in (_MANIFEST, "shards", *_OUTPUT_FOLDERS) if (self.path / name).exists()]
        if not taken:
            return {}
        content = (self.path / _MANIFEST).read_bytes() if self.holds_a_run() else None
        try:
            manifest = json.loads(content or b"")
        except ValueError:
            manifest = None
        if isinstance(manifest, dict) and manifest.get("application") == _APPLICATION:
            version = manifest.get("format_version")
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise InputError(f"{self.path} was written by a newer repetition-lab. Upgrade to open it.")
            whole = isinstance(version, int) and all(isinstance(manifest.get(key), dict) for key in ("run", "outputs"))
            return manifest if whole else {"damaged": True}
        # A manifest that was cut short still opens as ours do.
        if content is not None and _OPENING.startswith(content[: len(_OPENING)]) and (self.path / "shards").is_dir():
            return {"damaged": True}
        raise InputError(
            f'{self.path} holds "{taken[0]}" but no readable run manifest, so a run could overwrite '
            "your files. Choose another folder with --out."
        )


def _origins(manifest: dict[str, Any]) -> dict[str, Origin]:
    recorded, outputs = manifest.get("origins", {}), manifest.get("outputs", {})
    return {name: Origin(**recorded[name]) if name in recorded else unrecorded_origin(name) for name in outputs}


def _outdated(manifest: dict[str, Any], run: dict[str, Any]) -> set[str]:
    changed = changes(manifest["run"], run) if "run" in manifest else set()
    return {name for name, origin in _origins(manifest).items() if origin.is_outdated_by(changed)} if changed else set()


def _manifest_bytes(run: dict[str, Any], digests: dict[str, str], origins: dict[str, Origin]) -> bytes:
    manifest = {
        "application": _APPLICATION,
        "format_version": FORMAT_VERSION,
        "run": run,
        "outputs": {name: digests[name] for name in origins},
        "origins": {name: origin._asdict() for name, origin in origins.items() if origin != UNRECORDED},
    }
    return json.dumps(manifest, indent=2, sort_keys=True).encode()
