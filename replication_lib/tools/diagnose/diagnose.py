"""Examine one prompt's loop."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from ...decoding.decoder import decode
from ...decoding.engines import Setup
from ...detect.detection import find_loops
from ...errors import InputError, require_count, require_seed
from ...heads.ablation import mean_documents
from ...heads.effects import COPIES, context_with_two_copies, loop_survival
from ...heads.means import mean_activations
from ...heads.readings import COMPARED
from ...loops.confidence import confidence
from ...loops.contexts import contexts
from ...loops.pairs import build_pairs
from ...loops.repeats import Repeat
from ...models.loading import load_model
from ...models.model import Model
from ...models.products import narrow_passes
from ...models.vocabulary import Prompt, Vocabulary
from ...progress import silence
from ...text.corpus import load_corpus
from ...text.prompts import draw_prompts
from ..cure.result import Cure
from .heads import examine_heads, with_targets
from .neurons import examine_neurons
from .remedies import try_remedies
from .result import Diagnosis
from .tokens import main_loop, token_table
from .ways_out import after_exit, under_guard

_TRIAL_TOKENS = 60
_GIVEN_TOKENS = 1024
_MEAN_PARAGRAPHS = 16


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
    with silence(), narrow_passes(model.bridge):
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
        if loop := result.loop:
            _examine(result, model, _pair(model, prompt_ids, generated, loop), len(prompt_ids), documents, seed)
            result.after_exit = after_exit(model, result, prompt_ids, generated, max(_TRIAL_TOKENS, 3 * loop.period))
        if result.kind:
            result.guarded, result.evidence = under_guard(model, result, prompt_ids, generated), evidence
        result.setup = Setup.of(model)
    return result


def read_text(
    model: Model, prompt_ids: list[int], generated: list[int], *, given: bool, ended: bool, unread: int
) -> Diagnosis:
    """Find a continuation's loops, and each token's probability."""
    loop = main_loop(generated)
    prompt = "".join(model.vocabulary.pieces(prompt_ids + generated[:8])[: len(prompt_ids)])
    tokens = token_table(model, prompt_ids, generated, loop)
    result = Diagnosis(model.name, prompt, tokens, loop, given, ended, unread, list(model.ablated))
    # Why a given text stops is not known, unless it ends in an end-of-text token.
    reason = "length" if unread or not (given or ended) else "stop" if ended else None
    result.text_loops = find_loops(result.continuation, prompt, finish_reason=reason)
    if not result.kind:
        result.text_loops = find_loops(result.continuation, finish_reason=reason)
        result.asked_for = bool(result.text_loops)
    return result


def _examine(
    result: Diagnosis, model: Model, pair: pd.DataFrame, prompt_length: int, documents: list[str] | None, seed: int
) -> None:
    (row,) = pair.itertuples()
    table = confidence(model, pair)
    compared = table.condition.isin(COMPARED) & table.copies_in_context.isin(table.cycle)
    result.confidence = table.loc[compared, ["condition", "copies_in_context", "probability", "entropy"]]
    inside = context_with_two_copies(row, "natural")
    tokens = min(max(_TRIAL_TOKENS, row.period), model.vocabulary.context_length - len(inside))
    result.trial_tokens, result.head_problem = tokens, model.ablation_problem
    untouched = loop_survival(model, pair, "natural", tokens).iloc[0]
    result.held = not (untouched.left or untouched.broken)
    if not model.ablation_problem:
        texts, text = documents or built_in_texts(), contexts(pair, COPIES + 1, "natural")
        heads, result.removals = examine_heads(model, pair, texts, tokens, seed, decode=not untouched.broken)
        result.heads = with_targets(model, text.assign(prompt_length=prompt_length), heads)
        result.neurons = examine_neurons(model, text, mean_activations(model, texts), seed)
    if not untouched.broken:
        remedies = try_remedies(model, inside, prompt_length, tokens, seed)
        written = ["".join(model.vocabulary.pieces(inside[-COPIES:] + ids)[COPIES:]) for ids in remedies.generated_ids]
        result.remedies = remedies.assign(text=written)


@cache
def built_in_texts() -> list[str]:
    return list(draw_prompts(load_corpus(), _MEAN_PARAGRAPHS, 50, seed=0).documents.values())


def _given_ids(vocabulary: Vocabulary, prompt_ids: list[int], continuation: str | Sequence[int]) -> list[int]:
    if isinstance(continuation, str):
        ids = vocabulary.encode_after(prompt_ids, continuation)
    else:
        ids = vocabulary.checked_ids(continuation, "The continuation")
    if not ids:
        raise InputError("The continuation is empty. Leave it out to have the model write one.")
    return ids


def _pair(model: Model, prompt_ids: list[int], generated: list[int], loop: Repeat) -> pd.DataFrame:
    """Make the pair that the sections' measures take. Here a single-token loop makes one too."""
    row = {
        "prompt": "",
        "prompt_ids": prompt_ids,
        "generated_ids": generated[: loop.onset + loop.length],
        "outcome": "cycle",
        "onset": loop.onset,
        "period": loop.period,
        "bos": prompt_ids[0] == model.vocabulary.bos_id,
    }
    return build_pairs(pd.DataFrame([row])).assign(pair=0, held_out=False)
