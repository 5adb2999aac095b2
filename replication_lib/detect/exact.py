"""Loops whose copies are identical, character for character."""

from ..loops.repeats import Repeat
from .stretches import end_of_stretch, stretches
from .text_loop import TextLoop

# Bytes of UTF-8 stand in for tokens in every script: this is 20 short words, or 20 Chinese characters.
LEAST_BYTES = 60
# People, too, write rules, indents and table borders. Inside a text, those must be this many times as long.
LAYOUT_FACTOR = 4
# A unit can hold its own ending several times. The limit keeps the search linear.
_ENDINGS_TRIED = 50


def exact_loops(text: str, least_copies: int, least_bytes: int) -> list[TextLoop]:
    """Return the loops in order, without those inside another.

    >>> exact_loops("Well, " + "I am sure. " * 6 + "Goodbye.", 3, 60)
    [TextLoop(onset=5, unit=' I am sure.', length=67, at_end=False, kind='exact')]
    """
    data = text.encode()
    # A text cut off at a token limit can end in half a character.
    last = len(text.rstrip().removesuffix("\ufffd"))
    loops: list[TextLoop] = []
    byte = character = 0
    for stretch in sorted(_whole_characters(data, found) for found in stretches(data, least_bytes)):
        character += len(data[byte : stretch.onset].decode())
        byte = stretch.onset
        unit = data[byte : byte + stretch.period].decode()
        length = len(data[byte : byte + stretch.length].decode())
        at_end = character + length >= last
        is_layout = not at_end and not any(map(str.isalnum, unit))
        copies = length // len(unit) + unit[length % len(unit) :].isspace() * (length % len(unit) > 0)
        if copies >= least_copies and stretch.length >= least_bytes * (LAYOUT_FACTOR if is_layout else 1):
            loop = TextLoop(character, unit, length, at_end)
            if loops and loops[-1].onset == loop.onset and loops[-1].end < loop.end:
                loops.pop()
            if not loops or loops[-1].end < loop.end:
                loops.append(loop)
    return loops


def loop_cut_short(text: str, least_copies: int, least_unit_bytes: int) -> list[TextLoop]:
    """Return the copies of a long unit that the text ends in, if there are enough, though fewer than three."""
    text = text.removesuffix("\ufffd")
    backwards = text[::-1]
    ending = backwards[:least_unit_bytes].encode()[:least_unit_bytes].decode(errors="ignore")
    period = len(ending) - 1
    for _ in range(_ENDINGS_TRIED):
        period = backwards.find(ending, period + 1)
        if period <= 0:
            break
        length = end_of_stretch(backwards, 0, period)
        if length >= least_copies * period:
            onset = len(text) - length
            return [TextLoop(onset, text[onset : onset + period], length, True)]
    return []


def _whole_characters(data: bytes, stretch: Repeat) -> Repeat:
    """Different characters can share their first or last bytes."""
    start, end = stretch.onset, stretch.onset + stretch.length
    while data[start] & 0xC0 == 0x80:
        start += 1
    while end < len(data) and data[end] & 0xC0 == 0x80:
        end -= 1
    return Repeat(start, stretch.period, end - start)
