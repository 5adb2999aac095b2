"""The sentences and tables of 04_top_p, computed from its results."""

from typing import Any

import pandas as pd

from ...heads.readings import COMPARED
from ...loops.pairs import context
from ...models.vocabulary import Vocabulary
from ...report.display import Block, findings, note, table
from ...report.marked_text import key, marked_sample
from ...report.theme import CONDITION_STYLES, percent
from ...report.wording import counted, listed, mean_of, rounded

_ALIGNMENTS = {"cycle": "Counted as the paper does", "copies_in_context": "At equal copies"}
_MEASURES = {"repeats": "Repeats", "still_looping": "Still looping", "rouge_l": "ROUGE-L", "never_left": "Never left"}
_SHOWN_VALUES = 4


def answer_sentence(surfaces: pd.DataFrame) -> str:
    """Describe the grid's highest p at its last cycle: a corner fixed beforehand, and not the most striking."""
    corner, greedy = _still_looping(surfaces).iloc[-1], _still_looping(surfaces[surfaces.top_p == 0])
    sampling = f"Sampling (top-p {corner.top_p:g}) after {counted(corner.step, 'copy', 'copies')}"
    if greedy.empty or not corner.top_p:
        return f"{sampling} leaves {rounded(corner['mean'])} of texts stuck."
    before = rounded(greedy["mean"].iloc[-1])
    return f"{sampling} takes the share of stuck texts from {before} to {rounded(corner['mean'])}."


def surface_findings(surfaces: pd.DataFrame) -> Block:
    rows = _still_looping(surfaces)
    ends = rows.iloc[sorted({0, len(rows) - 1})].itertuples()
    shares = listed(f"{rounded(row.mean)} when it starts after {counted(row.step, 'copy', 'copies')}" for row in ends)
    return findings(
        f"With sampling at p = {rows.top_p.max():g}, the share of Natural samples still looping is {shares}."
    )


def floor_findings(floor: pd.DataFrame, human: pd.DataFrame) -> Block:
    if human.empty:
        return note("There is no human text to compare with: these documents end with their prompts.")
    cell = floor.set_index("measure")["mean"]
    return findings(
        f"By the paper’s lax test, {rounded(cell['repeats'])} of the human continuations repeat (median length "
        f"{human.generated_ids.map(len).median():.0f} tokens); {rounded(cell['still_looping'])} are still looping."
    )


def differences_findings(overall: pd.DataFrame) -> Block:
    sentences = []
    for row in overall[overall.measure == "rouge_l"].itertuples():
        leader = "Natural" if row.low > 0 else "ICL" if row.high < 0 else None
        verdict = f"{leader} keeps its unit better" if leader else "neither is shown to keep its unit better"
        sentences.append(
            f"{_ALIGNMENTS[row.alignment]}, {verdict}: Natural minus ICL is {mean_of(row, '+.2f')} in ROUGE-L."
        )
    return findings(*sentences or ["The grid has no p above 0, so the conditions were not compared under sampling."])


def survival_findings(samples: pd.DataFrame) -> Block:
    cycle, top_p = samples.cycle.max(), samples.top_p.max()
    corner = samples[(samples.cycle == cycle) & (samples.top_p == top_p) & (samples.condition == "natural")]
    return findings(
        f"At p = {top_p:g}, after {counted(cycle, 'copy', 'copies')}, a typical Natural sample keeps to its unit "
        f"for {_median_survival(corner)} tokens."
    )


def exact_findings(curves: pd.DataFrame) -> Block:
    corner = curves[curves.condition == "natural"].sort_values(["cycle", "top_p", "tokens"]).iloc[-1]
    return findings(
        f"At p = {corner.top_p:g}, after {counted(corner.cycle, 'copy', 'copies')}, the chance that a Natural loop "
        f"lasts another {counted(corner.tokens, 'token')} is {percent(corner.exact)}. "
        f"An estimate from the {counted(corner.n, 'sample')} is far rougher: {corner.low:.0%} to {corner.high:.0%}."
    )


