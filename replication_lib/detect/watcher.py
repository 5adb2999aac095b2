"""The detector, on a text that arrives in pieces."""

from ..errors import InputError
from .detection import checked_text, find_loops, request_of, unwanted_loops
from .text_loop import TextLoop
from .wanted import FENCE

WINDOW = 32_000  # the characters that one look reads
_LEAST_STRIDE = 16
_LOOKS_PER_WINDOW = 100


class LoopWatcher:
    """Say when a text is stuck, while it is being written.

    >>> watcher = LoopWatcher()
    >>> [bool(watcher.feed("I am not sure about that. ")) for _ in range(3)]
    [False, False, True]
    """

    def __init__(self, prompt: str | None = None, *, is_data: bool = False) -> None:
        self._prompt, self._request, self._is_data = prompt, request_of(prompt), is_data
        self._pieces: list[str] = []
        self._pieces_read = self._unread = 0
        self._window, self._window_start, self._starts_in_code = "", 0, False
        self._stuck: TextLoop | None = None
        self._closed = False

    def feed(self, piece: str) -> TextLoop | None:
        """Return the loop that the text was in at the latest look, or None. Places count from the text's start."""
        if self._closed:
            raise InputError("This watcher is closed. Make a new LoopWatcher for each text.")
        self._pieces.append(checked_text("piece", piece))
        self._unread += len(piece)
        # Looks cost more as the window fills, so they grow rarer.
        if self._unread >= max(_LEAST_STRIDE, len(self._window) // _LOOKS_PER_WINDOW):
            self._slide()
            self._stuck = self._look()
        return self._stuck

    def close(self, finish_reason: str | None = None) -> list[TextLoop]:
        """Return what `find_loops` gives for the whole text."""
        self._closed = True
        return find_loops("".join(self._pieces), self._prompt, finish_reason=finish_reason, is_data=self._is_data)

    def _slide(self) -> None:
        text = self._window + "".join(self._pieces[self._pieces_read :])
        self._pieces_read, self._unread = len(self._pieces), 0
        self._window = text[-WINDOW:].lstrip("`") if len(text) > WINDOW else text  # never half of a fence
        dropped = len(text) - len(self._window)
        self._window_start += dropped
        self._starts_in_code ^= text.count(FENCE, 0, dropped) % 2 == 1

    def _look(self) -> TextLoop | None:
        opening = FENCE if self._starts_in_code else ""
        loops = unwanted_loops(opening + self._window, self._request, still_going=True, is_data=self._is_data)
        loop = next((loop for loop in loops if loop.at_end), None)
        if loop is None:
            return None
        loop = loop._replace(onset=loop.onset + self._window_start - len(opening))
        before = self._stuck
        if before and before.onset < self._window_start and loop.onset < before.end:
            return before._replace(length=loop.end - before.onset)  # its first copy has left the window
        return loop
