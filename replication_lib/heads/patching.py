"""Give one text the outputs that its layers had in another, at the positions that predict the last copy."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from ..errors import InputError, unknown_name
from ..models.cache import KeyValueCache, cache_kind, recomputation_warning, rows_that_fit
from ..models.memory import halving
from ..models.model import LOGIT_ROWS, Model, similar_lengths, uses_model
from ..models.products import narrow_passes
from ..models.residual import MIXERS, recording
from ..models.upper_layers import UpperLayers
from ..progress import progress
from .readings import Reading, last_copies
from .scores import named_changes, score_table, token_scores

_OUTPUTS = {
    "hook_attn_out": "ATTN",
    **{f"{mixer}.hook_out": "MIX" for mixer in MIXERS},  # what a hybrid has in place of attention
    "hook_mlp_out": "MLP",
    "post_per_layer_input_norm.hook_out": "INPUT",  # Gemma 4's
}


@uses_model
def layer_outputs(model: Model) -> dict[str, str]:
    """Map a name for all that enters the residual stream to its hook point: embeddings, L0ATTN, L0MLP and so on."""
    layers, points = range(model.bridge.cfg.n_layers), model.bridge.hook_dict
    hooks = [(f"L{layer}{kind}", f"blocks.{layer}.{name}") for layer in layers for name, kind in _OUTPUTS.items()]
    return {"embeddings": "blocks.0.hook_in"} | {name: hook for name, hook in hooks if hook in points}


@uses_model
@halving
@torch.no_grad()
def patched_scores(
    model: Model, texts: pd.DataFrame, donors: pd.DataFrame, patches: Mapping[str, Iterable[str]]
) -> pd.DataFrame:
    """Return `copy_scores`'s table for each patch: a list of `layer_outputs` to take from the same row of `donors`.

    Only the positions that predict the last copy are patched, so a text and its donor must end in the same one.
    """
    own, given, outputs = last_copies(model, texts), last_copies(model, donors), layer_outputs(model)
    if [item.targets for item in own] != [item.targets for item in given]:
        raise InputError("Each text must end in the same copy as the donor in its row. Give both in the same order.")
    sites: dict[str, list[str]] = {"": []}
    for label, names in named_changes(patches).items():
        wanted = [names] if isinstance(names, str) else list(names)
        if unknown := [name for name in wanted if name not in outputs]:
            raise unknown_name("layer output", unknown[0], outputs)
        sites[label] = [outputs[name] for name in wanted]
    values: dict[str, dict[int, Tensor]] = {label: {} for label in sites}
    most = rows_that_fit(model, max((len(item.ids) + 1 for item in own), default=1))
    # Nothing before the last copy changes, so it is read once, where the model has a cache that can go back.
    cached = cache_kind(model) is KeyValueCache and not any(recomputation_warning(model, len(r.ids) + 1) for r in own)
    groups = similar_lengths([len(item.targets if cached else item.ids) for item in own], model.batches.tokens)
    with narrow_passes(model.bridge), progress("Patching", len(own)) as advance:
        for group in (whole[start : start + most] for whole in groups for start in range(0, len(whole), most)):
            found = _patch(model, [own[index] for index in group], [given[index] for index in group], sites, cached)
            for label, scores in found.items():
                values[label] |= zip(group, scores.split([len(own[index].targets) for index in group]), strict=True)
            advance(len(group))
    return score_table(model, texts, values)


def _patch(
    model: Model, own: list[Reading], donors: list[Reading], sites: Mapping[str, list[str]], cached: bool
) -> dict[str, Tensor]:
    hooks, donated = sorted({hook for names in sites.values() for hook in names}), []
    for donor in donors:
        with recording(model, hooks, (0, donor.positions)) as seen:
            model.states(model.padded([donor.ids]))
        donated.append(seen)
    starts = [item.positions[0] * cached for item in own]
    tails = [item.ids[start:] for item, start in zip(own, starts, strict=True)]
    places = [(row, position - starts[row]) for row, item in enumerate(own) for position in item.positions]
    rows, columns = model.padded(places).T
    targets = model.padded([[token] for item in own for token in item.targets])
    run = _after_prefixes(model, own, starts, tails) if cached else partial(model.states, model.padded(tails))

    def replace(name: str, activation: Tensor, hook: Any) -> Tensor:
        return activation.index_put((rows, columns), torch.cat([seen[name] for seen in donated]))

    lowest = {
        label: min((int(re.findall(r"\d+", hook)[0]) for hook in names), default=0) for label, names in sites.items()
    }
    upper, found = UpperLayers() if model.resumes and not model.hooked else None, {}
    for label in sorted(sites, key=lowest.__getitem__):
        skipping = upper.starting_at(model, lowest[label], model.padded(tails)) if upper else nullcontext()
        with skipping, model.bridge.hooks(fwd_hooks=[(name, partial(replace, name)) for name in sites[label]]):
            states = run()[rows, columns]
        pieces = zip(states.split(LOGIT_ROWS), targets.split(LOGIT_ROWS), strict=True)
        found[label] = torch.cat([token_scores(model.logits(some), tokens) for some, tokens in pieces]).cpu()
    return found


def _after_prefixes(
    model: Model, own: list[Reading], starts: list[int], tails: Sequence[list[int]]
) -> Callable[[], Any]:
    cache = KeyValueCache(model, len(own), max(len(item.ids) for item in own) + 1)
    for group in similar_lengths(starts, model.batches.tokens):
        if slots := sorted(row for row in group if starts[row]):
            cache.feed(slots, [0] * len(slots), [own[row].ids[: starts[row]] for row in slots])
    return partial(cache.feed, range(len(own)), starts, tails)
