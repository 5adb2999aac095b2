"""Exact probabilities and divergences under a lens, over the whole vocabulary."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..models.model import LOGIT_ROWS, Model
from ..models.products import matmul

# A tile of logits this size stays in the processor's cache between the product and the sum.
_TILE_ROWS = 256
_TILE_TOKENS = 2048


class Unembedding:
    """The map from a final state to logits: affine, unless the model caps them."""

    rows_held = 4096  # how many rows' `distributions` to keep at once

    def __new__(cls, model: Model) -> "Unembedding":
        return super().__new__(CappedUnembedding if _cap(model) else cls)

    def __init__(self, model: Model) -> None:
        # Centring changes no probability, and spares float32 the 1,000 that all of Pythia's logits share.
        self.weight, self.bias = _scaled(model, centre=True)

    def linear(self, states: Tensor) -> Tensor:
        return matmul(states, self.weight.T, self.bias)

    def capped(self, linear: Tensor) -> Tensor:
        return linear

    def through_cap(self, gradient: Tensor, linear: Tensor) -> Tensor:
        """Turn a gradient by the logits into one by `linear`, their values before the cap."""
        return gradient

    def logits(self, states: Tensor) -> Tensor:
        return self.capped(self.linear(states))

    def gap_direction(self, states: Tensor, tokens: Tensor) -> Tensor:
        """Return the direction along which each state sets the gap between the logits of its `tokens` [n, 2]."""
        return self.weight[tokens[:, 0]] - self.weight[tokens[:, 1]]

    def mixture(self, states: Tensor) -> Tensor:
        """Return the mean of the states' distributions."""
        total = torch.zeros_like(self.bias)
        for logs in self._log_probabilities(states):
            total += logs.exp().sum(0)
        return total / len(states)

    def distributions(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return all that KL needs: each state's expected row of the unembedding, and its expected log p − bias."""
        directions, constants = [], []
        for logs in self._log_probabilities(states):
            probabilities = logs.exp()
            directions.append(matmul(probabilities, self.weight))
            constants.append(torch.linalg.vecdot(probabilities, logs.sub_(self.bias)))
        return torch.cat(directions), torch.cat(constants)

    def _log_probabilities(self, states: Tensor) -> Iterator[Tensor]:
        for chunk in states.split(LOGIT_ROWS):
            yield self.logits(chunk).log_softmax(-1).clamp_(min=-60)  # denormal products are slow

    def compare(self, final: tuple[Tensor, Tensor], z: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log partition of the lens `z @ weight + bias`, and KL(final ‖ lens), for some `distributions`."""
        inputs, affine = torch.cat([z, z.new_ones(len(z), 1)], dim=1), torch.cat([weight, bias[None]])
        sums = []
        for tokens, offsets in zip(self.weight.split(_TILE_TOKENS), self.bias.split(_TILE_TOKENS), strict=True):
            unembedded = matmul(affine, tokens.T)  # cheaper than to unembed the lens's outputs
            unembedded[-1] += offsets
            sums.append(torch.cat([_logsumexp_(matmul(rows, unembedded)) for rows in inputs.split(_TILE_ROWS)]))
        log_partition = torch.stack(sums).logsumexp(0)
        mean_direction, constant = final
        return log_partition, constant - torch.linalg.vecdot(mean_direction, z @ weight + bias) + log_partition


class CappedUnembedding(Unembedding):
    """For logits that end in `cap * tanh(logits / cap)`, as Gemma 2's and 4's do. A lens's logits are capped too.

    KL is then no longer linear in the lens's state, so `distributions` keeps whole rows.
    """

    rows_held = 512

    def __init__(self, model: Model) -> None:
        self.cap = _cap(model)
        self.weight, self.bias = _scaled(model, centre=False)  # under a cap, a shared shift does change probabilities

    def capped(self, linear: Tensor) -> Tensor:
        return (linear / self.cap).tanh_().mul_(self.cap)

    def through_cap(self, gradient: Tensor, linear: Tensor) -> Tensor:
        return gradient * (1 - (linear / self.cap).tanh().square())

    def gap_direction(self, states: Tensor, tokens: Tensor) -> Tensor:
        """Hold the factor by which the cap shrinks each logit, as a norm's divisor is held, so that parts still sum."""
        directions = self.weight[tokens]
        linear = torch.linalg.vecdot(directions, states[:, None]) + self.bias[tokens]
        shrunk = directions * torch.where(linear == 0, 1, self.capped(linear) / linear)[..., None]
        return shrunk[:, 0] - shrunk[:, 1]

    def distributions(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return the probabilities [n, d_vocab], and each row's expectation of log p."""
        probabilities, constants = states.new_empty(len(states), len(self.bias)), []
        for rows, logs in zip(probabilities.split(LOGIT_ROWS), self._log_probabilities(states), strict=True):
            constants.append(torch.linalg.vecdot(torch.exp(logs, out=rows), logs))
        return probabilities, torch.cat(constants)

    def compare(self, final: tuple[Tensor, Tensor], z: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        probabilities, constant = final
        sums, expected_logit = [], torch.zeros_like(constant)
        parts = self.weight.split(_TILE_TOKENS), self.bias.split(_TILE_TOKENS), probabilities.split(_TILE_TOKENS, 1)
        for tokens, offsets, chances in zip(*parts, strict=True):
            tile = self.capped(torch.linalg.multi_dot([z, weight, tokens.T]).add_(tokens @ bias + offsets))
            expected_logit += torch.linalg.vecdot(chances, tile)
            sums.append(_logsumexp_(tile))
        log_partition = torch.stack(sums).logsumexp(0)
        return log_partition, constant - expected_logit + log_partition


def _cap(model: Model) -> float:
    return max(0.0, getattr(model.bridge.cfg, "output_logits_soft_cap", None) or 0.0)


def _scaled(model: Model, *, centre: bool) -> tuple[Tensor, Tensor]:
    """Return the float32 weight [d_vocab, d_model] and bias, times any constant that the model puts on its logits."""
    layer, scale = model.bridge.unembed.original_component, model.bridge.adapter.output_logits_scale()
    weight = layer.weight.float()
    bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.float() * scale
    return (weight - (weight.mean(0) if centre else 0)).mul_(scale), bias


def _logsumexp_(logits: Tensor) -> Tensor:
    """Sum over the last axis in place, which torch's own does not."""
    largest = logits.amax(-1, keepdim=True)
    return logits.sub_(largest).exp_().sum(-1).log_().add_(largest[:, 0])
