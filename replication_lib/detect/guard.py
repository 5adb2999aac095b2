"""The guard's rules for one answer: when to go back, and how far.

It knows no engine, so our decoder and the wrapper around `transformers` follow the same rules.
"""

from bisect import bisect_right
from collections.abc import Sequence, Set

from ..models.vocabulary import Vocabulary
from .detection import find_loops
from .echoes import first_echo
from .text_loop import BREAKS, TextLoop
from .watcher import LoopWatcher

# Looks fall on fixed counts of tokens, so that drafts and batches cannot move an alarm.
_TOKENS_BETWEEN_LOOKS = 8
_NEAR_BREAK = 80  # characters


class Guard:
    """Watches one answer of at most `limit` tokens. The first `kept` were given, and are never taken back."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        prompt_ids: Sequence[int],
        end_ids: Set[int],
        limit: float,
        retries: int,
        kept: int = 0,
    ) -> None:
        self.vocabulary, self.prompt = vocabulary, vocabulary.decode(prompt_ids)
        self.end_ids, self.limit, self._retries, self._kept = end_ids, limit, retries, kept
        self.alarms = self.discarded = 0  # the second counts the tokens that were taken back
        self._watch_from(0, 0)

    @property
    def gave_up(self) -> bool:
        """The loop came back once too often, so the answer ends at its first copy."""
        return self.alarms > self._retries

    def review(self, generated: Sequence[int], finish_reason: str | None = None) -> int | None:
        """Read the answer's new tokens. On an alarm, return how many of its tokens to keep."""
        if loop := self._stuck(generated):
            seen = generated[: self._looked]
        elif finish_reason and (loop := self._overlooked(generated, finish_reason)):
            seen = generated
        else:
            return None
        text = self.vocabulary.decode(seen)
        place = min(_end_of_first_copy(text, found) for found in (loop, self._echo(text)) if found)
        fitting = bisect_right(range(len(seen)), place, key=lambda count: len(self.vocabulary.decode(seen[:count])))
        keep = fitting - 1
        while keep and self.vocabulary.decode(seen[:keep]).endswith("\ufffd") and fitting - keep < 4:
            keep -= 1  # never half of a character
        keep = max(keep, self._kept)
        self.alarms += 1
        self.discarded += len(seen) - keep
        self._watch_from(0, keep)
        return keep

    def notice(self, generated: Sequence[int]) -> None:
        """Where nothing can be taken back: count an alarm, and watch only what is written after it."""
        if self._stuck(generated):
            self.alarms += 1
            self._watch_from(self._looked, self._looked)

    def _overlooked(self, generated: Sequence[int], finish_reason: str) -> TextLoop | None:
        """Read the whole answer: only now can it be told that a code fence was never closed.

        One that ran out of tokens, or has looped before, has little to lose, so for it an echo is enough.
        """
        text, given = self.vocabulary.decode(generated), len(self.vocabulary.decode(generated[: self._kept]))
        loops = find_loops(text, self.prompt, finish_reason=finish_reason)
        echo = self._echo(text) if self.alarms or finish_reason == "length" else None
        return next((loop for loop in [*loops, echo] if loop and loop.end > given), None)

    def _echo(self, text: str) -> TextLoop | None:
        """Given tokens can hold an echo that no retry would remove, so only whole answers are read for one."""
        return None if self._kept else first_echo(text, self.prompt)

    def _watch_from(self, start: int, resumed: int) -> None:
        self._watcher, self.resumed = LoopWatcher(self.prompt), resumed
        self._context = self._fed = start
        self._looked = resumed - resumed % _TOKENS_BETWEEN_LOOKS

    def _stuck(self, generated: Sequence[int]) -> TextLoop | None:
        while self._looked + _TOKENS_BETWEEN_LOOKS <= len(generated):
            self._looked += _TOKENS_BETWEEN_LOOKS
            # With the piece before it, since some tokenizers drop the space that opens a text.
            text = self.vocabulary.decode(generated[self._context : self._looked])
            if text.endswith("\ufffd") and self._looked - self._fed < 4 * _TOKENS_BETWEEN_LOOKS:
                continue
            piece = text[len(self.vocabulary.decode(generated[self._context : self._fed])) :]
            self._context, self._fed = self._fed, self._looked
            if (loop := self._watcher.feed(piece)) and self._looked > self._kept:
                return loop
        return None


def _end_of_first_copy(text: str, loop: TextLoop) -> int:
    """An exact copy can begin and end inside a word, so move on to where a line, a sentence or a word ends."""
    end = loop.first_copy_end
    ahead = min(len(loop.unit), _NEAR_BREAK)
    for breaks in BREAKS:
        ends = (found.end() for found in breaks.finditer(text, loop.onset, end + ahead))
        if place := next((place for place in ends if end <= place < end + ahead), None):
            return place
    return end
