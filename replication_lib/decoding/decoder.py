"""Batched decoding in which drafts save time and never change a choice."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from ..models.cache import Cache, new_cache, rows_that_fit, warn_of_recomputation
from ..models.memory import halving
from ..models.model import LOGIT_ROWS, Model, similar_lengths
from ..models.packed import PackedCache
from ..models.products import is_large, narrow_passes
from ..progress import progress
from .choosers import Chooser, greedy
from .drafts import propose

# Where rows are padded, drafts wait a few steps for each other, so that their passes are wide enough to be efficient.
_STEPS_BETWEEN_DRAFTS = 4
# Any pass reads all the weights. For a large model on a CPU, that takes longer than a shorter draft saves.
_SHORTEST_LARGE_DRAFT = 64


@dataclass
class Row:
    tokens: list[int]
    prompt_length: int
    key: int
    remaining: int
    cached: int = 0  # how many of the tokens the cache holds
    draft: list[int] = field(default_factory=list)
    ended: bool = False  # it chose end-of-text, which is not kept

    @property
    def generated(self) -> list[int]:
        return self.tokens[self.prompt_length :]

    @property
    def pending(self) -> list[int]:
        return self.tokens[self.cached :] + self.draft

    def accept(self, choices: Iterable[int], end_ids: frozenset[int]) -> None:
        """Take choices up to the first that leaves the draft: later ones assumed a history that is false."""
        for choice, drafted in zip(choices, [*self.draft, None], strict=True):
            if choice in end_ids:
                self.ended, self.remaining = True, 0
                break
            self.tokens.append(choice)
            self.remaining -= 1
            if choice != drafted:
                break
        self.cached = len(self.tokens) - 1
        self.draft = []


def decode(
    model: Model,
    prompts: Sequence[Sequence[int]],
    max_new_tokens: int,
    choose: Chooser = greedy,
    keys: Sequence[int] | None = None,
    *,
    drafts: bool = True,
    batch_size: int | None = None,
) -> list[Row]:
    """Continue each prompt with `choose`, and return the finished rows in order."""
    rows = [
        Row(list(prompt), len(prompt), key, max_new_tokens)
        for prompt, key in zip(prompts, [0] * len(prompts) if keys is None else keys, strict=True)
    ]
    finish(model, rows, choose, drafts=drafts, batch_size=batch_size)
    return rows


@halving
@torch.no_grad()
def finish(
    model: Model, rows: Sequence[Row], choose: Chooser, *, drafts: bool = True, batch_size: int | None = None
) -> None:
    """Decode whatever remains of each row, in place."""
    waiting = deque(row for row in rows if row.remaining)
    if not waiting:
        return
    for row in waiting:
        row.cached, row.draft = 0, []
    capacity = max(len(row.tokens) + row.remaining for row in waiting)
    batch_size = min(len(waiting), batch_size or rows_that_fit(model, capacity))
    warn_of_recomputation(model, capacity)
    cache = new_cache(model, batch_size, capacity)
    packed = isinstance(cache, PackedCache)  # then one pass takes rows of any widths
    shortest_draft = _SHORTEST_LARGE_DRAFT if model.device.type == "cpu" and is_large(model.bridge) else 1
    active: list[Row] = []  # a row's place in this list is its slot in the cache
    with narrow_passes(model.bridge), progress("Generating", sum(row.remaining for row in waiting)) as advance:

        def run(slots: Sequence[int]) -> None:
            batch = [active[slot] for slot in slots]
            before = sum(row.remaining for row in batch)
            _extend(model, cache, batch, slots, choose)
            advance(before - sum(row.remaining for row in batch))

        while active or waiting:
            if drafts and cache.rewinds:
                _draft(active, packed, shortest_draft)
            active += [waiting.popleft() for _ in range(min(len(waiting), batch_size - len(active)))]
            twins = _twins(active) if cache.rewinds else {}
            due = [slot for slot, row in enumerate(active) if (packed or len(row.pending) > 1) and slot not in twins]
            widths = [len(active[slot].pending) for slot in due]
            for group in (_end_to_end if packed else similar_lengths)(widths, model.batches.tokens):
                run([due[index] for index in group])
            for slot, leader in twins.items():
                active[slot].cached = len(active[slot].tokens) - 1
                cache.move(leader, slot, active[slot].cached)
            _drop_finished(active, cache)
            for _ in range(0 if packed else _STEPS_BETWEEN_DRAFTS):
                if active:
                    run(range(len(active)))
                    _drop_finished(active, cache)


def _draft(active: list[Row], packed: bool, shortest: int) -> None:
    """Among padded rows, keep short drafts only if all have one: then they replace steps, and are no extra pass."""
    drafts = [propose(row.tokens, row.remaining - 1, every_step=packed) for row in active]
    free = packed or all(drafts)
    for row, draft in zip(active, drafts, strict=True):
        row.draft = draft if free or len(draft) >= shortest else []


def _end_to_end(widths: Sequence[int], tokens: int) -> list[list[int]]:
    """Group indices, in order, into passes of at most `tokens`.

    >>> _end_to_end([1, 6, 3, 20, 1], tokens=10)
    [[0, 1, 2], [3], [4]]
    """
    groups, room = list[list[int]](), 0
    for index, width in enumerate(widths):
        if width > room:
            groups.append([])
            room = tokens
        groups[-1].append(index)
        room -= width
    return groups


def _twins(active: list[Row]) -> dict[int, int]:
    """Map each new row to an earlier one with the same context, whose cache it can copy."""
    leaders: dict[tuple[int, ...], int] = {}
    new = [(slot, row) for slot, row in enumerate(active) if row.cached == 0 and len(row.tokens) > 1]
    firsts = {slot: leaders.setdefault(tuple(row.tokens[:-1]), slot) for slot, row in new}
    return {slot: leader for slot, leader in firsts.items() if slot != leader}


def _extend(model: Model, cache: Cache, rows: list[Row], slots: Sequence[int], choose: Chooser) -> None:
    """Feed the rows in one pass, and ask the chooser after each last token and each drafted one."""
    states = cache.feed(slots, [row.cached for row in rows], [row.pending for row in rows])
    last_states, histories, keys = [], [], []
    for row, own in zip(rows, states, strict=True):
        last_states.append(own[len(row.tokens) - 1 - row.cached : len(row.pending)])
        drafted = np.array(row.tokens + row.draft)
        for length in range(len(row.tokens), len(drafted) + 1):
            histories.append(drafted[:length])
            keys.append((row.key, length - row.prompt_length))
    needed = torch.cat(last_states)
    choices: list[int] = []
    for start in range(0, len(needed), LOGIT_ROWS):
        chunk = slice(start, start + LOGIT_ROWS)
        choices += choose(model.logits(needed[chunk]), histories[chunk], keys[chunk])
    start = 0
    for row in rows:
        stop = start + len(row.draft) + 1
        row.accept(choices[start:stop], model.end_ids)
        start = stop


def _drop_finished(active: list[Row], cache: Cache) -> None:
    """Fill each finished row's slot from the end, so that a step reads one unbroken slice of the cache."""
    for slot in reversed(range(len(active))):
        if active[slot].remaining == 0:
            last = active.pop()
            if slot < len(active):
                active[slot] = last
                cache.move(len(active), slot, last.cached)
