"""The path from a head to the logits, and the check that a model really has that path."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..errors import first_line
from .memory import require_no_shortage
from .model import Model
from .norms import Norm
from .projections import Projection, by_head, stream_scale

FINAL_RESIDUAL = "ln_final.hook_in"
NEURONS = "mlp.out.hook_in"  # after the activation, and after the product in a gated MLP
# What a block may add besides its heads' writes: its MLP, Gemma 4's per-layer input, and a hybrid's other mixers.
_OTHER_WRITERS = ("hook_mlp_out", "post_per_layer_input_norm.hook_out")
MIXERS = ("linear_attn", "mamba", "mixer", "conv")


def block_hooks(model: Model, name: str) -> list[str]:
    return [f"blocks.{layer}.{name}" for layer in range(model.bridge.cfg.n_layers)]


def head_hooks(model: Model, name: str) -> list[str]:
    """Name an attention hook, such as hook_z, in each layer that has heads."""
    return [f"blocks.{layer}.attn.{name}" for layer in model.head_layers]


@contextmanager
def recording(model: Model, names: Sequence[str], index: Any = None) -> Iterator[dict[str, Tensor]]:
    """Yield a dict that a forward pass fills with the activations at these hook points, or their `index`."""
    seen: dict[str, Tensor] = {}

    def keep(name: str, activation: Tensor, hook: Any) -> Tensor:
        seen[name] = activation if index is None else activation[index]
        return activation  # it can be a reshaped view, which gets a gradient only if the pass goes on from it

    with model.bridge.hooks(fwd_hooks=[(name, partial(keep, name)) for name in names]):
        yield seen


def ablation_problem(model: Model, ids: Sequence[int]) -> str | None:
    """Say why this model's heads can be neither ablated nor watched, or return None if they can."""
    return _problem(model, ids, _missing_hook, "analysed")


def head_problem(model: Model, ids: Sequence[int]) -> str | None:
    """Say why its heads' writes cannot be followed to its logits, or return None if they can."""
    return model.ablation_problem or _problem(model, ids, _broken_link, "followed to its logits, only ablated")


@torch.no_grad()
def _problem(model: Model, ids: Sequence[int], check: Callable[[Model, Tensor], str | None], work: str) -> str | None:
    try:
        cause = check(model, model.padded([ids]))
    except Exception as error:  # a missing hook or weight can surface as nearly any error
        require_no_shortage(model.name, error)
        cause = f"TransformerLens does not expose what that needs ({first_line(error)})"
    network = type(model.bridge.original_model).__name__
    return cause and f'The heads of "{model.name}" ({network}) cannot be {work}: {cause}.'


def _missing_hook(model: Model, ids: Tensor) -> str | None:
    if not model.head_layers:
        return "TransformerLens finds no attention layers in it"
    outputs, patterns = head_hooks(model, "hook_z"), head_hooks(model, "hook_pattern")
    points = model.bridge.hook_dict
    with recording(model, [name for name in (*outputs, *patterns) if name in points]) as seen:
        model.states(ids)
    heads, length = model.bridge.cfg.n_heads, ids.shape[1]
    for layer, z, pattern in zip(model.head_layers, outputs, patterns, strict=True):
        if z not in seen or pattern not in seen:
            return f"TransformerLens does not expose their outputs and attention in layer {layer}"
        if seen[pattern].shape != (1, heads, length, length) or seen[z].shape[:2] != ids.shape:
            return f"layer {layer} does not have {heads} heads that each attend over the text"
    return None


def _broken_link(model: Model, ids: Tensor) -> str | None:
    points = model.bridge.hook_dict
    if FINAL_RESIDUAL not in points:
        return "it has no final norm"
    writers = [*_OTHER_WRITERS, *(f"{mixer}.hook_out" for mixer in MIXERS)]
    names = [name for kind in ("hook_in", "hook_out", "attn.hook_z", *writers) for name in block_hooks(model, kind)]
    with recording(model, [name for name in (*names, FINAL_RESIDUAL) if name in points]) as recorded:
        states = model.states(ids)[0].float()
    # Some blocks flatten their rows, so index none.
    seen = {name: activation.reshape(len(states), -1).float() for name, activation in recorded.items()}
    rounding = 8 * torch.finfo(model.dtype).eps

    def agree(ours: Tensor, theirs: Tensor, magnitude: Tensor) -> bool:
        allowed = 1e-3 * theirs.norm(dim=-1) + rounding * magnitude.norm(dim=-1)
        return bool(((ours - theirs).norm(dim=-1) <= allowed).all())

    stream = seen["blocks.0.hook_in"]
    for layer, block in enumerate(model.bridge.blocks):
        place = f"blocks.{layer}."
        parts = [seen[place + name] for name in writers if place + name in seen]
        if layer in model.head_layers:
            parts.append(Projection(model, layer).total(*by_head(model, [seen[place + "attn.hook_z"]])))
        before, stream = stream, seen[place + "hook_out"]
        after = stream / stream_scale(block)
        *others, last = parts
        if not agree(last, after - before - sum(others), before.abs() + after.abs() + sum(map(abs, others))):
            return f"in layer {layer}, the writes are not what the block adds to the residual stream"
    if not agree(Norm.of(model).apply(stream), states, states):
        return "its last step before the unembedding is not a plain LayerNorm or RMSNorm"
    return None
