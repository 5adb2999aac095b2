"""Time contrast against a pass for each cycle, and the lens against full-softmax training of a square matrix."""

import sys
from functools import partial

import numpy as np
import pandas as pd
import torch
from common import argument_parser, draw, pairs_of, timed
from torch import Tensor

import replication_lib as rl
from replication_lib.heads.names import locate
from replication_lib.heads.readings import COMPARED
from replication_lib.heads.writes import activations
from replication_lib.lens.examples import collect, draw_examples
from replication_lib.lens.lens import Lens
from replication_lib.lens.unembedding import Unembedding
from replication_lib.loops.pairs import context, measured_cycles
from replication_lib.models.model import Model

PEER_HEADS = 4
PEER_RATES = (0.003, 0.01, 0.03, 0.1)
PEER_EPOCHS = 10
PEER_BATCH = 100


def pass_for_each_cycle(model: Model, lens: Lens, pairs: pd.DataFrame) -> np.ndarray:
    """Run each context by itself, and unembed all of its heads' lenses in one product."""
    unembedding, gaps = Unembedding(model), []
    for pair in pairs.itertuples():
        for condition in COMPARED:
            for cycle in range(measured_cycles(pair, 10, model.vocabulary.context_length)):
                ids, token = context(pair, condition, cycle), pair.unit_ids[0]
                ((_, seen),) = activations(model, [ids], [[len(ids) - 1]])
                read = torch.einsum("hk,hkd->hd", seen.z[0], lens.weight) + lens.bias
                logits = unembedding.logits(torch.cat([seen.states, read]))
                rival = next(other for other in logits[0].topk(2).indices if other != token)
                probabilities = logits[1:].softmax(-1)
                gaps.append(probabilities[:, token] - probabilities[:, rival])
    return torch.cat(gaps).numpy()


def square_lens(writes: Tensor, states: Tensor, unembedding: Unembedding, rate: float) -> list[tuple[float, float]]:
    """Return (seconds of training, held-out KL) after each epoch. Neither the targets nor the KL are timed."""
    tenth, training = len(states) // 10, len(states) - 2 * (len(states) // 10)
    targets = unembedding.logits(states[:training]).softmax(-1).clamp(min=1e-20)
    held_out = unembedding.distributions(states[-tenth:])
    weight = writes.new_zeros(writes.shape[1], writes.shape[1], requires_grad=True)
    bias = states[:training].mean(0).requires_grad_()
    optimiser = torch.optim.Adam([weight, bias], lr=rate)

    @torch.enable_grad()
    def epoch() -> None:
        for rows in torch.randperm(training).split(PEER_BATCH):
            optimiser.zero_grad()
            logits = unembedding.logits(writes[rows] @ weight + bias)
            torch.nn.functional.cross_entropy(logits, targets[rows]).backward()
            optimiser.step()

    curve, seconds = [], 0.0
    for _ in range(PEER_EPOCHS):
        seconds += timed(epoch)[1]
        curve.append((seconds, float(unembedding.compare(held_out, writes[-tenth:], weight, bias)[1].mean())))
    return curve


def time_lens(model: Model, texts: list[str]) -> Lens:
    lens, seconds = timed(lambda: rl.train_lens(model, texts))
    quality, ours = lens.quality, seconds / len(lens.weight)
    print(f"\nThe lens: {len(texts):,} prompts, {len(quality)} heads in {seconds:.1f} s with the model's passes")
    print(f"{'head':<8}{'bias-only KL':>14}{'our KL':>9}{'peer’s best':>13}{'our s':>8}{'peer’s s':>10}")
    seen = collect(model, draw_examples(model.vocabulary, texts, "prompt", len(texts), 50, [], 0))
    unembedding, times = Unembedding(model), []
    for index in np.linspace(0, len(quality) - 1, PEER_HEADS).astype(int):
        head = quality.iloc[index]
        layer, number = locate(head["head"])
        writes = seen["z"][:, index] @ model.bridge.blocks[layer].attn.W_O[number]
        points = [point for rate in PEER_RATES for point in square_lens(writes, seen["states"], unembedding, rate)]
        best = min(kl for _, kl in points)
        # The peer stops at our KL, or at its own best if it never gets there, and only its best rate is timed.
        times.append(min(seconds for seconds, kl in points if kl <= max(head.kl, best)))
        print(f"{head['head']:<8}{head.bias_only_kl:>14.3f}{head.kl:>9.3f}{best:>13.3f}{ours:>8.2f}{times[-1]:>10.2f}")
    print(f"{np.mean(times) / ours:.1f}× full-softmax training to the same held-out KL, for each head")
    return lens


def time_contrast(model: Model, lens: Lens, pairs: pd.DataFrame) -> float:
    """Return how far apart the two ways put 99% of the values."""
    table, ours = timed(partial(rl.contrast, model, lens, pairs, by_pair=True))
    expected, theirs = timed(partial(pass_for_each_cycle, model, lens, pairs))
    gaps = np.abs(table.contrast - expected)
    print(f"\nContrast: {len(pairs)} pairs, {ours:.1f} s from one pass, {theirs:.1f} s with a pass for each cycle")
    print(f"{theirs / ours:.1f}× a pass for each cycle; the {len(gaps):,} values differ by at most {gaps.max():.1g}")
    return float(gaps.quantile(0.99))  # a near tie can change a rival


@torch.no_grad()
def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--contrast-prompts", type=int, default=48)
    parser.add_argument("--lens-prompts", type=int, default=1000)
    options, _ = parser.parse_known_args()
    torch.manual_seed(0)

    model = rl.load_model(options.model, device="cpu")
    documents = draw(options.corpus, options.contrast_prompts + options.lens_prompts)
    print(f"{options.model}, float32, {torch.get_num_threads()} threads")
    pairs = pairs_of(model, list(documents)[: options.contrast_prompts])
    lens = time_lens(model, list(documents.values())[options.contrast_prompts :])
    return int(time_contrast(model, lens, pairs) > 1e-3)


if __name__ == "__main__":
    sys.exit(main())
