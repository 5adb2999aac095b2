"""Time the top-p sweep against `transformers.generate`, on the same contexts, values of p and lengths."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import median

import torch
from common import CACHES, Rows, argument_parser, draw, models, pairs_of, timed, transformers_generate

import replication_lib as rl
from replication_lib.heads.readings import COMPARED
from replication_lib.loops.pairs import context
from replication_lib.runs.settings import resolve_settings


def rate(rows: Rows, seconds: float) -> float:
    return sum(map(len, rows)) / seconds


def plan(
    run_peer: Callable[..., Rows], contexts: Rows, tokens: int, batches: list[int], cache: str
) -> tuple[int, float]:
    """Return the peer's batch size, and the factor by which its rate is raised.

    A batch holds one p, so it cannot outgrow the contexts. The peer is credited with what a larger one gains.
    """
    trials = {}
    for batch in batches:
        spread = [contexts[step * len(contexts) // batch] for step in range(batch)]
        trials[batch] = rate(*timed(partial(run_peer, spread, tokens // 4, batch, cache, 0.6)))
        print(f"  trial, a quarter as long: batch {batch}, {cache} cache, {trials[batch]:.0f} tokens/s", flush=True)
    best = max((batch for batch in trials if batch <= len(contexts)), key=trials.__getitem__, default=min(trials))
    size = -(-len(contexts) // max(1, round(len(contexts) / best)))  # even batches, with no slow remnant
    return size, max(trials.values()) / trials[best]


@torch.no_grad()
def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--pairs", type=int, default=11)
    parser.add_argument("--tokens", type=int, default=300)
    parser.add_argument("--batches", type=int, nargs="+", default=[16, 32, 64, 128])
    parser.add_argument("--caches", nargs="+", choices=CACHES, default=CACHES)
    parser.add_argument("--rounds", type=int, default=3)
    options, _ = parser.parse_known_args()
    torch.manual_seed(0)

    model, peer = models(options)
    run_peer = partial(transformers_generate, model, peer)
    pairs = pairs_of(model, list(draw(options.corpus, 2 * options.pairs))).drop_duplicates("unit").head(options.pairs)
    quick = resolve_settings({})
    contexts = [
        context(pair, condition, cycle)
        for pair in pairs.itertuples()
        for condition in COMPARED
        for cycle in quick.top_p_cycles
        if cycle < pair.copies
    ]
    contexts.sort(key=len)  # spares the peer some padding
    print(f"{options.model}, float32, {model.device}, {torch.get_num_threads()} threads, {options.tokens} new tokens")
    print(f"{len(pairs)} pairs, p in {quick.top_p_values}, cycles {quick.top_p_cycles}")
    plans = {cache: plan(run_peer, contexts, options.tokens, options.batches, cache) for cache in options.caches}
    ratios = defaultdict(list)
    for _ in range(options.rounds):
        samples, seconds = timed(
            partial(rl.sweep, model, contexts, "top_p", quick.top_p_values, max_new_tokens=options.tokens)
        )
        ours = rate(list(samples.generated_ids), seconds)
        print(f"ours: {len(samples)} samples, {ours:.0f} tokens/s")
        for cache, (size, credit) in plans.items():
            runs = [timed(partial(run_peer, contexts, options.tokens, size, cache, p)) for p in quick.top_p_values]
            theirs = credit * rate([row for rows, _ in runs for row in rows], sum(seconds for _, seconds in runs))
            ratios[cache].append(ours / theirs)
            print(
                f"transformers, batch {size}, {cache} cache: {theirs:.0f} tokens/s, credited ×{credit:.2f}", flush=True
            )
    for cache, values in ratios.items():
        print(f"{median(values):.2f}× transformers.generate with the {cache} cache, the median of {len(values)}")


if __name__ == "__main__":
    main()
