"""Train a lens for every head, a layer at a time."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from numbers import Integral
from pathlib import Path

import torch

from ..errors import InputError, require_count
from ..heads.writes import traceable_layout
from ..models.model import Model, uses_model
from ..models.projections import output_weight
from ..progress import progress
from ..store import Store
from .examples import ROWS_PER_TEXT, Tensors, collect, draw_examples
from .fitting import Objective, fit_heads
from .lens import Lens, prompt_digest
from .unembedding import Unembedding

# Raise this when a fix changes the lens, and old checkpoints and stored lenses are no longer served.
TRAINING_VERSION = 1
_ROWS_PER_CHECKPOINT = 512


@uses_model
@torch.no_grad()
def train_lens(
    model: Model,
    texts: Iterable[str],
    *,
    exclude: Iterable[str] = (),
    prompts: int = 10_000,
    prompt_characters: int = 50,
    positions: str = "prompt",
    seed: int = 0,
    checkpoints: str | Path | None = None,
) -> Lens:
    """Train every head's lens at the last token of up to `prompts` openings of `texts`, none of them in `exclude`.

    `positions="document"` takes as many positions from within the texts instead, eight from each.
    With a folder for `checkpoints`, the same call resumes where it stopped.
    """
    layout = traceable_layout(model)
    require_count("prompts", prompts)
    require_count("prompt_characters", prompt_characters)
    if not isinstance(seed, Integral):
        raise InputError(f"seed must be a whole number, not {seed!r}.")
    if model.hooked:
        raise InputError("A lens belongs to the untouched model. Train it outside ablate(), with no hooks.")
    examples = draw_examples(model.vocabulary, texts, positions, prompts, prompt_characters, exclude, seed)
    identity = [TRAINING_VERSION, model.revision, str(model.dtype), model.device.type, seed, examples]
    store = Store(checkpoints)

    def kept(piece: str, compute: Callable[[], Tensors]) -> Tensors:
        return store.cached("lens", [identity, piece], lambda: {name: part.cpu() for name, part in compute().items()})

    pieces, size = [], _ROWS_PER_CHECKPOINT // ROWS_PER_TEXT[positions]
    with progress("Reading the lens's texts", len(examples)) as advance:
        for start in range(0, len(examples), size):
            pieces.append(kept(f"texts-{start}", partial(collect, model, examples[start : start + size])))
            advance(len(examples[start : start + size]))
    states = torch.cat([piece["states"] for piece in pieces]).to(model.device)
    # Whole texts go to one split: positions of the same text are alike.
    tenth = len(examples) // 10
    training, fitted = (sum(len(item.positions) for item in examples[:-count]) for count in (2 * tenth, tenth))
    unembedding = Unembedding(model)
    held_out = unembedding.distributions(states[fitted:])
    objective = cache(lambda: Objective(unembedding, states[:fitted], training))

    def fit_bias() -> Tensors:
        bias = objective().bias_only
        no_inputs, no_weight = states[fitted:, :0], states[:0]
        return {
            "bias_only": bias,
            "held_out_bias_only_kl": unembedding.compare(held_out, no_inputs, no_weight, bias)[1],
        }

    def fit_layer(layer: int) -> Tensors:
        place = layout.head_layers.index(layer)
        z = torch.cat([piece["z"].split(layout.heads, dim=1)[place] for piece in pieces]).to(model.device)
        width = output_weight(model, layer).shape[1]  # a narrow head's padding would upset the whitening
        weight, bias = fit_heads(z[:fitted, :, :width], objective(), seed)
        weight = torch.nn.functional.pad(weight, (0, 0, 0, z.shape[-1] - width))
        heads = zip(z[fitted:].unbind(1), weight, bias, strict=True)
        kl = [unembedding.compare(held_out, *head)[1] for head in heads]
        return {"weight": weight, "bias": bias, "held_out_kl": torch.stack(kl)}

    layers = []
    with progress("Training lenses", len(layout.head_layers)) as advance:
        tensors = kept("bias-only", fit_bias)
        for layer in layout.head_layers:
            layers.append(kept(f"layer-{layer}", partial(fit_layer, layer)))
            advance(1)
    tensors |= {name: torch.cat([layer[name] for layer in layers]) for name in layers[0]}
    digests = [prompt_digest(item.prompt) for item in examples]
    return Lens(
        model.name,
        model.revision,
        layout.layers,
        positions,
        training,
        digests,
        **tensors,
        prompt_characters=prompt_characters,
        headless=layout.headless,
    )
