"""Notice the files that a stage reads, so that its shard is not served once one of them has changed."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from huggingface_hub.constants import HF_HUB_CACHE

from .fingerprint import INSTALLED

_NOT_DATA = [*INSTALLED, Path(HF_HUB_CACHE), Path("/proc"), Path("/sys"), Path("/dev")]
_opened: ContextVar[dict[str, str] | None] = ContextVar("opened", default=None)


@contextmanager
def files_read(but: Path) -> Iterator[dict[str, str]]:
    """Yield a dict that ends up with each file that was read inside, but not below `but`, and its state then."""
    _listen()
    opened, found = dict[str, str](), dict[str, str]()
    token = _opened.set(opened)
    try:
        yield found
    finally:
        _opened.reset(token)
    skipped = [but, *_NOT_DATA]
    for name, state in opened.items():
        if not name.endswith((".py", ".pyc")) and not any(map(Path(name).is_relative_to, skipped)):
            found[name] = state


def have_changed(files: pd.DataFrame | None) -> bool:
    return files is not None and any(_state(row.file) != row.state for row in files.itertuples())


def _state(name: str) -> str:
    with suppress(OSError, ValueError):
        status = Path(name).stat()
        return f"{status.st_size} {status.st_mtime_ns}"
    return "missing"


@cache
def _listen() -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (opened := _opened.get()) is not None:
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                name = str(Path(os.fsdecode(path)).absolute())
                opened.setdefault(name, _state(name))

    sys.addaudithook(on_event)
