"""Find every stretch of three or more copies in a long text, in about linear time."""

from collections.abc import Iterator, Sequence
from typing import AnyStr

from ..loops.cycles import SUSTAINED_COPIES, SUSTAINED_TOKENS
from ..loops.repeats import Repeat

# A last copy may fall this short, since texts are often stripped of the line breaks that would complete it.
SHORTFALL = 2


def stretches(text: AnyStr, least_length: int) -> Iterator[Repeat]:
    """Yield each maximal stretch of at least `least_length`, and of three copies less `SHORTFALL`.

    Periods are tried in bands. A block as long as a band's longest period holds a whole unit, so it next
    recurs exactly one period on. Blocks are spaced so that every such stretch holds one and its recurrence.

    >>> list(stretches("so: no no no no no!", 9))
    [Repeat(onset=3, period=3, length=15)]
    """
    backwards, find = text[::-1], text.find
    for shortest, longest in _bands(text, max(1, least_length // 3)):
        repeated = max((SUSTAINED_COPIES - 1) * shortest - SHORTFALL, least_length - longest)
        done, reach = 0, 2 * longest
        for start in range(0, len(text) - longest, max(1, repeated - longest + 1)):
            period = find(text[start : start + longest], start + 1, start + reach) - start
            if period >= shortest and start + longest + period > done:
                done = end_of_stretch(text, start, period)
                onset = len(text) - end_of_stretch(backwards, len(text) - start - period, period)
                if done - onset >= max(least_length, SUSTAINED_COPIES * period - SHORTFALL):
                    yield Repeat(onset, period, done - onset)


def _bands(text: AnyStr, first: int) -> Iterator[tuple[int, int]]:
    """Yield ranges of periods, but none from a fourfold range in which no short block recurs at all."""
    yield 1, first
    shortest, find = first + 1, text.find
    while SUSTAINED_COPIES * shortest - SHORTFALL <= len(text):
        block, last = shortest - 1, 4 * shortest
        starts = range(0, len(text) - shortest, shortest)
        if any(find(text[start : start + block], start + shortest, start + last + block) > 0 for start in starts):
            while shortest <= last:
                longest = min(last, int(1.42 * shortest))
                yield shortest, longest
                shortest = longest + 1
        shortest = last + 1


def sustained_loops(tokens: Sequence[int]) -> list[Repeat]:
    """Return the sustained loops anywhere in these tokens, of any period."""
    found = stretches("".join(map(chr, tokens)), SUSTAINED_TOKENS)
    return [loop for loop in found if loop.length >= SUSTAINED_COPIES * loop.period]


def end_of_stretch(text: AnyStr, start: int, period: int) -> int:
    """Compare slices of doubling, then halving, length: a character at a time would be slow."""
    end, step = start + period, 16
    while step:
        if text[end : end + step] == text[end - period : end - period + step]:
            end, step = end + step, 2 * step
        else:
            step //= 2
    return end
