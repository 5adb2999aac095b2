"""Follow conversations: count each of the model's turns once, and notice when it keeps taking the same one."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ..logs.chat_logs import Reading
from ..logs.turns import MODEL, SYSTEM, USER, Call, Turn

_LONGEST_ROUND = 4  # turns, as when an agent goes back and forth between two calls
_OPEN_CONVERSATIONS = 1000
_CONVERSATION_IDS = ("conversation_id", "conversationId", "session_id", "sessionId", "thread_id", "chat_id")


class Response(NamedTuple):
    turn: Turn
    prompt: str | None
    times_taken: int = 0  # in a row, if that makes a loop


class _Taken(NamedTuple):
    """One of the model's turns."""

    act: int | None  # a hash of its calls or else its answer; None if it is too short to tell
    after: int  # a hash of what was said since the model's last turn
    same: tuple[int, ...]  # for each length of round: how many turns running have equalled the one a round before
    same_after: tuple[int, ...]  # and how many of those also came after the same reply


class _Thread(NamedTuple):
    prompt: str | None = None
    heard: int = 0
    taken: tuple[_Taken, ...] = ()


class Conversations:
    def __init__(self, min_copies: int, min_bytes: int) -> None:
        self.resent = 0
        self._min_copies, self._min_bytes = min_copies, min_bytes
        self._seen: set[int] = set()  # each of the model's turns, hashed with all that came before it
        self._skipped: dict[int, int] = {}  # for a conversation that the model ended: how many turns were old
        self._open: dict[Any, _Thread] = {}

    def start_file(self) -> None:
        self._open.clear()

    def responses(self, reading: Reading, fields: dict[str, Any]) -> Iterator[Response]:
        if not reading.history and not reading.is_message:
            return (Response(turn, None) for turn in reading.responses)
        name = str(next(filter(None, map(fields.get, _CONVERSATION_IDS)), None))
        if reading.is_message:
            return self._next_message([*reading.history, *reading.responses], name)
        old = self._old_turns(reading.history, hash((name, str(fields.get("model"))))) if reading.is_transcript else 0
        return self._conversation(reading, old)

    def _conversation(self, reading: Reading, old: int) -> Iterator[Response]:
        thread = _Thread()
        for number, turn in enumerate(reading.history):
            thread = self._after(thread, turn)
            if turn.speaker == MODEL and reading.is_transcript:
                if number >= old:
                    yield self._response(thread, turn)
                else:
                    self.resent += 1
        for turn in reading.responses:
            yield self._response(self._after(thread, turn), turn) if thread.taken else Response(turn, thread.prompt)

    def _next_message(self, turns: list[Turn], name: str) -> Iterator[Response]:
        thread = self._open.pop(name, _Thread())
        for turn in turns:
            # Until someone else has spoken, the records may be responses that have nothing to do with each other.
            if turn.speaker != MODEL or thread != _Thread():
                thread = self._after(thread, turn)
            if turn.speaker == MODEL:
                yield self._response(thread, turn)
        self._open[name] = thread
        if len(self._open) > _OPEN_CONVERSATIONS:
            del self._open[next(iter(self._open))]

    def _old_turns(self, history: list[Turn], so_far: int) -> int:
        """Return how many turns at the start an earlier record has had."""
        old = 0
        for number, turn in enumerate(history, start=1):
            if turn.speaker != SYSTEM:  # it may hold the time of day
                so_far = hash((so_far, turn.speaker, turn.answer, turn.calls))
            if turn.speaker == MODEL:
                old = number if so_far in self._seen and number < len(history) else old
                self._seen.add(so_far)
        # The same whole conversation again is another sample, and counts as the first did.
        return self._skipped.setdefault(so_far, old) if history[-1].speaker == MODEL else old

    def _after(self, thread: _Thread, turn: Turn) -> _Thread:
        if turn.speaker != MODEL:
            prompt = turn.answer if turn.speaker == USER else thread.prompt
            return _Thread(prompt, hash((thread.heard, turn.answer)), thread.taken)
        if not (turn.calls or turn.answer.strip()):
            return thread
        act, same, same_after = self._act(turn), [0] * _LONGEST_ROUND, [0] * _LONGEST_ROUND
        for back, earlier in enumerate(reversed(thread.taken)):
            if act is not None and earlier.act == act:
                same[back] = thread.taken[-1].same[back] + 1
                same_after[back] = (thread.taken[-1].same_after[back] + 1) * (earlier.after == thread.heard)
        taken = (*thread.taken[1 - _LONGEST_ROUND :], _Taken(act, thread.heard, tuple(same), tuple(same_after)))
        return _Thread(thread.prompt, 0, taken)

    def _act(self, turn: Turn) -> int | None:
        if turn.calls:
            return hash(tuple(map(_in_one_spelling, turn.calls)))
        answer = " ".join(turn.answer.split())
        return hash(answer) if self._min_copies * len(answer.encode()) >= self._min_bytes else None

    def _response(self, thread: _Thread, turn: Turn) -> Response:
        if thread.taken and (turn.calls or turn.answer.strip()):
            last = thread.taken[-1]
            for length, (same, same_after) in enumerate(zip(last.same, last.same_after, strict=True), start=1):
                copies = same // length + 1
                # A call that keeps bringing news may be waiting for something, so it is given twice as long.
                brings_news = turn.calls and same_after < (self._min_copies - 2) * length
                if copies >= self._min_copies * (2 if brings_news else 1):
                    return Response(turn, thread.prompt, copies)
        return Response(turn, thread.prompt)


def _in_one_spelling(call: Call) -> Call:
    with suppress(ValueError, RecursionError):
        return call._replace(
            arguments=json.dumps(json.loads(call.arguments, parse_int=str, parse_float=str), sort_keys=True)
        )
    return call
