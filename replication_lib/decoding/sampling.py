"""How the next token is picked: the likeliest, or a draw from the nucleus that is fixed by a key."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Real

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..errors import InputError

# (the row's key, the number of tokens it has generated): all that a random choice may depend on.
Key = tuple[int, int]

# (logits [n, d_vocab], the n histories with their prompts, the n keys) -> n tokens.
# A chooser must be pure: it is also asked about drafted histories that are then thrown away.
Chooser = Callable[[Tensor, Sequence[np.ndarray], Sequence[Key]], list[int]]

_BLOCK = 256


def greedy(logits: Tensor, histories: Sequence[np.ndarray], keys: Sequence[Key]) -> list[int]:
    # NumPy's argmax is vectorised, and four times as fast as torch's on a CPU.
    return (logits.numpy() if logits.is_cpu else logits).argmax(-1).tolist()


def nucleus(top_p: float) -> Chooser:
    """Draw from the smallest set of likeliest tokens whose mass reaches `top_p`. Of equals, the lower id leads."""
    return partial(_draws, top_p) if top_p else greedy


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


def _draws(top_p: float, logits: Tensor, histories: Sequence[np.ndarray], keys: Sequence[Key]) -> list[int]:
    """Draw until a token lies inside the nucleus, which spares a sort. One outside rules out all that are behind it."""
    tokens, probabilities = greedy(logits, histories, keys), logits.softmax(-1)
    rows = [row for row, highest in enumerate(probabilities.amax(-1).tolist()) if highest < top_p]
    rngs = {row: np.random.Generator(np.random.Philox(key=np.array(keys[row], np.uint64))) for row in rows}
    weights = functional.pad(probabilities[rows], (0, -logits.shape[1] % _BLOCK))
    ids = torch.arange(weights.shape[1], device=weights.device)
    while rows:
        drawn = _race(weights, [rngs[row] for row in rows])
        for row, token in zip(rows, drawn[:, 0].tolist(), strict=True):
            tokens[row] = token
        if top_p == 1:
            break
        own = weights.gather(1, drawn)
        weights *= (weights > own) | ((weights == own) & (ids < drawn))
        outside = [place for place, ahead in enumerate(weights.sum(-1).tolist()) if ahead >= top_p]
        rows, weights = [rows[place] for place in outside], weights[outside]
    return tokens


def _race(weights: Tensor, rngs: Sequence[np.random.Generator]) -> Tensor:
    """Draw for each row a block and then a token in it, each by the Gumbel-max rule. Return [row, 1].

    Under a cumulative sum, rounding in any weight would move every later token's interval. Here it matters
    only when the two leaders nearly tie.
    """
    blocks = weights.unflatten(1, (-1, _BLOCK))
    noise = np.stack([rng.standard_exponential(blocks.shape[1] + _BLOCK) for rng in rngs])
    outer, inner = torch.from_numpy(noise).to(weights).tensor_split([-_BLOCK], dim=1)
    block = (blocks.sum(-1) / outer).argmax(-1, keepdim=True)
    return _BLOCK * block + (blocks.take_along_dim(block[..., None], 1)[:, 0] / inner).argmax(-1, keepdim=True)
