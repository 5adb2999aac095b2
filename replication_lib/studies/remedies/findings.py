"""The sentences and tables of the contest of remedies, computed from its results."""

from html import escape
from typing import Any

import pandas as pd

from ...decoding.engines import Setup, deployment, keywords
from ...decoding.remedies import GUARD, REMEDIES, UNTOUCHED, contestants, setting_name, transformers_arguments
from ...detect.detection import find_loops
from ...detect.stretches import sustained_loops
from ...models.model import Model
from ...models.vocabulary import Vocabulary
from ...report.display import Block, details, findings, note, table
from ...report.marked_text import TEXT_STYLE
from ...report.wording import counted, mean_of, rounded
from ...stats import LEAST_UNITS
from .measures import SETTING

_COLUMNS = {
    "prevented": "Prevented",
    "escaped_natural": "Escaped: Natural",
    "escaped_icl": "Escaped: ICL",
    "repeated_4grams": "Repeated 4-grams",
    "loss_distance": "Loss distance",
    "copied": "Copied",
    "ended": "Ended early",
}
_DETAILS = {"copied_name": "Names copied", "copied_code": "Code copied"}


def answer_sentence(scores: pd.DataFrame) -> str:
    """Of the settings that prevented the most loops on the choosing half, describe the one that copied best there."""
    choosing = scores[~scores.held_out & (scores.remedy != UNTOUCHED)].pivot(
        index=SETTING, columns="measure", values="mean"
    )
    ranked = choosing.sort_values(["prevented", "copied"], ascending=False, kind="stable")
    if ranked.empty or not (cell := _held_out(scores, *ranked.index[0][:2]))["prevented"].mean > 0:
        return "No setting was shown to prevent loops."
    name, copied = setting_name(*ranked.index[0][:2]), rounded(cell["copied"].mean)
    return f"Chosen to spare copying, {name} prevents {_prevented(cell)} and copies {copied} correctly."


def what_helps(scores: pd.DataFrame, standings: pd.DataFrame) -> str:
    """Describe the setting that was best on the choosing half, by how it did on the other."""
    best, plain = standings.iloc[0], _held_out(scores, UNTOUCHED, 0)
    cell = _held_out(scores, best.remedy, best.strength)
    if not cell["prevented"].mean > plain["prevented"].mean:
        return "No setting can be recommended: the one that looked best prevented no further loop on fresh prompts."
    words = REMEDIES[best.remedy].words
    what = f"{words} ({setting_name(best.remedy, best.strength)})"
    before, after = plain["copied"].mean, cell["copied"].mean
    cost = (
        f"but correct copying of names and code falls from {rounded(before)} to {rounded(after)}"
        if after < before
        else f"and correct copying of names and code holds at {rounded(after)}"
    )
    return f"Of the settings that act on every token, the best is {what}: it prevents {_prevented(cell)}, {cost}."


def guard_sentence(guarded: pd.DataFrame, vocabulary: Vocabulary) -> str:
    """A loop counts as prevented only if neither the contest's rule nor the detector finds one."""
    texts = guarded.generated_ids[(guarded.remedy == GUARD) & (guarded.start == "prompt")]
    prevented = sum(not (sustained_loops(ids) or find_loops(vocabulary.decode(ids))) for ids in texts)
    probes = guarded[guarded.start != "prompt"]
    copied = (probes.generated_ids == probes.target_ids).groupby(probes.remedy).mean()
    before, after = rounded(copied[UNTOUCHED]), rounded(copied[GUARD])
    change = f"stays at {after}" if before == after else f"goes from {before} to {after}"
    return (
        f"A guard that steps in only when a loop appears stops {prevented} of {counted(len(texts), 'loop')}, "
        f"and correct copying of names and code {change}."
    )


def winner_findings(scores: pd.DataFrame, human: pd.DataFrame, standings: pd.DataFrame) -> Block:
    return findings(what_helps(scores, standings))


