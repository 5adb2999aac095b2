"""Take TransformerLens's wrappers off a model for a pass, if nothing of a user's is hooked to them.

Its attention needs padded rows and copies the cache for each head that shares a key, and its hook points slow a narrow
pass.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

# (a dict of some module's, a key, what to put there)
Swap = tuple[dict[str, Any], str, Any]
# The two libraries hook these on for their own use.
_WIRING = ("transformer_lens.model_bridge.generalized_components", "transformers.utils.output_capturing")


def checksum(bridge: Any) -> int:
    """Digest the weights that the wrappers hold twice, as they do Pythia's W_Q: an edit would change only one."""
    body = bridge.original_model.base_model
    with swapped(list(_originals(body))):
        shared = {weight.untyped_storage().data_ptr() for weight in body.parameters()}
    parts = (part for block in bridge.blocks for part in block.original_component.children())
    copied = [
        part for part in parts if any(one.untyped_storage().data_ptr() not in shared for one in part.parameters())
    ]
    return _digest(weight for part in copied for weight in part.parameters())


def condition_of(bridge: Any) -> tuple[int, int]:
    """Count the hooks, and digest the weights."""
    network = bridge.original_model
    return sum(map(hook_count, network.modules())), _digest(network.parameters())


def _digest(weights: Iterable[Tensor]) -> int:
    digest = xxhash.xxh3_64()
    for weight in weights:
        bits = torch.atleast_2d(weight.detach().contiguous()).view(torch.int16)
        if not bits.is_cpu:  # fetch only the sums along each axis
            bits = torch.cat([bits.sum(axis).flatten() for axis in (0, -1)]).cpu()
        digest.update(bits.numpy())
    return digest.intdigest()


def unwrapping(bridge: Any, attention: str | None = None) -> list[Swap]:
    """`attention` names a function in `transformers.AttentionInterface`. Without one, the device's quicker is used."""
    config = deepcopy(bridge.original_model.config.get_text_config())
    config._attn_implementation = attention or ("sdpa" if bridge.original_model.device.type == "cpu" else "eager")
    configs = [(vars(block.attn.original_component), "config", config) for block in bridge.blocks]
    return [*configs, *_originals(bridge.original_model.base_model)]


@contextmanager
def swapped(swaps: list[Swap]) -> Iterator[None]:
    before = [(holder, key, holder[key]) for holder, key, _ in swaps]
    try:
        for holder, key, value in swaps:
            holder[key] = value
        yield
    finally:
        for holder, key, value in before:
            holder[key] = value


def hook_count(module: nn.Module) -> int:
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    return sum(not str(getattr(hook, "__module__", "")).startswith(_WIRING) for hook in hooks)


def _originals(module: nn.Module) -> Iterator[Swap]:
    for name, inner in module.named_children():
        if not any(map(hook_count, inner.children())):  # an ablation's hook keeps its wrapper
            while (original := getattr(inner, "original_component", None)) is not None:
                inner = original
            yield module._modules, name, inner
            yield from _originals(inner)
