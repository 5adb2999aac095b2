"""What replacement did to the repeats, and to the two populations of tokens."""

import numpy as np
from scipy.spatial.distance import jensenshannon

from .structure import repetition_offsets, sequence_mask


def summary(original: np.ndarray, rows: np.ndarray, n: int) -> dict[str, float]:
    before, after = (repetition_offsets(tokens, n) for tokens in (original, rows))
    mask, size = sequence_mask(rows, n), int(rows.max()) + 1
    frequencies = [np.bincount(rows[inside], minlength=size) for inside in (mask, ~mask)]
    return {
        "tokens": rows.size,
        "repetition_fraction": (after > 0).mean(),
        "sequence_share": mask.mean(),
        "chance_repeats": int(((after > 0) & (before == 0)).sum()),
        "lost_repeats": int(((after == 0) & (before > 0)).sum()),
        "offset_shift": _total_variation(before[before > 0], after[after > 0]),
        "per_row_shift": _total_variation((before > 0).sum(1), (after > 0).sum(1)),
        "divergence": jensenshannon(*frequencies, base=2) ** 2 if mask.any() and not mask.all() else np.nan,
        "copy_accuracy": copy_accuracy(rows),
    }


def copy_accuracy(rows: np.ndarray) -> float:
    """Of the tokens that stand earlier in their row, give the share followed by what followed them last time.

    >>> copy_accuracy(np.array([[1, 2, 1, 2, 3, 1, 2]]))
    0.6666666666666666
    """
    offsets = repetition_offsets(rows[:, :-1], 1)
    row, column = np.nonzero(offsets)
    right = rows[row, column + 1] == rows[row, column + 1 - offsets[row, column]]
    return float(right.mean()) if len(right) else np.nan


def _total_variation(first: np.ndarray, second: np.ndarray) -> float:
    if not len(first) or not len(second):
        return np.nan
    size = max(first.max(), second.max()) + 1
    shares = [np.bincount(values, minlength=size) / len(values) for values in (first, second)]
    return np.abs(shares[0] - shares[1]).sum() / 2
