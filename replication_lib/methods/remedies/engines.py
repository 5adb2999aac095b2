"""What to type to get a setting in each engine. Neutral values are included, since defaults differ."""

import json
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

from ...decoding.remedies import (
    DRY_BASE,
    DRY_LEAST_MATCH,
    GUARD,
    MODEL_DEFAULTS,
    NEUTRAL,
    REMEDIES,
    UNTOUCHED,
    transformers_arguments,
)
from ...decoding.remedy_choosers import model_defaults
from ...models.model import Model
from ...report.display import Block
from ...report.marked_text import TEXT_STYLE

_VLLM = {
    **{"temperature": 0.0, "top_p": 1.0, "top_k": -1, "min_p": 0.0},
    **{"repetition_penalty": 1.0, "frequency_penalty": 0.0, "presence_penalty": 0.0},
}
_VLLM_LARGEST_PENALTY = 2
_LLAMA_CPP = {
    **{"temperature": 0.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0, "typical_p": 1.0, "top_n_sigma": -1.0},
    **{"dynatemp_range": 0.0, "xtc_probability": 0.0, "mirostat": 0},
    **{"repeat_penalty": 1.0, "frequency_penalty": 0.0, "presence_penalty": 0.0, "dry_multiplier": 0.0},
}
_LLAMA_CPP_REACH = 32_768  # tokens; by default its penalties see only the last 64
_NO_BREAKER = "\ue000\ue001"  # it refuses an empty list, so this is a text that does not occur
_ADDITIVE = ("frequency_penalty", "presence_penalty")


def vllm_arguments(remedy: str, strength: float) -> dict[str, Any] | None:
    """Return the arguments of vLLM's `SamplingParams` for this remedy alone, if it has it.

    >>> vllm_arguments("presence_penalty", 2.0)["presence_penalty"], vllm_arguments("presence_penalty", 5.0)
    (2.0, None)
    """
    if remedy in _ADDITIVE and strength > _VLLM_LARGEST_PENALTY:
        return None
    return _with(_VLLM, remedy, strength)


def llama_cpp_arguments(remedy: str, strength: float) -> dict[str, Any] | None:
    """Return the fields of a request to `llama-server` for this remedy alone, if it has it."""
    if remedy == "repetition_penalty":
        return _LLAMA_CPP | {"repeat_penalty": strength, "repeat_last_n": _LLAMA_CPP_REACH}
    if remedy in ("dry", "dry_breakers"):
        return _LLAMA_CPP | {
            **{"dry_multiplier": strength, "dry_base": DRY_BASE, "dry_allowed_length": DRY_LEAST_MATCH},
            "dry_penalty_last_n": _LLAMA_CPP_REACH,
            "dry_sequence_breakers": list(REMEDIES[remedy].breakers or [_NO_BREAKER]),
        }
    return None if remedy in _ADDITIVE else _with(_LLAMA_CPP, remedy, strength)


def _with(neutral: dict[str, Any], remedy: str, strength: float) -> dict[str, Any] | None:
    if remedy == UNTOUCHED or (remedy, strength) == ("top_p", 0):
        return dict(neutral)
    if remedy not in neutral:
        return None
    return neutral | {"temperature": float(REMEDIES[remedy].samples), remedy: type(neutral[remedy])(strength)}


class Setup(NamedTuple):
    """What the lines must carry over from the model that was measured."""

    chat: bool = False
    end_ids: Sequence[int] = ()
    template_options: Mapping[str, Any] = {}
    defaults: Mapping[str, Any] | None = None  # what its generation config changes

    @classmethod
    def of(cls, model: Model) -> "Setup":
        vocabulary = model.vocabulary
        return cls(vocabulary.chat, sorted(model.end_ids), dict(vocabulary.template_options), model_defaults(model))


