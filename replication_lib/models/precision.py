"""Keep float32 exact, and measure how far half precision takes a model from it."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from math import isnan
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..text.corpus import load_corpus
from .vocabulary import Vocabulary

TOLERATED_DRIFT = 0.05
HALF_PRECISION_ADVICE = (
    "--dtype bfloat16, which halves the memory but can change the results (loading says by how much)"
)

_HALVES = (torch.bfloat16, torch.float16)
_ROWS, _ROW_TOKENS = 8, 128
_PARAGRAPHS_PER_ROW = 8
_SECONDS = 30

# torch's switches hold for the whole process, so the first thread in sets them, and the last one out puts them back.
_switching, _switched, _inside = threading.Lock(), ExitStack(), list[None]()


def drift_warning(drift: float | None, dtype: str | torch.dtype = "half precision") -> str | None:
    """Return the sentence for a model's `precision_drift`, or None if that is at most 5%.

    >>> drift_warning(None), drift_warning(0.05), "17.2%" in drift_warning(0.172, "bfloat16")
    (None, None, True)
    """
    if drift is None or drift <= TOLERATED_DRIFT:
        return None
    name, advice = str(dtype).removeprefix("torch."), "Use float32 for anything that you will report."
    if isnan(drift):
        return f"How far {name} takes this model from float32 could not be measured. {advice}"
    return (
        f"In {name}, this model’s top token differs from float32’s at {drift:.1%} of positions in ordinary text, "
        f"so its loops may differ too. {advice}"
    )


@contextmanager
def full_float32() -> Iterator[None]:
    """Compute float32 products in float32, whatever the program or its environment has asked torch to round them to."""
    with _switching:
        if not _inside:
            _switch_rounding_off(_switched)
        _inside.append(None)
    try:
        yield
    finally:
        with _switching:
            _inside.pop()
            if not _inside:
                _switched.close()


def _switch_rounding_off(undo: ExitStack) -> None:
    for backend in (torch.backends.cuda, torch.backends.mkldnn):  # since torch 2.9, each has a switch of its own too
        if hasattr(products := getattr(backend, "matmul", None), "fp32_precision"):
            undo.callback(setattr, products, "fp32_precision", products.fp32_precision)  # type: ignore[union-attr]
    with suppress(RuntimeError):  # the general one cannot be read once only those were set
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("highest")
    # oneDNN reads its own variable once, and nothing can then overrule it.
    if {os.environ.get(f"{name}_DEFAULT_FPMATH_MODE", "").upper() for name in ("ONEDNN", "DNNL")} - {"", "STRICT"}:
        undo.callback(setattr, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]


def sample_text(vocabulary: Vocabulary) -> list[list[int]]:
    """Return about a thousand tokens, from places spread over the built-in corpus."""
    paragraphs = load_corpus()
    starts = (row * len(paragraphs) // _ROWS for row in range(_ROWS))
    return [vocabulary.opening(" ".join(paragraphs[at : at + _PARAGRAPHS_PER_ROW]), _ROW_TOKENS) for at in starts]


def top_tokens(network: Any, ids: list[int]) -> Tensor:
    """Return a `transformers` model's first choice at every position, or −1 where its logits are not finite."""
    best = network(torch.tensor([ids], device=network.device), use_cache=False).logits[0].max(-1)
    return best.indices.where(best.values.isfinite(), -1).cpu()


def share_changed(network: Any, text: list[list[int]], reference: list[Tensor]) -> float:
    """Compare top tokens with the `reference`, over fewer rows on a CPU that takes minutes in half precision."""
    changed, deadline = [], time.monotonic() + _SECONDS
    for ids, expected in zip(text, reference, strict=True):
        changed.append(top_tokens(network, ids) != expected)
        if time.monotonic() > deadline:
            break
    return torch.cat(changed).double().mean().item()


@contextmanager
def in_float32(network: Any) -> Iterator[None]:
    """Run a `transformers` model in float32, whatever the precision of its weights."""
    from accelerate import init_empty_weights

    # Constants that are not in its files, such as Gemma's embedding scale, were rounded when it was built.
    with init_empty_weights(include_buffers=False):
        skeleton, stored = type(network)(deepcopy(network.config)), network.state_dict()
    for name, constant in network.named_buffers():
        if name not in stored and constant.dtype in _HALVES:
            constant.data = skeleton.get_buffer(name).float()
    with _Widening():
        yield


class _Widening(TorchFunctionMode):
    """Widen each weight only for the operation that reads it."""

    def __torch_function__(self, function: Callable, types: Any, arguments: Any = (), options: Any = None) -> Any:
        name, options = getattr(function, "__name__", ""), options or {}
        if name == "__get__":  # an attribute. Models cast their activations to their weights' dtype
            value = function(*arguments)
            return torch.float32 if isinstance(value, torch.dtype) and value in _HALVES else value
        if name in ("embedding", "__getitem__"):  # these read a few rows of a weight that may be huge
            return _widened(function(*arguments, **options))
        return function(*map(_widened, arguments), **{key: _widened(value) for key, value in options.items()})


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in _HALVES else value
