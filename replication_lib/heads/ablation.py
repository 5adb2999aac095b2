"""Replace heads' outputs with their means over human text."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..models.inputs import listed, strings
from ..models.memory import halving
from ..models.model import Model
from ..models.residual import block_hooks
from .names import locate
from .writes import activations, head_layout

MEAN_DOCUMENTS = 64


@contextmanager
def ablate(model: Model, heads: Iterable[str], texts: Iterable[str]) -> Iterator[None]:
    """Run everything inside with these heads' outputs replaced, at every position, by their means.

    The means come from the first 256 tokens of up to 64 of the `texts`, evenly spaced.
    """
    layout = head_layout(model)
    names = [layout.checked(name) for name in ([heads] if isinstance(heads, str) else listed(heads, "heads"))]
    with mean_ablated(model, names, head_means(model, texts) if names else torch.empty(0)):
        yield


def mean_documents(texts: Iterable[str]) -> list[str]:
    given = strings([texts] if isinstance(texts, str) else texts, "texts")
    documents = [text for text in given if text.strip()]
    if not documents:
        raise InputError("The heads' means come from human text, and every text given is blank.")
    count = min(len(documents), MEAN_DOCUMENTS)
    return [documents[step * len(documents) // count] for step in range(count)]


@halving
@torch.no_grad()
def head_means(model: Model, texts: Iterable[str]) -> Tensor:
    """Return the untouched model's mean `z` over human text, as [layer, head, d_head], with zeros where it has none."""
    layout = head_layout(model)
    sequences = [model.vocabulary.opening(document) for document in mean_documents(texts)]
    with _marking(model, []):  # an enclosing ablation must not move the means
        passes = activations(model, sequences, [range(len(ids)) for ids in sequences])
        total = torch.stack([seen.z.sum(0) for _, seen in passes]).sum(0)
    means = total.new_zeros(layout.layers, layout.heads, total.shape[-1])
    means[layout.head_layers] = (total / sum(map(len, sequences))).unflatten(0, (-1, layout.heads))
    return means


@contextmanager
def mean_ablated(model: Model, heads: Sequence[str], means: Tensor) -> Iterator[None]:
    by_layer: dict[int, list[int]] = {}
    for layer, head in map(locate, heads):
        by_layer.setdefault(layer, []).append(head)

    def replace(layer: int, z: Tensor, hook: Any) -> Tensor:
        if not model.ablated:
            return z
        outputs = z.reshape(*z.shape[:2], means.shape[1], -1).clone()
        outputs[:, :, by_layer[layer]] = means[layer, by_layer[layer], : outputs.shape[-1]].to(z)
        return outputs.reshape(z.shape)

    z_hooks = block_hooks(model, "attn.hook_z")
    hooks = [(z_hooks[layer], partial(replace, layer)) for layer in by_layer]
    points, outer = model.bridge.hook_dict, len(model.ablating)
    model.ablating.extend(points[name] for name, _ in hooks)
    try:
        with model.bridge.hooks(fwd_hooks=hooks), _marking(model, [*model.ablated, *heads]):
            yield
    finally:
        del model.ablating[outer:]


@contextmanager
def _marking(model: Model, heads: list[str]) -> Iterator[None]:
    before = model.ablated.copy()
    model.ablated[:] = heads
    try:
        yield
    finally:
        model.ablated[:] = before
