"""Decode many cases under one setting, and keep each finished answer."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from ...decoding.decoder import Row
from ...decoding.generation import continuations
from ...decoding.guard import Guard
from ...decoding.remedies import MODEL_DEFAULTS, REMEDIES, UNTOUCHED, setting_name
from ...decoding.remedy_choosers import finish_under, model_defaults
from ...models.model import Model
from ...progress import portion, progress
from ...store import write_whole

_ROWS_BETWEEN_SAVES = 64
_VERSION = 1  # raise it when a fix changes what a remedy writes
_STORED = ["generated_ids", "ended", "alarms", "discarded"]


class Answers:
    """Finished answers, each under a digest of all that determines it. With no folder, nothing is kept."""

    def __init__(self, model: Model, folder: str | Path | None) -> None:
        self._model, self._folder = model, None if folder is None else Path(folder).expanduser()
        self._identity = [_VERSION, model.revision, str(model.dtype), model.device.type, sorted(model.end_ids)]
        self._identity += [version(name) for name in ("repetition-lab", "torch", "transformers")]
        self._known: dict[str, list[Any]] = {}
        for path in self._folder.glob("answers-*.json") if self._folder else ():
            with suppress(ValueError, TypeError):  # a damaged file's answers are written again
                self._known |= json.loads(path.read_bytes())
        self._save({})  # a bad folder fails before the work

    def under(self, setting: tuple[str, float], starts: Mapping[int, Row], plain: Mapping[int, Row]) -> pd.DataFrame:
        """Return a row for each case. A guard starts from the `plain` answer, which it mostly leaves as it is."""
        reuses = setting[0] != UNTOUCHED and REMEDIES[setting[0]].retries is not None
        rows = {case: (plain if reuses else starts)[case] for case in starts}
        limits = {case: len(row.generated) + row.remaining for case, row in starts.items()}
        shared: list[object] = [self._identity, setting, setting[0] == MODEL_DEFAULTS and model_defaults(self._model)]
        shared += [REMEDIES[setting[0]].retries, Guard.design] if reuses else []
        names = {
            case: _digest([shared, row.tokens, row.prompt_length, row.key, limits[case]]) for case, row in rows.items()
        }
        # Every row of a batch pays for attention over its longest.
        missing = sorted(
            (case for case in rows if names[case] not in self._known),
            key=lambda case: len(starts[case].tokens) + starts[case].remaining,
        )
        with progress(setting_name(*setting), len(missing)):
            for first in range(0, len(missing), _ROWS_BETWEEN_SAVES):
                part = missing[first : first + _ROWS_BETWEEN_SAVES]
                batch = [
                    Row(list(row.tokens), row.prompt_length, row.key, row.remaining, ended=row.ended)
                    for row in map(rows.__getitem__, part)
                ]
                with portion(len(part)):
                    guards = finish_under(
                        self._model, batch, *setting, limits=[limits[case] for case in part] if reuses else None
                    )
                counts = [(guard.alarms, guard.discarded) for guard in guards] if guards else [(0, 0)] * len(part)
                done = zip(part, batch, counts, strict=True)
                self._save({names[case]: [row.generated, row.ended, *more] for case, row, more in done})
        records = [
            (case, *setting, row.tokens[: row.prompt_length], *self._known[names[case]]) for case, row in rows.items()
        ]
        table = pd.DataFrame(records, columns=["case", "remedy", "strength", "prompt_ids", *_STORED])
        vocabulary = self._model.vocabulary
        table["gave_up"] = reuses and table.alarms > REMEDIES[setting[0]].retries
        return table.assign(prompt=table.prompt_ids.map(vocabulary.decode), text=continuations(vocabulary, table))

    def _save(self, new: dict[str, list[Any]]) -> None:
        self._known |= new
        if self._folder:
            write_whole(self._folder / f"answers-{_digest(list(new))}.json", json.dumps(new).encode())


def _digest(determinants: Any) -> str:
    return hashlib.sha256(json.dumps(determinants).encode()).hexdigest()[:32]
