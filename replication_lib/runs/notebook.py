"""Turn a notebook's parameters into a run."""

import ast
from collections.abc import Mapping
from typing import Any

from ..errors import unknown_name
from .run import Run
from .settings import Settings, resolve_settings

_DEFAULT_OUT = "runs/notebooks"


def open_run(namespace: Mapping[str, Any]) -> Run:
    """Check the parameters in a notebook's `globals()`, and return the run that they describe."""
    known = [*Settings.model_fields, "out"]
    # papermill only warns of a misspelt parameter, and the run would go on with the default.
    for name in _assigned_in_parameters_cell(namespace.get("In", [])):
        if name not in known:
            raise unknown_name("parameter", name, known)
    settings = resolve_settings({name: namespace.get(name) for name in Settings.model_fields})
    return Run(settings, str(namespace.get("out") or _DEFAULT_OUT))


def _assigned_in_parameters_cell(history: list[str]) -> list[str]:
    """Read the latest cell that opens with "# Parameters", as ours and the one papermill injects do."""
    cells = [source for source in history if source.startswith("# Parameters")]
    nodes = ast.walk(ast.parse(cells[-1] if cells else ""))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
