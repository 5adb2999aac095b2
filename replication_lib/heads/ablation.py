"""Replace the outputs of heads, MLPs and neurons with their means over human text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..models.model import Model, require_model
from .means import Means, means_at
from .parts import Part, find_parts, hook_point, part_count


@contextmanager
def ablate(model: Model, heads: Iterable[str], texts: Iterable[str] | Means) -> Iterator[None]:
    """Run everything inside with these heads, MLPs and neurons replaced, at every position, by their means.

    The means come from the first 256 tokens of up to 64 of the `texts`, evenly spaced. To work them out only once,
    give what `mean_activations` returns. Other threads wait for the block's end, and get the untouched model.
    """
    require_model(model)
    with model.turns.held(), _replacing(model, heads, texts):
        yield


@contextmanager
def _replacing(model: Model, heads: Iterable[str], texts: Iterable[str] | Means) -> Iterator[None]:
    parts = find_parts(model, heads)
    with model.in_use():
        features = replaced_features(model, parts, texts)

    def replace(mask: Tensor, means: Tensor, activation: Tensor, hook: Any) -> Tensor:
        if not model.ablated:  # as while means are taken
            return activation
        return torch.where(mask, means.to(activation), activation.reshape(-1, len(means))).reshape(activation.shape)

    hooks = [(name, partial(replace, *found)) for name, found in features.items()]
    points, outer = model.bridge.hook_dict, len(model.ablating)
    model.ablating.extend(points[name] for name in features if name.endswith(model.ablates_unwrapped))
    try:
        with model.bridge.hooks(fwd_hooks=hooks), model.marking([*model.ablated, *map(str, parts)]):
            yield
    finally:
        del model.ablating[outer:]


def replaced_features(
    model: Model, parts: Sequence[Part], texts: Iterable[str] | Means
) -> dict[str, tuple[Tensor, Tensor]]:
    """Return, by hook point, a mask of the features that these parts cover, and every feature's mean."""
    numbers = defaultdict(list)
    for layer, kind, number in parts:
        numbers[layer, kind].append(number)
    hooks = {place: str(hook_point(model, *place)) for place in numbers}
    means = means_at(model, texts, hooks.values()).by_hook if parts else {}
    masks = {name: torch.zeros_like(means[name], dtype=torch.bool) for name in hooks.values()}
    for place, chosen in numbers.items():
        masks[hooks[place]].view(part_count(model, *place), -1)[chosen] = True
    return {name: (mask.to(model.device), means[name].to(model.device)) for name, mask in masks.items()}
