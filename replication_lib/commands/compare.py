"""put finished runs on one page"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..errors import InputError

_MARK = b"<title>Runs side by side</title>"


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = "Put finished runs on one page, and name the settings that differ. It changes no run."
    parser.add_argument("paths", nargs="+", metavar="RUN", help="two or more run folders")
    parser.add_argument(
        "--out", type=Path, default="runs/compare.html", help="an HTML file, or a folder for it (default: %(default)s)"
    )


def carry_out(options: Namespace) -> int:
    from ..scorecard.page import left_out
    from ..store import write_whole
    from ..tools.compare import comparison_page, open_runs, settings_sentence

    runs, out = open_runs(options.paths), options.out.expanduser()
    page = out if out.suffix.lower() in (".html", ".htm") else out / "compare.html"
    try:
        if page.exists() and _MARK not in page.read_bytes():
            raise InputError(f"{page} is not an earlier comparison, so it is kept. Choose another file with --out.")
    except OSError as error:
        raise InputError(f"Cannot write to {page} ({error.strerror}). Choose another file with --out.") from error
    if warnings := left_out(runs).text:
        print(warnings, file=sys.stderr)
    write_whole(page.resolve(), comparison_page(runs, page.parent.resolve()).encode())
    print(settings_sentence(runs), f"Report: {page.resolve()}", sep="\n")
    return 0
