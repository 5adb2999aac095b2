"""A cure in words: the recommendation, its evidence, the lines to deploy, and every changed answer."""

from html import escape
from os.path import commonprefix
from typing import Any

import pandas as pd

from ...decoding.engines import deployment
from ...decoding.remedies import GUARD, REMEDIES, UNTOUCHED
from ...errors import printable
from ...report.display import Block, answer, details, heading, note, table
from ...report.marked_text import TEXT_STYLE, aside
from ...report.wording import counted, listed, signed
from ...studies.remedies.findings import deployment_block
from .judging import SETTING
from .result import Cure

_FEW_LOOPS = _FEW_TASKS = 10
_CHANGED = "background:#fff0dd;color:#111"
_REQUEST_SHOWN = 100
GUARD_RISK = (
    "The guard changes an answer only when it detects a loop. It can mistake wanted repetition for one, such as many "
    "identical records, unless the request gives their number or their content. If an answer reaches the token "
    "limit, even a paragraph that is written twice counts as a loop."
)
PENALTY_RISK = (
    "It acts on every token, so it also changes answers that were fine, and can misspell a name, a number or a line "
    "of code that has to be written twice."
)
_KINDS = (
    "The copies are the same (exact), differ in a number (counting), fill one frame (template), or say the same in "
    "other words (reworded). An echo is an answer that runs out of tokens while reusing its own phrases."
)


def blocks(result: Cure) -> list[Block]:
    best, plain = result.scores.iloc[0], result.answers[result.answers.remedy == UNTOUCHED]
    parts = [answer(*recommendation(result)), _scope(result)]
    parts += [heading("How the remedies did"), *_scores(result, plain)]
    if best.remedy != UNTOUCHED:
        parts += [heading("Deploy it"), note(risk(best.remedy)), deployment_block(result.deploy)]
        parts += _other_deployments(result)
    if best.loops:
        parts += [heading("Which requests loop"), _looping(result, plain[plain.looped]), note(_KINDS)]
    parts += [heading("Before and after"), note("Shading starts where the two answers part.")]
    for setting in result.scores[result.scores.remedy != UNTOUCHED].itertuples():
        changed = _changed(result, setting)
        shown = Block("".join(changed) or "<p>Nothing changed.</p>", "")
        title = f"{_opening(setting.setting)}: {counted(len(changed), 'change')}"
        parts += [Block(heading(title, 3).html, ""), shown] if setting.Index == 0 else [details(title, shown)]
    return parts


def recommendation(result: Cure) -> list[str]:
    best = result.scores.iloc[0]
    requests = counted(best.loops + best.good, "request")
    if not best.loops:
        return [f"No remedy is needed: no answer to {requests} loops within {result.max_new_tokens:,} tokens."]
    found = f"Of {requests}, {best.loops:,} {'loops' if best.loops == 1 else 'loop'}."
    if best.remedy == UNTOUCHED:
        return [f"Use none of these remedies: each does at least as much harm as good. {found}"]
    effects = [f"fixes {best.loops_fixed:,} of {counted(best.loops, 'loop')}"]
    effects += [f"starts {best.new_loops:,}"] * bool(best.new_loops)
    effects += [f"changes {best.good_changed:,} of {counted(best.good, 'good answer')}"] * bool(best.good)
    effects += [f"cuts {counted(best.cut_short, 'answer')} short"] * bool(best.cut_short)
    effects += [f"passes {best.tasks_passed:,} of {counted(best.tasks, 'task')} where repeating is right"] * bool(
        best.tasks
    )
    counts = f"{found} By the loop detector’s count, {best.setting} {listed(effects)}."
    return [f"Use {best.setting}: {REMEDIES[best.remedy].words}.", counts]


def risk(remedy: str) -> str:
    if remedy == GUARD:
        return GUARD_RISK
    return "It leaves the answer unfinished wherever it acts." if REMEDIES[remedy].retries == 0 else PENALTY_RISK


def _scope(result: Cure) -> Block:
    best, offered = result.scores.iloc[0], (result.tasks.remedy == UNTOUCHED).sum()
    return note(
        printable(f"This is {result.model} on {'the built-in' if result.built_in else 'your'} requests,"),
        f"with up to {result.max_new_tokens:,} tokens, against greedy decoding.",
        "A good answer is one in which no loop was found; it can still be wrong.",
        "The guard uses the same detector, so a loop that it misses is counted as fixed. Read the changed answers.",
        "With so few loops, other requests could change the order." if 0 < best.loops < _FEW_LOOPS else "",
        f"The model passes only {best.tasks:,} of {counted(offered, 'task')} unaided, which is too few to show "
        "that a remedy spares wanted repetition." * bool(best.tasks < _FEW_TASKS),
    )


