"""The proxy's cost: the time that it adds to a server's replies, and its memory with many streams at once."""

import argparse
import asyncio
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

import replication_lib as rl
from replication_lib.serve.proxy import HEADER
from replication_lib.serve.replies import DONE, choice_of, chunk_of, event_of, events
from replication_lib.tools.cure.requests import REQUESTS

_WORDS, _SECONDS_PER_WORD = 300, 0.02


@contextmanager
def proxy_before(upstream: str) -> Iterator[tuple[str, psutil.Process]]:
    command = [str(Path(sys.executable).with_name("repetition-lab")), "serve", "--upstream", upstream, "--port", "0"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.findall(r"http\S+/v1", process.stderr.readline())[-1], process
        finally:
            process.terminate()


async def ask(session: aiohttp.ClientSession, base: str, text: str, **fields: object) -> tuple[str, str | None]:
    """Return the answer, and what the proxy did."""
    body = {"messages": [{"role": "user", "content": text}], "temperature": 0, **fields}
    async with session.post(f"{base}/chat/completions", json=body, raise_for_status=True) as response:
        if fields.get("stream"):
            messages = [choice_of(chunk_of(one)).get("delta", {}) async for one in events(response.content.iter_any())]
        else:
            messages = [choice_of(await response.json())["message"]]
        return "".join(message.get("content") or "" for message in messages), response.headers.get(HEADER)


async def added_time(session: aiohttp.ClientSession, server: str, model: str, rounds: int) -> None:
    fields = {"model": model, "max_tokens": 200, "cache_prompt": False}
    with proxy_before(server) as (proxy, _):
        clean = [text for text in REQUESTS[:12] if (await ask(session, proxy, text, **fields))[1] == "passed"][:4]
        for stream in (False, True):
            ratios = []
            for _ in range(rounds):
                seconds = dict.fromkeys([server, proxy], 0.0)
                for text in clean:
                    for base in seconds:
                        started = time.perf_counter()
                        await ask(session, base, text, stream=stream, **fields)
                        seconds[base] += time.perf_counter() - started
                ratios.append(seconds[proxy] / seconds[server])
            spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
            print(f"{len(clean)} replies, {stream=}: {statistics.median(ratios):.3f}× the time ({spread})")


async def many_streams(session: aiohttp.ClientSession, count: int) -> None:
    """Each stream is another stretch of human text, from a server that knows which to send."""
    words = " ".join(rl.load_corpus()).split()
    texts = [" ".join(words[number * _WORDS :][:_WORDS]) for number in range(count)]

    async def answer(request: web.Request) -> web.StreamResponse:
        text = texts[int(json.loads(await request.read())["messages"][0]["content"])]
        await (response := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
        for word in re.findall(r" ?\S+", text):
            await response.write(event_of({"choices": [{"index": 0, "delta": {"content": word}}]}))
            await asyncio.sleep(_SECONDS_PER_WORD)
        await response.write(event_of({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}) + DONE)
        return response

    (application := web.Application()).router.add_post("/v1/chat/completions", answer)
    await (runner := web.AppRunner(application)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    with proxy_before(f"http://127.0.0.1:{runner.addresses[0][1]}/v1") as (proxy, process):
        started, peak = time.perf_counter(), 0
        asking = asyncio.gather(*(ask(session, proxy, str(number), stream=True) for number in range(count)))
        while not asking.done():
            peak = max(peak, process.memory_info().rss)
            await asyncio.sleep(0.05)
    whole = sum(got == text for (got, _), text in zip(asking.result(), texts, strict=True))
    print(f"{whole} of {count} streams arrived whole, in {time.perf_counter() - started:.1f} s and {peak / 1e6:.0f} MB")
    await runner.cleanup()


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", help="the base address of a real one, to time its replies")
    parser.add_argument("--model", default="")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--streams", type=int, default=100)
    options, _ = parser.parse_known_args()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True)) as session:
        await many_streams(session, options.streams)
        if options.server:
            await added_time(session, options.server, options.model, options.rounds)


if __name__ == "__main__":
    asyncio.run(main())
