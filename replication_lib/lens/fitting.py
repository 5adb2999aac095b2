"""Gradient descent on KL(final ‖ lens), over an importance-sampled vocabulary."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..models.products import matmul
from .negatives import inclusion_chances
from .unembedding import CappedUnembedding, Unembedding

_BATCH = 256
_STEP_TOKENS = 2048
_VALIDATION_TOKENS = 8192
_STEPS_PER_CHECK = 5
_MOST_CHECKS = 60
_MOST_SETBACKS = 3
_FIRST_RATE = 0.01
_LEAST_GAIN = 1e-3  # nats


class _Sample(NamedTuple):
    """Some rows' final distributions, reweighted over a sample of the vocabulary."""

    rows: Tensor
    probabilities: Tensor  # [row, token]
    directions: Tensor  # [token, d_model], preconditioned
    offsets: Tensor  # [token]: the bias-only lens's logits, before any cap
    correction: Tensor  # [token]: minus the log of the chance of being sampled


class Objective:
    """What the lenses of all heads share. The first `training` rows of `states` train, and the rest validate."""

    def __init__(self, unembedding: Unembedding, states: Tensor, training: int) -> None:
        self.training = training
        self.unembedding, self._states = unembedding, states
        parts = [unembedding.mixture(part) for part in (states[:training], states[training:])]
        # Flattened, to reach the tokens that a lens overrates too.
        self._proposal = ((parts[0] + parts[1]) / 2).pow(0.7).cpu()
        start, capped = states[:training].mean(0), isinstance(unembedding, CappedUnembedding)
        slopes = unembedding.through_cap(unembedding.weight, unembedding.linear(start)[:, None])
        centred = slopes - parts[0] @ slopes
        fisher = matmul(centred.T * parts[0], centred)
        directions = unembedding.weight if capped else centred  # only without a cap is a shared shift harmless
        self.bias_only = _fit_bias(unembedding, directions, parts[0], start, fisher)
        self._offsets = unembedding.linear(self.bias_only)
        # Full whitening would learn the directions of rare tokens first, and those overfit.
        self.preconditioner = _whitener(fisher, damping=10)
        self._directions = matmul(directions, self.preconditioner)
        self._step_chances = inclusion_chances(self._proposal, _STEP_TOKENS)
        self._validation_chances = inclusion_chances(self._proposal, _VALIDATION_TOKENS)

    def batch(self, generator: torch.Generator) -> _Sample:
        return self._sample(torch.randperm(self.training, generator=generator)[:_BATCH], self._step_chances, generator)

    def validation(self, generator: torch.Generator) -> _Sample:
        return self._sample(torch.arange(self.training, len(self._states)), self._validation_chances, generator)

    def _sample(self, rows: Tensor, chances: Tensor, generator: torch.Generator) -> _Sample:
        drawn = (torch.rand(len(chances), generator=generator) < chances).nonzero()[:, 0]
        rows, tokens, correction = (part.to(self._states.device) for part in (rows, drawn, -chances[drawn].log()))
        # Both sides are reweighted alike, so the loss is still least where they are equal.
        linear = matmul(self._states[rows], self.unembedding.weight[tokens].T, self.unembedding.bias[tokens])
        probabilities = _softmax(self.unembedding.capped(linear) + correction)
        return _Sample(rows, probabilities, self._directions[tokens], self._offsets[tokens], correction)


