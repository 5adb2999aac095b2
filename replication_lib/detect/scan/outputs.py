"""Write a scan's tables and page. Nothing is written until everything has been read."""

import csv
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...store import write_result
from .folder import signed
from .page import scan_page
from .scan import Scan
from .sources import OUTPUTS, PAGE, RATES, SUMMARY, TEXTS, sources, title_of
from .tally import Tally

# What spreadsheets take for the start of a formula, with the full-width forms of East Asian locales.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def write_scan(scan: Scan, paths: Sequence[Path], out: Path, encoding: str, file_format: str | None) -> Tally:
    logs, title = sources(paths, encoding, file_format), title_of(paths)
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial", dir=out) as name:
            scratch = Path(name)
            with _spreadsheet(scratch / TEXTS, scan.header) as write:
                tally = scan.tally(logs, write)
            rates = tally.rates()
            with _spreadsheet(scratch / RATES, rates.columns) as write:
                for row in rates.itertuples(index=False):
                    write(row)
            (scratch / PAGE).write_text(scan_page(scan, tally, title), encoding="utf-8", errors="backslashreplace")
            summary = {"options": {"path": title, "encoding": encoding} | asdict(scan)} | _totals(tally)
            (scratch / SUMMARY).write_text(json.dumps(signed(summary, paths), indent=2) + "\n")
            for name in OUTPUTS:
                write_result(out / name, (scratch / name).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write to {out} ({error.strerror}). Choose another folder with --out.") from error
    return tally


def _totals(tally: Tally) -> dict[str, Any]:
    names = ("records", "blank", "without_answer", "resent", "copies", "files", "reached_limit")
    counts = {name: getattr(tally, name) for name in names} | {"with_finish_reason": tally.having["a finish reason"]}
    totals = json.loads(tally.rates().iloc[0].drop(["column", "value"]).to_json(double_precision=15))
    return counts | totals | {"read": tally.places, "kinds": tally.kinds, "parts": tally.parts}


def as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a text.

    >>> as_text("=1+1"), as_text(" @x"), as_text("a=b"), as_text(-1)
    ("'=1+1", "' @x", 'a=b', -1)
    """
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


@contextmanager
def _spreadsheet(path: Path, header: Iterable[str]) -> Iterator[Callable[[Iterable[Any]], Any]]:
    # Excel reads UTF-8 only after a byte-order mark.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(as_text, header))
        yield lambda row: writer.writerow(map(as_text, row))
