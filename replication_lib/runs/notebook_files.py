"""Where the notebooks are, what their parameter cells say, and copies of them for editing."""

import ast
import shutil
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from ..errors import InputError, first_line, unknown_name
from ..store import digest
from .origins import Origin, shipped_origin
from .parameters import MARK, assigned, refuse_misspelling
from .settings import Settings
from .stored import SCORECARD

# In a checkout, users edit our very files, so only a digest of each one's code can tell ours.
SEALS = Path(__file__).with_name("shipped.toml")
RESTS_ON = {"07_toy_loops": "07_toy_training"}  # a section that reads what another stored
_FOR_FRONT_PAGE = ("01_loops", "02_confidence", "05_ablation", "05_remedies")
_DEEPER = "05_why_"


def notebook_paths(folder: Path | None = None) -> dict[str, Path]:
    """Return the report's sections by name, in order: ours, or those in a user's folder."""
    found = {path.stem: path for path in (folder or _shipped()).glob("[0-9][0-9]_*.ipynb")}
    if not found:
        raise InputError(
            f"{folder} has no notebook named like 01_loops.ipynb. Fill it with `repetition-lab notebooks`."
        )
    return {name: found[name] for name in in_order(found)}


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(set(names), key=lambda name: (name == SCORECARD, RESTS_ON.get(name, name), name in RESTS_ON))


def selected_notebooks(paths: dict[str, Path], only: Sequence[str] | None, profile: str) -> list[str]:
    """Return the sections to execute, in turn. Those that answer the front page's questions come first."""
    wanted = [Path(name).stem for name in only or ()]
    for name in wanted:
        if name not in paths:
            raise unknown_name("notebook", name, paths)
    wanted = wanted or sections_of(paths, profile)
    wanted += [RESTS_ON[name] for name in wanted if name in RESTS_ON]
    return sorted((name for name in paths if name in wanted), key=lambda name: name not in _FOR_FRONT_PAGE)


def sections_of(paths: Mapping[str, Path], profile: str) -> list[str]:
    """The quick profile leaves out our deeper pages, unless they have been edited."""
    deeper = {name for name, path in paths.items() if name.startswith(_DEEPER) and is_shipped(path)}
    return [name for name in paths if profile != "quick" or name not in deeper]


def read_notebook(path: Path) -> NotebookNode:
    try:
        return nbformat.read(path, as_version=4)
    except Exception as error:  # a broken file can surface as nearly any error
        raise InputError(f"{path} is not a readable notebook ({first_line(error)}). Save it again.") from error


def is_shipped(path: Path) -> bool:
    """Say whether this is one of our notebooks, with the code that we wrote. Its prose and parameters may differ."""
    return seals().get(path.stem) == seal(path)


def origin_of_file(path: Path) -> Origin:
    if not is_shipped(path):
        return Origin(path.stem)
    earlier = cell_parameters(_shipped() / f"{RESTS_ON[path.stem]}.ipynb") if path.stem in RESTS_ON else {}
    return shipped_origin(path.stem, cell_parameters(path) | earlier)


def origin_of_cell(history: Sequence[str], notebook: str | None) -> Origin:
    """Tell from the cells that a kernel has run whether the last is a step of one of our notebooks, unedited.

    It is, if all that has assigned anything since the parameters is that notebook's code, in its order.
    """
    marks = [place for place, source in enumerate(history) if source.startswith(MARK)]
    cells = [source.strip() for source in history[marks[-1] + 1 :]] if marks else []
    ran = [*dict.fromkeys(filter(_assigns, cells))]
    for name, code in _shipped_code().items():
        if cells and cells[-1] in code and ran == [*filter(_assigns, code)][: len(ran)]:
            return origin_of_file(_shipped() / f"{name}.ipynb")
    return Origin(notebook)


def is_shipped_cell(cell: ast.Module) -> bool:
    return any(ast.dump(cell) == ast.dump(ast.parse(source)) for code in _shipped_code().values() for source in code)


def _assigns(source: str) -> bool:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # so it did not run
        return False
    defining = ast.Store | ast.Del | ast.FunctionDef | ast.ClassDef | ast.alias
    return any(isinstance(node, defining) or getattr(node, "arg", None) == "inplace" for node in nodes)


