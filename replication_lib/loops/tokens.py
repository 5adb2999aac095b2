"""Read texts token by token, under hooks that know which text they see."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..errors import InputError, first_line, unknown_name
from ..models.memory import halving
from ..models.model import Model, require_model, uses_model
from ..progress import Advance
from .contexts import as_contexts, labels

# (one text's activation, without the batch axis; its row of the table) -> a replacement, or None
Hook = Callable[[Tensor, Any], Tensor | None]
_MEASURES = ["probability", "log_odds", "entropy"]
_RIVAL = ["rival_id", "rival_probability"]


@uses_model
@halving
def token_table(model: Model, texts: pd.DataFrame, hooks: Mapping[str, Hook] | None = None) -> pd.DataFrame:
    """Return a row for each token of `contexts`'s or `generate`'s table, but the first, which nothing predicts.

    The measures are of the prediction made one position earlier. `copy` counts from 1, and is 0 before the loop.
    `hooks` maps TransformerLens's hook names to functions of (activation, row), each called once for each text.
    """
    table = as_contexts(texts)
    table = table.assign(context_ids=model.vocabulary.prompt_ids(table.context_ids, new_tokens=0))
    tokens = measured_tokens(model, table, [1] * len(table), hooks, rivals=True).astype({"rival_id": int})
    pieces = [piece for ids in table.context_ids for piece in model.vocabulary.pieces(ids)[1:]]
    tokens.insert(list(tokens).index("probability"), "token", pd.Series(pieces, dtype="str"))
    rivals = {token: model.vocabulary.decode([token]) for token in tokens.rival_id.unique()}
    return model.marked(tokens.assign(rival=tokens.rival_id.map(rivals).astype("str")), texts)


@torch.no_grad()
def measured_tokens(
    model: Model,
    texts: pd.DataFrame,
    starts: Sequence[int],
    hooks: Mapping[str, Hook] | None = None,
    *,
    rivals: bool = False,
    advance: Advance = lambda texts: None,
) -> pd.DataFrame:
    """Return the numbers of `token_table`, for each text's tokens from its position in `starts` on."""
    rows, sequences, values = list(texts.itertuples()), list(texts.context_ids), {}
    positions = [range(start, len(ids)) for start, ids in zip(starts, sequences, strict=True)]
    readable = [index for index, places in enumerate(positions) if places]
    # Alone in its pass, a text has no padding, and its activation's axes are its own positions.
    for group in [[index] for index in readable] if hooks else [readable] * bool(readable):
        with _hooked(model, hooks or {}, rows[group[0]]):
            # The last token is read too if there is a hook to see it. What it predicts is dropped.
            extra = [0] * model.hooked
            read = [sequences[index] + extra for index in group]
            counts = [len(positions[index]) + len(extra) for index in group]
            for place, found in model.next_token_measures(read, counts, partial(_measures, rivals=rivals)):
                values[group[place]] = found[: len(found) - len(extra)].numpy()
                advance(1)

    places = [
        (position, bisect_right(row.copy_starts, position), row.context_ids[position])
        for row, text_positions in zip(rows, positions, strict=True)
        for position in text_positions
    ]
    names = _MEASURES + _RIVAL * rivals
    measured = np.concatenate([np.empty((0, len(names))), *(values[index] for index in readable)])
    columns = [
        labels(texts).iloc[np.arange(len(texts)).repeat(list(map(len, positions)))].reset_index(drop=True),
        pd.DataFrame(places, columns=["position", "copy", "token_id"], dtype=int),
        pd.DataFrame(measured, columns=names),
    ]
    return pd.concat(columns, axis=1)


def read_activations(
    model: Model, texts: pd.DataFrame, name: str | Sequence[str], hooks: Mapping[str, Hook] | None = None
) -> Iterator[tuple[Any, Any]]:
    """Yield each row of the table, with its text's activation at this hook point, without the batch axis.

    For a list of names, yield a list of activations. `hooks` are as in `token_table`, and act first.
    """
    require_model(model)
    table, names, seen = as_contexts(texts), [name] if isinstance(name, str) else list(name), dict[str, Tensor]()

    def keep(point: str, activation: Tensor, _: Any) -> None:
        seen[point] = activation.clone()

    keeping = {point: partial(keep, point) for point in names}
    for row, ids in zip(table.itertuples(), model.vocabulary.prompt_ids(table.context_ids, new_tokens=0), strict=True):
        with model.in_use(), torch.no_grad(), _hooked(model, hooks or {}, row), _hooked(model, keeping, row):
            model.states(model.padded([ids]))
        yield row, seen[name] if isinstance(name, str) else [seen[point] for point in names]


@contextmanager
def _hooked(model: Model, hooks: Mapping[str, Hook], row: Any) -> Iterator[None]:
    fired = set()

    def call(name: str, activation: Tensor, hook: Any) -> Tensor:
        fired.add(name)
        changed = hooks[name](activation[0], row)
        return activation if changed is None else changed[None]

    _require_hook_points(model, list(hooks))
    with ExitStack() as stack:
        try:
            stack.enter_context(model.bridge.hooks(fwd_hooks=[(name, partial(call, name)) for name in hooks]))
        except ValueError as error:  # some hook points are switched off
            raise InputError(f"{first_line(error)}. For what a head outputs, use hook_z.") from error
        yield
    if silent := [name for name in hooks if name not in fired]:
        raise InputError(
            f'The hook point "{silent[0]}" exists, but this model never calls it. For what a head outputs, use hook_z.'
        )


def _require_hook_points(model: Model, names: Sequence[str]) -> None:
    for name in names:
        if name not in model.bridge.hook_dict:
            raise unknown_name("hook point", name, model.bridge.hook_dict)
        if "unembed" in name:
            raise InputError(f'"{name}" sees the positions of many texts at once. Hook "ln_final.hook_out" instead.')


def _measures(logits: Tensor, tokens: Tensor, rivals: bool) -> Tensor:
    logs = logits.log_softmax(-1)
    own = logs.gather(1, tokens)[:, 0]
    probabilities = logs.clamp_(min=-80).exp()  # below this, exp is slow and adds nothing
    entropy = -torch.linalg.vecdot(probabilities, logs)
    others = probabilities.scatter_(1, tokens, 0)  # summed, since 1 - p has no digits left when p is near 1
    measures = [own.exp(), own - others.sum(-1).log(), entropy]
    if rivals:
        rival = others.max(-1)
        measures += [rival.indices.float(), rival.values]
    return torch.stack(measures, dim=1)
