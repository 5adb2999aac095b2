"""The guard on a plain `transformers` model. Nothing here imports TransformerLens."""

import time
from collections.abc import Mapping, Sequence
from copy import deepcopy
from math import inf
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from ..detect.guard import PENALTIES, RETRIES, SENTENCE_ENDS, Penalty
from ..detect.reasoning import missing_mark
from ..errors import InputError, require_count, require_seed
from ..models.chat import is_conversation, require_text
from ..models.vocabulary import Prompt, Vocabulary
from .generation import continuations
from .guard import TokenGuard
from .penalties import Histories, after_alarm
from .remedies import NEUTRAL_SAMPLING
from .sampling import checked_top_p, nucleus, row_keys

# Each shows tokens early, writes several texts or several tokens at once, or changes what `generate` returns.
_UNFIT = (
    *("streamer", "num_beams", "num_return_sequences", "assistant_model", "prompt_lookup_num_tokens"),
    *("logits_processor", "stopping_criteria", "max_length", "return_dict_in_generate"),
)
_NEAR_THE_LIMIT = 0.9


class GuardedAnswer(NamedTuple):
    text: str
    generated_ids: list[int]  # without the end-of-text token
    ended: bool  # otherwise it reached max_new_tokens or max_time
    alarms: int
    gave_up: bool  # the loop kept returning, so the text was cut off at its first copy


def guarded_generate(
    model: Any,
    tokenizer: Any,
    prompt: Prompt,
    *,
    max_new_tokens: int = 300,
    top_p: float = 0,
    seed: int | None = None,
    template_options: Mapping[str, Any] | None = None,
    eos_token_id: int | Sequence[int] | None = None,
    **options: Any,
) -> GuardedAnswer:
    """Answer one prompt (a string, token ids or a conversation) under the guard, with `model.generate`.

    With no alarm, it gives what `model.generate(do_sample=False)` gives. To sample, give a `top_p`; with a `seed`, the
    draws are those of `sample`. `eos_token_id` adds to the model's end tokens, and other `options` go to
    `model.generate`. For images, give the model's processor as the `tokenizer`.
    """
    top_p = checked_top_p(top_p)
    require_count("max_new_tokens", max_new_tokens)
    if seed is not None:
        require_seed(seed)
    arguments = _arguments(model, top_p, seed, options)
    vocabulary = Vocabulary(getattr(tokenizer, "tokenizer", tokenizer), model.config.get_text_config().vocab_size, 0)
    inputs = _inputs(tokenizer, vocabulary, prompt, template_options or {})
    prompt_ids, config = inputs["input_ids"][0].tolist(), options.get("generation_config") or model.generation_config
    end_ids = sorted({*_listed(config.eos_token_id), *_listed(eos_token_id)})
    arguments = {"tokenizer": vocabulary.tokenizer, "eos_token_id": end_ids or None} | arguments
    guard, (key,) = TokenGuard(vocabulary, prompt_ids, max_new_tokens, RETRIES), row_keys([prompt_ids], seed or 0)
    start = 1 if model.config.is_encoder_decoder else len(prompt_ids)
    cache, deadline = (
        options.get("past_key_values"),
        time.monotonic() + (options.get("max_time") or config.max_time or inf),
    )
    given_cache = deepcopy(cache)

    def steer(input_ids: Tensor, scores: Tensor) -> Tensor:
        scores = _penalised(guard.policy.penalty, input_ids[0], start, scores)
        if top_p and seed is not None:
            return _only(scores, nucleus(top_p)(scores, [], [(key, input_ids.shape[1] - start)]))
        return scores

    def watch(input_ids: Tensor, scores: Any, **_: Any) -> Tensor:
        written = input_ids[0, start:].tolist()
        stop = time.monotonic() > deadline or (written[-1] not in end_ids and guard.is_stuck(written))
        return torch.tensor([stop], device=input_ids.device)

    while True:
        output = model.generate(
            **{name: value.to(model.device) for name, value in _followed_by(inputs, guard.opening, model).items()},
            max_new_tokens=max_new_tokens - len(guard.opening),
            logits_processor=[steer],
            stopping_criteria=[watch],
            **arguments,
        )
        generated = output[0, start:].tolist()
        closed, in_time = generated[-1] in end_ids, time.monotonic() <= deadline
        ended = closed or (in_time and len(generated) < max_new_tokens)  # at a stop string
        guard.policy.retries *= in_time
        again = guard.tries_again(generated[: len(generated) - closed], ended)
        if cache is not None and (again or guard.policy.gave_up):  # it holds tokens that are not returned
            vars(cache).update(vars(deepcopy(given_cache)))
        if not again:
            break
    before = [] if model.config.is_encoder_decoder else prompt_ids
    (text,) = continuations(vocabulary, pd.DataFrame({"prompt_ids": [before], "generated_ids": [guard.generated]}))
    gave_up = guard.policy.gave_up
    return GuardedAnswer(text, guard.generated, ended or gave_up, guard.policy.alarms, gave_up)


def _arguments(model: Any, top_p: float, seed: int | None, options: Mapping[str, Any]) -> dict[str, Any]:
    if not hasattr(model, "generation_config"):
        raise InputError('model must be a transformers model. For one from load_model, use generate(remedy="guard").')
    if refused := [name for name in options if name in _UNFIT]:
        raise InputError(f"guarded_generate does not take {refused[0]}. Give GuardProcessor to model.generate instead.")
    samples = bool(top_p) and seed is None
    if "do_sample" in options or (not samples and options.keys() & NEUTRAL_SAMPLING.keys()):
        raise InputError("To sample, give a top_p (1 cuts nothing). With temperature, top_k or the like, give no seed.")
    single = {"num_beams": 1, "num_return_sequences": 1, "return_dict_in_generate": False}
    return {"do_sample": samples, **single, **(NEUTRAL_SAMPLING | {"top_p": top_p} if samples else {}), **options}


