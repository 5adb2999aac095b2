"""Loops whose copies differ: stretches made mostly of phrases that the text has already used."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from .letters import code_points, count_letters, worth_in_letters
from .text_loop import BREAKS, TextLoop

# All in letters, which leave out digits, blanks and punctuation.
PHRASE = 16
REACH = 8000  # how far back a phrase is remembered
# A stretch must score this share of the text's letters, but within these bounds.
_SHARE, _LEAST_SCORE, _SCORE_ANYWHERE = 0.2, 120, 1000
_LEAST_SCORE_SO_FAR = 300  # in a text that is still being written, which may yet grow around it
_ECHO_DISCOUNT = 1.5  # divides the share, in a text that was cut off
_SCORE_AT_THE_END, _CLOSING_REMARK = 300, 200  # this score is enough if no more letters than that follow
_SLOT = 40  # a text that ends this soon after a stretch may be in the middle of a copy
_FRAME = 200  # phrases of a template come back within this; those of a reworded loop take longer

_LONGEST_LINE = 250  # characters
_BLOCK = 2**18
_PLACE_BITS = 20
_STEPS = (1, 2, 4, 8)  # which join single letters into a phrase
_MULTIPLIERS = (0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0xD6E8FEB86659FD93)
# The folders of a path or a URL, and the packages of a dotted name.
_FOLDERS = re.compile(r"(?<![\w-])(?:[\w-]++[/\\.:]++){2,}", re.ASCII)


def recycled_loops(text: str, rest: str, least_copies: int, *, cut_off: bool, still_going: bool) -> Iterator[TextLoop]:
    """Yield the stretches that score enough: 1 for each recycled letter, minus 1 for each new one.

    Only the letters of `rest` count: it is the text with the copies that are already known blanked out.
    A text that was cut off needs one copy fewer, since it would have gone on: there, an echo is enough.
    """
    uses = least_copies - 1 - cut_off
    share = _SHARE * count_letters(text) / (_ECHO_DISCOUNT if cut_off else 1)
    floor = _LEAST_SCORE_SO_FAR if still_going else _LEAST_SCORE
    least, anywhere = (max(floor, min(share, most)) for most in (_SCORE_AT_THE_END, _SCORE_ANYWHERE))
    # Ordinary text stops here. Leaving folders out is slow, so it waits until there is something to explain.
    codes = code_points(rest)
    if _covered(earlier_places(codes.repeat(worth_in_letters(codes)), uses) >= 0).sum() < least:
        return
    codes = code_points(_FOLDERS.sub(lambda found: " " * len(found[0]), rest))
    worths = worth_in_letters(codes)
    letters = codes.repeat(worths)
    recycled = _covered(earlier_places(letters, uses) >= 0)
    stretches = [
        (start, stop)
        for start, stop, score in _best_stretches(recycled)
        if score >= (least if len(letters) - stop <= _CLOSING_REMARK else anywhere)
    ]
    if not stretches:
        return
    sources, places = earlier_places(letters, 1), np.arange(len(codes), dtype=np.int32).repeat(worths)
    del codes, letters, recycled  # a text of ten million characters must fit in a gigabyte
    repeated, floor = _covered(sources >= 0), 0
    for start, stop in stretches:
        # The stretch begins with a third copy. The second lies just before it, and points back to the first.
        floor = max(floor, start - 2 * REACH)
        second = floor + _best_start(repeated[floor:start])
        first = _first_copy(sources[second:stop], second)
        end = int(places[stop - 1]) + 1
        breaks = _commonest_breaks(text, int(places[first]), end)
        onset, first_copy_end = (_snapped(text, breaks, places, letter) for letter in (first, second))
        if first_copy_end <= onset:
            onset, first_copy_end = int(places[first]), max(int(places[second]), int(places[first]) + 1)
        kind = _kind(sources, start, stop, breaks.split(text[onset:end]))
        at_end = len(text) - end <= _LONGEST_LINE and count_letters(text[end:]) <= _SLOT
        end = len(text) if at_end else _end_of_line(text, breaks, end)
        yield TextLoop(onset, text[onset:first_copy_end], end - onset, at_end, kind)
        floor = stop


def earlier_places(letters: np.ndarray, times: int) -> np.ndarray:
    """For the phrase that starts at each letter, give its `times`-th latest place within `REACH`, or -1."""
    earlier = np.full(len(letters), -1, np.int32)
    for block in range(0, len(letters) - PHRASE + 1, _BLOCK):
        start = max(0, block - REACH)
        keys = phrase_keys(letters[start : block + _BLOCK + PHRASE - 1])
        # With its place in the low bits of its hash, a phrase sorts just after its earlier selves.
        keys = np.sort((keys << np.uint64(_PLACE_BITS)) + np.arange(len(keys), dtype=np.uint64))
        gaps = keys[times:] - keys[:-times]
        near = (gaps <= REACH).nonzero()[0]
        found = start + (keys[times:][near] % 2**_PLACE_BITS).astype(np.int64)
        earlier[found] = found - gaps[near].astype(np.int64)
    return earlier


def phrase_keys(letters: np.ndarray) -> np.ndarray:
    """Hash the phrase that starts at each letter."""
    keys = letters.astype(np.uint64)
    for step, multiplier in zip(_STEPS, _MULTIPLIERS, strict=True):
        keys = keys[:-step] * np.uint64(multiplier) + keys[step:]
    return keys


def _covered(starts: np.ndarray) -> np.ndarray:
    """Mark every letter of the phrases that start at these letters."""
    covered = starts.copy()
    for step in _STEPS:
        covered[step:] |= covered[:-step]
    return covered


def _best_stretches(recycled: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Yield the start, stop and score of each stretch, from where its score rises from 0 to where it peaks."""
    runs = np.diff(recycled, prepend=False, append=False).nonzero()[0].reshape(-1, 2).tolist()
    start = stop = last = score = best = 0
    for run_start, run_stop in runs:
        score -= run_start - last
        if score <= max(0, best - _SCORE_ANYWHERE):
            yield start, stop, best
            start, score, best = run_start, 0, 0
        score, last = score + run_stop - run_start, run_stop
        if score > best:
            stop, best = run_stop, score
    yield start, stop, best


