"""render the report from what a run folder holds, papermill's work included"""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = "Render the report from what a run folder holds, with that run's own settings."
    parser.add_argument("paths", type=Path, metavar="RUN", help="the run folder")
    parser.add_argument("--notebooks", type=Path, metavar="DIR", help="where your edited or own notebooks are")
    parser.add_argument("--trust-remote-code", action="store_true", help="let the run's model run code of its own")


def carry_out(options: Namespace) -> int:
    from ..runs.rendering import render_folder

    print(f"Report: {render_folder(options.paths, options.notebooks, options.trust_remote_code)}")
    return 0
