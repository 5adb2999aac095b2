"""Try remedies on a model as a server runs it: its weights may be quantised, and then loop on other requests."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import pandas as pd

from ...decoding.remedies import GUARD, REMEDIES, UNTOUCHED, setting_name
from ...detect.guard import Guard
from ...errors import InputError, printable
from ...methods.remedies.engines import served_fields
from ...methods.remedies.judge import Setting, with_loops
from ...progress import Advance, progress
from ...serve.exchange import Exchange, Refusal, last_request
from ...serve.replies import choice_of, texts_in
from ...serve.servers import Body, Server
from ...serve.upstream import Failure, Upstream
from .tasks import Task

KEY = "REPETITION_LAB_API_KEY"  # not OpenAI's own variable, whose key must not go to any server that is named
_AT_ONCE = 4
_RIVAL_ANYWHERE = Setting("frequency_penalty", 0.5)
_SPARE_TOKENS = 24


class Served(NamedTuple):
    base: str
    fields: Body  # of every request

    def answers(
        self, requests: Sequence[list[Body]], tasks: Mapping[int, Task], settings: list[Setting], by_default: bool
    ) -> tuple[Server, pd.DataFrame]:
        """Return the kind of server, and a judged row for each case and setting.

        If the settings are those `by_default`, any that it cannot run are left out, and not refused.
        """
        with ThreadPoolExecutor(1) as apart:  # Jupyter's thread has an event loop already
            return apart.submit(asyncio.run, self._answers(requests, tasks, settings, by_default)).result()

    async def _answers(
        self, requests: Sequence[list[Body]], tasks: Mapping[int, Task], settings: list[Setting], by_default: bool
    ) -> tuple[Server, pd.DataFrame]:
        upstream = Upstream(self.base)
        async with upstream.session:
            client = _Client(upstream, await upstream.server(_headers()), asyncio.Semaphore(_AT_ONCE))
            settings = _runnable(client.server, settings, by_default)
            cases = {case: self.fields | {"messages": turns, "temperature": 0} for case, turns in enumerate(requests)}
            cases |= {case: self._begun(task, client.server) for case, task in tasks.items()}

            async def tried(label: str, jobs: list[tuple[int, Setting]], plain: Mapping[int, Body]) -> list[Body]:
                with progress(label, len(jobs)) as advance:
                    rows = await asyncio.gather(
                        *(client.answer(cases[case], setting, plain.get(case), advance) for case, setting in jobs)
                    )
                return [_marked(row, case, tasks.get(case)) for row, (case, _) in zip(rows, jobs, strict=True)]

            plain = await tried("Answering", [(case, Setting(UNTOUCHED)) for case in cases], {})
            kept = {row["case"]: row for row in plain if row["passed"] or row["case"] not in tasks}
            others = await tried("Trying remedies", [(case, one) for one in settings for case in kept], kept)
        return client.server, with_loops(pd.DataFrame([*plain, *others]))

    def _begun(self, task: Task, server: Server) -> Body:
        limit = len(task.solution) // 2 + _SPARE_TOKENS
        request = self.fields | {"messages": [{"role": "user", "content": task.request}], "temperature": 0}
        return server.continued(request | {"max_tokens": limit}, task.opening)


class _Client(NamedTuple):
    upstream: Upstream
    server: Server
    turn: asyncio.Semaphore

    async def answer(self, request: Body, setting: Setting, plain: Body | None, advance: Advance) -> Body:
        retries = None if setting.remedy == UNTOUCHED else REMEDIES[setting.remedy].retries
        if plain and retries is not None and not _raises_alarm(plain):  # the proxy would pass it on
            row = plain
        else:
            async with self.turn:
                row = await self._asked(request | (served_fields(self.server, *setting[:2]) or {}), retries)
        advance(1)
        return row | {"remedy": setting.remedy, "strength": setting.strength}

    async def _asked(self, request: Body, retries: int | None) -> Body:
        exchange = Exchange(self.upstream, request, _headers(), retries or 0)
        try:
            completion = await (exchange.unguarded() if retries is None else exchange.guarded())
        except Refusal as refusal:
            said = printable(refusal.body[:300].decode(errors="replace"))
            raise InputError(
                f"The server refused a request ({refusal.status}: {said}). Any key goes in {KEY}."
            ) from None
        except Failure as failure:
            raise InputError(f"{failure} Check --server.") from None
        choice, guard = choice_of(completion), exchange.guard
        parts = {part: text for text, part in texts_in(choice["message"])}
        thought = f"<think>{parts['reasoning']}{'</think>' * ('answer' in parts)}" if "reasoning" in parts else ""
        spent = (completion.get("usage") or {}).get("completion_tokens", 0)
        tokens = min(spent, exchange.replies[guard.chosen].pieces) if guard.alarms else spent
        return {
            "prompt": last_request(request["messages"]),
            "text": thought + parts.get("answer", ""),
            "ended": choice["finish_reason"] != "length",
            **{"tokens": tokens, "alarms": guard.alarms, "discarded": spent - tokens, "gave_up": guard.gave_up},
        }


def _runnable(server: Server, settings: list[Setting], by_default: bool) -> list[Setting]:
    unfit = [one for one in settings if served_fields(server, one.remedy, one.strength) is None]
    if unfit and not by_default:
        raise InputError(f"{server.name} cannot run {setting_name(*unfit[0][:2])} through /v1. Leave it out.")
    fit = [one for one in settings if one not in unfit]
    return [*fit, _RIVAL_ANYWHERE] if fit == [Setting(GUARD)] and by_default else fit


def _raises_alarm(row: Body) -> bool:
    attempt = Guard(row["prompt"]).attempt
    pieces = (row["text"][start : start + 4] for start in range(0, len(row["text"]), 4))
    return any(map(attempt.feed, pieces)) or attempt.close("stop" if row["ended"] else "length")


def _marked(row: Body, case: int, task: Task | None) -> dict[str, Any]:
    """Some servers echo the opening that a task's answer was given, and some do not."""
    text = task.opening + row["text"].removeprefix(task.opening) if task else row["text"]
    return row | {"case": case, "text": text, "passed": bool(task and task.passes(text))}


def _headers() -> dict[str, str]:
    key = {"Authorization": f"Bearer {os.environ[KEY]}"} if os.environ.get(KEY) else {}
    return {"Content-Type": "application/json", **key}
