"""Make a function a stage: cut into shards, cached, resumable, and spread over workers."""

import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import InputError, require_count
from ..heads.means import MEAN_DOCUMENTS
from ..loops.pairs import with_pair_numbers
from ..models.precision import full_float32
from ..progress import say
from ..store import Store, to_bytes
from .description import RESULTS_VERSION
from .files_read import files_read, have_changed
from .fingerprint import Parts, fingerprint, quoted_globals
from .inputs import Inputs
from .origins import Origin
from .publishing import publish
from .remote import on_workers
from .settings import WITHOUT_EFFECT, Settings
from .shards import Compute, as_stored, cut, in_turn, read_or_compute, side_by_side, with_index_as_columns

_FILES = ".files"  # what each shard read; no stage can have this name
TIMINGS = "timings.jsonl"  # where a run folder has this file, each stage adds its seconds


class Stages(Inputs):
    def __init__(self, settings: Settings, out: str | Path, published: dict[str, Any] | None = None) -> None:
        super().__init__(settings, out, published)
        self.parameters: dict[str, Any] = {}  # the notebook's own
        self.origin: Callable[[], Origin] = Origin  # of what is being saved now

    def stage(
        self,
        function: Callable[..., Any],
        rows: pd.DataFrame | None = None,
        name: str | None = None,
        shard_size: int | None = None,
        *,
        model: bool = True,
        store: bool = True,
        at_once: int = 1,
    ) -> Any:
        """Call `function(model, some_rows)` on each shard of `rows`, and store the joined results as a table.

        Finished shards are kept under a digest of the function's code, of every variable and function that it
        uses, of their rows and of the model. So a killed run resumes, and an edited function runs afresh. So does
        one that read a file which has changed since.

        Without `rows` the call leaves them out, and with `model=False` the model. `store=False` saves no table.
        Tensors, or a torch module's weights, come back as they are: with `rows`, in a list with one for each shard.
        `at_once` shards are computed side by side, on a core each.
        """
        name = _checked_name(name or getattr(function, "__name__", ""))
        require_count("shard_size", size := self.settings.shard_size if shard_size is None else shard_size)
        require_count("at_once", at_once)
        if at_once > 1 and model:
            raise InputError("Threads take turns with the model, so at_once needs model=False. Use workers instead.")
        given = pd.DataFrame(index=[0]) if rows is None else with_index_as_columns(rows, "A stage's rows")
        parts = cut(with_pair_numbers(given) if "unit_ids" in given else given, size)
        described = self.description["model"]
        engine = described if model else [described["device"], described["libraries"]["torch"]]
        quoted, code = quoted_globals(function), fingerprint(function, Parts(self._paths(), self._stand_in))

        def key(part: pd.DataFrame) -> list[Any]:
            return [RESULTS_VERSION, engine, code, fingerprint(part)]

        def compute(part: pd.DataFrame) -> Any:
            getattr(function, "__globals__", {}).update(quoted)  # these would not reach a worker otherwise
            arguments = ([self.model] if model else []) + ([] if rows is None else [part.copy()])
            with self._leaving_the_model(name, model), files_read(but=self.folder.path / "shards") as files:
                result = as_stored(function(*arguments), f"What {name} returns")
            if files:
                read = pd.DataFrame(files.items(), columns=["file", "state"])
                Store(self.folder.path / "shards").write(_FILES, [name, key(part)], read)
            return result

        keys = list(map(key, parts))
        shards = self._shards(name, keys, parts, compute, model=model, at_once=at_once)
        if not isinstance(shards[0], pd.DataFrame):
            return shards[0] if rows is None else shards
        table = pd.concat([shard for shard in shards if len(shard)] or shards[:1], ignore_index=True)
        return self.save(name, table) if store else table

    def save(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        """Store a table as tables/NAME.parquet, and hand it back."""
        stored = with_index_as_columns(table, f'The table "{name}"')
        if self.parameters:
            stored = stored.copy()
            stored.attrs["parameters"] = json.loads(json.dumps(self.parameters, default=repr))
        origin = Origin(self.origin().notebook) if self.hooked else self.origin()
        self._write(f"tables/{_checked_name(name)}.parquet", to_bytes(stored), origin)
        return table

    def _write(self, name: str, content: bytes, origin: Origin) -> None:
        if self.folder.write(self.description, name, content, origin) and "report/index.html" in self.folder.outputs():
            publish(self.folder, self.description)  # without the page that showed the old numbers

    @property
    def store(self) -> Store:
        """The run's shards. A stage may keep its checkpoints there too."""
        if not self.folder.holds_a_run():
            self.folder.claim(self.description)
        return Store(self.folder.path / "shards")

    def _shards(
        self,
        kind: str,
        keys: Sequence[Any],
        parts: Sequence[pd.DataFrame],
        compute: Compute,
        *,
        model: bool = True,
        at_once: int = 1,
    ) -> list[Any]:
        if self.hooked:  # a hook can change anything, and no key can tell which one was there
            say(f"{kind}: the model is hooked or edited, so nothing is cached. A hook inside the stage would be.")
            return [compute(part) for part in parts]

        def schedule(job: Compute, work: Sequence[pd.DataFrame]) -> Iterator[tuple[int, Any]]:
            if self.settings.workers or self.settings.scheduler:
                return on_workers(self, self._paths(), job if model else partial(_on_one_core, job), work)
            if model:
                _ = self.model
            return self._timed(kind, in_turn(job, work) if model else side_by_side(job, work, at_once))

        with self.folder.locked():
            self.folder.claim(self.description)
            for key in keys:
                if have_changed(self.store.read(_FILES, [kind, key])):
                    self.store.forget(kind, key)
                    self.store.forget(_FILES, [kind, key])
            return read_or_compute(self.store, kind, keys, parts, compute, schedule)

    def _timed(self, kind: str, finishing: Iterator[Any]) -> Iterator[Any]:
        started = time.monotonic()
        yield from finishing
        if (log := self.folder.path / TIMINGS).exists():
            with log.open("a") as file:
                print(json.dumps([kind, time.monotonic() - started]), file=file)

    @contextmanager
    def _leaving_the_model(self, name: str, uses_model: bool) -> Iterator[None]:
        with self.model.in_use() if uses_model else full_float32():
            hooked = self.hooked
            yield
            if self.hooked and not hooked:
                self.model.bridge.reset_hooks(including_permanent=True)
                raise InputError(
                    f"{name} left a hook on the model, or edited its weights, which would change every later result. "
                    "Add hooks in a `with model.bridge.hooks(...)` block, and put weights back as they were."
                )

    def _paths(self) -> dict[int, tuple[str, ...]]:
        """Find the run and its large parts, wherever a function refers to them."""
        loaded = [name for name in ("settings", "vocabulary", "model", "means") if name in vars(self)]
        return {id(self): (), **{id(vars(self)[name]): (name,) for name in loaded}}

    def _stand_in(self, path: tuple[str, ...]) -> Any:
        """Return what determines an attribute of the run, without loading the model."""
        match path:
            case ("settings", name, *_) if name in Settings.model_fields:
                return getattr(self.settings, name)
            case ("prompts" | "texts" | "lens_texts" | "parameters" as name, *_):
                return getattr(self, name)
            case ("model" | "vocabulary" | "layout", *_):
                return self.description["model"]
            case ("means", *_):
                return [self.description["model"], self.texts[:MEAN_DOCUMENTS]]
            case ("documents", *_):
                return self.description["corpus"]["fingerprint"]
            case ("store" | "device", *_):
                return self.device.type
        settings = {name: value for name, value in self.description["settings"].items() if name not in WITHOUT_EFFECT}
        return [self.description["model"], self.description["corpus"], settings, self.parameters]


def _on_one_core(job: Compute, part: pd.DataFrame) -> Any:
    ((_, result),) = side_by_side(job, [part], 1)
    return result


def _checked_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r'[^./\\<>:"|?*\x00-\x1f][^/\\<>:"|?*\x00-\x1f]{0,199}', name):
        raise InputError(f'{name!r} cannot name a file. Give a name such as "my_measure"; a stage takes it as name=.')
    return name
