"""Read a stage's shards from the store, and compute the missing ones: in turn, side by side, or on workers."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextvars import copy_context
from threading import Event
from typing import Any

import pandas as pd
import torch

from ..errors import InputError
from ..progress import portion, progress, say
from ..store import Store, from_bytes, to_bytes

Compute = Callable[[pd.DataFrame], Any]
# Yields each part's place and its result, as they finish.
Schedule = Callable[[Compute, Sequence[pd.DataFrame]], Iterator[tuple[int, Any]]]


def cut(rows: pd.DataFrame, size: int) -> list[pd.DataFrame]:
    # No rows still make one shard, which has the columns.
    return [rows.iloc[start : start + size] for start in range(0, max(len(rows), 1), size)]


def read_or_compute(
    store: Store, kind: str, keys: Sequence[Any], parts: Sequence[pd.DataFrame], compute: Compute, schedule: Schedule
) -> list[Any]:
    shards = [store.read(kind, key) for key in keys]
    missing = [place for place, shard in enumerate(shards) if shard is None]
    if not missing:
        return shards
    if len(missing) < len(shards):
        say(f"  {kind}: {len(shards) - len(missing):,} of {len(shards):,} shards are already there")
    work = [parts[place] for place in missing]
    finishing = schedule(compute, work)  # it may load the model, which must not count towards the time remaining
    with progress(kind, sum(map(len, work))):
        for place, result in finishing:
            shards[missing[place]] = result
            store.write(kind, keys[missing[place]], result)
    return shards


def as_stored(result: Any, what: str) -> Any:
    """Return a stage's result as the store would give it back, so that a resumed run equals a fresh one."""
    if isinstance(result, torch.nn.Module):
        result = result.state_dict()
    if isinstance(result, torch.Tensor):
        return result.detach().cpu()
    if isinstance(result, dict) and result and all(isinstance(one, torch.Tensor) for one in result.values()):
        return {name: one.detach().cpu() for name, one in result.items()}
    return from_bytes(to_bytes(with_index_as_columns(result, what)))


def with_index_as_columns(table: Any, what: str) -> pd.DataFrame:
    """An index is not stored, so one that has a name, as after groupby, becomes columns."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{what} must be a pandas DataFrame, not {type(table).__name__}.")
    named = [name for name in table.index.names if name is not None and name not in table.columns]
    return table.reset_index(named) if named else table


def in_turn(compute: Compute, parts: Sequence[pd.DataFrame]) -> Iterator[tuple[int, Any]]:
    for place, part in enumerate(parts):
        with portion(len(part)):
            shard = compute(part)
        yield place, shard


def side_by_side(compute: Compute, parts: Sequence[pd.DataFrame], at_once: int) -> Iterator[tuple[int, Any]]:
    """torch releases the interpreter while it computes, so threads are enough. An error stops the others."""
    stopped, threads = Event(), torch.get_num_threads()

    def on_one_core(part: pd.DataFrame) -> Any:
        torch.get_num_threads()  # a thread's first call would otherwise reset the next line
        torch.set_num_threads(1)  # however many run at once, so that their number changes no result
        torch.set_flush_denormal(True)  # sharp attention is full of them, and they are slow; this thread only
        with portion(len(part), stopped):
            return compute(part)

    pool = ThreadPoolExecutor(at_once)
    try:
        places = {pool.submit(copy_context().run, on_one_core, part): place for place, part in enumerate(parts)}
        for future in as_completed(places):
            yield places[future], future.result()
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
