"""A server on loopback that answers from a script, and the proxy in front of it."""

import asyncio
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Scripted:
    """`answer` maps a request to a turn: a dict with any of content, reasoning_content, arguments and finish."""

    answer: object
    owner: str = "llamacpp"
    cut: int = 10**6  # bytes in each write
    pause: float = 0  # after each event
    requests: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    written: list = field(default_factory=list)  # for each request: the events sent, once it is over

    def runner(self):
        application = web.Application(client_max_size=2**30)
        application.router.add_post("/v1/chat/completions", self._chat)
        application.router.add_route("*", "/{path:.*}", self._other)
        return web.AppRunner(application, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)

    async def _other(self, request):
        if request.path == "/v1/models":
            return web.json_response({"object": "list", "data": [{"id": "m", "owned_by": self.owner}]})
        seen = f"{request.method} {request.path_qs} {await request.text()}"
        return web.Response(text=seen, status=307, headers={"Location": "/elsewhere", "X-Own": "kept"})

    async def _chat(self, request):
        self.requests.append(body := await request.json())
        self.headers.append(request.headers)
        turn = self.answer(body)
        if "status" in turn:
            return web.json_response({"error": {"message": "No."}}, status=turn["status"], headers={"Retry-After": "7"})
        if not body.get("stream"):
            return web.json_response(whole(turn))
        response, sent = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), 0
        await response.prepare(request)
        try:
            for event in events(turn, (body.get("stream_options") or {}).get("include_usage")):
                if sent == turn.get("breaks_at"):
                    await asyncio.sleep(turn.get("hangs", 0))
                    break
                for start in range(0, len(event), self.cut):
                    await response.write(event[start : start + self.cut])
                    await asyncio.sleep(0)
                sent += 1
                await asyncio.sleep(self.pause)
        finally:
            self.written.append(sent)
        return response


ABOUT = {"id": "chat-1", "created": 1, "model": "m", "system_fingerprint": "f"}
CALL = {"id": "call-1", "type": "function"}


def pieces(text):
    return re.findall(r"\s*\S{1,6}|\s+", text)


def usage(turn):
    count = sum(len(pieces(turn.get(name, ""))) for name in ("reasoning_content", "content", "arguments"))
    return {"prompt_tokens": 10, "completion_tokens": count, "total_tokens": 10 + count}


def whole(turn):
    message = {"role": "assistant", "content": None} | {
        n: turn[n] for n in ("reasoning_content", "content") if n in turn
    }
    if "arguments" in turn:
        message["tool_calls"] = [CALL | {"function": {"name": "save", "arguments": turn["arguments"]}}]
    choice = {"index": 0, "message": message, "finish_reason": turn.get("finish", "stop")}
    return ABOUT | {"object": "chat.completion", "choices": [choice], "usage": usage(turn)}


def events(turn, with_usage):
    deltas = [{"role": "assistant", "content": None}]
    deltas += [{name: piece} for name in ("reasoning_content", "content") for piece in pieces(turn.get(name, ""))]
    if "arguments" in turn:
        deltas.append({"tool_calls": [CALL | {"index": 0, "function": {"name": "save", "arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": one}}]} for one in pieces(turn["arguments"])]
    choices = [[{"index": 0, "delta": delta, "finish_reason": None}] for delta in deltas]
    chunks = [
        {"choices": one} for one in [*choices, [{"index": 0, "delta": {}, "finish_reason": turn.get("finish", "stop")}]]
    ]
    for chunk in [*chunks, *[{"choices": [], "usage": usage(turn)}] * bool(with_usage)]:
        data = json.dumps(ABOUT | {"object": "chat.completion.chunk"} | chunk, ensure_ascii=False)
        yield f"data: {data}\r\n\r\n".encode()
    yield b"data: [DONE]\n\n"


@contextmanager
def running(server):
    """Serve in a thread of its own, and yield the base address."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    async def start():
        runner = server.runner()
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=512).start()
        return runner

    runner = asyncio.run_coroutine_threadsafe(start(), loop).result()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
