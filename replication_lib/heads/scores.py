"""How likely a text's last copy is, with and without some of the model's parts."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd
import torch
from torch import Tensor

from ..errors import InputError
from ..loops.contexts import labels
from ..models.memory import halving
from ..models.model import Model, uses_model
from ..models.upper_layers import UpperLayers
from ..progress import progress
from .ablation import ablate
from .means import Means
from .parts import find_parts
from .readings import Readout, last_copies


@uses_model
@halving
@torch.no_grad()
def copy_scores(
    model: Model,
    texts: pd.DataFrame,
    without: Mapping[str, Iterable[str]] | None = None,
    means: Means | None = None,
    *,
    readout: Readout = "copy",
) -> pd.DataFrame:
    """Score each text's last copy in the untouched model, whose `change` is "", and then `without` each set of parts.

    `log_odds` and `probability` are means over the tokens that are read: the whole "copy", its "first_token", or the
    token at a place such as 2. It is `intact` if each of them is the likeliest. `effect` is how far the log-odds fall.
    """
    readings = last_copies(model, texts, readout)
    sets = {"": [], **{label: find_parts(model, names) for label, names in named_changes(without or {}).items()}}
    if without and not isinstance(means, Means):
        raise InputError("Ablation needs means. Give what mean_activations returns.")
    sequences, counts = [item.ids + item.targets[-1:] for item in readings], [len(item.targets) for item in readings]
    lowest = {label: min((part.layer for part in parts), default=0) for label, parts in sets.items()}
    upper, values = UpperLayers() if model.resumes and not model.hooked else None, {}
    with progress("Ablating", len(sets)) as advance:
        for label in sorted(sets, key=lowest.__getitem__):
            read = upper.reader(model, lowest[label]) if upper else None
            with ablate(model, map(str, sets[label]), means or ()):
                values[label] = dict(model.next_token_measures(sequences, counts, token_scores, read))
            advance(1)
    return score_table(model, texts, {label: values[label] for label in sets})


def named_changes(changes: Mapping[str, Iterable[str]]) -> Mapping[str, Iterable[str]]:
    if not isinstance(changes, Mapping) or "" in changes:
        raise InputError('Give a dict from labels to lists of names, such as {"mine": ["L1MLP"]}. No label may be "".')
    return changes


def token_scores(logits: Tensor, tokens: Tensor) -> Tensor:
    odds = log_odds_of(logits, tokens)
    return torch.stack([odds, odds.sigmoid(), (logits.amax(-1) == logits.gather(1, tokens)[:, 0]).float()], dim=1)


def log_odds_of(logits: Tensor, tokens: Tensor) -> Tensor:
    """Compare the token's logit with all the others': 1 − p would round to 0 inside a loop."""
    return logits.gather(1, tokens)[:, 0] - logits.scatter(1, tokens, -torch.inf).logsumexp(-1)


def score_table(model: Model, texts: pd.DataFrame, values: Mapping[str, Mapping[int, Tensor]]) -> pd.DataFrame:
    """Average the `token_scores` of each change and text. The untouched model's come first."""
    tables: list[pd.DataFrame] = []
    for label, by_text in values.items():
        means: Sequence = [by_text[index].double().mean(0).tolist() for index in range(len(texts))]
        scores = pd.DataFrame(means, columns=["log_odds", "probability", "intact"], dtype=float)
        plain = (tables[0] if tables else scores).log_odds
        scores = scores.assign(intact=scores.intact == 1, effect=plain - scores.log_odds)
        tables.append(labels(texts).assign(change=label).join(scores))
    return model.marked(pd.concat(tables, ignore_index=True), texts)
