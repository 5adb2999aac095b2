"""How the next token is picked."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

# (the row's key, the number of tokens it has generated): all that a random choice may depend on.
Key = tuple[int, int]

# (logits [n, d_vocab], the n histories with their prompts, the n keys) -> n tokens.
# A chooser must be pure: it is also asked about drafted histories that are then thrown away.
Chooser = Callable[[Tensor, Sequence[np.ndarray], Sequence[Key]], list[int]]


def greedy(logits: Tensor, histories: Sequence[np.ndarray], keys: Sequence[Key]) -> list[int]:
    # NumPy's argmax is vectorised, and four times as fast as torch's on a CPU.
    return (logits.numpy() if logits.is_cpu else logits).argmax(-1).tolist()
