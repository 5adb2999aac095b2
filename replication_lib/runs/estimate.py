"""Predict what a run costs: run its notebooks on a small sample, and scale each stage's time and files."""

import json
import time
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from importlib.resources import files
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

import pandas as pd
import psutil
from tqdm import tqdm

from ..progress import say
from .checks import refuse_misfits
from .kernel import Kernel
from .notebook_files import by_notebook, cell_parameters, notebook_paths, selected_notebooks
from .run import Run
from .settings import Settings
from .stages import TIMINGS

_SIZES = tomllib.loads(files(__package__).joinpath("estimate.toml").read_text(encoding="utf-8"))
OUR_STAGES = _SIZES["grows_with"]


def estimate(
    settings: Settings, only: Sequence[str] | None, notebooks: Path | None, own: Mapping[str, str]
) -> pd.DataFrame:
    """Return each section's `seconds`, peak `memory` and `disk`, as in an empty folder and on one process."""
    paths, costs = notebook_paths(notebooks), {}
    names, given = selected_notebooks(paths, only, settings.profile), by_notebook(paths, own)
    with TemporaryDirectory() as out, closing(Kernel()) as kernel:
        run = Run(settings, out)
        refuse_misfits(run, {setting for name in names for setting in cell_parameters(paths[name])})
        run.folder.claim(run.description)
        full = settings.model_dump() | {"prompts": len(run.prompts)}
        sample = full | {name: _capped(full[name], most) for name, most in _SIZES["sample"].items()}
        for name in names:
            say(f"Timing a sample of {name}")
            (log := Path(out, TIMINGS)).write_text("")
            before, started = _bytes_by_stage(Path(out)), time.monotonic()
            with _peak_memory() as memory:
                kernel.execute(paths[name], sample | given[name] | {"out": out})
            seconds = time.monotonic() - started
            timings = map(json.loads, log.read_text().splitlines())
            seconds += sum(taken * (_growth(stage, full, sample) - 1) for stage, taken in timings)
            written = _bytes_by_stage(Path(out)) - before
            disk = written.total() + sum(  # a stage's table is about as large as its shards
                2 * size * (_growth(stage, full, sample) - 1) for stage, size in written.items() if stage
            )
            costs[name] = {"seconds": seconds, "memory": max(memory), "disk": disk}
    return pd.DataFrame.from_dict(costs, orient="index")


def estimate_text(costs: pd.DataFrame) -> str:
    whole = pd.DataFrame([costs.agg({"seconds": "sum", "memory": "max", "disk": "sum"})], index=["the whole run"])
    rows = pd.concat([costs, whole])
    table = pd.DataFrame(
        {
            "Time": rows.seconds.map(_duration),
            "Memory": [tqdm.format_sizeof(size, "B") for size in rows.memory],
            "Disk": [tqdm.format_sizeof(size, "B") for size in rows.disk],
        }
    )
    return (
        f"{table.to_string(col_space=12)}\n\nThese are for an empty run folder and one process, scaled up from a small "
        "sample. The times tend to be too high. Memory is the sample's own peak; full batches take more."
    )


def _capped(value: int | list, most: int) -> int | list:
    return value[:most] if isinstance(value, list) else min(value, most)


def _growth(stage: str, full: Mapping, sample: Mapping) -> float:
    """Say how many times larger a stage is in the full run. A user's own is taken to grow with the prompts."""

    def size(settings: Mapping, name: str) -> int:
        value = settings[name]
        if isinstance(value, list):
            return len(value)
        return min(value, settings["prompts"]) if name.endswith("_pairs") else value  # a prompt gives one pair at most

    return prod(size(full, name) / size(sample, name) for name in OUR_STAGES.get(stage, ["prompts"]))


def _bytes_by_stage(out: Path) -> Counter[str]:
    """Count under "" all that is no shard of a table, such as lenses and toy models."""
    sizes = Counter[str]()
    for path in filter(Path.is_file, out.rglob("*")):
        sizes[path.parent.name if path.match("shards/*/*.parquet") else ""] += path.stat().st_size
    return sizes


@contextmanager
def _peak_memory() -> Iterator[list[int]]:
    """Yield a list that gains readings of this process's memory, with its kernel's."""
    readings, done, process = list[int](), Event(), psutil.Process()

    def watch() -> None:
        while not done.wait(0.2 if readings else 0):
            with suppress(psutil.Error):  # a kernel has just ended
                readings.append(sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))

    watcher = Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        done.set()
        watcher.join()


def _duration(seconds: float) -> str:
    """Round a time to what an estimate can promise.

    >>> _duration(42.4), _duration(600), _duration(30_000)
    ('42 s', '10 min', '8.3 h')
    """
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
