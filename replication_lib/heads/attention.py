"""Where heads look."""

import random
from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

from ..models.model import Model, uses_model
from ..models.residual import head_hooks, recording
from .writes import head_layout

_PROBES = 16
_PROBE_PERIOD = 50


@uses_model
@torch.no_grad()
def attention_scores(model: Model, seed: int = 0) -> pd.DataFrame:
    """Return each head's `induction` and `previous_token` attention, on random tokens given twice."""
    names = head_layout(model).names
    vocabulary, rng = model.vocabulary, random.Random(seed)
    start = vocabulary.start_ids
    ordinary = sorted(
        {*range(min(vocabulary.size, len(vocabulary.tokenizer)))} - {*vocabulary.tokenizer.all_special_ids}
    )
    period = min(_PROBE_PERIOD, len(ordinary), (vocabulary.context_length - len(start)) // 2)
    scores = [
        copying_scores(_patterns(model, start + rng.sample(ordinary, period) * 2), period) for _ in range(_PROBES)
    ]
    induction, previous_token = torch.stack(scores).mean(0).tolist()
    return pd.DataFrame({"head": names, "induction": induction, "previous_token": previous_token})


def copying_scores(patterns: Tensor, period: int) -> Tensor:
    """Map patterns [layer, head, query, key] over a run shown twice to [induction or previous-token, head]."""
    # From the second copy, an induction head looks just past the same token in the first.
    second_copy = (patterns.flatten(0, 1).diagonal(-distance, 1, 2)[:, -period:] for distance in (period - 1, 1))
    return torch.stack([attention.mean(1) for attention in second_copy])


def _patterns(model: Model, ids: Sequence[int]) -> Tensor:
    """Return [layer, head, query, key]."""
    names = head_hooks(model, "hook_pattern")
    with recording(model, names, 0) as seen:
        model.states(model.padded([ids]))
    return torch.stack([seen[name] for name in names]).float()
