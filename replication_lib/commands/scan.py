"""find the loops in texts that any model has already written"""

import re
import sys
from argparse import ArgumentParser, Namespace
from fractions import Fraction
from pathlib import Path

from ..errors import InputError, printable

TOO_MANY_LOOPS = 3  # 1 is bad input, and 2 is bad usage


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = "Find the loops in files of texts or chat logs, and write two tables and a page."
    add = parser.add_argument
    kinds = "CSV, TSV, JSON, JSONL, Parquet, Excel or text files, folders of them, or - for standard input"
    add("paths", nargs="+", type=Path, metavar="FILE", help=kinds)
    add("--column", help="where the model's text is: a name, or JMESPath (default: found in the log, and printed)")
    add("--by", action="append", default=[], metavar="COLUMN", help="break the results down by this; may be repeated")
    add("--fail-above", metavar="SHARE", help=f"exit with {TOO_MANY_LOOPS} if more texts loop, such as 0.05 or 5%%")
    add("--out", type=Path, metavar="DIR", help="where to write (default: runs/scan-NAME)")
    add("--encoding", default="utf-8", help="the file's encoding (default: utf-8)")
    add("--min-copies", type=int, default=3, metavar="N", help="the fewest copies in a loop (default: 3)")
    add("--min-bytes", type=int, default=60, metavar="N", help="a loop's least length in UTF-8 (default: 60)")
    add("--exact-only", action="store_true", help="count only identical copies within one text")
    add("--format", help="read as jsonl, json, csv, tsv, parquet, xlsx, eval, txt (a text a line) or md (one text)")


def carry_out(options: Namespace) -> int:
    limit = None if options.fail_above is None else _share(options.fail_above)
    from ..detect.scan.findings import rates_table, summary
    from ..detect.scan.folder import default_folder
    from ..detect.scan.outputs import write_scan
    from ..detect.scan.scan import Scan
    from ..detect.scan.sources import PAGE
    from ..text.files import typed_path

    by = list(dict.fromkeys(options.by))
    scan = Scan(options.column, by, options.min_copies, options.min_bytes, options.exact_only)
    out = typed_path(options.out) if options.out else default_folder(options.paths)
    tally = write_scan(scan, options.paths, out, options.encoding, options.format)
    rates = tally.rates()
    tables = [f"\nBy {column}:\n{rates_table(groups).text}\n" for column, groups in rates[1:].groupby("column")]
    print(printable("\n".join([*summary(tally), *tables, f"Report: {out.resolve() / PAGE}"])))
    if limit is not None and Fraction(int(rates.looping[0]), int(rates.texts[0])) > limit:
        print(f"repetition-lab: The share of texts with a loop is above {options.fail_above.strip()}.", file=sys.stderr)
        return TOO_MANY_LOOPS
    return 0


def _share(typed: str) -> Fraction:
    """Read a share exactly, so that 7 texts in 100 are not above 7%.

    >>> _share("7 %") == _share("0.07") == _share("0,07")
    True
    """
    number = typed.strip().replace(",", ".")
    try:
        if re.search(r"[eE][-+]?[\d_]{4}", number):  # Fraction would work out that power of ten
            raise ValueError
        share = Fraction(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
    except (ValueError, ZeroDivisionError):
        share = Fraction(-1)
    # No rate is above 1, so a check with "1", meant as 1%, could never fail.
    if not 0 <= share < 1:
        raise InputError(
            f'--fail-above takes a share below 1, such as 0.05, or a percentage, such as 5%, not "{typed}".'
        )
    return share
