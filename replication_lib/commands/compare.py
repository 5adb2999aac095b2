"""put finished runs on one page"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = "Put finished runs on one page, and name the settings that differ. It changes no run."
    parser.add_argument("paths", nargs="+", metavar="RUN", help="two or more run folders")
    parser.add_argument(
        "--out", type=Path, default="runs/compare.html", help="an HTML file, or a folder for it (default: %(default)s)"
    )


def carry_out(options: Namespace) -> int:
    from ..scorecard.page import left_out
    from ..store import write_result
    from ..tools.compare import comparison_page, open_runs, settings_sentence

    runs, out = open_runs(options.paths), options.out.expanduser()
    page = out if out.suffix.lower() in (".html", ".htm") else out / "compare.html"
    if warnings := left_out(runs).text:
        print(warnings, file=sys.stderr)
    write_result(page.resolve(), comparison_page(runs, page.parent.resolve()).encode())
    print(settings_sentence(runs), f"Report: {page.resolve()}", sep="\n")
    return 0
