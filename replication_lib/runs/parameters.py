"""Tell a notebook's own parameters from ours, and both from misspellings."""

import ast
from collections.abc import Collection, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..errors import InputError, unknown_name
from ..progress import in_jupyter
from .fields import items
from .settings import Settings

MARK = "# Parameters"  # opens our parameter cells, and the one that papermill injects
SESSION = "__session__"  # Jupyter gives a kernel its notebook's path under this name, and so does our command


def notebook_parameters(namespace: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Return the `known` parameters in a notebook's `globals()`, and refuse a misspelt one."""
    own_parameters(namespace, known)
    return {name: namespace.get(name) for name in known}


def own_parameters(namespace: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Return the notebook's other parameters. One that was given as text takes the type of its default."""
    declared, injected = parameter_cells(namespace)
    for name in injected.keys() - declared.keys() - {*known, SESSION}:
        raise unknown_name("parameter", name, [*known, *declared])
    own = {name: namespace[name] for name in declared if name not in (*known, SESSION) and name in namespace}
    for name, value in own.items():
        refuse_misspelling(name, value, known)
    return {name: _as_type_of(declared[name], name, value) if injected else value for name, value in own.items()}


def parameter_cells(namespace: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what a notebook's own parameter cell assigned, and what papermill's did."""
    history = list(namespace.get("In", []))
    marked = [place for place, source in enumerate(history) if source.startswith(MARK)]
    if not marked:
        return {}, {}
    latest, before = assigned(history[marked[-1]]), assigned(history[marked[-1] - 1]) if marked[-1] else {}
    # papermill puts its cell right after the notebook's own, and only warns of a name that is not in that.
    injected = before and history[marked[-1]].startswith(f"{MARK}\n") and not in_jupyter()
    return (before, latest) if injected else (latest, {})


def refuse_misspelling(name: str, value: Any, known: Collection[str]) -> None:
    """A name is taken for a slip if it is very like one of ours, and its value would suit that one."""
    for near in get_close_matches(name.lower(), known, cutoff=0.8):
        if name.startswith("my_") or not _suits(near, value):
            continue
        raise InputError(
            f'There is no parameter "{name}". Did you mean "{near}"? If it is one of your own, call it my_{name}.'
        )


def assigned(source: str) -> dict[str, Any]:
    """Return the names that a cell assigns, each with its value if that is written out, or else None."""
    found: dict[str, Any] = {}
    with suppress(SyntaxError):
        for statement in ast.parse(source).body:
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
                for name in (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)):
                    found[name.id] = None
                    with suppress(ValueError):
                        found[name.id] = ast.literal_eval(statement.value) if name in targets else None
    return found


def _suits(name: str, value: Any) -> bool:
    if name not in Settings.model_fields or value is None:
        return True
    try:
        Settings(**{name: value})
    except ValidationError:
        return False
    return True


def _as_type_of(default: Any, name: str, value: Any) -> Any:
    """`papermill -p` and `--set` deliver lists, `false` and `1e-3` as text."""
    if not isinstance(value, str) or not isinstance(default, bool | int | float | list | tuple):
        return value
    try:
        if isinstance(default, list | tuple):
            return type(default)(_as_type_of(default[0] if default else "", name, item) for item in items(value))
        return TypeAdapter(int | float if type(default) is int else type(default)).validate_python(value)
    except ValueError:
        raise InputError(f"{name} cannot be {value!r}: it should be like its default, {default!r}.") from None
