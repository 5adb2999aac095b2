"""A run's contest of remedies: who is in it, and how an edited model joins. The stages are 05_remedies's own."""

from collections.abc import Iterable
from functools import partial

import pandas as pd

from ..decoding.remedies import UNTOUCHED, contestants, setting_name
from ..errors import InputError
from ..heads.effects import head_effects, shortlist_heads, testable_pairs
from ..heads.means import MEAN_DOCUMENTS, Means
from ..heads.parts import find_parts
from ..methods.heads import set_size, strongest_heads
from ..methods.remedies.contest import CASES_PER_SHARD, attempt, contest_cases, contest_pairs, human_losses
from ..methods.remedies.judge import Setting
from ..methods.remedies.standings import SETTING, human_scores, scores, standings
from ..runs.run import Run

_ENTRANT = "entrant"


def contest_settings(run: Run, pairs: pd.DataFrame) -> list[Setting]:
    """Return no remedy, and each of the run's `remedies` at each strength. Ablation needs heads that can be chosen."""
    entries = contestants(run.settings.remedies)
    shares = [strength for remedy, strength in entries if remedy == "ablation"]
    effects = _head_effects(run, pairs, max(shares)) if shares else None
    settings = [Setting(UNTOUCHED)]
    for remedy, strength in entries:
        if remedy != "ablation":
            settings.append(Setting(remedy, strength))
        elif effects is not None:
            settings.append(Setting(remedy, strength, strongest_heads(effects, run.layout, strength)))
    return settings


def enter_contest(run: Run, pairs: pd.DataFrame, parts: Iterable[str], means: Means | None = None) -> pd.DataFrame:
    """Hold the contest with one more `setting`, the model without these parts, and return its held-out scores.

    They are those of the `entrant`, of no remedy, and of each remedy's chosen strength, in order of their `place`.
    Without `means`, the parts are set to their means over the run's texts.
    """
    if not (names := [str(part) for part in find_parts(run.model, parts)]):
        raise InputError("parts is empty. Name the heads, MLPs or neurons to switch off.")
    tokens, seed, room = run.settings.remedy_tokens, run.settings.seed, run.vocabulary.context_length
    sample = contest_pairs(
        testable_pairs(pairs, run.settings.ablation_tokens, room), tokens, room, run.settings.remedy_pairs
    )
    run.stop_if(
        sample.held_out.nunique() < 2
        and f"No contest was held: it needs two loops that show within {tokens} tokens. Use more prompts."
    )
    cases, texts = contest_cases(sample, run.vocabulary, seed), run.texts[:MEAN_DOCUMENTS]

    def attempts(settings: list[Setting], texts: list[str] | Means) -> pd.DataFrame:
        tried = partial(attempt, settings=settings, new_tokens=tokens, seed=seed, texts=texts)
        return run.stage(tried, cases, "remedy_attempts", CASES_PER_SHARD, store=False)

    rivals = attempts(contest_settings(run, pairs), texts)
    entrant = attempts([Setting("ablation", heads=" ".join(names))], means or texts).assign(remedy=_ENTRANT, heads="")
    sample = sample.assign(human_ids=[run.human_continuation(prompt, tokens) for prompt in sample.prompt])
    human = run.stage(human_losses, sample, "remedy_human", store=False)
    found = scores(pd.concat([rivals, entrant], ignore_index=True), human, seed)
    order = standings(found, human_scores(human, seed)).query("chosen")[SETTING]
    labels = [
        f"without {len(names):,} of its parts" if remedy == _ENTRANT else setting_name(remedy, strength)
        for remedy, strength, _ in order.itertuples(index=False)
    ]
    order = order.assign(place=range(1, len(order) + 1), setting=labels, entrant=order.remedy == _ENTRANT)
    return order.merge(found[found.held_out]).drop(columns=[*SETTING, "held_out"])


def _head_effects(run: Run, pairs: pd.DataFrame, share: float) -> pd.DataFrame | None:
    """These are 05_ablation's stages, so either notebook finds the other's shards."""
    settings, heads = run.settings, run.layout.names
    sample = testable_pairs(pairs, settings.ablation_tokens, run.vocabulary.context_length, settings.readout)
    sample = sample.head(settings.ablation_pairs)
    if len(sample) < 2 or run.ablation_problem:
        return None
    texts, choosing = run.texts[:MEAN_DOCUMENTS], sample[~sample.held_out]
    most = max(settings.ablated_heads, 4 * set_size(run.layout), round(share * len(heads)))
    if most < len(heads):
        shortlist = partial(shortlist_heads, count=most, texts=texts, readout=settings.readout)
        estimates = run.stage(shortlist, choosing, "head_estimates", len(choosing), store=False)
        heads = list(estimates.query("shortlisted")["head"])
    each_head = partial(head_effects, sets=heads, texts=texts, readout=settings.readout)
    return run.stage(each_head, sample, "head_effects", store=False)
