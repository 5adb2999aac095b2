"""The `repetition-lab` command."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence

from .commands import compare, cure, notebooks, report, run, scan
from .errors import InputError, printable, unknown_name

# Each imports its machinery only when it is carried out, so that --help is instant.
_COMMANDS = {"run": run, "report": report, "scan": scan, "cure": cure, "compare": compare, "notebooks": notebooks}


def main(arguments: Sequence[str] | None = None) -> int:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # its retry log would bury our own message
    if "OMP_WAIT_POLICY" not in os.environ:
        # torch's idle threads spin a hundred times as long by default, and so starve each other beside a busy process.
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a user's text may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="repetition-lab", description="Find out why a language model gets stuck in a loop."
    )
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        # With abbreviations, a new flag could break a command that worked.
        command.add_arguments(subparsers.add_parser(name, help=command.__doc__, allow_abbrev=False))
    options, unknown = parser.parse_known_args(arguments)
    try:
        if unknown:
            flags = ["--" + name.replace("_", "-") for name in vars(options) if name not in ("command", "paths")]
            raise unknown_name("option", unknown[0].split("=")[0], flags)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {printable(message)}", file=sys.stderr)
            status = _COMMANDS[options.command].carry_out(options)
        sys.stdout.flush()
        return status
    except InputError as error:
        print(f"repetition-lab: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # whoever was reading, such as head, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would fail again as it exits
        return 141
    except KeyboardInterrupt:
        advice = " The same command resumes the run." if options.command in ("run", "cure") else ""
        print(f"\nrepetition-lab: Stopped.{advice}", file=sys.stderr)
        return 130
