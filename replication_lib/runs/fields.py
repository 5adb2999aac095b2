"""The kinds of value that a setting takes, as people type them."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, JsonValue, ValidationError

from ..decoding.remedies import contestants
from ..errors import InputError
from ..methods.synthetic.conditions import named_conditions


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    return value


def items(value: Any) -> list[Any]:
    """Take a list, one value, or a list as it is typed after a flag.

    >>> items("[0, 0.5]"), items("dry = 2; top_p"), items(range(2)), items(0.5)
    (['0', '0.5'], ['dry=2', 'top_p'], [0, 1], [0.5])
    """
    if isinstance(value, str):
        value = re.findall(r"""[^\s,;'"()\[\]]+""", re.sub(r"\s*([=/])\s*", r"\1", value))
    values = list(value) if hasattr(value, "__iter__") else [value]
    if not values:
        raise ValueError("it is empty, and needs at least one value")
    return values


def _options(value: Any) -> Any:
    """Take a dict, JSON, or names and values as they are typed after a flag.

    >>> _options("enable_thinking=False, effort = low"), _options('{"a": 1}')
    ({'enable_thinking': False, 'effort': 'low'}, {'a': 1})
    """
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("{"):
        return json.loads(value)
    entries = [entry.partition("=") for entry in items(value)]
    if not all(equals for _, equals, _ in entries):
        raise ValueError("write each option as name=value, such as enable_thinking=false")
    return {name: _typed(text) for name, _, text in entries}


def _typed(text: str) -> Any:
    try:
        return json.loads(text.lower())
    except ValueError:
        return text


def _probability(value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError("it should be from 0 to 1")
    return round(value, 12) + 0.0  # numpy's 0.30000000000000004 is 0.3, and -0.0 is 0


def _known_remedies(entries: list[str]) -> list[str]:
    contestants(entries)
    return entries


Whole = Annotated[int, BeforeValidator(_not_a_flag)]
_Item = TypeVar("_Item")
_Model = TypeVar("_Model", bound=BaseModel)
Grid = Annotated[list[_Item], BeforeValidator(items), AfterValidator(lambda values: sorted(set(values)))]
Options = Annotated[dict[str, JsonValue], BeforeValidator(_options)]
Probability = Annotated[float, BeforeValidator(_not_a_flag), AfterValidator(_probability)]
Remedies = Annotated[list[str], BeforeValidator(items), AfterValidator(_known_remedies)]
Conditions = Annotated[list[str], BeforeValidator(items), AfterValidator(named_conditions)]


def validated(kind: type[_Model], values: Mapping[str, Any]) -> _Model:
    try:
        return kind(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
            raise cause from None
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise InputError(f"{problem['loc'][0]} cannot be {problem['input']!r}: {reason}.") from None
