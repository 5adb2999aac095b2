"""Refuse settings that cannot fit the model or the machine, before any long work."""

from collections.abc import Collection

from ..errors import InputError
from ..heads.names import configured_layout
from ..methods.toy import training
from ..methods.toy.transformer import Shape
from ..models.architecture import parameter_count
from ..models.loading import choose_dtype
from ..models.memory import require_room
from .inputs import Inputs


def refuse_misfits(run: Inputs, listed: Collection[str]) -> None:
    """Check only the settings that the notebooks to be run list."""
    given, limit = run.settings, run.vocabulary.context_length
    for name in ("ablation_tokens", "remedy_tokens"):
        if name in listed and (tokens := getattr(given, name)) >= limit:
            raise InputError(f"{name} ({tokens:,}) does not fit the model's context of {limit:,} tokens. Lower it.")
    if "shown_head" in listed and given.shown_head:
        configured_layout(run.source).checked(given.shown_head)
    if "toy_width" in listed:
        shape = Shape(given.toy_layers, given.toy_width, given.toy_heads, given.toy_context, given.toy_vocabulary)
        training.require_room(shape, given.toy_batch, run.device)
    if "model" in listed and given.workers:  # workers that load at once would each find room
        require_room(given.model, parameter_count(run.source), choose_dtype(given.dtype), run.device, given.workers + 1)
