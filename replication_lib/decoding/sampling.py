"""Nucleus sampling whose every draw is fixed by a key, and which never sorts the vocabulary."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Real

import numpy as np
from torch import Tensor

from ..errors import InputError
from .choosers import Chooser, Key, greedy

_BLOCK = 256


def checked_top_p(top_p: object) -> float:
    if isinstance(top_p, bool) or not isinstance(top_p, Real) or not 0 <= float(top_p) <= 1:
        raise InputError(f"top_p must be a number from 0 (greedy) to 1 (no cut), not {top_p!r}.")
    return float(top_p)


def row_keys(prompts: Iterable[Sequence[int]], seed: int) -> list[int]:
    """Key each prompt by the seed, its ids and its replicate: how many identical prompts came before it."""
    seen: Counter[str] = Counter()
    keys = []
    for prompt in prompts:
        ids = " ".join(map(str, prompt))
        keys.append(int.from_bytes(hashlib.sha256(f"{seed}|{seen[ids]}|{ids}".encode()).digest()[:8]))
        seen[ids] += 1
    return keys


class Lottery:
    """Some next-token distributions, each of which can be drawn from under many keys and values of p."""

    def __init__(self, logits: Tensor) -> None:
        self._best = greedy(logits, [], [])
        self._probabilities = logits.softmax(-1).cpu().numpy()

    def draw(self, row: int, key: Key, top_p: float) -> int:
        """Draw from the smallest set of likeliest tokens whose mass reaches `top_p`. Of equals, the lower id leads."""
        probabilities, best = self._probabilities[row], self._best[row]
        if probabilities[best] >= top_p:
            return best
        rng, weights = np.random.Generator(np.random.Philox(key=np.array(key, np.uint64))), probabilities
        while True:
            token = _race(weights, rng)
            if token == best or top_p == 1:
                return token
            ahead = probabilities > probabilities[token]
            ahead[:token] |= probabilities[:token] == probabilities[token]
            # A token outside the nucleus rules out all behind it, so the next round is among fewer.
            weights = probabilities * ahead
            if weights.sum() < top_p:
                return token


def nucleus(top_p: float) -> Chooser:
    def choose(logits: Tensor, histories: Sequence[np.ndarray], keys: Sequence[Key]) -> list[int]:
        lottery = Lottery(logits)
        return [lottery.draw(row, key, top_p) for row, key in enumerate(keys)]

    return choose if top_p else greedy


def _race(weights: np.ndarray, rng: np.random.Generator) -> int:
    """Draw a block and then a token in it, each by the Gumbel-max rule.

    Under a cumulative sum, rounding in any weight would move every later token's interval. Here it matters
    only when the two leaders nearly tie.
    """
    blocks = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK))
    start = _BLOCK * int((blocks / rng.standard_exponential(len(blocks))).argmax())
    block = weights[start : start + _BLOCK]
    return start + int((block / rng.standard_exponential(_BLOCK)[: len(block)]).argmax())
