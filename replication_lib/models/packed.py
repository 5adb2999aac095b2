"""A cache whose passes lay the rows' tokens end to end, so that steps, drafts and prompts share one without padding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .key_values import KeyValueCache
from .memory import return_freed_memory
from .model import Model
from .products import filled_count
from .unwrapped import swapped, unwrapping

_ATTENTION = "repetition_lab_packed"
# A window is harmless because this cache is used only for texts that are shorter.
_HARMLESS = {"dropout", "position_ids", "cache_position", "sliding_window", "use_cache", "output_attentions"}
_LARGE_CACHE_TOKENS = 4096
# One call to attend takes as long as reading this much of the cache, and reading it as long as this many queries.
_CALL_BYTES, _FREE_QUERIES = 2**19, 6


class Span(NamedTuple):
    """Rows in neighbouring slots that attend in one call."""

    first: int  # slot
    rows: int
    width: int  # the most tokens that one has in this pass
    length: int  # of the longest, with them

    @property
    def cost(self) -> float:
        return self.rows * self.length * (1 + self.width / _FREE_QUERIES)


class Plan(NamedTuple):
    spans: list[Span]
    masks: list[Tensor]  # each [row, 1, token, column]
    padding: Tensor  # picks the spans' padded queries from the pass's tokens
    unpadding: Tensor  # and the pass's tokens from those


class PackedCache(KeyValueCache):
    """Only attention is padded, among like rows. That suits a CPU; a GPU would wait on the many small calls."""

    def __init__(self, model: Model, rows: int, capacity: int) -> None:
        from transformers import AttentionInterface

        super().__init__(model, rows, capacity)
        if rows * capacity >= _LARGE_CACHE_TOKENS:
            return_freed_memory()
        AttentionInterface.register(_ATTENTION, _attend)
        self._swaps = unwrapping(model.bridge, _ATTENTION)
        config = model.bridge.cfg
        self._call_cost = _CALL_BYTES / (
            2 * (config.n_key_value_heads or config.n_heads) * config.d_head * model.dtype.itemsize
        )

    def feed(self, slots: Sequence[int], starts: Sequence[int], tokens: Sequence[Sequence[int]]) -> Sequence[Tensor]:
        widths, rows = [len(new) for new in tokens], zip(slots, starts, tokens, strict=True)
        places = [(slot, start + offset, token) for slot, start, new in rows for offset, token in enumerate(new)]
        spare = filled_count(len(places)) - len(places)
        self._written, self._positions, ids = torch.tensor(places + [(0, 0, 0)] * spare).T.contiguous()[:, None]
        self._count = len(places)
        plan = _plan(_spans(slots, starts, widths, self._call_cost), starts, widths, spare)
        unused_mask = torch.zeros(1, 1, 1, 1)  # without one, transformers would build its own
        with swapped(self._swaps):
            states = self._model.states(
                ids, position_ids=self._positions, attention_mask=unused_mask, past_key_values=self, plan=plan
            )
        return states[0, : self._count].split(widths)

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any) -> tuple[Tensor, ...]:
        """Store a layer's new entries, and return the whole of its cache."""
        heads = torch.arange(keys.shape[1])[:, None]
        places = ((self._written * len(heads) + heads) * self._capacity + self._positions)[:, : self._count].flatten()
        for stored, new in zip(self._stored(layer, keys, values), (keys, values), strict=True):
            stored.flatten(0, 2).index_copy_(0, places, new[0, :, : self._count].flatten(0, 1))
        return tuple(self._layers[layer])

    def _zeros(self, like: Tensor, *shape: int) -> Tensor:
        return torch.from_numpy(np.zeros(shape, np.float32))  # NumPy asks for huge pages, and touches none


def _spans(slots: Sequence[int], starts: Sequence[int], widths: Sequence[int], call_cost: float) -> list[Span]:
    """Join each row to the span before it, if the padding costs less than a call.

    >>> [span.rows for span in _spans([0, 1, 2, 3, 5], [50, 60, 400, 410, 410], [1, 2, 1, 1, 1], call_cost=100)]
    [2, 2, 1]
    """
    spans: list[Span] = []
    for slot, start, width in zip(slots, starts, widths, strict=True):
        spans.append(alone := Span(slot, 1, width, start + width))
        if len(spans) > 1 and (last := spans[-2]).first + last.rows == slot:
            joined = Span(last.first, last.rows + 1, max(last.width, width), max(last.length, alone.length))
            if joined.cost < last.cost + alone.cost + call_cost:
                spans[-2:] = [joined]
    return spans


def _plan(spans: list[Span], starts: Sequence[int], widths: Sequence[int], spare: int) -> Plan:
    """A row is padded with copies of its last token."""
    padded_widths = [span.width for span in spans for _ in range(span.rows)]
    padding, unpadding, positions = list[int](), list[int](), list[int]()
    for start, width, padded in zip(starts, widths, padded_widths, strict=True):
        offsets = [*range(width), *[width - 1] * (padded - width)]
        positions += [start + offset for offset in offsets]
        first = len(unpadding)
        unpadding += range(len(padding), len(padding) + width)
        padding += [first + offset for offset in offsets]
    hidden = torch.arange(max(span.length for span in spans)) > torch.tensor(positions)[:, None]
    pieces = torch.where(hidden, -torch.inf, 0).split([span.rows * span.width for span in spans])
    masks = [
        piece.view(rows, 1, width, -1)[..., :length]
        for piece, (_, rows, width, length) in zip(pieces, spans, strict=True)
    ]
    return Plan(spans, masks, torch.tensor(padding), torch.tensor(unpadding + [0] * spare))


def _attend(
    module: nn.Module,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    _: Any,
    scaling: float,
    plan: Plan,
    **rest: Any,
) -> tuple[Tensor, None]:
    if unknown := [name for name, given in rest.items() if given is not None and name not in _HARMLESS]:
        raise NotImplementedError(unknown[0])  # such as a cap on the scores; the check on load then keeps the wrappers
    queries = (
        query[0].transpose(0, 1).index_select(0, plan.padding).split([span.rows * span.width for span in plan.spans])
    )
    mixed, sharing = [], query.shape[1] // keys.shape[1]
    for own, (first, rows, width, length), mask in zip(queries, plan.spans, plan.masks, strict=True):
        # Heads that share their keys attend as further tokens of one head, so that the keys are read once.
        outputs = nn.functional.scaled_dot_product_attention(
            own.view(rows, width, keys.shape[1], sharing, -1).permute(0, 2, 3, 1, 4).flatten(2, 3),
            keys[first : first + rows, :, :length],
            values[first : first + rows, :, :length],
            mask[:, :, None].expand(-1, -1, sharing, -1, -1).flatten(2, 3),
            scale=scaling,
        )
        mixed.append(outputs.unflatten(2, (sharing, width)).permute(0, 3, 1, 2, 4).reshape(*own.shape[:2], -1))
    return torch.cat(mixed).index_select(0, plan.unpadding)[None], None