def sample_note(sample: pd.DataFrame, attempts: pd.DataFrame, remedies: list[str], tokens: int) -> Block:
    held_out, settings = int(sample.held_out.sum()), len(attempts[SETTING].drop_duplicates()) - 1
    left_out = "ablation" in dict(contestants(remedies)) and "ablation" not in set(attempts.remedy)
    return note(
        f"The contest has {counted(settings, 'setting')}, and {counted(len(sample), 'prompt')} that greedily reach a "
        f"sustained loop within {tokens} tokens: {len(sample) - held_out:,} to choose strengths, and {held_out:,} held "
        "out. A remedy that only puts a loop off for longer than that counts as having stopped it.",
        "Ablation is left out, since no heads were tested." if left_out else "",
        f"Intervals of means need {LEAST_UNITS} prompts, so the standings may be chance."
        if held_out < LEAST_UNITS
        else "",
    )


def scores_table(scores: pd.DataFrame, standings: pd.DataFrame) -> Block:
    rows = [
        {"Setting": _named(row), "Chosen": "yes" if row.chosen else ""} | _cells(scores, row, _COLUMNS | _DETAILS)
        for row in standings.itertuples()
    ]
    return table(pd.DataFrame(rows), folded_as="Every setting on the held-out half, in the choosing half’s order")


def unbeaten_table(scores: pd.DataFrame, standings: pd.DataFrame) -> Block:
    unbeaten = standings[standings.unbeaten].itertuples()
    return table(pd.DataFrame({"Setting": _named(row)} | _cells(scores, row, _COLUMNS) for row in unbeaten))


def arguments_table(standings: pd.DataFrame, tokens: int = 300, model: Model | None = None) -> Block:
    """Fold away, for each unbeaten setting, what applies it in each engine."""
    shown = {
        f"To deploy {_named(row)}": deployment_block(
            deployment(row.remedy, row.strength, tokens, Setup.of(model) if model else None)
        )
        for row in standings[standings.unbeaten].itertuples()
    }
    html = "".join(details(title, block).html for title, block in shown.items())
    return Block(html, "\n\n".join(f"{title}\n{block.text}" for title, block in shown.items()))


def deployment_block(lines: dict[str, str]) -> Block:
    html = "".join(
        f'<b>{engine}</b><div style="{TEXT_STYLE};margin:.2em 0 1em">{escape(line)}</div>'
        for engine, line in lines.items()
    )
    return Block(html, "\n".join(f"{engine}: {line}" for engine, line in lines.items()))


def scope_note(scores: pd.DataFrame, tokens: int, source: str) -> Block:
    cell = _held_out(scores, UNTOUCHED, 0)
    return note(
        f"This holds for {source}, over {tokens} tokens, with n = {cell['prevented'].n:,} held-out prompts and "
        f"{counted(cell['copied'].n, 'probe')}. Settings are compared by their means, so where intervals overlap "
        "another draw of prompts could change the list. Only the strengths listed were tried, and they do not carry "
        "over between models."
    )


def _held_out(scores: pd.DataFrame, remedy: str, strength: float) -> dict[str, Any]:
    rows = scores[scores.held_out & (scores.remedy == remedy) & (scores.strength == strength)]
    return {row.measure: row for row in rows.itertuples()}


def _cells(scores: pd.DataFrame, setting: Any, columns: dict[str, str]) -> dict[str, str]:
    cell = _held_out(scores, setting.remedy, setting.strength)
    return {
        label: _estimate(cell[name], ".2f" if name == "loss_distance" else ".0%") for name, label in columns.items()
    }


def _estimate(row: Any, style: str) -> str:
    return _number(row.mean, style) if pd.isna(row.low) else mean_of(row, style)


def _number(value: float, style: str) -> str:
    return "–" if pd.isna(value) else f"{value:{style}}"


def _named(setting: Any) -> str:
    return setting_name(setting.remedy, setting.strength) + (f" ({setting.heads})" if setting.heads else "")


def arguments(setting: Any) -> str:
    if named := transformers_arguments(setting.remedy, setting.strength):
        return keywords(named)
    return "none; transformers has no such setting"


def _prevented(cell: dict[str, Any]) -> str:
    row = cell["prevented"]
    return f"{round(row.mean * row.n)} of {counted(row.n, 'loop')}"
