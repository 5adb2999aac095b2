"""Time greedy decoding against its peers, on the same prompts in the same process."""

import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
from common import CACHES, Rows, argument_parser, draw, left_padded, models, timed, transformers_generate, until_end
from guard import shuffled_requests
from llama_peer import llama_cpp_rate

import replication_lib as rl
from replication_lib.decoding.decoder import Row, finish
from replication_lib.decoding.sampling import greedy
from replication_lib.models.model import LOGIT_ROWS, Model
from replication_lib.models.products import narrow_passes

OURS = "replication_lib.generate"
NEAR_TIE = 0.02
TRANSFORMER_LENS_PROMPTS = 32  # one batch, to keep the benchmark short


def show(name: str, rows: Rows, seconds: float) -> float:
    rate = sum(map(len, rows)) / seconds
    print(f"{name:<58}{len(rows):>8}{seconds:>9.1f}{rate:>10.0f}", flush=True)
    return rate


def best_batch(run: Callable[..., Rows], prompts: Rows, tokens: int, batches: list[int], cache: str) -> int:
    """Try one batch of each size, if there is a choice."""
    rates = {
        batch: show(
            f"  trial: batch {batch}, {cache} cache", *timed(partial(run, prompts[:batch], tokens, batch, cache))
        )
        for batch in (batches if len(batches) > 1 else [])
    }
    return max(rates, key=rates.__getitem__, default=batches[0])


def transformer_lens_generate(model: Model, prompts: Rows, tokens: int) -> Rows:
    ids, mask = left_padded(model, prompts)
    output = model.bridge.generate(
        ids, attention_mask=mask, max_new_tokens=tokens, do_sample=False, return_type="tokens", verbose=False
    )
    return [until_end(model, row) for row in output[:, ids.shape[1] :].tolist()]


def without_drafts(model: Model, prompts: Rows, tokens: int) -> Rows:
    finish(model, rows := [Row(list(ids), len(ids), 0, tokens) for ids in prompts], drafts=False)
    return [row.generated for row in rows]


def teacher_force(model: Model, prompts: Rows, generated: Rows) -> Rows:
    """Pick every token with all of them known: the speed that perfect drafts would reach."""
    with narrow_passes(model.bridge):  # the decoder's own products, so that only the drafts differ
        for index, states in model.teacher_forced([a + b for a, b in zip(prompts, generated, strict=True)]):
            for chunk in states[len(prompts[index]) - 1 : -1].split(LOGIT_ROWS):
                if len(chunk):
                    greedy(model.logits(chunk), [], [])
    return generated


def gaps_at_first_difference(model: Model, peer: Any, prompts: Rows, ours: Rows, theirs: Rows) -> list[float]:
    """For each row that differs, return how far apart the peer's logits put the two tokens."""
    gaps, end = [], min(model.end_ids)
    for prompt, mine, other in zip(prompts, ours, theirs, strict=True):
        if mine != other:
            steps = enumerate(zip([*mine, end], [*other, end], strict=False))
            step, tokens = next((step, tokens) for step, tokens in steps if tokens[0] != tokens[1])
            logits = peer(model.padded([prompt + mine[:step]]), logits_to_keep=1).logits[0, -1]
            gaps.append(abs(float(logits[tokens[0]] - logits[tokens[1]])))
    return gaps


@torch.no_grad()
def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--prompts", type=int, default=128)
    parser.add_argument("--tokens", type=int, default=300)
    parser.add_argument("--batches", type=int, nargs="+", default=[32, 64, 128])
    parser.add_argument("--caches", nargs="+", choices=CACHES, default=CACHES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--also", nargs="*", choices=["forced", "lens", "undrafted"], default=["forced", "lens"], help="other peers"
    )
    parser.add_argument("--chat", action="store_true", help="the corpus holds requests, in a column named prompt")
    parser.add_argument("--llama-cpp", metavar="PROGRAM", help="llama-batched-bench, to time llama.cpp too")
    options, _ = parser.parse_known_args()

    (model, peer), tokens = models(options, chat=options.chat), options.tokens
    texts = shuffled_requests(options.corpus) if options.chat else list(draw(options.corpus, options.prompts))
    prompts = model.vocabulary.prompt_ids(texts[: options.prompts], tokens)
    run_peer = partial(transformers_generate, model, peer)
    run_peer(prompts[:8], 8, 8, "default")  # warm both up
    rl.generate(model, prompts[:8], max_new_tokens=8)

    print(f"{options.model}, float32, {model.device}, {torch.get_num_threads()} threads, up to {tokens} new tokens")
    print(f"{'':<58}{'prompts':>8}{'seconds':>9}{'tokens/s':>10}")
    work: dict[str, Callable[[], Rows]] = {
        OURS: lambda: list(rl.generate(model, prompts, max_new_tokens=tokens).generated_ids)
    }
    for cache in options.caches:
        batch = best_batch(run_peer, prompts, tokens, options.batches, cache)
        work[f"transformers.generate, batch {batch}, {cache} cache"] = partial(run_peer, prompts, tokens, batch, cache)
        if model.device.type == "cuda":  # there transformers compiles a static cache's step, once for each shape
            run_peer(prompts, tokens, batch, cache)
    if "undrafted" in options.also:
        work["ours without drafts"] = partial(without_drafts, model, prompts, tokens)
    if "forced" in options.also:
        work["teacher-forced pass"] = lambda: teacher_force(model, prompts, written[OURS])
    if "lens" in options.also:
        work["TransformerLens generate"] = lambda: transformer_lens_generate(
            model, prompts[:TRANSFORMER_LENS_PROMPTS], tokens
        )
    written: dict[str, Rows] = {}
    rates = defaultdict(list)
    for _ in range(options.rounds):
        for name, run in work.items():
            written[name], seconds = timed(run)
            rates[name].append(show(name, written[name], seconds))
        if options.llama_cpp:
            rates["llama.cpp"].append(llama_cpp_rate(options.llama_cpp, model, peer, prompts, tokens, options.batches))

    print(f"\nMedians of {options.rounds}; ours is {median(rates[OURS]):.0f} tokens/s")
    widest_gap = 0.0
    for name in list(rates)[1:]:
        print(f"{median(np.divide(rates[OURS], rates[name])):.2f}× {name} ({median(rates[name]):.0f} tokens/s)")
        if name.startswith("transformers"):
            gaps = gaps_at_first_difference(model, peer, prompts, written[OURS], written[name])
            widest_gap = max([widest_gap, *gaps])
            print(f"  {len(prompts) - len(gaps)} of {len(prompts)} rows have the same tokens")
    if widest_gap:
        print(f"Where a row first differs, the two logits are at most {widest_gap:.4f} apart")
    return int(widest_gap > NEAR_TIE)


if __name__ == "__main__":
    sys.exit(main())
