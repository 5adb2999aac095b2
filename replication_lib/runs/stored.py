"""Read a finished run, with no model."""

import hashlib
import json
from base64 import b64decode
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ..errors import InputError, unknown_name
from ..report.theme import title_of
from ..report.wording import model_name, source
from ..store import from_bytes, to_bytes
from .folder import RunFolder
from .origins import Origin
from .settings import WITHOUT_EFFECT, resolve_settings

SCORECARD = "08_scorecard"  # it judges the other notebooks' tables, so it runs after them
_PLOT = "application/vnd.plotly.v1+json"


@dataclass(frozen=True, repr=False)
class StoredRun:
    label: str
    folder: RunFolder
    description: dict[str, Any]

    def table(self, name: str) -> pd.DataFrame | None:
        """Return a table, unless the run has not made it or it has been changed since."""
        content = self.folder.read_output(self.description, f"tables/{name}.parquet")
        return from_bytes(content) if content else None

    def judged(self, name: str) -> pd.DataFrame | None:
        """Return a table only if our own method made it."""
        return None if name in self.edited else self.table(name)

    @property
    def edited(self) -> list[str]:
        """The tables that an edited notebook made, or a user's own."""
        outputs = self.folder.outputs()
        return [
            Path(name).stem
            for name, origin in outputs.items()
            if name.startswith("tables/")
            and not (origin.shipped and outputs.get(f"notebooks/{origin.notebook}.ipynb", origin).shipped)
        ]

    @property
    def damaged(self) -> list[str]:
        """The tables that have been changed or removed since they were stored."""
        stored = [name for name in self.folder.outputs() if name.startswith("tables/")]
        return [Path(name).stem for name in stored if not self.folder.read_output(self.description, name)]

    def save(self, name: str, table: pd.DataFrame) -> None:
        """Store a table of the scorecard's, which may rest on any setting."""
        self.folder.write(self.description, f"tables/{name}.parquet", to_bytes(table), Origin(SCORECARD, shipped=True))

    @property
    def settings(self) -> dict[str, Any]:
        return self.description["settings"]

    @property
    def tables(self) -> Mapping[str, pd.DataFrame]:
        """The tables by name, each read when it is asked for."""
        return _Tables(self)

    @property
    def figures(self) -> dict[str, go.Figure]:
        """The report's plotly figures, by title. Each is a copy, to restyle."""
        figures: dict[str, go.Figure] = {}
        for name in sorted(self.folder.outputs()):
            for cell in (
                json.loads(self._whole(name), object_hook=_unpacked)["cells"] if name.startswith("notebooks/") else ()
            ):
                for data in filter(None, (output.get("data", {}).get(_PLOT) for output in cell.get("outputs", []))):
                    figure = go.Figure(data["data"], data["layout"], skip_invalid=True)
                    title = title_of(figure) or Path(name).stem
                    figures[f"{title} ({len(figures) + 1})" if title in figures else title] = figure
        return figures

    def _whole(self, name: str) -> bytes:
        if not (content := self.folder.read_output(self.description, name)):
            raise InputError(f"{name} in {self.folder.path} is not as the run left it. Run again to restore it.")
        return content

    def __repr__(self) -> str:
        return f"A run of {source(self.description)}. Its tables: {', '.join(self.tables)}."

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
            "version of the results": run.get("results", 1),
            **dict(self._notebook_digests()),
        }

    def _notebook_digests(self) -> Iterator[tuple[str, str]]:
        for path in sorted(self.folder.path.glob("notebooks/*.ipynb")):
            if content := self.folder.read_output(self.description, f"notebooks/{path.name}"):
                cells = [
                    cell
                    for cell in json.loads(content)["cells"]
                    if not {"parameters", "injected-parameters"} & {*cell["metadata"].get("tags", [])}
                ]
                code = json.dumps([cell["source"] for cell in cells if cell["cell_type"] == "code"])
                yield f"code of {path.stem}", hashlib.sha256(code.encode()).hexdigest()[:8]


class _Tables(Mapping[str, pd.DataFrame]):
    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self._names = [Path(name).stem for name in run.folder.outputs() if name.startswith("tables/")]

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self._names:
            raise KeyError(str(unknown_name("table", name, self._names)))
        return from_bytes(self._run._whole(f"tables/{name}.parquet"))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(self._names)


def _unpacked(node: dict[str, Any]) -> Any:
    """plotly stores an array as base64, and does not read that back as numbers."""
    if not {"bdata", "dtype"} <= node.keys():
        return node
    shape = [int(size) for size in str(node.get("shape", "-1")).split(",")]
    return np.frombuffer(b64decode(node["bdata"]), node["dtype"]).reshape(shape)


def load_run(path: str | Path) -> StoredRun:
    """Open a run folder's `.tables`, `.figures` and `.settings`. It loads no model, and changes nothing."""
    return labelled_runs([path])[0]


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
