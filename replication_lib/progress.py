"""One progress bar at a time, with the time remaining."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event
from typing import TextIO

from tqdm import tqdm

from .errors import printable

Advance = Callable[[float], None]

_current: ContextVar[Advance | None] = ContextVar("progress", default=None)
_portion: ContextVar[Advance | None] = ContextVar("portion", default=None)  # takes shares of the piece in hand


def in_jupyter() -> bool:
    """Say whether a person is running the cell. papermill, unlike Jupyter, offers a kernel no keyboard."""
    kernel = getattr(sys.modules["IPython"].get_ipython(), "kernel", None) if "IPython" in sys.modules else None
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin"))


def say(message: str) -> None:
    """Tell whoever is watching the run."""
    print(printable(message), file=_stream(), flush=True)


def _stream() -> TextIO:
    if in_jupyter():
        return sys.stdout  # Jupyter shows stderr on the background of an error
    # A kernel copies its real stderr to both the cell and the terminal; sys.stderr reaches only the cell.
    return (sys.__stderr__ if "ipykernel" in type(sys.stderr).__module__ else None) or sys.stderr


@contextmanager
def progress(label: str, total: int, done: int = 0, delay: float = 1) -> Iterator[Advance]:
    """Yield a function that reports finished rows, or fractions of rows.

    The bar appears after `delay` seconds.
    Inside a `portion` it advances the enclosing bar, so that a stage cut into shards shows a single one.
    """
    if piece := _portion.get():
        yield lambda rows: piece(rows / total)
        return
    bar = tqdm(
        desc=label,
        total=total,
        initial=done,
        file=_stream(),
        bar_format="  {desc}: {percentage:3.0f}%|{bar:20}| {elapsed} spent, {remaining} left",
        delay=delay,
        mininterval=1,
        miniters=0,
        smoothing=0,
    )

    def advance(rows: float) -> None:
        bar.update(min(rows, total - bar.n))  # fractions can add up to a hair over the total

    token = _current.set(advance)
    try:
        yield advance
        bar.n = total  # or a hair under it
    finally:
        _current.reset(token)
        bar.close()


@contextmanager
def silence() -> Iterator[None]:
    """Show no bars inside: a few seconds' work in many small steps would flash one for each."""
    token = _portion.set(lambda share: None)
    try:
        yield
    finally:
        _portion.reset(token)


@contextmanager
def portion(rows: int, stopped: Event | None = None) -> Iterator[None]:
    """Mark a piece of work as worth `rows` of the current bar, whether or not it reports any progress itself.

    Once `stopped` is set, the work's next report ends it.
    """
    outer, reported = _current.get(), 0.0

    def advance(share: float) -> None:
        nonlocal reported
        if stopped and stopped.is_set():
            raise CancelledError
        step = min(share, 1 - reported)
        reported += step
        if outer:
            outer(step * rows)

    token = _portion.set(advance)
    try:
        yield
        advance(1)
    finally:
        _portion.reset(token)
