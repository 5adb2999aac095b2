"""Where rows of tokens repeat themselves. Work goes by chunks of rows, so that scratch memory stays small."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array, csgraph

from ...errors import InputError, require_count

_CHUNK_TOKENS = 2**18


def repetition_fraction(rows: ArrayLike, n: int = 2) -> float:
    """Count the n-grams that already stand earlier in their row, as a share of all tokens.

    >>> repetition_fraction([[1, 2, 1, 2, 3, 4, 3, 4, 5, 6, 5, 6]])
    0.25
    """
    tokens = checked_rows(rows, n)
    repetitions = sum(int(np.count_nonzero(repetition_offsets(tokens[part], n))) for part in chunks(tokens))
    return repetitions / max(tokens.size, 1)


def sequence_mask(rows: ArrayLike, n: int = 2) -> np.ndarray:
    """Flag each token inside an n-gram that occurs more than once in its row, the first occurrence included.

    >>> sequence_mask([[1, 2, 9, 1, 2, 1]]).astype(int).tolist()
    [[1, 1, 0, 1, 1, 0]]
    """
    tokens = checked_rows(rows, n)
    mask = np.zeros(tokens.shape, bool)
    for part in chunks(tokens):
        mask[part].ravel()[np.concatenate(_ties(tokens[part], n))] = True
    return mask


def repetition_offsets(rows: np.ndarray, n: int) -> np.ndarray:
    """At each n-gram's last token, give the distance back to its latest earlier occurrence, or 0 if it has none."""
    offsets = np.zeros(rows.shape, np.int32)
    count = rows.shape[1] - n + 1
    if count > 1 and len(rows):
        tokens, ngrams = _below_limit(rows), np.zeros((len(rows), count), np.int64)
        for place in range(n):
            ngrams = _below_limit(ngrams * (tokens.max() + 1) + tokens[:, place : place + count])
        # With its place as the last digit, equal n-grams sort side by side, earliest first.
        bits = count.bit_length()
        keys = np.sort(ngrams << bits | np.arange(count), axis=1)
        order, same = keys & (2**bits - 1), np.diff(keys >> bits) == 0
        np.put_along_axis(offsets, order[:, 1:] + n - 1, np.diff(order) * same, axis=1)
    return offsets


def _below_limit(values: np.ndarray) -> np.ndarray:
    """Renumber values that are too large for two of them to share 64 bits."""
    small = values if values.max() < 2**31 else np.unique(values, return_inverse=True)[1]
    return small.astype(np.int64, copy=False)


def tied_groups(rows: np.ndarray, n: int) -> np.ndarray:
    """Number the positions from 0, giving the same number to all that repeated n-grams force to be equal."""
    later, earlier = _ties(rows, n)
    graph = coo_array((np.ones(len(later), bool), (later, earlier)), shape=(rows.size, rows.size))
    return csgraph.connected_components(graph, directed=False)[1].reshape(rows.shape)


def chunks(rows: np.ndarray) -> Iterator[slice]:
    size = max(1, _CHUNK_TOKENS // max(rows.shape[1], 1))
    return (slice(start, start + size) for start in range(0, len(rows) if rows.size else 0, size))


def checked_rows(rows: ArrayLike, n: int) -> np.ndarray:
    require_count("n", n)
    try:
        tokens = np.asarray(rows)
    except ValueError:
        raise InputError("The rows differ in length. Cut the tokens into rows of one length.") from None
    if tokens.ndim != 2 or (tokens.size and (tokens.dtype.kind not in "iu" or tokens.min() < 0)):
        raise InputError("Give rows as token ids of 0 or more, in an array [row, position]; one row is [row].")
    return tokens if tokens.size else tokens.astype(int)


def _ties(rows: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat positions of each repetition's tokens, and of the tokens that they repeat."""
    offsets = repetition_offsets(rows, n).ravel()
    ends = np.flatnonzero(offsets)
    later = ends[:, None] - np.arange(min(n, rows.shape[1]))
    return later.ravel(), (later - offsets[ends, None]).ravel()
