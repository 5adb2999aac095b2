"""Turn messages into turns, by their roles and the types of their parts."""

import json
from collections import defaultdict
from typing import Any

from ...text.records import well_formed
from ..detection import is_cut_off
from .names import first, meaning, plain_key
from .turns import MODEL, TOOL, USER, Call, Result, Turn, joined

ROLE_KEYS = ("role", "from", "sender", "speaker")
_FINISH_KEYS = ("finish_reason", "finishReason", "done_reason", "stop_reason", "stopReason", "stop_type")

_CALL_IDS = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id")
_ARGUMENTS = ("arguments", "args", "input", "action", "parameters", "code")
_RESULTS = ("content", "output", "response", "result", "value", "text", "parts", "error")


def speaker(node: dict[str, Any]) -> str | None:
    """Say whose message this is, if we know."""
    for key, value in node.items():
        name = plain_key(key)
        # A table of texts may well have an author or a type "human".
        if name in ROLE_KEYS or (name in ("type", "author") and ("content" in node or "message" in node)):
            role = value.get("role") if isinstance(value, dict) else value
            is_role = isinstance(role, str) and not (name == "type" and role.startswith(("function", "custom")))
            if is_role and (who := meaning("roles", role)):
                return who
    # Reasoning, a call and its result may be items with no role of their own.
    kind = _kind(node)
    is_models = (kind == "call" and node.keys() & _ARGUMENTS) or (kind == "reasoning" and "summary" in node)
    return TOOL if kind == "result" else MODEL if is_models else None


def message_keys(node: dict[str, Any]) -> set[str]:
    """If this object is a message, return the fields that belong to it."""
    who = speaker(node)
    if who == TOOL or (who and _kind(node) in ("call", "reasoning")):
        return set(node)
    return {key for key in node if meaning("fields", key) in ("answer", "call")} if who or node.get("role") else set()


def is_conversation(items: Any) -> bool:
    return isinstance(items, list) and any(isinstance(item, dict) and message_keys(item) for item in items[:8])


def is_part(item: Any) -> bool:
    """Whether this is one of the typed pieces that make up a single response."""
    return isinstance(item, dict) and _kind(item) in ("answer", "reasoning", "call") and not finish_reason(item)


def finish_reason(node: dict[str, Any]) -> str | None:
    reason = first(node, *_FINISH_KEYS)
    if isinstance(node.get("incomplete_details"), dict):
        reason = node["incomplete_details"].get("reason")
    elif node.get("object") == "response" and node.get("status") == "completed":
        reason = "stop"
    elif "generated_ids" in node and node.get("outcome"):  # a run's own table
        reason = "stop" if node["outcome"] == "ended" else "length"
    if not (reason and isinstance(reason, str)):
        return None
    return "length" if is_cut_off(reason) else well_formed(reason.lower())


def unknown_text(node: dict[str, Any]) -> str:
    """Name the role or type that this object's text stands under, if it has text."""
    labels = (f'the {key} "{node[key]!s:.60}"' for key in (*ROLE_KEYS, "type", "event", "kind") if node.get(key))
    return next(labels, "no role") if _has_text(node) else ""


def read_conversation(items: list[Any]) -> list[Turn]:
    groups: list[list[Turn]] = []
    for turn in map(read_message, items):
        if groups and turn.continues(groups[-1][-1]):
            groups[-1].append(turn)
        else:
            groups.append([turn])
    return [joined(group) if group[1:] else group[0] for group in groups]


def read_message(item: Any) -> Turn:
    node = item if isinstance(item, dict) else {"content": item}
    who = speaker(node)
    if is_part(node) and who in (None, MODEL) and not node.get("role") and node["type"] != "message":
        return read_turn(node)._replace(piece_of="")
    if who or node.keys() == {"parts"}:  # Gemini lets a request leave out its role
        return read_turn(node, who or USER)
    return read_turn(node, USER)._replace(unknown=unknown_text(node))


def read_turn(message: Any, who: str = MODEL) -> Turn:
    parts: dict[str, list[Any]] = defaultdict(list)
    _gather(message, "result" if who == TOOL else "answer", parts)
    if who == USER and parts["result"] and not parts["answer"]:
        who = TOOL
    answer = well_formed("".join(parts["answer"]))
    reasoning = well_formed("\n".join(dict.fromkeys(parts["reasoning"])))  # servers send it under two names at once
    finish, unknown = next(iter(parts["finish"]), None), next(iter(parts["unknown"]), "") if who == MODEL else ""
    calls, results = tuple(parts["call"]), tuple(parts["result"])
    return Turn(who, answer, reasoning, calls, results, finish, None, unknown, who == USER and bool(parts["other"]))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _gather(node: Any, part: str, parts: dict[str, list[Any]]) -> None:
    if isinstance(node, list):
        for item in node:
            _gather(item, part, parts)
    elif isinstance(node, str) and node:
        parts[part].append(Call("", node) if part == "call" else Result(node) if part == "result" else node)
    elif isinstance(node, dict):
        kind = part if part in ("call", "result") else _kind(node)
        if kind == "result":
            _gather_result(node, parts)
        elif kind == "call":
            parts[kind].append(_call(node))
        elif not kind and node.get("type") and not speaker(node):
            parts["unknown"] += filter(None, [unknown_text(node)])
        elif kind == "other":
            parts[kind].append(node)
        else:
            _gather_fields(node, "reasoning" if kind == "reasoning" or node.get("thought") is True else part, parts)


def _gather_fields(node: dict[str, Any], part: str, parts: dict[str, list[Any]]) -> None:
    if finish := finish_reason(node):
        parts["finish"].append(finish)
    for key, value in node.items():
        kind = "answer" if key == "summary" and part == "reasoning" else meaning("fields", key)
        if key == "content" and isinstance(value, dict) and value and not _is_message_or_part(value):
            value = as_text(value)  # an answer in the form that the request asked for
        if kind == "answer":
            kind = "call" if node.get("from") == "function_call" else part
        # Some logs give the text twice: whole, and as the parts of its content.
        if kind and not (key == "text" and node.get("content")):
            _gather(value, kind, parts)


def _is_message_or_part(node: dict[str, Any]) -> bool:
    return "role" in node or any(meaning("fields", key) for key in node)


def _gather_result(node: dict[str, Any], parts: dict[str, list[Any]]) -> None:
    inner = first(node, "content", "parts")
    if isinstance(inner, list) and inner and all(isinstance(one, dict) and _kind(one) == "result" for one in inner):
        _gather(inner, "result", parts)
    else:
        text = "\n".join(as_text(node[key]) for key in _RESULTS if node.get(key) not in (None, ""))
        parts["result"].append(Result(text, str(first(node, *_CALL_IDS))))


def _call(node: dict[str, Any]) -> Call:
    inner = next((node[key] for key in ("function", "custom") if isinstance(node.get(key), dict)), node)
    name = well_formed(str(first(inner, "name", "function", "toolName", "type")))
    return Call(name, as_text(first(inner, *_ARGUMENTS)), str(first(node, *_CALL_IDS)))


def _kind(node: dict[str, Any]) -> str | None:
    return meaning("types", node["type"]) if isinstance(node.get("type"), str) else None


def _has_text(node: Any, *, is_named: bool = False) -> bool:
    if isinstance(node, dict):
        return any(_has_text(node[key], is_named=bool(meaning("fields", key) or key in _RESULTS)) for key in node)
    if isinstance(node, list):
        return any(_has_text(item, is_named=is_named) for item in node)
    return is_named and isinstance(node, str) and bool(node.strip())
