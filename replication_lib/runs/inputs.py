"""What a run works on: its model, its prompts and its human text."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..heads.means import MEAN_DOCUMENTS, Means, mean_activations
from ..models.loading import boot, choose_device, choose_dtype
from ..models.model import Model
from ..models.source import find_model
from ..models.vocabulary import load_vocabulary
from ..report.wording import source
from ..text.corpus import other_columns, read_documents
from ..text.prompts import draw_prompts
from .description import describe, with_builds_of
from .folder import RunFolder
from .settings import Settings

FILLER_DOCUMENTS = 256  # drawn besides the prompts, for the control's unrelated text


class Inputs:
    def __init__(self, settings: Settings, out: str | Path, published: dict[str, Any] | None = None) -> None:
        """Check the corpus, the model's name and the prompts' lengths. Load no weights, and write nothing.

        It goes on from the folder's run or else from a `published` one, whose description this is.
        """
        self.settings, self.folder = settings, RunFolder(out)
        earlier = self.folder.last_run() or published or {}
        self.source = find_model(settings.model, _revision(settings, earlier), settings.trust_remote_code)
        # A larger draw begins with the smaller one, so the notebooks' needs do not change each other's results.
        needed = max(settings.prompts + max(settings.lens_prompts, settings.script_prompts), settings.human_documents)
        self.draw = draw_prompts(self.documents(), FILLER_DOCUMENTS + needed, settings.prompt_characters, settings.seed)
        self.prompts = self.draw.first_prompts(settings.prompts)
        self.other_columns = other_columns([self.draw.documents[prompt] for prompt in self.prompts])
        self.vocabulary = load_vocabulary(
            self.source, settings.chat, system_prompt=settings.system_prompt, template_options=settings.template_options
        )
        self.vocabulary.prompt_ids(self.prompts, settings.max_new_tokens)
        self.device = choose_device(settings.device)
        described = describe(settings, self.source, self.vocabulary, self.device, self.draw, self.other_columns)
        self.description = with_builds_of(earlier, described)

    @cached_property
    def model(self) -> Model:
        return boot(self.source, self.vocabulary, self.device, choose_dtype(self.settings.dtype))

    @property
    def hooked(self) -> bool:
        """Say whether the model has a hook on it, or weights that were edited."""
        return "model" in vars(self) and self.model.altered

    @property
    def caption(self) -> str:
        """Name the model and the corpus, for a figure."""
        return source(self.description)

    def documents(self) -> Iterator[str]:
        """Stream the whole corpus."""
        given = self.settings
        return read_documents(given.corpus, given.column, given.encoding, given.corpus_config, given.corpus_split)

    @property
    def texts(self) -> list[str]:
        """The documents that were drawn from the corpus, as human text. The prompts come from the first ones."""
        return list(self.draw.documents.values())

    @cached_property
    def lens_texts(self) -> list[str]:
        """The documents that train a lens. None of them gave one of the run's prompts."""

        def fits(prompt: str) -> bool:  # a whole request can be longer than the context
            with suppress(InputError):
                return bool(self.vocabulary.prompt_ids([prompt], new_tokens=0))
            return False

        others = islice(self.draw.documents.items(), len(self.prompts), None)
        return list(islice((text for prompt, text in others if fits(prompt)), self.settings.lens_prompts))

    @cached_property
    def means(self) -> Means:
        """The untouched model's mean activations on human text, for `ablate`."""
        if self.hooked and not self.model.ablated:
            raise InputError("A run's means are the untouched model's. Read run.means before you change it.")
        return mean_activations(self.model, self.texts[:MEAN_DOCUMENTS])

    def human_continuation(self, prompt: str, tokens: int) -> list[int]:
        """Return what a prompt's document really goes on to say."""
        rest = self.draw.documents[prompt][len(prompt) :]
        return self.vocabulary.opening(rest, tokens + len(self.vocabulary.start_ids))[len(self.vocabulary.start_ids) :]


def _revision(settings: Settings, earlier: dict[str, Any]) -> str | None:
    """A branch moves with every commit, even to a README. A run stays on the commit that it began with."""
    same = earlier and all(earlier["settings"].get(name) == getattr(settings, name) for name in ("model", "revision"))
    return (
        earlier["model"]["revision"] if same and not Path(settings.model).expanduser().is_dir() else settings.revision
    )
