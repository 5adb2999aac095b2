"""Write an ablation into a model's weights, so that plain `transformers` runs it."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ..errors import InputError
from ..models.model import Model, uses_model
from ..models.residual import NEURONS
from .ablation import ablate, replaced_features
from .means import Means
from .parts import find_parts, hook_point, neuron_weight

_TRIAL = "One fish, two fish, and then a good many more fish than that."


@uses_model
@torch.no_grad()
def save_ablated(model: Model, neurons: Iterable[str], means: Means, folder: str | Path) -> Path:
    """Save the model with these neurons or MLPs fixed at their means, and its tokenizer, into a new folder.

    A neuron's outgoing weights become zero, and what its mean added moves into the layer's bias.
    """
    parts, target = find_parts(model, neurons), Path(folder).expanduser()
    if target.exists():
        raise InputError(f"{target} exists already. Name a new folder.")
    if others := [part for part in parts if part.kind == "head" or not hook_point(model, part.layer, "neuron")]:
        raise InputError(f"Only neurons, and MLPs that are one row of them, can be saved; {others[0]} is neither.")
    if model.hooked:
        raise InputError("The model has a hook on it, which cannot be saved. Call this outside ablate().")
    wrapped = model.bridge.original_model
    paths = {module: name.replace("._original_component", "") for name, module in wrapped.named_modules()}
    network = _as_published(model)
    for hook, (mask, mean) in replaced_features(model, parts, means).items():
        layer = model.bridge.blocks[int(hook.removesuffix(f".{NEURONS}").rpartition(".")[2])]
        linear, mask = network.get_submodule(paths[layer.mlp.out]), mask.cpu()
        if linear.bias is None:
            raise InputError(f'The MLPs of "{model.name}" can have no bias to hold the means. Use ablate() instead.')
        linear.bias += neuron_weight(linear)[:, mask].float() @ mean.cpu()[mask]
        neuron_weight(linear)[:, mask] = 0
    ids = model.padded([model.vocabulary.opening(_TRIAL, 16)])
    with ablate(model, map(str, parts), means):
        expected = model.logits(model.states(ids)[0]).softmax(-1).cpu()
    gap = (network(ids.cpu()).logits[0].float().softmax(-1) - expected).abs().sum(-1).max()
    if not gap <= (0.02 if model.dtype == torch.float32 else 0.5):
        raise InputError(
            f'The edited weights do not behave as "{model.name}" does under ablate(). Were its own changed?'
        )
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent) as scratch:  # so that a kill leaves no half of a model
            for piece in (network, model.vocabulary.tokenizer):
                piece.save_pretrained(Path(scratch, "model"))
            return Path(scratch, "model").rename(target)
    except OSError as error:
        raise InputError(f"Cannot write to {target} ({error.strerror}). Choose another folder.") from error


def _as_published(model: Model) -> Any:
    """Load the weights again, without the wrappers. Where MLP biases are optional, as in Llama, add them as zeros."""
    wrapped, local = model.bridge.original_model, Path(model.name).expanduser()
    source = {"revision": None if local.is_dir() else model.revision}
    location = str(local) if local.is_dir() else model.name
    network = type(wrapped).from_pretrained(location, dtype=model.dtype, attn_implementation="eager", **source)
    if getattr(config := network.config.get_text_config(), "mlp_bias", None) is False:
        config.mlp_bias = True
        for name, layer in network.get_decoder().named_modules():
            if isinstance(layer, torch.nn.Linear) and ".mlp." in name:
                layer.bias = torch.nn.Parameter(layer.weight.new_zeros(layer.out_features))
    return network
