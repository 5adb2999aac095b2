"""Repetition that the request asked for."""

import re
from collections import Counter
from functools import cached_property

import numpy as np

from .counting import NUMBER
from .letters import code_points, count_letters, letters_of
from .recycled import PHRASE, phrase_keys
from .text_loop import WORD, TextLoop

_TO_TEN = "one two three four five six seven eight nine ten"
_TEENS = "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = {
    **dict(zip(f"{_TO_TEN} {_TEENS} {_TENS}".split(), [*range(1, 20), *range(20, 100, 10)], strict=True)),
    **dict(zip("一二三四五六七八九", range(1, 10), strict=True)),
}
_MULTIPLIERS = {"hundred": 100, "thousand": 1000, "十": 10, "百": 100, "千": 1000}
_NUMBER_WORD = "|".join(sorted(_NUMBER_WORDS | _MULTIPLIERS, key=len, reverse=True))
_COUNT = rf"(\d{{1,6}}(?:,\d{{3}})?(?!\d)|(?:{_NUMBER_WORD})(?:[ -]?(?:{_NUMBER_WORD})){{0,4}})"
# Not a size, a product, a rate or a comparison: "1920 x 1080", "25x + 3", "3 times a day", "100x faster".
_TIMES = re.compile(
    rf"(?<![a-z\d,.]){_COUNT}[ -]?(?:(?:times|copies|x|mal|fois|ve[cz]es|volte|раза?|مر[ةا]ت?)\b|[次遍回번]|बार)"
    r"(?! ?[\d+*/=^−-]| (?:an?|per|as(?! an? )|the (?:size|\w+ of)|more|less|(?!over\b|togeth|aft|und)\w+er)\b)"
)
# A count asks for copies only beside a verb of writing or saying.
_ASKING = re.compile(
    r"\b(?:writ|say|repeat|print|type|output|copy|duplicat|echo|list|give|reply|respond|generat|show|return|spell|"
    r"schreib|sag|wiederhol|écri|répèt|répét|dis|escri|repit|scriv|ripet|напиш|повтор|скаж)"
    r"|写|寫|重复|重複|说|說|打印|输出|書|繰り返|言|써|쓰|반복|اكتب|كرر|लिख|दोहरा"
)
_RANGE = re.compile(
    rf"(?:\bcount(?: up)?|(?<!\d)(\d{{1,6}})) ?(?:to|through|bis|à|al?|hasta|до|数?到|至|から) ?{_COUNT}"
)
_NEAR = 500  # characters on either side of a count, where its verb and its text are looked for
_COUNTS_READ = 20
_SAMPLES = 8


class Request:
    """What a prompt says about repetition. It is read once, when a loop has been found."""

    def __init__(self, prompt: str) -> None:
        self._prompt = prompt

    def explains(self, loop: TextLoop, text: str, still_going: bool) -> bool:
        stretch = text[loop.onset : loop.end]
        return bool(self._prompt) and (
            self._asks_for_copies(loop, stretch, still_going)
            or (loop.kind == "counting" and self._asks_for_count(loop, stretch))
            or self._holds(stretch)
            or (loop.kind != "exact" and self._lists(stretch))
        )

    def _asks_for_copies(self, loop: TextLoop, stretch: str, still_going: bool) -> bool:
        """The prompt gives a count, and the copies either meet it, or are what it names and stay within it."""
        copies = _copies(loop, stretch)
        return any(
            (0 if still_going or _names(around, loop) else 0.8 * count) <= copies <= 1.1 * count + 1
            for count, around in self._times
        )

    def _asks_for_count(self, loop: TextLoop, stretch: str) -> bool:
        """The numbers stay in a range that the prompt gives, and stand alone or beside what it names."""
        numbers = [int(digits[-15:]) for digits in NUMBER.findall(stretch)]
        return any(
            _names(around, loop) and sum(not low <= number <= high for number in numbers) <= 0.1 * len(numbers) + 1
            for low, high, around in self._ranges
        )

    def _holds(self, stretch: str) -> bool:
        """The prompt repeats the same phrases as often, as when a log is to be quoted or reformatted."""
        own = _phrases(stretch)
        if not len(own):
            return not stretch.isspace() and stretch.strip() in self._prompt
        samples = own[np.arange(_SAMPLES) * len(own) // _SAMPLES]
        held = _times_in(self._phrases, samples) >= np.maximum(2, 0.8 * _times_in(np.sort(own), samples))
        return bool(held.sum() >= _SAMPLES / 2)

    def _lists(self, stretch: str) -> bool:
        """Each line fills the frame with another of the prompt's items, as in a notice for each of some names."""
        lines = [frozenset(words) for line in stretch.lower().splitlines() if (words := WORD.findall(line))][:-1]
        uses = Counter(word for line in lines for word in line)
        slots = [frozenset(word for word in line if 2 * uses[word] <= len(lines)) for line in lines]
        return len(set(slots)) == len(slots) > 2 and all(slot and slot <= self._words for slot in slots)

    @cached_property
    def _words(self) -> set[str]:
        return set(WORD.findall(self._prompt.lower()))

    @cached_property
    def _phrases(self) -> np.ndarray:
        return np.sort(_phrases(self._prompt))

    @cached_property
    def _times(self) -> list[tuple[int, str]]:
        return [(_value(found[1]), around) for found, around in self._near(_TIMES) if _ASKING.search(around)]

    @cached_property
    def _ranges(self) -> list[tuple[int, int, str]]:
        ends = [(int(found[1] or 1), _value(found[2]), around) for found, around in self._near(_RANGE)]
        return [(min(first, last), max(first, last), around) for first, last, around in ends]

    def _near(self, pattern: re.Pattern[str]) -> list[tuple[re.Match[str], str]]:
        prompt = self._prompt.lower()
        found = list(pattern.finditer(prompt))[-_COUNTS_READ:]
        return [(one, prompt[max(0, one.start() - _NEAR) : one.end() + _NEAR]) for one in found]


def _copies(loop: TextLoop, stretch: str) -> float:
    if loop.kind == "counting" and (numbers := len(NUMBER.findall(loop.unit))):
        return len(NUMBER.findall(stretch)) / numbers
    return loop.length / len(loop.unit)


def _names(prompt: str, loop: TextLoop) -> bool:
    if not count_letters(loop.unit):
        return loop.kind == "counting" or (not loop.unit.isspace() and loop.unit.strip() in prompt)
    # A stretch can begin anywhere in its unit.
    letters = letters_of(loop.unit)
    halves = [half for half in (letters[: len(letters) // 2], letters[len(letters) // 2 :]) if len(half) > 3]
    return any(part in letters_of(prompt) for part in [letters, *halves])


def _phrases(text: str) -> np.ndarray:
    letters = letters_of(text)
    return phrase_keys(code_points(letters)) if len(letters) >= PHRASE else np.empty(0, np.uint64)


def _times_in(ordered: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return ordered.searchsorted(keys, "right") - ordered.searchsorted(keys)


def _value(count: str) -> int:
    """Read a number in digits or in words.

    >>> _value("1,000"), _value("two hundred twenty-five"), _value("三十二")
    (1000, 225, 32)
    """
    if count[0].isdigit():
        return int(count.replace(",", ""))
    total = units = 0
    for word in re.findall(_NUMBER_WORD, count):
        if word in _MULTIPLIERS:
            total, units = total + max(units, 1) * _MULTIPLIERS[word], 0
        else:
            units += _NUMBER_WORDS[word]
    return total + units
