"""Examine one prompt's loop."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from ...decoding.decoder import decode
from ...detect.detection import find_loops
from ...detect.stretches import sustained_loops
from ...errors import InputError, require_count, require_seed
from ...heads.means import mean_documents
from ...loops.cycles import classify
from ...loops.repeats import Repeat
from ...loops.tokens import token_table
from ...methods.remedies.engines import Setup
from ...models.loading import load_model
from ...models.model import Model
from ...models.products import narrow_passes
from ...models.vocabulary import Prompt, Vocabulary
from ...progress import silence
from ...text.corpus import load_corpus
from ...text.prompts import draw_prompts
from ..cure.result import Cure
from .result import Diagnosis
from .trials import examine, under_guard

_GIVEN_TOKENS = 1024
_MEAN_PARAGRAPHS = 16
_TOKEN_COLUMNS = ["probability", "rival_id", "rival_probability", "token_id", "token", "rival", "copy"]


def diagnose(
    model: Model | str | Path,
    prompt: Prompt,
    continuation: str | Sequence[int] | None = None,
    *,
    max_new_tokens: int = 300,
    texts: Iterable[str] | None = None,
    seed: int = 0,
    evidence: Cure | None = None,
) -> Diagnosis:
    """Examine the greedy continuation of `prompt`, or a `continuation` that you already have.

    Of that, the first 1,024 tokens are read, or `max_new_tokens` if it is more. Ablated heads are set to
    their means over `texts`, or else over a few paragraphs of the built-in corpus. With `evidence`, which `cure`
    returned for this model, the recommendation rests on all of its requests and tasks.
    """
    require_count("max_new_tokens", max_new_tokens)
    require_seed(seed)
    documents = None if texts is None else mean_documents(texts)
    model = model if isinstance(model, Model) else load_model(model)
    if evidence is not None and not (isinstance(evidence, Cure) and evidence.is_about(model)):
        raise InputError("evidence must be what cure returned for this model. Load it once, and give it to both.")
    (prompt_ids,) = model.vocabulary.prompt_ids([prompt], max_new_tokens if continuation is None else 1)
    with model.in_use(), silence(), narrow_passes(model.bridge):
        if continuation is None:
            (row,) = decode(model, [prompt_ids], max_new_tokens)
            generated, ended, unread = row.generated, row.ended, 0
        else:
            whole = _given_ids(model.vocabulary, prompt_ids, continuation)
            ended = whole[-1] in model.end_ids
            while whole and whole[-1] in model.end_ids:  # padding is never a loop
                whole.pop()
            room = model.vocabulary.context_length - len(prompt_ids)
            generated = whole[: min(room, max(max_new_tokens, _GIVEN_TOKENS))]
            unread = len(whole) - len(generated)
        result = read_text(model, prompt_ids, generated, given=continuation is not None, ended=ended, unread=unread)
        if result.loop:
            examine(result, model, prompt_ids, result.loop, documents or built_in_texts(), seed)
        if result.kind:
            result.guarded, result.evidence = under_guard(model, prompt_ids, generated, ended), evidence
        result.setup = Setup.of(model)
    return result


def read_text(
    model: Model, prompt_ids: list[int], generated: list[int], *, given: bool, ended: bool, unread: int
) -> Diagnosis:
    """Find a continuation's loops, and each token's probability."""
    loop, start = _main_loop(generated), len(prompt_ids)
    onset, period, length = loop or (0, 1, 0)
    copy_starts = [*range(start + onset, start + onset + length, period)]
    tokens = token_table(model, pd.DataFrame({"context_ids": [prompt_ids + generated], "copy_starts": [copy_starts]}))
    tokens = tokens.loc[tokens.position >= start, _TOKEN_COLUMNS].reset_index(drop=True)
    tokens.loc[onset + length :, "copy"] = 0
    prompt = "".join(model.vocabulary.pieces(prompt_ids + generated[:8])[:start])
    result = Diagnosis(model.name, prompt, tokens, loop, given, ended, unread, list(model.ablated))
    # Why a given text stops is not known, unless it ends in an end-of-text token.
    reason = "length" if unread or not (given or ended) else "stop" if ended else None
    result.text_loops = find_loops(result.continuation, prompt, finish_reason=reason)
    if not result.kind:
        result.text_loops = find_loops(result.continuation, finish_reason=reason)
        result.asked_for = bool(result.text_loops)
    return result


@cache
def built_in_texts() -> list[str]:
    return list(draw_prompts(load_corpus(), _MEAN_PARAGRAPHS, 50, seed=0).documents.values())


def _main_loop(generated: Sequence[int]) -> Repeat | None:
    """Return the sustained loop that the tokens end in or, failing that, the longest that they left."""
    ending = classify(generated, ended=False)
    if ending.sustained and ending.onset is not None and ending.period is not None:
        return Repeat(ending.onset, ending.period, len(generated) - ending.onset)
    return max(sustained_loops(generated), key=lambda loop: (loop.length, -loop.onset), default=None)


def _given_ids(vocabulary: Vocabulary, prompt_ids: list[int], continuation: str | Sequence[int]) -> list[int]:
    if isinstance(continuation, str):
        ids = vocabulary.encode_after(prompt_ids, continuation)
    else:
        ids = vocabulary.checked_ids(continuation, "The continuation")
    if not ids:
        raise InputError("The continuation is empty. Leave it out to have the model write one.")
    return ids
