"""Which cache a model decodes from, how large it may be, and the stand-in where none is exact."""

import warnings
from collections.abc import Sequence
from weakref import WeakSet

from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .key_values import KeyValueCache, UnwrappedCache
from .model import Model
from .packed import PackedCache
from .recurrent import RecurrentCache
from .residual import MIXERS


class Recomputation:
    """Stands in for the cache where that would be wrong: each pass reads every row from its start."""

    rewinds = True

    def __init__(self, model: Model, rows: int) -> None:
        self._model = model
        self._rows: list[list[int]] = [[] for _ in range(rows)]

    def feed(self, slots: Sequence[int], starts: Sequence[int], tokens: Sequence[Sequence[int]]) -> Tensor:
        for slot, start, new in zip(slots, starts, tokens, strict=True):
            self._rows[slot][start:] = new
        passes = self._model.teacher_forced([self._rows[slot] for slot in slots])
        new_states = {index: states[starts[index] :].clone() for index, states in passes}
        return pad_sequence([new_states[index] for index in range(len(slots))], batch_first=True)

    def move(self, source: int, target: int, length: int) -> None:
        self._rows[target] = self._rows[source][:length]


Cache = KeyValueCache | Recomputation
_warned: WeakSet[Model] = WeakSet()


def new_cache(model: Model, rows: int, capacity: int) -> Cache:
    if recomputation_warning(model, capacity):
        return Recomputation(model, rows)
    if capacity <= (model.vocabulary.window or capacity) and model.may_unwrap():
        return unwrapped_kind(model)(model, rows, capacity)
    return cache_kind(model)(model, rows, capacity)


def unwrapped_kind(model: Model) -> type[KeyValueCache]:
    return PackedCache if model.device.type == "cpu" else UnwrappedCache


def cache_kind(model: Model) -> type[KeyValueCache]:
    return KeyValueCache if len(model.head_layers) == model.bridge.cfg.n_layers else RecurrentCache


def recomputation_warning(model: Model, tokens: int) -> str | None:
    """Say why texts of this length are decoded without a cache, and at what cost, or return None if they have one."""
    window = model.vocabulary.window
    if not model.cacheable:
        cause = "cannot use the decoder’s cache"
    elif window and tokens > window and not model.windows:
        cause = f"cannot use the decoder’s cache past {window:,} tokens"
    elif cache_kind(model) is RecurrentCache and _hooked_inside_recurrence(model):
        cause = "has hooks inside its recurrent layers, which TransformerLens skips under a cache"
    else:
        return None
    return (
        f'"{model.name}" {cause}, so every step rereads the text: up to {tokens - 1:,} tokens a row in place of one. '
        "The results are the same, but time grows with the square of the length. Fewer new tokens help most."
    )


def _hooked_inside_recurrence(model: Model) -> bool:
    layers = set(range(model.bridge.cfg.n_layers)) - set(model.head_layers)
    mixers = tuple(f"blocks.{layer}.{mixer}." for layer in layers for mixer in MIXERS)
    return any(name.startswith(mixers) and point.has_hooks("fwd") for name, point in model.bridge.hook_dict.items())


def warn_of_recomputation(model: Model, tokens: int) -> None:
    if model not in _warned and (warning := recomputation_warning(model, tokens)):
        _warned.add(model)
        warnings.warn(warning, stacklevel=2)


def rows_that_fit(model: Model, capacity: int) -> int:
    """Return how many rows keep the cache within its budget."""
    config = model.bridge.cfg
    heads = config.n_key_value_heads or config.n_heads
    layers = len(model.head_layers) or config.n_layers  # a few adapters give attention another name
    row_bytes = 2 * layers * heads * config.d_head * capacity * model.dtype.itemsize + model.state_bytes
    weight_bytes = sum(weight.nbytes for weight in model.bridge.original_model.parameters())
    budget = model.batches.cache_bytes
    if model.device.type == "cpu":  # every pass reads all the weights, so a larger model needs more rows to pay
        budget = max(budget, min(2 * budget, 4 * weight_bytes), weight_bytes)
    return max(1, min(model.batches.rows, budget // max(1, row_bytes)))
