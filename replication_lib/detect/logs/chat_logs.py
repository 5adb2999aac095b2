"""Decide what the model wrote in a record, and what it was asked."""

import re
from typing import Any, NamedTuple

from ...text.columns import column_error
from ...text.records import Record, well_formed
from .log_fields import Meaning, meaning_of
from .log_walk import Found, Rank, Walk
from .turns import (
    MODEL,
    USER,
    Turn,
    plain_key,
)

_ID = re.compile(r"[A-Za-z0-9_:/.-]+")
_LONG_FIELD = 60  # bytes
_NO_ANSWERS = re.compile(r"system|title|description|tools|functions|source|meta")


class Reading(NamedTuple):
    place: str  # where the model's text was found, as a path that --column takes
    responses: list[Turn]  # to one request
    history: list[Turn]  # the request
    is_transcript: bool = False  # there is no response, so the model's turns in `history` are the texts
    is_message: bool = False  # the record is one turn of a conversation that goes on in other records


def read_log(record: Record, fields: dict[str, Any]) -> Reading:
    """Return the record's response or, if it has none, its conversation."""
    walk = Walk(record.where)
    found = walk.search(fields, "", inside=False)
    place, history = walk.conversation(must_choose=not found or found.rank < Rank.NAMED)
    is_whole = bool(history) and history[-1].speaker == MODEL
    if found and found.rank > Rank.EMPTY and not (is_whole and _yields_to(walk, found, place, history)):
        return Reading(found.place, found.turns, walk.request(history), is_message=walk.is_message and not history)
    if fields.get("error") or walk.answered_with_nothing:
        return Reading("", [], [])
    if history and (is_whole or not (found or walk.met_output)):
        if history[-1].speaker == USER and len(history) > 1 and (others := _long_texts(fields, place)):
            raise walk.either([place, *others])
        return Reading(place, [], history, is_transcript=True, is_message=walk.is_message)
    if found:
        return Reading(found.place, found.turns, [])
    if may_lack_answer(fields):
        return Reading("", [], [])
    raise column_error(record.dotted_names(), "text", record.where)


def _yields_to(walk: Walk, found: Found, place: str, history: list[Turn]) -> bool:
    """Whether a conversation that ends in the model's own turn is the better place to read."""
    if found.rank is Rank.SURE:
        return False
    text, last = found.turns[0].answer, history[-1].answer
    is_rendered = (
        plain_key(found.place) == "text" and len(history) > 1 and all(turn.answer.strip() in text for turn in history)
    )
    if found.rank is Rank.LOOSE or is_rendered:  # as by a chat template, with the user's text in it
        return True
    if found.doubtful and text.strip() != last.strip():
        raise walk.either([found.place, place])
    return False


def _long_texts(fields: dict[str, Any], but: str) -> list[str]:
    """Beside a conversation that waits for an answer, a long text under any name may be that answer."""
    return [
        key[:40]
        for key, value in fields.items()
        if isinstance(value, str)
        and len(well_formed(value).encode()) >= _LONG_FIELD
        and meaning_of(key) in (Meaning.OTHER, Meaning.CONTENT)
        and not (key == but or _NO_ANSWERS.search(plain_key(key)) or _ID.fullmatch(value))
    ]


def may_lack_answer(fields: dict[str, Any]) -> bool:
    """Whether this is a failed or blocked request, or an event of some other kind in a log of events."""
    return any(
        plain_key(key) in ("error", "type", "event", "role", "status_code", "prompt_feedback")
        or (isinstance(value, dict) and meaning_of(key) is not Meaning.OTHER and may_lack_answer(value))
        for key, value in fields.items()
    )
