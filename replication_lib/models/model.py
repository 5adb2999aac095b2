"""A loaded model, and the two halves of its forward pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import pandas as pd
import torch
from torch import Tensor

from ..errors import InputError
from .memory import Batches
from .precision import full_float32
from .products import fast_layers, product, suits_onednn
from .turns import Turns
from .unwrapped import Swap, checksum, condition_of, hook_count, swapped, unwrapping
from .vocabulary import Vocabulary

# Enough rows for fast matrix products, and few enough that the allocator reuses their logits' memory.
LOGIT_ROWS = 128
# This many stay in a processor's cache through the several steps of a measure.
_CACHED_ROWS = 16
# For fewer, it takes longer to see that the wrappers may come off than to leave them on.
_LEAST_UNWRAPPED_TOKENS = 1024

_Work = TypeVar("_Work", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    revision: str
    bridge: Any = field(repr=False)  # the TransformerBridge, with all of its hooks
    vocabulary: Vocabulary = field(repr=False)
    end_ids: frozenset[int] = field(repr=False)
    device: torch.device
    dtype: torch.dtype
    head_problem: str | None = field(default=None, repr=False)  # why it has no writes, lens or contrast
    cacheable: bool = field(default=True, repr=False)  # the decoder's key-value cache reproduces its forward pass
    batches: Batches = field(default_factory=Batches, repr=False)
    ablated: list[str] = field(default_factory=list, repr=False)  # the parts that are ablated right now
    ablation_problem: str | None = field(default=None, repr=False)  # why it has no ablation or attention either
    windows: dict[int, int] = field(default_factory=dict, repr=False)  # by layer, if the cache can follow them
    state_bytes: int = field(default=0, repr=False)  # what a hybrid's recurrent layers cache for each row
    precision_drift: float | None = field(default=None, repr=False)  # share of top tokens that are not float32's
    unwraps_at: int | None = field(default=None, repr=False)  # the checksum at which it runs without its wrappers
    ablates_unwrapped: tuple[str, ...] = field(default=(), repr=False)  # the hooks that still act without them
    ablating: list[Any] = field(default_factory=list, repr=False)  # a hook point for each ablation at one of those
    resumes: bool = field(default=False, repr=False)  # a pass can start from the residual stream at any layer
    as_loaded: tuple[int, int] | None = field(default=None, repr=False)  # its hooks and weights, in brief
    turns: Turns = field(default_factory=Turns, repr=False)

    @property
    def config(self) -> Any:
        """The `transformers` configuration of the model, or of its text part."""
        return self.bridge.original_model.config.get_text_config()

    @cached_property
    def head_layers(self) -> list[int]:
        """The layers that have attention heads: in a hybrid model, not all."""
        return [layer for layer, block in enumerate(self.bridge.blocks) if hasattr(block, "attn")]

    @property
    def hooked(self) -> bool:
        return any(point.has_hooks("fwd") for point in self.bridge.hook_dict.values())

    @property
    def altered(self) -> bool:
        """Say whether it has a hook of any kind, or weights that are not the loaded ones."""
        with self.turns.working():
            return self.hooked or condition_of(self.bridge) != self.as_loaded

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Wait until no other thread uses it, and compute in full precision."""
        with self.turns.working(), full_float32():
            yield

    def may_unwrap(self) -> bool:
        """Say whether the `transformers` modules inside the wrappers would still compute what the wrappers do."""
        if self.unwraps_at is None or self.bridge.compatibility_mode:
            return False
        parts = self.bridge.original_model.base_model.modules()
        unhooked = all(hook_count(part) <= self.ablating.count(part) for part in parts)
        return unhooked and checksum(self.bridge) == self.unwraps_at

    @contextmanager
    def marking(self, ablated: list[str]) -> Iterator[None]:
        """Name the parts that are ablated inside. With none, the ablations' hooks do nothing."""
        before = self.ablated.copy()
        self.ablated[:] = ablated
        try:
            yield
        finally:
            self.ablated[:] = before

    def marked(self, table: pd.DataFrame, *inputs: pd.DataFrame) -> pd.DataFrame:
        """Record in `attrs` the ablated heads that a result came from, so that a run can refuse to store it."""
        if heads := [*self.ablated, *(head for given in inputs for head in given.attrs.get("ablated", []))]:
            table.attrs["ablated"] = sorted(set(heads))
        return table

    def states(self, ids: Tensor, **cache_arguments: Any) -> Tensor:
        """Map ids [row, position] to final normalised states [row, position, d_model]."""
        body = self.bridge.original_model.base_model
        # The decoder has switched its layers already, once for all of its passes.
        with nullcontext() if cache_arguments else fast_layers(body):
            output = body(input_ids=ids, use_cache=bool(cache_arguments), output_attentions=False, **cache_arguments)
        return output.last_hidden_state

    def logits(self, states: Tensor) -> Tensor:
        """Map states [n, d_model] to float32 logits [n, d_vocab]."""
        logits = self.bridge.adapter.apply_output_logits_transform(self._unembed(states)).float()
        self.require_finite(logits)
        return logits

    def require_finite(self, outputs: Tensor) -> None:
        if not outputs.amax().isfinite():  # amax passes a NaN on
            fix = "Its weights may be damaged." if self.dtype == torch.float32 else 'Use dtype="float32".'
            raise InputError(f"{self.name} gave NaN or infinite logits in {self.dtype}. {fix}")

    def _unembed(self, states: Tensor) -> Tensor:
        unembed = self.bridge.unembed
        if not suits_onednn(states):
            return unembed(states)
        return unembed.hook_out(product(unembed.original_component, unembed.hook_in(states)))

    def padded(self, sequences: Sequence[Sequence[int]]) -> Tensor:
        """Pad on the right, where a causal model cannot see it, so that no mask is needed."""
        width = max(map(len, sequences))
        return torch.tensor([[*ids, *[0] * (width - len(ids))] for ids in sequences], device=self.device)

    def teacher_forced(self, sequences: Sequence[Sequence[int]]) -> Iterator[tuple[int, Tensor]]:
        """Yield each sequence's index and its states [position, d_model], in no fixed order."""
        swaps = self._unwrapping(sequences)
        for group in similar_lengths([len(ids) for ids in sequences], self.batches.tokens):
            with swapped(swaps):
                states = self.states(self.padded([sequences[index] for index in group]))
            for index, row in zip(group, states, strict=True):
                yield index, row[: len(sequences[index])]

    def _unwrapping(self, sequences: Sequence[Sequence[int]]) -> list[Swap]:
        worth_it = sum(map(len, sequences)) >= _LEAST_UNWRAPPED_TOKENS
        return unwrapping(self.bridge) if worth_it and self.may_unwrap() else []

    def next_token_measures(
        self,
        sequences: Sequence[Sequence[int]],
        counts: Sequence[int],
        measure: Callable[[Tensor, Tensor], Tensor],
        read: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None,
    ) -> Iterator[tuple[int, Tensor]]:
        """Yield each sequence's index and, on the CPU, `measure(logits, tokens [n, 1])` of its last `count` tokens.

        Each pass is fetched from the device whole. `read(ids, rows, positions)` is a quicker way to those states.
        """
        swaps = self._unwrapping(sequences)
        for group in similar_lengths([len(ids) - 1 for ids in sequences], self.batches.tokens):
            places = [
                (row, position - 1, sequences[index][position])
                for row, index in enumerate(group)
                for position in range(len(sequences[index]) - counts[index], len(sequences[index]))
            ]
            rows, positions, targets = torch.tensor(places, device=self.device).T
            inputs = self.padded([sequences[index][:-1] for index in group])
            with swapped(swaps):
                states = read(inputs, rows, positions) if read else self.states(inputs)[rows, positions]
            values: list[Tensor] = []
            for chunk, ids in zip(states.split(LOGIT_ROWS), targets[:, None].split(LOGIT_ROWS), strict=True):
                step = _CACHED_ROWS if states.is_cpu else LOGIT_ROWS
                values += map(measure, self.logits(chunk).split(step), ids.split(step))
            yield from zip(group, torch.cat(values).cpu().split([counts[index] for index in group]), strict=True)


def uses_model(work: _Work) -> _Work:
    """Run a function of a model while that is `in_use`."""

    @wraps(work)
    def in_turn(model: Model, *arguments: Any, **options: Any) -> Any:
        require_model(model)
        with model.in_use():
            return work(model, *arguments, **options)

    return cast(_Work, in_turn)


def require_model(model: Any) -> None:
    if isinstance(model, Model):
        return
    if isinstance(model, str | Path):
        raise InputError(f"{str(model)!r} is a name, not a loaded model. Load it first: load_model({str(model)!r}).")
    raise InputError(f"model must be what load_model returns, not {type(model).__name__}. Check the arguments' order.")


def similar_lengths(lengths: Sequence[int], tokens: int) -> list[list[int]]:
    """Group indices into passes of bounded size, in which no row is more than a quarter padding.

    >>> similar_lengths([8, 100, 7, 90], tokens=1024)
    [[1, 3], [0, 2]]
    """
    groups: list[list[int]] = []
    width = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if groups and lengths[index] >= 0.75 * width and (len(groups[-1]) + 1) * width <= tokens:
            groups[-1].append(index)
        else:
            groups.append([index])
            width = lengths[index]
    return groups
