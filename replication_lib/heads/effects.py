"""What switching heads off does to loops, and to the loss on human text."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from ..decoding.decoder import decode
from ..errors import require_count, unknown_name
from ..loops.contexts import contexts
from ..loops.cycles import classify
from ..loops.pairs import context, copies_in_context, measured_cycles, with_pair_numbers
from ..loops.tables import require_pairs
from ..models.loss import continuation_losses
from ..models.model import Model, uses_model
from .attribution import attribution
from .means import Means, mean_activations
from .readings import COMPARED, Readout, read_tokens
from .scores import copy_scores

# With fewer, the unit's first token has never followed its last, and there is nothing to copy it from.
COPIES = 2


def testable_pairs(
    pairs: pd.DataFrame, new_tokens: int, context_length: int, readout: Readout = "copy"
) -> pd.DataFrame:
    """Keep the first sustained loop of each unit, if `new_tokens` after two copies fit and hold a third.

    One pair a unit makes the pairs independent. They are already shuffled, so every second one is `held_out`.
    A unit that is too short for the `readout` is left out.
    """
    fits = [
        pair.sustained
        and pair.period <= new_tokens
        and len(read_tokens(readout, pair.period)) > 0
        and measured_cycles(pair, COPIES + 1, context_length) > COPIES
        and len(context(pair, "natural", COPIES)) + new_tokens <= context_length
        for pair in pairs.itertuples()
    ]
    kept = pairs.assign(pair=range(len(pairs))).loc[fits].drop_duplicates("unit").reset_index(drop=True)
    return kept.assign(held_out=kept.index % 2 == 1)


@uses_model
def head_effects(
    model: Model,
    pairs: pd.DataFrame,
    sets: Iterable[str],
    texts: Iterable[str] | Means,
    *,
    readout: Readout = "first_token",
) -> pd.DataFrame:
    """Return `copy_scores`'s `effect` on each pair's third copy, in Natural and ICL, without each set of `heads`.

    A set is names joined by spaces. `texts` give the means, as in `ablate`.
    """
    means = texts if isinstance(texts, Means) else mean_activations(model, texts)
    without = {heads: heads.split() for heads in ([sets] if isinstance(sets, str) else sets)}
    scores = copy_scores(model, contexts(pairs, COPIES + 1), without, means, readout=readout)
    scores = scores[scores.change != ""].rename(columns={"change": "heads"}).reset_index(drop=True)
    return scores.drop(columns=["row", "probability", "intact"]).assign(plain_log_odds=scores.log_odds + scores.effect)


@uses_model
def shortlist_heads(
    model: Model, pairs: pd.DataFrame, count: int, texts: Iterable[str] | Means, *, readout: Readout = "first_token"
) -> pd.DataFrame:
    """Return each head's `attribution` for the third copy in `natural` and in `icl`, and mark `count` as `shortlisted`.

    They are taken in turns from the heads that matter most to each condition, and that favour each the most.
    """
    require_count("count", count)
    means = texts if isinstance(texts, Means) else mean_activations(model, texts)
    natural, icl = (
        attribution(model, contexts(pairs, COPIES + 1, condition), "head", means, readout=readout)
        for condition in COMPARED
    )
    table = pd.DataFrame({"head": natural.part, "natural": natural.estimate, "icl": icl.estimate})
    gap = table.natural - table.icl
    best_rank = pd.concat([table.natural, table.icl, gap, -gap], axis=1).rank(ascending=False).min(axis=1)
    return table.assign(shortlisted=best_rank.rank(method="first") <= count)


@uses_model
def loop_survival(model: Model, pairs: pd.DataFrame, condition: str, new_tokens: int) -> pd.DataFrame:
    """Decode greedily after two copies. A pair `left` its unit at any point, or is `broken`: in no sustained loop."""
    require_pairs(pairs, model.vocabulary)
    require_count("new_tokens", new_tokens)
    if condition not in COMPARED:
        raise unknown_name("condition", condition, COMPARED)
    loops = list(with_pair_numbers(pairs).itertuples())
    prompts = model.vocabulary.prompt_ids([context_with_two_copies(pair, condition) for pair in loops], new_tokens)
    rows = []
    for pair, row in zip(loops, decode(model, prompts, new_tokens), strict=True):
        tokens = row.tokens[row.prompt_length - COPIES * pair.period :]
        left = row.ended or tokens[pair.period :] != tokens[: -pair.period]
        rows.append((pair.pair, pair.unit, left, not classify(tokens, row.ended).sustained))
    return model.marked(pd.DataFrame(rows, columns=["pair", "unit", "left", "broken"]), pairs)


@uses_model
def text_loss(model: Model, documents: Sequence[Sequence[int]]) -> pd.DataFrame:
    """Return the mean next-token `loss`, in nats, of each `document` of token ids."""
    sequences = model.vocabulary.prompt_ids(documents, 0)
    losses = continuation_losses(model, [ids[:1] for ids in sequences], [ids[1:] for ids in sequences])
    return model.marked(pd.DataFrame(enumerate(losses), columns=["document", "loss"]))


def context_with_two_copies(pair: Any, condition: str) -> list[int]:
    return context(pair, condition, COPIES - copies_in_context(condition, 0))
