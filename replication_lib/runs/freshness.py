"""Refuse a cell that would put one run's name on another's numbers.

In Jupyter, cells can be run in any order, so a variable can outlive the parameters that it was made with. Each one
that comes from a run is tracked, and a cell may not use it together with a run that has since replaced that one.
"""

import ast
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from IPython import get_ipython
from IPython.core.error import InputRejected

from ..errors import InputError
from ..progress import say
from .notebook_files import is_shipped_cell
from .parameters import MARK
from .run import Run

_STATE = "_repetition_lab_origins"


class OutOfOrder(InputError, InputRejected):
    """IPython lets a cell be refused only by an InputRejected."""


@dataclass
class _Origin:
    values: dict[str, Any]  # the parameters, as they stood when the run was opened
    edits: int  # how many parameter cells had been run by then


@dataclass
class _Origins:
    namespace: Mapping[str, Any]
    latest: _Origin
    of: dict[str, _Origin] = field(default_factory=dict)  # for each variable that comes from a run
    opened: bool = True  # by the cell that is running
    warned: set[str] = field(default_factory=set)

    def check(self, cell: ast.Module) -> None:
        """Raise if the cell mixes runs, or is one of ours and would overwrite a parameter that the user added."""
        reads, writes = _names(cell)
        if (hidden := sorted(writes & self.latest.values.keys())) and is_shipped_cell(cell):
            raise OutOfOrder(
                f"This notebook uses `{hidden[0]}` for something else. Call your parameter my_{hidden[0]}."
            )
        opens = any(isinstance(node, ast.Name | ast.Attribute) and _is_open_run(node) for node in ast.walk(cell))
        uses_run = any(isinstance(self.namespace.get(name), Run) for name in reads)
        if opens or not (uses_run or any(self.of.get(name) is self.latest for name in reads)):  # such as its caption
            return
        if uses_run and (changed := _differences(self.latest.values, _values(self.namespace, [*self.latest.values]))):
            if _edits(self.namespace) > self.latest.edits:
                raise OutOfOrder(f"{_changed(changed)} since the run was opened. Run the cell with open_run again.")
            # A program may reuse a parameter's name for something else, so this is no error.
            if news := {name: ends for name, ends in changed.items() if name not in self.warned}:
                say(f"{_changed(news)}, but the run keeps the old value. To change it, run open_run again.")
                self.warned |= {*news}
        for name in sorted(reads):
            if changed := self._outdated(self.of.get(name)):
                raise OutOfOrder(
                    f"`{name}` comes from an earlier run: {_changed(changed)} since. Run the cells above again."
                )

    def record(self, cell: ast.Module, succeeded: bool) -> None:
        """Pass the oldest origin of what the cell read to all that it assigned."""
        reads, writes = _names(cell)
        origins = [self.of[name] for name in reads if name in self.of] + [self.latest] * self.opened
        oldest = min(origins, key=lambda origin: origin.edits, default=None)
        for name in writes:
            origin = self.latest if self.opened and isinstance(self.namespace.get(name), Run) else oldest
            if origin and (succeeded or name not in self.of):  # a cell that failed may not have got that far
                self.of[name] = origin
            elif succeeded:
                self.of.pop(name, None)
        self.opened = False

    def _outdated(self, origin: _Origin | None) -> dict[str, tuple[Any, Any]]:
        """Runs that a program opens one after another are meant to be mixed."""
        return _differences(origin.values, self.latest.values) if origin and origin.edits < self.latest.edits else {}


def watch(namespace: Any, names: Collection[str]) -> None:
    """Note that a notebook has opened a run with these parameters."""
    shell = get_ipython()
    if shell is None or shell.user_ns is not namespace:
        return
    origin = _Origin(_values(namespace, [*names]), _edits(namespace))
    state = namespace.setdefault(_STATE, _Origins(namespace, origin))
    state.latest, state.opened, state.warned = origin, True, set()
    if not any(isinstance(transformer, _Check) for transformer in shell.ast_transformers):
        shell.ast_transformers.append(_Check())
        shell.events.register("post_run_cell", _record)


class _Check(ast.NodeTransformer):
    def visit_Module(self, node: ast.Module) -> ast.Module:
        if state := get_ipython().user_ns.get(_STATE):
            state.check(node)
        return node


def _record(result: Any) -> None:
    shell = get_ipython()
    if (state := shell.user_ns.get(_STATE)) and result and not result.error_before_exec:
        with suppress(SyntaxError):
            state.record(ast.parse(shell.transform_cell(result.info.raw_cell)), result.success)


def _names(cell: ast.Module) -> tuple[set[str], set[str]]:
    """Return the names that a cell reads before it assigns them, and those that it assigns."""
    reads: set[str] = set()
    writes: set[str] = set()

    def visit(node: ast.AST, local: frozenset[str]) -> None:
        if isinstance(
            node, ast.FunctionDef | ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
        ):
            inner = list(ast.walk(node))
            local |= {one.arg for one in inner if isinstance(one, ast.arg)}
            local |= {one.id for one in inner if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)}
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            visit(ast.Name(node.target.id, ast.Load()), local)
        if isinstance(node, ast.Name) and node.id not in local and node.id not in writes:
            (reads if isinstance(node.ctx, ast.Load) else writes).add(node.id)
        children = list(ast.iter_child_nodes(node))
        # An assignment works out its value first.
        for child in reversed(children) if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) else children:
            visit(child, local)

    visit(cell, frozenset())
    return reads, writes


def _is_open_run(node: ast.Name | ast.Attribute) -> bool:
    return (node.id if isinstance(node, ast.Name) else node.attr) == "open_run"


def _edits(namespace: Mapping[str, Any]) -> int:
    """Count the times that a parameter cell was run, or that any cell which opens a run was run again."""
    history = namespace["In"]
    opening = [source for source in history if "open_run(" in source]
    return sum(source.startswith(MARK) for source in history) + len(opening) - len(set(opening))


def _values(namespace: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    """A name that now holds a table or a model is no longer a parameter."""
    plain = str | int | float | list | tuple | range | dict | PurePath | None
    return {name: repr(value) for name in names if isinstance(value := namespace.get(name), plain)}


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {name: (old[name], new[name]) for name in old if name in new and old[name] != new[name]}


def _changed(differences: Mapping[str, tuple[Any, Any]]) -> str:
    return " and ".join(f"{name} has changed from {old:.60} to {new:.60}" for name, (old, new) in differences.items())
