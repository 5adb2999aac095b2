"""Figure 2 at each step from the text to the scripts: where the heads are read, and what a lens says there."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from ...heads.writes import activations
from ...lens.unembedding import Unembedding
from ...loops.pairs import copies_in_context, measured_cycles
from ...models.memory import halving
from ...models.model import LOGIT_ROWS, Model
from ...models.products import matmul
from .lenses import of_layer
from .steps import FIGURE_2, taken
from .texts import from_onset, icl_text, last_period

# Later steps change the lens, and read where the last of these does.
READINGS = ("text", "last_period", "second_token", "prompt_twice", "likeliest")
_ROWS = 32  # their logits stay in a processor's cache


class Place(NamedTuple):
    reading: str
    pair: int
    unit: str
    condition: str
    cycle: int
    text: tuple[int, ...]
    position: int
    target: int


class Seen(NamedTuple):
    places: pd.DataFrame  # with each one's `rival`, and its `row` of z
    z: dict[int, Tensor]  # by layer: [row, head, d_head]


def places(pair: Any, reading: str, cycles: int, longest: int, limit: int) -> Iterator[Place]:
    """Yield the position that predicts the scored token, at each cycle. ICL may be `longest` tokens long."""
    made = taken(FIGURE_2, reading)
    natural = (*pair.prompt_ids * (2 if "prompt_twice" in made else 1), *pair.generated_ids)
    if not (placed := last_period(natural) if "last_period" in made else from_onset(pair)):
        return
    period, shift = len(placed.unit), int("second_token" in made)
    icl, first = icl_text(pair, placed.unit, min(limit, 1 + cycles * period))
    for cycle in range(cycles if "last_period" in made else measured_cycles(pair, cycles, limit)):
        point = reading, pair.pair, pair.unit
        if (before := placed.start + cycle * period + shift) < min(len(natural), limit):
            yield Place(*point, "natural", cycle, natural, before - 1, placed.unit[shift])
        if (before := first + (cycle + 1) * period) <= min(len(icl), limit if reading == "text" else longest):
            yield Place(*point, "icl", cycle, tuple(icl), before - 1, placed.unit[0])


@halving
@torch.no_grad()
def read_places(model: Model, pairs: pd.DataFrame, readings: Sequence[str], cycles: int, layers: Sequence[int]) -> Seen:
    """Run the model once over each text that any of the readings needs."""
    longest = max(2 * len(pair.prompt_ids) + len(pair.generated_ids) for pair in pairs.itertuples())
    limit = model.vocabulary.context_length
    found = [p for name in readings for pair in pairs.itertuples() for p in places(pair, name, cycles, longest, limit)]
    wanted: dict[tuple[int, ...], set[int]] = {}
    for place in found:
        wanted.setdefault(place.text, set()).add(place.position)
    texts, positions = list(wanted), [sorted(some) for some in wanted.values()]
    sequences = [text[: some[-1] + 1] for text, some in zip(texts, positions, strict=True)]
    rows: dict[tuple[tuple[int, ...], int], int] = {}
    z: dict[int, list[Tensor]] = {layer: [] for layer in layers}
    best = []
    for index, seen in activations(model, sequences, positions):
        rows |= {(texts[index], position): len(rows) + count for count, position in enumerate(positions[index])}
        best += [model.logits(states).topk(2).indices.cpu() for states in seen.states.split(LOGIT_ROWS)]
        for layer in layers:
            z[layer].append(of_layer(model, seen.z, layer).clone())
    table = pd.DataFrame(found, columns=Place._fields).drop(columns=["text", "position"])
    if table.empty:
        return Seen(table, {})
    table["row"] = [rows[place.text, place.position] for place in found]
    first, second = torch.cat(best)[table.row.tolist()].numpy().T
    table["rival"] = pd.Series(second).where(agrees := table.target == first, first)
    return Seen(table[agrees | (table.reading != "likeliest")], {layer: torch.cat(z[layer]) for layer in layers})


@torch.no_grad()
def lens_contrast(model: Model, seen: Seen, reading: str, lens: dict[int, tuple[Tensor, Tensor]]) -> pd.DataFrame:
    """Return a row for each place and head, under a lens that gives each layer's heads a weight and a bias.

    `blind` is the contrast between the same two tokens in what the head says of the condition's other units.
    `top_id` is the lens's likeliest token, and `top_probability` its probability.
    """
    table = seen.places[seen.places.reading == reading].reset_index(drop=True)
    if table.empty:
        return pd.DataFrame()
    unembedding, device, found = Unembedding(model), model.device, []
    tokens, scored = torch.tensor(table[["target", "rival"]].to_numpy(), device=device).unique(return_inverse=True)
    groups = [
        torch.tensor(table.groupby(keys).ngroup().to_numpy(), device=device)
        for keys in (["condition"], ["condition", "unit"])
    ]
    points = table[["pair", "unit", "condition", "cycle", "target", "rival"]]
    points = points.assign(copies_in_context=list(map(copies_in_context, table.condition, table.cycle)))
    for layer, (weights, biases) in lens.items():
        heads = zip(seen.z[layer][table.row.tolist()].unbind(1), weights.to(device), biases.to(device), strict=True)
        for head, (z, weight, bias) in enumerate(heads):
            chances, top, top_id = _chances(unembedding, z, weight[: z.shape[1]], bias, tokens)
            (every, count), (own, own_count) = (_group_sums(chances, group, scored) for group in groups)
            both = {"contrast": chances.gather(1, scored), "blind": (every - own) / (count - own_count)}
            values = {name: two[:, 0] - two[:, 1] for name, two in both.items()}
            values |= {"top_id": top_id, "top_probability": top}
            found.append(points.assign(head=f"L{layer}H{head}", **{k: v.cpu().numpy() for k, v in values.items()}))
    return pd.concat(found, ignore_index=True)


def _chances(unembedding: Unembedding, z: Tensor, weight: Tensor, bias: Tensor, tokens: Tensor) -> list[Tensor]:
    """Return the probabilities of some tokens, and the probability and id of the likeliest."""
    folded, offsets = matmul(unembedding.weight, weight.T), unembedding.linear(bias[None])[0]
    parts = []
    for rows in z.split(_ROWS):
        chances = unembedding.capped(matmul(rows.contiguous(), folded.T, offsets)).softmax(-1)
        parts.append((chances[:, tokens], *chances.max(-1)))
    return [torch.cat(column) for column in zip(*parts, strict=True)]


def _group_sums(chances: Tensor, group: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
    """Sum each row's two scored tokens over the rows of its group, and count those."""
    sums = chances.new_zeros(int(group.max()) + 1, chances.shape[1]).index_add_(0, group, chances)
    return sums[group[:, None], scored], group.bincount()[group, None]
