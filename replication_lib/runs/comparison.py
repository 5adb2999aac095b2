"""Read finished runs, and find what differs between them."""

import hashlib
import io
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import InputError
from ..report.wording import model_name
from .folder import WITHOUT_EFFECT, RunFolder
from .settings import resolve_settings

MOST_RUNS = 24


@dataclass(frozen=True)
class StoredRun:
    label: str
    folder: RunFolder
    description: dict[str, Any]

    def table(self, name: str) -> pd.DataFrame | None:
        """Return a table, unless the run has not made it or it has been changed since."""
        content = self.folder.read_output(self.description, f"tables/{name}.parquet")
        return pd.read_parquet(io.BytesIO(content)) if content else None

    @property
    def facts(self) -> dict[str, Any]:
        """All that could make its results differ from another's. A setting newer than the run was at its default."""
        run = self.description
        defaults = resolve_settings({"profile": run["settings"]["profile"]}).model_dump()
        return {
            **{name: value for name, value in (defaults | run["settings"]).items() if name not in WITHOUT_EFFECT},
            "model commit": run["model"]["revision"][:12],
            "BOS token": run["model"]["bos_id"],
            "ran on": run["model"]["device"],
            "corpus fingerprint": run["corpus"]["fingerprint"][:12],
            "prompts drawn": run["corpus"]["prompts"],
            **run["libraries"],
            **run["model"]["libraries"],
            **{f"version of the {stage} stage": number for stage, number in run["stages"].items()},
            **dict(self._notebook_digests()),
        }

    def _notebook_digests(self) -> Iterator[tuple[str, str]]:
        for path in sorted(self.folder.path.glob("notebooks/*.ipynb")):
            if content := self.folder.read_output(self.description, f"notebooks/{path.name}"):
                cells = [cell for cell in json.loads(content)["cells"] if not cell["metadata"].get("tags")]
                code = json.dumps([cell["source"] for cell in cells if cell["cell_type"] == "code"])
                yield f"code of {path.stem}", hashlib.sha256(code.encode()).hexdigest()[:8]


def open_runs(paths: Sequence[str | Path]) -> list[StoredRun]:
    runs = labelled_runs(paths)
    if not 2 <= len(runs) <= MOST_RUNS:
        raise InputError(f"Name from 2 to {MOST_RUNS} different run folders to compare, not {len(runs)}.")
    for run in runs:
        if not run.folder.read_output(run.description, "report/index.html") and run.table("loops") is None:
            raise InputError(f"{run.folder.path} has no finished section. Run it to the end first.")
    return runs


def labelled_runs(paths: Sequence[str | Path]) -> list[StoredRun]:
    folders = list({folder.path: folder for folder in map(RunFolder, paths)}.values())
    descriptions = [folder.stored_run() for folder in folders]
    labels = [model_name(run["settings"]) for run in descriptions]
    for detail in ([folder.path.name for folder in folders], [str(place + 1) for place in range(len(folders))]):
        counts = Counter(labels)
        labels = [
            f"{label} ({more})" if counts[label] > 1 else label for label, more in zip(labels, detail, strict=True)
        ]
    return [StoredRun(*parts) for parts in zip(labels, folders, descriptions, strict=True)]


def differing_settings(runs: Sequence[StoredRun]) -> pd.DataFrame:
    """Return a row for each fact on which the runs disagree, and a column for each run."""
    facts = {run.label: run.facts for run in runs}
    names = dict.fromkeys(name for known in facts.values() for name in known)
    differing = {
        name: [known.get(name) for known in facts.values()]
        for name in names
        if len({repr(known[name]) for known in facts.values() if name in known}) > 1
    }
    return pd.DataFrame(list(differing.values()), index=list(differing), columns=list(facts), dtype=object)


def stacked(runs: Sequence[StoredRun], name: str) -> pd.DataFrame:
    """Join the runs' tables of this name, with a `run` column."""
    tables = [table.assign(run=run.label) for run in runs if (table := run.table(name)) is not None and len(table)]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame({"run": []})
