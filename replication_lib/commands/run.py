"""run the notebooks and write an HTML report"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..progress import say
from ..runs.settings import Settings, resolve_settings


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = (
        "Run the notebooks into a folder, resuming what is already there. The defaults shown are the quick profile's."
    )
    parser.add_argument("--out", metavar="DIR", help="the run folder (required)")
    parser.add_argument("--only", nargs="+", action="extend", metavar="NOTEBOOK", help="such as 01_loops")
    parser.add_argument(
        "--notebooks", type=Path, metavar="DIR", help="run the notebooks in this folder: edited copies, or your own"
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a parameter of a notebook of your own"
    )
    parser.add_argument("--start-from", type=Path, metavar="DIR", help="published work on the same model and corpus")
    parser.add_argument("--estimate", action="store_true", help="print each section's time, memory and disk, and stop")
    quick = resolve_settings({})
    for name, field in Settings.model_fields.items():
        value = getattr(quick, name)
        value = ", ".join(map(str, value)) if isinstance(value, list) else value
        default = "" if value is None else f" (default: {value})"
        bare: dict[str, Any] = {"nargs": "?", "const": "true"} if field.annotation is bool else {}
        parser.add_argument("--" + name.replace("_", "-"), help=f"{field.description}{default}", **bare)


def carry_out(options: Namespace) -> int:
    from ..runs.folder import RunFolder
    from ..runs.notebook_files import edited_settings, notebook_paths

    if not (options.out or options.estimate):
        raise InputError("Name the run folder with --out, such as --out runs/quick.")
    flags = {name: value for name in Settings.model_fields if (value := getattr(options, name)) is not None}
    resolve_settings(flags)  # a bad flag is named before any notebook is read
    edits = edited_settings(notebook_paths(options.notebooks), flags)
    for name, (value, notebook) in edits.items():
        say(f"From the parameter cell of {notebook}, for the whole run: {name} = {value!r}")
    stored = RunFolder(options.out).stored_settings() if options.out else None
    settings = resolve_settings({name: value for name, (value, _) in edits.items()} | flags, stored)
    if options.estimate:
        from ..runs.estimate import estimate, estimate_text

        print(estimate_text(estimate(settings, options.only, options.notebooks, _own(options.set))))
        return 0
    from ..runs.execution import run_notebooks

    index = run_notebooks(settings, options.out, options.only, options.notebooks, _own(options.set), options.start_from)
    print(f"Report: {index}")
    return 0


def _own(typed: list[str]) -> dict[str, str]:
    for entry in typed:
        if "=" not in entry:
            raise InputError(f'--set takes a name and a value, such as --set layer=3, not "{entry}".')
    return {name.strip(): value for name, _, value in (entry.partition("=") for entry in typed)}
