"""Sort each head's attention by what it falls on."""

from collections.abc import Iterable
from functools import partial
from typing import Any
from unicodedata import category

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..errors import InputError
from ..loops.contexts import as_contexts, labels
from ..models.model import Model, uses_model
from .parts import find_parts
from .readings import last_copies
from .writes import head_layout

EVEN = "even"
# A token counts as the first of these that it is.
TARGETS = {
    "after_last": "the token after the last occurrence",
    "after_earlier": "the tokens after earlier occurrences",
    "first": "the first token",
    "previous": "the previous token",
    "current": "the current token",
    "punctuation": "line breaks and punctuation",
    "prompt": "the rest of the prompt",
    "other": "other tokens",
}


@uses_model
@torch.no_grad()
def where_heads_look(
    model: Model, texts: pd.DataFrame, heads: Iterable[str] | None = None, *, by_token: bool = False
) -> pd.DataFrame:
    """Return a row for each text and `head`, with its attention on each target while it predicts the last copy.

    The head named "even" looks at all tokens alike, so it has each target's share of the text. The prompt is the first
    `prompt_length` tokens, if there is such a column. With `by_token`, each predicted token's `position` has a row.
    """
    layout, readings, table = head_layout(model), last_copies(model, texts), as_contexts(texts)
    parts = sorted(set(find_parts(model, layout.names if heads is None else heads)))
    if others := [part for part in parts if part.kind != "head"]:
        raise InputError(f"{others[0]} is not a head, and so has no attention.")
    numbers = {layer: [part.number for part in parts if part.layer == layer] for layer, _, _ in parts}
    names, found, keys = [*map(str, parts), EVEN], [np.empty((0, len(TARGETS)))], list[tuple]()

    def add(shares: list[Tensor], layer: int, first: int, kinds: Tensor, pattern: Tensor, hook: Any) -> None:
        shares.append(torch.einsum("hqk,qkt->hqt", pattern[0, numbers[layer], first:].float(), kinds))

    for place, (item, prompt) in enumerate(zip(readings, table.get("prompt_length", [0] * len(table)), strict=True)):
        first, shares = item.positions[0], list[Tensor]()
        kinds = _kinds(model, item.ids, first, prompt).to(model.device)
        hooks = [(f"blocks.{layer}.attn.hook_pattern", partial(add, shares, layer, first, kinds)) for layer in numbers]
        with model.bridge.hooks(fwd_hooks=hooks):
            model.states(model.padded([item.ids]))
        seen = torch.cat([*shares, (kinds.sum(1) / kinds.sum((1, 2))[:, None])[None]])
        found.append((seen.flatten(0, 1) if by_token else seen.mean(1)).cpu().numpy())
        keys += [(place, name, before + 1) for name in names for before in item.positions[: None if by_token else 1]]
    rows = pd.DataFrame(keys, columns=["place", "head", "position"])
    rows = labels(texts).iloc[rows.pop("place")].reset_index(drop=True).join(rows if by_token else rows["head"])
    return model.marked(rows.join(pd.DataFrame(np.concatenate(found), columns=list(TARGETS))), texts)


def _kinds(model: Model, ids: list[int], first: int, prompt_length: int) -> Tensor:
    """Return [query from `first` on, key, target]: 1 where that key counts as that target."""
    tokens, keys = np.array(ids), np.arange(len(ids))
    queries = keys[first:, None]
    follows = (np.r_[-1, tokens[:-1]] == tokens[queries]) & (keys <= queries)
    last = follows & (keys == (follows * keys).max(1, keepdims=True))
    marks = np.array([_is_punctuation(model.vocabulary.decode([token])) for token in ids])
    tests = [last, follows, keys == 0, keys == queries - 1, keys == queries, marks, keys < prompt_length]
    kinds = np.select(np.broadcast_arrays(*tests), range(len(tests)), len(tests))
    return torch.from_numpy(np.eye(len(TARGETS), dtype=np.float32)[kinds] * (keys <= queries)[..., None])


def _is_punctuation(piece: str) -> bool:
    """Say whether a token is a line break or a mark, and holds no letter or digit.

    >>> [_is_punctuation(piece) for piece in (".", "\\n  ", " “", "。", "'s", " ", "+")]
    [True, True, True, True, False, False, False]
    """
    return not any(map(str.isalnum, piece)) and any(mark == "\n" or category(mark)[0] == "P" for mark in piece)
