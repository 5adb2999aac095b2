"""The requests in a log that the model answered, in the form in which they can be sent again."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..logs.turns import MODEL, SYSTEM, USER, Form, Turn
from .entries import entries
from .sources import sources

_ROLES = {MODEL: "assistant", USER: "user", SYSTEM: "system"}
_OPEN_CONVERSATIONS = 1000


class Request(NamedTuple):
    messages: list[dict[str, str]] | None  # as for OpenAI's chat API; None if it holds more than text turns, or none
    answer: Turn
    where: str


class _History:
    def __init__(self) -> None:
        self.messages: list[dict[str, str]] | None = []
        self.key = 0

    def add(self, turn: Turn) -> None:
        self.key = hash((self.key, turn.speaker, turn.answer, turn.calls, turn.results))
        if turn.calls or turn.results or turn.unknown or turn.has_media or turn.speaker not in _ROLES:
            self.messages = None
        elif self.messages is not None and turn.answer:
            self.messages.append({"role": _ROLES[turn.speaker], "content": turn.answer})


def answered_requests(
    paths: Sequence[Path], *, column: str | None = None, encoding: str = "utf-8", file_format: str | None = None
) -> Iterator[Request]:
    """Yield each distinct request once, with its first answer; and each answer whose request cannot be sent."""
    seen: set[int] = set()
    threads: dict[tuple[str, str], _History] = {}
    for source, (_, record, reading) in entries(sources(paths, encoding, file_format), column, lambda *_: None):
        history = _History()
        if reading.form is Form.EVENT:
            name = source.name, reading.thread
            history = threads[name] = threads.pop(name, history)
            if len(threads) > _OPEN_CONVERSATIONS:
                del threads[next(iter(threads))]
        for number, turn in enumerate([*reading.turns, *reading.responses[:1]]):
            is_answer = turn.speaker == MODEL and (reading.form is not Form.REQUEST or number == len(reading.turns))
            if is_answer and (turn.answer or turn.reasoning or turn.calls):
                if not history.messages or history.messages[-1]["role"] != "user":
                    yield Request(None, turn, record.where)
                elif history.key not in seen:
                    seen.add(history.key)
                    yield Request(list(history.messages), turn, record.where)
            history.add(turn)
