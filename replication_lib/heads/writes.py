"""What each head outputs, and what it writes to the residual stream."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import InputError
from ..models.model import Model, require_model, similar_lengths, uses_model
from ..models.projections import Projection, by_head
from ..models.residual import FINAL_RESIDUAL, head_hooks, recording
from ..models.vocabulary import Prompt
from .names import Layout


class Activations(NamedTuple):
    z: Tensor  # [n, head of any layer, d_head], with zeros after heads narrower than the widest
    residual: Tensor  # [n, d_model], before the final norm; empty for a model with a head_problem
    states: Tensor  # [n, d_model], after it


def head_layout(model: Model) -> Layout:
    """Return the model's heads, or refuse a model whose heads cannot even be ablated."""
    require_model(model)
    if model.ablation_problem:
        raise InputError(model.ablation_problem)
    layers = model.bridge.cfg.n_layers
    return Layout(layers, model.bridge.cfg.n_heads, tuple(sorted({*range(layers)} - {*model.head_layers})))


def traceable_layout(model: Model) -> Layout:
    """Return the model's heads, or refuse a model in which their writes cannot be followed to the logits."""
    layout = head_layout(model)
    if model.head_problem:
        raise InputError(model.head_problem)
    return layout


@uses_model
@torch.no_grad()
def head_writes(model: Model, token_ids: Prompt) -> Tensor:
    """Return what each head adds to the residual stream, as float32 [layer, position, head, d_model].

    That is `z @ W_O`, through any norm or multiplier that follows attention. A layer without heads is all zeros.
    """
    layout = traceable_layout(model)
    (ids,) = model.vocabulary.prompt_ids([token_ids], new_tokens=0)
    ((_, seen),) = activations(model, [ids], [range(len(ids))])
    writes = seen.z.new_zeros(layout.layers, len(ids), layout.heads, model.bridge.cfg.d_model)
    for layer, z in zip(layout.head_layers, seen.z.split(layout.heads, dim=1), strict=True):
        writes[layer] = Projection(model, layer).writes(z)
    return writes


def activations(
    model: Model, sequences: Sequence[Sequence[int]], positions: Sequence[Sequence[int]]
) -> Iterator[tuple[int, Activations]]:
    """Yield each sequence's index and its float32 activations at its `positions`, in no fixed order."""
    z_hooks = head_hooks(model, "hook_z")
    residual_hooks = [] if model.head_problem else [FINAL_RESIDUAL]  # ablation needs no final norm
    for group in similar_lengths([len(ids) for ids in sequences], model.batches.tokens):
        rows = [row for row, index in enumerate(group) for _ in positions[index]]
        columns = [position for index in group for position in positions[index]]
        with recording(model, [*z_hooks, *residual_hooks], (rows, columns)) as seen:
            states = model.states(model.padded([sequences[index] for index in group]))[rows, columns]
        model.require_finite(states)
        z = torch.cat(by_head(model, [seen[name] for name in z_hooks]), dim=1)
        tensors = z, seen.get(FINAL_RESIDUAL, states[:, :0]), states
        pieces = (tensor.float().split([len(positions[index]) for index in group]) for tensor in tensors)
        for index, *parts in zip(group, *pieces, strict=True):
            yield index, Activations(*parts)
