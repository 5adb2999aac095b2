"""What an ablated part is set to: its mean over human text."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..models.inputs import strings
from ..models.memory import halving
from ..models.model import Model, similar_lengths, uses_model
from .parts import KINDS, hook_point

MEAN_DOCUMENTS = 64


@dataclass(frozen=True, eq=False)
class Means:
    revision: str  # of the model
    by_hook: dict[str, Tensor] = field(repr=False)  # float32, each flat: a layer's heads lie end to end


@uses_model
def mean_activations(model: Model, texts: Iterable[str]) -> Means:
    """Average every head, MLP and neuron over the first 256 tokens of up to 64 `texts`, evenly spaced.

    MLPs and neurons leave out each text's first token: a few are so huge there that it would swamp their means.
    """
    hooks = [hook_point(model, layer, kind) for layer in range(model.bridge.cfg.n_layers) for kind in KINDS]
    return means_at(model, texts, [hook for hook in hooks if hook])


def means_at(model: Model, texts: Iterable[str] | Means, hooks: Iterable[str]) -> Means:
    if not isinstance(texts, Means):
        return Means(model.revision, _averaged(model, mean_documents(texts), list(dict.fromkeys(hooks))))
    if texts.revision != model.revision:
        raise InputError("These means are another model's. Call mean_activations with this one.")
    return texts


def mean_documents(texts: Iterable[str]) -> list[str]:
    given = strings([texts] if isinstance(texts, str) else texts, "texts")
    documents = [text for text in given if text.strip()]
    if not documents:
        raise InputError("The means come from human text, and every text given is blank.")
    count = min(len(documents), MEAN_DOCUMENTS)
    return [documents[step * len(documents) // count] for step in range(count)]


@halving
@torch.no_grad()
def _averaged(model: Model, documents: list[str], hooks: list[str]) -> dict[str, Tensor]:
    sequences = [model.vocabulary.opening(document) for document in documents]
    totals: dict[str, Any] = defaultdict(float)
    counts: dict[str, Any] = defaultdict(float)

    def add(name: str, real: Tensor, activation: Tensor, hook: Any) -> None:
        weights = real.float()
        if ".mlp." in name and max(map(len, sequences)) > 1:
            weights[:, 0] = 0
        totals[name] += weights.flatten() @ activation.reshape(real.numel(), -1).float()
        counts[name] += weights.sum()

    for group in similar_lengths([len(ids) for ids in sequences], model.batches.tokens):
        real = model.padded([[1] * len(sequences[index]) for index in group])
        adding = [(name, partial(add, name, real)) for name in hooks]
        with model.marking([]), model.bridge.hooks(fwd_hooks=adding):  # an enclosing ablation must not move the means
            model.require_finite(model.states(model.padded([sequences[index] for index in group])))
    if silent := [name for name in hooks if name not in totals]:
        raise InputError(f'"{model.name}" never calls {silent[0]}, so what lies there cannot be ablated.')
    return {name: totals[name] / counts[name] for name in hooks}
