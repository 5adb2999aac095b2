"""Prose that goes over its own phrases again. That is too little to call a loop, but is how most loops begin."""

import re

from .recycled import recycled_loops
from .text_loop import TextLoop
from .wanted import Blocks, Request

_LEAST_SCORE = 200  # repeated letters minus new ones
_SONG = re.compile(r"(?im)^\W*(?:chorus|refrain)\b")


def first_echo(text: str, prompt: str) -> TextLoop | None:
    """Return the first such stretch that is not code, data, a table or a song, and that the prompt does not explain."""
    if _SONG.search(text):
        return None
    blocks, request = Blocks(text, still_going=True), Request(prompt)
    for echo in recycled_loops(text, text, least_copies=2, score_anywhere=_LEAST_SCORE):
        lines = [line.strip() for line in text[echo.first_copy_end : echo.end].splitlines()]
        is_table = 2 * sum(line.startswith("|") for line in lines) > len(lines)
        if not (is_table or blocks.explain(echo) or request.explains(echo, text, still_going=True)):
            return echo
    return None
