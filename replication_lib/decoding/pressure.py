"""What the guard does to the logits once it has raised an alarm."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from typing import NamedTuple

from ..detect.wanted import FENCE
from ..models.vocabulary import Vocabulary
from .penalties import dry_amounts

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


class Pressure:
    def __init__(self, vocabulary: Vocabulary, prompt: str, end_ids: Set[int], design: Design) -> None:
        self._vocabulary, self._prompt, self._end_ids, self._design = vocabulary, prompt, end_ids, design
        self._texts: dict[int, str] = {}

    def amounts(self, generated: Sequence[int], alarms: int, resumed: int, limit: float) -> dict[int, float]:
        """Return what to subtract from each token's logit. It doubles with each alarm after the first."""
        design, text = self._design, "".join(map(self._text, generated))
        amounts = dry_amounts(design.phrase, self._words(generated))
        counted_from = max(0, resumed - design.memory, len(generated) - 2 * design.memory)
        for token, count in Counter(self._words(generated[counted_from:])).items():
            amounts[token] = amounts.get(token, 0) + design.word * count
        if design.spares_spelling and alarms <= _ALARMS_THAT_SPARE_SPELLING and text[-1:].isalpha():
            amounts = {token: amount for token, amount in amounts.items() if not self._text(token)[:1].islower()}
        if self._could_end(text):
            room_used = (len(generated) - resumed) / max(1, limit - resumed)
            amounts |= dict.fromkeys(self._end_ids, -design.ending * room_used)
        return {token: amount * 2 ** (alarms - 1) for token, amount in amounts.items()}

    def _words(self, tokens: Sequence[int]) -> list[int]:
        """Without digits and blanks, "6. Apple" repeats "5. Apple"."""
        return [token for token in tokens if (bare := self._text(token).strip()) and not bare.isdigit()]

    def _could_end(self, text: str) -> bool:
        whole = self._prompt + text
        is_thinking = whole.rfind("<think>") > whole.rfind("</think>")
        is_open = text.count(FENCE) % 2 or text.count("[") + text.count("{") > text.count("]") + text.count("}")
        return bool(_FINISHED.search(text[-2:])) and not (is_thinking or is_open or _UNFINISHED.search(text[-200:]))

    def _text(self, token: int) -> str:
        if token not in self._texts:  # after another, since some tokenizers drop the space that opens a text
            self._texts[token] = self._vocabulary.decode([*self._vocabulary.encode("a"), token]).partition("a")[2]
        return self._texts[token]
