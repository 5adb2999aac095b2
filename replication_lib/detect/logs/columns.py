"""Read a record that is in no special layout: a request and its answer, or a conversation, in columns."""

import re
from collections.abc import Iterator
from typing import Any

from ...text.columns import column_error
from ...text.records import Record, well_formed
from .answers import Found, Rank, best_answer, either, in_object
from .messages import is_conversation, read_conversation, read_turn, speaker, unknown_text
from .names import UnreadableError, first, log_in_cell, meaning, plain_key
from .turns import MODEL, SYSTEM, TOOL, USER, Form, Reading, Turn

_LONG_TEXT = 60  # bytes
_MANY_PIECES, _PIECE_CHARACTERS = 16, 12
_NO_ANSWERS = re.compile(r"system|title|description|tools|functions|source|meta")
_ID = re.compile(r"[A-Za-z0-9_:/.-]+")
_ERRORS = ("error", "error_str", "error_message", "exception")
_FAILURE = re.compile(r"error|errored|failed|failure|timeout|cancell?ed")
_WITHOUT_ANSWER = ("error", "type", "event", "role", "status", "status_code", "prompt_feedback", "usage_metadata")


def read_columns(record: Record, fields: dict[str, Any]) -> Reading:
    """Return the record's response or, if it has none, its conversation."""
    found = in_object(fields)
    answer = best_answer(found)
    talk = _conversation(found, must_choose=not answer or answer.rank < Rank.NAMED)
    turns, talk = read_request(fields, talk)
    is_whole = bool(talk and turns[-1].speaker == MODEL)
    if answer and answer.rank > Rank.EMPTY and not (talk and is_whole and _yields_to(answer, talk)):
        outer, _, inner = answer.place.partition(".")
        is_unmarked = inner and answer.rank < Rank.SURE and meaning("columns", outer) == "envelope"
        if is_unmarked and (unknown := _of_unknown_type(fields)):
            return unknown
        _refuse_pieces(answer)
        if answer.form is Form.EVENT and not turns:
            return Reading(Form.EVENT, answer.place, answer.turns)
        return Reading(Form.REQUEST, answer.place, turns, answer.turns)
    # A failed request does not stand in for its history. A run that is marked as failed may be the very one that loops.
    is_a_run = is_whole or (turns and turns[-1].speaker == TOOL and not first(fields, *_ERRORS))
    if _has_failed(fields) and not is_a_run:
        return Reading()
    unread = any(isinstance(fields[key], dict | list) and meaning("columns", key) == "answer" for key in fields)
    if talk and (is_whole or not (answer or unread)):
        if turns[-1].speaker == USER and talk.turns[1:] and (others := _long_texts(fields, talk.place)):
            raise either([talk.place, *others])
        return Reading(talk.form, talk.place, talk.turns if talk.form is Form.EVENT else turns)
    if answer:
        return Reading(Form.REQUEST, answer.place, (), answer.turns)
    if unknown := _of_unknown_type(fields):
        return unknown
    if may_lack_answer(fields):
        return Reading()
    raise column_error(record.dotted_names(), "text", record.where)


def read_request(fields: dict[str, Any], talk: Found | None = None) -> tuple[list[Turn], Found | None]:
    """Return the turns that led up to the answer, and the conversation among them, unless `talk` is known to be it."""
    asked = list(_asked(fields, "", ("system",) if talk else ("system", "request", "conversation")))
    talk = talk or max((one for one in asked if one.form is Form.HISTORY), key=lambda one: len(one.turns), default=None)
    plain = [one.turns[0] for one in asked if one.form is Form.REQUEST]
    prompt = "\n".join(dict.fromkeys(turn.answer for turn in plain if turn.speaker == USER))
    turns = talk.turns if talk else [Turn(USER, prompt)] * bool(prompt)
    return [turn for turn in plain if turn.speaker == SYSTEM and turns] + turns, talk


