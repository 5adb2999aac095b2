"""One chat request under the guard: each attempt at the server, and the reply that they come to."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import ClientResponse

from ..detect.guard import ANSWER, ARGUMENTS, REASONING, Attempt, Guard
from ..progress import say
from .replies import REASONING_FIELDS, as_chunk, choice_of, chunk_of, event_of, events, joined, texts_in
from .servers import Body
from .upstream import Failure, Upstream

_LIMITS = ("max_completion_tokens", "max_tokens")
_LEAST_ROOM = 16  # tokens, for a live reply to be worth resuming
_ROOM_TO_ANSWER = 0.25  # of the limit, however much of it looping reasoning has used
_STRUCTURES = ("grammar", "json_schema", "structured_outputs", "guided_json")


class Refusal(Exception):
    """The server's own error, which the client gets as it is."""

    def __init__(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.status, self.headers, self.body = status, headers, body


@dataclass
class Reply:
    """What the server sent for one attempt."""

    headers: Mapping[str, str]
    events: list[bytes] = field(default_factory=list)
    sent: int = 0  # how many of the events a live client has had
    whole: bytes | None = None  # in place of events, if it was not streamed
    pieces: int = 0  # of text: about one for each token

    def completion(self, start: int = 0, stop: int | None = None) -> Body:
        return json.loads(self.whole) if self.whole else joined(list(map(chunk_of, self.events[start:stop])))


def can_be_guarded(request: object) -> bool:
    """Several choices, or speech, pass through. So does a request that makes no sense, for the server to refuse."""
    if not isinstance(request, dict) or request.get("n") not in (None, 1) or request.get("audio"):
        return False
    messages = request.get("messages")
    return isinstance(messages, list) and bool(messages) and all(isinstance(one, dict) for one in messages)


def last_request(messages: list[Body]) -> str:
    content = next((one.get("content") for one in reversed(messages) if one.get("role") == "user"), None)
    if isinstance(content, list):
        return "\n".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


class Exchange:
    def __init__(
        self,
        upstream: Upstream,
        request: Body,
        headers: Mapping[str, str],
        retries: int,
        send: Callable[[Reply, bytes], Awaitable[None]] | None = None,
        path: str = "/v1/chat/completions",
    ) -> None:
        """With `send`, the reply is live: each event that is safe to show goes to it at once."""
        form = request.get("response_format")
        is_data = (isinstance(form, dict) and form.get("type") != "text") or any(map(request.get, _STRUCTURES))
        self.guard = Guard(last_request(request["messages"]), retries, is_live=send is not None, is_data=is_data)
        self.request, self.replies = request, list[Reply]()
        self._upstream, self._headers, self._send, self._path = upstream, headers, send, path

    async def unguarded(self) -> Body:
        """Return the server's own reply, which nothing has watched."""
        async with self._asking(self.request) as response:
            return await response.json(content_type=None)

    async def guarded(self) -> Body:
        """Make the attempts, and return `completion`."""
        await self._attempt(self.request)
        while self._has_room() and self.guard.tries_again():
            await self._close_reasoning(self.guard.attempts[-2].missing_mark)
            try:
                await self._attempt(await self._next_request())
            except (Failure, Refusal):  # what the earlier attempts wrote is better than an error
                say("The server failed when it was asked again, so a reply that looped is cut off.")
                self.guard.attempts.pop()
                break
        return self.completion()

    @property
    def action(self) -> str:
        if not self.guard.alarms:
            return "passed"
        return "cut-off" if self.guard.gave_up else "resumed" if self.guard.is_live else "asked-again"

    def completion(self) -> Body:
        """Return the reply, or what a live client has not yet had of it."""
        guard = self.guard
        reply, attempt = self.replies[guard.chosen], guard.attempts[guard.chosen]
        completion = reply.completion(reply.sent)
        if not guard.alarms:
            return completion
        choice = choice_of(completion)
        message = choice["message"]
        if not guard.is_live:
            message["content"] = attempt.text() or message.get("content")
            first = choice_of(self.replies[0].completion())["message"]
            for name in filter(first.get, REASONING_FIELDS if attempt.reasoning else ()):
                message[name] = attempt.reasoning + (message.get(name) or "")
        if attempt.loop:
            message.pop("tool_calls", None)  # half a call is worse than none
            if attempt.part == ANSWER:
                message["content"] = "" if guard.is_live else attempt.before_loop
            elif attempt.part == REASONING and not guard.is_live:
                message |= dict.fromkeys(filter(message.get, REASONING_FIELDS), attempt.reasoning + attempt.before_loop)
            is_answer = attempt.part == ANSWER and not (guard.is_data or attempt.missing_mark)
            choice |= {"finish_reason": "stop" if is_answer else "length", "logprobs": None}
        return self._identity() | {"choices": [choice], "usage": self._usage(), "object": "chat.completion"}

    def delivered(self) -> Body:
        """Return all that the client got, as one completion."""
        sent = [chunk_of(event) for reply in self.replies for event in reply.events[: reply.sent]]
        return joined([*sent, as_chunk(self.completion())])

    async def _attempt(self, request: Body) -> None:
        # A stream can be stopped early. But only a whole reply of llama-server's echoes a turn that the client began.
        if not request.get("stream") and (
            self.guard.attempt.opening or request["messages"][-1].get("role") != "assistant"
        ):
            request = request | {"stream": True, "stream_options": {"include_usage": True}}
        async with self._asking(request) as response:
            self.replies.append(reply := Reply(response.headers))
            if response.content_type == "text/event-stream":
                await self._read(reply, events(response.content.iter_any()))
            else:
                reply.whole = await response.read()
                self._take(reply, as_chunk(reply.completion()))
                self.guard.attempt.close(choice_of(reply.completion()).get("finish_reason"))

    @asynccontextmanager
    async def _asking(self, request: Body) -> AsyncIterator[ClientResponse]:
        async with self._upstream.ask("POST", self._path, self._headers, json.dumps(request).encode()) as response:
            if response.status != 200:
                raise Refusal(response.status, response.headers, await response.read())
            try:
                yield response
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise Failure("The server's reply is not a chat completion.") from error

    async def _read(self, reply: Reply, stream: AsyncIterator[bytes]) -> None:
        attempt, finish_reason, holding = self.guard.attempt, None, False
        async for event in stream:
            chunk = chunk_of(event)
            if chunk.get("error"):
                raise Failure(str(chunk["error"]), body=chunk)
            reply.events.append(event)
            choice = choice_of(chunk)
            finish_reason = choice.get("finish_reason") or finish_reason
            is_stuck = self._take(reply, chunk)
            # A call is held back until it is whole, and the ending until it is known to be the ending.
            holding = holding or bool(finish_reason or (choice.get("delta") or {}).get("tool_calls"))
            if self._send and not holding:
                await self._send(reply, event if reply is self.replies[0] else self._as_continuation(chunk))
                reply.sent += 1
            if is_stuck and (holding or not self._send or attempt.is_at_break):
                return
        if not finish_reason:
            raise Failure("The server's reply broke off before its end.")
        if self._send and attempt.text().strip() and not (attempt.text(ARGUMENTS) or attempt.missing_mark):
            return  # the client has had all of its answer
        attempt.close(finish_reason)

    def _take(self, reply: Reply, chunk: Body) -> bool:
        texts = list(texts_in(choice_of(chunk).get("delta") or {}))
        reply.pieces += bool(texts)
        for text, part in texts:
            self.guard.attempt.feed(text, part)
        return self.guard.attempt.loop is not None

    async def _close_reasoning(self, mark: str | None) -> None:
        """The next attempt is given this mark, so a live client must get it too."""
        if self._send and mark:
            reply, choice = self.replies[-1], {"index": 0, "delta": {"content": mark}, "finish_reason": None}
            event = event_of(self._identity() | {"object": "chat.completion.chunk", "choices": [choice]})
            reply.events.insert(reply.sent, event)
            await self._send(reply, event)
            reply.sent += 1

    async def _next_request(self) -> Body:
        guard, server = self.guard, await self._upstream.server(self._headers)
        request = server.penalised(self.request, guard.penalty)
        request = server.answering(request, guard.attempt.reasoning) if guard.attempt.reasoning else request
        request = server.continued(request, guard.attempt.opening) if guard.attempt.opening else request
        return request | self._room(guard.attempts[-2])

    def _room(self, looped: Attempt) -> dict[str, int]:
        """What a live client has had counts against its limit."""
        sent = sum(reply.sent for reply in self.replies)
        least = _ROOM_TO_ANSWER * (looped.part == REASONING or bool(looped.missing_mark))
        limits = {name: limit for name in _LIMITS if isinstance(limit := self.request.get(name), int) and limit > 0}
        return {name: max(limit - sent, round(least * limit)) for name, limit in limits.items()} if sent else {}

    def _has_room(self) -> bool:
        return min(self._room(self.guard.attempt).values(), default=_LEAST_ROOM) >= _LEAST_ROOM

    def _identity(self) -> Body:
        """The first attempt's id, model and the like, which a live client has seen."""
        return {
            name: value
            for name, value in self.replies[0].completion(stop=2).items()
            if name not in ("choices", "usage")
        }

    def _as_continuation(self, chunk: Body) -> bytes:
        (choice_of(chunk).get("delta") or {}).pop("role", None)  # a client would join it to the first
        return event_of(chunk | {"id": self._identity().get("id")}) if chunk else b""

    def _usage(self) -> Body:
        """A server does not count an attempt that was stopped. That counts by its pieces, and another's prompt."""
        stated = [reply.completion().get("usage") or {} for reply in self.replies]
        prompt = next((usage["prompt_tokens"] for usage in stated if "prompt_tokens" in usage), 0)
        read = sum(usage.get("prompt_tokens", prompt) for usage in stated)
        written = sum(
            usage.get("completion_tokens", reply.pieces) for usage, reply in zip(stated, self.replies, strict=True)
        )
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
