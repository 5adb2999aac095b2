"""Read the field that the user has named: by its name or, failing that, as a JMESPath expression."""

import re
from contextlib import suppress
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from ...errors import InputError, first_line
from ...text.columns import Columns, column_error
from ...text.records import Record
from .answers import best_answer, in_answer
from .columns import may_lack_answer, read_request
from .messages import finish_reason, read_turn, speaker
from .names import UnreadableError, meaning, parsed_cell, plain_key
from .turns import MODEL, Form, Reading, Turn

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
            return Reading()
        key = self.column.rpartition(".")[2]
        owners: _Owners = {}
        _note_owners(fields, None, None, owners, deep=self.column not in fields)
        if isinstance(value, list) and not is_named:  # an expression may gather the turns of several speakers
            value = [item for item in value if not item or owners.get(id(item), (None,))[0] in (None, MODEL)]
        who, finish = owners.get(id(value), (None, None)) if value else (None, None)
        if who not in (None, MODEL):
            return Reading(Form.EVENT if is_named else Form.HISTORY, turns=[read_turn(value, str(who))])
        found = in_answer(key, value, self.column)
        answer = best_answer(found)
        if found and not answer:
            return Reading(found[0].form, self.column, found[0].turns)
        if not answer and value != [] and not may_lack_answer(fields):
            raise UnreadableError(f'has no text in "{self.column}". Choose another column with --column.')
        turns = answer.turns if answer else []
        if isinstance(value, list) and len(value) == len(turns):
            finishes = [owners.get(id(item), (None, finish))[1] for item in value]
        else:
            finishes = [finish] * len(turns)
        turns = [
            turn._replace(finish_reason=turn.finish_reason or end) for turn, end in zip(turns, finishes, strict=True)
        ]
        if meaning("fields", key) == "reasoning":
            turns = [Turn(reasoning=turn.answer + turn.reasoning, finish_reason=turn.finish_reason) for turn in turns]
        request = self._request(fields)
        if answer and len(turns) == 1 and not request and (who or answer.form is Form.EVENT):
            return Reading(Form.EVENT, self.column, turns)
        return Reading(Form.REQUEST, self.column, request, turns)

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

    def _request(self, fields: dict[str, Any]) -> list[Turn]:
        own = {plain_key(self._root), plain_key(self.column)}
        with suppress(UnreadableError):  # a damaged request does not keep its answer from being read
            return read_request({key: value for key, value in fields.items() if plain_key(key) not in own})[0]
        return []


def _note_owners(node: Any, who: str | None, finish: str | None, owners: _Owners, *, deep: bool) -> None:
    if isinstance(node, dict):
        own, finish = speaker(node), finish_reason(node) or finish
        for key, value in node.items():
            owner = own if own and meaning("fields", key) == "answer" else who
            owners[id(value)] = (owner, finish)
            if deep:
                _note_owners(value, owner, finish, owners, deep=True)
    elif isinstance(node, list) and node and isinstance(node[0], dict | list):
        for item in node:
            _note_owners(item, who, finish, owners, deep=True)
