"""A pair's texts, with the unit placed as we place it or as the scripts do."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

import pandas as pd

from ...loops.pairs import measured_cycles, prefix, with_pair_numbers

__all__ = ["from_onset", "icl_text", "last_period", "measured_cycles", "with_texts"]


class Placed(NamedTuple):
    unit: list[int]
    start: int


def with_texts(pairs: pd.DataFrame, loops: pd.DataFrame) -> pd.DataFrame:
    """Give each of `build_pairs`'s rows its number, and the ids of its whole text."""
    cycles = loops[loops.outcome == "cycle"]
    ids = {name: [[*map(int, row)] for row in cycles[name]] for name in ("prompt_ids", "generated_ids")}
    return with_pair_numbers(pairs).assign(**ids)


def from_onset(pair: Any) -> Placed:
    return Placed([*map(int, pair.unit_ids)], len(pair.natural_prefix_ids))


def last_period(ids: Sequence[int]) -> Placed | None:
    """Return the fewest tokens, at least two, that end the text twice over, and where they first stand.

    The scripts leave out a text that opens with them.

    >>> last_period([9, 1, 2, 3, 1, 2, 3, 1]), last_period([1, 2, 1, 2])
    (Placed(unit=[2, 3, 1], start=2), None)
    """
    for period in range(2, len(ids) // 2 + 1):
        if (unit := ids[-period:]) == ids[-2 * period : -period]:
            start = next(place for place in range(len(ids)) if ids[place : place + period] == unit)
            return Placed(list(unit), start) if start else None
    return None


def icl_text(pair: Any, unit: list[int], tokens: int) -> tuple[tuple[int, ...], int]:
    """Return the unit written out to so many tokens, and the place of its first copy."""
    before = prefix(pair, "icl") or []
    return (*before, *islice(cycle(unit), tokens - len(before))), len(before)
