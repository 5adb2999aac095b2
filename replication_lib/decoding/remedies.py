"""The remedies, their usual strengths, and how users name them. Settings import this, so it needs no torch."""

from collections.abc import Callable, Iterable
from math import isfinite, nan
from typing import Any, NamedTuple

from ..errors import InputError, unknown_name


class Range(NamedTuple):
    described: str
    allows: Callable[[float], bool]


_SHARE = Range("from 0 to 1", lambda value: 0 <= value <= 1)
_POSITIVE = Range("above 0", lambda value: value > 0)
_FACTOR = Range("from 0.01 to 100", lambda value: 0.01 <= value <= 100)
_WHOLE = Range("a whole number of 1 or more", lambda value: value >= 1 and value.is_integer())
_NO_STRENGTH = Range("left out", lambda value: False)
_SAMPLING = "picking tokens by chance"
_USED_TOKENS = "penalising tokens it has already used"
_PHRASES = "penalising repeated phrases"

DRY_BASE, DRY_LEAST_MATCH = 1.75, 2
DRY_BREAKERS = ("\n", ":", '"', "*")

# Each argument of transformers.generate that can change a choice, at the value where it does not.
# A model's bans are left as they are. A least length of 0 would draw a warning.
NEUTRAL: dict[str, Any] = {
    **{"num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0},
    **{"encoder_repetition_penalty": 1.0, "encoder_no_repeat_ngram_size": 0},
    **dict.fromkeys(["min_length", "min_new_tokens", "sequence_bias", "penalty_alpha"]),
    **dict.fromkeys(["forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty"]),
    **dict.fromkeys(["guidance_scale", "watermarking_config", "stop_strings"]),
}
NEUTRAL_SAMPLING: dict[str, Any] = {
    **{"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": None, "top_h": None},
    **{"typical_p": 1.0, "epsilon_cutoff": 0.0, "eta_cutoff": 0.0},
}


class Remedy(NamedTuple):
    """One record enters a remedy everywhere. It acts through an `argument`, a `penalty` or the guard's `retries`."""

    label: str
    strengths: tuple[float, ...]
    range: Range
    samples: bool = False  # otherwise it takes the argmax
    argument: str | None = None  # of transformers.generate
    words: str = _SAMPLING
    penalty: str | None = None  # the name of a function in penalties.py
    breakers: tuple[str, ...] = ()  # the penalty is also given the tokens that hold one of these
    retries: int | None = None


UNTOUCHED, GUARD, MODEL_DEFAULTS = "none", "guard", "model_defaults"
REMEDIES = {
    "top_p": Remedy("top-p", (0.5, 0.8, 0.95), _SHARE, True, "top_p"),
    "temperature": Remedy("temperature", (0.5, 0.8, 1.0), _FACTOR, True, "temperature"),
    "top_k": Remedy("top-k", (3, 20, 200), _WHOLE, True, "top_k"),
    "min_p": Remedy("min-p", (0.2, 0.05, 0.01), _SHARE, True, "min_p"),
    # It divides a logit. Pythia's are near 1,000, where 1.003 takes off 3 nats; other models need far more.
    "repetition_penalty": Remedy(
        "repetition penalty",
        (1.001, 1.003, 1.03, 1.1, 1.3),
        _FACTOR,
        argument="repetition_penalty",
        words="penalising tokens already in the text",
    ),
    "frequency_penalty": Remedy(
        "frequency penalty", (0.2, 0.6, 2.0), _POSITIVE, words=_USED_TOKENS, penalty="frequency"
    ),
    "presence_penalty": Remedy("presence penalty", (0.5, 2.0, 5.0), _POSITIVE, words=_USED_TOKENS, penalty="presence"),
    "no_repeat_ngram": Remedy(
        "no-repeat n-gram", (8, 4, 2), _WHOLE, argument="no_repeat_ngram_size", words="forbidding repeated phrases"
    ),
    "dry": Remedy("DRY", (0.05, 0.8, 3.0), _POSITIVE, words=_PHRASES, penalty="dry"),
    "ablation": Remedy(
        "head ablation",
        (0.025, 0.05, 0.1),
        Range("a share of the heads, up to 1", lambda value: 0 < value <= 1),
        words="switching heads off",
    ),
    "dry_breakers": Remedy(
        "DRY with breakers", (0.8,), _POSITIVE, words=_PHRASES, penalty="dry", breakers=DRY_BREAKERS
    ),
    "dry_c": Remedy("DRY-C", (0.8,), _POSITIVE, words=_PHRASES, penalty="dry_with_counts", breakers=DRY_BREAKERS),
    MODEL_DEFAULTS: Remedy("the model’s own settings", (0,), _NO_STRENGTH, words="using its generation config"),
    GUARD: Remedy("the guard", (0,), _NO_STRENGTH, words="taking a loop’s copies back and writing on anew", retries=3),
    "cut_off": Remedy("cutting off", (0,), _NO_STRENGTH, words="ending the text at a loop’s first copy", retries=0),
}
# What a run compares unless it is told otherwise.
USUAL = list(REMEDIES)[: list(REMEDIES).index("ablation") + 1]


def contestants(entries: Iterable[str]) -> list[tuple[str, float]]:
    """Expand each entry, a remedy's name or `name=strength`, into (remedy, strength).

    >>> contestants(["Top-K", "dry=2", "top_k=3"])
    [('top_k', 3.0), ('top_k', 20.0), ('top_k', 200.0), ('dry', 2.0)]
    """
    found: list[tuple[str, float]] = []
    for entry in entries:
        typed, has_strength, strength = entry.partition("=")
        name = typed.strip().lower().replace("-", "_")
        if name not in REMEDIES:
            raise unknown_name("remedy", typed, REMEDIES)
        strengths = [_checked(name, strength)] if has_strength else REMEDIES[name].strengths
        found += [(name, float(value)) for value in strengths]
    return list(dict.fromkeys(found))


def one_setting(entry: str) -> tuple[str, float]:
    """Read a remedy that is to be applied by itself.

    >>> one_setting("guard"), one_setting("dry=0.8")
    (('guard', 0.0), ('dry', 0.8))
    """
    if entry == UNTOUCHED:
        return UNTOUCHED, 0.0
    *others, (name, strength) = contestants([entry])
    if name == "ablation":
        raise InputError("Ablation changes the model, and not the choice of tokens. Use ablate() around this call.")
    if others:
        raise InputError(f'{name} needs a strength, such as "{name}={others[-1][1]:g}".')
    return name, strength


def setting_name(remedy: str, strength: float) -> str:
    if remedy == UNTOUCHED:
        return "no remedy"
    if REMEDIES[remedy].range is _NO_STRENGTH:
        return REMEDIES[remedy].label
    return f"{REMEDIES[remedy].label} " + (f"{strength * 100:g}%" if remedy == "ablation" else f"{strength:g}")


def transformers_arguments(remedy: str, strength: float) -> dict[str, Any] | None:
    """Return the arguments that make `transformers.generate` apply this remedy alone, if it can.

    Any that were left out would be taken from the model's generation config.

    >>> [transformers_arguments("top_k", 20.0)[name] for name in ("do_sample", "top_k", "top_p", "repetition_penalty")]
    [True, 20, 1.0, 1.0]
    """
    if remedy == UNTOUCHED:
        return {"do_sample": False, **NEUTRAL}
    entry = REMEDIES[remedy]
    if not entry.argument:
        return None
    value = int(strength) if entry.range is _WHOLE else float(strength)
    return {"do_sample": entry.samples, **(NEUTRAL_SAMPLING if entry.samples else {}), **NEUTRAL, entry.argument: value}


def _checked(name: str, typed: str) -> float:
    try:
        value = float(typed)
    except ValueError:
        value = nan
    if not (isfinite(value) and REMEDIES[name].range.allows(value)):
        raise InputError(f'The strength of {name} must be {REMEDIES[name].range.described}, not "{typed}".')
    return value
