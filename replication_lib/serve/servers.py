"""What each kind of server honours. Some ignore the rest in silence, and others refuse it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..detect.guard import Penalty

Body = dict[str, Any]
_LARGEST = 2  # temperature, frequency penalty and presence penalty, in OpenAI's API and so in most others
_STANDARD = {name: name for name in ("temperature", "top_p", "frequency_penalty", "presence_penalty")}
_EXTENDED = _STANDARD | {name: name for name in ("top_k", "min_p", "repetition_penalty")}
_NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
_GO_ON = "Go on from exactly where you stopped, and do not repeat yourself."
_ANSWER_NOW = "That is enough thinking. Give your final answer now."


class Server(NamedTuple):
    name: str
    fields: Mapping[str, str]  # for each remedy that it has
    with_penalties: Mapping[str, Any] = {}
    continuing: Mapping[str, Any] | None = None  # what makes it go on with a half-written turn, if anything does
    without_thinking: Mapping[str, Any] = {}

    def applying(self, remedy: str, strength: float) -> Body | None:
        """Return the fields that apply a remedy, or None if it cannot.

        >>> OLLAMA.applying("frequency_penalty", 0.3), OLLAMA.applying("repetition_penalty", 1.1)
        ({'frequency_penalty': 0.3}, None)
        """
        if remedy not in self.fields or (remedy in _STANDARD and strength > _LARGEST):
            return None
        others = self.with_penalties if remedy.endswith("penalty") or remedy.startswith("dry") else {}
        return {**others, self.fields[remedy]: int(strength) if remedy == "top_k" else strength}

    def penalised(self, request: Body, penalty: Penalty) -> Body:
        """Add the guard's penalty, but weaken none that the client asked for."""
        fields = self.applying("repetition_penalty", penalty.repetition) or {}
        if frequency := penalty.frequency if fields else penalty.frequency_alone:
            fields |= self.applying("frequency_penalty", frequency) or {}
        own: Body = {name: value for name in fields if isinstance(value := request.get(name), int | float)}
        is_whole = own.get("repeat_last_n") == -1  # the whole context
        stronger = {name: max(value, own.get(name) or value) for name, value in fields.items()}
        return request | stronger | ({"repeat_last_n": -1} if is_whole else {})

    def continued(self, request: Body, opening: str) -> Body:
        """Ask for the rest of an answer that begins so."""
        *messages, last = request["messages"]
        if last.get("role") == "assistant" and isinstance(last.get("content"), str):  # the client began it
            opening = last["content"] + opening
        else:
            messages.append(last)
        messages.append({"role": "assistant", "content": opening})
        if self.continuing is None:
            messages.append({"role": "user", "content": _GO_ON})
        return {**request, **(self.continuing or {}), "messages": messages}

    def answering(self, request: Body, reasoning: str) -> Body:
        """Ask for the answer that follows this reasoning. Templates drop a past turn's, so it goes back as its text."""
        turns = [{"role": "assistant", "content": reasoning}, {"role": "user", "content": _ANSWER_NOW}]
        body: Body = request | {"messages": [*request["messages"], *turns]}
        for name, value in self.without_thinking.items():
            body[name] = (body.get(name) or {}) | value if isinstance(value, dict) else value
        return body


LLAMA_SERVER = Server(
    "llama-server",
    _EXTENDED | {"repetition_penalty": "repeat_penalty", "dry_breakers": "dry_multiplier"},
    {"repeat_last_n": 512},  # its penalties see only 64 tokens by default, and count the prompt's
    {},
    _NO_THINKING,
)
VLLM = Server("vLLM", _EXTENDED, {}, {"continue_final_message": True, "add_generation_prompt": False}, _NO_THINKING)
SGLANG = Server("SGLang", _EXTENDED, {}, {"continue_final_message": True}, _NO_THINKING)
OLLAMA = Server("Ollama", _STANDARD, {}, {}, {"reasoning_effort": "none"})
UNKNOWN = Server("the server", _STANDARD)
# By the `owned_by` of the models that it lists.
BY_OWNER = {"llamacpp": LLAMA_SERVER, "vllm": VLLM, "sglang": SGLANG, "library": OLLAMA}
