"""How much each head's lens prefers the cycle's token to its rival."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..errors import InputError, require_count
from ..heads.readings import COMPARED, Reading, Readout, read_tokens, reading
from ..heads.writes import Activations, activations, traceable_layout
from ..loops.pairs import context, copies_in_context, measured_cycles, with_pair_numbers
from ..loops.tables import require_pairs
from ..models.memory import halving
from ..models.model import LOGIT_ROWS, Model, uses_model
from ..models.norms import Norm
from ..models.projections import Projection
from ..progress import progress
from .lens import Lens
from .unembedding import Unembedding

MEASURES = ("contrast", "logit_difference", "direct_attribution", "kl", "bias_only_contrast", "bias_only_kl")
_POINT = ["condition", "cycle", "copies_in_context", "head"]


@uses_model
@halving
@torch.no_grad()
def contrast(
    model: Model,
    lens: Lens,
    pairs: pd.DataFrame,
    *,
    cycles: int = 10,
    readout: Readout = "first_token",
    by_pair: bool = False,
) -> pd.DataFrame:
    """Return a row for each condition, cycle and head: means over the `n` pairs that reach that cycle.

    The `readout` is each copy's "first_token", the mean over the whole "copy", or the token at a place such as 2,
    which leaves out shorter units. `by_pair` keeps a row for each pair.
    """
    require_count("cycles", cycles)
    read_tokens(readout, 1)  # refuses a wrong one, even if there are no pairs
    names = traceable_layout(model).names
    if not isinstance(lens, Lens):
        raise InputError(
            f"lens must come from train_lens or load_lens(path, model), and this is {type(lens).__name__}."
        )
    lens.require_model(model)
    require_pairs(pairs, model.vocabulary)
    if shared := lens.count_seen(pairs.prompt):
        raise InputError(
            f"The lens was trained on {shared} of these pairs' prompts, so it would flatter them. "
            "Train it with exclude=pairs.prompt, or leave those pairs out."
        )
    jobs = []
    for pair in with_pair_numbers(pairs.reset_index(drop=True)).itertuples():
        count, tokens = (
            measured_cycles(pair, cycles, model.vocabulary.context_length),
            read_tokens(readout, pair.period),
        )
        for condition in COMPARED if count and tokens else ():
            starts = [len(context(pair, condition, cycle)) for cycle in range(count)]
            jobs.append((pair.pair, condition, count, reading(context(pair, condition, count), starts, tokens)))
    means = [np.empty((0, len(names), len(MEASURES)), np.float32)]
    with progress("Measuring contrast", len(pairs)) as advance:
        for (_, _, count, _), values in zip(jobs, _measure(model, lens, [job[-1] for job in jobs]), strict=True):
            means.append(values.unflatten(0, (count, -1)).mean(1).numpy())
            advance(len(pairs) / len(jobs))
    points = [
        (number, condition, cycle, copies_in_context(condition, cycle))
        for number, condition, count, _ in jobs
        for cycle in range(count)
    ]
    types = {"pair": "int64", "condition": "str", "cycle": "int64", "copies_in_context": "int64"}
    table = pd.DataFrame(points, columns=list(types)).astype(types).merge(pd.Series(names, name="head"), how="cross")
    table[list(MEASURES)] = np.concatenate(means).reshape(-1, len(MEASURES)).astype(float)
    if not by_pair:
        groups = table.groupby(_POINT, sort=False)
        table = groups[list(MEASURES)].mean().assign(n=groups.size()).reset_index()
    return model.marked(table.assign(readout=str(readout)), pairs)


def _measure(model: Model, lens: Lens, readings: list[Reading]) -> Iterator[Tensor]:
    """Yield [position, head, measure] for each reading, in order, from one pass each."""
    unembedding = Unembedding(model)
    sizes = np.array([len(item.positions) for item in readings], dtype=int)
    # Each block folds every lens through the unembedding once, and holds its positions' z in memory.
    blocks = sizes.cumsum() // unembedding.rows_held
    for number in np.unique(blocks):
        block = [readings[index] for index in np.flatnonzero(blocks == number)]
        passes = dict(activations(model, [item.ids for item in block], [item.positions for item in block]))
        seen = Activations(*map(torch.cat, zip(*(passes.pop(index) for index in range(len(block))), strict=True)))
        targets = torch.tensor([token for item in block for token in item.targets], device=model.device)
        yield from _read(model, lens, unembedding, seen, targets).cpu().split(sizes[blocks == number].tolist())


def _read(model: Model, lens: Lens, unembedding: Unembedding, seen: Activations, targets: Tensor) -> Tensor:
    rivals = torch.cat(
        [
            unembedding.logits(states).scatter_(1, ids[:, None], -torch.inf).argmax(-1)
            for states, ids in zip(seen.states.split(LOGIT_ROWS), targets.split(LOGIT_ROWS), strict=True)
        ]
    )
    tokens = torch.stack([targets, rivals], dim=1)
    directions, offsets = unembedding.weight[tokens], unembedding.bias[tokens]
    final = unembedding.distributions(seen.states)

    def through(z: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        log_partition, kl = unembedding.compare(final, z, weight, bias)
        logits = unembedding.capped(torch.linalg.vecdot(directions, (z @ weight + bias)[:, None]) + offsets)
        probabilities = (logits - log_partition[:, None]).exp()
        return probabilities[:, 0] - probabilities[:, 1], logits[:, 0] - logits[:, 1], kl

    direct = Norm.of(model).before(unembedding.gap_direction(seen.states, tokens), seen.residual)
    layers = zip(model.head_layers, seen.z.split(lens.layout.heads, dim=1), strict=True)
    attributions = torch.cat([Projection(model, layer).attributions(z, direct) for layer, z in layers], dim=1)
    weights, biases, bias_only = (tensor.to(model.device) for tensor in (lens.weight, lens.bias, lens.bias_only))
    bias_contrast, _, bias_kl = through(seen.z[:, 0, :0], weights[0, :0], bias_only)  # a lens with no inputs
    columns = []
    for z, weight, bias, attribution in zip(seen.z.unbind(1), weights, biases, attributions.T, strict=True):
        gap, logit_gap, kl = through(z, weight, bias)
        columns.append(torch.stack([gap, logit_gap, attribution, kl, bias_contrast, bias_kl], dim=1))
    return torch.stack(columns, dim=1)
