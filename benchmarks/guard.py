"""The guard against its rivals on a file of requests, and what it costs.

The distinct requests are shuffled once. The first 200 are for reporting, and the rest for choosing a design.
"""

import argparse
import random
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd
import torch
from blind_labels import answer_ids, read_labels, write_sheets
from common import timed
from transformers import AutoModelForCausalLM

import replication_lib as rl
from replication_lib.models.model import Model
from replication_lib.tools.cure.cure import RIVALS

REPORTED, TOKENS = 200, 320
ENTRANTS = ("guard", "cut_off", *RIVALS, "dry_breakers=0.8", "dry_c=0.8")
_STORED = ["remedy", "strength", "case", "answer", "loop", "changed", "ended", "alarms", "tokens"]


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--corpus", required=True, help="a file of requests, in a column named prompt")
    parser.add_argument("--checkpoints", type=Path, default="runs/guard", help="also gets the sheets to be labelled")
    parser.add_argument("--tables", type=Path, default="benchmarks/guard_results")
    return parser


def shuffled_requests(corpus: str) -> list[str]:
    requests = sorted(set(rl.load_corpus(corpus, column="prompt")))
    random.Random(0).shuffle(requests)
    return requests


def store(name: str, answers: pd.DataFrame, options: argparse.Namespace) -> None:
    """Keep a row without text for each answer, and write out those that have no label yet."""
    answers = answers.assign(answer=answer_ids(answers), tokens=answers.generated_ids.map(len))
    options.tables.mkdir(parents=True, exist_ok=True)
    answers[_STORED].to_csv(options.tables / f"{name}.csv", index=False)
    for sheet in write_sheets(answers, read_labels(*options.tables.glob("labels*.csv")), options.checkpoints):
        print(f"To be labelled: {sheet}")


def contest(model: Model, requests: list[str], options: argparse.Namespace) -> None:
    result = rl.cure(model, requests, remedies=options.remedies, tasks=options.tasks, checkpoints=options.checkpoints)
    print(result.scores.drop(columns=["remedy", "strength"]).to_string(index=False))
    name = Path(model.name).name
    store(name, result.answers, options)
    result.tasks[["remedy", "strength", "case", "kind", "passed"]].to_csv(
        options.tables / f"{name}-tasks.csv", index=False
    )


def page(model: Model, requests: list[str], options: argparse.Namespace) -> None:
    plain, once = timed(lambda: rl.generate(model, requests, max_new_tokens=TOKENS))
    _, whole = timed(lambda: rl.cure(model, requests).save(options.checkpoints / "cure.html"))
    print(f"One pass over {len(plain)} requests: {once:.0f} s. The page: {whole:.0f} s, {whole / once:.1f}× that.")


def overhead(model: Model, requests: list[str], options: argparse.Namespace) -> None:
    """Time answers that raise no alarm with the guard and without, in turns, in both engines."""
    generate = partial(rl.generate, model, max_new_tokens=TOKENS)
    guarded = generate(requests, remedy="guard")
    quiet = [request for request, alarms in zip(requests, guarded.alarms, strict=True) if not alarms]
    peer, tokenizer = AutoModelForCausalLM.from_pretrained(model.name, dtype="float32"), model.vocabulary.tokenizer
    ids = guarded.prompt_ids[guarded.alarms == 0].iloc[0]
    engines = {
        f"our decoder, {len(quiet)} requests": (lambda: generate(quiet, remedy="guard"), lambda: generate(quiet)),
        "transformers, one request": (
            lambda: rl.guarded_generate(peer, tokenizer, ids, max_new_tokens=TOKENS),
            lambda: peer.generate(torch.tensor([ids]), max_new_tokens=TOKENS, do_sample=False),
        ),
    }
    for engine, (watched, plain) in engines.items():
        ratios = [timed(watched)[1] / timed(plain)[1] for _ in range(options.rounds)]
        print(f"{engine}: {median(ratios):.3f}× the time, the median of {[round(ratio, 3) for ratio in ratios]}")
    for row in guarded[guarded.alarms > 0].itertuples():
        theirs = rl.guarded_generate(peer, tokenizer, row.prompt_ids, max_new_tokens=TOKENS)
        print(f"With {row.alarms} alarm(s), the wrapper gives our tokens: {theirs.generated_ids == row.generated_ids}")


def main() -> None:
    parts = {part.__name__: part for part in (contest, page, overhead)}
    parser = argument_parser(__doc__)
    parser.add_argument("--part", choices=parts, default="contest")
    parser.add_argument("--requests", type=int, default=REPORTED)
    parser.add_argument("--remedies", nargs="+", default=ENTRANTS)
    parser.add_argument("--tasks", type=int, default=180)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    requests = shuffled_requests(options.corpus)[: min(REPORTED, options.requests)]
    parts[options.part](rl.load_model(options.model, chat=True), requests, options)


if __name__ == "__main__":
    main()
