"""Passes that skip the layers below the lowest one that is changed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

from torch import Tensor, nn

from .model import Model


class UpperLayers:
    """Remembers the residual stream of each pass at one layer: the last that it was asked to start from.

    So it gains most when the layers come in rising order. Nothing below them may change between the passes.
    It takes no more memory than the decoder's cache may; passes beyond that run whole.
    """

    def __init__(self) -> None:
        self._kept: dict[str, tuple[int, Any]] = {}  # a layer, and what the block below it returned
        self._bytes = 0

    def reader(self, model: Model, layer: int) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
        """Return a function for `model.states(ids)[rows, positions]`, in a model that is untouched below `layer`."""
        blocks = _blocks(model)  # now, since the pass may run with the wrappers off

        def read(ids: Tensor, rows: Tensor, positions: Tensor) -> Tensor:
            with self._skipping(model, blocks, layer, ids):
                return model.states(ids)[rows, positions]

        return read

    def starting_at(self, model: Model, layer: int, ids: Tensor) -> AbstractContextManager[None]:
        """Let the one pass inside, over these ids, skip the blocks whose result is known."""
        return self._skipping(model, _blocks(model), layer, ids)

    @contextmanager
    def _skipping(self, model: Model, blocks: list[nn.Module], layer: int, ids: Tensor) -> Iterator[None]:
        key = str(ids.tolist())
        size = 0 if key in self._kept else ids.numel() * model.bridge.cfg.d_model * model.dtype.itemsize
        known, stream = self._kept.get(key, (0, None))
        known = known if known <= layer else 0

        # Each block gets a copy, since it may add to the stream in place.
        def keep(forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            output = forward(*arguments, **options)
            self._kept[key], self._bytes = (layer, deepcopy(output)), self._bytes + size
            return output

        with ExitStack() as changes:
            for block in blocks[:known]:
                changes.enter_context(_running(block, lambda *_, **__: deepcopy(stream)))
            if known < layer and self._bytes + size <= model.batches.cache_bytes:
                changes.enter_context(_running(blocks[layer - 1], partial(keep, blocks[layer - 1].forward)))
            yield


def _blocks(model: Model) -> list[nn.Module]:
    return [block.original_component for block in model.bridge.blocks]


@contextmanager
def _running(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    own = vars(module).get("forward")
    vars(module)["forward"] = forward
    try:
        yield
    finally:
        del vars(module)["forward"]
        if own:
            vars(module)["forward"] = own
