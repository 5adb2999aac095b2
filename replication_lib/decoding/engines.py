"""What to type to get a setting in each engine. Neutral values are included, since defaults differ."""

import json
from typing import Any

from .penalties import DRY_BASE, DRY_LEAST_MATCH
from .remedies import GUARD, MODEL_DEFAULTS, REMEDIES, UNTOUCHED, transformers_arguments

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
_GUARD_CODE = """answer = rl.guarded_generate(model, tokenizer, {prompt}, max_new_tokens={tokens}).text
# When streaming, where the copies before the alarm cannot be taken back:
guard = rl.GuardProcessor(tokenizer, max_new_tokens={tokens})
model.generate(**inputs, max_new_tokens={tokens}, logits_processor=[guard], {neutral})"""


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


def deployment(remedy: str, strength: float, max_new_tokens: int, chat: bool = True) -> dict[str, str]:
    """Return for each engine the lines that apply this setting, or a sentence that begins with "Cannot"."""
    lines = dict.fromkeys(["transformers", "vLLM", "llama.cpp"], "Cannot: it has no such setting.")
    if remedy == "ablation":
        return dict.fromkeys(lines, "Cannot: it changes the model. Use rl.ablate.")
    if remedy == MODEL_DEFAULTS:
        return {
            "transformers": f"model.generate(**inputs, max_new_tokens={max_new_tokens})",
            "vLLM": f"params = llm.get_default_sampling_params(); params.max_tokens = {max_new_tokens}",
            "llama.cpp": "Cannot: it does not read generation_config.json. Copy each value from that file.",
        }
    if remedy != UNTOUCHED and REMEDIES[remedy].retries is not None:
        lines = dict.fromkeys(lines, "Cannot by a setting. Around a stream, rl.LoopWatcher can cut a loop off.")
    if remedy == GUARD:
        neutral, prompt = keywords(transformers_arguments(UNTOUCHED, 0) or {}), "messages" if chat else "prompt"
        lines["transformers"] = _GUARD_CODE.format(prompt=prompt, tokens=max_new_tokens, neutral=neutral)
    if remedy in _ADDITIVE:
        lines["vLLM"] = f"Cannot: it refuses a penalty above {_VLLM_LARGEST_PENALTY}, as does OpenAI’s API."
        lines["llama.cpp"] = "Cannot: its penalty of this name also counts the prompt’s tokens."
    if arguments := transformers_arguments(remedy, strength):
        lines["transformers"] = f"model.generate(**inputs, max_new_tokens={max_new_tokens}, {keywords(arguments)})"
    if arguments := vllm_arguments(remedy, strength):
        lines["vLLM"] = f"SamplingParams(max_tokens={max_new_tokens}, {keywords(arguments)})"
    if arguments := llama_cpp_arguments(remedy, strength):
        lines["llama.cpp"] = json.dumps({"n_predict": max_new_tokens} | arguments)
    return lines


def keywords(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())
