"""Lenses that are trained to match a softmax over the hidden dimensions, as the scripts' is.

Each ends as an affine map from a head's `z` to a final state, like ours, so that one readout serves them all.
"""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Literal, NamedTuple, TypeVar

import torch
from torch import Tensor

from ...errors import InputError
from ...heads.writes import activations
from ...lens.lens import Lens
from ...models.memory import halving
from ...models.model import Model
from ...models.norms import Norm
from ...models.projections import Projection
from ...progress import progress
from ...store import Store

Tensors = dict[str, Tensor]
ByLayer = dict[int, Tensors]  # `weight` [head, d_head, d_model] and `bias` [head, d_model]
_Name = TypeVar("_Name")

_VERSION = 1  # raise it when a fix changes a lens, and stored ones are no longer served
_SCRIPTS_RATE = 1e-3
_BATCH, _CHECKED_ROWS = 128, 1024


class Recipe(NamedTuple):
    """`head_maps` and `layer_map` start from zero, and take `length` batches at a falling rate.

    `scripts` starts a layer's map from random weights, and takes `length` epochs, one prompt a step.
    """

    kind: Literal["head_maps", "layer_map", "scripts"]
    every_token: bool  # or else each prompt's last
    length: int
    seed: int


class _Rows(NamedTuple):
    z: Tensor  # [position, head, d_head]
    targets: Tensor  # [position, d_model]: the softmax of the final normalised state
    lengths: list[int]  # each prompt's positions


def by_layer(lens: Lens, layers: Sequence[int]) -> ByLayer:
    """Cut these layers out of one of our own lenses."""
    heads = lens.layout.heads
    split = zip(lens.layout.head_layers, lens.weight.split(heads), lens.bias.split(heads), strict=True)
    return {layer: {"weight": weight, "bias": bias} for layer, weight, bias in split if layer in layers}


def of_layer(model: Model, z: Tensor, layer: int) -> Tensor:
    return Projection(model, layer).unpadded(z.split(model.bridge.cfg.n_heads, dim=1)[model.head_layers.index(layer)])


@torch.no_grad()
def train_lenses(
    model: Model, prompts: Sequence[list[int]], layers: Sequence[int], recipes: Mapping[_Name, Recipe], store: Store
) -> dict[_Name, ByLayer]:
    """Train a lens by each recipe. A layer also has its `loss` in training, and the best `constant_loss`.

    Each layer is stored as it is finished, so that a killed run resumes.
    """
    if not {*layers} <= {*model.head_layers}:
        raise InputError(
            f"script_layers must be among this model's layers with heads, {model.head_layers}, not {layers}."
        )
    if model.hooked:
        raise InputError("A lens belongs to the untouched model. Train it outside ablate(), with no hooks.")
    identity = [_VERSION, model.revision, str(model.dtype), model.device.type, prompts]
    keys = {(recipe, layer): [*identity, recipe, layer] for recipe in recipes.values() for layer in layers}
    trained = {job: store.read("script_lens", key) for job, key in keys.items()}
    if missing := [job for job in keys if trained[job] is None]:
        collected = cache(partial(_collect, model, prompts, layers))
        with progress("Training the scripts’ lenses", len(missing)) as advance:
            for recipe, layer in missing:
                trained[recipe, layer] = _train(model, layer, collected(recipe.every_token)[layer], recipe)
                store.write("script_lens", keys[recipe, layer], trained[recipe, layer])
                advance(1)
    return {name: {layer: trained[recipe, layer] for layer in layers} for name, recipe in recipes.items()}


@halving
def _collect(model: Model, prompts: Sequence[list[int]], layers: Sequence[int], every_token: bool) -> dict[int, _Rows]:
    vocabulary, norm = model.vocabulary, Norm.of(model)
    z, targets = dict[tuple[int, int], Tensor](), dict[int, Tensor]()
    # TransformerLens puts BOS before every text, and the end-of-text token where a tokenizer has none.
    bos = [
        token for token in (vocabulary.tokenizer.bos_token_id, vocabulary.tokenizer.eos_token_id) if token is not None
    ]
    before = bos[:1] if every_token and not vocabulary.start_ids else []
    texts = [[*before, *ids][: vocabulary.context_length] for ids in prompts]
    positions = [range(0 if every_token else len(ids) - 1, len(ids)) for ids in texts]
    for index, seen in activations(model, texts, positions):
        z |= {(layer, index): of_layer(model, seen.z, layer).to("cpu", copy=True) for layer in layers}
        targets[index] = (norm.centred(seen.residual) / norm.divisor(seen.residual)).softmax(-1).cpu()
    order, lengths = range(len(texts)), list(map(len, positions))
    joined = torch.cat([targets.pop(index) for index in order])
    return {layer: _Rows(torch.cat([z.pop((layer, index)) for index in order]), joined, lengths) for layer in layers}