def deployment(remedy: str, strength: float, max_new_tokens: int, setup: Setup | None = None) -> dict[str, str]:
    """Return for each engine the lines that apply this setting, or a sentence that begins with "Cannot"."""
    setup = setup or Setup()
    lines = dict.fromkeys(["transformers", "vLLM", "llama.cpp"], "Cannot: it has no such setting.")
    length = {"max_new_tokens": max_new_tokens} | ({"eos_token_id": [*setup.end_ids]} if setup.end_ids else {})
    if remedy == "ablation":
        return dict.fromkeys(lines, "Cannot: it changes the model. Use rl.ablate.")
    if remedy != UNTOUCHED and REMEDIES[remedy].retries is not None:
        lines = dict.fromkeys(lines, "Cannot: it has no such setting. To cut a loop off, watch with rl.LoopWatcher.")
    if remedy == GUARD:
        lines["transformers"] = _guard_code(length, setup)
    if remedy in _ADDITIVE:
        lines["vLLM"] = f"Cannot: it refuses a penalty above {_VLLM_LARGEST_PENALTY}, as does OpenAI’s API."
        lines["llama.cpp"] = "Cannot: its penalty of this name also counts the prompt’s tokens."
    plain, vllm, llama = (
        make(remedy, strength) for make in (transformers_arguments, vllm_arguments, llama_cpp_arguments)
    )
    if remedy == MODEL_DEFAULTS:
        lines["transformers"] = f"model.generate(**inputs, {keywords(length)})"
        vllm, llama = _defaults_elsewhere(setup.defaults)
    if plain:
        lines["transformers"] = f"model.generate(**inputs, {keywords(length | plain)})"
    if vllm:
        stops = {"stop_token_ids": [*setup.end_ids]} if setup.end_ids else {}
        lines["vLLM"] = f"SamplingParams({keywords({'max_tokens': max_new_tokens} | stops | vllm)})"
    if llama:
        lines["llama.cpp"] = json.dumps({"n_predict": max_new_tokens} | llama)
    return lines


def deployment_block(remedy: str, strength: float, max_new_tokens: int, setup: Setup | None = None) -> Block:
    lines = deployment(remedy, strength, max_new_tokens, setup).items()
    html = (
        f'<b>{engine}</b><div style="{TEXT_STYLE};margin:.2em 0 1em">{escape(line)}</div>' for engine, line in lines
    )
    return Block("".join(html), "\n".join(f"{engine}: {line}" for engine, line in lines))


def _guard_code(length: dict[str, Any], setup: Setup) -> str:
    template = {"template_options": setup.template_options} if setup.template_options else {}
    watching = keywords({"end_ids": length.get("eos_token_id"), "max_new_tokens": length["max_new_tokens"]})
    return (
        "import replication_lib as rl\n\n"
        f"answer = rl.guarded_generate(model, tokenizer, {'messages' if setup.chat else 'prompt'}, "
        f"{keywords(length | template)}).text\n\n"
        "# Or, when streaming, where the copies before the alarm cannot be taken back.\n"
        "# inputs is the tokenized prompt; the neutral values override the model's own generation config.\n"
        f"guard = rl.GuardProcessor(tokenizer, {watching})\n"
        f"model.generate(**inputs, logits_processor=[guard], {keywords(length | {'do_sample': False} | NEUTRAL)})"
    )


def _defaults_elsewhere(defaults: Mapping[str, Any] | None) -> tuple[dict[str, Any] | None, dict[str, Any] | None]:
    """Spell a generation config out: each engine reads one in its own way. vLLM applies min-p before the other cuts."""
    values = {name: value for name, value in (defaults or {}).items() if name != "do_sample"}
    if defaults is None or not values.keys() <= _VLLM.keys():
        return None, None
    values = {"temperature": float(defaults.get("do_sample", False))} | values
    vllm = None if "min_p" in values and values.keys() & {"top_k", "top_p"} else _VLLM | values
    penalty = {"repeat_penalty": values.pop("repetition_penalty", 1.0), "repeat_last_n": _LLAMA_CPP_REACH}
    return vllm, _LLAMA_CPP | values | penalty | {"samplers": ["penalties", "temperature", "top_k", "top_p", "min_p"]}


def keywords(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())
