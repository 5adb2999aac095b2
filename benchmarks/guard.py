"""The guard through the proxy, against its rivals, on a model that a server runs.

The distinct requests are shuffled once. The first 200 are for reporting, and the next 120 for choosing a design.
The server must give a request the same answer each time: for llama-server, start it with --flash-attn off.
"""

import argparse
import asyncio
import hashlib
import json
import random
from pathlib import Path
from typing import Any

import aiohttp
import pandas as pd
from aiohttp import web
from blind_labels import answer_ids, read_labels, write_sheets

import replication_lib as rl
from replication_lib.detect.guard import PENALTIES, Guard, Penalty
from replication_lib.serve.proxy import HEADER, Proxy
from replication_lib.serve.servers import Body
from replication_lib.serve.upstream import Upstream
from replication_lib.tools.cure.tasks import wanted_tasks

REPORTED, FOR_DESIGN = 200, 120
DESIGNS = {
    "repetition penalty 1.1": Penalty(1.1),
    "repetition penalty 1.2": Penalty(1.2),
    "frequency penalty 0.4": Penalty(1.0, 0.4),
    "repetition penalty 1.1 and frequency penalty 0.2": Penalty(1.1, 0.2),
}
_STORED = ["remedy", "case", "answer", "flagged", "changed", "ended", "action", "tokens"]


class Trial:
    """Asks the server, directly or through the proxy, and keeps every answer so that a stopped run resumes."""

    def __init__(self, options: argparse.Namespace, upstream: Upstream, proxy: str) -> None:
        self.options, self.upstream, self.proxy = options, upstream, proxy
        self._turn, self._file = asyncio.Semaphore(options.at_once), options.work / f"{options.model}.jsonl"
        self._file.touch()
        self._known = {row["key"]: row for row in map(json.loads, self._file.read_text().splitlines())}

    def request(self, *turns: str) -> Body:
        messages = [{"role": role, "content": text} for role, text in zip(("user", "assistant"), turns, strict=False)]
        return {"messages": messages, "temperature": 0, "max_tokens": self.options.tokens, "cache_prompt": False}

    async def answers(
        self, requests: list[Body], penalty: Penalty | None = None, guarded: bool = False
    ) -> pd.DataFrame:
        server = await self.upstream.server({})
        bodies = [server.penalised(request, penalty) if penalty else request for request in requests]
        return pd.DataFrame(await asyncio.gather(*(self._answer(body, guarded) for body in bodies)))

    async def _answer(self, body: Body, guarded: bool) -> dict[str, Any]:
        key = hashlib.sha256(json.dumps([body, PENALTIES] if guarded else body, sort_keys=True).encode()).hexdigest()
        if key not in self._known:
            url, patient = f"{self.proxy if guarded else self.upstream.base}/chat/completions", aiohttp.ClientTimeout()
            asking = self.upstream.session.post(url, json=body | {"model": self.options.model}, timeout=patient)
            async with self._turn, asking as response:
                response.raise_for_status()
                reply, action = await response.json(), response.headers.get(HEADER)
            (choice,) = reply["choices"]
            row = {"key": key, "text": choice["message"]["content"], "finish": choice["finish_reason"]}
            self._known[key] = row | {"tokens": reply["usage"]["completion_tokens"], "action": action}
            with self._file.open("a") as file:
                print(json.dumps(self._known[key]), file=file)
        return {"action": None} | self._known[key]


def shuffled_requests(corpus: str) -> list[str]:
    requests = sorted(set(rl.load_corpus(corpus, column="prompt")))
    random.Random(0).shuffle(requests)
    return requests


def cut_off(request: str, plain: pd.Series) -> dict[str, Any]:
    """Replay a plain answer under a guard that does not ask again."""
    attempt, text = Guard(request, retries=0).attempt, plain.text
    if not (
        any(attempt.feed(text[start : start + 4]) for start in range(0, len(text), 4)) or attempt.close(plain.finish)
    ):
        return dict(plain)
    spent = round(plain.tokens * len(attempt.text()) / len(text))
    return {"text": attempt.before_loop, "finish": "stop", "tokens": spent, "action": "cut-off"}


