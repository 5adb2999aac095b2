"""Execute the notebooks into a run folder, and publish each page as it finishes."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import nbformat

from ..errors import InputError, unknown_name
from ..progress import say
from ..report.pages import render_report
from .cluster import connect, local_cluster
from .folder import RunFolder
from .kernel import Kernel
from .notebook_files import (
    METADATA,
    cell_parameters,
    code_stamp,
    in_order,
    is_shipped,
    notebook_paths,
    selected_notebooks,
    summarises,
)
from .settings import Settings
from .study import FORMER_SECTIONS, by_notebook, owner, studies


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
    given = _own_parameters(paths, own or {})
    folder = RunFolder(out)
    index = folder.path / "report" / "index.html"
    if settings.scheduler:
        connect(settings.scheduler).close()
    with folder.locked(), ExitStack() as stack:
        say(f"Checking {settings.model} and the corpus {settings.corpus}")
        from .kept import start_from  # torch takes seconds to import, so cheaper checks come first
        from .run import Run

        checked = Run(settings, out)
        for name, study in studies().items():
            if study.notebook in wanted and study.stages and hasattr(stages := getattr(checked, name), "check"):
                stages.check()
        if kept:
            start_from(checked, kept)
        run, scheduler = checked.description, settings.scheduler
        if run["corpus"]["prompts"] < settings.prompts:
            say(f"Distinct prompts in the corpus: {run['corpus']['prompts']}, of the {settings.prompts} asked for")
        # A summary's page must not fall behind the tables.
        summaries = [name for name in paths if summarises(name) and f"notebooks/{name}.ipynb" in folder.outputs()]
        stamps = {name: code_stamp(paths[name], given[name]) for name in in_order([*wanted, *summaries])}

        def is_current(name: str) -> bool:
            # Any other notebook may rest on files that we cannot see. Its stages are cached all the same.
            return is_shipped(paths[name]) and _stands(folder, run, name, stamps[name])

        outdated = [name for name in stamps if not is_current(name)]
        if outdated and settings.workers:
            if any(name not in by_notebook() or by_notebook()[name].pretrained for name in outdated):
                checked.require_room(copies=settings.workers + 1)  # workers that load at once would each find room
            say(f"Starting {settings.workers} workers. Each loads the model when it gets its first shard.")
            scheduler = stack.enter_context(local_cluster(settings.workers))
        # Every setting is given, so that none comes from a parameter cell or from the folder's last run.
        parameters = {**settings.model_dump(), "out": str(folder.path), "workers": None, "scheduler": scheduler}
        kernel = stack.enter_context(closing(Kernel()))
        for number, name in enumerate(stamps, start=1):
            # An earlier section can have stored what a summary reads.
            current = is_current(name) if summarises(name) else name not in outdated
            say(f"[{number}/{len(stamps)}] {name}" + (" is up to date" if current else ""))
            if not current:
                started = time.monotonic()
                executed = kernel.execute(paths[name], parameters | given[name])
                if not folder.describes(run):  # the notebook read its inputs afresh
                    raise InputError("The model or the corpus changed while the run was under way. Run again.")
                if given[name]:  # the page does not show the parameter cells
                    lines = (line for key, value in given[name].items() for line in f"{key} = {value}".splitlines())
                    executed.cells.append(nbformat.v4.new_markdown_cell("\n    ".join(["Run with:\n", *lines])))
                executed.metadata[METADATA] = {"code": stamps[name], "tables": _results(folder, name)}
                folder.write(run, f"notebooks/{name}.ipynb", nbformat.writes(executed).encode())
                _publish(folder, run, list(paths))
                say(f"  Done in {time.monotonic() - started:.0f} s: {index.with_name(f'{name}.html')}")
        if not outdated:  # a kill can fall between a notebook and its page
            _publish(folder, run, list(paths))
    return index


def _own_parameters(paths: dict[str, Path], values: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Give each value to the notebooks that list its name."""
    listed = {name: cell_parameters(path).keys() - {*Settings.model_fields, "out"} for name, path in paths.items()}
    for name in values:
        if name in Settings.model_fields or name == "out":
            raise InputError(f"{name} has a flag of its own: --{name.replace('_', '-')}.")
        if not any(name in names for names in listed.values()):
            raise unknown_name("parameter", name, sorted(set[str]().union(*listed.values())))
    return {notebook: {name: values[name] for name in sorted(listed[notebook] & values.keys())} for notebook in paths}


def _stands(folder: RunFolder, run: dict[str, Any], name: str, stamp: str) -> bool:
    """A section is not executed again if the same code has run it, with the same settings, and its tables stand."""
    stored = folder.read_output(run, f"notebooks/{name}.ipynb")
    made = json.loads(stored)["metadata"].get(METADATA) if stored else None
    if not made or made["code"] != stamp:
        return False
    # A notebook that is open in Jupyter can have stored other tables under the same names since.
    now = _results(folder, name)
    return made["tables"] == now if summarises(name) else made["tables"].items() <= now.items()


def _results(folder: RunFolder, section: str) -> dict[str, str]:
    """Identify the tables that a section rests on: a study's own, every study's for a summary, or else no study's."""
    study = by_notebook().get(section)

    def matters(name: str) -> bool:
        made_by = owner(name)
        if made_by and made_by.summarises:  # these follow from the rest, and change whenever one is added
            return False
        return made_by is not None if summarises(section) else made_by == study

    return {name: digest for name, digest in folder.table_digests().items() if matters(name)}


def _publish(folder: RunFolder, run: dict[str, Any], names: list[str]) -> None:
    """Render every section that the folder holds, whichever command ran it."""
    present = [Path(name).stem for name in folder.outputs() if name.startswith("notebooks/")]
    replaced = [old for old, new in FORMER_SECTIONS.items() if old not in names and {*new} <= {*present}]
    notebooks = {}
    for name in in_order({*names, *present} - {*replaced}):
        stored = folder.read_output(run, f"notebooks/{name}.ipynb")
        notebook = nbformat.reads(stored.decode(), as_version=4) if stored else None
        behind = (
            notebook
            and summarises(name)
            and not _results(folder, name).items() <= notebook.metadata[METADATA]["tables"].items()
        )
        notebooks[name] = None if behind else notebook
    pages = render_report(run | {"warnings": _warnings(folder)}, notebooks)
    for name, page in pages.items():
        folder.write(run, f"report/{name}", page.encode())
    gone = [name for name in folder.outputs() if name.startswith("report/") and Path(name).name not in pages]
    folder.claim(run, dropping=[*gone, *(f"notebooks/{name}.ipynb" for name in replaced)])


def _warnings(folder: RunFolder) -> list[str]:
    table = folder.read_table("tables/precision.parquet") if "tables/precision.parquet" in folder.outputs() else None
    return [] if table is None else [warning for warning in table.warning if warning]
