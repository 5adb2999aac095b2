"""The guard's policy: when to act, what to ask for next, and which attempt to return.

It knows only text, so our decoder, `transformers` and the proxy all follow it.
"""

from typing import NamedTuple

from .detection import find_loops
from .reasoning import MARKS, missing_mark, split_reasoning
from .text_loop import BREAKS, TextLoop
from .watcher import LoopWatcher

ANSWER, REASONING, ARGUMENTS = "answer", "reasoning", "arguments"
SENTENCE_ENDS = tuple("\n.!?\u3002")
_NEAR_BREAK = 80  # characters


class Penalty(NamedTuple):
    repetition: float = 1.0
    frequency: float = 0.0
    frequency_alone: float = 0.0  # in place of both, where there is no repetition penalty


# For the first attempt, and for each one after an alarm. figures/remedies.md compares them with others.
PENALTIES = (Penalty(), Penalty(1.1, 0, 0.5), Penalty(1.1, 0.2, 1.0), Penalty(1.2, 0.2, 1.5))
RETRIES = len(PENALTIES) - 1


class Attempt:
    """One try at a reply, which goes on from finished `reasoning` and the `opening` of its answer."""

    def __init__(self, prompt: str, is_data: bool, reasoning: str = "", opening: str = "") -> None:
        self.reasoning, self.opening = reasoning, opening
        self.loop: TextLoop | None = None
        self.part = ANSWER  # where the loop is
        self._prompt, self._is_data = prompt, is_data
        self._pieces: dict[str, list[str]] = {ANSWER: [], REASONING: [], ARGUMENTS: []}
        self._watchers = {part: self._watcher(part) for part in self._pieces}
        self._answer_start, self._tail = 0, ""
        self.feed(opening)
        self.loop = None

    def text(self, part: str = ANSWER) -> str:
        return "".join(self._pieces[part])

    def feed(self, piece: str, part: str = ANSWER) -> bool:
        """Take the next piece, and say whether there has been an alarm."""
        self._pieces[part].append(piece)
        if part == ANSWER:
            recent, self._tail = self._tail + piece, (self._tail + piece)[-max(map(len, MARKS.values())) :]
            if any(mark in recent for mark in MARKS.values()):  # an answer may say again what its reasoning said
                self._watchers[part], self._answer_start, self._tail = self._watcher(part), len(self.text()), ""
                return self.loop is not None
        if not self.loop and (loop := self._watchers[part].feed(piece)):
            self._alarm(loop, part, self._answer_start if part == ANSWER else 0)
        return self.loop is not None

    def close(self, finish_reason: str | None) -> bool:
        """Read the whole reply, and say whether it loops. Reasoning that circled and then ended does not count."""
        raw, arguments = self.text(), self.text(ARGUMENTS)
        answer = split_reasoning(raw)[1]
        last = ARGUMENTS if arguments else ANSWER if raw else REASONING
        for part in dict.fromkeys([last, ANSWER]):
            text = answer if part == ANSWER and answer.strip() else self.text(part)
            reason, is_data = finish_reason if part == last else "stop", self._is_data_in(part)
            if not self.loop and (loops := find_loops(text, self._prompt, finish_reason=reason, is_data=is_data)):
                self._alarm(loops[0], part, len(self.text(part)) - len(text))
        return self.loop is not None

    @property
    def before_loop(self) -> str:
        """The looping part, as far as the line, sentence or word in which its first copy ends."""
        text = self.text(self.part)
        if not self.loop:
            return text
        end = self.loop.first_copy_end
        ahead = end + min(len(self.loop.unit), _NEAR_BREAK)
        ends = (found.end() for breaks in BREAKS for found in breaks.finditer(text, self.loop.onset, ahead))
        return text[: next((place for place in ends if end <= place < ahead), end)]

    @property
    def missing_mark(self) -> str | None:
        """What would close the reasoning, if it loops there and no server has set that apart from the answer."""
        return missing_mark(self._prompt, self.before_loop) if self.part == ANSWER else None

    @property
    def is_at_break(self) -> bool:
        """Say whether the looping part has come to the end of a line or a sentence since the alarm, or never will."""
        text = self.text(self.part)
        return not self.loop or len(text) > self.loop.end + 2 * _NEAR_BREAK or text.endswith(SENTENCE_ENDS)

    def _alarm(self, loop: TextLoop, part: str, start: int) -> None:
        self.loop, self.part = loop._replace(onset=loop.onset + start), part

    def _watcher(self, part: str) -> LoopWatcher:
        return LoopWatcher(self._prompt, is_data=self._is_data_in(part))

    def _is_data_in(self, part: str) -> bool:
        return part == ARGUMENTS or (part == ANSWER and self._is_data)


class Guard:
    """The attempts at one reply. `is_live` if they cannot be taken back, and `is_data` if the answer is structured."""

    def __init__(self, prompt: str, retries: int = RETRIES, *, is_live: bool = False, is_data: bool = False) -> None:
        self.retries, self.is_live, self.is_data = retries, is_live, is_data
        self.attempts = [Attempt(prompt, is_data)]
        self._prompt = prompt

    @property
    def attempt(self) -> Attempt:
        return self.attempts[-1]

    @property
    def penalty(self) -> Penalty:
        return PENALTIES[len(self.attempts) - 1]

    @property
    def alarms(self) -> int:
        return sum(attempt.loop is not None for attempt in self.attempts)

    @property
    def gave_up(self) -> bool:
        return self.attempt.loop is not None

    def tries_again(self) -> bool:
        """After an attempt that loops, begin the next, if there is to be one."""
        last = self.attempt
        if not last.loop or len(self.attempts) > self.retries:
            return False
        reasoning, opening = last.reasoning, last.opening
        if last.part == REASONING:  # thinking it all through again would cost as much, and may end the same way
            reasoning = last.before_loop
        elif mark := last.missing_mark:
            opening = last.before_loop + mark
        elif self.is_live:
            opening = last.before_loop if last.part == ANSWER else last.text(ANSWER)
            if opening and self.is_data:  # a server would begin its structure anew
                return False
        self.attempts.append(Attempt(self._prompt, self.is_data, reasoning, opening))
        return True

    @property
    def chosen(self) -> int:
        """Number the attempt to return: the one without a loop or else, to be cut off, the one that got furthest."""
        if not self.gave_up or self.is_live:
            return len(self.attempts) - 1
        reach = [(one.part == ANSWER and not one.missing_mark, len(one.before_loop)) for one in self.attempts]
        return reach.index(max(reach))
