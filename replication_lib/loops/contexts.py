"""A pair's texts as token ids, with the place of each copy."""

from collections.abc import Sequence

import pandas as pd

from ..errors import InputError, require_count, unknown_name
from .pairs import CONDITIONS, prefix, with_pair_numbers

_COLUMNS = {
    "pair": "int64",
    "unit": "str",
    "condition": "str",
    "period": "int64",
    "context_ids": "object",
    "copy_starts": "object",
}


def contexts(
    pairs: pd.DataFrame, copies: int = 3, conditions: Sequence[str] = ("natural", "icl"), *, or_fewer: bool = False
) -> pd.DataFrame:
    """Return a row for each pair and condition: what stands before the loop, and then `copies` of the unit.

    `copy_starts` holds the position of each copy's first token in `context_ids`. A pair is left out if the model
    did not really write that many copies; with `or_fewer`, it is kept with those that it did write.
    """
    require_count("copies", copies)
    if not isinstance(pairs, pd.DataFrame) or "unit_ids" not in pairs:
        raise InputError("contexts takes the table that build_pairs or run.pairs returns.")
    wanted = [conditions] if isinstance(conditions, str) else list(conditions)
    for condition in wanted:
        if condition not in CONDITIONS:
            raise unknown_name("condition", condition, CONDITIONS)
    pairs, rows = with_pair_numbers(pairs), []
    for pair in pairs.itertuples():
        count = min(copies, pair.copies) if or_fewer else copies
        for condition in wanted:
            if 0 < count <= pair.copies and (before := prefix(pair, condition)) is not None:
                ids = before + [int(token) for token in pair.unit_ids] * count
                starts = [*range(len(before), len(ids), pair.period)]
                rows.append((pair.pair, pair.unit, condition, pair.period, ids, starts))
    table = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
    if "held_out" in pairs:
        table["held_out"] = table.pair.isin(pairs.query("held_out").pair)
    table.attrs = pairs.attrs  # they name the ablated heads, if there were any
    return table


def labels(texts: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that a result carries over from its texts, and their index as `row`."""
    kept = [name for name in ("pair", "unit", "condition", "held_out") if name in texts]
    return texts[kept].assign(row=texts.index).reset_index(drop=True)


def as_contexts(table: pd.DataFrame) -> pd.DataFrame:
    """Take `contexts`'s table as it is. Give `generate`'s the same two columns, for its prompts and continuations."""
    columns = set(table.columns) if isinstance(table, pd.DataFrame) else set()
    if "context_ids" in columns:
        return table if "copy_starts" in columns else table.assign(copy_starts=[[] for _ in range(len(table))])
    if not {"prompt_ids", "generated_ids", "onset", "period"} <= columns:
        raise InputError("Give the table that contexts or generate returns, or any with a column of context_ids.")
    ids = [[*map(int, loop.prompt_ids), *map(int, loop.generated_ids)] for loop in table.itertuples()]
    starts = [
        [] if pd.isna(loop.onset) else [*range(len(loop.prompt_ids) + loop.onset, len(text), loop.period)]
        for loop, text in zip(table.itertuples(), ids, strict=True)
    ]
    return table.assign(context_ids=ids, copy_starts=starts)
