"""Execute the notebooks into a run folder, and publish each page as it finishes."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import nbformat

from ..errors import InputError
from ..progress import say
from ..store import write_whole
from .cluster import connect, local_cluster
from .folder import RunFolder
from .kernel import Kernel
from .notebook_files import (
    by_notebook,
    cell_parameters,
    code_stamp,
    is_shipped,
    notebook_paths,
    origin_of_file,
    sections_of,
    selected_notebooks,
)
from .origins import changes
from .parameters import SESSION
from .publishing import METADATA, publish, results, standing_notebook
from .settings import Settings
from .stored import SCORECARD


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
    wanted = selected_notebooks(paths, only, settings.profile)
    given, expected = by_notebook(paths, own or {}), sections_of(paths, settings.profile)
    folder = RunFolder(out)
    index = folder.path / "report" / "index.html"
    if settings.scheduler:
        connect(settings.scheduler).close()
    with folder.locked(), ExitStack() as stack:
        if SCORECARD in paths and f"notebooks/{SCORECARD}.ipynb" in folder.outputs():
            wanted = [*dict.fromkeys([*wanted, SCORECARD])]  # its page must not fall behind the tables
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
        parameters = {**settings.model_dump(), "workers": None, "scheduler": scheduler}
        kernel = stack.enter_context(closing(Kernel()))
        current = True
        for number, name in enumerate(wanted, start=1):
            current = is_current(name)
            say(f"[{number}/{len(wanted)}] {name}" + (" is up to date" if current else ""))
            if not current:
                started = time.monotonic()
                execute(kernel, folder, run, paths[name], parameters, given[name])
                publish(folder, run, expected)
                say(f"  Done in {time.monotonic() - started:.0f} s: {index.with_name(f'{name}.html')}")
        if current:  # a kill can fall between a notebook and its page
            publish(folder, run, expected)
    return index


def _begin(settings: Settings, folder: RunFolder, paths: list[Path], kept: Path | None) -> dict[str, Any]:
    """Check the inputs, and only then make the folder this run's. Return the run's description."""
    say(f"Checking {settings.model} and the corpus {settings.corpus}")
    from .checks import refuse_misfits  # torch takes seconds to import, so cheaper checks come first
    from .kept import kept_run, published_shards
    from .run import Run

    run = Run(settings, folder.path, kept_run(kept) if kept else None)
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


def execute(
    kernel: Kernel, folder: RunFolder, run: dict[str, Any], path: Path, settings: dict[str, Any], own: Mapping[str, Any]
) -> None:
    """Execute a notebook into the folder, and store it there with the digests of its tables."""
    executed = kernel.execute(path, {**settings, **own, "out": str(folder.path), SESSION: path.name})
    if changes(folder.stored_run(), run):  # the notebook read its inputs afresh
        raise InputError("The model or the corpus changed while the run was under way. Run again.")
    if own:  # the page does not show the parameter cells
        lines = (line for name, value in own.items() for line in f"{name} = {value}".splitlines())
        executed.cells.append(nbformat.v4.new_markdown_cell("\n    ".join(["Run with:\n", *lines])))
    executed.metadata[METADATA] = {"code": code_stamp(path, own), "tables": results(folder, run, path.stem)}
    origin = origin_of_file(path)
    if path.stem == SCORECARD:
        origin = origin._replace(settings=None)
    folder.write(run, f"notebooks/{path.stem}.ipynb", nbformat.writes(executed).encode(), origin)


def _stands(folder: RunFolder, run: dict[str, Any], name: str, stamp: str) -> bool:
    """A section is not executed again if the same code has run it, with the same settings, and its tables stand."""
    notebook = standing_notebook(folder, run, name)
    return notebook is not None and notebook.metadata.get(METADATA, {}).get("code") == stamp
