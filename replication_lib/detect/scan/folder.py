"""Where a scan is written, unless the user says."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from ...text.files import typed_path
from .sources import SUMMARY, title_of

_MARK = {"application": "repetition-lab scan", "format_version": 1}


def default_folder(paths: Sequence[Path]) -> Path:
    """Number the folder's name if it holds the scan of another file."""
    name = re.sub(r'[\\/:*?"<>|\n]', "_", title_of(paths))[:60]
    folders = (Path("runs", f"scan-{name}" + (f"-{number}" if number > 1 else "")) for number in count(1))
    return next(out for out in folders if _source_scanned_into(out) in (None, _source(paths)))


def signed(summary: dict[str, Any], paths: Sequence[Path]) -> dict[str, Any]:
    return _MARK | summary | {"source": _source(paths)}


def _source_scanned_into(out: Path) -> str | None:
    try:
        return json.loads((out / SUMMARY).read_bytes()).get("source")
    except (OSError, ValueError, AttributeError):
        return None


def _source(paths: Sequence[Path]) -> str:
    """A digest, so that a scan which is passed on does not give away where its logs lay."""
    places = sorted(os.fsencode(os.path.realpath(typed_path(path))) for path in paths)
    return hashlib.sha256(b"\0".join(places)).hexdigest()[:16]
