"""copy the notebooks into a folder, for editing"""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = "Copy the notebooks into a folder. Any that are already there are left as they are."
    parser.add_argument("paths", nargs="?", type=Path, default="notebooks", metavar="DIR", help="default: notebooks")


def carry_out(options: Namespace) -> int:
    from ..runs.notebook_files import copy_notebooks

    folder = options.paths.expanduser().resolve()
    copied, present = copy_notebooks(folder)
    print(f"Notebooks copied to {folder}: {len(copied)}")
    if present:
        print(f"Already there, and left as they are: {', '.join(present)}")
    return 0
