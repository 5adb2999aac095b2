"""Send a run's work to Dask workers. Each keeps its own copy of the run, and so loads the model once."""

import io
import json
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial, reduce
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from ..errors import InputError
from ..progress import portion, silence
from .cluster import extra, lasting_cluster, spread
from .settings import resolve_settings
from .shards import Compute

# A worker can have several threads, and one job's ablation must not reach another's passes.
_ONE_AT_A_TIME = threading.Lock()


def on_workers(
    run: Any, paths: Mapping[int, tuple[str, ...]], job: Compute, parts: Sequence[pd.DataFrame]
) -> Iterator[tuple[int, Any]]:
    """Yield each part's place and `job(part)`, as they finish.

    `paths` leads from the run to the objects of which a worker uses its own, by their ids.
    """
    address = run.settings.scheduler or lasting_cluster(run.settings.workers)

    class Packer(extra("cloudpickle").Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> tuple[str, ...] | None:
            return paths.get(id(value))

    packed = io.BytesIO()
    packed.write(json.dumps([_settings_anywhere(run), str(run.folder.path), _identity(run)]).encode() + b"\n")
    Packer(packed).dump(job)
    for place, result in spread(address, partial(_work, type(run)), packed.getvalue(), parts):
        with portion(len(parts[place])):
            pass  # which moves the bar on
        yield place, result


def _work(open_run: Callable[..., Any], packed: bytes, part: pd.DataFrame) -> Any:
    stream = io.BytesIO(packed)
    with _ONE_AT_A_TIME, silence():
        _take_own_gpu()
        run = _own_run(open_run, stream.readline())

        class Unpacker(pickle.Unpickler):
            def persistent_load(self, path: tuple[str, ...]) -> Any:
                return reduce(getattr, path, run)

        return Unpacker(stream).load()(part)


def _take_own_gpu() -> None:
    """Workers that were started on one machine are numbered, and take its GPUs in turn."""
    number = extra("distributed").get_worker().name
    if isinstance(number, int) and (count := torch.cuda.device_count()) > 1:
        torch.cuda.set_device(number % count)


@lru_cache(maxsize=1)
def _own_run(open_run: Callable[..., Any], header: bytes) -> Any:
    settings, out, expected = json.loads(header)
    try:
        run = open_run(resolve_settings(settings), out)
    except InputError as error:
        raise InputError(f"On a worker: {error} Workers need the same files at the same paths.") from None
    if differing := [name for name, value in _identity(run).items() if value != expected.get(name)]:
        raise InputError(
            f"A worker differs from this machine in its {differing[0]}, so its results could too. "
            "Give every machine the same environment, model and corpus."
        )
    return run


def _identity(run: Any) -> dict[str, Any]:
    return {name: facts for name, facts in run.description.items() if name != "settings"}


def _settings_anywhere(run: Any) -> dict[str, Any]:
    """A worker has another working directory."""
    settings = run.settings.model_dump()
    paths = {name: Path(settings[name]).expanduser() for name in ("model", "corpus") if settings[name] != "builtin"}
    return settings | {name: str(path.absolute()) for name, path in paths.items() if path.exists()}
