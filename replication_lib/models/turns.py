"""Let threads take turns with a model. A pass swaps its modules, and an ablation hooks them, for all threads alike."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import InputError

_PATIENCE = 10  # seconds


class Turns:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._calls = 0
        self._last_used = time.monotonic()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other threads out of a block of the user's. If that block waits for one of them, it would never end."""
        while not self._lock.acquire(timeout=0.1):
            if not self._calls and time.monotonic() - self._last_used > _PATIENCE:
                raise InputError(
                    "Another thread has the model inside ablate(), and is not using it. An ablation belongs to the "
                    "thread that began it, so begin it inside each thread that needs it."
                )
        self._last_used = time.monotonic()
        try:
            yield
        finally:
            self._lock.release()

    @contextmanager
    def working(self) -> Iterator[None]:
        with self.held():
            self._calls += 1
            try:
                yield
            finally:
                self._last_used = time.monotonic()
                self._calls -= 1