def _scores(result: Cure, plain: pd.DataFrame) -> list[Block]:
    rows = [
        {
            "Setting": row.setting,
            "Loops fixed": f"{row.loops_fixed:,} of {row.loops:,}",
            "New loops": row.new_loops,
            "Good answers changed": f"{row.good_changed:,} of {row.good:,}",
            "Cut short": row.cut_short,
            "Tasks passed": f"{row.tasks_passed:,} of {row.tasks:,}",
            "Tokens saved": signed(row.tokens_saved - row.tokens_discarded, ","),
        }
        for row in result.scores.itertuples()
    ]
    key = note(
        "The least harmful comes first, by the sum of three shares: loops not cured, good answers changed and tasks",
        "failed. The tasks ask for JSON records, a table, a quoted passage, a code edit or a repeated line; only",
        "those that the model passes unaided count. An answer is cut short if it was cut off at its loop, or ends",
        "before half the length of the plain answer’s part without a loop. Tokens that the guard took back count as",
        f"spent, so its saving can be negative. The plain answers hold {plain.generated_ids.map(len).sum():,} tokens.",
    )
    return [table(pd.DataFrame(rows)), key]


def _other_deployments(result: Cure) -> list[Block]:
    """The user's engine may not have the recommended setting."""
    others = [row for row in result.scores.iloc[1:].itertuples() if row.remedy != UNTOUCHED]
    lines = {row.setting: deployment(row.remedy, row.strength, result.max_new_tokens, result.setup) for row in others}
    return [details(f"To deploy {name} instead", Block(deployment_block(own).html, "")) for name, own in lines.items()]


def _looping(result: Cure, looping: pd.DataFrame) -> Block:
    best = result.scores.iloc[0]
    after = _under(result.answers, best).set_index("case").loc[looping.case]
    fates = ["still loops" if row.loop else "cut short" if row.cut_short else "fixed" for row in after.itertuples()]
    requests = [" ".join(printable(text).split()) for text in looping.request]
    shown = [text if len(text) <= _REQUEST_SHOWN else text[:_REQUEST_SHOWN] + " …" for text in requests]
    columns = {"Number": looping.number, "Request": shown, "Loop": looping.loop, f"With {best.setting}": fates}
    return table(pd.DataFrame(columns))


def _changed(result: Cure, setting: Any) -> list[str]:
    answers, tasks = _under(result.answers, setting), _under(result.tasks, setting)
    plain = {
        row.case: row for rows in (result.answers, result.tasks) for row in rows[rows.remedy == UNTOUCHED].itertuples()
    }
    pairs = [
        (f"Request {row.number}, {'which looped' if row.looped else 'which was good'}", row)
        for row in answers[answers.changed].itertuples()
    ]
    pairs += [(f"A task that it broke: {row.kind}", row) for row in tasks[~tasks.passed].itertuples()]
    return [_side_by_side(title, plain[row.case], row) for title, row in pairs]


def _side_by_side(title: str, before: Any, after: Any) -> str:
    same = len(commonprefix([before.text, after.text]))  # noqa: RUF071
    sides = "".join(
        f'<div style="flex:1 1 18em;min-width:0"><b>{label}</b><div style="{TEXT_STYLE}">{_text(row.text[:same])}'
        f'<span style="{_CHANGED}">{_text(row.text[same:])}</span>{aside(_ending(row))}'
        "</div></div>"
        for label, row in (("Before", before), ("After", after))
    )
    return (
        f'<div data-case="{after.case}" style="margin:1em 0 2em"><b>{title}</b>'
        f'<div style="{TEXT_STYLE};margin:.3em 0">{_text(after.request)}</div>'
        f'<div style="display:flex;flex-wrap:wrap;gap:1em">{sides}</div></div>'
    )


def _ending(row: Any) -> str:
    return "cut off" if row.gave_up else "ends" if row.ended else "token limit"


def _under(rows: pd.DataFrame, setting: Any) -> pd.DataFrame:
    return rows[(rows[SETTING] == [setting.remedy, setting.strength]).all(axis=1)]


def _text(text: str) -> str:
    return escape(printable(text.expandtabs(4)))


def _opening(name: str) -> str:
    return name[0].upper() + name[1:]
