"""Follow conversations: count each of the model's turns once, and give it its request and its number."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass

from ..logs.turns import MODEL, SYSTEM, USER, Form, Reading, Turn
from .progress import Answers, Steps, action_of

_OPEN_CONVERSATIONS = 1000


@dataclass(eq=False)
class Response:
    turn: Turn
    prompt: str | None = None
    number: int = 1  # among the model's turns in its conversation
    times_taken: int = 0  # if that makes a loop
    awaits: int | None = None  # the key of its calls, while their results could still show that it is no loop


class _Thread:
    def __init__(self, min_copies: int, min_bytes: int, key: int) -> None:
        self.key = key  # a hash of all that was said
        self.prompt: str | None = None
        self.turns = 0  # the model's
        self.calls_key: int | None = None
        self.steps, self.answers = Steps(min_copies), Answers(min_copies, min_bytes)


class Conversations:
    def __init__(self, min_copies: int, min_bytes: int) -> None:
        self.resent = 0
        self._limits = min_copies, min_bytes
        self._seen: set[int] = set()  # each of the model's turns, hashed with all that came before it
        self._skipped: dict[int, int] = {}  # for a conversation that the model ended: how many turns were old
        self._open: dict[tuple[str, str], _Thread] = {}
        self._suspects: dict[int, list[Response]] = {}

    def responses(self, reading: Reading, file: str, model: str) -> Iterator[Response]:
        if reading.form is Form.EVENT:
            yield from self._event(reading.turns[0], (file, reading.thread))
        elif any(turn.speaker == MODEL for turn in reading.turns) or any(turn.calls for turn in reading.responses):
            yield from self._conversation(reading, hash((reading.thread, model)))
        else:
            prompt = next((turn.answer for turn in reversed(reading.turns) if turn.speaker == USER), None)
            yield from (Response(turn, prompt) for turn in reading.responses)

    def give_up_on(self, response: Response) -> None:
        for suspect in self._suspects.pop(response.awaits, []) if response.awaits is not None else []:
            suspect.awaits = None

    def _conversation(self, reading: Reading, key: int) -> Iterator[Response]:
        old = self._old_turns(reading.turns, key) if reading.form is Form.HISTORY else 0
        thread = _Thread(*self._limits, 0)
        for number, turn in enumerate(reading.turns):
            is_new = reading.form is not Form.REQUEST and number >= old
            self.resent += turn.speaker == MODEL and number < old
            if response := self._add(thread, turn, is_new=is_new):
                yield response
        for turn in reading.responses:
            if response := self._add(deepcopy(thread) if reading.responses[1:] else thread, turn, is_new=True):
                yield response

    def _event(self, turn: Turn, name: tuple[str, str]) -> Iterator[Response]:
        known = self._open.pop(name, None)
        thread = known or _Thread(*self._limits, hash(name))
        # Until someone else has spoken, the records may be responses that have nothing to do with each other.
        if known or turn.speaker != MODEL:
            self._open[name] = thread
        if len(self._open) > _OPEN_CONVERSATIONS:
            del self._open[next(iter(self._open))]
        if response := self._add(thread, turn, is_new=True):
            yield response

    def _old_turns(self, history: Sequence[Turn], so_far: int) -> int:
        """Return how many turns at the start an earlier record has had."""
        old = 0
        for number, turn in enumerate(history, start=1):
            if turn.speaker != SYSTEM:  # it may hold the time of day
                said = [call[:2] for call in turn.calls] + [result.text for result in turn.results]
                so_far = hash((so_far, turn.speaker, turn.answer, *said))
            if turn.speaker == MODEL:
                old = number if so_far in self._seen and number < len(history) else old
                self._seen.add(so_far)
        # The same whole conversation again is another sample, and counts as the first did.
        return self._skipped.setdefault(so_far, old) if history[-1].speaker == MODEL else old

    def _add(self, thread: _Thread, turn: Turn, *, is_new: bool) -> Response | None:
        response = self._add_models(thread, turn, is_new=is_new) if turn.speaker == MODEL else None
        for result in turn.results:
            thread.steps.receive(result)
            thread.key = hash((thread.key, result.text))
        if not thread.steps.is_waiting:
            self._close_turn(thread)
        if turn.speaker == USER:
            thread.prompt, thread.key = turn.answer, hash((thread.key, turn.answer))
            thread.steps.hear(turn.answer)
        return response

    def _add_models(self, thread: _Thread, turn: Turn, *, is_new: bool) -> Response | None:
        self._close_turn(thread)
        thread.turns += 1
        actions = list(map(action_of, turn.calls))
        times = thread.answers.add(turn, actions) if actions or turn.answer.strip() else 0
        thread.key = hash((thread.key, *actions) if actions else (thread.key, turn.answer))
        if actions:
            thread.calls_key = thread.key
            thread.steps.call(turn.calls, actions)
        if not is_new:
            return None
        response = Response(turn, thread.prompt, thread.turns, thread.steps.times() if actions else times)
        if actions and response.times_taken:
            response.awaits = thread.key
            self._suspects.setdefault(thread.key, []).append(response)
        return response

    def _close_turn(self, thread: _Thread) -> None:
        """The results have come. In a log of requests, they come in a later record than the calls."""
        if thread.calls_key is not None:
            for response in self._suspects.pop(thread.calls_key, []):
                response.times_taken, response.awaits = thread.steps.times(), None
            thread.steps.close_turn()
            thread.calls_key = None
