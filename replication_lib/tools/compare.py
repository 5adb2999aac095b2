"""Several runs on one page."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any

import pandas as pd
from plotly.graph_objects import Figure

from ..decoding.remedies import setting_name
from ..errors import InputError
from ..report.display import Block, findings, heading, note, table
from ..report.pages import render_page
from ..report.plots import plot_means
from ..report.wording import caveats, in_words, listed
from ..runs.stored import StoredRun, labelled_runs
from ..scorecard.claims import CONDITIONS
from ..scorecard.page import left_out, parts_shown, tally, verdicts_shown
from ..scorecard.verdicts import judge

MOST_RUNS = 24
Parts = Iterator[Block | Figure]
# What one sets out to compare. Any other difference could be the cause of a result.
_SUBJECT = {"model", "revision", "model commit", "BOS token"}
_OUTCOMES = {"sustained": "A sustained loop", "cycle": "A cycle", "ended": "The text ends"}


def open_runs(paths: Sequence[str | Path]) -> list[StoredRun]:
    runs = labelled_runs(paths)
    if not 2 <= len(runs) <= MOST_RUNS:
        raise InputError(f"Name from 2 to {MOST_RUNS} different run folders to compare, not {len(runs)}.")
    for run in runs:
        if not run.tables:
            raise InputError(f"{run.folder.path} has no finished section. Run it to the end first.")
    return runs


def settings_sentence(runs: Sequence[StoredRun]) -> str:
    differing = list(_differing(runs).index)
    if others := [name for name in differing if name not in _SUBJECT]:
        besides = "Besides the model, these" if len(others) < len(differing) else "These"
        return f"{besides} differ between the runs, and could explain a difference: {listed(others)}."
    return "The runs differ in the model alone." if differing else "The runs have the same model and settings."


def comparison_page(runs: Sequence[StoredRun], page_folder: Path) -> str:
    parts: list[Block | Figure] = [findings(settings_sentence(runs)), left_out(runs)]
    if len(differing := _differing(runs)):
        parts.append(table(differing.rename_axis(" ").reset_index()))
    parts.append(
        note(
            "Each model is measured on its own loops, and in its own tokens. Ranges are 95% intervals for one run;",
            "they are not a test of the difference between two.",
        )
    )
    for title, notebook, name, show in _SECTIONS:
        held = {run.label: rows for run in runs if (rows := run.judged(name)) is not None and len(rows)}
        if held:
            absent = [run.label for run in runs if run.label not in held]
            parts += [heading(title), *show(pd.concat(held, names=["run"]).reset_index("run").reset_index(drop=True))]
            parts += [note(f"There are no such results of {notebook} in {listed(absent)}.")] if absent else []
    judged = judge(runs)
    parts += [heading("The sources’ claims, over all of these runs"), tally(judged), verdicts_shown(judged)]
    parts.append(parts_shown(judged, runs, page_folder))

    own = {run.label: caveats(run.description) for run in runs}
    holders = {text: [label for label in own if text in own[label]] for texts in own.values() for text in texts}
    warnings = [text if len(some) == len(runs) else f"For {listed(some)}: {text}" for text, some in holders.items()]
    return render_page("Runs side by side", parts, warnings)


def _differing(runs: Sequence[StoredRun]) -> pd.DataFrame:
    """Return a row for each fact on which the runs disagree, and a column for each run."""
    facts = {run.label: run.facts for run in runs}
    differing = {
        name: [_setting(known.get(name)) for known in facts.values()]
        for name in dict.fromkeys(name for known in facts.values() for name in known)
        if len({repr(known[name]) for known in facts.values() if name in known}) > 1
    }
    return pd.DataFrame.from_dict(differing, "index", columns=list(facts))


def _setting(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, str) and PurePath(value).is_absolute():  # the page may be shared
        return str(PurePath("…", *PurePath(value).parts[-2:]))
    return "–" if value is None else str(value)


def _loops(shares: pd.DataFrame) -> Parts:
    shown = shares[shares.measure.isin(list(_OUTCOMES))].replace({"measure": _OUTCOMES})
    title, caption = "How greedy continuations end", _sizes(shown, "prompts")
    yield plot_means(
        shown, "run", title, caption, facets="measure", value="share", label="Share", style=".0%", same_scale=True
    )
    yield _by_run(shown, shown.measure, _estimates(shown, ".1%", "share"))


def _confidence(curves: pd.DataFrame) -> Parts:
    shown = curves.query("alignment == 'copies_in_context' and measure == 'probability' and condition in @CONDITIONS")
    yield plot_means(
        shown,
        "step",
        "Confidence in the next copy, at equal copies",
        f"Means. Long units drop out of late copies. {_sizes(shown, 'pairs, at most')}",
        series="run",
        facets="condition",
        label="Probability of the unit’s token",
        along_label="Copies in context",
    )


def _gaps(gaps: pd.DataFrame) -> Parts:
    points = {("cycle", 0): "At the paper’s cycle 0", ("copies_in_context", 1): "With one copy each"}
    rows = gaps.assign(point=[points.get(point) for point in zip(gaps.alignment, gaps.step, strict=True)])
    rows = rows.query("condition == 'icl' and measure == 'probability'").dropna(subset="point")
    yield _by_run(rows, rows.point, _estimates(rows, "+.2f"))
    yield note("The comparison favours Natural, whose own choices selected these tokens.")


def _contrast(ranking: pd.DataFrame) -> Parts:
    rows = ranking.query("alignment == 'cycle' and rank == 1 and condition in @CONDITIONS")
    yield _by_run(rows, rows.condition.map(CONDITIONS), rows["head"].astype(str) + ": " + _estimates(rows, ".2f"))


def _effects(leaders: pd.DataFrame) -> Parts:
    rows = leaders.drop_duplicates(["run", "condition"])
    yield _by_run(rows, rows.condition.map(CONDITIONS), rows.heads + ": " + _estimates(rows, ".2f"))


def _dissociation(tests: pd.DataFrame) -> Parts:
    rows = tests.query("against == 'other'")
    yield _by_run(rows, rows.condition.map(CONDITIONS), _estimates(rows, "+.2f"))
    yield note("This is the effect of a condition’s own heads minus the other’s. Both must be above 0.")


def _sampling(surfaces: pd.DataFrame) -> Parts:
    rows = surfaces.query("alignment == 'cycle' and measure == 'still_looping'")
    if not (shared := set.intersection(*(set(steps) for _, steps in rows.groupby("run").step))):
        yield note("The runs swept different cycles.")
        return
    shown = rows[rows.step == min(shared)]
    yield plot_means(
        shown,
        "top_p",
        "What sampling does",
        f"Samples from cycle {min(shared)}. {_sizes(shown, 'pairs')}",
        series="run",
        facets="condition",
        label="Still looping at the end",
        along_label="Top-p",
        style=".0%",
    )


def _remedies(standings: pd.DataFrame) -> Parts:
    rows = standings[standings.unbeaten]
    yield _by_run(rows, "Settings that no other beats", list(map(setting_name, rows.remedy, rows.strength)))


def _toys(outcomes: pd.DataFrame) -> Parts:
    onsets = [f"none by {row.steps:,}" if pd.isna(row.onset) else f"{row.onset:,.0f}" for row in outcomes.itertuples()]
    yield _by_run(outcomes, outcomes.condition, onsets)


def _sizes(rows: pd.DataFrame, noun: str) -> str:
    return f"Of {listed(f'{n:,}' for n in rows.groupby('run', sort=False).n.max())} {noun}."


def _estimates(rows: pd.DataFrame, style: str, value: str = "mean") -> pd.Series:
    words = [f"{in_words(row, style, value)}, n = {row.n:,}" for _, row in rows.iterrows()]
    return pd.Series(words, rows.index, str)


def _by_run(rows: pd.DataFrame, names: Any, cells: Any) -> Block:
    joined = rows.assign(name=names, cell=cells).groupby(["name", "run"], sort=False).cell.agg("; ".join)
    ordered = joined.unstack().reindex(index=joined.index.unique("name"), columns=rows.run.unique())
    return table(ordered.rename_axis(index=" ", columns=None).reset_index())


_SECTIONS = [
    ("How often they loop", "01_loops", "outcome_shares", _loops),
    ("Confidence", "02_confidence", "confidence_curves", _confidence),
    ("Natural’s probability minus ICL’s", "02_confidence", "confidence_differences", _gaps),
    ("The head with the highest contrast", "03_heads", "head_ranking", _contrast),
    ("The chosen head’s effect on held-out pairs, in nats", "05_ablation", "head_effect_leaders", _effects),
    ("Is there a double dissociation?", "05_ablation", "dissociation", _dissociation),
    ("Sampling", "04_top_p", "top_p_surfaces", _sampling),
    ("Remedies", "05_remedies", "remedy_standings", _remedies),
    ("Toy models: the onset of induction, in steps, for each seed", "07_toy_training", "toy_outcomes", _toys),
]