def _inputs(tokenizer: Any, vocabulary: Vocabulary, prompt: Any, options: Mapping[str, Any]) -> dict[str, Tensor]:
    """Tokenize as the model's own users do, so that it gets today's date and its images."""
    if is_conversation(prompt):
        if tokenizer is vocabulary.tokenizer:
            require_text(prompt)
        as_tensors = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
        return dict(tokenizer.apply_chat_template(prompt, add_generation_prompt=True, **as_tensors, **options))
    ids = (
        vocabulary.tokenizer.encode(prompt) if isinstance(prompt, str) else vocabulary.checked_ids(prompt, "The prompt")
    )
    if not ids:
        raise InputError("The prompt is empty. Give it at least one token.")
    return {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids), dtype=torch.long)}


def _followed_by(inputs: dict[str, Tensor], tokens: list[int], model: Any) -> dict[str, Tensor]:
    """Lengthen whatever has a value for each token. The new ones are seen, and are text."""
    if not tokens:
        return inputs
    if model.config.is_encoder_decoder:
        return inputs | {"decoder_input_ids": torch.tensor([[model.generation_config.decoder_start_token_id, *tokens]])}
    more, shape = {"input_ids": tokens, "attention_mask": [1] * len(tokens)}, inputs["input_ids"].shape
    return inputs | {
        name: torch.cat([value, value.new_tensor([more.get(name, [0] * len(tokens))])], 1)
        for name, value in inputs.items()
        if value.shape == shape
    }


def _listed(tokens: int | Sequence[int] | None) -> Sequence[int]:
    return [tokens] if isinstance(tokens, int) else tokens or []


class GuardProcessor:
    """The guard as a logits processor, for text that cannot be taken back. Make one for each call of `generate`.

    The copies before an alarm stay, and the text goes on under the guard's penalties; reasoning that loops is closed.
    If the loop keeps returning, it forces one of `end_ids`, by default the tokenizer's end-of-text token. Told
    `max_new_tokens`, it also ends an answer that has looped at a sentence's end, once that limit is near.
    """

    def __init__(
        self, tokenizer: Any, end_ids: Sequence[int] | None = None, *, max_new_tokens: int | None = None
    ) -> None:
        if max_new_tokens is not None:
            require_count("max_new_tokens", max_new_tokens)
        self._limit, self._vocabulary = max_new_tokens or inf, Vocabulary(tokenizer, len(tokenizer), 0)
        self._end_ids = [token for token in end_ids or [tokenizer.eos_token_id] if token is not None]
        self._rows: list[_Stream] = []
        self._last: Tensor | None = None

    @property
    def alarms(self) -> list[int]:
        return [row.alarms for row in self._rows]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if self._last is None:
            self._rows = [_Stream(self._vocabulary, ids) for ids in input_ids.tolist()]
        elif not torch.equal(input_ids[:, :-1], self._last):
            raise InputError(
                "A GuardProcessor follows one call of model.generate, a token at a time, so it does not suit beam "
                'search or assisted decoding. Make a new one for each call; in this library, use remedy="guard".'
            )
        self._last = input_ids
        return torch.cat(list(map(self._steered, self._rows, input_ids, scores[:, None])))

    def _steered(self, row: "_Stream", ids: Tensor, scores: Tensor) -> Tensor:
        written = ids[len(row.prompt_ids) :].tolist()
        if written and written[-1] in (*self._end_ids, self._vocabulary.tokenizer.pad_token_id):
            return scores  # it has ended, and its padding is no loop
        row.read(written)
        if row.closing:
            return _only(scores, [row.closing.pop(0)])
        is_late = row.alarms and len(written) >= _NEAR_THE_LIMIT * self._limit
        must_end = row.level > RETRIES or (is_late and self._vocabulary.decode(written[-1:]).endswith(SENTENCE_ENDS))
        if must_end and self._end_ids:
            return _only(scores, self._end_ids)
        return _penalised(PENALTIES[min(row.level, RETRIES)], ids, len(row.prompt_ids), scores)


class _Stream:
    """One row under the processor. After an alarm, only what follows is watched."""

    def __init__(self, vocabulary: Vocabulary, prompt_ids: list[int]) -> None:
        self.prompt_ids, self.closing = prompt_ids, list[int]()
        self.alarms = self.level = self._start = 0
        self._vocabulary, self._guard = vocabulary, TokenGuard(vocabulary, prompt_ids, inf, 0)

    def read(self, written: list[int]) -> None:
        if self._guard.is_stuck(written[self._start :]):
            mark = missing_mark(*map(self._vocabulary.decode, (self.prompt_ids, written)))
            self.closing = self._vocabulary.encode(mark) if mark else []
            self.alarms, self.level, self._start = self.alarms + 1, self.level + 1, len(written)
            self._guard = TokenGuard(self._vocabulary, self.prompt_ids, inf, 0)


def _penalised(penalty: Penalty, ids: Tensor, start: int, scores: Tensor) -> Tensor:
    if penalty == Penalty():
        return scores
    return after_alarm(penalty, scores, Histories.of([ids.cpu().numpy()], [len(ids) - start], scores.device))


def _only(scores: Tensor, tokens: list[int]) -> Tensor:
    forced = torch.full_like(scores, -torch.inf)
    forced[:, tokens] = 0
    return forced
