"""Change the tokens, and keep the repeats."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ...errors import InputError, require_count, require_seed
from .conditions import NO_REPEATS, generators, uniform_share
from .structure import checked_rows, chunks, repetition_offsets, sequence_mask, tied_groups

_MOST_REDRAWS = 200


def replace_tokens(
    rows: ArrayLike,
    sequence: str | float = "uniform",
    non_sequence: str | float = "kept",
    vocab_size: int = 8192,
    seed: int = 0,
    n: int = 2,
) -> np.ndarray:
    """Return new rows in which every repeated n-gram still repeats at its offset.

    Each population is "kept", or drawn afresh: "uniform" over the vocabulary, "observed" at that population's own
    frequencies, or a number from 0 to 1 for the share of draws that are uniform.
    """
    tokens, shares = checked_rows(rows, n), [uniform_share(sequence), uniform_share(non_sequence)]
    require_count("vocab_size", vocab_size)
    require_seed(seed)
    if any(shares) and tokens.max(initial=0) >= vocab_size:
        raise InputError(f"The rows hold token {tokens.max():,}, and vocab_size is {vocab_size:,}. Give the real size.")
    fits = vocab_size - 1 <= np.iinfo(tokens.dtype).max or not any(shares)
    replaced = tokens.astype(tokens.dtype if fits else np.int64)
    mask, rng = sequence_mask(tokens, n), np.random.default_rng(seed)
    populations = [
        (inside, _generator(tokens[mask == inside], share, vocab_size, rng))
        for inside, share in zip((True, False), shares, strict=True)
        if share is not None
    ]
    for part in chunks(tokens) if populations else ():
        groups = tied_groups(tokens[part], n)
        for inside, draw in populations:
            # One draw for each group: one for each position would undo the repeats.
            chosen = mask[part] == inside
            distinct, places = np.unique(groups[chosen], return_inverse=True)
            replaced[part][chosen] = draw(len(distinct))[places]
    return replaced


def without_repeats(rows: np.ndarray, vocab_size: int, seed: int, n: int) -> np.ndarray:
    """Redraw the last token of every repetition, mostly at the rows' own frequencies, until none is left."""
    replaced, rng = rows.copy(), np.random.default_rng(seed)
    draw = _generator(rows.ravel(), 0.05, vocab_size, rng)  # a little uniform, or a tiny alphabet would never finish
    for part in chunks(rows):
        for _ in range(_MOST_REDRAWS):
            repeats = repetition_offsets(replaced[part], n) > 0
            if not repeats.any():
                break
            replaced[part][repeats] = draw(int(repeats.sum()))
        else:
            raise InputError(
                f"Rows this long cannot be rid of repeats with {vocab_size:,} tokens. Raise toy_vocabulary."
            )
    return replaced


def condition_rows(rows: np.ndarray, condition: str, vocab_size: int, seed: int, n: int) -> np.ndarray:
    if condition == NO_REPEATS:
        return without_repeats(rows, vocab_size, seed, n)
    sequence, non_sequence = generators(condition)
    return replace_tokens(rows, sequence, non_sequence, vocab_size, seed, n)


def _generator(
    population: np.ndarray, share: float, vocab_size: int, rng: np.random.Generator
) -> Callable[[int], np.ndarray]:
    # A token picked from the population has its observed frequency, with no table to build.
    return lambda count: np.where(
        rng.random(count) < share, rng.integers(vocab_size, size=count), rng.choice(population, count)
    )
