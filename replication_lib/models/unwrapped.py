"""Decode without TransformerLens's wrappers wherever nothing is hooked to them.

Its attention copies the whole cache for each head that shares a key, and its hook points cost more than a narrow step.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

from torch import Tensor, nn

from .model import Model

_ATTENTION = "repetition_lab"
# The two libraries hook these on for their own use.
_WIRING = ("transformer_lens.model_bridge.generalized_components", "transformers.utils.output_capturing")
# The mask already holds the positions and any window.
_IGNORED = {"dropout", "position_ids", "cache_position", "sliding_window", "use_cache", "output_attentions"}


@contextmanager
def unwrapped(model: Model) -> Iterator[None]:
    """Put the `transformers` modules back inside each block that has no hook, and fuse their attention."""
    with ExitStack() as changes:
        if model.unwraps and not model.bridge.compatibility_mode:
            from transformers import AttentionInterface

            AttentionInterface.register(_ATTENTION, _attend)
            config = deepcopy(model.config)
            config._attn_implementation = _ATTENTION
            for block in model.bridge.blocks:
                if hasattr(block, "attn") and not _is_hooked(block):
                    changes.enter_context(_unwrapped_block(block, config))
        yield


def _is_hooked(block: nn.Module) -> bool:
    hooks = (hook for part in block.modules() for hook in (part._forward_pre_hooks | part._forward_hooks).values())
    return any(not str(getattr(hook, "__module__", "")).startswith(_WIRING) for hook in hooks)


def _unwrapped_block(block: Any, config: Any) -> ExitStack:
    changes, held = ExitStack(), _storages(block)
    _replace(vars(block.attn.original_component), "config", config, changes)
    _unwrap(block.original_component, changes)
    if held != _storages(block.original_component):  # its wrappers use copies, as of Pythia's W_Q, which may be edited
        changes.close()
    return changes


def _storages(module: nn.Module) -> set[int]:
    return {weight.untyped_storage().data_ptr() for weight in module.parameters()}


def _unwrap(module: nn.Module, changes: ExitStack) -> None:
    for name, child in list(module.named_children()):
        inner = child
        while (original := getattr(inner, "original_component", None)) is not None:
            inner = original
        _replace(module._modules, name, inner, changes)
        _unwrap(inner, changes)


def _replace(holder: dict[str, Any], name: str, value: Any, changes: ExitStack) -> None:
    changes.callback(holder.__setitem__, name, holder[name])
    holder[name] = value


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scaling: float, **options: Any
) -> tuple[Tensor, None]:
    if unknown := [name for name, given in options.items() if given is not None and name not in _IGNORED]:
        raise NotImplementedError(unknown[0])  # such as a cap on the scores; the check on load then keeps the wrappers
    mixed = nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scaling, enable_gqa=True)
    return mixed.transpose(1, 2).contiguous(), None
