"""Repetition that is no loop: layout, finished code and data, and what the request asked for."""

import re
from bisect import bisect
from collections import Counter
from functools import cached_property

from .counting import NUMBER
from .exact import LAYOUT_FACTOR
from .letters import letters_of
from .text_loop import TextLoop

FENCE = "```"
_RULING = re.compile(r"[-=_*~#+.:|/ \u00b7\u2014\u2500-\u259f]+")
# Code and data repeat by nature, so a block that was closed, or may yet be, can hold this many characters of copies.
_EXACT_IN_BLOCK = 600
_INEXACT_IN_BLOCK = 4000

_NUMBER_WORDS = {
    **dict(zip(["three", "four", "five", "six", "seven", "eight", "nine", "ten"], range(3, 11), strict=True)),
    **{"twelve": 12, "fifteen": 15, "twenty": 20, "thirty": 30, "forty": 40, "fifty": 50},
    **{"hundred": 100, "thousand": 1000, "三": 3, "五": 5, "十": 10, "二十": 20, "五十": 50, "百": 100, "千": 1000},
}
_COUNT = rf"((?<![\d,])\d{{1,6}}(?:,\d{{3}})?(?!\d)|{'|'.join(_NUMBER_WORDS)})"
_TIMES = re.compile(rf"{_COUNT}[ -]?(?:(?:times|copies|x|mal|fois|ve[cz]es|volte|раза?|مر[ةا]ت?)\b|[次遍回번]|बार)")
_RANGE = re.compile(
    rf"(?:\bcount(?: up)?|(?<!\d)(\d{{1,6}})) ?(?:to|through|bis|à|al?|hasta|до|数?到|至|から) ?{_COUNT}"
)
_SAMPLES = 8
_WORD = re.compile(r"[^\W\d_]+")


class Blocks:
    """The fenced code of a text, or all of it if it is a JSON value."""

    def __init__(self, text: str, still_going: bool) -> None:
        self._fences = [found.start() for found in re.finditer(FENCE, text)]
        self._still_going = still_going
        bare = text.strip()
        self._is_json = bare[:1] + bare[-1:] in ("[]", "{}") or (still_going and bare[:1] in ("[", "{"))

    def explain(self, loop: TextLoop) -> bool:
        # Ask of the middle, since the last copy can run over the fence that closes its block.
        fences = bisect(self._fences, (loop.first_copy_end + loop.end) // 2)
        fenced = fences % 2 == 1 and self._fences[fences - 1] < loop.first_copy_end
        fenced &= fences < len(self._fences) or self._still_going
        if loop.kind == "exact":
            return fenced and loop.length < _EXACT_IN_BLOCK
        return (fenced or self._is_json) and loop.length < _INEXACT_IN_BLOCK


def is_layout(loop: TextLoop, text: str, least_bytes: int, cut_off: bool, still_going: bool) -> bool:
    """Say whether this is a short run of zeros, blanks or punctuation that a table or a ruled line explains."""
    if loop.kind != "exact" or len(text[loop.onset : loop.end].encode()) >= LAYOUT_FACTOR * least_bytes:
        return False
    if any(map(str.isalpha, loop.unit)):
        return False
    is_ruled = bool(_RULING.fullmatch(loop.unit)) and not loop.unit.isspace()
    return still_going or not loop.at_end or (is_ruled and not cut_off)


class Request:
    """What a prompt says about repetition. It is read only once a loop has been found."""

    def __init__(self, prompt: str) -> None:
        self._prompt = prompt

    def explains(self, loop: TextLoop, text: str, still_going: bool) -> bool:
        stretch = text[loop.onset : loop.end]
        return bool(self._prompt) and (
            self._asks_for(loop, stretch, still_going)
            or self._holds(stretch)
            or (loop.kind == "template" and self._lists(stretch))
        )

    def _asks_for(self, loop: TextLoop, stretch: str, still_going: bool) -> bool:
        """The prompt gives a count, and the copies either meet it, or are what it names and stay within it."""
        copies, counts = loop.length / len(loop.unit), self._times
        letters = letters_of(loop.unit)
        # A stretch can begin anywhere in its unit.
        halves = letters[: len(letters) // 2], letters[len(letters) // 2 :]
        named = any(half in self._letters for half in halves if len(half) > 3) or self._names(loop, letters)
        if loop.kind == "counting" and (numbers := len(NUMBER.findall(loop.unit))):
            copies, counts = len(NUMBER.findall(stretch)) / numbers, counts + self._ranges
        least = 0 if named or still_going else 0.8
        return any(least * count <= copies <= 1.1 * count + 1 for count in counts)

    def _names(self, loop: TextLoop, letters: str) -> bool:
        if letters:
            return letters in self._letters
        return loop.kind == "counting" or (not loop.unit.isspace() and loop.unit.strip() in self._prompt)

    def _holds(self, stretch: str) -> bool:
        """The prompt repeats the same phrases as often, as when a log is to be quoted or reformatted."""
        letters = letters_of(stretch)
        if not letters:
            return stretch.strip() in self._prompt and not stretch.isspace()
        phrases = [letters[sample * len(letters) // _SAMPLES :][:12] for sample in range(_SAMPLES)]
        held = [self._letters.count(phrase) >= max(2, 0.8 * letters.count(phrase)) for phrase in phrases]
        return sum(held) >= _SAMPLES / 2

    def _lists(self, stretch: str) -> bool:
        """Each line fills the frame with another of the prompt's items, as in a notice for each of some names."""
        lines = [frozenset(words) for line in stretch.lower().splitlines() if (words := _WORD.findall(line))][:-1]
        uses = Counter(word for line in lines for word in line)
        slots = [frozenset(word for word in line if 2 * uses[word] <= len(lines)) for line in lines]
        return len(set(slots)) == len(slots) > 2 and all(slot and slot <= self._words for slot in slots)

    @cached_property
    def _words(self) -> set[str]:
        return set(_WORD.findall(self._prompt.lower()))

    @cached_property
    def _letters(self) -> str:
        return letters_of(self._prompt)

    @cached_property
    def _times(self) -> list[int]:
        return [_value(count) for count in _TIMES.findall(self._prompt.lower())]

    @cached_property
    def _ranges(self) -> list[int]:
        return [abs(_value(last) - int(first or 1)) + 1 for first, last in _RANGE.findall(self._prompt.lower())]


def _value(count: str) -> int:
    return _NUMBER_WORDS.get(count) or int(count.replace(",", ""))
