"""The positions of human text that a lens learns from."""

import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd
import torch

from ..errors import InputError, unknown_name
from ..heads.writes import activations
from ..models.inputs import strings
from ..models.memory import halving
from ..models.model import Model
from ..models.vocabulary import Vocabulary
from ..text.prompts import draw_prompts

Tensors = dict[str, torch.Tensor]

# How many positions each text gives.
ROWS_PER_TEXT = {"prompt": 1, "document": 8}
# A tenth of the texts validate, and a tenth are held out.
LEAST_TEXTS = 10


class Example(NamedTuple):
    prompt: str
    ids: list[int]
    positions: list[int]


def draw_examples(
    vocabulary: Vocabulary,
    texts: Iterable[str],
    kind: str,
    rows: int,
    characters: int,
    exclude: Iterable[str],
    seed: int,
) -> list[Example]:
    """Draw texts with distinct prompts, none opening like an excluded one, for up to `rows` positions."""
    if kind not in ROWS_PER_TEXT:
        raise unknown_name("kind of positions", kind, ROWS_PER_TEXT)
    if isinstance(texts, str) or isinstance(exclude, str):
        raise InputError("Give texts and exclude as lists of strings, not as one string.")
    if isinstance(exclude, pd.DataFrame) and "prompt" in exclude.columns:  # the loops or the pairs
        exclude = exclude["prompt"]
    excluded = {prompt[:characters] for prompt in strings(exclude, "exclude") if prompt.strip()}
    lengths = set(map(len, excluded))  # a prompt may have been cut shorter than the lens's own
    allowed = (text for text in strings(texts, "texts") if excluded.isdisjoint(text[:length] for length in lengths))
    documents = draw_prompts(allowed, max(rows // ROWS_PER_TEXT[kind], LEAST_TEXTS), characters, seed).documents
    if len(documents) < LEAST_TEXTS:
        raise InputError(
            f"A lens needs at least {LEAST_TEXTS} texts with distinct openings that are not excluded, "
            f"and there are {len(documents)}. Give it more; the paper used 10,000."
        )
    if kind == "prompt":
        sequences = vocabulary.prompt_ids(documents, new_tokens=0)
        return [Example(prompt, ids, [len(ids) - 1]) for prompt, ids in zip(documents, sequences, strict=True)]
    rng, examples = random.Random(seed), []
    for prompt, text in documents.items():
        ids = vocabulary.opening(text)
        positions = sorted(rng.sample(range(len(ids)), min(len(ids), ROWS_PER_TEXT[kind])))
        examples.append(Example(prompt, ids[: positions[-1] + 1], positions))
    return examples


@halving
def collect(model: Model, examples: Sequence[Example]) -> Tensors:
    """Return `z` [row, head, d_head] and the final `states` [row, d_model], in the examples' order."""
    seen = dict(activations(model, [item.ids for item in examples], [item.positions for item in examples]))
    return {name: torch.cat([getattr(seen[index], name) for index in sorted(seen)]) for name in ("z", "states")}
