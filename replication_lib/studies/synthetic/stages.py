"""The stored stages of 06_synthetic_data. They use the run's corpus, and nothing of its pretrained model."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from tokenizers import Tokenizer

from ...methods.synthetic.conditions import NINE, ORIGINAL
from ...runs.settings import Settings
from ...store import Checkpoints, Tensors
from ...text.corpus import BUILT_IN
from .measures import distributions, summary
from .replacement import condition_rows
from .structure import repetition_offsets
from .text_rows import TextRows, built_in_documents, cut_into_rows, draw_documents

if TYPE_CHECKING:
    from ...runs.run import Run

_DESCRIBED_TOKENS = 2**21


def training_steps(settings: Settings) -> int:
    return -(-settings.toy_tokens // (settings.toy_batch * settings.toy_context))


class SyntheticStages:
    def __init__(self, run: "Run") -> None:
        self._run = run

    @cached_property
    def text(self) -> TextRows:
        run, settings = self._run, self._run.settings
        documents = draw_documents(
            built_in_documents() if settings.corpus == BUILT_IN else run.documents(),
            settings.toy_characters,
            settings.seed,
        )

        def cut() -> Tensors:
            text = cut_into_rows(documents, settings.toy_vocabulary, settings.toy_context)
            tokenizer = np.frombuffer(text.tokenizer.to_str().encode(), np.uint8).copy()
            arrays = {"training": text.training, "held_out": text.held_out, "tokenizer": tokenizer}
            return {name: torch.from_numpy(array) for name, array in arrays.items()}

        options = [settings.toy_vocabulary, settings.toy_context, version("tokenizers"), documents]
        with run.folder.locked():
            run.folder.claim(run.description)
            store = Checkpoints(
                run.folder.path / "shards" / "toy_text", [run.description["stages"]["synthetic"], options]
            )
            arrays = {name: tensor.numpy() for name, tensor in store.get("rows", cut).items()}
        return TextRows(
            arrays["training"], arrays["held_out"], Tokenizer.from_str(arrays["tokenizer"].tobytes().decode())
        )

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(str([self.text.training.shape, self.text.tokenizer.get_vocab_size()]).encode())
        digest.update(self.text.training.tobytes() + self.text.held_out.tobytes())
        return digest.hexdigest()

    def obstacle(self) -> str | None:
        """Say why this run's corpus cannot serve the data study, or return None."""
        settings = self._run.settings
        if len(self.text.training) and repetition_offsets(self.text.held_out, settings.toy_ngram).any():
            return None
        return (
            "The corpus is too small for the data study, which needs at least 10 different rows of "
            f"{settings.toy_context} tokens, and a repeated {settings.toy_ngram}-gram in a row that is held out. "
            "Use a larger one, or lower toy_ngram."
        )

    def corpus(self) -> pd.Series:
        """Describe the rows. The built-in corpus changes with the installed packages, so its fingerprint matters."""
        facts = {
            "fingerprint": self.fingerprint,
            "training_tokens": self.text.training.size,
            "held_out_tokens": self.text.held_out.size,
            "vocabulary": self.text.tokenizer.get_vocab_size(),
            "epochs": training_steps(self._run.settings) * self._run.settings.toy_batch / len(self.text.training),
        }
        return self._run.save("toy_corpus", pd.DataFrame([facts])).iloc[0]

    def described(self, condition: str, replicate: int = 0) -> np.ndarray:
        """Return the first training rows under a condition: enough for statistics, however large the run."""
        first = self.text.training[: max(1, _DESCRIBED_TOKENS // self._run.settings.toy_context)]
        settings = self._run.settings
        size = self.text.tokenizer.get_vocab_size()
        return condition_rows(first, condition, size, settings.seed + replicate, settings.toy_ngram)

    def distributions(self, conditions: Sequence[str]) -> pd.DataFrame:
        n = self._run.settings.toy_ngram
        table = self._each("Counting tokens", conditions, lambda rows: distributions(rows, n))
        return self._run.save("synthetic_distributions", table)

    def summaries(self, conditions: Sequence[str], name: str = "synthetic_summaries") -> pd.DataFrame:
        return self._run.save(name, self._summaries(conditions))

    def shifts(self) -> pd.DataFrame:
        """Return the summaries of every replacement, under each seed that the toy models get."""
        settings, replaced = self._run.settings, [name for name in NINE if name != ORIGINAL]
        tables = [
            self._summaries(replaced, number).assign(seed=settings.seed + number)
            for number in range(settings.toy_seeds)
        ]
        return self._run.save("synthetic_shifts", pd.concat(tables, ignore_index=True))

    def _summaries(self, conditions: Sequence[str], replicate: int = 0) -> pd.DataFrame:
        n, original = self._run.settings.toy_ngram, self.text.training
        return self._each(
            "Counting repeats",
            conditions,
            lambda rows: pd.DataFrame([summary(original[: len(rows)], rows, n)]),
            replicate,
        )

    def _each(
        self, label: str, conditions: Sequence[str], measure: Callable[[np.ndarray], pd.DataFrame], replicate: int = 0
    ) -> pd.DataFrame:
        def compute(part: pd.DataFrame) -> pd.DataFrame:
            return measure(self.described(part.condition.item(), replicate)).assign(condition=part.condition.item())

        options = [label, self.fingerprint, self._run.settings.toy_ngram, self._run.settings.seed, replicate]
        inputs = pd.DataFrame({"condition": conditions})
        return pd.concat(
            self._run.shards("synthetic", label, inputs, options, compute, 1, pretrained=False), ignore_index=True
        )
