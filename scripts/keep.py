"""Store a run's finished stages without the corpus's text, for `repetition-lab run --start-from`."""

import argparse
from pathlib import Path

from replication_lib.runs.folder import RunFolder
from replication_lib.runs.kept import keep
from replication_lib.runs.run import Run
from replication_lib.runs.settings import resolve_settings

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder; it may still be running")
    parser.add_argument("folder", type=Path, metavar="DIR", help="where to store them")
    options = parser.parse_args()
    keep(Run(resolve_settings(RunFolder(options.run).stored_run()["settings"]), options.run), options.folder)