def may_lack_answer(fields: dict[str, Any]) -> bool:
    """Whether this is a failed or blocked request, or an event of some other kind in a log of events."""
    return _has_failed(fields) or any(
        plain_key(key) in _WITHOUT_ANSWER
        or (isinstance(value, dict) and meaning("columns", key) and may_lack_answer(value))
        for key, value in fields.items()
    )


def _of_unknown_type(fields: dict[str, Any]) -> Reading | None:
    unknown = first(fields, "type", "event", "kind") and unknown_text(fields)
    return Reading(Form.EVENT, turns=[Turn(USER, unknown=unknown)]) if unknown else None


def _has_failed(fields: dict[str, Any]) -> bool:
    says_so = any(_FAILURE.fullmatch(str(fields[key]).lower()) for key in fields.keys() & {"status", "type", "event"})
    return says_so or bool(first(fields, *_ERRORS))


def _asked(node: dict[str, Any], outer: str, kinds: tuple[str, ...]) -> Iterator[Found]:
    if "type" in node and "role" not in node and speaker(node) == MODEL:  # a call, whose arguments are no request
        return
    for key, value in node.items():
        kind = "content" if key == "text" else meaning("columns", key)
        if not (value and (kind in kinds or (kind == "envelope" and isinstance(value, dict)))):
            continue
        place, value = f"{outer}.{key!s:.40}".lstrip("."), log_in_cell(key, value)
        if kind == "system":
            yield Found(place, [read_turn(value, SYSTEM)])
        elif is_conversation(value):
            yield Found(place, read_conversation(value), form=Form.HISTORY)
        elif isinstance(value, dict):
            yield from _asked(value, place, kinds if kind == "envelope" else (*kinds, "content", "envelope"))
        elif isinstance(value, list):
            yield from _asked({"prompt": value[0]} if value else {}, outer, kinds)
        elif isinstance(value, str):
            yield Found(place, [Turn(USER, well_formed(value))])


def _conversation(found: list[Found], *, must_choose: bool) -> Found | None:
    talks = [one for one in found if not one.is_answer]
    answered = [one for one in talks if any(turn.speaker == MODEL for turn in one.turns)]
    best = max(answered or talks, key=lambda one: (one.place == "messages", len(one.turns)), default=None)
    if best and must_choose and best.place != "messages":
        rivals = [one.place for one in answered if one.turns != best.turns[: len(one.turns)]]
        if rivals:
            raise either([best.place, *rivals])
    return best


def _yields_to(answer: Found, talk: Found) -> bool:
    """Whether a conversation that ends in the model's own turn is the better place to read."""
    if answer.rank is Rank.SURE or not answer.turns:
        return False
    text, turns = answer.turns[0].answer, talk.turns
    is_rendered = plain_key(answer.place) == "text" and turns[1:] and all(turn.answer.strip() in text for turn in turns)
    if answer.rank is Rank.LOOSE or is_rendered:  # as by a chat template, with the user's text in it
        return True
    if answer.doubtful and text.strip() != turns[-1].answer.strip():
        raise either([answer.place, talk.place])
    return False


def _refuse_pieces(answer: Found) -> None:
    count, place = len(answer.turns), answer.place.removesuffix("[]")
    are_many = count >= _MANY_PIECES and place != answer.place
    if are_many and sum(len(turn.answer) for turn in answer.turns) < _PIECE_CHARACTERS * count:
        raise UnreadableError(
            f'has many short texts in "{place}". If they are the pieces of one, give '
            f"""--column "join('', {place})". If each is a response, give --column "{place}"."""
        )


def _long_texts(fields: dict[str, Any], but: str) -> list[str]:
    """Beside a conversation that waits for an answer, a long text under any name may be that answer."""
    return [
        key[:40]
        for key, value in fields.items()
        if isinstance(value, str)
        and len(well_formed(value).encode()) >= _LONG_TEXT
        and meaning("columns", key) in (None, "content")
        and not (key == but or _NO_ANSWERS.search(plain_key(key)) or _ID.fullmatch(value))
    ]
