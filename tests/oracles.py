"""Slow, obvious versions of the library's fast paths, on plain transformers."""

from functools import cache

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map
from transformers import AutoModelForCausalLM

NEAR_TIE = 0.02


@cache
def plain(name):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")


class _InFloat64(TorchFunctionMode):
    """Widen every tensor that an operation reads or makes. Attention asks for float32 by name, so widen that too."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        def widened(value):
            if isinstance(value, torch.Tensor) and value.dtype == torch.float32:
                return value.double()
            return torch.float64 if value is torch.float32 else value

        if getattr(function, "__name__", "") != "__get__":  # a weight's shape needs no copy of it
            arguments, options = tree_map(widened, (arguments, options))
        result = (torch.Tensor.double if function is torch.Tensor.float else function)(*arguments, **options or {})
        return widened(result)


def within_rounding(oracle):
    """Return `pytest.approx` of what `oracle()` gives in float64, to ten times the most that float32 misses it by.

    Let it return several numbers, since one error can be small by luck. It must change no outside tensor in place.
    """
    rough = torch.as_tensor(oracle(), dtype=torch.float64).detach().numpy()
    with _InFloat64():
        exact = oracle()
    exact = torch.as_tensor(exact, dtype=torch.float64).detach().numpy()
    error = max(np.abs(rough - exact).max(), np.finfo(np.float32).eps * np.abs(exact).max())
    return pytest.approx(exact, abs=10 * error, rel=0)


def assert_within_rounding(ours, oracle):
    """The same for large arrays, which `pytest.approx` would compare one number at a time."""
    close = within_rounding(oracle)
    np.testing.assert_allclose(np.asarray(ours), close.expected, atol=close.abs, rtol=0)


@torch.no_grad()
def next_logits(name, ids):
    return plain(name)(torch.tensor([ids]), use_cache=False, logits_to_keep=1).logits[0, -1]


def assert_greedy(name, prompt, generated, limit):
    """Each token, and an early end, must be the plain model's first choice or a near tie with it."""
    tokens = generated if len(generated) == limit else [*generated, plain(name).config.eos_token_id]
    assert len(tokens) <= limit
    assert plain(name).config.eos_token_id not in generated
    with torch.no_grad():
        logits = plain(name)(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
    shortfall = logits.amax(-1) - logits[range(len(tokens)), tokens]
    assert shortfall.max() <= NEAR_TIE


def decode_one_by_one(name, prompt, limit, choose, key):
    generated = []
    for step in range(limit):
        history = prompt + generated
        (token,) = choose(next_logits(name, history)[None], [np.array(history)], [(key, step)])
        if token == plain(name).config.eos_token_id:
            break
        generated.append(token)
    return generated


def brute_force_cycle(tokens):
    for onset in range(len(tokens)):
        for period in range(1, (len(tokens) - onset) // 2 + 1):
            if all(tokens[t] == tokens[t + period] for t in range(onset, len(tokens) - period)):
                return onset, period
    return None


def copy_confidence(name, context, unit):
    """Return the mean probability and entropy of one copy, with a pass for each token."""
    scores = []
    for place, token in enumerate(unit):
        distribution = torch.distributions.Categorical(logits=next_logits(name, context + unit[:place]).double())
        scores.append((distribution.probs[token].item(), distribution.entropy().item()))
    return np.mean(scores, axis=0)


def brute_force_repeat(tokens):
    runs = [
        (onset, period, stop - onset)
        for onset in range(len(tokens))
        for period in range(2, len(tokens))
        for stop in range(onset + 2 * period, len(tokens) + 1)
        if all(tokens[t] == tokens[t + period] for t in range(onset, stop - period))
        and not any(
            tokens[onset : onset + size] * (period // size) == tokens[onset : onset + period]
            for size in range(1, period)
        )
    ]
    return min(runs, key=lambda run: (-run[2], run[0], run[1]), default=None)


def nucleus_probabilities(logits, top_p):
    probabilities, kept = logits.double().softmax(-1).numpy(), np.zeros(len(logits))
    for token in np.argsort(-probabilities, kind="stable"):
        kept[token] = probabilities[token]
        if kept.sum() >= top_p:
            break
    return kept / kept.sum()


def published_penalty(remedy, strength, history, generated, token, breakers=()):
    """Return what a penalty takes off one token's logit."""
    count = history[len(history) - generated :].count(token)
    if remedy in ("frequency_penalty", "presence_penalty"):
        return strength * (count if remedy == "frequency_penalty" else count > 0)

    def places_after(length):
        return sum(history[at - length : at + 1] == [*history[-length:], token] for at in range(length, len(history)))

    lengths = [n for n in range(2, 51) if not {token, *history[-n:]} & {*breakers} and places_after(n)]
    dry = 1.75 ** (max(lengths) - 2) if lengths else 0
    counted = 3 ** min(50, places_after(24) - 2) if remedy == "dry_c" and places_after(24) >= 2 else 0
    return strength * max(dry, counted)
