"""Does a loop need its earlier copies, or would the model go round it with none in view?"""

from collections.abc import Iterable, Sequence
from itertools import chain, cycle, islice

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..errors import InputError
from ..models.inputs import strings
from ..models.memory import halving
from ..models.model import Model, uses_model
from .cycles import unit_key
from .tables import require_loops

_LEAST_WINDOW = 16  # tokens


@uses_model
def holds_without_copies(model: Model, loops: pd.DataFrame, texts: Iterable[str]) -> pd.DataFrame:
    """Return a row for each sustained loop of `generate`'s table, with whether its cycle holds in three contexts.

    It holds if each token of the unit is the model's first choice. `with_copies`, the model sees two or more earlier
    copies. Where they are `replaced`, it sees as many tokens, but all except the last period − 1 come from the human
    `texts`. Where they are `cut`, it sees only those last ones. It always sees at least one.
    """
    require_loops(loops)
    start, room = model.vocabulary.start_ids, model.vocabulary.context_length
    documents = [
        ids for text in islice(strings(texts, "texts"), 256) if (ids := model.vocabulary.opening(text)[len(start) :])
    ]
    if not documents:
        raise InputError("The copies are replaced by human text, and every text given is blank.")
    loops = loops[loops.sustained & (len(start) + 3 * loops.period <= room).fillna(False)]
    units = [[*map(int, row.generated_ids[row.onset : row.onset + row.period])] for row in loops.itertuples()]
    # Each is a window of earlier copies, and then the copy that is read.
    cyclic = [unit * (1 + max(2, min(_LEAST_WINDOW, room // 2) // len(unit))) for unit in units]

    def shown(number: int, place: int, filled: bool) -> list[int]:
        """Return the text up to this token of the last copy, with that token."""
        period, first = len(units[number]), int(unit_key(units[number]).split()[0]) % len(documents)
        ids = cyclic[number][: len(cyclic[number]) - period + place + 1]
        kept, human = ids[-max(2, period) :], chain.from_iterable(cycle(documents[first:] + documents[:first]))
        return [*start, *islice(human, (len(ids) - len(kept)) * filled), *kept]

    table = pd.DataFrame({"unit": map(unit_key, units), "period": map(len, units)}, loops.index)
    table["with_copies"] = _are_first_choices(model, [start + ids for ids in cyclic], list(table.period))
    for name, filled in {"replaced": True, "cut": False}.items():
        holding = set(range(len(units)))
        for place in range(max(table.period, default=0)):  # most fail early, and need no more passes
            asked = [number for number in sorted(holding) if place < len(units[number])]
            right = _are_first_choices(model, [shown(number, place, filled) for number in asked], [1] * len(asked))
            holding -= {number for number, is_right in zip(asked, right, strict=True) if not is_right}
        table[name] = [number in holding for number in range(len(units))]
    kinds = {"unit": "str", "period": int, "with_copies": bool, "replaced": bool, "cut": bool}
    return model.marked(table.astype(kinds), loops)


@halving
@torch.no_grad()
def _are_first_choices(model: Model, sequences: Sequence[list[int]], counts: Sequence[int]) -> list[bool]:
    """Say of each sequence whether all of its last `count` tokens are."""
    banned = model.vocabulary.bans.after(np.zeros(1, int), generated=1)  # those that hold after any text

    def is_first(logits: Tensor, tokens: Tensor) -> Tensor:
        logits[:, banned] = -torch.inf
        return logits.argmax(-1) == tokens[:, 0]

    found = dict(model.next_token_measures(sequences, counts, is_first))
    return [bool(found[index].all()) for index in range(len(sequences))]
