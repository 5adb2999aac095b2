"""A run: checked inputs, and stages that compute only the shards that are missing."""

import json
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from ..decoding.generation import continuations, generate
from ..errors import InputError, require_count
from ..heads.names import Layout
from ..loops.confidence import confidence
from ..loops.pairs import build_pairs, context
from ..models.architecture import parameter_count
from ..models.loading import boot, choose_device, choose_dtype
from ..models.memory import require_room
from ..models.model import Model
from ..models.source import find_model
from ..models.vocabulary import load_vocabulary
from ..progress import say
from ..report.display import answer
from ..report.wording import source
from ..text.corpus import other_columns, read_documents
from ..text.prompts import draw_prompts
from .description import STAGE_VERSIONS, describe
from .fingerprint import is_ours
from .folder import RunFolder
from .model_facts import head_check, precision
from .own_stages import Measure, code_key, own_stage
from .settings import Settings
from .shards import Compute, cut, read_or_compute
from .stopping import stop
from .study import FORMER_STUDIES, owner, part_of, studies
from .tables import plain_values, with_index_as_columns

_FILLER_DOCUMENTS = 256
_FILLER_CHARACTERS = 4000


class Run:
    def __init__(self, settings: Settings, out: str | Path) -> None:
        """Check the corpus, the model's name and the prompts' lengths. Load no weights, and write nothing."""
        self.settings = settings
        self.folder = RunFolder(out)
        self.source = find_model(settings.model, settings.revision, settings.trust_remote_code)
        self.draw = draw_prompts(
            self.documents(),
            # A larger draw begins with the smaller one, so the studies' needs do not change each other's results.
            _FILLER_DOCUMENTS + max(settings.prompts, *(study.documents(settings) for study in studies().values())),
            settings.prompt_characters,
            settings.seed,
        )
        self.prompts = self.draw.first_prompts(settings.prompts)
        self._other_columns = other_columns([self.draw.documents[prompt] for prompt in self.prompts])
        self.vocabulary = load_vocabulary(
            self.source, settings.chat, system_prompt=settings.system_prompt, template_options=settings.template_options
        )
        self.vocabulary.prompt_ids(self.prompts, settings.max_new_tokens)
        self._device = choose_device(settings.device)
        self.description = describe(
            settings, self.source, self.vocabulary, self._device, self.draw, self._other_columns
        )
        self.parameters: dict[str, Any] = {}  # the notebook's own

    @cached_property
    def model(self) -> Model:
        return boot(self.source, self.vocabulary, self._device, choose_dtype(self.settings.dtype))

    def __getattr__(self, name: str) -> Any:
        """A study's stages go by the name of its folder."""
        name = FORMER_STUDIES.get(name, name)
        if name not in studies() or not (kind := studies()[name].stages):
            raise AttributeError(f"A run has no attribute {name!r}.")
        if name not in vars(self):
            setattr(self, name, getattr(part_of(name, "stages"), kind)(self))
        return vars(self)[name]

    def shared_with_workers(self) -> dict[str, Any]:
        """Name the parts of which a worker has its own."""
        return {name: vars(self)[name] for name in ("model", *studies()) if name in vars(self)}

    def documents(self) -> Iterator[str]:
        """Stream the whole corpus."""
        given = self.settings
        return read_documents(given.corpus, given.column, given.encoding, given.corpus_config, given.corpus_split)

    @property
    def texts(self) -> list[str]:
        """The documents that were drawn from the corpus, as human text. The prompts come from the first ones."""
        return list(self.draw.documents.values())

    @property
    def caption(self) -> str:
        """Name the model and the corpus, for a figure."""
        return source(self.description)

    def stop_if(self, reason: str | Literal[False] | None) -> None:
        """If there is a reason, show it as the page's answer, and end the notebook there without an error."""
        if reason:
            stop(answer(reason))

    @property
    def distributed(self) -> bool:
        return bool(self.settings.workers or self.settings.scheduler)

    def require_room(self, copies: int) -> None:
        dtype = choose_dtype(self.settings.dtype)
        require_room(self.settings.model, parameter_count(self.source), dtype, self._device, copies)

    def require_context(self, setting: str) -> None:
        """Refuse a number of new tokens that leaves no room for any text before them."""
        if (tokens := getattr(self.settings, setting)) >= (limit := self.vocabulary.context_length):
            raise InputError(f"{setting} ({tokens:,}) does not fit the model's context of {limit:,} tokens. Lower it.")

    @property
    def hooked(self) -> bool:
        return "model" in vars(self) and self.model.hooked

    def loops(self) -> pd.DataFrame:
        """Return `generate`'s table for the run's prompts, with the other columns of their documents."""
        if self.settings.dtype != "float32":
            self.save("precision", precision(self))
        table = self._generate("Generating from prompts", pd.Series(self.prompts))
        return self.save(
            "loops", table.join(self._other_columns.rename(columns={name: f"corpus_{name}" for name in table}))
        )

    def pairs(self, loops: pd.DataFrame) -> pd.DataFrame:
        """Return `build_pairs`'s table, with the corpus's other documents as the control's text."""
        documents = list(self.draw.documents.items())[:_FILLER_DOCUMENTS]
        filler = {prompt: self.vocabulary.encode(text[:_FILLER_CHARACTERS]) for prompt, text in documents}
        return self.save("pairs", build_pairs(loops, filler=filler, seed=self.settings.seed))

    def icl_loops(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """Return `generate`'s table for each distinct ICL prompt that fits, with its `unit` and its `pairs`."""
        self._refuse_ablated(pairs)
        room = self.vocabulary.context_length - self.settings.max_new_tokens
        prompts = pairs.assign(ids=[tuple(context(pair, "icl", cycle=1)) for pair in pairs.itertuples()])
        distinct = prompts.groupby("ids", sort=False).agg(unit=("unit", "first"), pairs=("unit", "size"))
        distinct = distinct.loc[[len(ids) <= room for ids in distinct.index]].reset_index()
        generated = self._generate("Generating from ICL prompts", distinct.ids)
        return self.save("icl_loops", generated.assign(unit=distinct.unit, pairs=distinct.pairs))

    def confidence(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """Return `confidence`'s table for the pairs."""
        cycles = self.settings.cycles
        table = self.pair_shards(
            "confidence",
            "Measuring confidence",
            pairs,
            cycles,
            lambda part: confidence(self.model, part, cycles=cycles),
        )
        return self.save("confidence", table)

    def human_continuation(self, prompt: str, tokens: int) -> list[int]:
        """Return what a prompt's document really goes on to say."""
        rest = self.draw.documents[prompt][len(prompt) :]
        return self.vocabulary.opening(rest, tokens + len(self.vocabulary.start_ids))[len(self.vocabulary.start_ids) :]

    @cached_property
    def _head_check(self) -> pd.Series:
        return head_check(self)

    @property
    def layout(self) -> Layout:
        check = self._head_check
        return Layout(int(check.layers), int(check.heads), tuple(check.get("headless", ())))

    @property
    def head_problem(self) -> str | None:
        """Say why this model has no writes, lens or contrast."""
        return self._head_check.problem or None

    @property
    def ablation_problem(self) -> str | None:
        return self._head_check.get("ablation_problem") or None

    def stage(
        self, measure: Measure, rows: pd.DataFrame, *, name: str | None = None, shard_size: int | None = None
    ) -> pd.DataFrame:
        """Call `measure(model, some_rows)` on each shard of `rows`, and store the joined results as a table.

        Finished shards are kept under a digest of the function's code, of every variable and function that it
        uses, of their rows and of the model. So a killed run resumes, and an edit never gets old results.
        """
        name = _checked_name(name or getattr(measure, "__name__", ""))
        if owner(f"tables/{name}.parquet"):
            raise InputError(f'"{name}" is one of the lab\'s own tables. Rename the function, or give name="...".')
        require_count("shard_size", size := self.settings.shard_size if shard_size is None else shard_size)
        return self.save(name, own_stage(self, name, measure, with_index_as_columns(rows, "A stage's rows"), size))

    def save(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        """Store a table as tables/NAME.parquet, and hand it back."""
        output, stored = f"tables/{_checked_name(name)}.parquet", with_index_as_columns(table, f'The table "{name}"')
        if owner(output):  # other studies and the scorecard take these for the untouched model's
            self._refuse_ablated(table)
            if self.hooked:
                say(f'"{name}" was made under a hook, so it is not stored. Save it under a name of your own.')
                return table
        elif self.parameters:
            stored = stored.copy()
            stored.attrs["parameters"] = json.loads(json.dumps(self.parameters, default=repr))
        self.folder.write(self.description, output, stored)
        return table

    def _generate(self, label: str, prompts: pd.Series) -> pd.DataFrame:
        limit = self.settings.max_new_tokens
        shards = self.shards(
            "generate",
            label,
            prompts.to_frame("prompt"),
            limit,
            lambda part: generate(self.model, part.prompt, max_new_tokens=limit),
        )
        table = pd.concat(shards, ignore_index=True)
        return table.assign(text=continuations(self.vocabulary, table))  # version 1's first shards lack it

    def generation_shard(self, prompts: pd.DataFrame) -> str:
        return self.shard_name("generate", prompts, self.settings.max_new_tokens, STAGE_VERSIONS["generate"])

    def shards(
        self,
        stage: str,
        label: str,
        inputs: pd.DataFrame,
        options: Any,
        compute: Compute,
        size: int | None = None,
        *,
        pretrained: bool = True,
        code: Any = None,
        together: Sequence[Hashable] | None = None,
    ) -> list[pd.DataFrame]:
        """Return `compute` of each `size` rows of `inputs`, from the folder where it is already there.

        A stage that does not use the `pretrained` model neither loads it nor depends on it.
        `code` is the function that `compute` only passes on to, if there is one.
        `together` has a value for each shard: those that share one are computed in one call, and stored apart.
        """
        self._refuse_ablated(inputs)
        parts = cut(inputs, size or self.settings.shard_size)
        if self.hooked:
            return self.uncached(label, parts, compute)
        version = STAGE_VERSIONS[stage] if is_ours(code or compute) else code_key(self, code or compute)
        names = [self.shard_name(stage, part, options, version, pretrained) for part in parts]
        return read_or_compute(self, label, names, parts, compute, pretrained, together)

    def shard_name(self, stage: str, part: pd.DataFrame, options: Any, version: Any, pretrained: bool = True) -> str:
        model = self.description["model"] if pretrained else None
        return self.folder.shard_name(_checked_name(stage), [version, model, options, plain_values(part)])

    def uncached(self, label: str, parts: list[pd.DataFrame], compute: Compute) -> list[pd.DataFrame]:
        """A hook can change anything, and no shard's name can tell which one was there."""
        say(f"{label}: the model has a hook on it, so nothing is cached. Inside a stage's function, a hook is cached.")
        return [compute(part) for part in parts]

    def pair_shards(self, stage: str, label: str, pairs: pd.DataFrame, options: Any, compute: Compute) -> pd.DataFrame:
        """Join the shards of a measure whose `pair` column counts rows of its input."""
        pairs = pairs.drop(columns="pair", errors="ignore")
        shards, size = self.shards(stage, label, pairs, options, compute), self.settings.shard_size
        renumbered = [shard.assign(pair=shard.pair + number * size) for number, shard in enumerate(shards)]
        return pd.concat(renumbered, ignore_index=True)

    def single(self, stage: str, label: str, options: Any, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """Return a table that is one shard."""
        return self.shards(stage, label, pd.DataFrame({"shard": [0]}), options, lambda _: compute(), code=compute)[0]

    def _refuse_ablated(self, table: pd.DataFrame) -> None:
        if heads := table.attrs.get("ablated") or (self.hooked and self.model.ablated):
            raise InputError(
                f"A run's own stages and tables are the untouched model's, and this comes from ablating "
                f"{', '.join(heads)}. Inside ablate(), call rl.generate, rl.sample or rl.confidence directly, "
                "and save the result under a name of your own."
            )


def _checked_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r'[^./\\<>:"|?*\x00-\x1f][^/\\<>:"|?*\x00-\x1f]{0,199}', name):
        raise InputError(f'{name!r} cannot name a file. Give a name such as "my_measure"; a stage takes it as name=.')
    return name
