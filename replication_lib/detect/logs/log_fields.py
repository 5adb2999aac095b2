"""What the name of a field in a log says about its value."""

import ast
import json
import re
import warnings
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from ...errors import InputError
from ...text.columns import Columns
from ...text.json_records import have_a_column
from .turns import is_conversation, plain_key


class Meaning(Enum):
    OUTPUT = auto()
    MAYBE_OUTPUT = auto()  # or the right answer, which an evaluation keeps beside the model's
    CHOICES = auto()
    CONTENT = auto()  # of a message, whoever wrote it
    WRAPPER = auto()
    CONVERSATION = auto()
    REQUEST = auto()
    OTHER = auto()


_OUTPUTS = ("response", "output", "completion", "generation", "generated_text", "output_text", "reply", "resps")
_NAMES = {
    Meaning.OUTPUT: (*_OUTPUTS, "text", "responses", "outputs", "completions", "generations"),
    Meaning.CHOICES: ("choices", "candidates"),
    Meaning.CONTENT: ("content", "parts", "message"),
    Meaning.WRAPPER: ("result", "results", "body", "data", "payload"),
    Meaning.CONVERSATION: ("messages", "conversation", "conversations", "contents", "history"),
    Meaning.REQUEST: ("request", "params", "arguments", "doc", "inputs", "instructions", "user", "human"),
}
_MEANINGS = {name: meaning for meaning, names in _NAMES.items() for name in names}
_MAYBE_OUTPUT = re.compile(
    r"(?!(expected|reference|gold|target|correct|true|ground|ideal|human|user|tool|has|is|num|max)[ _-])"
    r"([\w .-]{0,40}[ _-])?(response|output|completion|generation|answer|reply|prediction|assistant)"
    r"([ _-](text|content|message|body|[a-d]|\d))?",
    re.IGNORECASE,
)
_REQUEST = re.compile(r"(?!system)(\w*_)?(prompt|input|question|instruction|query|request)(_text|_body)?|user_message")
_LOG_IN_A_CELL = re.compile(
    r"""\s*[\[{].{0,2000}?["'](role|from|choices|candidates|message|finish_reason)["']\s*:""", re.S
)

# By these a reader knows a header, and tells a record from a wrapper around many.
OUTPUT_COLUMNS: Columns = (
    *("choices", "response.choices", "response.body.choices", "messages", "candidates", *_OUTPUTS),
    *("role", "message.role", "message.content", _MAYBE_OUTPUT, "text"),
)


@lru_cache(maxsize=4096)
def meaning_of(key: str) -> Meaning:
    """
    >>> [meaning_of(key).name for key in ("Response", "llm_answer", "expected_output", "user_prompt")]
    ['OUTPUT', 'MAYBE_OUTPUT', 'OTHER', 'REQUEST']
    """
    name = plain_key(key)
    if name in _MEANINGS:
        return _MEANINGS[name]
    if _MAYBE_OUTPUT.fullmatch(name):
        return Meaning.MAYBE_OUTPUT
    return Meaning.REQUEST if _REQUEST.fullmatch(name) else Meaning.OTHER


def are_records(key: str, rows: list[Any], columns: Columns, name: str | None) -> bool:
    """Whether this list in a JSON file holds the log's records, and is not one record's turns or choices."""
    if meaning_of(key) not in (Meaning.OTHER, Meaning.WRAPPER) or is_conversation(rows):
        return False
    has_known_field = any(meaning_of(inner) is not Meaning.OTHER for inner in rows[0])
    return have_a_column(key, rows, columns, name) or (name is None and has_known_field)


def unflattened(fields: dict[str, Any]) -> dict[str, Any]:
    """Undo `pandas.json_normalize`.

    >>> unflattened({"message.role": "user", "id": 1})
    {'message': {'role': 'user'}, 'id': 1}
    """
    nested: dict[str, Any] = {}
    for key, value in fields.items():
        outer, _, inner = key.partition(".")
        if inner and not fields.get(outer) and meaning_of(outer) is not Meaning.OTHER:
            nested[outer] = (nested.get(outer) or {}) | {inner: value}
        else:
            nested.setdefault(key, value)
    return nested


def parsed_cell(cell: str) -> Any:
    """A spreadsheet holds an object as JSON or, from pandas, as Python. Any other text is returned as it is."""
    if cell.lstrip().startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                with warnings.catch_warnings(action="ignore"):
                    value = parse(cell.strip())
                return value if isinstance(value, list | dict) else cell
    return cell


def log_in_cell(key: str, cell: str, where: str) -> Any:
    """Parse a cell that holds a conversation or a server's response."""
    name = plain_key(key)
    must = name in ("messages", "choices") and cell.lstrip().startswith("[")
    if not must and (name == "text" or not _LOG_IN_A_CELL.match(cell)):
        return cell
    value = parsed_cell(cell)
    if must and value is cell and "{" in cell:
        raise InputError(f'{where} has a conversation in "{key}" that is cut off or damaged. Export as JSONL.')
    return value
