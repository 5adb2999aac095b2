"""A loop in a text, and the places where a copy can begin."""

import re
from typing import NamedTuple

WORD = re.compile(r"[^\W\d_]+")
# Coarsest first: lines, sentences, clauses, words. The full stop of "12." ends no sentence.
BREAKS = tuple(
    re.compile(pattern)
    for pattern in (
        r"\n(?:\r?\n)*",
        r"(?<!\d)[.!?\u061f\u0964] +|[\u3002\uff01\uff1f]",
        r"[,;\u060c] +|[\u3001\uff0c\uff1b]",
        r" +",
    )
)


class TextLoop(NamedTuple):
    """Places and lengths are in characters. The unit is the first copy."""

    onset: int
    unit: str
    length: int
    at_end: bool
    kind: str = "exact"  # or counting, template or reworded

    @property
    def first_copy_end(self) -> int:
        return self.onset + len(self.unit)

    @property
    def end(self) -> int:
        return self.onset + self.length
