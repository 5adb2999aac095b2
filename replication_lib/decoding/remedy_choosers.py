"""Each remedy as a chooser for the one decoder."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from ..detect.guard import Guard
from ..errors import InputError
from ..models.model import Model
from . import penalties
from .decoder import Row, finish
from .guard import finish_guarded
from .penalties import Histories
from .remedies import (
    MODEL_DEFAULTS,
    NEUTRAL,
    NEUTRAL_SAMPLING,
    REMEDIES,
    UNTOUCHED,
    one_setting,
    transformers_arguments,
)
from .sampling import Chooser, Key, nucleus

# (input_ids [1, position], scores [1, d_vocab]) -> scores, as in transformers.
Processor = Callable[[Any, Any], Any]
_Penalty = Callable[[Tensor, Histories], Tensor]
# In the order in which transformers applies them.
_PROCESSORS = {
    "repetition_penalty": "RepetitionPenaltyLogitsProcessor",
    "no_repeat_ngram_size": None,  # ours
    "temperature": "TemperatureLogitsWarper",
    "top_h": "TopHLogitsWarper",
    "top_k": "TopKLogitsWarper",
    "top_p": "TopPLogitsWarper",
    "min_p": "MinPLogitsWarper",
    "typical_p": "TypicalLogitsWarper",
    "epsilon_cutoff": "EpsilonLogitsWarper",
    "eta_cutoff": "EtaLogitsWarper",
}
_DEFAULT_TOP_K = 50  # transformers', where a model that samples states none


def checked_remedy(remedy: str | Processor | None) -> tuple[str | Processor, float]:
    if remedy is None or isinstance(remedy, str):
        return one_setting(UNTOUCHED if remedy is None else remedy)
    if isinstance(remedy, list | tuple) and all(map(callable, remedy)):
        return transformers.LogitsProcessorList(remedy), 0.0
    if not callable(remedy) or isinstance(remedy, type):
        raise InputError(f'remedy must be a name, such as "guard" or "dry=0.8", or a logits processor, not {remedy!r}.')
    return remedy, 0.0


def finish_under(
    model: Model,
    rows: Sequence[Row],
    remedy: str | Processor,
    strength: float,
    *,
    top_p: float = 0,
    limits: Sequence[int] | None = None,
) -> list[Guard] | None:
    """Decode the rows in place, and return their guards if the remedy has any.

    What a row already holds stays, unless `limits` say that the rows are plain answers of at most that many tokens.
    """
    if isinstance(remedy, str) and (retries := retries_of(remedy)) is not None:
        guards = []
        for place, row in enumerate(rows):
            given = 0 if limits else len(row.generated)
            limit = limits[place] if limits else given + row.remaining
            prompt = row.tokens[: row.prompt_length]
            guards.append(Guard(model.vocabulary, prompt, model.end_ids, limit, retries, given))
        finish_guarded(model, rows, guards, nucleus(top_p))
        return guards
    choose = chooser(remedy, strength, model, top_p) if isinstance(remedy, str) else _processed(remedy, top_p)
    for row in rows:
        row.choose = choose
    # A user's processor may not expect to be asked about tokens that are then thrown away.
    finish(model, rows, drafts=isinstance(remedy, str))
    return None


def retries_of(remedy: str) -> int | None:
    """Return None for a remedy that never takes a token back, and so is a `chooser`."""
    return None if remedy == UNTOUCHED else REMEDIES[remedy].retries


def chooser(remedy: str, strength: float, model: Model, top_p: float = 0) -> Chooser:
    """Apply the remedy, and then draw at `top_p`. Ablation changes the model and not the choice, so it adds nothing."""
    if remedy in (UNTOUCHED, "ablation"):
        return nucleus(top_p)
    if remedy == "top_p":  # the nucleus of transformers' TopPLogitsWarper, without its sort
        return nucleus(min(strength, top_p or 1))
    if arguments := transformers_arguments(remedy, strength):
        return _as_transformers(arguments, top_p)
    entry = REMEDIES[remedy]
    if remedy == MODEL_DEFAULTS:
        return _as_transformers(model_defaults(model), top_p)
    if entry.penalty is None:
        raise InputError(f'{remedy} is more than a rule for choosing. Use generate(model, prompts, remedy="{remedy}").')
    extra = {"breakers": _tokens_with(model.vocabulary.tokenizer, entry.breakers)} if entry.breakers else {}
    return _penalised([partial(getattr(penalties, entry.penalty), strength, **extra)], top_p)


def model_defaults(model: Model) -> dict[str, Any]:
    """Return what the model's generation config changes about greedy decoding, as arguments of `generate`."""
    config = model.bridge.original_model.generation_config
    neutral = NEUTRAL | (NEUTRAL_SAMPLING if config.do_sample else {})
    stated = {name: value for name in neutral if (value := getattr(config, name, None)) is not None}
    stated = {"do_sample": True, "top_k": _DEFAULT_TOP_K} | stated if config.do_sample else stated
    return {name: value for name, value in stated.items() if (value or None) != (neutral.get(name) or None)}


def _as_transformers(arguments: Mapping[str, Any], top_p: float) -> Chooser:
    neutral = NEUTRAL | NEUTRAL_SAMPLING
    active = {name: value for name, value in arguments.items() if value != neutral.get(name, value)}
    if unknown := [name for name in active if name not in _PROCESSORS]:
        raise InputError(
            f"The model's generation config sets {unknown[0]}, which cannot be applied here. "
            "Name the remedies to use, and leave out model_defaults."
        )

    def penalty(name: str) -> _Penalty:
        if (kind := _PROCESSORS[name]) is None:
            return partial(penalties.no_repeat_ngram, active[name])
        processor = getattr(transformers, kind)(
            float(active[name]) if isinstance(neutral[name], float) else active[name]
        )
        return lambda logits, histories: processor(histories.present, logits)

    steps = [penalty(name) for name in _PROCESSORS if name in active]
    return _penalised(steps, top_p or float(arguments.get("do_sample", False)))


def _penalised(steps: Sequence[_Penalty], top_p: float) -> Chooser:
    def choose(logits: Tensor, histories: Sequence[np.ndarray], keys: Sequence[Key]) -> list[int]:
        batch = Histories.of(histories, [generated for _, generated in keys], logits.device)
        for penalise in steps:
            logits = penalise(logits, batch)
        if batch.tokens.shape[1] >= logits.shape[1] and not logits.amax(-1).isfinite().all():
            raise InputError("This remedy has banned every token of the vocabulary. Weaken it, or write fewer tokens.")
        return nucleus(top_p)(logits, histories, keys)

    return choose


def _processed(processor: Processor, top_p: float) -> Chooser:
    def scores(logits: Tensor, history: np.ndarray) -> Tensor:
        # A row at a time: a processor would count padding as history.
        result = processor(torch.from_numpy(history)[None], logits[None])
        if not isinstance(result, Tensor) or result.shape != (1, len(logits)) or not result.max().isfinite():
            raise InputError(
                "A logits processor must return scores of the shape that it was given, with no NaN or +inf, "
                "and leave some token possible."
            )
        return result

    def choose(logits: Tensor, histories: Sequence[np.ndarray], keys: Sequence[Key]) -> list[int]:
        return nucleus(top_p)(torch.cat(list(map(scores, logits.cpu(), histories))), histories, keys)

    return choose


@lru_cache(maxsize=4)
def _tokens_with(tokenizer: Any, texts: tuple[str, ...]) -> frozenset[int]:
    pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    return frozenset(token for token, piece in enumerate(pieces) if any(text in piece for text in texts))
