"""The stored stages of 05_ablation. Their shards are keyed, and their rows labelled, by the ablated heads."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
from torch import Tensor

from ...decoding.remedies import contestants
from ...errors import InputError
from ...heads.ablation import MEAN_DOCUMENTS, head_means, mean_ablated
from ...heads.effects import effects_of, estimated_effects, log_odds, loop_survival, testable_pairs, text_loss
from ...heads.names import Layout, locate, paper_heads
from ...heads.readings import COMPARED
from ...heads.sets import set_size, shortlist
from ...models.products import same_weights
from ...models.upper_layers import UpperLayers
from ...runs.settings import Settings
from ...runs.tables import plain_values

if TYPE_CHECKING:
    from ...runs.run import Run

_LOSS_TOKENS = 128


def shortlist_size(settings: Settings, layout: Layout) -> int:
    """Raise `ablated_heads` to what the sets and the contest need."""
    shares = [share for name, share in contestants(settings.remedies) if name == "ablation"]
    return max(settings.ablated_heads, 4 * set_size(layout), *(round(share * len(layout.names)) for share in shares))


class InterventionStages:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self.mean_texts = list(run.draw.documents.values())[:MEAN_DOCUMENTS]
        self.named_heads = paper_heads(run.settings.model)
        self._upper = UpperLayers()  # here, so that a worker keeps its own from one shard to the next

    def check(self) -> None:
        self._run.require_context("ablation_tokens")

    def sample(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """Return the pairs to ablate on, one for each unit. Half are `held_out` from every choice of heads."""
        run, settings = self._run, self._run.settings
        testable = testable_pairs(pairs, settings.ablation_tokens, run.vocabulary.context_length)
        return run.save("ablation_sample", testable.head(settings.ablation_pairs))

    def obstacle(self, pairs: pd.DataFrame, sample: pd.DataFrame) -> str | None:
        """Say why this run cannot ablate, or return None."""
        self.check()
        if pairs.empty:
            return "No cycles were found, so there are no loops in which to study the heads."
        if len(sample) < 2:
            return (
                "There are too few pairs to split: choosing heads and testing them takes at least two distinct units "
                "in sustained loops, no longer than ablation_tokens and with room for those in the context. "
                f"This run has {len(sample)}. Use more prompts."
            )
        return self._run.ablation_problem

    def without(self, heads: str) -> AbstractContextManager[None]:
        """Switch off these heads, named with spaces between, as `ablate` would with the run's `mean_texts`."""
        return mean_ablated(self._run.model, heads.split(), self.means)

    def head_effects(self, sample: pd.DataFrame) -> pd.DataFrame:
        """Ablate the `candidates` one at a time."""
        return self._run.save("head_effects", self.effects("Ablating each head", self.candidates(sample), sample))

    def candidates(self, sample: pd.DataFrame) -> list[str]:
        """Name all of the heads, or a shortlist if there are more than `ablated_heads`."""
        layout = self._run.layout
        if (count := shortlist_size(self._run.settings, layout)) >= len(layout.names):
            return layout.names
        return sorted({*shortlist(self.estimates(sample), count), *self.named_heads}, key=locate)

    def estimates(self, sample: pd.DataFrame) -> pd.DataFrame:
        """Return `estimated_effects` on the pairs that are not held out."""
        run, choosing, readout = self._run, sample[~sample.held_out], self._run.settings.readout
        return run.single(
            "ablation",
            "Shortlisting heads",
            ["estimates", self.mean_texts, plain_values(choosing), readout],
            lambda: estimated_effects(run.model, choosing, self.means, readout),
        )

    def named_effects(self, sample: pd.DataFrame) -> pd.DataFrame:
        """Ablate the heads that the paper names, one at a time and then together."""
        sets = [*self.named_heads, " ".join(self.named_heads)]
        return self._run.save("named_head_effects", self.effects("Ablating the paper's heads", sets, sample))

    def set_effects(self, plan: pd.DataFrame, sample: pd.DataFrame) -> pd.DataFrame:
        """Ablate each set of a plan, on the held-out pairs."""
        effects = self.effects("Ablating each condition's heads", plan.heads, sample[sample.held_out])
        return self._run.save("set_effects", effects)

    def survival(self, plan: pd.DataFrame, sample: pd.DataFrame) -> pd.DataFrame:
        """Decode the held-out pairs without each set of a plan, in the condition that it was chosen for."""
        run, tokens, held_out = self._run, self._run.settings.ablation_tokens, sample[sample.held_out]

        def decode(condition: str) -> pd.DataFrame:
            def measure() -> pd.DataFrame:
                return loop_survival(run.model, held_out, condition, tokens).assign(condition=condition)

            options = ["survival", plain_values(held_out), condition, tokens]
            label = f"Decoding without heads ({condition})"
            return self._each_set(label, plan.heads[plan.condition == condition], options, measure)

        return run.save("loop_survival", pd.concat(map(decode, COMPARED), ignore_index=True))

    def losses(self, plan: pd.DataFrame) -> pd.DataFrame:
        """Measure the loss on human text without each set of a plan."""
        run, count = self._run, self._run.settings.human_documents
        # These follow the documents that gave the means, if the corpus has enough.
        texts = list(run.draw.documents.values())[: MEAN_DOCUMENTS + count][-count:]
        openings = (run.vocabulary.opening(text, _LOSS_TOKENS) for text in texts)
        documents = [ids for ids in openings if len(ids) > 1]
        table = self._each_set(
            "Scoring human text", plan.heads, ["loss", documents], lambda: text_loss(run.model, documents)
        )
        return run.save("ablation_losses", table)

    def effects(self, label: str, sets: Iterable[str], pairs: pd.DataFrame) -> pd.DataFrame:
        """Ablate each set, named with spaces between its heads, and store no table."""
        run, readout = self._run, self._run.settings.readout
        options = ["log_odds", plain_values(pairs), readout]
        hooked = run.hooked  # someone else's hook may need every layer

        def measure() -> pd.DataFrame:
            return log_odds(run.model, pairs, readout, None if hooked else self._upper)

        try:
            return effects_of(self._each_set(label, sets, options, measure))
        finally:
            self._upper.clear()

    def _each_set(
        self, label: str, sets: Iterable[str], options: Any, measure: Callable[[], pd.DataFrame]
    ) -> pd.DataFrame:
        """Measure the untouched model, and then the model without each distinct set: a shard for each."""

        def compute(part: pd.DataFrame) -> pd.DataFrame:
            heads = part.heads.item()
            with self.without(heads):
                return measure().assign(heads=heads)

        inputs = pd.DataFrame({"heads": ["", *sets]}).drop_duplicates()
        with same_weights():
            shards = self._run.shards("ablation", label, inputs, [self.mean_texts, options], compute, size=1)
        return pd.concat(shards, ignore_index=True)

    @cached_property
    def means(self) -> Tensor:
        if self._run.hooked and not self._run.model.ablated:  # they are kept, and every stored ablation uses them
            raise InputError(
                "The heads' means are the untouched model's. Read run.ablation.means before adding a hook."
            )
        return head_means(self._run.model, self.mean_texts)
