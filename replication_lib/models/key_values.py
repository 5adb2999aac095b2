"""A preallocated key-value cache in which every row has its own length."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .model import Model
from .unwrapped import swapped, unwrapping
from .windows import masked, self_masking


class KeyValueCache:
    """A token's column is its position, and a token sees only the columns up to its own.

    So there is no left padding, and a rejected draft needs no clearing: it is hidden until overwritten.
    """

    rewinds = True  # a row can go back to an earlier token

    def __init__(self, model: Model, rows: int, capacity: int) -> None:
        """`capacity` must exceed the longest row by one: padding is written to the last column."""
        self._model = model
        self._rows = rows
        self._capacity = capacity
        self._layers: dict[int, list[Tensor]] = {}  # keys and values, each [row, head, column, d_head]
        self._windows = {layer: window for layer, window in model.windows.items() if window < capacity}
        self._self_masking = self_masking(model.bridge.original_model)

    @property
    def layer_count(self) -> int:
        return len(self._layers)

    def feed(
        self, slots: Sequence[int], starts: Sequence[int], tokens: Sequence[Sequence[int]]
    ) -> Tensor | Sequence[Tensor]:
        """Run `tokens[i]` from position `starts[i]` of row `slots[i]`; return each row's states, [token, d_model]."""
        rows = zip(slots, starts, tokens, strict=True)
        sent = self._model.padded([[slot, start, *new] for slot, start, new in rows])  # to the device in one transfer
        self._written, ids = sent[:, 0], sent[:, 2:].contiguous()
        self._positions = (sent[:, 1:2] + torch.arange(ids.shape[1], device=ids.device)).clamp(max=self._capacity - 1)
        self._earliest, self._stop = min(starts), min(max(starts) + ids.shape[1], self._capacity)
        adjacent = list(slots) == list(range(slots[0], slots[0] + len(slots)))
        # A slice reads the cache in place; an index has to copy it.
        self._read = slice(slots[0], slots[-1] + 1) if adjacent else self._written
        masks = {window: self._mask(window) for window in {None, *self._windows.values()}}
        with masked(self._model, {layer: masks[window] for layer, window in self._windows.items()}, self._self_masking):
            return self._model.states(
                ids, position_ids=self._positions, attention_mask=masks[None], past_key_values=self
            )

    def _columns(self, window: int | None) -> slice:
        """Return the columns that some token of this pass can see."""
        return slice(max(0, self._earliest - window + 1) if window else 0, self._stop)

    def _mask(self, window: int | None) -> Tensor:
        columns, dtype = self._columns(window), self._model.dtype
        seen = torch.arange(columns.start, columns.stop, device=self._model.device)
        behind = self._positions[:, None, :, None] - seen
        hidden = (behind < 0) | (behind >= window) if window else behind < 0
        return hidden.to(dtype) * torch.finfo(dtype).min

    def get_seq_length(self, *_: Any) -> None:
        """The rows share no length. OPT and Falcon only ask; a model that uses the answer fails its check on load."""

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any) -> tuple[Tensor, ...]:
        """Store a layer's new entries and return those in its view. Attention layers call this."""
        for stored, new in zip(self._stored(layer, keys, values), (keys, values), strict=True):
            stored[self._written[:, None], :, self._positions] = new.transpose(1, 2)
        columns = self._columns(self._windows.get(layer))
        return tuple(stored[self._read, :, columns] for stored in self._layers[layer])

    def _stored(self, layer: int, keys: Tensor, values: Tensor) -> list[Tensor]:
        if layer not in self._layers:
            # Zeros, because a mask cannot hide a NaN left in uninitialised memory.
            self._layers[layer] = [
                self._zeros(new, self._rows, new.shape[1], self._capacity, new.shape[3]) for new in (keys, values)
            ]
        return self._layers[layer]

    def _zeros(self, like: Tensor, *shape: int) -> Tensor:
        return like.new_zeros(shape)

    def move(self, source: int, target: int, length: int) -> None:
        for layer in self._layers.values():
            for stored in layer:
                stored[target, :, :length] = stored[source, :, :length]


class UnwrappedCache(KeyValueCache):
    """Padded passes without TransformerLens's wrappers, whose many small calls a GPU would wait on."""

    def __init__(self, model: Model, rows: int, capacity: int) -> None:
        super().__init__(model, rows, capacity)
        self._swaps = unwrapping(model.bridge)

    def feed(
        self, slots: Sequence[int], starts: Sequence[int], tokens: Sequence[Sequence[int]]
    ) -> Tensor | Sequence[Tensor]:
        with swapped(self._swaps):
            return super().feed(slots, starts, tokens)