class _Learner:
    """One head's lens, as a change to the bias-only lens, in whitened coordinates."""

    def __init__(self, z: Tensor, objective: Objective, validation: _Sample) -> None:
        self._mean = z[: objective.training].mean(0)
        centred = z - self._mean
        self._whitener = _whitener(centred[: objective.training].T.cov(correction=0), damping=1)
        self._inputs = torch.cat([centred @ self._whitener, z.new_ones(len(z), 1)], dim=1)
        self._validation, self._unembedding = validation, objective.unembedding
        self._change = z.new_zeros(z.shape[1] + 1, len(objective.bias_only))
        self._best = self._change.clone()
        bias_only = self._unembedding.capped(validation.offsets) + validation.correction
        self._best_loss = float(-(validation.probabilities @ bias_only.log_softmax(-1)).mean())
        self.setbacks = 0
        self._restart(_FIRST_RATE)

    def step(self, sample: _Sample) -> None:
        logits, linear = self._logits(sample)
        errors = self._unembedding.through_cap(_softmax(logits).sub_(sample.probabilities), linear)
        self._change.grad = matmul(matmul(self._inputs[sample.rows].T, errors), sample.directions) / len(sample.rows)
        self._optimiser.step()

    def check(self) -> None:
        """Speed up after a gain on the validation rows; otherwise go back to the best lens, and slow down."""
        logs = self._logits(self._validation)[0].log_softmax(-1)
        loss = float(-torch.linalg.vecdot(self._validation.probabilities, logs).mean())
        gained = loss < self._best_loss - _LEAST_GAIN
        if loss < self._best_loss:
            self._best, self._best_loss = self._change.clone(), loss
        if gained:
            self._optimiser.param_groups[0]["lr"] *= 1.3
        else:
            self.setbacks += 1
            self._restart(self._optimiser.param_groups[0]["lr"] / 2.5)

    def affine(self, objective: Objective) -> tuple[Tensor, Tensor]:
        change = self._best @ objective.preconditioner.T
        weight = self._whitener @ change[:-1]
        return weight, objective.bias_only + change[-1] - self._mean @ weight

    def _restart(self, rate: float) -> None:
        self._change.copy_(self._best)
        self._optimiser = torch.optim.SGD([self._change], lr=rate, momentum=0.8, nesterov=True)

    def _logits(self, sample: _Sample) -> tuple[Tensor, Tensor]:
        """Return the reweighted logits, and what went into the cap."""
        if isinstance(self._unembedding, CappedUnembedding):
            linear = self._linear(sample, sample.offsets)
            return self._unembedding.capped(linear).add_(sample.correction), linear
        logits = self._linear(sample, sample.offsets + sample.correction)  # which spares a pass over them
        return logits, logits

    def _linear(self, sample: _Sample, offsets: Tensor) -> Tensor:
        inputs = self._inputs[sample.rows]
        if len(inputs) > len(self._change):  # the cheaper order
            return matmul(inputs, matmul(self._change, sample.directions.T), offsets)
        return matmul(matmul(inputs, self._change), sample.directions.T, offsets)


def fit_heads(z: Tensor, objective: Objective, seed: int) -> tuple[Tensor, Tensor]:
    """Train on z [row, head, d_head]. Return weights [head, d_head, d_model] and biases [head, d_model]."""
    generator = torch.Generator().manual_seed(seed)
    validation = objective.validation(generator)
    learners = active = [_Learner(head, objective, validation) for head in z.unbind(1)]
    for _ in range(_MOST_CHECKS):
        for _ in range(_STEPS_PER_CHECK):
            sample = objective.batch(generator)
            for learner in active:
                learner.step(sample)
        for learner in active:
            learner.check()
        if not (active := [learner for learner in active if learner.setbacks < _MOST_SETBACKS]):
            break
    weights, biases = zip(*(learner.affine(objective) for learner in learners), strict=True)
    return torch.stack(weights), torch.stack(biases)


def _fit_bias(unembedding: Unembedding, directions: Tensor, mixture: Tensor, start: Tensor, fisher: Tensor) -> Tensor:
    """Find the one state with the least mean KL. Only the mean of the distributions matters, so this is exact."""
    whitener, change = _whitener(fisher, damping=0.01), torch.zeros_like(start)
    optimiser = torch.optim.LBFGS([change], max_iter=100, line_search_fn="strong_wolfe")

    @torch.no_grad()
    def cross_entropy() -> Tensor:
        linear = directions @ (start + whitener @ change) + unembedding.bias
        logs = unembedding.capped(linear).log_softmax(0)
        change.grad = unembedding.through_cap(logs.clamp(min=-60).exp() - mixture, linear) @ directions @ whitener
        return -(mixture @ logs)

    optimiser.step(cross_entropy)
    return start + whitener @ change


def _whitener(covariance: Tensor, damping: float) -> Tensor:
    """Shrink directions whose variance exceeds `damping` medians, and leave the others in proportion."""
    found = torch.linalg.eigh(covariance.cpu() if covariance.is_mps else covariance)  # MPS lacks it
    variances, axes = (part.to(covariance.device) for part in found)
    floor = damping * variances.median() + 1e-4 * variances.mean() + 1e-12  # for few rows, and for dead heads
    return axes * (variances.clamp(min=0) + floor).rsqrt()


def _softmax(logits: Tensor) -> Tensor:
    # Denormal probabilities would slow the products that follow.
    return torch.threshold_(logits.softmax(-1), 1e-20, 0)
