"""A run's finished work without its corpus's text, so that it can be published and another run can start from it."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from ..decoding.generation import loops_table
from ..errors import InputError, first_line
from ..progress import say
from ..store import from_bytes, key_name, to_bytes, write_whole
from .estimate import OUR_STAGES
from .run import Run
from .shards import cut

_GENERATIONS, _DESCRIPTION = "generations.csv", "run.json"
# A shard is kept only if its other columns are numbers. A `unit` is the ids that the model wrote.
_NAMES = {"unit", "condition", "head", "heads", "step", "change", "readout"}
_LARGEST_SHARD = 2**19
_ROUNDING = ("libraries", "device")


def keep(run: Run, folder: Path) -> None:
    """Store the finished generations, each with its document's row number, and the small shards of numbers."""
    size, characters = run.settings.shard_size, run.settings.prompt_characters
    shards = [run.store.read("generate", run.generation_key(part)) for part in cut(_prompts(run), size)]
    if not (finished := [shard for shard in shards if shard is not None]):
        raise InputError(f"{run.folder.path} has no generations yet.")
    loops, rows = pd.concat(finished), dict[str, int]()
    wanted = {*run.prompts}
    for number, document in enumerate(run.documents()):
        if document[:characters] in wanted:
            rows.setdefault(document[:characters], number)
    ids = [" ".join(map(str, generated)) for generated in loops.generated_ids]
    table = pd.DataFrame({"document": loops.prompt.map(rows), "ended": loops.outcome == "ended", "generated_ids": ids})
    settings = run.description["settings"] | {"corpus": PurePath(run.settings.corpus).name}
    write_whole(folder / _DESCRIPTION, json.dumps(run.description | {"settings": settings}, indent=2).encode() + b"\n")
    write_whole(folder / _GENERATIONS, table.to_csv(index=False).encode())
    for path in run.folder.path.glob("shards/*/*.parquet"):
        # Nothing tells what a user's own stage holds.
        if path.parent.name in OUR_STAGES and path.stat().st_size <= _LARGEST_SHARD:
            shard = _with_prompts(from_bytes(path.read_bytes()), rows)
            if shard is not None and _holds_no_text(shard):
                write_whole(folder / path.relative_to(run.folder.path), to_bytes(shard))


def kept_run(folder: Path) -> dict[str, Any]:
    """Return the description of the run that `keep` stored here."""
    with _readable(folder):
        run = json.loads((folder / _DESCRIPTION).read_bytes())
        _determinants(run)
        return run


def published_shards(run: Run, folder: Path) -> dict[Path, bytes]:
    """Turn what `keep` stored into a run's files. A shard's name holds its key, so only fitting ones are used."""
    kept = kept_run(folder)
    with _readable(folder):
        theirs, written = _determinants(kept), _generations(folder, kept["settings"]["max_new_tokens"])
        paths = folder.glob("shards/*/*.parquet")
        stored = {run.folder.path / path.relative_to(folder): from_bytes(path.read_bytes()) for path in paths}
    if differing := [name for name, value in _determinants(run.description).items() if theirs[name] != value]:
        raise InputError(f"{folder} comes from a run with another {' and '.join(differing)}. Leave out --start-from.")
    if stored and kept["model"] != run.description["model"]:
        say(
            f"Only the generations in {folder} can be used, and all else will be computed again. "
            f"Its other work fits only {_engine(kept)}, and this run has {_engine(run.description)}."
        )
    characters, taken = run.settings.prompt_characters, 0
    prompts = {number: text[:characters] for number, text in enumerate(run.documents()) if number in written}
    known = {prompt: written[number] for number, prompt in prompts.items()}
    shards = {name: _with_prompts(shard, prompts) for name, shard in stored.items()}
    for part in cut(_prompts(run), run.settings.shard_size):
        if all(prompt in known for prompt in part.prompt):
            prompt_ids = run.vocabulary.prompt_ids(part.prompt, run.settings.max_new_tokens)
            found = loops_table(run.vocabulary, [*part.prompt], prompt_ids, [known[prompt] for prompt in part.prompt])
            name = key_name(run.generation_key(part))
            shards[run.folder.path / "shards" / "generate" / f"{name}.parquet"], taken = found, taken + len(part)
    say(f"{folder} has the generations of {taken:,} of the {len(run.prompts):,} prompts, counting whole shards")
    return {path: to_bytes(shard) for path, shard in shards.items() if shard is not None}


@contextmanager
def _readable(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(f"{folder} holds no kept run ({first_line(error)}). Check --start-from.") from error


def _generations(folder: Path, limit: int) -> dict[int, tuple[list[int], bool]]:
    content = (folder / _GENERATIONS).read_bytes()
    table = pd.read_csv(io.BytesIO(content), dtype={"generated_ids": str, "ended": bool}, keep_default_na=False)
    written = {row.document: ([*map(int, row.generated_ids.split())], bool(row.ended)) for row in table.itertuples()}
    if not content.endswith(b"\n") or any(not ended and len(ids) != limit for ids, ended in written.values()):
        raise ValueError(f"{_GENERATIONS} is cut off")
    return written


def _engine(run: dict[str, Any]) -> str:
    libraries = ", ".join(f"{name} {release}" for name, release in sorted(run["model"]["libraries"].items()))
    return f"{libraries} on {run['model']['device']}"


def _prompts(run: Run) -> pd.DataFrame:
    return pd.Series(run.prompts).to_frame("prompt")


def _with_prompts(shard: pd.DataFrame, others: Mapping[Any, Any]) -> pd.DataFrame | None:
    """Swap a shard's prompts for their row numbers, or back. Return None if some have no counterpart."""
    if "prompt" not in shard:
        return shard
    return shard.assign(prompt=shard.prompt.map(others)) if shard.prompt.isin([*others]).all() else None


def _determinants(run: dict[str, Any]) -> dict[str, Any]:
    """Name what a generation depends on, rounding aside."""
    model = {name: value for name, value in run["model"].items() if name not in _ROUNDING}
    settings = {name: run["settings"][name] for name in ("prompt_characters", "max_new_tokens")}
    return {"corpus": run["corpus"]["fingerprint"], "model": model, "decoder": run.get("results", 1), **settings}


def _holds_no_text(shard: pd.DataFrame) -> bool:
    others = shard.select_dtypes(exclude=["number", "bool"]).columns
    return {*others} <= _NAMES and not any("token" in name for name in shard.columns)
