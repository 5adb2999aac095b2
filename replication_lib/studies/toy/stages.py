"""The stored stages of 07_toy_training: a checkpoint, and then a table, for each condition and seed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property, partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch

from ...errors import InputError
from ...methods.synthetic.conditions import mixed_condition
from ...models.loading import choose_device
from ...models.memory import free_bytes
from ...progress import Advance, progress
from ...runs.remote import on_workers
from ..synthetic.replacement import condition_rows
from ..synthetic.stages import training_steps
from ..synthetic.text_rows import TextRows
from .probes import Probe, final_results, make_probes
from .side_by_side import side_by_side
from .training import Recipe, Training
from .transformer import Shape, ToyTransformer
from .tunings import TUNINGS

if TYPE_CHECKING:
    from ...runs.run import Run

_Job = tuple[str, Recipe, Path]  # a condition, its recipe and its checkpoint


class ToyStages:
    def __init__(self, run: "Run") -> None:
        self._run = run
        settings = run.settings
        self.tokens_per_step = settings.toy_batch * settings.toy_context
        self.steps = training_steps(settings)
        self.mixes = [mixed_condition(*shares) for shares in product(settings.toy_mixes, repeat=2)]
        self._device = choose_device(settings.device)

    def check(self) -> None:
        """Refuse sizes that cannot fit, counting only the weights with their optimiser, and one step's attention."""
        s = self._run.settings
        if s.seed + s.toy_seeds > 2**64:
            raise InputError(f"seed plus toy_seeds must be at most {2**64}. Lower the seed.")
        weights = s.toy_width * (s.toy_vocabulary + 4 * s.toy_layers * s.toy_width)
        activations = s.toy_batch * s.toy_layers * s.toy_context * (s.toy_heads * s.toy_context + s.toy_width)
        if (needed := 4 * (3 * weights + activations)) > (free := free_bytes(self._device)):
            raise InputError(
                f"A toy model of this size needs at least {needed / 1e9:,.0f} GB of memory, and {free / 1e9:,.0f} GB "
                "are free. Lower toy_width, toy_layers, toy_context, toy_vocabulary or toy_batch."
            )

    def train(self, conditions: Sequence[str], name: str, *, planted: bool = False) -> pd.DataFrame:
        """Train each condition from each seed, and return the `value` of each `measure` at each evaluated `step`."""
        run, settings, folder = self._run, self._run.settings, self._run.folder
        self.check()
        if obstacle := run.synthetic.obstacle():
            raise InputError(obstacle)
        recipes = [self._recipe(settings.seed + number, planted) for number in range(settings.toy_seeds)]
        jobs = {
            folder.shard_name("toy", [self._identity, condition, asdict(recipe)]): (condition, recipe)
            for condition, recipe in product(conditions, recipes)
        }

        with folder.locked():
            tables = {shard: folder.read_table(shard) for shard in jobs}
            missing = [shard for shard in jobs if tables[shard] is None]
            if missing:
                train = partial(_train, run.synthetic.text, settings.toy_ngram, self.probes, self._device)
                work = [(*jobs[shard], self._checkpoint(*jobs[shard])) for shard in missing]
                with progress("Training toy models", len(missing) * self.steps, delay=0) as advance:
                    for place, table in self._each(train, work, advance):
                        tables[missing[place]] = table
                        folder.write(run.description, missing[place], table)
        return run.save(name, pd.concat(tables.values(), ignore_index=True))

    def model(self, condition: str) -> ToyTransformer:
        """Return a condition's trained model from the first seed, training it if its checkpoint is not there."""
        run, recipe = self._run, self._recipe(self._run.settings.seed, planted=False)
        self.check()
        rows = condition_rows(
            run.synthetic.text.training, condition, recipe.shape.d_vocab, recipe.seed, run.settings.toy_ngram
        )
        with run.folder.locked():
            training = Training(recipe, rows, self.probes, self._checkpoint(condition, recipe), self._device)
            with progress("Training a toy model", recipe.steps, training.step) as advance:
                side_by_side([training.finish], 1, advance)
        return training.model

    @property
    def _identity(self) -> list[Any]:
        run = self._run
        versions = [*(run.description["stages"][stage] for stage in ("synthetic", "toy")), version("torch")]
        return [versions, self._device.type, run.synthetic.fingerprint, run.settings.toy_ngram, run.settings.seed]

    def _checkpoint(self, condition: str, recipe: Recipe) -> Path:
        """Its name leaves out the steps, so that a longer run goes on from a shorter one."""
        folder = self._run.folder
        return folder.path / folder.shard_name(
            "toy", [self._identity, condition, asdict(recipe) | {"steps": 0}], ".safetensors"
        )

    def _each(
        self, train: Callable[[_Job, Advance], pd.DataFrame], jobs: list[_Job], advance: Advance
    ) -> Iterator[tuple[int, pd.DataFrame]]:
        if self._run.distributed:
            for result in on_workers(self._run, lambda job: side_by_side([partial(train, job)], 1, _ignore)[0], jobs):
                advance(self.steps)
                yield result
        else:
            workers = self._run.settings.toy_workers or (torch.get_num_threads() if self._device.type == "cpu" else 1)
            yield from enumerate(side_by_side([partial(train, job) for job in jobs], workers, advance))

    def _recipe(self, seed: int, planted: bool) -> Recipe:
        settings, vocabulary = self._run.settings, self._run.synthetic.text.tokenizer.get_vocab_size()
        sizes = settings.toy_layers, settings.toy_width, settings.toy_heads, settings.toy_context, vocabulary
        shape = Shape(*sizes, settings.toy_positions, planted, TUNINGS[settings.toy_tuning])
        return Recipe(shape, self.steps, settings.toy_batch, settings.toy_evaluation_steps, seed)

    @cached_property
    def probes(self) -> dict[str, Probe]:
        text, settings = self._run.synthetic.text, self._run.settings
        return make_probes(
            text.training, text.held_out, text.tokenizer.get_vocab_size(), settings.toy_ngram, settings.seed
        )


def _train(
    text: TextRows, ngram: int, probes: dict[str, Probe], device: torch.device, job: _Job, advance: Advance
) -> pd.DataFrame:
    condition, recipe, checkpoint = job
    rows = condition_rows(text.training, condition, recipe.shape.d_vocab, recipe.seed, ngram)
    training = Training(recipe, rows, probes, checkpoint, device)
    advance(training.step)
    with _repeatable(device):
        training.finish(advance)
    final = pd.DataFrame(final_results(training.model, probes), columns=["measure", "subject", "value"])
    table = pd.concat([training.curve, final.assign(step=recipe.steps)], ignore_index=True)
    return table.assign(condition=condition, seed=recipe.seed)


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


def _ignore(steps: float) -> None:
    """A worker's steps do not reach the progress bar."""
