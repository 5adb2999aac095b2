"""A scan's folder: it replaces only what a scan wrote, and what nobody has changed since."""

import hashlib
import json
import os
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from ...errors import InputError, printable
from ...text.files import exists, typed_path
from .sources import OUTPUTS, SUMMARY, title_of

_MARK = {"application": "repetition-lab scan", "format_version": 1}


def default_folder(paths: Sequence[Path]) -> Path:
    """Number the folder's name if it holds the scan of another file, or anything that must be kept."""
    name = re.sub(r'[\\/:*?"<>|\n]', "_", title_of(paths))[:60]
    folders = (Path("runs", f"scan-{name}" + (f"-{number}" if number > 1 else "")) for number in count(1))
    source = _source(paths)
    return next(out for out in folders if _summary(out).get("source", source) == source and not _in_the_way(out, paths))


def signed(summary: dict[str, Any], folder: Path, paths: Sequence[Path]) -> dict[str, Any]:
    summary = _MARK | summary | {"source": _source(paths)}
    return summary | {"written": {name: _digest(folder, name, summary) for name in OUTPUTS}}


def refuse_others_files(out: Path, paths: Sequence[Path]) -> None:
    if reason := _in_the_way(out, paths):
        raise InputError(f"A scan would overwrite {reason}. Move it, or choose another folder with --out.")


def keep_unsigned_files(out: Path) -> None:
    """Where scan.json does not record what was written, any of the files may have been edited."""
    summary = _summary(out)
    if summary and "written" not in summary:
        kept = next(folder for number in count(1) if not exists(folder := out / f"earlier-{number}"))
        kept.mkdir()
        for name in reversed(OUTPUTS):
            if exists(out / name):
                (out / name).rename(kept / name)
        warnings.warn(printable(f"The scan that was in {out} is kept in {kept}, in case you edited it."), stacklevel=1)


def _in_the_way(out: Path, paths: Sequence[Path]) -> str | None:
    summary = _summary(out)
    inputs = {os.path.realpath(typed_path(path)) for path in paths}
    for name in filter(lambda name: exists(out / name), OUTPUTS):
        if not summary or os.path.realpath(out / name) in inputs:
            return str(out / name)
        written = summary.get("written")
        if "written" in summary and not (
            isinstance(written, dict) and written.get(name) == _digest(out, name, summary)
        ):
            return f"{out / name}, which has been changed since the last scan"
    return None


def _summary(out: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, AttributeError):
        summary = json.loads((out / SUMMARY).read_bytes())
        if summary.get("application") == _MARK["application"]:
            return dict(summary)
    return {}


def _digest(folder: Path, name: str, summary: dict[str, Any]) -> str:
    if name == SUMMARY:
        rest = {key: value for key, value in summary.items() if key != "written"}
        return hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()
    with suppress(OSError), (folder / name).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def _source(paths: Sequence[Path]) -> str:
    """A digest, so that a scan which is passed on does not give away where its logs lay."""
    places = sorted(os.fsencode(os.path.realpath(typed_path(path))) for path in paths)
    return hashlib.sha256(b"\0".join(places)).hexdigest()[:16]
