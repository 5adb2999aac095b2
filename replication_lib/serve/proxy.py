"""The web server that clients talk to."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from aiohttp import web
from multidict import CIMultiDict

from ..detect.guard import RETRIES
from ..errors import InputError
from ..progress import say
from .exchange import Exchange, Refusal, Reply, can_be_guarded
from .replies import DONE, as_chunk, choice_of, event_of
from .servers import Body
from .upstream import TIMEOUT, Failure, Upstream

HEADER = "X-Repetition-Guard"
LARGEST_REQUEST = 64 * 2**20
# These describe one connection, or a body that may be written anew.
_NOT_PASSED_ON = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "te", "trailer", "transfer-encoding"),
    *("upgrade", "host", "content-length", "expect"),
}


@dataclass
class Proxy:
    base: str
    host: str = "127.0.0.1"
    retries: int = RETRIES
    hold: bool = False
    log: Path | None = None
    timeout: float = TIMEOUT

    def runner(self) -> web.AppRunner:
        async def connected(_: web.Application) -> AsyncIterator[None]:
            self._upstream = Upstream(self.base, self.timeout)
            async with self._upstream.session:
                yield

        application = web.Application(client_max_size=LARGEST_REQUEST)
        application.cleanup_ctx.append(connected)
        application.router.add_route("*", "/{path:.*}", self._handle)
        # Cancelling a handler closes its connection upstream, so a client that leaves stops the server.
        return web.AppRunner(application, handler_cancellation=True, access_log=None, shutdown_timeout=1)

    async def serve(self, port: int) -> None:
        runner = self.runner()
        await runner.setup()
        try:
            self._append(b"")
            await web.TCPSite(runner, self.host, port).start()
            address = f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{runner.addresses[0][1]}/v1"
            say(f"Guarding {self.base}. Give your client {address} as its base address.")
            await asyncio.Event().wait()
        except OSError as error:
            raise InputError(f"Cannot start ({error}). Check --port, --host and --log.") from error
        finally:
            await runner.cleanup()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        # A web page can point a name of its own at this machine, and the server would no longer see that name.
        if _is_loopback(self.host) and not _is_loopback(request.url.host or ""):
            return _error(Failure("This proxy answers only to localhost.", 403))
        if ".." in request.path.split("/"):
            return _error(Failure("A path may not hold two dots.", 400))
        headers, body = _passed_on(request.headers, "content-encoding"), await request.read()
        try:
            is_chat = request.method == "POST" and request.path.rstrip("/") == "/v1/chat/completions"
            if is_chat and can_be_guarded(chat := _parsed(body)):
                return await self._guarded(request, chat, _passed_on(headers, "accept-encoding"))
            return await self._unguarded(request, headers, body)
        except Refusal as refusal:
            return web.Response(status=refusal.status, headers=_marked(refusal.headers, "passed"), body=refusal.body)
        except Failure as failure:
            return _error(failure)

    async def _unguarded(self, request: web.Request, headers: Mapping[str, str], body: bytes) -> web.StreamResponse:
        response = web.StreamResponse()
        try:
            async with self._upstream.ask(request.method, request.rel_url.raw_path_qs, headers, body or None) as theirs:
                response.set_status(theirs.status)
                response.headers.extend(_marked(theirs.headers, "unguarded"))
                await response.prepare(request)
                async for piece in theirs.content.iter_any():
                    await response.write(piece)
        except Failure:
            if not (response.prepared and request.transport):
                raise
            request.transport.abort()  # so that half of a body does not pass for the whole
        return response

    async def _guarded(self, request: web.Request, chat: Body, headers: Mapping[str, str]) -> web.StreamResponse:
        stream = web.StreamResponse()

        async def send(reply: Reply, event: bytes, action: str = "watching") -> None:
            if not stream.prepared:
                stream.headers.extend(_marked(reply.headers, action))
                stream.content_type = "text/event-stream"
                await stream.prepare(request)
            await stream.write(event)

        is_live = chat.get("stream") and not self.hold
        path = request.rel_url.raw_path_qs
        exchange = Exchange(self._upstream, chat, headers, self.retries, send if is_live else None, path)
        try:
            completion = await exchange.guarded()
        except Failure as failure:
            if not stream.prepared:
                raise
            await stream.write(event_of(failure.body))
            return stream
        if self.log:
            record = {"time": datetime.now(UTC).isoformat(), "request": chat, "response": exchange.delivered()}
            try:
                self._append(json.dumps(record | {"guard": exchange.action}).encode() + b"\n")
            except OSError as error:  # a full disk must not cost a client its reply
                say(f"A reply is missing from {self.log} ({error.strerror}).")
        reply = exchange.replies[0]
        if chat.get("stream") and (exchange.guard.alarms or not reply.whole):
            rest = _last_events(exchange) if exchange.guard.alarms else reply.events[reply.sent :]
            await send(reply, b"".join(rest), exchange.action)
            return stream
        headers = _marked(_passed_on(reply.headers, "content-type"), exchange.action)
        body = reply.whole if reply.whole and not exchange.guard.alarms else json.dumps(completion).encode()
        return web.Response(body=body, headers=headers, content_type="application/json")

    def _append(self, line: bytes) -> None:
        if self.log:
            with open(self.log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(line)


def _last_events(exchange: Exchange) -> list[bytes]:
    """End a stream that had an alarm. Its header may be long gone, so its last chunk says what was done."""
    chunk = as_chunk(exchange.completion()) | {"repetition_guard": exchange.action}
    if any(reply.sent for reply in exchange.replies):
        choice_of(chunk)["delta"].pop("role")
    usage, options = chunk.pop("usage"), exchange.request.get("stream_options") or {}
    counted: list[Body] = [chunk | {"choices": [], "usage": usage}] if options.get("include_usage") else []
    return [*map(event_of, [chunk, *counted]), DONE]


def _parsed(body: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(body)
    return None


def _passed_on(headers: Mapping[str, str], *also_not: str) -> CIMultiDict[str]:
    return CIMultiDict(
        (name, value) for name, value in headers.items() if name.lower() not in {*_NOT_PASSED_ON, *also_not}
    )


def _marked(headers: Mapping[str, str], action: str) -> CIMultiDict[str]:
    marked = _passed_on(headers)
    marked[HEADER] = action
    return marked


def _error(failure: Failure) -> web.Response:
    return web.json_response(failure.body, status=failure.status, headers={HEADER: "failed"})


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
