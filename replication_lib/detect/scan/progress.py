"""Notice a model that gets nowhere: the same call brings the same result, or it gives the same answer, again."""

import json
import re
from collections import Counter, deque
from contextlib import suppress
from string import digits
from typing import NamedTuple

from ..logs.turns import Call, Result, Turn

_STEPS_KEPT = 10_000
_LONGEST_ROUND_OF_ANSWERS = 4
# Arguments in which the model says why it acts. The labels are real content, except beside something to run or open.
_REASONS = {"thought", "thoughts", "reason", "reasoning", "rationale", "explanation", "justification", "intent"}
_LABELS = {"description", "title", "summary", "label", "comment", "purpose"}
_TARGETS = {"command", "cmd", "code", "script", "query", "pattern", "prompt", "url", "path", "file_path"}
# What differs between two runs that did the same: how long they took, and Codex's name for the output.
_TIMING = re.compile(r'\.\d+ ?m?s(?:econds)?\b|duration_seconds": ?[\d.]+|Chunk ID: \w+')


class Action(NamedTuple):
    whole: int  # a hash of the call
    deed: int  # of the call without its labels
    is_talk: bool  # it holds nothing but reasons, as a call to a tool "think" does


class _Seen(NamedTuple):
    times: int  # that count towards a loop
    at: int
    before: int  # the time before that


def action_of(call: Call) -> Action:
    with suppress(ValueError, RecursionError):
        arguments = json.loads(call.arguments, parse_int=str, parse_float=str)
        whole = hash((call.name, json.dumps(arguments, sort_keys=True)))
        labels = set()
        if isinstance(arguments, dict):
            labels = arguments.keys() & (_REASONS | _LABELS if arguments.keys() & _TARGETS else _REASONS)
        if not labels:
            return Action(whole, whole, False)
        rest = {name: value for name, value in arguments.items() if name not in labels}
        return Action(whole, hash((call.name, json.dumps(rest, sort_keys=True))) if rest else whole, not rest)
    return Action(hash(call[:2]), hash(call[:2]), False)


class Steps:
    """An agent's steps, each a call with its result. A step that it has never taken is progress."""

    def __init__(self, min_copies: int) -> None:
        self._min_copies = min_copies
        self._now = self._progress_at = 0
        self._seen: dict[int, _Seen] = {}
        self._last_result: dict[int, int | None] = {}  # by deed
        # The last turn's calls, their results, and the places of those that have none yet, by id.
        self._actions: list[Action] = []
        self._results: list[int | None] = []
        self._waiting: dict[str | int, int] = {}

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def call(self, calls: tuple[Call, ...], actions: list[Action]) -> None:
        """Until its result comes, a call is taken to bring what it brought last time."""
        self._actions, self._results = actions, [self._last_result.get(action.deed) for action in actions]
        for place, call in enumerate(calls):
            self._waiting[call.id if call.id and call.id not in self._waiting else place] = place

    def receive(self, result: Result) -> None:
        if self._waiting:
            place = self._waiting.pop(result.id if result.id in self._waiting else next(iter(self._waiting)))
            *timed, rest = _TIMING.split(result.text)
            self._results[place] = hash((rest, *(piece.rstrip(digits) for piece in timed)))

    def hear(self, request: str) -> None:
        """A user who says something new gives a reason to do the same again."""
        self._take(hash(request), is_talk=False)

    def times(self) -> int:
        """Return how often the last turn's calls have now been made to no effect, if that makes a loop."""
        steps = list(zip(self._actions, self._results, strict=True))
        times = max(Counter((action.whole, result) for action, result in steps).values(), default=0)
        counts = [(self._times(hash((action.deed, result))), action.is_talk) for action, result in steps]
        if all(count > 1 or is_talk for count, is_talk in counts):
            times = max([times, *(count for count, _ in counts)])
        return times if times >= self._min_copies else 0

    def close_turn(self) -> None:
        for action, result in dict.fromkeys(zip(self._actions, self._results, strict=True)):
            self._last_result[action.deed] = result
            self._take(hash((action.deed, result)), is_talk=action.is_talk)
        self._actions, self._results, self._waiting = [], [], {}

    def _take(self, step: int, *, is_talk: bool) -> None:
        if len(self._seen) > _STEPS_KEPT:
            self._seen, self._last_result = {}, {}
        times, seen = self._times(step), self._seen.get(step)
        self._now += 1
        self._seen[step] = _Seen(times, self._now, seen.at if seen else self._now)
        if not (seen or is_talk):
            self._progress_at = self._now

    def _times(self, step: int) -> int:
        if not (seen := self._seen.get(step)):
            return 1
        # All of a loop's first round is new, so it counts if the second round was at least as long.
        was_a_round = seen.before >= self._progress_at or seen.at - seen.before <= self._now + 1 - seen.at
        return seen.times + 1 if seen.at >= self._progress_at and was_a_round else 2


class Answers:
    """A chat's answers, which loop if one comes again and again, or a short round of them does."""

    def __init__(self, min_copies: int, min_bytes: int) -> None:
        self._min_copies, self._min_bytes = min_copies, min_bytes
        self._last: deque[int | None] = deque(maxlen=_LONGEST_ROUND_OF_ANSWERS)
        self._same = [0] * _LONGEST_ROUND_OF_ANSWERS  # for each length of round: the turns running that fit it

    def add(self, turn: Turn, actions: list[Action]) -> int:
        """Return how many copies there now are, if that makes a loop."""
        answer = "" if actions else " ".join(turn.answer.split())
        is_long = self._min_copies * len(answer.encode()) >= self._min_bytes
        act = hash(tuple(actions)) if actions else hash(answer) if is_long else None
        for back, earlier in enumerate(self._last):
            self._same[back] = self._same[back] + 1 if act is not None and act == earlier else 0
        self._last.appendleft(act)
        copies = max(same // length + 1 for length, same in enumerate(self._same, start=1))
        return copies if copies >= self._min_copies and not actions else 0
