"""Digest a user's function with all that it refers to, so that an edit anywhere in it gives its shards new names."""

import ast
import dis
import hashlib
import inspect
import linecache
import re
import site
import sys
import sysconfig
import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import pairwise, takewhile
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from ..errors import InputError, first_line
from ..models.model import Model

_PLAIN = (
    type(None),
    type(...),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    slice,
    PurePath,
    torch.dtype,
    torch.device,
)
_LIBRARY = Path(__file__).parents[1]
# Their versions would keep published shards from other machines. Our own results have a version of their own.
_UNVERSIONED = {_LIBRARY.name, "numpy", "pandas", "scipy", *sys.stdlib_module_names}
_REACHING_ANYTHING = {"eval", "exec", "globals"}
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
INSTALLED = [_LIBRARY, *map(Path, [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()])]


class Parts(NamedTuple):
    """Objects that count only by what is read of them, as a run does by `run.settings.cycles`."""

    paths: Mapping[int, tuple[str, ...]]  # each one's id, and the attributes that lead to it
    stand_in: Callable[[tuple[str, ...]], Any]  # what determines the value at the end of a path


_NO_PARTS = Parts({}, lambda path: None)


def fingerprint(value: Any, parts: Parts = _NO_PARTS) -> str:
    """Digest a value by its content."""
    digest, open_now = hashlib.sha256(), list[int]()

    def add(item: Any) -> None:
        if id(item) in parts.paths:
            item = parts.stand_in(parts.paths[id(item)])
        if isinstance(item, _PLAIN) or (type(item) is list and all(type(one) is int for one in item)):
            digest.update(f"{item!r},".encode(errors="backslashreplace"))
        elif id(item) in open_now:  # it refers to itself
            digest.update(b"^%d" % open_now.index(id(item)))
        else:
            open_now.append(id(item))
            digest.update(f"{type(item).__name__}(".encode())
            for piece in _of_function(item, parts) if isinstance(item, FunctionType) else _pieces(item):
                add(piece)
            digest.update(b")")
            open_now.pop()

    add(value)
    return digest.hexdigest()


def _pieces(item: Any) -> list[Any]:
    match item:
        case list() | tuple():
            return list(item)
        case set() | frozenset():
            return sorted(map(fingerprint, item))
        case dict():
            return [*item.items(), getattr(item, "default_factory", None)]
        case pd.DataFrame():
            return [item.columns.tolist(), item.attrs, _index(item), *(_values(column) for _, column in item.items())]
        case pd.Series():
            return [item.name, item.attrs, _index(item), _values(item)]
        case np.ndarray():
            return [item.shape, str(item.dtype), item.tolist() if item.dtype == object else _digest(item)]
        case torch.Tensor():
            return [item.dtype, tuple(item.shape), _digest(item.detach().cpu().reshape(-1).view(torch.uint8).numpy())]
        case Model():
            loaded = [item.revision, item.dtype, item.vocabulary.chat and item.vocabulary.rendered("…")]
            return [_unknowable()] if item.altered else loaded
        case CodeType():
            return _as_written(item) or _as_compiled(item)
        case re.Pattern():
            return [item.pattern, item.flags]
        case partial():
            return [item.func, item.args, item.keywords]
        case MethodType():
            return [item.__func__, item.__self__]
        case property():
            return [item.fget]
        case cached_property():
            return [item.func]
        case staticmethod() | classmethod():
            return [item.__func__]
        case ModuleType():  # as it is loaded: its file may have been edited since
            return [item.__name__, _release(item.__name__)] if _is_installed(item.__name__) else _members(item)
        case type() if not _is_installed(item.__module__):
            return [item.__bases__, *_members(item)]
        case type():
            return [_release(item.__module__), item.__qualname__]
        case BuiltinFunctionType():
            return [item.__qualname__, item.__self__]
    if hasattr(item, "cache_info") and hasattr(item, "__wrapped__"):  # under functools.cache
        return [item.__wrapped__]
    if inspect.isdatadescriptor(item):  # a field of a named tuple or a slot, whose name its class gives
        return []
    try:
        reduced = item.__reduce_ex__(4)
    except Exception as error:  # each object refuses in its own way
        raise InputError(
            f"A stage uses a {type(item).__name__}, whose changes cannot be seen ({first_line(error)}). "
            "Create it inside the stage's function."
        ) from error
    return [reduced] if isinstance(reduced, str) else [list(p) if isinstance(p, Iterator) else p for p in reduced]


def _index(table: pd.DataFrame | pd.Series) -> list[Any]:
    return [list(table.index.names), table.index.tolist()]