def exact_table(curves: pd.DataFrame) -> Block:
    labels = curves.condition.map(lambda name: CONDITION_STYLES[name].label)
    cells = curves.assign(Condition=labels, Cycle=curves.cycle, p=curves.top_p.map("{:g}".format))
    wide = cells.pivot_table("exact", ["Condition", "Cycle", "p"], "tokens", sort=False).map(percent)
    wide.columns = [counted(tokens, "token") for tokens in wide.columns]
    return table(wide.reset_index(), folded_as="The exact chance at every point of the grid")


def sample_note(samples: pd.DataFrame, cycles: list[int], tokens: int) -> Block:
    unreached = sorted(set(cycles) - set(samples.cycle))
    return note(
        f"This page has {counted(len(samples), 'sample')} of up to {tokens} tokens, from "
        f"{counted(samples.pair.nunique(), 'pair')}, each with its own unit. {percent(samples.ended.mean())} of the "
        "samples end early at end-of-text, and those are not still looping.",
        f"No pair reaches cycle {listed(map(str, unreached))}." if unreached else "",
    )


def surface_table(surfaces: pd.DataFrame, samples: pd.DataFrame) -> Block:
    estimates = surfaces[surfaces.alignment == "cycle"].set_index(["condition", "step", "top_p"]).sort_index()
    rows = []
    for condition in COMPARED:
        for (cycle, top_p), group in samples[samples.condition == condition].groupby(["cycle", "top_p"]):
            cell = {row.measure: row for row in estimates.loc[[(condition, cycle, top_p)]].itertuples()}
            rows.append(
                {"Condition": CONDITION_STYLES[condition].label, "Cycle": cycle, "p": f"{top_p:g}", "n": len(group)}
                | {label: _score(cell[measure]) for measure, label in _MEASURES.items()}
                | {"Median tokens survived": _median_survival(group)}
            )
    return table(pd.DataFrame(rows), folded_as="Every point of the grid")


def samples_table(samples: pd.DataFrame, pairs: pd.DataFrame, vocabulary: Vocabulary) -> Block:
    """Show the first pair at its first cycle, so that no sample is picked for effect."""
    first = samples[samples.pair == samples.pair.iloc[0]]
    cycle, pair = first.cycle.min(), pairs.iloc[first.pair.iloc[0]]
    shown = first[(first.cycle == cycle) & first.top_p.isin(_spread(sorted(first.top_p.unique())))]
    rows = [
        (
            CONDITION_STYLES[sample.condition].label,
            f"{sample.top_p:g}",
            marked_sample(context(pair, sample.condition, cycle), sample, vocabulary),
            *("yes" if flag else "no" for flag in (sample.repeats, sample.still_looping)),
            f"{sample.rouge_l:.2f}",
        )
        for sample in shown.itertuples()
    ]
    frame = pd.DataFrame(
        rows, columns=["Condition", "p", f"Sample at cycle {cycle}", "Repeats", "Still looping", "ROUGE-L"]
    )
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    html = f"<table><tr>{''.join(f'<th>{name}</th>' for name in frame)}</tr>{body}</table>"
    return Block(key() + html, frame.drop(columns=frame.columns[2]).to_string(index=False))


def _spread(items: list[Any]) -> list[Any]:
    """Keep a few items, evenly spaced, with the first and the last."""
    places = {round(step * (len(items) - 1) / (_SHOWN_VALUES - 1)) for step in range(_SHOWN_VALUES)}
    return [items[place] for place in sorted(places)]


def _median_survival(samples: pd.DataFrame) -> str:
    if samples.never_left.mean() >= 0.5:  # the median has not been reached
        return f"{samples.survived.median():.0f} or more"
    return f"{samples.survived.median():.0f}"


def _score(row: Any) -> str:
    return mean_of(row, ".2f")


def _still_looping(surfaces: pd.DataFrame) -> pd.DataFrame:
    natural = surfaces.query("alignment == 'cycle' and condition == 'natural' and measure == 'still_looping'")
    return natural[natural.top_p == natural.top_p.max()].sort_values("step")
