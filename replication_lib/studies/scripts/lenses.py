"""Lenses that are trained to match a softmax over the hidden dimensions, as the scripts' is.

Each ends as an affine map from a head's `z` to a final state, like ours, so that one readout serves them all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...heads.writes import activations
from ...models.memory import halving
from ...models.model import Model
from ...models.norms import Norm
from ...models.products import matmul
from ...models.projections import Projection
from ...store import Tensors

_SCRIPTS_RATE = 1e-3
_BATCH, _CHECKED_ROWS = 128, 1024


class Layer(NamedTuple):
    """A layer's heads under TransformerLens's processed weights, where a write is `(z - rest) @ output`."""

    rest: Tensor  # [head, d_head]: z for an empty residual stream, which processing moves into the layer's bias
    output: Tensor  # [head, d_head, d_model]

    def writes(self, z: Tensor) -> Tensor:
        return torch.einsum("phk,hkd->phd", z - self.rest, self.output)


class Rows(NamedTuple):
    z: Tensor  # [position, head, d_head]
    targets: Tensor  # [position, d_model]: the softmax of the final normalised state
    lengths: list[int]  # each prompt's positions


@torch.no_grad()
def processed_layer(model: Model, layer: int) -> Layer:
    with model.bridge.hooks(fwd_hooks=[(f"blocks.{layer}.hook_in", lambda stream, hook: 0 * stream)]):
        ((_, seen),) = activations(model, [[0]], [[0]])
    projection = Projection(model, layer)
    return Layer(projection.unpadded(of_layer(model, seen.z, layer))[0], Norm.of(model).centred(projection.weight))


def of_layer(model: Model, z: Tensor, layer: int) -> Tensor:
    return Projection(model, layer).unpadded(z.split(model.bridge.cfg.n_heads, dim=1)[model.head_layers.index(layer)])


@halving
@torch.no_grad()
def collect(model: Model, sequences: Sequence[list[int]], layers: Sequence[int], every_token: bool) -> Tensors:
    """Return each layer's `z` and the `targets`, at the sequences' last positions or at all."""
    norm, found = Norm.of(model), {}
    positions = [range(0 if every_token else len(ids) - 1, len(ids)) for ids in sequences]
    for index, seen in activations(model, sequences, positions):
        found[index] = {str(layer): of_layer(model, seen.z, layer).clone() for layer in layers}
        found[index]["targets"] = (norm.centred(seen.residual) / norm.divisor(seen.residual)).softmax(-1)
    return {name: torch.cat([found[index][name] for index in sorted(found)]) for name in found[0]}


@torch.no_grad()
def train_as_scripts(layer: Layer, rows: Rows, epochs: int, seed: int) -> tuple[Tensor, Tensor]:
    """Return one map for all the heads' writes, [d_model in, d_model out], and its bias.

    The seed sets the random start and the prompts' order. The gradients are written out, for speed.
    """
    width, generator = rows.targets.shape[1], torch.Generator().manual_seed(seed)
    weight, bias = (
        ((2 * torch.rand(shape, generator=generator) - 1) / width**0.5).to(rows.z.device)
        for shape in ((width, width), (width,))
    )
    second_bias = torch.zeros_like(bias)  # the scripts' lens has two, so its bias moves twice as fast
    optimiser = torch.optim.Adam([weight, bias, second_bias], _SCRIPTS_RATE, fused=True)
    prompts = list(zip(rows.z.split(rows.lengths), rows.targets.split(rows.lengths), strict=True))
    order = torch.randperm(len(prompts), generator=generator).tolist()
    for _ in range(epochs):
        for z, targets in map(prompts.__getitem__, order):
            writes = layer.writes(z).flatten(0, 1)
            outputs = matmul(writes, weight.T, bias + second_bias).unflatten(0, (len(z), -1))
            errors = (outputs.softmax(-1) - targets[:, None]).flatten(0, 1)
            weight.grad = matmul(errors.T.contiguous(), writes)
            bias.grad = second_bias.grad = errors.sum(0)
            optimiser.step()
    return weight.T, bias + second_bias


def train_layer_map(layer: Layer, rows: Rows, steps: int, seed: int) -> tuple[Tensor, Tensor]:
    """Return what `train_as_scripts` does, but trained until it settles: from zero, in batches, at a falling rate."""
    scale = layer.writes(rows.z[:_CHECKED_ROWS]).square().mean().sqrt().clamp(min=1e-6)
    weight = rows.targets.new_zeros(rows.targets.shape[1], rows.targets.shape[1])
    bias = _settle(rows.z - layer.rest, rows.targets, weight, layer.output / scale, (), steps, seed)
    return weight.detach() / scale, bias


def train_head_maps(rows: Rows, steps: int, seed: int) -> tuple[Tensor, Tensor]:
    """Return a map from each head's `z`, and its bias."""
    centre = rows.z.mean(0)
    scale = (rows.z - centre).square().mean((0, 2)).sqrt().clamp(min=1e-6)[:, None]
    weight = rows.z.new_zeros(*centre.shape, rows.targets.shape[1])
    bias = _settle((rows.z - centre) / scale, rows.targets, weight, None, centre.shape[:1], steps, seed)
    weight = weight.detach() / scale[..., None]
    return weight, bias - torch.einsum("hk,hkd->hd", centre, weight)


@torch.no_grad()
def by_head(layer: Layer, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Turn a layer's map on writes into a map from each head's `z`."""
    weights = layer.output @ weight
    return weights, bias - torch.einsum("hk,hkd->hd", layer.rest, weights)


@torch.no_grad()
def as_lens(model: Model, rows: Rows, weight: Tensor, bias: Tensor) -> Tensors:
    """Add the final norm's gain and shift, which processed weights keep in the unembedding, and note the loss."""
    every = max(1, len(rows.z) // _CHECKED_ROWS)
    z, targets, norm = rows.z[::every], rows.targets[::every], Norm.of(model)
    return {
        "weight": norm.centred(weight) * norm.gain,
        "bias": norm.centred(bias) * norm.gain + norm.shift,
        "loss": _loss(torch.einsum("phk,hkd->phd", z, weight) + bias, targets),
        "constant_loss": _loss(_best_constant(rows.targets).expand_as(targets)[:, None], targets),
    }


@torch.enable_grad()
def _settle(
    inputs: Tensor, targets: Tensor, weight: Tensor, before: Tensor | None, heads: Sequence[int], steps: int, seed: int
) -> Tensor:
    """Fit `weight` in place, and return the bias. Each head's inputs go through `before` first, if there is one."""
    bias = _best_constant(targets).repeat(*heads, 1).requires_grad_()
    rate = (0.2 if before is None else 2) / weight.shape[-2]  # at a higher one, a head's own map diverges
    groups = [{"params": [weight.requires_grad_()], "lr": rate}, {"params": [bias], "lr": 0.03}]
    optimiser, generator = torch.optim.Adam(groups, fused=True), torch.Generator().manual_seed(seed)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        batch = torch.randint(len(inputs), (_BATCH,), generator=generator)
        maps = weight if before is None else before @ weight
        optimiser.zero_grad()
        _loss(torch.einsum("phk,hkd->phd", inputs[batch], maps) + bias, targets[batch]).backward()
        optimiser.step()
        schedule.step()
    return bias.detach()


def _best_constant(targets: Tensor) -> Tensor:
    return targets.mean(0).clamp(min=1e-30).log()


def _loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the mean KL from targets [position, d_model] to outputs [position, head, d_model]."""
    return torch.xlogy(targets, targets).sum(-1).mean() - (targets[:, None] * outputs.log_softmax(-1)).sum(-1).mean()
