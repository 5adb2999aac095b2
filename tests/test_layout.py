"""The shape of the library and of the notebooks."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import nbformat
import pytest
from helpers import ROOT, edited_copy

from replication_lib.runs.notebook_files import is_shipped
from replication_lib.runs.settings import Settings, SharedSettings
from replication_lib.store import LIBRARY_SEAL, library_seal

LIBRARY = ROOT / "replication_lib"
# Each may import only those before it.
LAYERS = [
    *("errors", "progress", "stats", "store", "text", "models", "loops", "report", "detect", "decoding", "heads"),
    *("lens", "methods", "runs", "scorecard", "tools", "commands", "cli"),
]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def imports():
    """Yield each module and each module of ours that it imports, wherever in it, as lists of names."""
    for path in LIBRARY.rglob("*.py"):
        module = path.relative_to(ROOT).with_suffix("").parts
        if module[1] == "__init__":
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), ".".join(module[:-1]))
                targets = [f"{base}.{alias.name}" for alias in node.names]
            else:
                targets = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            yield from ((module[1:], one.split(".")[1:]) for one in targets if one.startswith("replication_lib."))


def test_imports_run_one_way():
    found = list(imports())
    assert len(found) > 500
    place = {name: number for number, name in enumerate(LAYERS)}
    assert [(module, target) for module, target in found if place[target[0]] > place[module[0]]] == []


def test_no_files_import_each_other_in_a_circle():
    found = list(imports())
    modules, order = {module for module, _ in found}, TopologicalSorter()
    for module, target in found:
        order.add(module, *({tuple(target), tuple(target[:-1])} & modules))
    assert ("runs", "run") in [*order.static_order()]  # which raises at a cycle


def test_each_section_is_sealed_as_ours():
    edited = [path.stem for path in NOTEBOOKS if path.stem[0].isdigit() and not is_shipped(path)]
    assert not edited, "To make these edits part of the project, run scripts/seal.py."


def test_the_library_is_sealed_as_ours():
    assert library_seal() == LIBRARY_SEAL.read_text().strip(), "Run scripts/seal.py, or no stored shard is used."


def test_an_edit_to_the_checkouts_own_file_is_not_ours(tmp_path, monkeypatch):
    copies = edited_copy(tmp_path, "02_confidence", 'statistic = "mean"', 'statistic = "median"')
    monkeypatch.setattr("replication_lib.runs.notebook_files._shipped", lambda: copies)
    assert [is_shipped(copies / f"{name}.ipynb") for name in ("01_loops", "02_confidence")] == [True, False]


def code_of(path):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_has_short_cells_and_no_outputs_and_uses_only_the_public_library(path):
    cells = code_of(path)
    assert cells[0].metadata.tags == ["parameters"]
    assert not any(cell.outputs for cell in cells)
    assert max(cell.source.count("\n") for cell in cells) < 45
    imported = re.findall(r"replication_lib\.(\w+)", "\n".join(cell.source for cell in cells))
    assert {*imported} <= {"methods", {"explore": "tools", "08_scorecard": "scorecard"}.get(path.stem)}


@pytest.mark.parametrize("path", [path for path in NOTEBOOKS if path.stem[0].isdigit()], ids=lambda path: path.stem)
def test_a_notebook_reads_only_the_settings_that_it_lists_and_assigns_to_none(path):
    """Or a change to a setting would leave its old results standing."""
    listed, *others = (cell.source for cell in code_of(path))
    code = ast.parse("\n".join(others))
    inner = {id(one) for node in ast.walk(code) if isinstance(node, ast.FunctionDef) for one in ast.walk(node)}
    names = [node for node in ast.walk(code) if isinstance(node, ast.Name) and id(node) not in inner]
    assert {node.id for node in names if isinstance(node.ctx, ast.Store)} & {*Settings.model_fields, "out"} == set()
    read = {*re.findall(r"settings\.(\w+)", "\n".join(others))} & {*Settings.model_fields}
    assert read - {*re.findall(r"^\w+", listed, re.M)} <= {*SharedSettings.model_fields} - {"cycles"}
