"""A chat completion, as it arrives in chunks and as a whole."""

import json
import re
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from typing import Any

from ..detect.guard import ANSWER, ARGUMENTS, REASONING
from .servers import Body

DONE = b"data: [DONE]\n\n"
REASONING_FIELDS = ("reasoning_content", "reasoning")
_GROWING = ("content", "refusal", "arguments", *REASONING_FIELDS)
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")


async def events(pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Yield each server-sent event as it was sent, wherever the network has cut them."""
    waiting = bytearray()
    async for piece in pieces:
        searched = max(0, len(waiting) - 3)
        waiting += piece
        while found := _BLANK_LINE.search(waiting, searched):
            end, searched = found.end(), 0
            yield bytes(waiting[:end])
            del waiting[:end]
    if waiting.strip() == DONE.strip():
        yield bytes(waiting)


def chunk_of(event: bytes) -> Body:
    """Return an event's data, which is empty for a comment or for the mark that ends a stream."""
    data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")).strip()
    return json.loads(data) if data.startswith(b"{") else {}


def event_of(chunk: Body) -> bytes:
    return f"data: {json.dumps(chunk)}\n\n".encode()


def choice_of(reply: Body) -> Body:
    return (reply.get("choices") or [{}])[0]


def texts_in(message: Body) -> Iterator[tuple[str, str]]:
    """Yield each piece of text in a message or a delta, with the part of the reply that it belongs to."""
    reasoning = next(filter(None, map(message.get, REASONING_FIELDS)), None)  # some servers give it under both names
    arguments = [(call.get("function") or {}).get("arguments") for call in message.get("tool_calls") or []]
    for text, part in [
        (reasoning, REASONING),
        (message.get("content"), ANSWER),
        *((one, ARGUMENTS) for one in arguments),
    ]:
        if text and isinstance(text, str):
            yield text, part


def joined(chunks: list[Body]) -> Body:
    """Return the completion that the server would have sent whole."""
    whole: Body = {}
    choice: Body = {"index": 0, "finish_reason": None}
    for chunk in chunks:
        whole |= {name: value for name, value in chunk.items() if value is not None or name not in whole}
        _merge(choice, choice_of(chunk))
    message = choice["message"] = {"role": "assistant", "content": None} | choice.pop("delta", {})
    for call in message.get("tool_calls") or []:
        call.pop("index", None)
    if message["content"] is None and not message.get("tool_calls"):
        message["content"] = ""
    return whole | {"object": "chat.completion", "choices": [choice]}


def as_chunk(completion: Body) -> Body:
    """Return one chunk that says all that a whole completion does."""
    choice = dict(choice_of(completion))
    delta = dict(choice.pop("message"))
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [call | {"index": number} for number, call in enumerate(calls)]
    return completion | {"object": "chat.completion.chunk", "choices": [choice | {"delta": delta}]}


def _merge(whole: Body, more: Body) -> None:
    for name, value in more.items():
        if whole.get(name) is None and isinstance(value, dict | list):
            whole[name] = type(value)()
        known: Any = whole.get(name)
        if isinstance(value, dict):
            _merge(known, value)
        elif isinstance(value, list):
            (_merge_calls if name == "tool_calls" else list.extend)(known, value)
        elif known and name in _GROWING:
            whole[name] = known + (value or "")
        elif value or known is None:
            whole[name] = value


def _merge_calls(calls: list[Body], pieces: list[Body]) -> None:
    for piece in pieces:
        # Some servers give every call the index 0, and tell them apart by their ids.
        same = (one for one in reversed(calls) if one.get("index") == piece.get("index"))
        call = next((one for one in same if piece.get("id") in (None, "", one.get("id"))), None)
        if call is None:
            calls.append(call := {})
        _merge(call, piece)
