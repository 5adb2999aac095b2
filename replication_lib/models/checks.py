"""The checks, on load, that our passes give the model's own logits."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from .cache import KeyValueCache, cache_kind, unwrapped_kind
from .memory import require_no_shortage
from .model import Model
from .recurrent import RecurrentCache
from .residual import NEURONS, block_hooks
from .unwrapped import checksum
from .upper_layers import UpperLayers
from .windows import layer_windows

_CHECKED_POSITIONS = [4, -1]
_TRIAL_WINDOW = 3


def own_logits(network: Any, ids: list[int]) -> Tensor:
    return network(torch.tensor([ids], device=network.device), use_cache=False).logits[0, _CHECKED_POSITIONS].float()


def padding_is_harmless(model: Model, ids: list[int], expected: Tensor) -> bool:
    rows = [ids[: _CHECKED_POSITIONS[0] + 1], ids]
    return _gives(model, expected, lambda: model.states(model.padded(rows))[[0, 1], _CHECKED_POSITIONS])


def cache_is_exact(model: Model, ids: list[int], expected: Tensor, kind: type[KeyValueCache] | None = None) -> bool:
    """Feed rows of unequal length as the decoder does, the longer one with padding that overhangs the cache."""

    def cached() -> Tensor:
        cache = (kind or cache_kind(model))(model, rows=2, capacity=len(ids) + 1)
        cache.feed([0, 1], [0, 0], [ids[:1], ids[:-1]])
        states = cache.feed([0, 1], [1, len(ids) - 1], [ids[1 : _CHECKED_POSITIONS[0] + 1], ids[-1:]])
        sharing = getattr(model.config, "num_kv_shared_layers", None) or 0  # they read an earlier layer's keys
        if cache.layer_count + sharing != model.bridge.cfg.n_layers:
            raise ValueError("the other layers keep a state of their own")
        return torch.stack([states[0][-1], states[1][0]])

    return _gives(model, expected, cached)


def unwraps_at(model: Model, ids: list[int], expected: Tensor) -> int | None:
    """Try passes without the wrappers. Half precision keeps them: its attention would be rounded differently."""
    network = model.bridge.original_model
    plain = model.cacheable and cache_kind(model) is KeyValueCache and not model.ablation_problem
    if not (plain and network._supports_sdpa and model.dtype == torch.float32 and model.device.type != "mps"):
        return None
    return checksum(model.bridge) if cache_is_exact(model, ids, expected, unwrapped_kind(model)) else None


def ablates_unwrapped(model: Model, ids: list[int]) -> tuple[str, ...]:
    """Name the hooks, of heads and of neurons, that act without the wrappers. GPT-2's heads' is taken off with one."""
    kinds = () if model.unwraps_at is None else ("attn.hook_z", NEURONS)
    return tuple(kind for kind in kinds if _acts_unwrapped(model, ids, block_hooks(model, kind)))


def _acts_unwrapped(model: Model, ids: list[int], hooks: list[str]) -> bool:
    names, called = model.bridge.hook_dict.keys() & hooks, set[str]()

    def shuffle(name: str, activation: Tensor, hook: Any) -> Tensor:
        called.add(name)
        return activation.flatten(2).flip(2).reshape(activation.shape)

    with model.bridge.hooks(fwd_hooks=[(name, partial(shuffle, name)) for name in names]):
        expected = model.logits(model.states(model.padded([ids]))[0, _CHECKED_POSITIONS])
        called.clear()
        return cache_is_exact(model, ids, expected, unwrapped_kind(model)) and called == names


def resumes(model: Model, ids: list[int]) -> bool:
    """Say whether a pass can start from a kept layer. It cannot where a block reads more than the one before it."""
    upper, tokens, last = UpperLayers(), model.padded([ids]), model.bridge.cfg.n_layers - 1
    layers = sorted(2 * [*{0, last // 2, last}])
    rows, positions = model.padded([[0, 0], [_CHECKED_POSITIONS[0], len(ids) - 1]])
    try:
        trials = [upper.reader(model, layer)(tokens, rows, positions) for layer in layers]
    except Exception as error:  # an architecture that does not fit can fail with nearly any error
        require_no_shortage(model.name, error)
        return False
    expected = model.states(tokens)[rows, positions]
    close = (trials[0] - expected).norm() <= torch.finfo(model.dtype).eps ** 0.5 * expected.norm()
    return bool(close) and all(torch.equal(trial, trials[0]) for trial in trials)


def state_bytes(model: Model) -> int:
    if not model.cacheable or cache_kind(model) is not RecurrentCache:
        return 0
    cache = RecurrentCache(model, rows=1, capacity=2)
    cache.feed([0], [0], [[0]])
    return cache.state_bytes


def checked_windows(model: Model, ids: list[int]) -> dict[int, int]:
    """Return `layer_windows` if the model bears it out. A real window is too long to cross, so it is narrowed."""
    config = model.config
    windows = layer_windows(config) if model.vocabulary.window else {}
    if not windows or config.model_type == "gpt_neo":  # whose windows are fixed when it is built
        return windows
    stated, config.sliding_window = config.sliding_window, _TRIAL_WINDOW
    try:
        narrowed = replace(model, windows=layer_windows(config))
        return windows if cache_is_exact(narrowed, ids, own_logits(model.bridge.original_model, ids)) else {}
    finally:
        config.sliding_window = stated


def _gives(model: Model, expected: Tensor, states: Callable[[], Tensor]) -> bool:
    try:
        logits = model.logits(states())
    except InputError:  # a NaN, which has its own advice
        raise
    except Exception as error:  # an architecture that does not fit can fail with nearly any error
        require_no_shortage(model.name, error)
        return False
    gap = (logits - expected).norm() / expected.norm()
    if model.dtype != torch.float32:
        return bool(gap <= 0.1)  # Pythia's logits near 1,000 leave half precision too coarse to judge by probabilities
    return bool(gap <= 0.01 and (logits.softmax(-1) - expected.softmax(-1)).abs().sum(-1).max() <= 0.02)
