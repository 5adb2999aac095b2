"""Penalties that `transformers` lacks. Each lowers a batch's logits [row, d_vocab], on their device."""

from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import RepetitionPenaltyLogitsProcessor

from ..detect.guard import Penalty
from .remedies import DRY_BASE, DRY_LEAST_MATCH

# By now the penalty is a ban, and a longer match would overflow.
_LONGEST_MATCH = 50
_COUNTED_SUFFIX, _COUNT_BASE, _LEAST_COUNT = 24, 3.0, 2
_NOTHING = -1


class Histories(NamedTuple):
    tokens: Tensor  # [row, steps back]: the last token first, and _NOTHING before a row's start
    generated: Tensor  # [row, 1]

    @classmethod
    def of(cls, histories: Sequence[np.ndarray], generated: Sequence[int], device: torch.device | str) -> "Histories":
        table = np.full((len(histories), 2 + max(map(len, histories))), _NOTHING)
        table[:, 0] = generated
        for row, history in zip(table, histories, strict=True):
            row[1 : 1 + len(history)] = history[::-1]
        sent = torch.from_numpy(table).to(device)
        return cls(sent[:, 1:], sent[:, :1])

    @property
    def own(self) -> Tensor:
        """Mark the tokens that the model wrote."""
        return torch.arange(self.tokens.shape[1], device=self.tokens.device) < self.generated

    @property
    def present(self) -> Tensor:
        """Return each row's tokens in no order, with one of them in place of any padding."""
        return self.tokens.where(self.tokens != _NOTHING, self.tokens[:, :1]).clamp(min=0)

    def matches(self, longest: int) -> Tensor:
        """For each token, count how many before it equal the history's last ones, up to `longest`."""
        longest = min(longest, self.tokens.shape[1] - 1)
        earlier = functional.pad(self.tokens.masked_fill(self.tokens == _NOTHING, -2), (0, longest + 1), value=-2)
        differs = earlier[:, 1:].unfold(1, longest + 1, 1) != self.tokens[:, None, : longest + 1]
        differs[..., -1] = True
        return differs.view(torch.uint8).argmax(-1)

    def counts(self, marked: Tensor) -> Tensor:
        """For each marked token, count the marked ones that equal it."""
        tokens = self.tokens.masked_fill(~marked, _NOTHING).contiguous()
        ordered = tokens.sort().values
        return (torch.searchsorted(ordered, tokens, right=True) - torch.searchsorted(ordered, tokens)) * marked

    def lowered(self, logits: Tensor, amounts: Tensor) -> Tensor:
        """Lower each token by the largest of the `amounts` at its places."""
        tokens = self.tokens.clamp(min=0)
        amounts = amounts.masked_fill(self.tokens == _NOTHING, 0)
        return logits.scatter_reduce(1, tokens, logits.gather(1, tokens) - amounts, "amin")


def no_repeat_ngram(size: int, logits: Tensor, histories: Histories) -> Tensor:
    """Ban as `transformers` does. Its own processor would take a batch's padding for tokens."""
    return histories.lowered(logits, torch.where(histories.matches(size - 1) >= size - 1, torch.inf, 0))


def frequency(strength: float, logits: Tensor, histories: Histories) -> Tensor:
    """Subtract `strength` for each time that a token has been generated. The prompt does not count."""
    return histories.lowered(logits, strength * histories.counts(histories.own))


def presence(strength: float, logits: Tensor, histories: Histories) -> Tensor:
    """Subtract `strength` once from each token that has been generated. The prompt does not count."""
    return histories.lowered(logits, strength * histories.own)


def after_alarm(penalty: Penalty, logits: Tensor, histories: Histories) -> Tensor:
    """Apply the guard's penalties. One scales logits, so they are centred first: Pythia's all lie near 1,000."""
    centred = logits - logits.where(logits.isfinite(), torch.nan).nanmean(-1, keepdim=True)
    scaled = RepetitionPenaltyLogitsProcessor(penalty.repetition)(histories.present, centred)
    return frequency(penalty.frequency, scaled, histories)


def dry(strength: float, logits: Tensor, histories: Histories, breakers: Set[int] = frozenset()) -> Tensor:
    """Subtract `strength * 1.75 ** (n - 2)` from a token that once followed the history's last n tokens, for n ≥ 2."""
    return histories.lowered(logits, strength * dry_factors(histories, breakers))


def dry_with_counts(strength: float, logits: Tensor, histories: Histories, breakers: Set[int] = frozenset()) -> Tensor:
    """DRY-C: DRY or, if more, `strength * 3 ** (c - 2)` for a token that followed the last 24 tokens c ≥ 2 times."""
    extra = histories.counts(histories.matches(_COUNTED_SUFFIX) >= _COUNTED_SUFFIX) - _LEAST_COUNT
    counted = _COUNT_BASE ** extra.clamp(max=_LONGEST_MATCH) * (extra >= 0)
    return histories.lowered(logits, strength * counted.maximum(dry_factors(histories, breakers)))


def dry_factors(histories: Histories, breakers: Set[int] = frozenset()) -> Tensor:
    """A match does not reach back over a breaker, and a breaker is never penalised."""
    matches = histories.matches(_LONGEST_MATCH)
    if breakers:
        breaks = torch.isin(histories.tokens, histories.tokens.new_tensor(list(breakers)))
        matches = matches.minimum((breaks.cumsum(1) == 0).sum(1, keepdim=True)) * ~breaks
    return DRY_BASE ** (matches - DRY_LEAST_MATCH) * (matches >= DRY_LEAST_MATCH)
