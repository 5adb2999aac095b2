"""The mildest decoding setting that gets out of one loop."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd
from torch import Tensor

from ...decoding.choosers import Key, greedy
from ...decoding.decoder import Row, finish
from ...decoding.remedies import REMEDIES, USUAL
from ...decoding.remedy_choosers import chooser
from ...decoding.sampling import row_keys
from ...detect.stretches import sustained_loops
from ...loops.repeats import repeated_ngram_share
from ...models.model import Model

# Above this share of repeated 4-grams, a setting has only swapped the loop for a near-loop.
MOST_REPEATED = 1 / 3


def try_remedies(model: Model, context: list[int], prompt_length: int, new_tokens: int, seed: int) -> pd.DataFrame:
    """Try each remedy's weakest strength, then each one's next, until some setting has `broken` the loop.

    The mildest of those comes first: the one that `overruled` the model's first choice at the least share of steps.
    """
    ladders = [
        [(name, float(strength)) for strength in REMEDIES[name].strengths] for name in USUAL if name != "ablation"
    ]
    rows: list[tuple] = []
    for rung in zip_longest(*ladders):
        rows += _attempts(model, context, prompt_length, new_tokens, seed, list(filter(None, rung)))
        if any(row[-1] for row in rows):
            break
    columns = ["remedy", "strength", "generated_ids", "ended", "overruled", "repeated_4grams", "broken"]
    table = pd.DataFrame(rows, columns=columns)
    return table.sort_values(["broken", "overruled"], ascending=[False, True], ignore_index=True)


def _attempts(
    model: Model, context: list[int], prompt_length: int, new_tokens: int, seed: int, settings: list[tuple[str, float]]
) -> list[tuple]:
    """Decode all the settings in one batch. A row's key is its place, and all draw under the context's own key."""
    choosers, (key,) = [chooser(*setting) for setting in settings], row_keys([context], seed)
    # The latest question about a step is the one whose history was true.
    overruled: dict[Key, bool] = {}

    def choose(logits: Tensor, histories: Sequence[np.ndarray], keys: Sequence[Key]) -> list[int]:
        logits = logits.cpu()
        choices = [
            choosers[place](row[None], [history], [(key, step)])[0]
            for row, history, (place, step) in zip(logits, histories, keys, strict=True)
        ]
        overruled.update(zip(keys, np.not_equal(choices, greedy(logits, histories, keys)), strict=True))
        return choices

    rows = [Row(list(context), prompt_length, place, new_tokens) for place in range(len(settings))]
    finish(model, rows, choose)
    attempts = []
    for setting, row in zip(settings, rows, strict=True):
        written = row.tokens[len(context) :]
        steps = range(len(context) - prompt_length, len(row.generated) + row.ended)
        share = float(np.mean([overruled[row.key, step] for step in steps]))
        repeated = repeated_ngram_share(row.generated, start=len(context) - prompt_length)
        # Counting the context's copies, so that a late exit does not pass for breaking the loop.
        ends = [loop.onset + loop.length for loop in sustained_loops(row.generated)]
        broken = max(ends, default=0) <= steps.start and repeated <= MOST_REPEATED
        attempts.append((*setting, written, row.ended, share, repeated, broken))
    return attempts
