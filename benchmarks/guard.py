"""The guard against its rivals on a file of requests, and what it costs.

The distinct requests are shuffled once. The first 200 are for reporting, and the rest for choosing a design.
"""

import argparse
import random
import time
from collections.abc import Callable
from typing import Any

import replication_lib as rl
from replication_lib.decoding.guard import Guard
from replication_lib.models.model import Model

REPORTED, TOKENS = 200, 320


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--corpus", required=True, help="a file of requests, in a column named prompt")
    parser.add_argument("--requests", type=int, default=REPORTED)
    parser.add_argument("--checkpoints", default="runs/guard-benchmark")
    return parser


def shuffled_requests(corpus: str) -> list[str]:
    requests = sorted(set(rl.load_corpus(corpus, column="prompt")))
    random.Random(0).shuffle(requests)
    return requests


def processor_time(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def contest(model: Model, requests: list[str], options: argparse.Namespace) -> None:
    result = rl.cure(model, requests, remedies=options.remedies, tasks=0, checkpoints=options.checkpoints)
    print(result.scores.drop(columns=["remedy", "strength", "tasks", "tasks_passed"]).to_string(index=False))


def tasks(model: Model, requests: list[str], options: argparse.Namespace) -> None:
    size = {"max_new_tokens": 1, "tasks": options.tasks}
    result = rl.cure(model, requests[:1], remedies=options.remedies, checkpoints=options.checkpoints, **size)
    print(result.tasks.pivot_table("passed", "remedy", "kind", "sum", margins=True).to_string())


def page(model: Model, requests: list[str], options: argparse.Namespace) -> None:
    """Time the whole page, and the guard's watch over the answers that raise no alarm, against one plain pass."""
    plain, once = processor_time(lambda: rl.generate(model, requests, max_new_tokens=TOKENS))
    quiet = watching = 0.0
    for row in plain.itertuples():
        alarmed, seconds = processor_time(lambda row=row: _alarms(model, row))  # type: ignore[misc]
        quiet, watching = quiet + len(row.generated_ids) * (not alarmed), watching + seconds * (not alarmed)
    per_token = once / plain.generated_ids.map(len).sum()
    print(f"One pass: {once:.0f} s. Watching a token adds {watching / quiet / per_token:.2%}.", flush=True)
    _, whole = processor_time(lambda: rl.cure(model, requests).save(f"{options.checkpoints}/cure.html"))
    print(f"The page: {whole:.0f} s, {whole / once:.1f} times one pass.")


def _alarms(model: Model, row: Any) -> bool:
    guard, ids = Guard(model.vocabulary, row.prompt_ids, retries=0), row.generated_ids
    stuck = any(guard.review(ids[:count]) is not None for count in range(len(ids)))
    return stuck or guard.review(ids, "stop" if row.outcome == "ended" else "length") is not None


def main() -> None:
    parts = {part.__name__: part for part in (contest, tasks, page)}
    parser = argument_parser(__doc__)
    parser.add_argument("--part", choices=parts, default="contest")
    parser.add_argument("--remedies", nargs="+")
    parser.add_argument("--tasks", type=int, default=125)
    options = parser.parse_args()
    requests = shuffled_requests(options.corpus)[: min(REPORTED, options.requests)]
    parts[options.part](rl.load_model(options.model, chat=True), requests, options)


if __name__ == "__main__":
    main()
