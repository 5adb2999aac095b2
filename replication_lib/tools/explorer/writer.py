"""Write and diagnose a text under the explorer's controls."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from ...decoding.generation import sample
from ...heads.ablation import ablate
from ...heads.means import mean_activations
from ...heads.writes import head_layout
from ...models.loading import load_model
from ...models.model import Model
from ...progress import silence
from ...report.display import Block
from ...runs.fields import Probability, Whole, items, validated
from ...runs.notebook import notebook_parameters
from ..diagnose.diagnose import built_in_texts, diagnose, read_text
from ..diagnose.result import Diagnosis, marked_text

_LOADING = {"revision", "device", "trust_remote_code"}


class _Parameters(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    model: str
    prompt: str
    chat: bool
    top_p: Probability
    heads_off: Any
    max_new_tokens: Whole = Field(ge=1)
    seed: Whole = Field(ge=0)
    revision: str | None
    device: str | None
    trust_remote_code: bool


class Writer:
    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self._given = given = validated(_Parameters, notebook_parameters(namespace, _Parameters.model_fields))
        heads = " ".join(map(str, items(given.heads_off))) if given.heads_off else ""
        self.starts = given.model_dump(exclude=_LOADING) | {"heads_off": heads}
        self._load = lru_cache(1)(self._load_model)
        self._means = lru_cache(1)(lambda model: mean_activations(model, built_in_texts()))

    def text(self, controls: Mapping[str, Any]) -> Block:
        with self._sampled(controls) as (model, row):
            ended = row.outcome == "ended"
            result = read_text(model, row.prompt_ids, row.generated_ids, given=False, ended=ended, unread=0)
        result.top_p, result.seed = controls["top_p"], controls["seed"]
        return marked_text(result)

    def diagnose(self, controls: Mapping[str, Any]) -> Diagnosis:
        limit, seed = controls["max_new_tokens"], controls["seed"]
        with self._sampled(controls) as (model, row):
            ending = [min(model.end_ids)] if row.outcome == "ended" else []
            sampled = row.generated_ids + ending if controls["top_p"] else None
            result = diagnose(model, row.prompt_ids, sampled, max_new_tokens=limit, seed=seed)
        result.top_p, result.seed = controls["top_p"], seed
        return result

    @contextmanager
    def _sampled(self, controls: Mapping[str, Any]) -> Iterator[tuple[Model, Any]]:
        model = self._load(controls["model"].strip(), controls["chat"])
        heads = list(dict.fromkeys(head_layout(model).checked(name) for name in head_names(controls["heads_off"])))
        with silence(), ablate(model, heads, self._means(model)) if heads else silence():
            prompt, top_p, seed, limit = (controls[name] for name in ("prompt", "top_p", "seed", "max_new_tokens"))
            yield model, sample(model, [prompt], top_p, seed, max_new_tokens=limit).iloc[0]

    def _load_model(self, name: str, chat: bool) -> Model:
        # The revision and the trust were given for one model, and not for whichever is typed next.
        named = name == self._given.model
        revision, trusted = self._given.revision if named else None, named and self._given.trust_remote_code
        self._means.cache_clear()
        return load_model(name, revision=revision, device=self._given.device, chat=chat, trust_remote_code=trusted)


def head_names(typed: str) -> list[str]:
    """Take a list as a diagnosis prints it, too.

    >>> head_names("Without L2H1, L3H1 and L0H7,"), head_names("['L2H1', 'L3H1']")
    (['L2H1', 'L3H1', 'L0H7'], ['L2H1', 'L3H1'])
    """
    words = re.findall(r"""[^\s,.;:'"()\[\]]+""", typed)
    return [word for word in words if word.lower() not in ("and", "without")]
