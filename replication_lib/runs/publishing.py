"""Render the report from the executed notebooks that a folder holds. No page is shown once its tables have changed."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from ..report.pages import render_report, tables_page
from ..store import digest
from .folder import RunFolder
from .notebook_files import RESTS_ON, in_order, seals
from .stored import SCORECARD, StoredRun

METADATA = "repetition_lab"  # in an executed notebook: the `code` that ran, and the digests of its `tables`


def publish(folder: RunFolder, run: dict[str, Any], expected: Iterable[str] = ()) -> None:
    """Render every section that the folder holds, whichever command ran it, and list the other tables."""
    origins = {Path(name).stem: origin for name, origin in folder.outputs().items() if name.startswith("notebooks/")}
    notebooks = {name: standing_notebook(folder, run, name) for name in in_order([*expected, *origins])}
    stored = StoredRun("", folder, run)
    shown = {Path(name).stem for notebook in notebooks.values() if notebook for name in tables_of(notebook)}
    if others := {
        name: table for name in stored.edited if name not in shown and (table := stored.table(name)) is not None
    }:
        notebooks["tables"] = tables_page(others)
    edited = [name for name in seals() if name in origins and not origins[name].shipped]
    precision = stored.table("precision")
    warnings = [] if precision is None else [warning for warning in precision.warning if warning]
    pages = render_report(run | {"warnings": warnings}, notebooks, edited)
    gone = [name for name in folder.outputs() if name.startswith("report/") and Path(name).name not in pages]
    if {Path(name).stem for name in gone} - {SCORECARD, "tables"}:  # those two come and go with every other table
        folder.keep_report()
    for name, page in pages.items():
        folder.write(run, f"report/{name}", page.encode())
    folder.claim(run, dropping=gone)


def standing_notebook(folder: RunFolder, run: dict[str, Any], section: str) -> NotebookNode | None:
    """Return a section's executed notebook, unless a table that it showed has been replaced or changed since."""
    if not (stored := folder.read_output(run, f"notebooks/{section}.ipynb")):
        return None
    notebook = nbformat.reads(stored.decode(), as_version=4)
    now = results(folder, run, SCORECARD) if section == SCORECARD else digests(folder, run, tables_of(notebook))
    return notebook if now == tables_of(notebook) else None


def tables_of(notebook: NotebookNode) -> dict[str, str]:
    return dict(notebook.metadata.get(METADATA, {}).get("tables", {}))


def results(folder: RunFolder, run: dict[str, Any], section: str) -> dict[str, str]:
    """Identify the tables and lenses that a section made or read. The scorecard reads all that it judges."""
    outputs = folder.outputs()
    if section == SCORECARD:
        edited = StoredRun("", folder, run).edited
        tables = [name for name in outputs if name.startswith("tables/") and Path(name).stem not in edited]
        names = [name for name in tables if outputs[name].notebook != SCORECARD]
    else:
        makers = section, RESTS_ON.get(section, section)
        names = [name for name, origin in outputs.items() if origin.notebook in makers]
    return digests(folder, run, (name for name in names if not name.startswith("notebooks/")))


def digests(folder: RunFolder, run: dict[str, Any], names: Iterable[str]) -> dict[str, str]:
    return {name: digest(folder.read_output(run, name) or b"") for name in names}
