"""Give pages to the work that papermill or Jupyter left in a folder: they store its tables, but not its notebook."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..errors import InputError
from ..progress import say
from .execution import execute
from .folder import RunFolder
from .kernel import Kernel
from .notebook_files import RESTS_ON, cell_parameters, in_order, is_shipped, notebook_paths, sections_of
from .origins import changes
from .publishing import digests, publish, results, standing_notebook
from .settings import Settings, resolve_settings
from .stored import SCORECARD, StoredRun, load_run

# Many notebooks store these, so they do not show that the one which owns them was run.
_SHARED = {"loops", "pairs", "icl_loops", "precision", "confidence", "prompt", "document"}


def render_folder(out: Path, notebooks: Path | None = None, trust_remote_code: bool = False) -> Path:
    """Render the report, and return its front page. No table changes, but the scorecard's."""
    stored, paths = load_run(out), notebook_paths(notebooks)
    folder, run = stored.folder, stored.description
    expected = sections_of(paths, stored.settings["profile"])
    with folder.locked():
        publish(folder, run, expected)
        begun = {origin.notebook for name, origin in folder.outputs().items() if Path(name).stem not in _SHARED}
        wanted = [name for name in paths if name in {*begun, SCORECARD} or (notebooks and not is_shipped(paths[name]))]
        if missing := [name for name in wanted if not standing_notebook(folder, run, name)]:
            needed = in_order([*missing, *(RESTS_ON[name] for name in missing if RESTS_ON.get(name) in paths)])
            _add_pages(stored, [paths[name] for name in needed], _settings(stored, trust_remote_code))
            publish(folder, run, expected)
    return folder.path / "report" / "index.html"


def _settings(stored: StoredRun, trust_remote_code: bool) -> dict[str, Any]:
    from .inputs import Inputs

    known = {name: value for name, value in stored.settings.items() if name in Settings.model_fields}
    settings = resolve_settings(known | {"trust_remote_code": trust_remote_code})  # the folder may be someone else's
    if changed := changes(stored.description, Inputs(settings, stored.folder.path).description):
        raise InputError(
            f"The report has the pages that were stored, and can gain no more: {', '.join(sorted(changed))} "
            "changed since this run. To bring the folder up to date, use `repetition-lab run`."
        )
    return settings.model_dump()


def _add_pages(stored: StoredRun, paths: list[Path], settings: dict[str, Any]) -> None:
    """Replay each notebook from the shards, in another folder. Its page counts if it comes to the same tables."""
    folder, run = stored.folder, stored.description
    with TemporaryDirectory() as place, closing(Kernel()) as kernel:
        replay = RunFolder(place)
        replay.claim(run)
        for name in ("shards", "models"):
            (folder.path / name).mkdir(exist_ok=True)
            (replay.path / name).symlink_to(folder.path / name)
        for path in paths:
            say(f"Making the page of {path.stem}")
            if path.stem == SCORECARD:
                execute(kernel, folder, run, path, settings, {})
                continue
            execute(kernel, replay, run, path, settings, _own_parameters(stored, path))
            made, name = results(replay, run, path.stem), f"notebooks/{path.name}"
            if digests(folder, run, made) == made:
                folder.write(run, name, (replay.path / name).read_bytes(), replay.outputs()[name])
            else:
                say("  It gets none, since its code does not give the tables that the folder holds.")


def _own_parameters(stored: StoredRun, path: Path) -> dict[str, Any]:
    """Return those that it was run with, as a table records them, where they are not its defaults."""
    own = {name: value for name, value in cell_parameters(path).items() if name not in (*Settings.model_fields, "out")}
    for name, origin in stored.folder.outputs().items():
        table = stored.table(Path(name).stem) if own and origin.notebook in (path.stem, None) else None
        if table is not None and (given := table.attrs.get("parameters", {})).keys() == own.keys():
            return {name: value for name, value in given.items() if value != own[name]}
    return {}
