"""The stored stages of 03_scripts."""

import shutil
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from ...errors import InputError
from ...heads.names import configured_layout, locate, paper_heads
from ...progress import progress
from ...runs.tables import plain_values
from ...store import Checkpoints, Tensors
from . import lenses
from .confidence import stepwise_confidence
from .contrast import READINGS, Seen, lens_contrast, read_places
from .steps import CYCLES, FIGURE_2
from .texts import with_texts

if TYPE_CHECKING:
    from ...runs.run import Run

_MOST_LAYERS, _MOST_STEPS, _PROMPTS_PER_CHECKPOINT = 6, 600, 512


class ScriptStages:
    def __init__(self, run: "Run") -> None:
        self._run, self._settings = run, run.settings
        self.cycles = min(run.settings.cycles, CYCLES)
        self._seen: tuple[Any, Seen] | None = None
        self.check()

    def check(self) -> None:
        if wanted := self._settings.script_layers:
            known = configured_layout(self._run.source).head_layers
            if not {*wanted} <= {*known}:
                raise InputError(f"script_layers must be among this model's layers with heads, {known}, not {wanted}.")

    @cached_property
    def layers(self) -> list[int]:
        return self.layers_among(self._run.layout.head_layers)

    def layers_among(self, known: list[int]) -> list[int]:
        named = paper_heads(self._settings.model)
        spread = {known[round(place)] for place in np.linspace(0, len(known) - 1, min(_MOST_LAYERS, len(known)))}
        return self._settings.script_layers or sorted({locate(head)[0] for head in named} or spread)

    @cached_property
    def prompts(self) -> list[list[int]]:
        """The ids of the lens's prompts, none of which is analysed."""
        run = self._run
        others = islice(run.draw.documents, len(run.prompts), len(run.prompts) + self._settings.script_prompts)
        return [ids for prompt in others if (ids := run.vocabulary.opening(prompt))]

    @property
    def training_steps(self) -> int:
        return len(self.prompts) * self._settings.script_epochs

    @property
    def batches(self) -> int:
        """How long the lenses between ours and the scripts' are trained."""
        return min(_MOST_STEPS, 10 + len(self.prompts) // 4)

    def sample(self, pairs: pd.DataFrame, loops: pd.DataFrame) -> pd.DataFrame:
        return with_texts(pairs, loops).head(self._settings.script_pairs)

    def confidence(self, sample: pd.DataFrame) -> pd.DataFrame:
        run, options = self._run, [self.cycles, self._settings.max_new_tokens]
        label = "Reading Figure 1 at each step"
        shards = run.shards(
            "script_confidence", label, sample, options, lambda part: stepwise_confidence(run.model, part, *options)
        )
        return run.save("script_confidence", pd.concat(shards, ignore_index=True))

    def obstacle(self, pairs: pd.DataFrame) -> str | None:
        """Say why Figure 2 cannot be read, or return None."""
        if obstacle := self._run.heads.lens_obstacle(pairs):
            return obstacle
        return None if self.prompts else "The corpus has no prompts to spare for a lens."

    def contrast(self, sample: pd.DataFrame) -> pd.DataFrame:
        """Return `lens_contrast`'s table at each `step`, and for each `seed` of the last."""
        run, walk = self._run, self._settings.script_walk
        if run.hooked:
            raise InputError("A run's lens belongs to the untouched model. Remove the hooks, or leave ablate().")
        ours = run.heads.lens("prompt") if walk else None
        maps = {
            key: {layer: (one["weight"], one["bias"]) for layer, one in lens.items()}
            for key, lens in self._lenses.items()
        }
        if ours is not None:
            heads = ours.layout.heads
            halves = zip(ours.weight.split(heads), ours.bias.split(heads), strict=True)
            every = dict(zip(ours.layout.head_layers, halves, strict=True))
            maps = {(step, 0): {layer: every[layer] for layer in self.layers} for step in READINGS} | maps
        tables = []
        for (step, seed), lens in maps.items():
            identity = ours.fingerprint if ours and step in READINGS else self._lens_folder.name
            options = [identity, step, seed, self.layers, self.cycles, plain_values(sample)]
            tables.append(self._stored(step, options, sample, lens).assign(step=step, seed=seed))
        return run.save("script_contrast", pd.concat(tables, ignore_index=True))

    def losses(self) -> pd.DataFrame:
        """Return each new lens's KL over the hidden dimensions in training, beside the best constant's."""
        rows = [
            (*key, layer, float(one["loss"]), float(one["constant_loss"]), self.training_steps)
            for key, lens in self._lenses.items()
            for layer, one in lens.items()
        ]
        columns = ["step", "seed", "layer", "loss", "constant_loss", "training_steps"]
        return self._run.save("script_lenses", pd.DataFrame(rows, columns=columns))

    @cached_property
    def _lenses(self) -> dict[tuple[str, int], dict[int, Tensors]]:
        with self._run.folder.locked():
            return dict(self._trained())

    def _stored(self, step: str, options: list[Any], sample: pd.DataFrame, lens: dict[int, Any]) -> pd.DataFrame:
        reading, label = step if step in READINGS else READINGS[-1], f"Reading Figure 2 ({FIGURE_2[step]})"
        return self._run.single(
            "script_contrast", label, options, lambda: lens_contrast(self._run.model, self._read(sample), reading, lens)
        )

    def _read(self, sample: pd.DataFrame) -> Seen:
        """Every lens reads the same activations, so the last sample's are kept."""
        if self._seen is None or self._seen[0] != plain_values(sample):
            readings = READINGS if self._settings.script_walk else READINGS[-1:]
            self._seen = plain_values(sample), read_places(self._run.model, sample, readings, self.cycles, self.layers)
        return self._seen[1]

    @cached_property
    def _lens_folder(self) -> Path:
        run, settings = self._run, self._settings
        given = [run.description["model"], run.description["stages"]["script_lens"], self.prompts]
        return run.folder.path / run.folder.shard_name(
            "script_lens", [*given, settings.script_epochs, settings.seed], ""
        )

    def _trained(self) -> Iterator[tuple[tuple[str, int], dict[int, Tensors]]]:
        """Yield each step and seed with its lens. Every layer is a checkpoint, so a killed run resumes."""
        run, settings = self._run, self._settings
        run.folder.claim(run.description)
        store, pieces = Checkpoints(self._lens_folder, "lenses"), cache(self._pieces)
        walked = [(step, 0) for step in FIGURE_2 if settings.script_walk and step not in (*READINGS, "scripts")]
        jobs = [*walked, *(("scripts", seed) for seed in range(settings.script_seeds))]
        with progress("Training the scripts’ lenses", len(jobs) * len(self.layers)) as advance:
            for step, seed in jobs:
                lens = {}
                for layer in self.layers:
                    train = partial(self._train, step, seed, layer, pieces)
                    lens[layer] = store.get(f"{step}-{seed}-{layer}", train)
                    advance(1)
                yield (step, seed), lens
        shutil.rmtree(self._lens_folder / "texts", ignore_errors=True)

    def _pieces(self, every_token: bool) -> tuple[list[Tensors], list[int]]:
        run, tokenizer = self._run, self._run.vocabulary.tokenizer
        # TransformerLens puts BOS before every text, and the end-of-text token where a tokenizer has none.
        bos = [token for token in (tokenizer.bos_token_id, tokenizer.eos_token_id) if token is not None][:1]
        before = bos if every_token and not run.vocabulary.start_ids else []
        texts = [[*before, *ids][: run.vocabulary.context_length] for ids in self.prompts]
        store, size = Checkpoints(self._lens_folder / "texts", [every_token, self.layers]), _PROMPTS_PER_CHECKPOINT
        pieces = [
            store.get(
                str(start), partial(lenses.collect, run.model, texts[start : start + size], self.layers, every_token)
            )
            for start in range(0, len(texts), size)
        ]
        return pieces, [len(ids) if every_token else 1 for ids in texts]

    def _train(self, step: str, number: int, layer: int, pieces: Callable[[bool], Any]) -> Tensors:
        model, seed = self._run.model, (self._settings.seed + number) % 2**64
        parts, lengths = pieces(step != "hidden_loss")
        z, targets = (torch.cat([part[name] for part in parts]).to(model.device) for name in (str(layer), "targets"))
        rows, steps = lenses.Rows(z, targets, lengths), self.batches
        if step in ("hidden_loss", "every_token"):
            return lenses.as_lens(model, rows, *lenses.train_head_maps(rows, steps, seed))
        processed = lenses.processed_layer(model, layer)
        if step == "layer_map":
            shared = lenses.train_layer_map(processed, rows, steps, seed)
        else:
            shared = lenses.train_as_scripts(processed, rows, self._settings.script_epochs, seed)
        return lenses.as_lens(model, rows, *lenses.by_head(processed, *shared))
