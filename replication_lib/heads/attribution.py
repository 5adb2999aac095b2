"""Estimate what ablating each part would do, from one gradient. It is only ever a shortlist."""

from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

from ..errors import InputError
from ..models.model import Model, uses_model
from ..models.residual import recording
from ..progress import progress
from .means import Means, means_at
from .parts import list_parts
from .readings import Reading, Readout, last_copies
from .scores import log_odds_of


@uses_model
def attribution(
    model: Model, texts: pd.DataFrame, kind: str, means: Means, *, readout: Readout = "copy"
) -> pd.DataFrame:
    """Return each head's, mlp's or neuron's `estimate` of the `effect` in `copy_scores`, averaged over the texts."""
    parts, readings = list_parts(model, kind), last_copies(model, texts, readout)
    if parts.empty or not readings:
        raise InputError("There are no texts to read." if len(parts) else f'"{model.name}" has no {kind} to ablate.')
    counts = parts.groupby("hook", sort=False).size()
    by_hook, total = means_at(model, means, counts.index).by_hook, torch.zeros(len(parts), device=model.device)
    with progress("Estimating effects", len(readings)) as advance:
        for item in readings:
            moves = []
            for (hook, count), output, slope in zip(counts.items(), *_slopes(model, item, counts.index), strict=True):
                by_feature = ((output.flatten(1) - by_hook[hook].to(output.device)) * slope.flatten(1)).sum(0)
                moves.append(by_feature.view(count, -1).sum(1))
            total += torch.cat(moves)
            advance(1)
    return parts[["part", "layer"]].assign(estimate=(total / len(readings)).tolist())


@torch.enable_grad()
def _slopes(model: Model, item: Reading, hooks: Sequence[str]) -> tuple[list[Tensor], list[Tensor]]:
    """Return the activations at these hook points, [position, …], and the gradients of the targets' mean log-odds."""
    # The weights need no gradients, so the graph has to be started by hand.
    start = [("blocks.0.hook_in", lambda residual, hook: residual.requires_grad_())]
    with model.bridge.hooks(fwd_hooks=start), recording(model, hooks) as seen:
        states = model.states(model.padded([item.ids]))[0, item.positions]
    outputs = [seen[name] for name in hooks]
    gradients = torch.autograd.grad(log_odds_of(model.logits(states), model.padded([item.targets]).T).mean(), outputs)
    return [output[0].detach() for output in outputs], [gradient[0] for gradient in gradients]
