"""Where in a text the heads are read."""

from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

import pandas as pd

from ..errors import InputError
from ..loops.contexts import as_contexts
from ..models.model import Model, require_model

# The paper's two conditions, without the control.
COMPARED = ("natural", "icl")

Readout = str | int  # "first_token", "copy", or a token's place in the copy, from 1


class Reading(NamedTuple):
    ids: list[int]
    positions: list[int]  # each predicts its target
    targets: list[int]


def read_tokens(readout: Readout, period: int) -> range:
    """Return which of a copy's tokens are read, counting from 0. A short copy may have none.

    >>> [list(read_tokens(readout, 3)) for readout in ("first_token", "copy", 2, 4)]
    [[0], [0, 1, 2], [1], []]
    """
    if readout == "copy":
        return range(period)
    place = 1 if readout == "first_token" else readout
    if isinstance(place, bool) or not isinstance(place, Integral) or int(place) < 1:
        raise InputError(
            f'readout must be "first_token", "copy", or a token\'s place in the copy from 1, not {readout!r}.'
        )
    return range(period)[int(place) - 1 : int(place)]


def reading(ids: list[int], starts: Sequence[int], tokens: range) -> Reading:
    """Read these tokens of each copy. The copies start at the given positions, in rising order."""
    positions = [start + token - 1 for start in starts for token in tokens]
    return Reading(ids[: positions[-1] + 1], positions, [ids[position + 1] for position in positions])


def last_copies(model: Model, texts: pd.DataFrame, readout: Readout = "copy") -> list[Reading]:
    """Read each text's last copy, which runs from the last of its `copy_starts` to its end."""
    require_model(model)
    table, readings = as_contexts(texts), []
    for ids, starts in zip(model.vocabulary.prompt_ids(table.context_ids, 0), table.copy_starts, strict=True):
        if not (len(starts) and 0 < starts[-1] < len(ids)):
            raise InputError(
                "Each text needs a last copy, with some text before it. Use contexts, with copies=2 or more."
            )
        if not (tokens := read_tokens(readout, len(ids) - starts[-1])):
            raise InputError(f"A text's last copy has no token {readout}. Leave out the texts with a shorter period.")
        readings.append(reading(ids, [int(starts[-1])], tokens))
    return readings
