"""Try settings on cases, and judge what they wrote. The contest, `cure` and `diagnose` all do it here."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...decoding.decoder import Row, finish
from ...decoding.generation import continuations
from ...decoding.remedies import setting_name
from ...decoding.remedy_choosers import chooser, finish_under, retries_of
from ...decoding.sampling import Chooser, Key, greedy
from ...detect.detection import find_loops
from ...detect.stretches import sustained_loops
from ...heads.ablation import ablate
from ...heads.means import Means
from ...loops.repeats import repeated_ngram_share
from ...models.model import Model
from ...models.products import narrow_passes
from ...models.vocabulary import Vocabulary
from ...progress import portion, progress

# Most prompts stop mid-word, which makes the first tokens after them odd. A loss leaves this many out.
UNSCORED = 2

# The detector is the guard's own alarm, so its count flatters the guard. This is from figures/remedies.md.
BLIND_FIGURE = "As judged blind on a small chat model, the guard turned 74% of loops into answers."


class Setting(NamedTuple):
    remedy: str
    strength: float = 0.0
    heads: str = ""  # the parts that "ablation" switches off, with spaces between

    @property
    def label(self) -> str:
        return setting_name(self.remedy, self.strength)


class Case(NamedTuple):
    context_ids: list[int]
    prompt_length: int  # the rest of the context counts as the model's own text, which some penalties need to know
    new_tokens: int
    key: int  # fixes the draws
    scored: bool = False
    # The greedy text after the prompt, and whether it ended. A guard reads that, and writes only after an alarm.
    plain: tuple[list[int], bool] | None = None


class Attempt(NamedTuple):
    ended: bool
    generated_ids: list[int]  # all that follows the prompt
    loss: float = np.nan
    overruled: float = np.nan
    alarms: int = 0
    discarded: int = 0
    gave_up: bool = False


def try_settings(
    model: Model, cases: Sequence[Case], settings: Sequence[Setting], means: Means | Sequence[str] = ()
) -> pd.DataFrame:
    """Return a row for each setting and `case`. Settings share their passes for as long as they write the same text.

    A case that is `scored` gets the `loss` of its new tokens, and the share of steps at which the setting `overruled`
    the model's first choice. Both are read from the passes that wrote it, and a guard has neither.
    """
    # Another model, or rows that go back, cannot share passes with the rest.
    alone = [setting for setting in settings if setting.heads or retries_of(setting.remedy) is not None]
    together = [setting for setting in settings if setting not in alone]
    found: dict[Setting, list[Attempt]] = {}
    with narrow_passes(model.bridge), progress("Trying remedies", max(1, len(settings))):
        with portion(len(together)):
            found |= _chosen(model, cases, together)
        for setting in alone:
            with portion(1), ablate(model, setting.heads.split(), means) if setting.heads else nullcontext():
                found |= _chosen(model, cases, [setting]) if setting.heads else _guarded(model, cases, setting)
    rows = [
        (number, *setting, case.context_ids[: case.prompt_length], *found[setting][number])
        for setting in settings
        for number, case in enumerate(cases)
    ]
    return pd.DataFrame(rows, columns=["case", *Setting._fields, "prompt_ids", *Attempt._fields])


def judged_by_tokens(attempts: pd.DataFrame, given: int = 0) -> pd.DataFrame:
    """Add whether each text `stopped` short of any sustained exact loop, and its share of `repeated_4grams`.

    The `given` tokens that open `generated_ids` are not judged, but their copies count: a late exit is no escape.
    """
    texts = attempts.generated_ids
    return attempts.assign(
        stopped=[all(loop.onset + loop.length <= given for loop in sustained_loops(ids)) for ids in texts],
        repeated_4grams=[repeated_ngram_share(ids, start=given) for ids in texts],
    )


def judged_by_detector(attempts: pd.DataFrame, vocabulary: Vocabulary) -> pd.DataFrame:
    """Add each `prompt` and `text`, the kind of its first `loop` or "", and its characters `before_loop`.

    This is the guard's own alarm.
    """
    prompts, tokens = attempts.prompt_ids.map(vocabulary.decode), attempts.generated_ids.map(len)
    return with_loops(attempts.assign(prompt=prompts, tokens=tokens, text=continuations(vocabulary, attempts)))


def with_loops(table: pd.DataFrame) -> pd.DataFrame:
    found = [_first_loop(row.text, row.prompt, row.ended) for row in table.itertuples()]
    return table.assign(loop=[kind for kind, _ in found], before_loop=[length for _, length in found])


def _first_loop(text: str, prompt: str, ended: bool) -> tuple[str, int]:
    if loops := find_loops(text, prompt, finish_reason="stop" if ended else "length"):
        return loops[0].kind, loops[0].first_copy_end
    return "", len(text)


class _Scorer:
    """Notes each choice. A step is asked about last with its true history, so that is the note that stays."""

    def __init__(self, choose: Chooser) -> None:
        self.choose = choose
        self._notes: dict[Key, tuple[float, bool]] = {}

    def __call__(self, logits: Tensor, histories: Sequence[np.ndarray], keys: Sequence[Key]) -> list[int]:
        tokens = self.choose(logits, histories, keys)
        losses = torch.nn.functional.cross_entropy(logits, torch.tensor(tokens, device=logits.device), reduction="none")
        overruled = np.not_equal(tokens, greedy(logits, histories, keys))
        self._notes.update(zip(keys, zip(losses.tolist(), overruled, strict=True), strict=True))
        return tokens

    def means(self, case: Case, row: Row) -> tuple[float, float]:
        first, written = len(case.context_ids) - case.prompt_length, len(row.generated)
        losses = [self._notes[case.key, step][0] for step in range(first + UNSCORED, written)]
        overruled = [self._notes[case.key, step][1] for step in range(first, written + row.ended)]
        return float(np.mean(losses or np.nan)), float(np.mean(overruled or np.nan))


def _chosen(model: Model, cases: Sequence[Case], settings: Sequence[Setting]) -> dict[Setting, list[Attempt]]:
    scorers = {setting: _Scorer(chooser(setting.remedy, setting.strength, model)) for setting in settings}
    rows = {
        setting: [_row(case, scorer if case.scored else scorer.choose) for case in cases]
        for setting, scorer in scorers.items()
    }
    finish(model, [row for own in rows.values() for row in own])
    return {
        setting: [
            Attempt(row.ended, row.generated, *(scorers[setting].means(case, row) if case.scored else ()))
            for case, row in zip(cases, rows[setting], strict=True)
        ]
        for setting in settings
    }


def _guarded(model: Model, cases: Sequence[Case], setting: Setting) -> dict[Setting, list[Attempt]]:
    rows = [_row(case) for case in cases]
    if known := all(case.plain for case in cases):
        for row, case in zip(rows, cases, strict=True):
            limit = len(row.generated) + row.remaining
            row.tokens[row.prompt_length :], row.ended = case.plain or ([], False)
            row.remaining = limit - len(row.generated)
    guards = finish_under(model, rows, setting.remedy, setting.strength, as_first_attempt=known) or []
    attempts = [
        Attempt(row.ended, row.generated, np.nan, np.nan, *guard.outcome)
        for row, guard in zip(rows, guards, strict=True)
    ]
    return {setting: attempts}


def _row(case: Case, choose: Chooser = greedy) -> Row:
    return Row(list(case.context_ids), case.prompt_length, case.key, case.new_tokens, choose=choose)
