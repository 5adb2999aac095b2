"""The one decoder. Drafts and shared passes save time, and never change a choice."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import ceil

import numpy as np
import torch
from torch import Tensor

from ..models.bans import Bans
from ..models.cache import Cache, new_cache, rows_that_fit, warn_of_recomputation
from ..models.memory import halving
from ..models.model import Model, similar_lengths
from ..models.packed import PackedCache
from ..models.products import is_large, narrow_passes
from ..progress import progress
from .sampling import Chooser, Key, greedy

_DRAFT_WINDOW, _LONGEST_DRAFT = 400, 127
# A wrong draft token costs as much as a right one, so wait for evidence, and stake little more than it.
_LEAST_EVIDENCE = 3
# Where rows are padded, drafts wait a few steps for each other, so that their passes are wide enough to be efficient.
_STEPS_BETWEEN_DRAFTS = 4
# Any pass reads all the weights, and a GPU waits for each of its calls. Both take longer than a shorter draft saves.
_SHORTEST_LARGE_DRAFT = 64


@dataclass
class Row:
    """One text as it is being decoded."""

    tokens: list[int]
    prompt_length: int
    key: int
    remaining: int
    choose: Chooser = greedy  # rows that hold the same one are asked together
    ended: bool = False  # it chose end-of-text, which is not kept
    cached: int = field(default=0, init=False)  # how many of the tokens the cache holds
    draft: list[int] = field(default_factory=list, init=False)
    # Other rows with the same tokens so far. They share its passes until their choices differ.
    riders: list["Row"] = field(default_factory=list, init=False, repr=False, compare=False)

    @property
    def generated(self) -> list[int]:
        return self.tokens[self.prompt_length :]

    @property
    def pending(self) -> list[int]:
        return self.tokens[self.cached :] + self.draft

    @property
    def party(self) -> list["Row"]:
        return [self, *self.riders]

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
) -> list[Row]:
    """Continue each prompt with `choose`, and return the finished rows in order."""
    rows = [
        Row(list(prompt), len(prompt), key, max_new_tokens, choose)
        for prompt, key in zip(prompts, [0] * len(prompts) if keys is None else keys, strict=True)
    ]
    finish(model, rows)
    return rows


@halving
@torch.no_grad()
def finish(model: Model, rows: Sequence[Row], *, drafts: bool = True) -> None:
    """Decode whatever remains of each row, in place."""
    unfinished = [row for row in rows if row.remaining]
    if not unfinished:
        return
    for row in unfinished:
        row.cached, row.draft = 0, []
    capacity = max(len(row.tokens) + row.remaining for row in unfinished)
    slots = min(len(unfinished), rows_that_fit(model, capacity))
    warn_of_recomputation(model, capacity)
    cache = new_cache(model, slots, capacity)
    packed = isinstance(cache, PackedCache)  # then one pass takes rows of any widths
    shortest_draft = _SHORTEST_LARGE_DRAFT if model.device.type != "cpu" or is_large(model.bridge) else 1
    waiting = deque(_leaders(unfinished, slots if cache.rewinds else 1))
    active: list[Row] = []  # a row's place in this list is its slot in the cache
    with narrow_passes(model.bridge), progress("Generating", sum(row.remaining for row in unfinished)) as advance:
        while active or waiting:
            if drafts and cache.rewinds:
                _draft(active, packed, shortest_draft)
            room = slots - sum(map(_slots_expected, active))
            while waiting and (room := room - _slots_expected(waiting[0])) >= 0:
                active.append(waiting.popleft())
            due = [slot for slot, row in enumerate(active) if packed or len(row.pending) > 1]
            widths = [len(active[slot].pending) for slot in due]
            for group in (_end_to_end if packed else similar_lengths)(widths, model.batches.tokens):
                advance(_extend(model, cache, active, [due[index] for index in group]))
            waiting.extendleft(_regroup(active, cache, slots))
            for _ in range(0 if packed else _STEPS_BETWEEN_DRAFTS):
                if active:
                    advance(_extend(model, cache, active, range(len(active))))
                    waiting.extendleft(_regroup(active, cache, slots))


def _extend(model: Model, cache: Cache, active: list[Row], slots: Sequence[int]) -> int:
    """Feed the rows of these slots in one pass, and return how many of their remaining tokens that settled."""
    leaders = [active[slot] for slot in slots]
    everyone = [row for leader in leaders for row in leader.party]
    before = sum(row.remaining for row in everyone)
    fed = cache.feed(slots, [row.cached for row in leaders], [row.pending for row in leaders])
    states = [own[len(row.tokens) - 1 - row.cached : len(row.pending)] for row, own in zip(leaders, fed, strict=True)]
    for row, choices in zip(everyone, _choices(model, torch.cat(states), leaders), strict=True):
        row.accept(choices, model.end_ids)
    return before - sum(row.remaining for row in everyone)


def _choices(model: Model, states: Tensor, leaders: list[Row]) -> list[list[int]]:
    """Ask each row of each party after its last token and after each drafted one. `states` has those, end to end."""
    most = model.batches.logit_rows
    size = ceil(len(states) / ceil(len(states) / most))  # equal chunks: a narrow last one would cost nearly as much
    questions: dict[int, dict[Chooser, list[tuple]]] = defaultdict(lambda: defaultdict(list))  # by chunk and chooser
    choices, first = list[list[int]](), 0
    for leader in leaders:
        drafted = np.array(leader.tokens + leader.draft)
        lengths = range(len(leader.tokens), len(drafted) + 1)
        for row in leader.party:
            choices.append([])
            for number, length in enumerate(lengths, start=first):
                key = row.key, length - row.prompt_length
                questions[number // size][row.choose].append((number % size, drafted[:length], key, choices[-1]))
        first += len(lengths)
    for number, logits in enumerate(map(model.logits, states.split(size))):
        for choose, asked in questions[number].items():
            for start in range(0, len(asked), most):
                places, histories, keys, answers = map(list, zip(*asked[start : start + most], strict=True))
                own = logits if places == list(range(len(logits))) else logits[places]
                own = _without_banned(model.vocabulary.bans, own, histories, keys)
                for answer, token in zip(answers, choose(own, histories, keys), strict=True):
                    answer.append(token)
    return choices


def _without_banned(bans: Bans, logits: Tensor, histories: Sequence[np.ndarray], keys: Sequence[Key]) -> Tensor:
    if not bans.arguments:
        return logits
    logits = logits.clone()
    for row, history, (_, generated) in zip(logits, histories, keys, strict=True):
        row[[token for token in bans.after(history, generated) if token < len(row)]] = -torch.inf
    return logits


def _draft(active: list[Row], packed: bool, shortest: int) -> None:
    """Among padded rows, keep short drafts only if all have one: then they replace steps, and are no extra pass."""
    limits = [min(row.remaining for row in leader.party) - 1 for leader in active]
    drafts = [_propose(row.tokens, limit, every_step=packed) for row, limit in zip(active, limits, strict=True)]
    free = packed or all(drafts)
    for leader, draft in zip(active, drafts, strict=True):
        for row in leader.party:
            row.draft = draft if free or len(draft) >= shortest else []


def _propose(history: Sequence[int], limit: int, every_step: bool) -> list[int]:
    """Continue the longest repeat that `history` ends in, for at most `limit` tokens.

    A row that may draft at `every_step` loses little by a short draft, so it stakes only a quarter of the evidence.

    >>> _propose([1, 2, 3] * 5, 4, every_step=False), _propose([1, 2, 3, 1, 2], 4, every_step=False)
    ([1, 2, 3, 1], [])
    """
    text = "".join(map(chr, history[-_DRAFT_WINDOW:]))  # a string can be searched without a loop in Python
    evidence = bisect_left(range(1, len(text)), True, key=lambda length: text[-length:] not in text[:-1])
    stake = evidence // 4 if every_step else evidence * (evidence >= _LEAST_EVIDENCE)
    if not stake:
        return []
    unit = history[text.rfind(text[-evidence:], 0, -1) + evidence - len(text) :]
    return [unit[step % len(unit)] for step in range(min(stake, _LONGEST_DRAFT, limit))]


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


def _leaders(rows: Iterable[Row], most: int) -> list[Row]:
    """Put the unfinished rows that have the same tokens into parties of at most `most`, and return the first of each.

    >>> [len(row.party) for row in _leaders([Row([token], 1, 0, 9) for token in (5, 6, 5, 5)], most=2)]
    [2, 1, 1]
    """
    alike: dict[tuple[int, ...], list[Row]] = {}
    for row in rows:
        row.riders = []
        if row.remaining:
            alike.setdefault(tuple(row.tokens), []).append(row)
    parties = [same[start : start + most] for same in alike.values() for start in range(0, len(same), most)]
    for first, *others in parties:
        first.riders = others
    return [party[0] for party in parties]


def _slots_expected(leader: Row) -> int:
    """About half of all riders come to need a slot of their own."""
    return 1 + len(leader.riders) // 2


def _regroup(active: list[Row], cache: Cache, slots: int) -> list[Row]:
    """Free finished rows' slots, and seat the riders that have left their leaders. Return those left standing."""
    standing = []
    for slot in [slot for slot, row in enumerate(active) if row.riders]:
        party = active[slot].party
        active[slot], *parted = _leaders(party, len(party)) or party[:1]
        for row in parted:
            if len(active) < slots:
                cache.move(slot, len(active), row.cached)
                active.append(row)
            else:
                row.cached = 0
                standing.append(row)
    # Each gap is filled from the end, so that a step reads one unbroken slice of the cache.
    for slot in reversed(range(len(active))):
        if active[slot].remaining == 0:
            last = active.pop()
            if slot < len(active):
                active[slot] = last
                cache.move(len(active), slot, last.cached)
    return standing