def _best_start(marked: np.ndarray) -> int:
    """Return the place from which the letters up to the end score most."""
    return int(np.r_[0, np.where(marked, 1, -1).cumsum()].argmin())


def _first_copy(sources: np.ndarray, second: int) -> int:
    """Return the start of the letters before the second copy that the later copies draw on."""
    drawn_on = sources[(sources >= 0) & (sources < second)]
    if not len(drawn_on):
        return max(0, second - 1)
    floor = int(drawn_on.min())
    starts = np.zeros(int(drawn_on.max()) + 1 - floor, bool)
    starts[drawn_on - floor] = True
    return floor + _best_start(_covered(starts))


def _commonest_breaks(text: str, start: int, stop: int) -> re.Pattern[str]:
    """Return the coarsest of lines, sentences, clauses and words that parts this stretch into short pieces."""
    enough = max(3, (stop - start) // _LONGEST_LINE)
    return next((breaks for breaks in BREAKS if len(breaks.findall(text, start, stop)) >= enough), BREAKS[-1])


def _snapped(text: str, breaks: re.Pattern[str], places: np.ndarray, letter: int) -> int:
    """Move back to a break; or on to one, if only a few letters, which can match by chance, come before it."""
    place, soon = int(places[letter]), int(places[min(letter + PHRASE // 4, len(places) - 1)])
    floor = max(0, place - _LONGEST_LINE)
    return max((found.end() for found in breaks.finditer(text, floor, soon)), default=place if floor else 0)


def _end_of_line(text: str, breaks: re.Pattern[str], end: int) -> int:
    found = breaks.search(text, end, end + _SLOT)
    return found.end() if found else end


def _kind(sources: np.ndarray, start: int, stop: int, lines: list[str]) -> str:
    if sum(len(line) < len(later) for line, later in pairwise(lines)) >= 0.8 * len(lines):
        return "counting"  # a part that grows
    gaps = np.arange(start, stop, dtype=np.int32)
    gaps -= sources[start:stop]
    return "template" if np.median(gaps[sources[start:stop] >= 0], overwrite_input=True) <= _FRAME else "reworded"
