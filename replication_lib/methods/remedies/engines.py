"""What to type to get a setting in each engine. Neutral values are included, since defaults differ."""

import json
import shlex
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
from ...models.bans import Bans
from ...models.model import Model
from ...report.display import Block
from ...report.marked_text import TEXT_STYLE
from ...serve.servers import Server

_VLLM = {
    **{"temperature": 0.0, "top_p": 1.0, "top_k": -1, "min_p": 0.0},
    **{"repetition_penalty": 1.0, "frequency_penalty": 0.0, "presence_penalty": 0.0},
}
_VLLM_LARGEST = 2  # temperature, frequency penalty and presence penalty
_OLLAMA = {"temperature": 0.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0, "repeat_penalty": 1.0}
_USUAL_PORTS = {"vLLM": 8000, "llama.cpp": 8080, "Ollama": 11434}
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
    if remedy in (*_ADDITIVE, "temperature") and strength > _VLLM_LARGEST:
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


def ollama_options(remedy: str, strength: float) -> dict[str, Any] | None:
    """Return the `options` of a request to Ollama's /api/chat for this remedy alone, if it has it."""
    if remedy == "repetition_penalty":
        return _OLLAMA | {"repeat_penalty": strength, "repeat_last_n": -1}
    return _with(_OLLAMA, remedy, strength)


def served_fields(server: Server, remedy: str, strength: float) -> dict[str, Any] | None:
    """Return what a request to this server needs for a remedy, or None if it cannot run it. The proxy needs nothing."""
    if remedy == UNTOUCHED or REMEDIES[remedy].retries is not None:
        return {}
    fields = server.applying(remedy, strength)
    return fields and {"temperature": int(REMEDIES[remedy].samples)} | fields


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
    system_prompt: str | None = None
    bans: Bans = Bans()
    served: tuple[str, Server] | None = None  # the address and the kind of the server that was measured

    @classmethod
    def of(cls, model: Model) -> "Setup":
        known, ends = model.vocabulary, sorted(model.end_ids)
        return cls(
            known.chat, ends, dict(known.template_options), model_defaults(model), known.system_prompt, known.bans
        )

    @property
    def system_turns(self) -> list[dict[str, str]]:
        return [{"role": "system", "content": self.system_prompt}] if self.system_prompt else []

    @property
    def request_fields(self) -> dict[str, Any]:
        turns = {"messages": [*self.system_turns, {"role": "user", "content": "…"}]} if self.system_prompt else {}
        return turns | ({"chat_template_kwargs": self.template_options} if self.template_options else {})


def deployment(remedy: str, strength: float, max_new_tokens: int, setup: Setup | None = None) -> dict[str, str]:
    """Return for each engine the lines that apply this setting, or a sentence that begins with "Cannot"."""
    setup, retries = setup or Setup(), None if remedy == UNTOUCHED else REMEDIES[remedy].retries
    if setup.served:
        base, server = setup.served
        fields = {"max_tokens": max_new_tokens, "temperature": 0} | (served_fields(server, remedy, strength) or {})
        request = json.dumps(setup.request_fields | fields, ensure_ascii=False)
        return {server.name: request if retries is None else f"{_proxy(base, retries)}\n# Then send it {request}"}
    lines = dict.fromkeys(["transformers", *_USUAL_PORTS], "Cannot: it has no such setting.")
    length = {"max_new_tokens": max_new_tokens} | ({"eos_token_id": [*setup.end_ids]} if setup.end_ids else {})
    if remedy == "ablation":
        return dict.fromkeys(lines, "Cannot: it changes the model. Use rl.ablate.")
    if remedy in (*_ADDITIVE, "temperature"):
        lines["vLLM"] = f"Cannot: it refuses more than {_VLLM_LARGEST}, as does OpenAI’s API."
    if remedy in _ADDITIVE:
        lines |= dict.fromkeys(["llama.cpp", "Ollama"], "Cannot: its penalty of this name also counts the prompt.")
    if retries is not None:
        lines = {engine: _proxy(f"http://localhost:{port}/v1", retries) for engine, port in _USUAL_PORTS.items()}
        if remedy == GUARD:
            return {"transformers": _guard_code(length, setup)} | lines
        lines["vLLM"] += "\n# Or, for exact copies only, give a request vLLM's own repetition_detection."
        return {"transformers": "Cannot: it has no such setting. Watch the text with rl.LoopWatcher."} | lines
    makers = transformers_arguments, vllm_arguments, llama_cpp_arguments, ollama_options
    plain, vllm, llama, ollama = (make(remedy, strength) for make in makers)
    if remedy == MODEL_DEFAULTS:
        plain, (vllm, llama) = {}, _defaults_elsewhere(setup.defaults)
    if plain is not None:
        lines["transformers"] = f"{_opening(setup)}model.generate(**inputs, {keywords(length | plain)})"
    # transformers reads a model's bans itself. The others must be told, and take only tokens that are always banned.
    banned, others = setup.bans.suppress_tokens, setup.bans._replace(suppress_tokens=()).arguments
    if others or banned:
        lines |= dict.fromkeys(_USUAL_PORTS if others else ["Ollama"], "Cannot: it cannot be given this model’s bans.")
    if vllm and not others:
        stops = {"stop_token_ids": [*setup.end_ids]} if setup.end_ids else {}
        vllm |= {"logit_bias": dict.fromkeys(banned, -100)} if banned else {}
        lines["vLLM"] = f"{_opening(setup)}SamplingParams({keywords({'max_tokens': max_new_tokens} | stops | vllm)})"
    if llama and not others:
        llama |= {"logit_bias": [[token, False] for token in banned]} if banned else {}
        lines["llama.cpp"] = json.dumps(setup.request_fields | {"n_predict": max_new_tokens} | llama)
    if ollama and not (others or banned):
        turns = {name: value for name, value in setup.request_fields.items() if name == "messages"}
        lines["Ollama"] = json.dumps(turns | {"options": {"num_predict": max_new_tokens} | ollama})
    return lines


def _proxy(base: str, retries: int) -> str:
    return f"repetition-lab serve --upstream {shlex.quote(base)}" + " --retries 0" * (not retries)


def _opening(setup: Setup) -> str:
    return f"messages = {setup.system_turns!r} + messages  # before they are tokenized\n" if setup.system_prompt else ""


def deployment_block(remedy: str, strength: float, max_new_tokens: int, setup: Setup | None = None) -> Block:
    lines = deployment(remedy, strength, max_new_tokens, setup).items()
    html = (
        f'<b>{engine}</b><div style="{TEXT_STYLE};margin:.2em 0 1em">{escape(line)}</div>' for engine, line in lines
    )
    return Block("".join(html), "\n".join(f"{engine}: {line}" for engine, line in lines))


def _guard_code(length: dict[str, Any], setup: Setup) -> str:
    template = {"template_options": setup.template_options} if setup.template_options else {}
    overridden = {name: NEUTRAL[name] for name in setup.defaults or {} if name in NEUTRAL and name != "num_beams"}
    watching = keywords({"end_ids": length.get("eos_token_id"), "max_new_tokens": length["max_new_tokens"]})
    return (
        f"import replication_lib as rl\n\n{_opening(setup)}"
        f"answer = rl.guarded_generate(model, tokenizer, {'messages' if setup.chat else 'prompt'}, "
        f"{keywords(length | template | overridden)}).text\n\n"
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
