"""How well a toy model repeats, and which of its heads do it. Every condition gets the same probes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...heads.ablation import ablate
from ...heads.means import mean_activations
from ...heads.names import Layout
from ...models.loading import load_model
from ...models.model import LOGIT_ROWS, Model
from ..synthetic.structure import repetition_offsets
from ..synthetic.text_rows import TextRows
from .outcomes import FORMED
from .transformer import ToyTransformer

_RUNS = 64
_PERIODS = (10, 50)
_TEXT_ROWS = 64
_ROWS_PER_PASS = 8


class Probe(NamedTuple):
    rows: Tensor  # [row, position]
    scored: Tensor  # [row, position]: the tokens that the model should foresee
    periods: Sequence[int] = ()  # of each row's run, if it is one shown twice


def make_probes(text: TextRows, n: int, seed: int) -> dict[str, Probe]:
    """Make runs of distinct tokens shown twice, `uniform` or at `observed` frequencies, and find `real` repeats."""
    rng, context = np.random.default_rng([seed, 1]), text.training.shape[1]
    vocab_size = text.vocab_size
    periods = rng.integers(min(_PERIODS[0], context // 4), min(_PERIODS[1], context // 2) + 1, _RUNS).tolist()
    counts = np.bincount(text.training.ravel(), minlength=vocab_size) + 1e-6  # a tiny corpus may lack 50 tokens
    probes = {}
    for name, chances in {"uniform": None, "observed": counts / counts.sum()}.items():
        rows, scored = np.zeros((_RUNS, 2 * max(periods)), int), np.zeros((_RUNS, 2 * max(periods)), bool)
        for row, period in enumerate(periods):
            rows[row, : 2 * period] = np.tile(rng.choice(vocab_size, period, replace=False, p=chances), 2)
            scored[row, period + 1 : 2 * period] = True  # nothing tells that the second copy is about to begin
        probes[name] = Probe(torch.from_numpy(rows), torch.from_numpy(scored), periods)
    repeating = text.held_out[(repetition_offsets(text.held_out, n) > 0).any(1)]
    real = repeating[:: max(1, len(repeating) // _TEXT_ROWS)][:_TEXT_ROWS]
    return probes | {"real": Probe(torch.from_numpy(real).long(), torch.from_numpy(repetition_offsets(real, n) > 0))}


def evaluate(model: ToyTransformer, probes: dict[str, Probe]) -> list[tuple[str, str, float]]:
    """Return (measure, subject, value): a probe's `performance` and `accuracy`, the `loss`, and each head's scores."""
    results = [(measure, name, value) for name in probes for measure, value in performance(model, probes[name]).items()]
    text = probes["real"].rows
    results.append(("loss", "real", -float(_log_probabilities(model, text, torch.ones_like(text).bool())[0].mean())))
    scores, names = head_scores(model, probes["uniform"]), Layout(model.cfg.n_layers, model.cfg.n_heads).names
    for measure, values in zip(("induction", "previous_token"), scores.tolist(), strict=True):
        results += [(measure, head, value) for head, value in zip(names, values, strict=True)]
    return results


def knock_outs(toy: ToyTransformer, saved: Path, probes: dict[str, Probe]) -> list[tuple[str, str, float]]:
    """Return the same for performance without the best induction head, and without all that formed."""
    induction, names = head_scores(toy, probes["uniform"])[0], Layout(toy.cfg.n_layers, toy.cfg.n_heads).names
    formed = [head for head, score in zip(names, induction, strict=True) if score > FORMED]
    model, results = load_model(saved, device=toy.device), []
    means = mean_activations(model, map(model.vocabulary.decode, probes["real"].rows))
    for measure, heads in {"without_best": [names[induction.argmax()]], "without_formed": formed}.items():
        with ablate(model, heads, means):
            results += [(measure, name, performance(model, probe)["performance"]) for name, probe in probes.items()]
    return results


def performance(model: ToyTransformer | Model, probe: Probe) -> dict[str, float]:
    logs, right = _log_probabilities(model, probe.rows, probe.scored)
    return {"performance": float(logs.exp().mean()), "accuracy": float(right.float().mean())}


@torch.no_grad()
def head_scores(model: ToyTransformer, probe: Probe) -> Tensor:
    """Return [induction or previous-token, head]: the attention paid that far back from a run's second copy."""
    scores = []
    for ids, period in zip(probe.rows, probe.periods, strict=True):
        patterns = torch.cat(model.patterns(ids[None, : 2 * period].to(model.device)), dim=1)[0]
        # An induction head looks just past the same token in the first copy.
        scores.append(torch.stack([patterns.diagonal(-back, 1, 2)[:, -period:].mean(1) for back in (period - 1, 1)]))
    return torch.stack(scores).mean(0)


@torch.no_grad()
def _log_probabilities(model: ToyTransformer | Model, rows: Tensor, scored: Tensor) -> tuple[Tensor, Tensor]:
    """Return each scored token's log-probability under the full softmax, and whether it was the likeliest."""
    rows, scored = rows.to(model.device), scored.to(model.device)[:, 1:]
    states = torch.cat([model.states(part[:, :-1]) for part in rows.split(_ROWS_PER_PASS)])[scored]
    logs, right = [], []
    for part, targets in zip(states.split(LOGIT_ROWS), rows[:, 1:][scored].split(LOGIT_ROWS), strict=True):
        everything = model.logits(part).log_softmax(-1)
        logs.append(everything.gather(1, targets[:, None])[:, 0])
        right.append(logs[-1] == everything.amax(-1))
    return torch.cat(logs), torch.cat(right)
