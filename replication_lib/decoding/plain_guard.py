"""The guard on a plain `transformers` model. Nothing here imports TransformerLens."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from ..detect.guard import Guard
from ..errors import InputError, require_count, require_seed
from ..models.architecture import context_length
from ..models.chat import is_conversation
from ..models.loading import stated_end_ids
from ..models.vocabulary import Prompt, Vocabulary
from .generation import continuations
from .guard import Pressure
from .remedies import GUARD, NEUTRAL, NEUTRAL_SAMPLING, REMEDIES
from .sampling import checked_top_p, nucleus, row_keys

_RETRIES = REMEDIES[GUARD].retries or 0
_OURS = ("logits_processor", "stopping_criteria", "max_length", "return_dict_in_generate")
# Each of these shows tokens early, or writes several texts or several tokens at once.
_UNFIT = ("streamer", "num_beams", "num_return_sequences", "assistant_model", "prompt_lookup_num_tokens")


class GuardedAnswer(NamedTuple):
    text: str
    generated_ids: list[int]  # without the end-of-text token
    ended: bool  # otherwise it reached max_new_tokens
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
    eos_token_id: int | Sequence[int] = (),
    **options: Any,
) -> GuardedAnswer:
    """Answer one prompt (a string, token ids or a conversation) under the guard, with `model.generate`.

    It is greedy unless given a `top_p`, whatever the model's generation config says. With a `seed`, the draws are
    those of `sample`. `eos_token_id` adds to the model's end tokens.
    Other `options`, such as `temperature`, go to `model.generate`.
    """
    top_p = checked_top_p(top_p)
    require_count("max_new_tokens", max_new_tokens)
    if seed is not None:
        require_seed(seed)
    arguments = _arguments(top_p, seed, options)
    if not hasattr(model, "generation_config"):
        raise InputError('model must be a transformers model. For one from load_model, use generate(remedy="guard").')
    config, chat = model.config.get_text_config(), is_conversation(prompt)
    vocabulary = Vocabulary(
        tokenizer, config.vocab_size, context_length(config), chat, template_options=template_options or {}
    )
    (prompt_ids,) = vocabulary.prompt_ids([prompt], max_new_tokens)
    end_ids = stated_end_ids(model, vocabulary) | {*([eos_token_id] if isinstance(eos_token_id, int) else eos_token_id)}
    guard = Guard(vocabulary, prompt_ids, end_ids, max_new_tokens, _RETRIES)
    press, (key,) = Pressure(guard), row_keys([prompt_ids], seed or 0)
    keep: int | None = 0

    def steer(input_ids: Tensor, scores: Tensor) -> Tensor:
        scores = press(scores[0], input_ids[0, len(prompt_ids) :].tolist())[None]
        if top_p and seed is not None:
            return _only(scores, nucleus(top_p)(scores, [], [(key, input_ids.shape[1] - len(prompt_ids))]))
        return scores

    def watch(input_ids: Tensor, scores: Any, **_: Any) -> Tensor:
        nonlocal keep
        written = input_ids[0, len(prompt_ids) :].tolist()
        if keep is None and written[-1] not in end_ids:  # on some devices, it is asked once more after it says stop
            keep = guard.review(written)
        return torch.tensor([keep is not None], device=input_ids.device)

    generated: list[int] = []
    ended = False
    while keep is not None and not guard.gave_up:
        ids, keep = torch.tensor([prompt_ids + generated], device=model.device), None
        output = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=max_new_tokens - len(generated),
            logits_processor=[steer],
            stopping_criteria=[watch],
            eos_token_id=sorted(end_ids) or None,
            **{"pad_token_id": min(end_ids, default=0)} | arguments,
        )
        generated = output[0, len(prompt_ids) :].tolist()
        if generated[-1] in end_ids:
            generated.pop()
        ended = len(generated) < max_new_tokens
        if keep is None:
            keep = guard.review(generated, "stop" if ended else "length")
        generated = generated[:keep]
    (text,) = continuations(vocabulary, pd.DataFrame({"prompt_ids": [prompt_ids], "generated_ids": [generated]}))
    return GuardedAnswer(text, generated, ended or guard.gave_up, guard.alarms, guard.gave_up)


def _arguments(top_p: float, seed: int | None, options: Mapping[str, Any]) -> dict[str, Any]:
    if refused := [name for name in options if name in _OURS + _UNFIT]:
        raise InputError(f"guarded_generate does not take {refused[0]}. Give GuardProcessor to model.generate instead.")
    samples = bool(top_p) and seed is None
    if "do_sample" in options or (not samples and options.keys() & NEUTRAL_SAMPLING.keys()):
        raise InputError("To sample, give a top_p (1 cuts nothing). With temperature, top_k or the like, give no seed.")
    mode = NEUTRAL_SAMPLING | {"top_p": top_p} if samples else {}
    single = {"num_return_sequences": 1, "return_dict_in_generate": False}
    return {"do_sample": samples, **NEUTRAL, **single, **mode, **options}


class GuardProcessor:
    """The guard as a logits processor, for text that cannot be taken back. Make one for each call of `generate`.

    The copies before an alarm stay. If the loop keeps returning, it forces one of `end_ids`, by default the
    tokenizer's end-of-text token. Told `max_new_tokens`, it also steers an answer that has looped to end by then.
    """

    def __init__(
        self, tokenizer: Any, end_ids: Sequence[int] | None = None, *, max_new_tokens: int | None = None
    ) -> None:
        if max_new_tokens is not None:
            require_count("max_new_tokens", max_new_tokens)
        self._limit = max_new_tokens or inf
        self._vocabulary = Vocabulary(tokenizer, len(tokenizer), 0)
        self._end_ids = [token for token in end_ids or [tokenizer.eos_token_id] if token is not None]
        self._pressures: list[Pressure] = []
        self._last: Tensor | None = None
        self._start = 0

    @property
    def alarms(self) -> list[int]:
        return [press.guard.alarms for press in self._pressures]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if self._last is None:
            self._start = input_ids.shape[1]
            guards = (
                Guard(self._vocabulary, ids, {*self._end_ids}, self._limit, _RETRIES) for ids in input_ids.tolist()
            )
            self._pressures = list(map(Pressure, guards))
        elif not torch.equal(input_ids[:, :-1], self._last):
            raise InputError(
                "A GuardProcessor follows one call of model.generate, a token at a time, so it does not suit beam "
                'search or assisted decoding. Make a new one for each call; in this library, use remedy="guard".'
            )
        self._last, scores = input_ids, scores.clone()
        for row, press in enumerate(self._pressures):
            written = input_ids[row, self._start :].tolist()
            if written and written[-1] in (*self._end_ids, self._vocabulary.tokenizer.pad_token_id):
                continue  # it has ended, and its padding is no loop
            press.guard.notice(written)
            if press.guard.gave_up and self._end_ids:
                scores[row] = _only(scores[row][None], self._end_ids)[0]
            else:
                scores[row] = press(scores[row], written)
        return scores


def _only(scores: Tensor, tokens: list[int]) -> Tensor:
    forced = torch.full_like(scores, -torch.inf)
    forced[:, tokens] = 0
    return forced