async def contest(trial: Trial, requests: list[str]) -> dict[str, pd.DataFrame]:
    bodies = [trial.request(text) for text in requests[: min(REPORTED, trial.options.requests)]]
    plain = await trial.answers(bodies)
    tables = {"none": plain, "guard": await trial.answers(bodies, guarded=True)}
    tables["cut_off"] = pd.DataFrame([cut_off(requests[case], row) for case, row in plain.iterrows()])
    if not trial.options.no_rivals:
        tables["penalty"] = penalised = await trial.answers(bodies, PENALTIES[1])
        again = penalised.assign(tokens=plain.tokens + penalised.tokens)
        tables["at_limit"] = plain.where(plain.finish != "length", again, axis=0)
    return {remedy: table.assign(request=requests[: len(table)]) for remedy, table in tables.items()}


async def designs(trial: Trial, requests: list[str]) -> dict[str, pd.DataFrame]:
    """Ask again under each penalty, wherever the plain answer reached the limit."""
    requests = requests[REPORTED : REPORTED + FOR_DESIGN]
    plain = (await trial.answers(list(map(trial.request, requests)))).assign(request=requests)
    again, tables = plain[plain.finish == "length"], {"none": plain}
    for name, penalty in DESIGNS.items():
        table = await trial.answers(list(map(trial.request, again.request)), penalty)
        tables[name] = table.set_axis(again.index).assign(request=again.request)
    return tables


async def tasks(trial: Trial, _: list[str]) -> dict[str, pd.DataFrame]:
    """Each remedy meets the tasks that the model passes unaided."""
    chosen, tables = pd.Series(wanted_tasks(trial.options.requests)), {}
    for remedy, how in {"none": {}, "guard": {"guarded": True}, "penalty": {"penalty": PENALTIES[1]}}.items():
        bodies = [
            trial.request(task.request, task.opening) | {"max_tokens": len(task.solution) // 2} for task in chosen
        ]
        texts = (await trial.answers(bodies, **how)).text  # type: ignore[arg-type]
        passed = [
            task.passes(task.opening + text.removeprefix(task.opening))
            for task, text in zip(chosen, texts, strict=True)
        ]
        tables[remedy] = pd.DataFrame({"kind": [task.kind for task in chosen], "passed": passed}, chosen.index)
        chosen = chosen[tables["none"].passed.loc[chosen.index]]
    return tables


def store(tables: dict[str, pd.DataFrame], options: argparse.Namespace) -> None:
    """Keep a row without text for each answer, and write out those that have no label yet."""
    rows = pd.concat(tables, names=["remedy", "case"]).reset_index()
    if "text" in rows:
        rows["ended"], rows["changed"] = rows.finish != "length", rows.text != rows.case.map(tables["none"].text)
        rows["flagged"] = [
            bool(rl.find_loops(row.text, row.request, finish_reason=row.finish)) for row in rows.itertuples()
        ]
        rows["answer"] = answer_ids(rows)
        for sheet in write_sheets(rows, read_labels(*options.tables.glob("labels*.csv")), options.work):
            print(f"To be labelled: {sheet}")
        rows = rows[_STORED]
    rows.to_csv(options.tables / f"{options.model}-{options.part}-{options.tokens}.csv", index=False)


async def main() -> None:
    parts = {part.__name__: part for part in (contest, designs, tasks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", required=True, help="its base address")
    parser.add_argument("--model", required=True, help="the name that it is served under")
    parser.add_argument("--corpus", required=True, help="a file of requests, in a column named prompt")
    parser.add_argument("--part", choices=parts, default="contest")
    parser.add_argument("--requests", type=int, default=REPORTED, help="or tasks")
    parser.add_argument("--tokens", type=int, default=320)
    parser.add_argument("--no-rivals", action="store_true", help="leave out those that need more answers")
    parser.add_argument("--at-once", type=int, default=16)
    parser.add_argument(
        "--work", type=Path, default="runs/guard", help="gets the answers, and the sheets to be labelled"
    )
    parser.add_argument("--tables", type=Path, default="benchmarks/guard_results")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    requests = shuffled_requests(options.corpus)
    runner, upstream = Proxy(options.server, timeout=3600).runner(), Upstream(options.server)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with upstream.session:
        trial = Trial(options, upstream, f"http://127.0.0.1:{runner.addresses[0][1]}/v1")
        store(await parts[options.part](trial, requests), options)
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