def _train(model: Model, layer: int, rows: _Rows, recipe: Recipe) -> Tensors:
    z, targets, norm = rows.z.to(model.device), rows.targets.to(model.device), Norm.of(model)
    generator = torch.Generator().manual_seed(recipe.seed % 2**64)
    if recipe.kind == "head_maps":
        origin = z.mean(0)
        weight, bias = _head_maps(z - origin, targets, recipe.length, generator)
    else:
        # Under TransformerLens's processed weights, a head's write is `(z - origin) @ output`.
        origin, output = _resting_z(model, layer), norm.centred(Projection(model, layer).weight)
        if recipe.kind == "layer_map":
            shared, bias = _layer_map(z - origin, output, targets, recipe.length, generator)
        else:
            shared, bias = _as_scripts(_Rows(z - origin, targets, rows.lengths), output, recipe.length, generator)
        weight = output @ shared
    bias = bias - torch.einsum("hk,hkd->hd", origin, weight)
    every = max(1, len(z) // _CHECKED_ROWS)
    lens = {
        # Processed weights keep the final norm's gain and shift in the unembedding.
        "weight": norm.centred(weight) * norm.gain,
        "bias": norm.centred(bias) * norm.gain + norm.shift,
        "loss": _kl(_mapped(z[::every], weight) + bias, targets[::every]).mean(),
        "constant_loss": _kl(_best_constant(targets), targets[::every]).mean(),
    }
    return {name: tensor.cpu().contiguous() for name, tensor in lens.items()}


def _resting_z(model: Model, layer: int) -> Tensor:
    """Return z for an empty residual stream, which TransformerLens's processing moves into the layer's bias."""
    with model.bridge.hooks(fwd_hooks=[(f"blocks.{layer}.hook_in", lambda stream, hook: 0 * stream)]):
        ((_, seen),) = activations(model, [[0]], [[0]])
    return of_layer(model, seen.z, layer)[0]


@torch.enable_grad()
def _as_scripts(rows: _Rows, output: Tensor, epochs: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return one map for all the heads' writes, [d_model in, d_model out], and its bias."""
    width = output.shape[-1]
    weight, bias = (
        ((2 * torch.rand(shape, generator=generator) - 1) / width**0.5).to(output.device).requires_grad_()
        for shape in ((width, width), (width,))
    )
    second_bias = torch.zeros_like(
        bias, requires_grad=True
    )  # the scripts' lens has two, so its bias moves twice as fast
    optimiser = torch.optim.Adam([weight, bias, second_bias], _SCRIPTS_RATE, fused=True)
    prompts = list(zip(rows.z.split(rows.lengths), rows.targets.split(rows.lengths), strict=True))
    for number in torch.randperm(len(prompts), generator=generator).tolist() * epochs:
        z, targets = prompts[number]
        optimiser.zero_grad()
        _kl(torch.nn.functional.linear(_mapped(z, output), weight, bias + second_bias), targets).sum().backward()
        optimiser.step()
    return weight.detach().T, (bias + second_bias).detach()


def _layer_map(
    z: Tensor, output: Tensor, targets: Tensor, steps: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    scale = _mapped(z[:_CHECKED_ROWS], output).square().mean().sqrt().clamp(min=1e-6)
    weight, bias = output.new_zeros(output.shape[-1], output.shape[-1]), _best_constant(targets)
    _settle(z, targets, output / scale, weight, bias, steps, generator)
    return weight.detach() / scale, bias.detach()


def _head_maps(z: Tensor, targets: Tensor, steps: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    scale = z.square().mean((0, 2)).sqrt().clamp(min=1e-6)[:, None]
    weight, bias = z.new_zeros(*z.shape[1:], targets.shape[1]), _best_constant(targets).repeat(z.shape[1], 1)
    _settle(z / scale, targets, None, weight, bias, steps, generator)
    return weight.detach() / scale[..., None], bias.detach()


@torch.enable_grad()
def _settle(
    z: Tensor,
    targets: Tensor,
    before: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    steps: int,
    generator: torch.Generator,
) -> None:
    """Fit `weight` and `bias` in place. Each head's z goes through `before` first, if there is one."""
    rate = (0.2 if before is None else 2) / weight.shape[-2]  # at a higher one, a head's own map diverges
    groups = [{"params": [weight.requires_grad_()], "lr": rate}, {"params": [bias.requires_grad_()], "lr": 0.03}]
    optimiser = torch.optim.Adam(groups, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        batch = torch.randint(len(z), (_BATCH,), generator=generator)
        optimiser.zero_grad()
        _kl(_mapped(z[batch], weight if before is None else before @ weight) + bias, targets[batch]).mean().backward()
        optimiser.step()
        schedule.step()


def _mapped(z: Tensor, maps: Tensor) -> Tensor:
    return torch.einsum("phk,hkd->phd", z, maps)


def _best_constant(targets: Tensor) -> Tensor:
    return targets.mean(0).clamp(min=1e-30).log()


def _kl(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return KL [position, head] from targets [position, d_model] to outputs [position, head, d_model]."""
    return torch.xlogy(targets, targets).sum(-1, keepdim=True) - (targets[:, None] * outputs.log_softmax(-1)).sum(-1)
