"""One walk over a record, which knows no vendor: it goes by roles and by the names of fields."""

import re
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from ...errors import InputError
from ...text.records import stream_error, well_formed
from .log_fields import Meaning, log_in_cell, meaning_of, unflattened
from .streams import refuse_piece
from .turns import (
    CALL_KEYS,
    CONTENT_KEYS,
    MODEL,
    REASONING_KEYS,
    USER,
    Turn,
    finish_reason,
    is_conversation,
    is_part,
    plain_key,
    read_conversation,
    read_turn,
    speaker,
    tool_speaker,
)

_OUTPUTS = (Meaning.OUTPUT, Meaning.MAYBE_OUTPUT)
_MANY_PIECES, _PIECE_CHARACTERS = 16, 12
_NUMBER = re.compile(r"-?[\d.]{1,20}")


class Rank(IntEnum):
    EMPTY = 0
    LOOSE = 1  # "content" or "result", with nothing to say whose
    NAMED = 2
    SURE = 3  # it has the model's role, or a finish reason


class Found(NamedTuple):
    place: str
    turns: list[Turn]
    rank: Rank
    doubtful: bool = False  # by its name, it may be someone else's


@dataclass
class Walk:
    """Looks through one record for responses, and notes the requests that it passes."""

    where: str
    by_hand: bool = False  # the user has named the field
    conversations: dict[str, list[Turn]] = field(default_factory=dict)
    prompts: list[str] = field(default_factory=list)
    is_message: bool = False
    met_output: bool = False
    answered_with_nothing: bool = False

    def search(self, node: dict[str, Any], place: str, *, inside: bool) -> Found | None:
        """Return the response in an object, which may itself lie `inside` a field that is named as output."""
        refuse_piece(node, self.where)
        if inside and str(node.get("status_code")).startswith(("4", "5")):
            return None
        node = unflattened(node) if any("." in str(key) for key in node) else node
        found: list[Found | None] = []
        who = speaker(node)
        own = _keys_of_the_message(node) if who else set()
        if who and own:
            self.is_message |= "[]" not in place
            turn, at = read_turn(node, who), place or min(own - {"type"} or own)
            if who == MODEL:
                found.append(Found(at, [turn], Rank.SURE))
            else:
                self.conversations[at] = [turn]
        for key, value in node.items():
            if key not in own:
                found.append(self._field(node, key, value, f"{place}.{key!s:.40}".lstrip("."), inside))
        best = self._best([one for one in found if one])
        if best and (finish := finish_reason(node)):
            turns = [turn._replace(finish_reason=turn.finish_reason or finish) for turn in best.turns]
            return best._replace(turns=turns, rank=Rank.SURE if place else best.rank)
        return best

    def _field(self, node: dict[str, Any], key: str, value: Any, place: str, inside: bool) -> Found | None:
        meaning = meaning_of(key)
        if meaning is Meaning.REQUEST or (meaning is Meaning.CONVERSATION and not inside):
            self.note_request(key, value, place)
        elif meaning in _OUTPUTS or meaning in (Meaning.CHOICES, Meaning.CONVERSATION):
            found = self.output(key, value, place)
            if found and isinstance(value, str | None) and found.rank < Rank.SURE:
                if meaning is Meaning.MAYBE_OUTPUT and _NUMBER.fullmatch(value or ""):
                    return found._replace(rank=Rank.LOOSE)  # a measurement, or the right answer
                found = _with_what_lies_beside(found, node)
            return found and found._replace(doubtful=meaning is Meaning.MAYBE_OUTPUT and found.rank < Rank.SURE)
        elif meaning is Meaning.CONTENT and not isinstance(value, dict):
            # With a role or a type that we do not know, it may be anyone's.
            if inside or (value and plain_key(key) != "message" and not {"role", "type"} & node.keys()):
                return Found(place, [read_turn(node)], Rank.NAMED if inside else Rank.LOOSE)
        elif meaning in (Meaning.CONTENT, Meaning.WRAPPER):
            if isinstance(value, dict):
                found = self.search(value, place, inside=inside or meaning is Meaning.CONTENT)
                is_choice = inside and meaning is Meaning.CONTENT
                return found._replace(rank=Rank.SURE) if found and is_choice else found
            if value and plain_key(key).startswith("result") and (found := self.output(key, value, place)):
                return found if found.rank is Rank.SURE else found._replace(rank=Rank.LOOSE)
        elif isinstance(value, list) and is_conversation(value):
            self.conversations[place] = read_conversation(value)
        elif isinstance(value, dict) and plain_key(key) not in ("error", "logprobs", "usage"):
            found = self._aside(value, place)
            return found._replace(doubtful=True) if found and found.rank is Rank.SURE else None
        return None

    def _aside(self, node: dict[str, Any], place: str) -> Found | None:
        """Under a name that we do not know, only an unmistakable response or conversation counts."""
        walk = Walk(self.where, by_hand=True)
        try:
            found = walk.search(node, place, inside=False)
        except InputError:
            return None
        self.conversations |= walk.conversations
        return found

    def output(self, key: str, value: Any, place: str) -> Found | None:
        """Read a value that is named as the model's."""
        is_choices = meaning_of(key) is Meaning.CHOICES and not self.by_hand
        if isinstance(value, str) and (parsed := log_in_cell(key, value, self.where)) is not value:
            known = len(self.conversations)
            found = self.output(key, parsed, place)
            # Otherwise it is JSON that the model wrote.
            if is_choices or (found and found.rank is Rank.SURE) or len(self.conversations) > known:
                return found
        if is_choices and not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
            return None  # those of a multiple-choice question
        if isinstance(value, str) or value is None or (isinstance(value, float) and value != value):
            text = well_formed(value) if isinstance(value, str) else ""
            return Found(place, [Turn(answer=text)], Rank.NAMED if text else Rank.EMPTY)
        self.met_output |= isinstance(value, dict | list)
        if isinstance(value, dict):
            return self.search(value, place, inside=True)
        if not isinstance(value, list):
            return None
        found = self._items(key, value, place)
        self.answered_with_nothing |= is_choices and not found
        return found

    def _items(self, key: str, items: list[Any], place: str) -> Found | None:
        if any(isinstance(item, dict) and speaker(item) not in (MODEL, None) for item in items):
            self.conversations[place] = read_conversation(items)
            return None
        if any(map(is_part, items)) or plain_key(key) == "parts":
            return Found(place, [read_turn(items)], Rank.SURE)
        if sum(isinstance(item, dict) and item.get("done") is False for item in items) > 1:
            raise stream_error(self.where)
        if not self.by_hand:
            self._refuse_other_lists(items, place)
        found = [one for item in items if (one := self.output("text", item, place + "[]"))]
        if not found:
            return None
        return Found(found[0].place, [turn for one in found for turn in one.turns], max(one.rank for one in found))

    def _refuse_other_lists(self, items: list[Any], place: str) -> None:
        if not items or not all(isinstance(item, str) for item in items):
            return
        if place.endswith("[][]"):
            raise InputError(f'{self.where} has scores in "{place}", and no text. Choose a field with --column.')
        if len(items) >= _MANY_PIECES and sum(map(len, items)) < _PIECE_CHARACTERS * len(items):
            raise InputError(
                f'{self.where} has many short texts in "{place}". If they are the pieces of one, give '
                f"""--column "join('', {place})". If each is a response, give --column "{place}"."""
            )

    def note_request(self, key: str, value: Any, place: str) -> None:
        value = log_in_cell(key, value, self.where) if isinstance(value, str) else value
        if isinstance(value, list) and is_conversation(value):
            self.conversations[place] = read_conversation(value)
        elif isinstance(value, list):
            self.note_request("prompt", value[0] if value else None, place)
        elif isinstance(value, dict):
            for name, inner in value.items():
                asks = meaning_of(name) in (Meaning.REQUEST, Meaning.CONVERSATION, Meaning.CONTENT, Meaning.WRAPPER)
                if asks or name in ("text", "gen_args_0", "arg_0"):
                    self.note_request(name, inner, f"{place}.{name}")
        elif isinstance(value, str) and value not in self.prompts and value:
            self.prompts.append(value)

    def request(self, history: list[Turn]) -> list[Turn]:
        return history or ([Turn(USER, well_formed("\n".join(self.prompts)))] if self.prompts else [])

    def conversation(self, *, must_choose: bool) -> tuple[str, list[Turn]]:
        if not self.conversations:
            return "", []
        talks = self.conversations
        answered = {place: turns for place, turns in talks.items() if any(turn.speaker == MODEL for turn in turns)}
        place = "messages" if "messages" in answered else max(answered or talks, key=lambda place: len(talks[place]))
        rivals = [other for other, turns in answered.items() if turns != talks[place][: len(turns)]]
        if rivals and must_choose and place != "messages":
            raise self.either([place, *rivals])
        return place, talks[place]

    def _best(self, found: list[Found]) -> Found | None:
        if len(found) < 2:
            return found[0] if found else None
        best = max(found, key=lambda one: (one.rank, not one.doubtful))
        rivals = [
            one
            for one in found
            if one.rank >= (Rank.NAMED if best.doubtful and best.rank is Rank.SURE else best.rank)
            and not _answers(one) <= _answers(best)
        ]
        if rivals:
            raise self.either([one.place for one in found if one is best or one in rivals])
        return best

    def either(self, places: list[str]) -> InputError:
        choices = " or ".join(f'"{place}"' for place in places[:8])
        return InputError(f"{self.where} could have the model's answer in {choices}. Choose one with --column.")


def _keys_of_the_message(node: dict[str, Any]) -> set[str]:
    return set(node) if tool_speaker(node) else {key for key in node if plain_key(key) in CONTENT_KEYS | CALL_KEYS}


def _answers(found: Found) -> set[str]:
    return {turn.answer.strip() for turn in found.turns}


def _with_what_lies_beside(found: Found, node: dict[str, Any]) -> Found:
    """A plain answer has its reasoning and its calls in neighbouring fields."""
    beside = {
        key: value
        for key, value in node.items()
        if (plain_key(key) in REASONING_KEYS and isinstance(value, str))
        or (plain_key(key) in CALL_KEYS and isinstance(value, list | dict))
    }
    if not beside or (turn := read_turn(beside)).is_empty:
        return found
    turns = [turn._replace(answer=found.turns[0].answer)]
    return found._replace(turns=turns, rank=max(found.rank, Rank.LOOSE))
