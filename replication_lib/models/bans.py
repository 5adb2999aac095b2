"""The tokens that a model's own generation config forbids. Some models loop on them otherwise."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from .source import ModelSource


class Bans(NamedTuple):
    """Each is named as `transformers.generate` names it."""

    suppress_tokens: Sequence[int] = ()
    begin_suppress_tokens: Sequence[int] = ()  # only as the first token
    bad_words_ids: Sequence[Sequence[int]] = ()  # the last of each, after its others

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value}

    def after(self, history: np.ndarray, generated: int) -> list[int]:
        """Return the tokens that may not follow this history, whose last tokens were `generated`."""
        words = [
            word[-1]
            for word in self.bad_words_ids
            if len(word) <= len(history) and history[len(history) + 1 - len(word) :].tolist() == word[:-1]
        ]
        return [*self.suppress_tokens, *([] if generated else self.begin_suppress_tokens), *words]


def read_bans(source: ModelSource) -> Bans:
    from transformers import GenerationConfig

    for file in ("generation_config.json", "config.json"):  # as transformers looks for them
        with suppress(OSError):
            config = GenerationConfig.from_pretrained(source.location, file, revision=source.options["revision"])
            ends = np.ravel([config.eos_token_id]).tolist()
            words = [word for word in config.bad_words_ids or [] if len(word) > 1 or word[0] not in ends]
            return Bans(config.suppress_tokens or (), config.begin_suppress_tokens or (), words or ())
    return Bans()
