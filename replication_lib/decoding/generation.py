"""Greedy and sampled continuations, and how each one ends."""

from collections.abc import Iterable
from dataclasses import replace
from os.path import commonprefix

import numpy as np
import pandas as pd

from ..errors import require_count, require_seed
from ..loops.cycles import classify
from ..models.inputs import listed
from ..models.model import Model, uses_model
from ..models.vocabulary import Prompt, Vocabulary
from .decoder import Row, finish
from .remedies import UNTOUCHED, one_setting
from .remedy_choosers import Processor, checked_remedy, chooser, finish_under
from .sampling import checked_top_p, row_keys

_COLUMNS = {
    "prompt": "str",
    "prompt_ids": "object",
    "generated_ids": "object",
    "outcome": "str",
    "onset": "Int64",
    "period": "Int64",
    "sustained": "bool",
    "bos": "bool",
}
_GUARD_COLUMNS = ("alarms", "discarded", "gave_up")


def generate(
    model: Model, prompts: Iterable[Prompt], *, max_new_tokens: int = 300, remedy: str | Processor | None = None
) -> pd.DataFrame:
    """Decode each prompt (a string, token ids or a conversation) greedily, and return a row for each, in order.

    `text` is the continuation. `generated_ids` leaves out the end-of-text token. `onset` and `period` are missing
    without a loop. `bos` says whether `prompt_ids` opens with a BOS token that the tokenizer's convention calls for.

    `remedy` is a name such as "guard" or "dry=0.8", or a logits processor that keeps no state between its calls.
    The guard adds the columns `alarms`, `discarded` (the tokens that it took back) and `gave_up` (it cut the text off).
    """
    return sample(model, prompts, top_p=0, max_new_tokens=max_new_tokens, remedy=remedy)


@uses_model
def sample(
    model: Model,
    prompts: Iterable[Prompt],
    top_p: float = 0.9,
    seed: int = 0,
    *,
    max_new_tokens: int = 300,
    remedy: str | Processor | None = None,
) -> pd.DataFrame:
    """Return `generate`'s table under nucleus sampling, at temperature 1. A `top_p` of 0 is greedy, and 1 cuts nothing.

    A row depends on the seed and its own prompt, not on the others. Identical prompts get different samples.
    """
    top_p, setting = checked_top_p(top_p), checked_remedy(remedy)
    given, rows = _rows(model, prompts, seed, max_new_tokens)
    guards = finish_under(model, rows, *setting, top_p=top_p)
    table = _table(model, given, rows)
    if guards is not None:
        for name in _GUARD_COLUMNS:
            table.insert(len(table.columns) - 1, name, [getattr(guard, name) for guard in guards])
    return table


@uses_model
def sweep(
    model: Model,
    prompts: Iterable[Prompt],
    remedy: str,
    strengths: Iterable[float],
    seed: int = 0,
    *,
    max_new_tokens: int = 300,
) -> pd.DataFrame:
    """Return `sample`'s table for each prompt (`row`) at each `strength` of a remedy, such as "top_p" or "temperature".

    A strength of 0 is greedy. All share their random numbers, and their passes for as long as they write the same text.
    """
    values = list(listed(strengths, "strengths"))
    settings = [one_setting(UNTOUCHED if value == 0 else f"{remedy}={value}") for value in values]
    given, starts = _rows(model, prompts, seed, max_new_tokens)
    choosers = [chooser(*setting, model) for setting in settings]
    rows = [replace(row, tokens=list(row.tokens), choose=choose) for row in starts for choose in choosers]
    finish(model, rows)
    table = _table(model, [prompt for prompt in given for _ in settings], rows)
    return table.assign(
        row=np.arange(len(given)).repeat(len(values)), strength=np.tile(np.array(values, float), len(given))
    )


def _rows(model: Model, prompts: Iterable[Prompt], seed: int, new_tokens: int) -> tuple[list[Prompt], list[Row]]:
    require_seed(seed)
    require_count("max_new_tokens", new_tokens)
    given = list(listed(prompts, "prompts"))
    prompt_ids = model.vocabulary.prompt_ids(given, new_tokens)
    keys = row_keys(prompt_ids, seed)
    return given, [Row(ids, len(ids), key, new_tokens) for ids, key in zip(prompt_ids, keys, strict=True)]


def _table(model: Model, prompts: list[Prompt], rows: list[Row]) -> pd.DataFrame:
    prompt_ids, written = (
        [row.tokens[: row.prompt_length] for row in rows],
        [(row.generated, row.ended) for row in rows],
    )
    return model.marked(loops_table(model.vocabulary, prompts, prompt_ids, written))


def loops_table(
    vocabulary: Vocabulary, prompts: list[Prompt], prompt_ids: list[list[int]], written: list[tuple[list[int], bool]]
) -> pd.DataFrame:
    """Make `generate`'s table from each continuation's ids, and whether the model ended it."""
    bos_id = vocabulary.bos_id
    records = [
        (
            prompt if isinstance(prompt, str) else vocabulary.decode(ids),
            ids,
            generated,
            *classify(generated, ended),
            ids[0] == bos_id,
        )
        for prompt, ids, (generated, ended) in zip(prompts, prompt_ids, written, strict=True)
    ]
    table = pd.DataFrame(records, columns=list(_COLUMNS)).astype(_COLUMNS)
    return table.assign(text=continuations(vocabulary, table))


def continuations(vocabulary: Vocabulary, loops: pd.DataFrame) -> pd.Series:
    """Decode each continuation after its prompt: alone, some tokenizers would drop the space that opens it."""
    texts = []
    for prompt, generated in zip(loops.prompt_ids, loops.generated_ids, strict=True):
        whole = vocabulary.decode([*prompt, *generated])
        texts.append(whole[len(commonprefix([whole, vocabulary.decode(prompt)])) :])  # noqa: RUF071
    return pd.Series(texts, loops.index, "str")
