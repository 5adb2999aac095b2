"""Train one toy model. Every random draw is keyed by the step, so a resumed run is the same run."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from ...errors import InputError
from ...models.memory import free_bytes
from ...progress import progress
from ...store import write_whole
from ..synthetic.replacement import condition_rows
from ..synthetic.text_rows import TextRows
from .losses import negative_chances, sampled_loss
from .optimiser import Optimiser
from .probes import Probe, evaluate, knock_outs, make_probes
from .transformer import Shape, ToyTransformer

# Of the text and of the training. Raise one when a fix changes what it computes, and no older checkpoint is used.
_VERSIONS = [1, 1]


@dataclass(frozen=True)
class Recipe:
    shape: Shape
    steps: int
    batch: int
    evaluation_steps: int
    seed: int


class Training:
    """A model and its curve, as far as they have come."""

    def __init__(self, recipe: Recipe, rows: np.ndarray, probes: dict[str, Probe], device: torch.device) -> None:
        self.recipe, self._rows, self._probes, self._device = recipe, rows, probes, device
        counts = torch.from_numpy(np.bincount(rows.ravel(), minlength=recipe.shape.d_vocab) + 1.0).float()
        self.model = ToyTransformer(recipe.shape, counts / counts.sum(), recipe.seed).to(device)
        self._chances, self._optimiser = negative_chances(counts / counts.sum()), Optimiser(self.model)
        self._as_built = self._model_digest()
        self._order = lru_cache(2)(lambda epoch: np.random.default_rng([recipe.seed, 2, epoch]).permutation(len(rows)))
        self._records: list[tuple[int, str, str, float]] = []
        self.step = 0

    def key(self, text: TextRows, condition: str, n: int, probe_seed: int) -> list[Any]:
        """Return what determines a checkpoint. The steps are left out, so that a longer run goes on from a shorter.

        The condition stands for its own rows and the usual probes. Any others count by their content, and so does a
        model that has been changed since it was built.
        """
        name = _digest(self._rows, self._probes)
        with suppress(ValueError):  # a condition of the user's own has no usual rows
            usual = condition_rows(text.training, condition, text.vocab_size, self.recipe.seed, n)
            if name == _digest(usual, make_probes(text, n, probe_seed)):
                name = condition
        if (model := self._model_digest()) != self._as_built:
            name += model
        return [
            [[*_VERSIONS, version("torch")], self._device.type, text.fingerprint, n, probe_seed],
            name,
            asdict(self.recipe) | {"steps": 0, "full_softmax": False},
        ]

    def finish(self, checkpoint: Path) -> pd.DataFrame:
        """Train on from the furthest checkpoint of this name, and return every evaluation's measures.

        Each length of training has a file of its own, which each evaluation renews, so none replaces another's model.
        """
        for path in checkpoint.parent.glob(f"{checkpoint.stem}*{checkpoint.suffix}"):
            with suppress(SafetensorError):
                self._load(safetensors.torch.load(path.read_bytes()))
        checkpoint = checkpoint.with_stem(f"{checkpoint.stem}-{self.recipe.steps}")
        with progress("Training a toy model", self.recipe.steps) as advance, _repeatable(self._device):
            advance(self.step)
            if not self._records:
                self._evaluate(checkpoint)
            while self.step < self.recipe.steps:
                self.take_step()
                if self._evaluates_at(self.step):
                    self._evaluate(checkpoint)
                advance(1)
        final = [(self.step, *result) for result in knock_outs(self.model, self._probes)]
        return pd.DataFrame(self._records + final, columns=["step", "measure", "subject", "value"])

    def take_step(self) -> None:
        self.step += 1
        batch, count = self.recipe.batch, len(self._rows)
        places = [self._order(n // count)[n % count] for n in range((self.step - 1) * batch, self.step * batch)]
        rows = torch.from_numpy(self._rows[places]).to(self._device, torch.long)
        seed = int(np.random.SeedSequence([self.recipe.seed, 3, self.step]).generate_state(1)[0])
        with torch.enable_grad():
            loss = sampled_loss(self.model, rows, self._chances, torch.Generator().manual_seed(seed))
        self._require_finite(loss)
        loss.backward()
        self._optimiser.step(self.step)

    def _model_digest(self) -> str:
        digest = hashlib.sha256(repr(self.model).encode())
        for weight in self.model.parameters():
            digest.update(weight.detach().cpu().numpy().tobytes() + bytes([weight.requires_grad]))
        return digest.hexdigest()

    def _evaluate(self, checkpoint: Path) -> None:
        for weight in self.model.parameters():
            self._require_finite(weight)
        self._records += [(self.step, *result) for result in evaluate(self.model, self._probes)]
        tensors = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        tensors |= {f"optimiser.{name}": tensor for name, tensor in self._optimiser.tensors().items()}
        tensors["curve"] = torch.frombuffer(bytearray(json.dumps(self._records).encode()), dtype=torch.uint8)
        write_whole(checkpoint, safetensors.torch.save({name: value.cpu() for name, value in tensors.items()}))

    def _load(self, tensors: dict[str, Tensor]) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        records = [tuple(record) for record in json.loads(tensors["curve"].numpy().tobytes())]
        if self.step <= records[-1][0] <= self.recipe.steps:  # a model that has gone further cannot be wound back
            self.model.load_state_dict(part("model."))
            self._optimiser.load(part("optimiser."))
            self._records = [record for record in records if self._evaluates_at(record[0])]
            self.step = records[-1][0]

    def _evaluates_at(self, step: int) -> bool:
        return step % self.recipe.evaluation_steps == 0 or step == self.recipe.steps

    def _require_finite(self, values: Tensor) -> None:
        if not values.isfinite().all():
            raise InputError(
                f"Training turned NaN or infinite at step {self.step:,}. The last evaluation's checkpoint is kept. "
                "Try another seed, or a larger toy_batch."
            )


def require_room(shape: Shape, batch: int, device: torch.device) -> None:
    """Refuse sizes that cannot fit, counting only the weights with their optimiser, and one step's attention."""
    weights = shape.d_model * (shape.d_vocab + 4 * shape.n_layers * shape.d_model)
    activations = batch * shape.n_layers * shape.n_ctx * (shape.n_heads * shape.n_ctx + shape.d_model)
    if (needed := 4 * (3 * weights + activations)) > (free := free_bytes(device)):
        raise InputError(
            f"A toy model of this size needs at least {needed / 1e9:,.0f} GB of memory, and {free / 1e9:,.0f} GB "
            "are free. Lower toy_width, toy_layers, toy_context, toy_vocabulary or toy_batch."
        )


def how_many_at_once(toys: int, device: torch.device) -> int:
    """One for each core. But if a short last round would leave cores idle, all start, and share the cores."""
    cores = torch.get_num_threads() if device.type == "cpu" else 1
    return toys if toys % cores and toys < 3 * cores else cores


def _digest(rows: np.ndarray, probes: dict[str, Probe]) -> str:
    digest = hashlib.sha256(str(list(probes)).encode())
    for array in map(np.asarray, [rows, *(part for probe in probes.values() for part in probe)]):
        digest.update(f"{array.shape} {array.dtype}".encode() + array.tobytes())
    return digest.hexdigest()


@contextmanager
def _repeatable(device: torch.device) -> Iterator[None]:
    """A GPU adds up some gradients in no fixed order, so a resumed model would differ from an unbroken one."""
    switch = device.type == "cuda" and not torch.are_deterministic_algorithms_enabled()
    if switch:
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        if switch:
            torch.use_deterministic_algorithms(False)
