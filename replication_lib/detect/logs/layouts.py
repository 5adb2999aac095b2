"""Recognise a record by the layouts in layouts.toml, and put it in the plain form."""

import re
from functools import lru_cache, partial
from typing import Any

import jmespath

from .answers import best_answer, in_answer
from .columns import read_request
from .messages import as_text, read_conversation, read_message
from .names import TABLE, UnreadableError
from .turns import MODEL, Form, Reading, Turn

Layout = dict[str, Any]


class NoTextError(UnreadableError):
    """A file of such records is left out if there are others."""


def recognise(fields: dict[str, Any]) -> Layout | None:
    for layout in _with_fields(_FIELDS.intersection(fields)):
        is_its_type = "types" not in layout or re.fullmatch(layout["types"], str(fields["type"]))
        if is_its_type and ("when" not in layout or _compiled(layout["when"]).search(fields)):
            return layout
    return None


def look_up(layout: Layout, name: str, fields: dict[str, Any]) -> Any:
    return _compiled(layout[name]).search(fields) if name in layout else None


def read_layout(layout: Layout, fields: dict[str, Any]) -> Reading:
    if "refuse" in layout:
        raise UnreadableError(layout["refuse"].format(type=fields.get("type")))
    if "no_text" in layout:
        raise NoTextError(layout["no_text"])
    place, get = layout.get("place", ""), partial(look_up, layout, fields=fields)
    if message := get("turn"):
        turn, whole = read_message(message), get("piece_of")
        turn = turn._replace(piece_of=str(whole)) if whole else turn
        return Reading(Form.EVENT, place, [turn], thread=str(get("thread")))
    responses = _responses(get("responses"))
    if not isinstance(messages := get("conversation"), list):
        return Reading(Form.REQUEST, place, read_request({"request": get("request")})[0], responses)
    turns = read_conversation(messages)
    last = max((number for number, turn in enumerate(turns) if turn.speaker == MODEL), default=None)
    if responses and last is not None and turns[last].answer == responses[0].answer:
        turns[last] = turns[last]._replace(finish_reason=responses.pop(0).finish_reason)
    return Reading(Form.WHOLE, place, turns, responses, id=get("id") or "")


def _responses(value: Any) -> list[Turn]:
    if not value:
        return []
    found = in_answer("output", value, "output")
    if answer := best_answer(found):
        return answer.turns
    # The layout says that it is the model's: a conversation ends in its answer, and any other object is one.
    return [turn for turn in found[0].turns if turn.speaker == MODEL][-1:] if found else [Turn(answer=as_text(value))]


@lru_cache(maxsize=256)
def _with_fields(names: frozenset[str]) -> list[Layout]:
    return [entry for entry in TABLE["layout"] if names.issuperset(entry["has"])]


_compiled = lru_cache(maxsize=None)(jmespath.compile)
_FIELDS = frozenset(name for entry in TABLE["layout"] for name in entry["has"])
