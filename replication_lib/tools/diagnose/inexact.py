"""A loop whose copies are not the same tokens: where it lies, and the little that can be measured of it."""

import numpy as np
import pandas as pd

from ...detect.detection import TextLoop


def loop_parts(tokens: pd.DataFrame, loop: TextLoop) -> pd.Series:
    """Number each token by where its last character lies: 1 in the first copy, 2 in a later one, and otherwise 0."""
    lengths = tokens.token.str.len()
    # A token with no text of its own begins the next one's character.
    last = lengths.cumsum() - (lengths > 0)
    return pd.Series(np.searchsorted([loop.onset, loop.first_copy_end, loop.end], last, "right") % 3, tokens.index)


def probability_by_part(tokens: pd.DataFrame, loop: TextLoop) -> pd.DataFrame:
    """Return the `tokens` and their mean `probability` before the loop, in its first copy, and in each half after."""
    parts = loop_parts(tokens, loop)
    later = tokens.probability[parts == 2]
    groups = {
        "before the loop": tokens.probability[parts.cumsum() == 0],
        "the first copy": tokens.probability[parts == 1],
        "the later copies, first half": later.iloc[: len(later) // 2],
        "the later copies, second half": later.iloc[len(later) // 2 :],
    }
    rows = [(name, len(values), values.mean()) for name, values in groups.items() if len(values)]
    return pd.DataFrame(rows, columns=["part", "tokens", "probability"])
