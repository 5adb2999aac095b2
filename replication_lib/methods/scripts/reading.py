"""Read the model, or its heads through a lens, at chosen places of some texts. Each text is run once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from ...heads.writes import activations
from ...lens.unembedding import Unembedding
from ...loops.pairs import copies_in_context
from ...models.memory import halving
from ...models.model import LOGIT_ROWS, Model
from ...models.products import matmul
from ...progress import progress
from .lenses import ByLayer, of_layer

_ROWS = 32  # their logits stay in a processor's cache


class Window(NamedTuple):
    pair: int
    unit: str
    step: str
    condition: str
    cycle: int
    text: tuple[int, ...]
    positions: slice  # those whose predictions are averaged


class Place(NamedTuple):
    pair: int
    unit: str
    step: str
    condition: str
    cycle: int
    text: tuple[int, ...]
    position: int
    target: int  # the token that is scored there
    only_if_likeliest: bool


@halving
@torch.no_grad()
def window_means(model: Model, windows: Sequence[Window]) -> pd.DataFrame:
    """Return each window's mean probability of the text's `own` next token, of the `highest`, and its `entropy`."""
    needed: dict[tuple[int, ...], int] = {}
    for window in windows:
        needed[window.text] = max(needed.get(window.text, 0), window.positions.stop)
    texts, measured = list(needed), {}
    sequences = [[*text, 0][: needed[text] + 1] for text in texts]  # a text's last position has no `own` token
    with progress("Reading the windows", len(texts)) as advance:
        for index, values in model.next_token_measures(sequences, list(needed.values()), _measures):
            measured[texts[index]] = values
            advance(1)
    rows = [(*window, *measured[window.text][window.positions].mean(0).tolist()) for window in windows]
    return pd.DataFrame(rows, columns=[*Window._fields, "own", "highest", "entropy"])


def _measures(logits: Tensor, tokens: Tensor) -> Tensor:
    logs = logits.log_softmax(-1).clamp_(min=-80)  # below this, exp is slow and adds nothing
    chances = logs.exp()
    return torch.stack([chances.gather(1, tokens)[:, 0], chances.amax(-1), -torch.linalg.vecdot(chances, logs)], 1)


@halving
@torch.no_grad()
def lens_contrast(model: Model, places: Sequence[Place], lenses: Mapping[tuple[str, int], ByLayer]) -> pd.DataFrame:
    """Return a row for each head, at each place, under each lens of that place's step. Lenses go by (step, seed).

    `contrast` is the lens's probability of the target, minus that of the model's best other token, the `rival`.
    `blind` is the contrast between the same two tokens in what the head says of the condition's other units.
    `top_id` is the lens's likeliest token, and `top_probability` its probability.
    """
    if not places:
        return pd.DataFrame({"step": []})
    table, z = _read_heads(model, places, {layer for lens in lenses.values() for layer in lens})
    unembedding, found = Unembedding(model), [table[:0].drop(columns="row")]
    with progress("Reading the heads", len(lenses)) as advance:
        for (step, seed), lens in lenses.items():
            if len(rows := table[table.step == step].assign(seed=seed)):
                found += _under_lens(unembedding, rows, z, lens)
            advance(1)
    return pd.concat(found[1:] or found, ignore_index=True)


def _read_heads(model: Model, places: Sequence[Place], layers: set[int]) -> tuple[pd.DataFrame, dict[int, Tensor]]:
    """Return the places that count, with each one's `rival` and its `row` of each layer's z."""
    wanted: dict[tuple[int, ...], set[int]] = {}
    for place in places:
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
    table = pd.DataFrame(places).assign(row=[rows[place.text, place.position] for place in places])
    first, second = torch.cat(best)[table.row.tolist()].numpy().T
    table["rival"] = pd.Series(second).where(agrees := table.target == first, first)
    table["copies_in_context"] = list(map(copies_in_context, table.condition, table.cycle))
    counted = table[agrees | ~table.only_if_likeliest].drop(columns=["text", "position", "only_if_likeliest"])
    return counted, {layer: torch.cat(z[layer]) for layer in layers}


def _under_lens(
    unembedding: Unembedding, rows: pd.DataFrame, z: dict[int, Tensor], lens: ByLayer
) -> Iterator[pd.DataFrame]:
    device, points = unembedding.weight.device, rows.drop(columns="row")
    tokens, scored = torch.tensor(rows[["target", "rival"]].to_numpy(), device=device).unique(return_inverse=True)
    groups = [
        torch.tensor(rows.groupby(keys).ngroup().to_numpy(), device=device)
        for keys in (["condition"], ["condition", "unit"])
    ]
    for layer, maps in lens.items():
        heads = z[layer][rows.row.tolist()].unbind(1), maps["weight"].to(device), maps["bias"].to(device)
        for head, (own_z, weight, bias) in enumerate(zip(*heads, strict=True)):
            chances, top, top_id = _chances(unembedding, own_z, weight[: own_z.shape[1]], bias, tokens)
            (every, count), (own, own_count) = (_group_sums(chances, group, scored) for group in groups)
            both = {"contrast": chances.gather(1, scored), "blind": (every - own) / (count - own_count)}
            values = {name: two[:, 0] - two[:, 1] for name, two in both.items()}
            values |= {"top_id": top_id, "top_probability": top}
            yield points.assign(head=f"L{layer}H{head}", **{name: one.cpu().numpy() for name, one in values.items()})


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
