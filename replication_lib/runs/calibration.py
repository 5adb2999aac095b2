"""Time the few operations that a run is made of, on this machine."""

import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from ..decoding.sampling import nucleus
from ..models.cache import Recomputation, new_cache, rows_that_fit
from ..models.model import LOGIT_ROWS, Model
from ..models.products import matmul, narrow_passes


class Rates(NamedTuple):
    """Seconds."""

    body: float  # a token through the blocks, in a wide pass
    logits: float  # a token's logits
    draw: float  # sampling from them
    step: float  # a decoding step, however few its rows
    row: float  # each row of a step, with its logits
    product: float  # a multiplication and an addition, in a product of the lens's size
    exponential: float
    batch: int  # rows that are decoded together


@torch.no_grad()
def model_rates(model: Model, tokens: int) -> Rates:
    length = min(256, model.vocabulary.context_length)
    ids = torch.randint(model.vocabulary.size, (2, length), generator=torch.Generator().manual_seed(0)).to(model.device)
    states = model.states(ids).flatten(0, 1)[:LOGIT_ROWS]
    logits, keys = model.logits(states), [(row, 0) for row in range(len(states))]
    batch = rows_that_fit(model, tokens)
    rows, halfway = min(32, batch), min(tokens, length) // 2
    cache = new_cache(model, rows, halfway + 2)
    # What a cache holds does not change a step's time, but its stand-in needs the tokens.
    cache.feed(range(rows), [0] * rows, [[1] * (halfway if isinstance(cache, Recomputation) else 1)] * rows)

    def step(count: int) -> torch.Tensor:
        return model.logits(torch.cat([*cache.feed(range(count), [halfway] * count, [[1]] * count)]))

    with narrow_passes(model.bridge):
        alone, together = _seconds(lambda: step(1)), _seconds(lambda: step(rows))
    square = torch.ones(512, 512, device=model.device)
    return Rates(
        body=_seconds(lambda: model.states(ids)) / ids.numel(),
        logits=_seconds(lambda: model.logits(states)) / len(states),
        draw=_seconds(lambda: torch.tensor(nucleus(0.9)(logits, [], keys))) / len(states),
        step=alone,
        row=max(0, together - alone) / max(1, rows - 1),
        product=_seconds(lambda: matmul(square, square)) / 512**3,
        exponential=_seconds(lambda: logits[:16].softmax(-1)) / logits[:16].numel(),
        batch=batch,
    )


def _seconds(work: Callable[[], torch.Tensor]) -> float:
    """Return the least of three tries, as the first warms up."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work().flatten()[0].item()  # waits for the device
        times.append(time.perf_counter() - started)
    return min(times)
