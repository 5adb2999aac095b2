"""Loops whose copies differ only in a counter."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np

from .letters import count_letters, masked
from .stretches import stretches
from .text_loop import BREAKS, TextLoop

NUMBER = re.compile(r"\d+")
_LEAST_BYTES = 150
# Bare numbers, or several that move together, may be a calendar or a multiplication table.
_LEAST_BYTES_OF_TABLE = 600
_LETTERS_OF_A_WORD = 3
# Dates and times carry, so not every step is the same.
_STEADY_SHARE = 0.6
_STEPS_BEFORE_A_CARRY = 5
_LEAST_MASKED_BYTES = 100


def counting_loops(text: str, least_copies: int) -> Iterator[TextLoop]:
    """Yield the stretches that are exact once numbers are masked, and whose numbers move by a steady step."""
    if not any(islice(NUMBER.finditer(text), least_copies - 1, None)):
        return
    plain, places = masked(text)
    if not _may_count(plain):
        return
    # A character takes one byte, or else up to three.
    for start, period, length in stretches(plain, _LEAST_MASKED_BYTES // (1 if plain.isascii() else 3)):
        stop, columns = start + length, plain.count("0", start, start + period)
        if not columns or length + 1 < least_copies * period or len(plain[start:stop].encode()) < _LEAST_MASKED_BYTES:
            continue
        onset = _start_of_copy(text, int(places[start]), int(places[start + period]))
        # A place inside a run of blanks belongs to the whole run.
        start = int(places.searchsorted(onset, side="right")) - 1
        first_copy_end, end = int(places[start + period]), int(places[stop])
        if plain[start] == " ":  # an indent, which goes with its line
            first_copy_end = text.rfind("\n", first_copy_end, places[start + period + 1]) + 1 or first_copy_end
        unit, counters = text[onset:first_copy_end], _counters(text[onset:end], columns)
        is_table = counters > 1 or count_letters(unit) < _LETTERS_OF_A_WORD
        if counters and len(text[onset:end].encode()) >= (_LEAST_BYTES_OF_TABLE if is_table else _LEAST_BYTES):
            yield TextLoop(onset, unit, end - onset, False, "counting")


def _may_count(plain: str) -> bool:
    """Dismiss ordinary text cheaply. In a count, what stands between two numbers recurs for about a third of it."""
    between = Counter(plain.encode().split(b"0"))
    return sum((len(piece) + 1) * (times - 1) for piece, times in between.items()) >= 0.3 * _LEAST_MASKED_BYTES


def _start_of_copy(text: str, start: int, stop: int) -> int:
    """Return the unit's coarsest break: a stretch can begin with the last characters of the line before it."""
    if start == 0 and text[0] not in "\r\n":
        return start
    found = (breaks.search(text, max(0, start - 1), stop) for breaks in BREAKS)
    return next((each.end() for each in found if each), start)


def _counters(stretch: str, columns: int) -> int:
    """Count the different steps by which a copy's numbers move, or return 0 if they move as freely as data do."""
    numbers = np.array([int(digits[-15:]) for digits in NUMBER.findall(stretch)])
    rows = numbers[: len(numbers) // columns * columns].reshape(-1, columns)
    if len(rows) < 3:
        return 0
    ((step, times),) = Counter(map(tuple, np.diff(rows, axis=0).tolist())).most_common(1)
    steps = len(rows) - 1
    return len(set(step) - {0}) if times >= max(_STEADY_SHARE * steps, min(steps, _STEPS_BEFORE_A_CARRY)) else 0
