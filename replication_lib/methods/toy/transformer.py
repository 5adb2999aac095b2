"""An attention-only transformer, in the form that trains quickest. Once saved, it is an ordinary model."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_EXACT_DISTANCES = 16
_LOG_BUCKETS = 16
_SCORE_SCALE = 0.3
_PLANTED_SPREAD = 0.1


class Tuning(NamedTuple):
    """The constants that decide how soon a toy model learns."""

    muon_rate: float
    momentum: float
    adam_rate: float
    distance_gain: float  # Adam moves every weight at one pace, so this factor lets the distance bias move faster
    embedding_spread: float


TUNINGS = {
    "standard": Tuning(0.005, 0.95, 0.003, 20, 0.05),
    # Chosen on the original condition alone. It delays some others, so it is no fair ground for comparing them.
    "early": Tuning(0.01, 0.98, 0.005, 60, 0.025),
}


@dataclass(frozen=True)
class Shape:
    n_layers: int
    d_model: int
    n_heads: int
    n_ctx: int
    d_vocab: int
    positions: str = "distance"  # a learned bias for each head and distance, or "learned" absolute positions
    planted: bool = False  # L0H0 is a previous-token head from the start, and training leaves it so
    tuning: Tuning = TUNINGS["standard"]

    @property
    def d_head(self) -> int:
        return self.d_model // self.n_heads


class Attention(nn.Module):
    def __init__(self, cfg: Shape, planted: bool, generator: torch.Generator) -> None:
        super().__init__()
        self.cfg, self.score_scale = cfg, _SCORE_SCALE / cfg.d_head**0.5
        # Query, key, value and output, each [d_model, d_model]: the optimiser treats them as one batch.
        matrices = torch.randn(4, cfg.d_model, cfg.d_model, generator=generator) / cfg.d_model**0.5
        planted_output = matrices[3, : cfg.d_head] * _PLANTED_SPREAD * cfg.n_heads**0.5
        matrices[3] = 0
        self.matrices = nn.Parameter(matrices)
        buckets = _EXACT_DISTANCES + _LOG_BUCKETS
        self.distance_bias = nn.Parameter(torch.zeros(cfg.n_heads, buckets), requires_grad=cfg.positions == "distance")
        distances = torch.arange(cfg.n_ctx)[:, None] - torch.arange(cfg.n_ctx)
        hidden = (distances < 0).repeat(cfg.n_heads, 1, 1)
        self.is_planted = planted
        if planted:
            hidden[0, 1:] = distances[1:] != 1
        self.buckets = nn.Buffer(_bucket(distances.clamp(min=0), cfg.n_ctx), persistent=False)
        self.mask = nn.Buffer(torch.where(hidden, -torch.inf, 0), persistent=False)
        self.planted = nn.Buffer(torch.stack([matrices[2, :, : cfg.d_head].T, planted_output]), persistent=False)
        self.replant()

    @torch.no_grad()
    def replant(self) -> None:
        """Put back the planted head's value and output weights, so that it goes on writing the previous token."""
        if self.is_planted:
            self.matrices[2, :, : self.cfg.d_head] = self.planted[0].T
            self.matrices[3, : self.cfg.d_head] = self.planted[1]

    def score_bias(self, length: int) -> Tensor:
        """Return what each head adds to its scores, as [head, query, key], with the causal mask."""
        buckets = self.buckets[:length, :length]
        bias = (self.cfg.tuning.distance_gain * self.distance_bias).index_select(1, buckets.flatten())
        return bias.unflatten(1, buckets.shape) + self.mask[:, :length, :length]

    def forward(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        """Return what it adds to the residual stream, and its attention."""
        query, key, value, output = self.matrices
        q, k, v = (
            (normalised @ matrix).unflatten(-1, (self.cfg.n_heads, -1)).transpose(1, 2).contiguous()
            for matrix in (query * self.score_scale, key, value)
        )
        pattern = (q @ k.mT + self.score_bias(normalised.shape[1])).softmax(-1)
        return (pattern @ v).transpose(1, 2).flatten(2) @ output, pattern


class Block(nn.Module):
    def __init__(self, cfg: Shape, planted: bool, generator: torch.Generator) -> None:
        super().__init__()
        self.attn = Attention(cfg, planted, generator)

    def forward(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        written, pattern = self.attn(_normalised(residual))
        return residual + written, pattern


class ToyTransformer(nn.Module):
    def __init__(self, cfg: Shape, frequencies: Tensor, seed: int) -> None:
        """The embedding is also the unembedding, whose bias starts at the log of the tokens' `frequencies`."""
        super().__init__()
        self.cfg, generator = cfg, torch.Generator().manual_seed(seed)
        self.W_E = nn.Parameter(
            cfg.tuning.embedding_spread * torch.randn(cfg.d_vocab, cfg.d_model, generator=generator)
        )
        self.b_U = nn.Parameter(frequencies.log())
        self.blocks = nn.ModuleList(Block(cfg, cfg.planted and layer == 0, generator) for layer in range(cfg.n_layers))
        learned = cfg.positions == "learned"
        positions = cfg.tuning.embedding_spread * torch.randn(cfg.n_ctx, cfg.d_model, generator=generator)
        self.W_pos = nn.Parameter(positions * learned, requires_grad=learned)

    @property
    def device(self) -> torch.device:
        return self.W_E.device

    def states(self, ids: Tensor) -> Tensor:
        """Map ids [row, position] to final normalised states [row, position, d_model]."""
        return self.states_from(functional.embedding(ids, self.W_E))

    def states_from(self, embedded: Tensor) -> Tensor:
        return _normalised(self._through_blocks(embedded)[0])

    def patterns(self, ids: Tensor) -> list[Tensor]:
        """Return each layer's attention, [row, head, query, key]."""
        return self._through_blocks(functional.embedding(ids, self.W_E))[1]

    def _through_blocks(self, embedded: Tensor) -> tuple[Tensor, list[Tensor]]:
        residual, patterns = embedded + self.W_pos[: embedded.shape[1]], []
        for block in self.blocks:
            residual, pattern = block(residual)
            patterns.append(pattern)
        return residual, patterns

    def logits(self, states: Tensor) -> Tensor:
        return functional.linear(states, self.W_E, self.b_U)

    def forward(self, ids: Tensor) -> Tensor:
        return self.logits(self.states(ids))


def _normalised(residual: Tensor) -> Tensor:
    return functional.layer_norm(residual, residual.shape[-1:])


def _bucket(distances: Tensor, context: int) -> Tensor:
    reach = torch.tensor(max(context / _EXACT_DISTANCES, 2)).log()
    far = _EXACT_DISTANCES + (_LOG_BUCKETS * (distances / _EXACT_DISTANCES).clamp(min=1).log() / reach).long()
    return torch.where(distances < _EXACT_DISTANCES, distances, far)
