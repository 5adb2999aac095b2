"""The guard inside the decoder. Going back is mostly free there: the cache hides whatever lies past a row's end."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from ..models.cache import cache_kind
from ..models.model import Model
from .choosers import Chooser, Key
from .decoder import Row, finish
from .guard import Guard
from .penalties import less


@dataclass
class GuardedRow(Row):
    guard: Guard = field(kw_only=True)
    rewinds: bool = True  # otherwise it leaves the batch at an alarm, to be read afresh

    def accept(self, choices: Iterable[int], end_ids: frozenset[int]) -> None:
        super().accept(choices, end_ids)
        self.review()

    def review(self) -> None:
        reason = "stop" if self.ended else None if self.remaining else "length"
        if (keep := self.guard.review(self.generated, reason)) is not None:
            del self.tokens[self.prompt_length + keep :]
            self.cached = min(self.cached, len(self.tokens) - 1)
            self.ended = self.guard.gave_up
            self.remaining = self.unwritten if self.rewinds else 0

    @property
    def unwritten(self) -> int:
        return 0 if self.ended else int(self.guard.limit) - len(self.generated)


def guarded(row: Row, guard: Guard) -> GuardedRow:
    """Put a row under a guard. One that is already written is read, and goes on only if it raises an alarm."""
    new = GuardedRow(list(row.tokens), row.prompt_length, row.key, row.remaining, ended=row.ended, guard=guard)
    new.review()
    return new


def finish_guarded(model: Model, rows: Sequence[GuardedRow], choose: Chooser) -> None:
    """Decode the rows in place. Without an alarm, `choose` sees a row's logits as they are."""
    # Rows may share a key, so they go by their places while they are decoded.
    keys = [row.key for row in rows]

    def penalised(logits: Tensor, histories: Sequence[np.ndarray], places: Sequence[Key]) -> list[int]:
        for index, (history, (place, generated)) in enumerate(zip(histories, places, strict=True)):
            if (guard := rows[place].guard).alarms:
                logits[index] = less(logits[index], guard.amounts(history[len(history) - generated :].tolist()))
        return choose(logits, histories, [(keys[place], step) for place, step in places])

    for place, row in enumerate(rows):
        row.key, row.rewinds = place, cache_kind(model).rewinds
    try:
        while any(row.unwritten for row in rows):
            for row in rows:
                row.remaining = row.unwritten
            finish(model, rows, penalised)
    finally:
        for row, key in zip(rows, keys, strict=True):
            row.key = key
