"""One message of a conversation: who wrote it, and its answer, reasoning and tool calls, however they are named."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from ...text.records import well_formed

MODEL, USER, SYSTEM, TOOL = "model", "user", "system", "tool"
ANSWER, REASONING, TOOL_ARGUMENTS = PARTS = ("answer", "reasoning", "tool_arguments")

_SPEAKERS = {
    **dict.fromkeys(("assistant", "model", "gpt", "chatgpt", "ai", "bot", "chatbot", "function_call"), MODEL),
    **dict.fromkeys(("user", "human", "prompter"), USER),
    **dict.fromkeys(("system", "developer"), SYSTEM),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), TOOL),
}
_ROLE_KEYS = ("role", "from", "sender", "speaker")
CONTENT_KEYS = {"content", "text", "parts", "value", "message", "refusal"}
REASONING_KEYS = {"reasoning", "reasoning_content", "reasoning_details", "reasoning_text", "thinking"}
CALL_KEYS = {"tool_calls", "tool_call", "function_call", "tool_use"}
_MESSAGE_KEYS = CONTENT_KEYS | REASONING_KEYS | CALL_KEYS
_RESULT_KEYS = {"function_response", "tool_result"}
_FINISH_KEYS = ("finish_reason", "finishReason", "done_reason", "stop_reason", "stopReason", "stop_type")
_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded", "limit"}
_CALL_TYPE = re.compile(r"(.*_)?(tool_use|call)|tool-call")
_RESULT_TYPE = re.compile(r".*(_call_output|tool[_-]result)")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


class Call(NamedTuple):
    name: str
    arguments: str  # as written, since a loop of blanks would not survive parsing


class Turn(NamedTuple):
    speaker: str = MODEL
    answer: str = ""  # or what anyone else said
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    finish_reason: str | None = None  # "length" if it was cut off, whatever the log calls that

    @property
    def is_empty(self) -> bool:
        return not (self.answer or self.reasoning or self.calls)

    def parts(self) -> Iterator[tuple[str, str]]:
        """Yield each text in which to look for a loop, in the order of writing, after the name of its part."""
        if self.reasoning:
            yield REASONING, self.reasoning
        if self.answer:
            yield ANSWER, self.answer
        # Calls that differ are rightly alike, so only identical ones are read together.
        for call, copies in groupby(self.calls):
            yield TOOL_ARGUMENTS, "\n".join(unescaped(call.arguments) for _ in copies)


def unescaped(arguments: str) -> str:
    return well_formed(_ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), arguments))


@lru_cache(maxsize=4096)
def plain_key(key: str) -> str:
    """Spell a field's name in one way.

    >>> plain_key("functionCall"), plain_key(" Model Response")
    ('function_call', 'model_response')
    """
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s-]+", "_", str(key)[:200].strip()).lower()


def speaker(node: dict[str, Any]) -> str | None:
    """Say whose message this is, if it names a role that we know."""
    for key, value in node.items():
        name = plain_key(key)
        # A table of texts may well have an author or a type "human".
        if name in _ROLE_KEYS or (name in ("type", "author") and ("content" in node or "message" in node)):
            role = value.get("role") if isinstance(value, dict) else value
            who = _SPEAKERS.get(role.strip().lower()) if isinstance(role, str) else None
            if who and not (name == "type" and str(role).startswith("function")):
                return who
    return tool_speaker(node)


def tool_speaker(node: dict[str, Any]) -> str | None:
    """A call and its result may be items with no role of their own."""
    kind = node.get("type")
    if not isinstance(kind, str):
        return None
    is_call = _CALL_TYPE.fullmatch(kind) and ("arguments" in node or "input" in node)
    return TOOL if _RESULT_TYPE.fullmatch(kind) else MODEL if is_call else None


def finish_reason(node: dict[str, Any]) -> str | None:
    reason = next(filter(None, map(node.get, _FINISH_KEYS)), None)
    if isinstance(node.get("incomplete_details"), dict):
        reason = node["incomplete_details"].get("reason")
    elif node.get("object") == "response" and node.get("status") == "completed":
        reason = "stop"
    if not isinstance(reason, str):
        return None
    return "length" if reason.lower() in _CUT_OFF else reason.lower()


def is_part(item: Any) -> bool:
    """Whether this is one of the typed pieces that make up a single response."""
    kind = item.get("type") if isinstance(item, dict) else None
    return isinstance(kind, str) and bool(
        kind in ("text", "output_text", "thinking", "reasoning", "refusal")
        or (kind == "message" and not finish_reason(item))
        or _CALL_TYPE.fullmatch(kind)
    )


def is_conversation(items: list[Any]) -> bool:
    return any(isinstance(item, dict) and (speaker(item) or "role" in item) for item in items[:8])


def read_conversation(items: list[Any]) -> list[Turn]:
    groups: list[tuple[str, list[Any]]] = []
    was_loose = False
    for item in items:
        who = speaker(item) if isinstance(item, dict) else None
        # Reasoning and calls may stand beside the message that they belong to, with no role of their own.
        loose = is_part(item) and not item.get("role") and who in (None, MODEL)
        who = who or (MODEL if loose else USER)
        if who == MODEL and (loose or was_loose) and groups and groups[-1][0] == MODEL:
            groups[-1][1].append(item)
        else:
            groups.append((who, [item]))
        was_loose = loose
    return [read_turn(group, who) for who, group in groups]


def read_turn(message: Any, who: str = MODEL) -> Turn:
    pieces: dict[str, list[Any]] = {name: [] for name in (*PARTS, TOOL, "finish")}
    _gather(message, ANSWER, pieces)
    if who == USER and pieces[TOOL] and not pieces[ANSWER]:
        who = TOOL
    answer = "".join(pieces[TOOL if who == TOOL and pieces[TOOL] else ANSWER])
    reasoning = "\n".join(dict.fromkeys(pieces[REASONING]))  # servers send it under two names at once
    finish = next(iter(pieces["finish"]), None)
    return Turn(who, well_formed(answer), well_formed(reasoning), tuple(pieces[TOOL_ARGUMENTS]), finish)


def _gather(node: Any, part: str, pieces: dict[str, list[Any]]) -> None:
    if isinstance(node, list):
        for item in node:
            _gather(item, part, pieces)
    elif isinstance(node, str) and node:
        pieces[part].append(Call("", node) if part == TOOL_ARGUMENTS else node)
    elif isinstance(node, dict):
        kind = str(node.get("type"))
        if part == TOOL or _RESULT_TYPE.fullmatch(kind):
            pieces[TOOL].append(_as_json([node.get(key) for key in ("content", "output", "response", "result")]))
        elif part == TOOL_ARGUMENTS or _CALL_TYPE.fullmatch(kind):
            pieces[TOOL_ARGUMENTS].append(_call(node))
        else:
            _gather_fields(node, kind, part, pieces)


def _gather_fields(node: dict[str, Any], kind: str, part: str, pieces: dict[str, list[Any]]) -> None:
    if node.get("thought") is True or kind.startswith(("thinking", "reasoning")):
        part = REASONING
    elif node.get("from") == "function_call":
        part = TOOL_ARGUMENTS
    if finish := finish_reason(node):
        pieces["finish"].append(finish)
    for key, value in node.items():
        name = plain_key(key)
        if name in CONTENT_KEYS or (name == "summary" and part == REASONING):
            # Some logs give the text twice: whole, and as the parts of its content.
            if not (name == "text" and node.get("content")):
                _gather(value, part, pieces)
        elif name in _MESSAGE_KEYS or name in _RESULT_KEYS:
            _gather(
                value, REASONING if name in REASONING_KEYS else TOOL_ARGUMENTS if name in CALL_KEYS else TOOL, pieces
            )


def _call(node: dict[str, Any]) -> Call:
    inner = next((node[key] for key in ("function", "custom") if isinstance(node.get(key), dict)), node)
    arguments = next(filter(None, map(inner.get, ("arguments", "args", "input", "action", "parameters", "code"))), "")
    name = inner.get("name") or inner.get("function") or inner.get("toolName") or inner.get("type") or ""
    return Call(well_formed(str(name)), arguments if isinstance(arguments, str) else _as_json(arguments))


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
