"""Find answers and conversations in columns, and in the envelopes that servers put around them."""

import re
from contextlib import suppress
from enum import IntEnum
from itertools import zip_longest
from typing import Any, NamedTuple

from ...text.records import STREAM_PIECE, well_formed
from .messages import finish_reason, is_conversation, is_part, message_keys, read_conversation, read_message, read_turn
from .names import UnreadableError, log_in_cell, meaning, plain_key, unflattened
from .streams import refuse_piece
from .turns import MODEL, Form, Turn

_BESIDE: dict[str | None, tuple[type, ...]] = {"reasoning": (str, list), "call": (list, dict)}
_NUMBER = re.compile(r"-?[\d.]{1,20}")


class Rank(IntEnum):
    EMPTY = 0
    LOOSE = 1  # "content" or "result", with nothing to say whose
    NAMED = 2
    SURE = 3  # it has a role, or a finish reason


class Found(NamedTuple):
    place: str
    turns: list[Turn]
    rank: Rank = Rank.SURE
    form: Form = Form.REQUEST
    doubtful: bool = False  # by its name, it may be someone else's

    @property
    def is_answer(self) -> bool:
        return self.form is Form.REQUEST or (self.form is Form.EVENT and self.turns[0].speaker == MODEL)


def in_object(node: dict[str, Any], place: str = "", *, inside: bool = False) -> list[Found]:
    """Return what each column holds. The object may lie `inside` a column that is named as the answer."""
    refuse_piece(node)
    if inside and str(node.get("status_code")).startswith(("4", "5")):
        return []
    node = unflattened(node)
    own = message_keys(node)
    found = [Found(place or min(own - {"type"} or own), [read_message(node)], form=Form.EVENT)] if own else []
    for key, value in node.items():
        is_labelled_content = not inside and meaning("columns", key) == "content" and "type" in node
        if key not in own and not (is_labelled_content and not isinstance(value, dict)):
            columns = _in_column(key, value, f"{place}.{key!s:.40}".lstrip("."), inside)
            found += [_with_what_lies_beside(one, node, place) if one.is_answer else one for one in columns]
    return found


def in_answer(key: str, value: Any, place: str) -> list[Found]:
    """Read a value that is named as the model's."""
    if (parsed := log_in_cell(key, value)) is not value:
        found = in_answer(key, parsed, place)
        if any(one.rank is Rank.SURE and not all(turn.unknown for turn in one.turns) for one in found):
            return found  # otherwise it is JSON that the model wrote
    if isinstance(value, str | None) or value != value:
        text = well_formed(value) if isinstance(value, str) else ""
        return [Found(place, [Turn(answer=text)], Rank.NAMED if text else Rank.EMPTY)]
    if isinstance(value, dict):
        return in_object(value, place, inside=True) if value else [Found(place, [], Rank.EMPTY)]
    if not isinstance(value, list):
        return []
    if is_conversation(value) and any(turn.speaker != MODEL for turn in read_conversation(value)):
        return [Found(place, read_conversation(value), form=Form.HISTORY)]
    if any(map(is_part, value)) or plain_key(key) == "parts":
        return [Found(place, [read_turn(value)])]
    if sum(isinstance(item, dict) and item.get("done") is False for item in value) > 1:
        raise UnreadableError(STREAM_PIECE)
    found = [one for item in value if (one := best_answer(in_answer("text", item, place + "[]")))]
    turns = [turn for one in found for turn in one.turns]
    return [Found(found[0].place, turns, max(one.rank for one in found))] if found else []


def best_answer(found: list[Found]) -> Found | None:
    answers = [one for one in found if one.is_answer]
    if len(answers) < 2:
        return answers[0] if answers else None
    best = max(answers, key=lambda one: (one.rank, bool(one.turns), not one.doubtful))
    least = min(best.rank, Rank.NAMED) if best.doubtful else best.rank
    texts = {"", *(turn.answer.strip() for turn in best.turns)}
    rivals = [one for one in answers if one.rank >= least and any(t.answer.strip() not in texts for t in one.turns)]
    if rivals:
        raise either([one.place for one in answers if one is best or one in rivals])
    return best


def either(places: list[str]) -> UnreadableError:
    choices = " or ".join(f'"{place}"' for place in places[:8])
    return UnreadableError(f"could have the model's answer in {choices}. Choose one with --column.")


def _in_column(key: str, value: Any, place: str, inside: bool) -> list[Found]:
    kind = meaning("columns", key)
    if kind == "answer" or (inside and kind in ("content", "conversation")):
        return in_answer(key, value, place)
    if kind == "maybe_answer":
        if isinstance(value, str) and _NUMBER.fullmatch(value):  # a measurement, or the right answer
            return [Found(place, [Turn(answer=value)], Rank.LOOSE)]
        return [one._replace(doubtful=one.rank < Rank.SURE) for one in in_answer(key, value, place)]
    if kind in ("request", "system"):
        return []
    if kind == "choices":
        return _in_choices(log_in_cell(key, value), place)
    if is_conversation(turns := log_in_cell(key, value) if kind == "conversation" else value):
        return [Found(place, read_conversation(turns), form=Form.HISTORY)]
    if isinstance(value, dict) and kind:
        return in_object(value, place, inside=inside or kind == "content")
    if value and plain_key(key) in ("content", "parts", "result", "results"):
        return [one if one.rank is Rank.SURE else one._replace(rank=Rank.LOOSE) for one in in_answer(key, value, place)]
    if isinstance(value, dict) and plain_key(key) not in ("error", "logprobs", "usage"):
        with suppress(UnreadableError):  # under a name that we do not know, only what is unmistakable counts
            return [one._replace(doubtful=True) for one in in_object(value, place) if one.rank is Rank.SURE]
    return []


def _in_choices(choices: Any, place: str) -> list[Found]:
    if choices == []:
        return [Found(place, [], Rank.NAMED)]
    is_a_servers = isinstance(choices, list) and all(isinstance(choice, dict) for choice in choices)
    if not is_a_servers:  # but those of a multiple-choice question
        return []
    stopped = [Found(place, [Turn()])] if any(map(finish_reason, choices)) else []
    return in_answer("choices", choices, place) or stopped


def _with_what_lies_beside(found: Found, node: dict[str, Any], place: str) -> Found:
    """An answer may have its finish reason, reasoning and calls in the columns beside it."""
    turns, rank = found.turns, found.rank
    beside = {
        key: value
        for key, value in node.items()
        if isinstance(value, _BESIDE.get(meaning("fields", key), ())) and value
    }
    if beside and rank < Rank.SURE:
        # Beside several answers, a list has an item for each.
        columns = [value if turns[1:] and isinstance(value, list) else [value] for value in beside.values()]
        others = [read_turn(dict(zip(beside, row, strict=True))) for row in zip_longest(*columns)]
        turns = [other._replace(answer=turn.answer) for turn, other in zip_longest(turns, others, fillvalue=Turn())]
        rank = max(rank, Rank.LOOSE) if any(turn.reasoning or turn.calls for turn in turns) else rank
    if finish := finish_reason(node):
        turns = [turn._replace(finish_reason=turn.finish_reason or finish) for turn in turns]
        rank = Rank.SURE if place else rank
    return found if turns is found.turns else found._replace(turns=turns, rank=rank)
