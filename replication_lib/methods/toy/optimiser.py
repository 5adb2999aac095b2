"""Muon for the attention matrices, and AdamW for the rest."""

from typing import cast

import torch
from torch import Tensor

from .transformer import Attention, ToyTransformer

_DECAY = 0.05
_WARM_UP_STEPS = 50
# Five rounds of this quintic take a matrix's singular values to about 1 (Jordan et al., 2024).
_QUINTIC = (3.4445, -4.7750, 2.0315)


class Optimiser:
    """torch's own Muon works in bfloat16, which many CPUs run several times slower."""

    def __init__(self, model: ToyTransformer) -> None:
        self._model = model
        self._layers = [module for module in model.modules() if isinstance(module, Attention)]
        self._matrices: list[Tensor] = [layer.matrices for layer in self._layers]
        self._momentum = torch.zeros_like(torch.cat(self._matrices))
        others = [
            weight for name, weight in model.named_parameters() if weight.requires_grad and "matrices" not in name
        ]
        self._adam = torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0, fused=True)

    @torch.no_grad()
    def step(self, number: int) -> None:
        """Apply and clear the gradients of step `number`, counting from 1."""
        warmth, tuning = min(1, number / _WARM_UP_STEPS), self._model.cfg.tuning
        gradients = torch.cat([cast(Tensor, matrices.grad) for matrices in self._matrices])
        self._momentum.lerp_(gradients, 1 - tuning.momentum)
        updates = orthogonalised(gradients.lerp_(self._momentum, tuning.momentum))
        for matrices, update in zip(self._matrices, updates.split(4), strict=True):
            matrices.mul_(1 - warmth * tuning.muon_rate * _DECAY).sub_(update, alpha=warmth * tuning.muon_rate)
        self._adam.param_groups[0]["lr"] = warmth * tuning.adam_rate
        self._adam.step()
        self._layers[0].replant()
        self._model.zero_grad()

    def tensors(self) -> dict[str, Tensor]:
        states = self._adam.state_dict()["state"].items()
        return {"momentum": self._momentum} | {
            f"{n}.{name}": value for n, state in states for name, value in state.items()
        }

    def load(self, tensors: dict[str, Tensor]) -> None:
        self._momentum.copy_(tensors["momentum"])
        states: dict[int, dict[str, Tensor]] = {}
        for key in tensors.keys() - {"momentum"}:
            number, name = key.split(".")
            states.setdefault(int(number), {})[name] = tensors[key]
        self._adam.load_state_dict(self._adam.state_dict() | {"state": states})


def orthogonalised(matrices: Tensor) -> Tensor:
    first, third, fifth = _QUINTIC
    result = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = result.mT @ result
        result = torch.baddbmm(result, result, torch.baddbmm(gram, gram, gram, beta=third, alpha=fifth), beta=first)
    return result
