"""Train one toy model. Every random draw is keyed by the step, so a resumed run is the same run."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from ...errors import InputError
from ...store import write_whole
from .gradients import set_gradients
from .losses import full_loss, negative_chances, sampled_loss
from .optimiser import Optimiser
from .probes import Probe, evaluate
from .transformer import Shape, ToyTransformer


@dataclass(frozen=True)
class Recipe:
    shape: Shape
    steps: int
    batch: int
    evaluation_steps: int
    seed: int
    full_softmax: bool = False


class Training:
    """A model and its curve, as far as the `checkpoint` file has them."""

    def __init__(
        self, recipe: Recipe, rows: np.ndarray, probes: dict[str, Probe], checkpoint: Path, device: torch.device
    ) -> None:
        self.recipe, self._rows, self._probes, self._checkpoint = recipe, rows, probes, checkpoint
        counts = torch.from_numpy(np.bincount(rows.ravel(), minlength=recipe.shape.d_vocab) + 1.0).float()
        self.model = ToyTransformer(recipe.shape, counts / counts.sum(), recipe.seed).to(device)
        self._chances, self._optimiser = negative_chances(counts / counts.sum()), Optimiser(self.model)
        self._order = lru_cache(2)(lambda epoch: np.random.default_rng([recipe.seed, 2, epoch]).permutation(len(rows)))
        self._records: list[tuple[int, str, str, float]] = []
        self.step = self._saved_step = 0
        with suppress(FileNotFoundError, SafetensorError):
            self._load(safetensors.torch.load(checkpoint.read_bytes()))

    @property
    def curve(self) -> pd.DataFrame:
        return pd.DataFrame(self._records, columns=["step", "measure", "subject", "value"])

    def finish(self, advance: Callable[[int], None]) -> None:
        """Train to the last step, telling `advance` of each. Each evaluation saves a checkpoint."""
        if not self._records:
            self._evaluate()
        while self.step < self.recipe.steps:
            self.step += 1
            self._require_finite(self._set_gradients())
            self._optimiser.step(self.step)
            if self._evaluates_at(self.step):
                self._evaluate()
            advance(1)

    def _set_gradients(self) -> Tensor:
        """Return the step's loss."""
        batch, count = self.recipe.batch, len(self._rows)
        places = [self._order(n // count)[n % count] for n in range((self.step - 1) * batch, self.step * batch)]
        rows = torch.from_numpy(self._rows[places]).to(self.model.W_E.device, torch.long)
        key = int(np.random.SeedSequence([self.recipe.seed, 3, self.step]).generate_state(1)[0])
        sampled = self.model, rows, self._chances, torch.Generator().manual_seed(key)
        if not self.recipe.full_softmax and rows.shape[1] <= self.recipe.shape.n_ctx:
            return set_gradients(*sampled)
        with torch.enable_grad():  # which also takes rows whose last token lies past the context
            (loss := full_loss(self.model, rows) if self.recipe.full_softmax else sampled_loss(*sampled)).backward()
        return loss

    def _evaluate(self) -> None:
        for weight in self.model.parameters():
            self._require_finite(weight)
        self._records += [(self.step, *result) for result in evaluate(self.model, self._probes)]
        tensors = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        tensors |= {f"optimiser.{name}": tensor for name, tensor in self._optimiser.tensors().items()}
        tensors["curve"] = torch.frombuffer(bytearray(json.dumps(self._records).encode()), dtype=torch.uint8)
        write_whole(self._checkpoint, safetensors.torch.save({name: value.cpu() for name, value in tensors.items()}))
        self._saved_step = self.step

    def _load(self, tensors: dict[str, Tensor]) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        records = [tuple(record) for record in json.loads(tensors["curve"].numpy().tobytes())]
        if records[-1][0] <= self.recipe.steps:  # a model that has gone further cannot be wound back
            self.model.load_state_dict(part("model."))
            self._optimiser.load(part("optimiser."))
            self._records = [record for record in records if self._evaluates_at(record[0])]
            self.step = self._saved_step = records[-1][0]

    def _evaluates_at(self, step: int) -> bool:
        return step % self.recipe.evaluation_steps == 0 or step == self.recipe.steps

    def _require_finite(self, values: Tensor) -> None:
        if not values.isfinite().all():
            raise InputError(
                f"Training turned NaN or infinite at step {self.step:,}. The checkpoint from step {self._saved_step:,} "
                f"is kept in {self._checkpoint}. Try another seed, or a larger toy_batch."
            )
