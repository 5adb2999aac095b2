"""Read the field that the user has named: by its name or, failing that, as a JMESPath expression."""

import re
from contextlib import suppress
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from ...errors import InputError, first_line
from ...text.columns import Columns, column_error
from ...text.records import Record
from .chat_logs import Reading, may_lack_answer
from .log_fields import Meaning, meaning_of, parsed_cell
from .log_walk import Walk
from .turns import CONTENT_KEYS, MODEL, REASONING_KEYS, Turn, finish_reason, plain_key, read_turn, speaker

_NAME = re.compile(r'"([^"]+)"|([A-Za-z_]\w*)\b(?!\()')
_Owners = dict[int, tuple[str | None, str | None]]  # by a value's id: who wrote it, and why it ended


class NamedField:
    def __init__(self, column: str) -> None:
        self.column = column
        self._is_path = bool(re.search(r"[\[(|*]", column))
        self._expression, self._fault = None, ""
        try:
            self._expression = jmespath.compile(column)
        except (JMESPathError, RecursionError) as error:
            self._fault = first_line(error).rstrip(":")
        first = _NAME.search(column) if self._expression else None
        self._root = (first[1] or first[2]) if first else column
        self.columns: Columns = tuple(dict.fromkeys([self._root, column]))

    def read(self, record: Record, fields: dict[str, Any]) -> Reading:
        is_named = record.has(self.column)
        value = record.value(self.column) if is_named else self._search(record, fields)
        if value is None and not is_named:
            if not (may_lack_answer(fields) or (self._is_path and self._root in fields)):
                raise self.missing(record)
            return Reading("", [], [])
        walk = Walk(record.where, by_hand=True)
        key = self.column.rpartition(".")[2]
        owners: _Owners = {}
        _note_owners(fields, None, None, owners, deep=self.column not in fields)
        if isinstance(value, list) and not is_named:  # an expression may gather the turns of several speakers
            value = [item for item in value if not item or owners.get(id(item), (None,))[0] in (None, MODEL)]
        who, finish = owners.get(id(value), (None, None)) if value else (None, None)
        if who not in (None, MODEL):
            return Reading("", [], [read_turn(value, str(who))], is_transcript=True, is_message=is_named)
        found = walk.output(key, value, self.column)
        if not found and walk.conversations:
            history = walk.conversation(must_choose=True)[1]
            return Reading(self.column, [], history, is_transcript=True, is_message=walk.is_message)
        if not found and value != [] and not may_lack_answer(fields):
            raise InputError(f'{record.where} has no text in "{self.column}". Choose another column with --column.')
        turns = found.turns if found else []
        if isinstance(value, list) and len(value) == len(turns):
            finishes = [owners.get(id(item), (None, finish))[1] for item in value]
        else:
            finishes = [finish] * len(turns)
        turns = [
            turn._replace(finish_reason=turn.finish_reason or end) for turn, end in zip(turns, finishes, strict=True)
        ]
        if plain_key(key) in REASONING_KEYS:
            turns = [Turn(reasoning=turn.answer + turn.reasoning, finish_reason=turn.finish_reason) for turn in turns]
        history = self._request(record, fields)
        return Reading(self.column, turns, history, is_message=(walk.is_message or bool(who)) and not history)

    def missing(self, record: Record) -> InputError:
        error = column_error(record.dotted_names(), self.column, record.where)
        if self._is_path and self._fault:
            return InputError(f"{error} Nor is it JMESPath ({self._fault}).")
        return error

    def _search(self, record: Record, fields: dict[str, Any]) -> Any:
        if not self._expression:
            return None
        if isinstance(fields.get(self._root), str):
            fields[self._root] = parsed_cell(fields[self._root])
        try:
            return self._expression.search(fields)
        except (JMESPathError, TypeError, ValueError) as error:
            if may_lack_answer(fields) and not fields.get(self._root):
                return None
            raise InputError(
                f'"{self.column}" cannot be applied to {record.where} ({first_line(error)}). Correct --column.'
            ) from error

    def _request(self, record: Record, fields: dict[str, Any]) -> list[Turn]:
        walk, own = Walk(record.where), {plain_key(self._root), plain_key(self.column)}
        for key, value in fields.items():
            if meaning_of(key) in (Meaning.REQUEST, Meaning.CONVERSATION) and plain_key(key) not in own:
                with suppress(InputError):  # a damaged request does not keep its answer from being read
                    walk.note_request(key, value, key)
        return walk.request(walk.conversation(must_choose=False)[1])


def _note_owners(node: Any, who: str | None, finish: str | None, owners: _Owners, *, deep: bool) -> None:
    if isinstance(node, dict):
        own, finish = speaker(node), finish_reason(node) or finish
        for key, value in node.items():
            owner = own if own and plain_key(key) in CONTENT_KEYS else who
            owners[id(value)] = (owner, finish)
            if deep:
                _note_owners(value, owner, finish, owners, deep=True)
    elif isinstance(node, list) and node and isinstance(node[0], dict | list):
        for item in node:
            _note_owners(item, who, finish, owners, deep=True)
