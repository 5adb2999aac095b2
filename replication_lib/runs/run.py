"""A run, with the stages that many notebooks share."""

import json
import shutil
from functools import cached_property, partial
from typing import Any, Literal

import pandas as pd

from ..decoding.generation import continuations, generate
from ..errors import InputError
from ..heads.names import Layout
from ..lens.lens import Lens, read_lens
from ..lens.training import TRAINING_VERSION, train_lens
from ..loops.confidence import confidence
from ..loops.pairs import build_pairs, context
from ..models.model import Model
from ..models.precision import drift_warning
from ..progress import say
from ..report.display import answer
from ..report.wording import model_name
from ..store import to_bytes, write_whole
from .description import RESULTS_VERSION
from .fingerprint import fingerprint
from .inputs import FILLER_DOCUMENTS
from .origins import Origin, shipped_origin
from .shards import cut
from .stages import Stages
from .stopping import stop
from .stored import StoredRun

_FILLER_CHARACTERS = 4000
_OF_LOOPS = shipped_origin("01_loops", ["model"])
_OF_CONFIDENCE = shipped_origin("02_confidence", ["model", "cycles"])
_OF_LENS = shipped_origin("03_heads", ["model", "lens_prompts"])


class Run(Stages):
    def stop_if(self, reason: str | Literal[False] | None) -> None:
        """If there is a reason, show it as the page's answer, and end the notebook there without an error."""
        if reason:
            stop(answer(reason))

    @property
    def stored(self) -> StoredRun:
        """What the folder holds of this run."""
        return StoredRun(model_name(self.description["settings"]), self.folder, self.description)

    def loops(self) -> pd.DataFrame:
        """Return `generate`'s table for the run's prompts, with the other columns of their documents."""
        self._refuse_ablated()
        if self.settings.dtype != "float32":
            drift = self.stage(partial(_precision, dtype=self.settings.dtype), name="precision", store=False)
            self._share("precision", drift, _OF_LOOPS)
        table = self._generate(self.prompts)
        table = table.join(self.other_columns.rename(columns={name: f"corpus_{name}" for name in table}))
        return self._share("loops", table, _OF_LOOPS)

    def pairs(self, loops: pd.DataFrame) -> pd.DataFrame:
        """Return `build_pairs`'s table, with the corpus's other documents as the control's text."""
        self._refuse_ablated(loops)
        documents = list(self.draw.documents.items())[:FILLER_DOCUMENTS]
        filler = {prompt: self.vocabulary.encode(text[:_FILLER_CHARACTERS]) for prompt, text in documents}
        return self._share("pairs", build_pairs(loops, filler=filler, seed=self.settings.seed), _OF_LOOPS, loops)

    def icl_loops(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """Return `generate`'s table for each distinct ICL prompt that fits, with its `unit` and its `pairs`."""
        self._refuse_ablated(pairs)
        room = self.vocabulary.context_length - self.settings.max_new_tokens
        prompts = pairs.assign(ids=[tuple(context(pair, "icl", cycle=1)) for pair in pairs.itertuples()])
        distinct = prompts.groupby("ids", sort=False).agg(unit=("unit", "first"), pairs=("unit", "size"))
        distinct = distinct.loc[[len(ids) <= room for ids in distinct.index]].reset_index()
        table = self._generate(list(distinct.ids)).assign(unit=distinct.unit, pairs=distinct.pairs)
        return self._share("icl_loops", table, _OF_LOOPS, pairs)

    def confidence(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """Return `confidence`'s table for the pairs."""
        self._refuse_ablated(pairs)
        if self._is_own(pairs) and not self.hooked and (stored := self.stored.judged("confidence")) is not None:
            return stored
        measure = partial(confidence, cycles=self.settings.cycles)
        table = self.stage(measure, pairs.assign(pair=range(len(pairs))), "confidence", store=False)
        return self._share("confidence", table, _OF_CONFIDENCE, pairs)

    def lens(self, positions: str) -> Lens:
        """Return the lens that is trained on "prompt" or "document" positions, and store it in lenses/."""
        if self.hooked:
            raise InputError("A run's lens belongs to the untouched model. Remove the hooks, or leave ablate().")
        texts, characters, seed = self.lens_texts, self.settings.prompt_characters, self.settings.seed
        key = [self.description["model"], [TRAINING_VERSION, texts, characters, positions, seed]]
        with self.folder.locked():
            path = self.store.file("lens", key, ".safetensors")
            checkpoints = path.with_suffix("")
            try:
                lens = read_lens(path)
            except InputError:  # missing or damaged
                options: dict[str, Any] = {"prompt_characters": characters, "positions": positions, "seed": seed}
                train = partial(train_lens, self.model, prompts=len(texts), checkpoints=checkpoints, **options)
                (lens,) = self._timed("lens", map(train, [texts]))
                write_whole(path, lens.to_bytes())
            shutil.rmtree(checkpoints, ignore_errors=True)
            self._write(f"lenses/{positions}.safetensors", lens.to_bytes(), _OF_LENS)
        return lens

    @property
    def layout(self) -> Layout:
        return Layout(int(self._heads.layers), int(self._heads.heads), tuple(self._heads.headless))

    @property
    def head_problem(self) -> str | None:
        """Say why this model has no writes, lens or contrast."""
        return self._heads.problem or None

    @property
    def ablation_problem(self) -> str | None:
        """Say why this model's heads cannot be ablated or watched."""
        return self._heads.ablation_problem or None

    def generation_key(self, prompts: pd.DataFrame) -> list[Any]:
        values = json.loads(prompts.to_json(orient="values"))
        return [RESULTS_VERSION, self.description["model"], self.settings.max_new_tokens, values]

    def _generate(self, prompts: list[Any]) -> pd.DataFrame:
        limit, parts = self.settings.max_new_tokens, cut(pd.DataFrame({"prompt": prompts}), self.settings.shard_size)
        keys = [self.generation_key(part) for part in parts]
        shards = self._shards(
            "generate", keys, parts, lambda part: generate(self.model, part.prompt, max_new_tokens=limit)
        )
        table = pd.concat(shards, ignore_index=True)
        return table.assign(text=continuations(self.vocabulary, table))  # a stored shard need not have it

    @cached_property
    def _heads(self) -> pd.Series:
        """It is stored, so that a finished run needs no model to know it."""
        return self.stage(_head_facts, name="head_check", store=False).iloc[0]

    @cached_property
    def _own_tables(self) -> set[str]:
        return set()

    def _is_own(self, table: pd.DataFrame) -> bool:
        return fingerprint(table) in self._own_tables

    def _refuse_ablated(self, given: pd.DataFrame | None = None) -> None:
        if ablated := (given is not None and given.attrs.get("ablated")) or (self.hooked and self.model.ablated):
            raise InputError(
                f"A run's own stages and tables are the untouched model's, and this comes from ablating "
                f"{', '.join(ablated)}. Inside ablate(), call rl.generate, rl.sample or rl.confidence directly, "
                "and save the result under a name of your own."
            )

    def _share(
        self, name: str, table: pd.DataFrame, origin: Origin, made_from: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """Store a shared stage's table. It counts as ours only if what it was made from does."""
        if self.hooked:
            say(f'"{name}" was made under a hook, so it is not stored. Save it under a name of your own.')
            return table
        if made_from is None or self._is_own(made_from):
            self._own_tables.add(fingerprint(table))
        else:
            origin = Origin(self.origin().notebook)
        self._write(f"tables/{name}.parquet", to_bytes(table), origin)
        return table


def _precision(model: Model, dtype: str) -> pd.DataFrame:
    drift = model.precision_drift
    return pd.DataFrame([{"drift": drift, "warning": drift_warning(drift, dtype) or ""}])


def _head_facts(model: Model) -> pd.DataFrame:
    config = model.bridge.cfg
    headless = [layer for layer in range(config.n_layers) if layer not in model.head_layers]
    problems = {"problem": model.head_problem or "", "ablation_problem": model.ablation_problem or ""}
    return pd.DataFrame([{"layers": config.n_layers, "heads": config.n_heads, "headless": headless} | problems])
