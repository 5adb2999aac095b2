"""The contest: every setting meets the same prompts, loops and probes, under the same draws."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ...decoding.remedy_choosers import retries_of
from ...decoding.sampling import row_keys
from ...heads.effects import context_with_two_copies
from ...heads.means import Means, mean_activations
from ...heads.readings import COMPARED
from ...loops.cycles import SUSTAINED_COPIES, SUSTAINED_TOKENS
from ...loops.pairs import context
from ...loops.probes import copy_probes
from ...models.loss import continuation_losses
from ...models.model import Model
from ...models.vocabulary import Vocabulary
from .judge import UNSCORED, Case, Setting, try_settings

STARTS = ("prompt", *COMPARED)
CASES_PER_SHARD = 128
_PROBES_PER_PAIR = 2
_KINDS_OF_PROBE = 8


def contest_pairs(testable: pd.DataFrame, new_tokens: int, context_length: int, count: int) -> pd.DataFrame:
    """Keep the `testable_pairs` whose greedy loop is sustained within `new_tokens` of the prompt: half of each half.

    Their split is the ablations' own, so no head was chosen on a pair that is held out here.
    """
    kept = []
    for pair in testable.itertuples():
        looping = min(new_tokens - pair.onset, pair.copies * pair.period)
        fits = len(context_with_two_copies(pair, "natural")) + new_tokens <= context_length
        kept.append(fits and looping >= max(SUSTAINED_COPIES * pair.period, SUSTAINED_TOKENS))
    return testable.loc[kept].groupby("held_out").head(count // 2).reset_index(drop=True)


def contest_cases(pairs: pd.DataFrame, vocabulary: Vocabulary, seed: int) -> pd.DataFrame:
    """Return three contexts for each pair: its prompt, and the inside of its loop in each condition. Probes follow."""
    rows = []
    for pair in pairs.itertuples():
        prompt, natural, icl = _prompt_ids(pair), *(context_with_two_copies(pair, name) for name in COMPARED)
        # The model wrote Natural's copies, and was given ICL's.
        for start, given, ids in zip(STARTS, (prompt, prompt, icl), (prompt, natural, icl), strict=True):
            rows.append((pair.pair, pair.held_out, start, len(given), ids, None))
    probes = copy_probes(vocabulary, -(-_PROBES_PER_PAIR * len(pairs) // _KINDS_OF_PROBE) * _KINDS_OF_PROBE, seed)
    return pd.concat([pd.DataFrame(rows, columns=probes.columns), probes], ignore_index=True)


def attempt(
    model: Model,
    cases: pd.DataFrame,
    settings: Sequence[Setting],
    new_tokens: int,
    seed: int,
    texts: Sequence[str] | Means = (),
) -> pd.DataFrame:
    """Return what each setting writes in each case: `new_tokens` for a loop, and its target's length for a probe.

    A text from the prompt has its `loss` under the untouched model. Ablated parts are set to their means over `texts`.
    """
    starts = [
        Case(
            list(case.context_ids),
            case.prompt_length,
            len(case.target_ids) if case.target_ids else new_tokens,
            row_keys([case.context_ids], seed)[0],
            scored=case.start == "prompt",
        )
        for case in cases.itertuples()
    ]
    if not isinstance(texts, Means) and any(setting.heads for setting in settings):
        texts = mean_activations(model, texts)  # once, for all of the sets
    tried = try_settings(model, starts, settings, texts)
    table = cases.iloc[tried.case].reset_index(drop=True)
    given = table.context_ids.map(len) - table.prompt_length
    table["generated_ids"] = [ids[count:] for ids, count in zip(tried.generated_ids, given, strict=True)]
    table = table.join(tried[["ended", *Setting._fields, "loss"]])
    # In half precision, the rounding that favoured a token when it was chosen would flatter its loss too.
    unscored = (table.heads != "") | table.remedy.map(retries_of).notna() | (model.dtype.itemsize < 4)
    again = table[unscored & (table.start == "prompt")]
    table.loc[again.index, "loss"] = _losses(model, again)
    return table


def human_losses(model: Model, pairs: pd.DataFrame) -> pd.DataFrame:
    """Score the `human_ids` that really followed each pair's prompt, as `attempt` scores a setting's text."""
    table = pd.DataFrame({"case": pairs.pair, "held_out": pairs.held_out, "generated_ids": pairs.human_ids})
    prompts = [_prompt_ids(pair) for pair in pairs.itertuples()]
    return table.assign(loss=_losses(model, table.assign(context_ids=prompts)))


def _losses(model: Model, texts: pd.DataFrame) -> list[float]:
    contexts = [text.context_ids + text.generated_ids[:UNSCORED] for text in texts.itertuples()]
    return continuation_losses(model, contexts, [ids[UNSCORED:] for ids in texts.generated_ids])


def _prompt_ids(pair: Any) -> list[int]:
    ids = context(pair, "natural", 0)
    return ids[: len(ids) - pair.onset]