def _values(column: pd.Series) -> list[Any]:
    """The names of pandas' types differ between its versions, and their kinds do not."""
    order = [column.cat.ordered, *column.cat.categories] if isinstance(column.dtype, pd.CategoricalDtype) else None
    return [column.dtype.kind, order, column.tolist()]


def _as_written(code: CodeType) -> list[str]:
    """Return the source of a function from a notebook's cell. Unlike bytecode, it is the same in every Python."""
    entry: Any = linecache.cache.get(code.co_filename, ())
    if len(entry) != 4 or entry[1] is not None:  # a file may have been edited since it was loaded
        return []
    found = [
        node
        for node in ast.walk(ast.parse("".join(entry[2])))
        if isinstance(node, ast.FunctionDef | ast.Lambda) and node.lineno == code.co_firstlineno
    ]
    return [ast.unparse(found[0])] if len(found) == 1 else []


def _as_compiled(code: CodeType) -> list[Any]:
    """Leave out its file and lines, which change whenever a cell is run again."""
    signature = code.co_flags, code.co_argcount, code.co_kwonlyargcount, code.co_varnames
    return [sys.version_info[:2], signature, code.co_code, code.co_exceptiontable, code.co_consts, code.co_names]


def _of_function(function: FunctionType, parts: Parts) -> list[Any]:
    module, code = function.__globals__.get("__name__", ""), function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    enclosed = {name: cell.cell_contents for name, cell in cells if _is_filled(cell)}
    if module.partition(".")[0] == _LIBRARY.name:
        return [function.__qualname__, enclosed]
    if _is_installed(module):  # it may be a decorator around the user's own
        return [_release(module), function.__qualname__, *filter(inspect.isfunction, enclosed.values())]
    steps = [step for step in _steps(code) if step.opname != "EXTENDED_ARG"]
    names = {step.argval for step in steps if step.opname in _LOADS}
    if names & _REACHING_ANYTHING - function.__globals__.keys():
        return [_unknowable()]
    used = {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())} | enclosed
    for name, value in used.items():
        if id(value) in parts.paths:
            used[name] = [parts.stand_in(parts.paths[id(value)] + path) for path in _attributes_read(steps, name)]
    imported = [
        # The step before it loads what comes after `import`.
        __import__(step.argval, fromlist=before.argval if isinstance(before.argval, tuple) else ())
        for before, step in pairwise(steps)
        if step.opname == "IMPORT_NAME" and step.argval
    ]
    defaults = function.__defaults__, function.__kwdefaults__
    return [code, defaults, vars(function), used, quoted_globals(function), imported]


def _unknowable() -> str:
    """Where nothing can tell what a result depends on, it gets a new key each time."""
    return uuid.uuid4().hex


def _attributes_read(steps: list[dis.Instruction], name: str) -> list[tuple[str, ...]]:
    """Return the attributes that follow each use of a variable. A use of the whole has none."""
    paths = set()
    for place, step in enumerate(steps):
        if step.opname in _LOADS and step.argval == name:
            following = takewhile(lambda next_one: next_one.opname in ("LOAD_ATTR", "LOAD_METHOD"), steps[place + 1 :])
            paths.add(tuple(one.argval for one in following))
    return sorted(paths) or [()]


def quoted_globals(function: Any) -> dict[str, Any]:
    """Return the variables that a function names only inside a string, as pandas' `query` does with @."""
    if not inspect.isfunction(function):
        return {}
    texts = [step.argval for step in _steps(function.__code__) if isinstance(step.argval, str)]
    names = {name for text in texts for name in re.findall(r"@\s*(\w+)", text)}
    return {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _steps(inner)


def _is_filled(cell: Any) -> bool:
    return cell != type(cell)()


def _members(holder: Any) -> list[Any]:
    members = sorted(vars(holder).items())
    return [(name, value) for name, value in members if callable(value) or not name.startswith(("__", "_abc_"))]


def _is_installed(name: str) -> bool:
    """An installed module counts by its version. Any other is the user's own, and counts by what it holds."""
    package = name.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None)
    if package == "__main__" or not file:
        return package in sys.stdlib_module_names
    return any(map(Path(file).is_relative_to, INSTALLED)) or "site-packages" in Path(file).parts


def _release(name: str) -> str:
    package = name.partition(".")[0]
    release = str(getattr(sys.modules.get(package), "__version__", "")).partition("+")[0]  # whatever its build
    return package if package in _UNVERSIONED else f"{name} {release}"


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()
