"""Look up a role, a type or the name of a field in layouts.toml."""

import ast
import json
import re
import tomllib
import warnings
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

TABLE = tomllib.loads(Path(__file__).with_name("layouts.toml").read_text(encoding="utf-8"))
_LOG_IN_A_CELL = re.compile(r"""\s*[\[{].*?["'](role|from|choices|candidates|message|finish_reason)["']\s*:""", re.S)


class UnreadableError(Exception):
    """What is wrong with a record, in words that follow its place: "has two answers"."""


@lru_cache(maxsize=4096)
def plain_key(key: str) -> str:
    """
    >>> plain_key("functionCall"), plain_key(" Model Response")
    ('function_call', 'model_response')
    """
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s-]+", "_", str(key)[:200].strip()).lower()


@lru_cache(maxsize=4096)
def meaning(table: str, name: str) -> str | None:
    """
    >>> [meaning("columns", key) for key in ("Response", "llm_answer", "expected_output", "user_prompt")]
    ['answer', 'maybe_answer', None, 'request']
    """
    return next((kind for kind, names in TABLE[table].items() if re.fullmatch(names, plain_key(name))), None)


def first(node: dict[str, Any], *keys: str) -> Any:
    return next(filter(None, map(node.get, keys)), "")


def unflattened(fields: dict[str, Any]) -> dict[str, Any]:
    """Undo `pandas.json_normalize`.

    >>> unflattened({"message.role": "user", "id": 1})
    {'message': {'role': 'user'}, 'id': 1}
    """
    nested: dict[str, Any] = {}
    for key, value in fields.items():
        outer, _, inner = str(key).partition(".")
        if inner and not fields.get(outer) and meaning("columns", outer):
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


def log_in_cell(key: str, cell: Any) -> Any:
    """Parse a cell that holds a conversation or a server's response."""
    if not isinstance(cell, str):
        return cell
    must = plain_key(key) in ("messages", "choices") and cell.lstrip().startswith("[")
    if not must and (plain_key(key) == "text" or not _LOG_IN_A_CELL.match(cell)):
        return cell
    value = parsed_cell(cell)
    if must and value is cell and "{" in cell:
        raise UnreadableError(f'has a conversation in "{key}" that is cut off or damaged. Export as JSONL.')
    return value
