"""Figure 1 at each step from the text to the scripts."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from ...loops.pairs import measured_cycles
from ...models.memory import halving
from ...models.model import Model
from ...progress import progress
from .steps import FIGURE_1, taken
from .texts import from_onset, icl_text, last_period

_COLUMNS = {"pair": int, "unit": "str", "step": "str", "condition": "str", "cycle": int}
_COLUMNS |= {"probability": float, "entropy": float}


class Window(NamedTuple):
    step: str
    condition: str
    cycle: int
    text: tuple[int, ...]
    positions: slice  # those whose predictions are averaged


@halving
@torch.no_grad()
def stepwise_confidence(model: Model, pairs: pd.DataFrame, cycles: int, new_tokens: int) -> pd.DataFrame:
    """Return the mean probability and entropy in each window, for `with_texts`'s pairs."""
    limit = model.vocabulary.context_length
    found = [(pair, window) for pair in pairs.itertuples() for window in windows(pair, cycles, new_tokens, limit)]
    needed: dict[tuple[int, ...], int] = {}
    for _, window in found:
        needed[window.text] = max(needed.get(window.text, 0), window.positions.stop)
    texts = list(needed)
    # A text's last position has no next token. Only steps that ignore that token reach it.
    sequences = [[*text, 0][: needed[text] + 1] for text in texts]
    passes = model.next_token_measures(sequences, list(needed.values()), _measures) if texts else ()
    measured = {}
    with progress("Reading Figure 1", len(texts)) as advance:
        for index, values in passes:
            measured[texts[index]] = values
            advance(1)
    rows = []
    for pair, (step, condition, cycle, text, positions) in found:
        own, highest, entropy = measured[text][positions].mean(0).tolist()
        rows.append((pair.pair, pair.unit, step, condition, cycle, own if step == "text" else highest, entropy))
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)


def windows(pair: Any, cycles: int, new_tokens: int, limit: int) -> Iterator[Window]:
    natural = (*pair.prompt_ids, *pair.generated_ids)
    closing = last_period(natural)
    for step in FIGURE_1:
        made = taken(FIGURE_1, step)
        if not (placed := closing if "last_period" in made else from_onset(pair)):
            continue
        period, later = len(placed.unit), "later" in made
        icl, first = icl_text(pair, placed.unit, min(limit, new_tokens + period + 1))
        starts = {
            "natural": placed.start * (2 if "start_twice" in made else 1),
            "icl": first + (0 if "first_copy" in made else period),
        }
        for condition, text in {"natural": natural, "icl": tuple(icl)}.items():
            end = min(len(text), new_tokens) if later and condition == "icl" else len(text)
            # The scripts count a last, partial window too.
            for cycle in range(cycles if later else measured_cycles(pair, cycles, limit)):
                if (start := starts[condition] + cycle * period - (not later)) < end:
                    yield Window(step, condition, cycle, text, slice(start, min(end, start + period)))


def _measures(logits: Tensor, tokens: Tensor) -> Tensor:
    logs = logits.log_softmax(-1).clamp_(min=-80)  # below this, exp is slow and adds nothing
    chances = logs.exp()
    return torch.stack([chances.gather(1, tokens)[:, 0], chances.amax(-1), -torch.linalg.vecdot(chances, logs)], 1)
