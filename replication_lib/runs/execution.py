"""Execute the notebooks into a run folder, and publish each page as it finishes."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from ..errors import InputError
from ..progress import say
from ..report.pages import render_report
from ..store import digest, write_whole
from .cluster import connect, local_cluster
from .folder import RunFolder
from .kernel import Kernel
from .notebook_files import (
    by_notebook,
    cell_parameters,
    code_stamp,
    in_order,
    is_shipped,
    notebook_paths,
    origin_of_file,
    seals,
    selected_notebooks,
)
from .origins import changes
from .parameters import SESSION
from .settings import Settings
from .stored import SCORECARD, StoredRun

_METADATA = "repetition_lab"


def run_notebooks(
    settings: Settings,
    out: str | Path,
    only: Sequence[str] | None = None,
    notebooks: Path | None = None,
    own: Mapping[str, str] | None = None,
    kept: Path | None = None,
) -> Path:
    """Run the sections in `only`, or all of them, and return the path of the report's front page.

    `own` gives values to the parameters that are a notebook's own. `kept` holds work to start from.
    """
    paths = notebook_paths(notebooks)
    wanted = selected_notebooks(paths, only)
    given = by_notebook(paths, own or {})
    folder = RunFolder(out)
    index = folder.path / "report" / "index.html"
    if settings.scheduler:
        connect(settings.scheduler).close()
    with folder.locked(), ExitStack() as stack:
        if SCORECARD in paths and f"notebooks/{SCORECARD}.ipynb" in folder.outputs():
            wanted = in_order([*wanted, SCORECARD])  # its page must not fall behind the tables
        run = _begin(settings, folder, [paths[name] for name in wanted], kept)
        stamps = {name: code_stamp(paths[name], given[name]) for name in wanted}

        def is_current(name: str) -> bool:
            # Any other notebook may rest on files that we cannot see. Its stages are cached all the same.
            return is_shipped(paths[name]) and _stands(folder, run, name, stamps[name])

        scheduler = settings.scheduler
        if settings.workers and not all(map(is_current, wanted)):
            say(f"Starting {settings.workers} workers. Each loads the model when it gets its first shard.")
            scheduler = stack.enter_context(local_cluster(settings.workers))
        # Every setting is given, so that none comes from a parameter cell or from the folder's last run.
        parameters = {**settings.model_dump(), "out": str(folder.path), "workers": None, "scheduler": scheduler}
        kernel = stack.enter_context(closing(Kernel()))
        for number, name in enumerate(wanted, start=1):
            current = is_current(name)
            say(f"[{number}/{len(wanted)}] {name}" + (" is up to date" if current else ""))
            if not current:
                started = time.monotonic()
                executed = kernel.execute(paths[name], parameters | given[name] | {SESSION: paths[name].name})
                _store(folder, run, paths[name], executed, given[name])
                _publish(folder, run, list(paths))
                say(f"  Done in {time.monotonic() - started:.0f} s: {index.with_name(f'{name}.html')}")
        if current:  # a kill can fall between a notebook and its page
            _publish(folder, run, list(paths))
    return index


def _begin(settings: Settings, folder: RunFolder, paths: list[Path], kept: Path | None) -> dict[str, Any]:
    """Check the inputs, and only then make the folder this run's. Return the run's description."""
    say(f"Checking {settings.model} and the corpus {settings.corpus}")
    from .checks import refuse_misfits  # torch takes seconds to import, so cheaper checks come first
    from .kept import published_shards
    from .run import Run

    run = Run(settings, folder.path)
    refuse_misfits(run, {name for path in paths for name in cell_parameters(path)})
    published = published_shards(run, kept) if kept else {}
    if len(run.prompts) < settings.prompts:
        say(f"Distinct prompts in the corpus: {len(run.prompts)}, of the {settings.prompts} asked for")
    folder.announce(run.description)
    folder.claim(run.description)
    for path, content in published.items():
        if not path.exists():  # what this folder has computed stands
            write_whole(path, content)
    return run.description


def _store(folder: RunFolder, run: dict[str, Any], path: Path, executed: NotebookNode, own: Mapping[str, str]) -> None:
    if changes(folder.stored_run(), run):  # the notebook read its inputs afresh
        raise InputError("The model or the corpus changed while the run was under way. Run again.")
    if own:  # the page does not show the parameter cells
        lines = (line for name, value in own.items() for line in f"{name} = {value}".splitlines())
        executed.cells.append(nbformat.v4.new_markdown_cell("\n    ".join(["Run with:\n", *lines])))
    executed.metadata[_METADATA] = {"code": code_stamp(path, own), "tables": _results(folder, run, path.stem)}
    origin = origin_of_file(path)
    if path.stem == SCORECARD:
        origin = origin._replace(settings=None)
    folder.write(run, f"notebooks/{path.stem}.ipynb", nbformat.writes(executed).encode(), origin)


def _stands(folder: RunFolder, run: dict[str, Any], name: str, stamp: str) -> bool:
    """A section is not executed again if the same code has run it, with the same settings, and its tables stand."""
    stored = folder.read_output(run, f"notebooks/{name}.ipynb")
    made = json.loads(stored)["metadata"].get(_METADATA) if stored else None
    # A notebook that is open in Jupyter can have stored other tables under the same names since.
    return made == {"code": stamp, "tables": _results(folder, run, name)}


def _results(folder: RunFolder, run: dict[str, Any], section: str) -> dict[str, str]:
    """Identify the tables and lenses that a section rests on: its own, or for the scorecard all that it judges."""
    outputs = folder.outputs()
    if section == SCORECARD:
        edited = StoredRun("", folder, run).edited
        tables = [name for name in outputs if name.startswith("tables/") and Path(name).stem not in edited]
        names = [name for name in tables if outputs[name].notebook != SCORECARD]
    else:
        names = [name for name, origin in outputs.items() if origin.shipped and origin.notebook == section]
    return {name: digest(folder.read_output(run, name) or b"") for name in names if not name.startswith("notebooks/")}


def _publish(folder: RunFolder, run: dict[str, Any], names: list[str]) -> None:
    """Render every section that the folder holds, whichever command ran it."""
    origins = {Path(name).stem: origin for name, origin in folder.outputs().items() if name.startswith("notebooks/")}
    notebooks = {}
    for name in in_order([*names, *origins]):
        stored = folder.read_output(run, f"notebooks/{name}.ipynb")
        notebooks[name] = nbformat.reads(stored.decode(), as_version=4) if stored else None
    scorecard = notebooks.get(SCORECARD)
    if scorecard and scorecard.metadata.get(_METADATA, {}).get("tables") != _results(folder, run, SCORECARD):
        notebooks[SCORECARD] = None  # until it has judged the new tables
    edited = [name for name in seals() if name in origins and not origins[name].shipped]
    precision = StoredRun("", folder, run).table("precision")
    warnings = [] if precision is None else [warning for warning in precision.warning if warning]
    pages = render_report(run | {"warnings": warnings}, notebooks, edited)
    for name, page in pages.items():
        folder.write(run, f"report/{name}", page.encode())
    gone = [name for name in folder.outputs() if name.startswith("report/") and Path(name).name not in pages]
    folder.claim(run, dropping=gone)
