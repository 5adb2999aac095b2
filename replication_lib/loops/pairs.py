"""One unit in three contexts: the loop as it arose, its ICL twin, and a control."""

import random
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import pandas as pd

from .cycles import classify, unit_key
from .tables import require_loops

CONDITIONS = ("natural", "icl", "icl_prefixed")
# Each alignment is named after the column that it holds equal between the conditions.
ALIGNMENTS = ("cycle", "copies_in_context")

_COLUMNS = {
    "prompt": "str",
    "unit": "str",
    "unit_ids": "object",
    "onset": "int64",
    "period": "int64",
    "copies": "int64",
    "sustained": "bool",
    "prior_overlap": "float64",
    **{f"{condition}_prefix_ids": "object" for condition in CONDITIONS},
}


def build_pairs(
    loops: pd.DataFrame, *, filler: Mapping[str, Sequence[int]] | None = None, seed: int = 0
) -> pd.DataFrame:
    """Return a pair for each row of `generate`'s table whose outcome is `cycle`.

    `filler` maps prompts to the token ids of their documents, without BOS: the human text for
    `icl_prefixed`. By default it is the table's own prompts. A pair never gets its own document,
    and has no control if the others are too short.
    """
    require_loops(loops)
    rows = list(loops.assign(bos=loops.get("bos", False)).itertuples())
    if filler is None:
        filler = {row.prompt: row.prompt_ids[int(row.bos) :] for row in rows}
    documents = sorted((prompt, _ints(ids)) for prompt, ids in filler.items() if len(ids))
    records = [_pair(row, documents, seed) for row in rows if row.outcome == "cycle"]
    pairs = pd.DataFrame(records, columns=list(_COLUMNS)).astype(_COLUMNS)
    pairs.attrs = loops.attrs  # they name the ablated heads, if there were any
    return pairs


def with_pair_numbers(pairs: pd.DataFrame) -> pd.DataFrame:
    """Add the `pair` column. It is the index, which a filtered table keeps, so that results can still be joined."""
    indexed = pairs.index.is_unique and pd.api.types.is_integer_dtype(pairs.index)
    return pairs if "pair" in pairs else pairs.assign(pair=pairs.index if indexed else range(len(pairs)))


def copies_in_context(condition: str, cycle: int) -> int:
    """The paper's numbering gives ICL one copy more than Natural at the same cycle."""
    return cycle if condition == "natural" else cycle + 1


def prefix(pair: Any, condition: str) -> list[int] | None:
    """Return what stands before the first copy, or None if the pair lacks this condition."""
    ids = getattr(pair, f"{condition}_prefix_ids")
    return None if ids is None else _ints(ids)


def context(pair: Any, condition: str, cycle: int) -> list[int]:
    """Return the tokens before the copy that is measured at `cycle`."""
    return (prefix(pair, condition) or []) + _ints(pair.unit_ids) * copies_in_context(condition, cycle)


def measured_cycles(pair: Any, cycles: int, context_length: int) -> int:
    """Count the cycles that were generated, and that fit the context in every condition."""
    longest = max(len(context(pair, condition, 0)) for condition in CONDITIONS)
    return max(0, min(cycles, pair.copies, (context_length - longest) // pair.period))


def aligned(table: pd.DataFrame) -> pd.DataFrame:
    """Stack a table by cycle under both ways of lining the conditions up: add `alignment`, and its value as `step`.

    At equal copies ICL reaches one step further than Natural, so a step keeps only the pairs that have Natural there.
    """
    stacked = pd.concat([table.assign(alignment=name, step=table[name]) for name in ALIGNMENTS], ignore_index=True)
    natural = stacked.condition.eq("natural").groupby([stacked.alignment, stacked.step, stacked.pair]).transform("any")
    return stacked[natural].reset_index(drop=True)


def fixed_cohort(table: pd.DataFrame, cycles: int) -> pd.DataFrame:
    """Keep only pairs measured at every cycle: long units dropping out would otherwise bend the curve."""
    return table[table.pair.isin(table.pair[table.cycle == cycles - 1])]


def _pair(loop: Any, documents: list[tuple[str, list[int]]], seed: int) -> tuple:
    prompt_ids, generated = _ints(loop.prompt_ids), _ints(loop.generated_ids)
    onset, period = int(loop.onset), int(loop.period)
    unit = generated[onset : onset + period]
    natural = prompt_ids + generated[:onset]
    start = prompt_ids[: int(loop.bos)]
    unrelated = _unrelated_text(documents, loop.prompt, len(natural) - len(start), seed)
    seen = set(pairwise(natural))
    return (
        loop.prompt,
        unit_key(unit),
        unit,
        onset,
        period,
        (len(generated) - onset) // period,
        classify(generated, ended=False).sustained,
        sum(bigram in seen for bigram in pairwise(unit)) / max(1, period - 1),
        natural,
        start,
        None if unrelated is None else start + unrelated,
    )


def _unrelated_text(documents: list[tuple[str, list[int]]], prompt: str, length: int, seed: int) -> list[int] | None:
    """Join other documents until there are `length` tokens. None is used twice: that would be a loop itself."""
    first = random.Random(f"{seed} {prompt}").randrange(len(documents) or 1)
    text: list[int] = []
    for place in range(first, first + len(documents)):
        other, ids = documents[place % len(documents)]
        if other != prompt:
            text += ids
        if len(text) >= length:
            return text[:length]
    return None


def _ints(ids: Sequence[int]) -> list[int]:
    # Lists come back from Parquet as arrays, on which + and * would do arithmetic.
    return [int(token) for token in ids]
