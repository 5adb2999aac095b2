"""What the guard does to the logits once it has raised an alarm, and the guard inside the decoder."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..detect.guard import Guard
from ..detect.wanted import FENCE
from ..models.cache import cache_kind
from ..models.model import Model
from .decoder import Row, finish
from .penalties import Histories, dry_factors
from .sampling import Chooser, Key

_FINISHED = re.compile(r"(?:\n|[.!?\u3002\uff01\uff1f][\"”)]?)\Z")
# "12.", "Dr.", "e.g.", a line that announces more, or an indented one, which may be code.
_UNFINISHED = re.compile(r"(?:(?:\d|\b[A-Z][a-z]{0,2}|\.[a-z]|www)\.|[:,;]\s*|(?:    |\t).*\n)\Z")
_ALARMS_THAT_SPARE_SPELLING = 2  # a loop may lie inside one word


class Design(NamedTuple):
    """No design in benchmarks/guard_designs.py clearly beat this. Strengths are in logits, at the first alarm."""

    phrase: float = 0.8  # DRY's multiplier
    word: float = 0.6  # for each earlier use of a token
    memory: int = 160  # kept tokens whose uses count: those of a long answer would ban "the" and the full stop
    ending: float = 10  # what end-of-text has gained by the token limit
    spares_spelling: bool = True


DESIGN = Design()


class Pressure:
    """Steers one answer away from what it has already said, and towards its end."""

    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self._texts: dict[int, str] = {}

    def __call__(self, logits: Tensor, generated: Sequence[int]) -> Tensor:
        """Lower one row's logits, twice as far with each alarm after the first."""
        if not self.guard.alarms:
            return logits
        amounts, lowered = self._amounts(generated), logits.clone()
        lowered[list(amounts)] -= logits.new_tensor(list(amounts.values()))
        return lowered

    def _amounts(self, generated: Sequence[int]) -> dict[int, float]:
        guard, text, words = self.guard, "".join(map(self._text, generated)), self._words(generated)
        factors = dry_factors(Histories.of([np.array(words, int)], [0], "cpu"))[0].tolist()
        # In rising order, so that each token keeps its longest match.
        amounts = {token: DESIGN.phrase * factor for factor, token in sorted(zip(factors, words[::-1], strict=False))}
        counted_from = max(0, guard.resumed - DESIGN.memory, len(generated) - 2 * DESIGN.memory)
        for token, count in Counter(self._words(generated[counted_from:])).items():
            amounts[token] += DESIGN.word * count
        if DESIGN.spares_spelling and guard.alarms <= _ALARMS_THAT_SPARE_SPELLING and text[-1:].isalpha():
            amounts = {token: amount for token, amount in amounts.items() if not self._text(token)[:1].islower()}
        if self._could_end(text):
            room_used = (len(generated) - guard.resumed) / max(1, guard.limit - guard.resumed)
            amounts |= dict.fromkeys(guard.end_ids, -DESIGN.ending * room_used)
        return {token: amount * 2 ** (guard.alarms - 1) for token, amount in amounts.items()}

    def _words(self, tokens: Sequence[int]) -> list[int]:
        """Without digits and blanks, "6. Apple" repeats "5. Apple"."""
        return [token for token in tokens if (bare := self._text(token).strip()) and not bare.isdigit()]

    def _could_end(self, text: str) -> bool:
        whole = self.guard.prompt + text
        is_thinking = whole.rfind("<think>") > whole.rfind("</think>")
        is_open = text.count(FENCE) % 2 or text.count("[") + text.count("{") > text.count("]") + text.count("}")
        return bool(_FINISHED.search(text[-2:])) and not (is_thinking or is_open or _UNFINISHED.search(text[-200:]))

    def _text(self, token: int) -> str:
        if token not in self._texts:  # after another, since some tokenizers drop the space that opens a text
            vocabulary = self.guard.vocabulary
            self._texts[token] = vocabulary.decode([*vocabulary.encode("a"), token]).partition("a")[2]
        return self._texts[token]


@dataclass(kw_only=True)
class _GuardedRow(Row):
    """Going back is mostly free: the cache hides whatever lies past a row's end."""

    guard: Guard
    steered: Chooser  # its chooser from the first alarm on
    rewinds: bool  # otherwise it leaves the batch at an alarm, to be read afresh

    def accept(self, choices: Iterable[int], end_ids: frozenset[int]) -> None:
        super().accept(choices, end_ids)
        self.review()

    def review(self) -> None:
        reason = "stop" if self.ended else None if self.remaining else "length"
        if (keep := self.guard.review(self.generated, reason)) is not None:
            del self.tokens[self.prompt_length + keep :]
            self.cached = min(self.cached, len(self.tokens) - 1)
            self.choose, self.ended = self.steered, self.guard.gave_up
            self.remaining = self.unwritten if self.rewinds else 0

    @property
    def unwritten(self) -> int:
        return 0 if self.ended else int(self.guard.limit) - len(self.generated)


def finish_guarded(model: Model, rows: Sequence[Row], guards: Sequence[Guard], choose: Chooser) -> None:
    """Decode each row in place, under its guard. What it already holds is read first."""
    rewinds, watched = cache_kind(model).rewinds, list[_GuardedRow]()
    for row, guard in zip(rows, guards, strict=True):
        start = list(row.tokens), row.prompt_length, row.key, row.remaining, choose, row.ended
        watched.append(_GuardedRow(*start, guard=guard, steered=_steered(guard, choose), rewinds=rewinds))
        watched[-1].review()
    while any(row.unwritten for row in watched):
        for row in watched:
            row.remaining = row.unwritten
        finish(model, watched)
    for row, done in zip(rows, watched, strict=True):
        row.tokens, row.ended, row.remaining = done.tokens, done.ended, 0


def _steered(guard: Guard, choose: Chooser) -> Chooser:
    press = Pressure(guard)

    def steered(logits: Tensor, histories: Sequence[np.ndarray], keys: Sequence[Key]) -> list[int]:
        written = (ids[len(ids) - count :].tolist() for ids, (_, count) in zip(histories, keys, strict=True))
        return choose(torch.stack(list(map(press, logits, written))), histories, keys)

    return steered