def _code(path: Path) -> list[str]:
    cells = [cell for cell in read_notebook(path).cells if cell.cell_type == "code" and cell.source.strip()]
    return [cell.source.strip() for cell in cells if "parameters" not in cell.metadata.get("tags", [])]


def seal(path: Path) -> str:
    return digest(ascii(_code(path)).encode())


@cache
def seals() -> dict[str, str]:
    """Return the names of our sections, each with its `seal` as it was shipped."""
    return tomllib.loads(SEALS.read_text(encoding="utf-8"))


@cache
def _shipped_code() -> dict[str, list[str]]:
    return {name: _code(path) for name, path in notebook_paths().items() if is_shipped(path)}


def cell_parameters(path: Path) -> dict[str, Any]:
    """Return what a notebook's parameter cell assigns."""
    cells = read_notebook(path).cells
    source = next((cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])), "")
    values = assigned(source)
    if any(name in Settings.model_fields for name in values):  # such as list(range(3)), which has to be worked out
        try:
            exec(compile(source, path.name, "exec"), {}, values)
        except Exception as error:  # it is the user's code
            raise InputError(
                f"The parameter cell of {path.name} does not run by itself ({first_line(error)}). "
                "Write its values out, or import what it needs inside it."
            ) from error
    return {name: values[name] for name in assigned(source)}


def edited_settings(paths: Mapping[str, Path], flags: Mapping[str, Any]) -> dict[str, tuple[Any, str]]:
    """Return each setting that a parameter cell gives and no flag does, with that notebook's name.

    A run has one value for each, so it holds for every section, and two cells may not disagree.
    """
    edits: dict[str, tuple[Any, str]] = {}
    for notebook, path in paths.items():
        for name, value in cell_parameters(path).items():
            if name not in (*Settings.model_fields, "out"):
                refuse_misspelling(name, value, Settings.model_fields)
            elif (
                name != "out"
                and value is not None
                and flags.get(name) is None
                and (name, value) != ("profile", "quick")
            ):
                first, where = edits.setdefault(name, (value, notebook))
                if first != value:
                    raise InputError(
                        f"{where} sets {name} to {first!r}, and {notebook} to {value!r}. A run has one value: "
                        f"make them agree, or choose with --{name.replace('_', '-')}."
                    )
    return edits


def by_notebook(paths: dict[str, Path], values: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Give each of a user's own parameters to the notebooks that list its name."""
    listed = {name: cell_parameters(path).keys() - {*Settings.model_fields, "out"} for name, path in paths.items()}
    for name in values:
        if name in Settings.model_fields or name == "out":
            raise InputError(f"{name} has a flag of its own: --{name.replace('_', '-')}.")
        if not any(name in names for names in listed.values()):
            raise unknown_name("parameter", name, sorted(set[str]().union(*listed.values())))
    return {notebook: {name: values[name] for name in sorted(listed[notebook] & values.keys())} for notebook in paths}


def code_stamp(notebook: Path, own: Mapping[str, str]) -> str:
    """Digest a notebook with its `own` parameters, this library, and other versions that shape a page."""
    library = Path(__file__).parents[1]
    files = [notebook, *sorted([*library.rglob("*.py"), *library.rglob("*.toml")])]
    versions = [version(name) for name in ("plotly", "scipy", "tokenizers", "sympy", "networkx")]
    return digest(b"".join(path.read_bytes() for path in files) + ascii([dict(own), versions]).encode())


def copy_notebooks(folder: Path) -> tuple[list[str], list[str]]:
    """Copy those that the folder lacks. Return their names, and then those of the ones left as they were."""
    paths = sorted(_shipped().glob("*.ipynb"))
    present = [path.name for path in paths if (folder / path.name).exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return [shutil.copyfile(path, folder / path.name).name for path in paths if path.name not in present], present
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}). Choose another folder.") from error


def _shipped() -> Path:
    package = Path(__file__).parents[1]
    # A wheel carries the notebooks inside the package; a checkout has them beside it.
    return package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"
