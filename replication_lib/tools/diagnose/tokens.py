"""Read one continuation token by token."""

from collections.abc import Sequence

import pandas as pd
import torch

from ...detect.stretches import sustained_loops
from ...loops.cycles import classify
from ...loops.repeats import Repeat
from ...models.model import LOGIT_ROWS, Model


def main_loop(generated: Sequence[int]) -> Repeat | None:
    """Return the sustained loop that the tokens end in or, failing that, the longest that they left."""
    ending = classify(generated, ended=False)
    if ending.sustained and ending.onset is not None and ending.period is not None:
        return Repeat(ending.onset, ending.period, len(generated) - ending.onset)
    return max(sustained_loops(generated), key=lambda loop: (loop.length, -loop.onset), default=None)


@torch.no_grad()
def token_table(model: Model, prompt_ids: list[int], generated: list[int], loop: Repeat | None) -> pd.DataFrame:
    """Return each generated token's probability and rival. `copy` counts the loop's copies from 1, and is 0 outside."""
    rows: list[tuple] = []
    if generated:
        states = model.states(model.padded([prompt_ids + generated[:-1]]))[0, -len(generated) :]
        targets = torch.tensor(generated, device=model.device)[:, None]
        for chunk, ids in zip(states.split(LOGIT_ROWS), targets.split(LOGIT_ROWS), strict=True):
            logs = model.logits(chunk).log_softmax(-1)
            rival = logs.scatter(1, ids, -torch.inf).max(-1)
            columns = logs.gather(1, ids)[:, 0].exp(), rival.indices, rival.values.exp()
            rows += zip(*(column.tolist() for column in columns), strict=True)
    table = pd.DataFrame(rows, columns=["probability", "rival_id", "rival_probability"])
    inside = range(loop.onset, loop.onset + loop.length) if loop else range(0)
    return table.assign(
        token_id=generated,
        token=model.vocabulary.pieces(prompt_ids + generated)[len(prompt_ids) :],
        rival=[model.vocabulary.decode([token]) for token in table.rival_id],
        copy=[(step - loop.onset) // loop.period + 1 if loop and step in inside else 0 for step in table.index],
    )


def easiest_exit(tokens: pd.DataFrame) -> pd.Series:
    """Return the repeated token that led its rival by least. The first copy is not yet a repetition."""
    repeated = tokens[tokens["copy"] > 1]
    return repeated.loc[(repeated.probability - repeated.rival_probability).idxmin()]
