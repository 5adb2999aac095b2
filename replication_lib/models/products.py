"""Matrix products through oneDNN, which on the AMD processors tried is up to four times as fast as torch's default."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

# A packed weight is a second copy, so large models go without. `streamed_product` gains them nearly as much.
PACKED_BYTES = 2**30
_STREAMED_ROWS = range(2, 129)

_packed: ContextVar[dict[nn.Module, Any] | None] = ContextVar("packed", default=None)


def suits_onednn(inputs: Tensor) -> bool:
    plain = inputs.is_cpu and inputs.dtype == torch.float32 and not inputs.requires_grad
    return plain and bool(torch.backends.mkldnn.enabled) and onednn_works()


@cache
def onednn_works() -> bool:
    """Try the two operators. They are private to torch, so any release may lack them or change them."""
    inputs, weight = torch.arange(24, dtype=torch.float32, device="cpu").view(6, 4).split(3)
    expected = nn.functional.linear(inputs, weight, weight[:, 0])
    try:
        return all(torch.equal(_linear(inputs, form, weight[:, 0]), expected) for form in (weight, _pack(weight)))
    except Exception:
        return False


def matmul(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `left @ right + bias`, where `right` is a matrix."""
    # On a matrix with gaps, such as a third of GPT-2's joint weight, oneDNN is hundreds of times slower.
    dense = right.is_contiguous() or right.T.is_contiguous()
    if dense and suits_onednn(left) and not (right.requires_grad and torch.is_grad_enabled()):
        return _linear(left, right.T, bias)
    return torch.nn.functional.linear(left, right.T, bias)


def product(layer: Any, inputs: Tensor) -> Tensor:
    """Apply a linear layer, or GPT-2's Conv1D, which is one with its weight transposed."""
    if not suits_onednn(inputs):
        return type(layer).forward(layer, inputs)
    weight = layer.weight if isinstance(layer, nn.Linear) else layer.weight.T
    rows = inputs.reshape(-1, inputs.shape[-1])
    if (packed := _packed.get()) is None:
        outputs = matmul(_filled_out(rows), weight.T, layer.bias)
    else:
        if layer not in packed:
            packed[layer] = _pack(weight)
        outputs = _linear(_filled_out(rows), packed[layer], layer.bias)
    return outputs[: len(rows)].view(*inputs.shape[:-1], len(weight))


def _filled_out(rows: Tensor) -> Tensor:
    """Add at most an eighth, to one of few sizes: oneDNN compiles and keeps a kernel for each shape that it meets.

    >>> [len(_filled_out(torch.ones(count, 1))) for count in (7, 17, 100, 128, 1000)]
    [7, 18, 104, 128, 1024]
    """
    spare = filled_count(len(rows)) - len(rows)
    return nn.functional.pad(rows, (0, 0, 0, spare)) if spare else rows


def filled_count(rows: int) -> int:
    return rows + -rows % 2 ** max(0, rows.bit_length() - 4)


def streamed_product(layer: Any, inputs: Tensor) -> Tensor:
    """Multiply few rows with the operands swapped, so that oneDNN rearranges the rows and reads the weight in place."""
    rows = inputs.reshape(-1, inputs.shape[-1])
    weight = layer.weight if isinstance(layer, nn.Linear) else layer.weight.T
    if not (suits_onednn(inputs) and weight.is_contiguous() and len(rows) in _STREAMED_ROWS):
        return product(layer, inputs)
    outputs = _linear(weight, rows.contiguous(), None).T.contiguous().view(*inputs.shape[:-1], -1)
    return outputs if layer.bias is None else outputs.add_(layer.bias)


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 32)


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    bias = None if bias is None else bias.contiguous()  # the operator ignores its strides
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


@contextmanager
def fast_layers(network: nn.Module, multiply: Callable[[Any, Tensor], Tensor] = product) -> Iterator[None]:
    """Send a model's linear layers through `multiply`."""
    from transformers.pytorch_utils import Conv1D

    layers = [
        layer for layer in network.modules() if type(layer) in (nn.Linear, Conv1D) and "forward" not in vars(layer)
    ]
    for layer in layers:
        vars(layer)["forward"] = partial(multiply, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def is_large(network: nn.Module) -> bool:
    return sum(weight.nbytes for weight in network.parameters()) > PACKED_BYTES


@contextmanager
def narrow_passes(network: nn.Module) -> Iterator[None]:
    """Pack the weights too, which pays over many passes of few rows. They last only this long, so none goes stale."""
    large, outer = is_large(network), _packed.get()
    token = _packed.set(None if large else {} if outer is None else outer)
    try:
        with fast_layers(network, streamed_product if large else product):
            yield
    finally:
        _packed.reset(token)
