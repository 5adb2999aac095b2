"""The guard over tokens, for any engine that writes them, and inside our decoder."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ..detect.guard import Guard, Penalty
from ..models.model import Model
from ..models.vocabulary import Vocabulary
from .decoder import Row, finish
from .sampling import Chooser

# Looks fall on fixed counts of tokens, so that drafts and batches cannot move an alarm.
_TOKENS_BETWEEN_LOOKS = 8
_ROOM_TO_ANSWER = 0.25  # of the limit: reasoning that loops is cut back to leave this much


class TokenGuard:
    """Follows the attempts at one answer of at most `limit` tokens. Each starts with the tokens in `opening`."""

    def __init__(self, vocabulary: Vocabulary, prompt_ids: Sequence[int], limit: float, retries: int) -> None:
        self.policy, self.limit = Guard(vocabulary.decode(prompt_ids), retries), limit
        self.opening: list[int] = []
        self._vocabulary, self._written = vocabulary, list[list[int]]()
        self._context = self._fed = self._looked = 0

    def is_stuck(self, generated: Sequence[int]) -> bool:
        """Read the attempt's new tokens, and say whether to stop it."""
        attempt, decode = self.policy.attempt, self._vocabulary.decode
        while not attempt.loop and self._looked + _TOKENS_BETWEEN_LOOKS <= len(generated):
            self._looked += _TOKENS_BETWEEN_LOOKS
            # With the piece before it, since some tokenizers drop the space that opens a text.
            text = decode(generated[self._context : self._looked])
            if not text.endswith("\ufffd") or self._looked - self._fed >= 4 * _TOKENS_BETWEEN_LOOKS:
                attempt.feed(text[len(decode(generated[self._context : self._fed])) :])
                self._context, self._fed = self._fed, self._looked
        return attempt.loop is not None

    def tries_again(self, generated: Sequence[int], ended: bool) -> bool:
        """Take an attempt that is over, and say whether another follows."""
        attempt, decode = self.policy.attempt, self._vocabulary.decode
        if self.is_stuck(generated):
            generated = generated[: self._looked]
        else:
            attempt.feed(decode(generated[self._context :])[len(decode(generated[self._context : self._fed])) :])
            attempt.close("stop" if ended else "length")
        self._written.append(list(generated))
        if not self.policy.tries_again():
            return False
        if mark := attempt.missing_mark:
            closing = self._vocabulary.encode(mark)
            room = max(0, int(self.limit * (1 - _ROOM_TO_ANSWER)) - len(closing))
            self.opening = (self._before_loop(len(self._written) - 1)[:room] + closing) * bool(room)
        self._context = self._fed = self._looked = len(self.opening)
        return True

    @property
    def generated(self) -> list[int]:
        """The tokens to return, once no attempt follows."""
        return self._before_loop(self.policy.chosen) if self.policy.gave_up else self._written[-1]

    @property
    def outcome(self) -> tuple[int, int, bool]:
        """The alarms, the tokens that were written but are not returned, and whether it gave up."""
        return self.policy.alarms, sum(map(len, self._written)) - len(self.generated), self.policy.gave_up

    def _before_loop(self, number: int) -> list[int]:
        tokens, decode = self._written[number], self._vocabulary.decode
        place = len(self.policy.attempts[number].before_loop)
        fitting = keep = bisect_right(range(len(tokens) + 1), place, key=lambda count: len(decode(tokens[:count]))) - 1
        while keep and decode(tokens[:keep]).endswith("\ufffd") and fitting - keep < 4:
            keep -= 1  # never half of a character
        return tokens[:keep]


@dataclass(kw_only=True)
class _WatchedRow(Row):
    guard: TokenGuard
    start: int  # of the tokens that the guard may take back

    def accept(self, choices: Iterable[int], end_ids: frozenset[int]) -> None:
        super().accept(choices, end_ids)
        if self.guard.is_stuck(self.tokens[self.start :]):
            self.remaining = 0


def finish_guarded(
    model: Model, rows: Sequence[Row], starts: Sequence[int], retries: int, choose: Callable[[Penalty], Chooser]
) -> list[TokenGuard]:
    """Decode each row in place. What it holds past its start counts as the beginning of its first attempt."""
    tries = [
        _WatchedRow(
            *(list(row.tokens), row.prompt_length, row.key, row.remaining, row.choose, row.ended),
            guard=TokenGuard(model.vocabulary, row.tokens[:start], len(row.tokens) - start + row.remaining, retries),
            start=start,
        )
        for row, start in zip(rows, starts, strict=True)
    ]
    going = tries
    while going:
        chooser = choose(going[0].guard.policy.penalty)  # all are at the same attempt
        for row in going:
            row.choose = chooser
        finish(model, [row for row in going if not row.ended and not row.guard.is_stuck(row.tokens[row.start :])])
        going = [row for row in going if row.guard.tries_again(row.tokens[row.start :], row.ended)]
        for row in going:
            row.tokens[row.start :], row.ended = row.guard.opening, False
            row.remaining = int(row.guard.limit) - len(row.guard.opening)
    for given, tried in zip(rows, tries, strict=True):
        given.tokens[tried.start :], given.remaining = tried.guard.generated, 0
        given.ended = tried.ended or tried.guard.policy.gave_up
    return [row.guard for row in tries]
