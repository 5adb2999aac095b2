"""What `cure` found, and its page: the recommendation, its evidence, the lines to deploy, and every changed answer."""

from dataclasses import dataclass
from html import escape
from os.path import commonprefix
from pathlib import Path
from typing import Any

import pandas as pd

from ...decoding.remedies import GUARD, REMEDIES, UNTOUCHED
from ...errors import InputError, printable
from ...methods.remedies.engines import Setup, deployment, deployment_block
from ...methods.remedies.judge import BLIND_FIGURE
from ...models.model import Model
from ...report.display import Block, answer, details, heading, note, table
from ...report.marked_text import TEXT_STYLE, aside
from ...report.pages import render_page
from ...report.wording import counted, listed, signed
from ...store import write_result

_TITLE = "A cure for loops"
_FEW_LOOPS = _FEW_TASKS = 10
_REQUEST_SHOWN = 100
_CHANGED = "background:#fff0dd;color:#111"
_GUARD_RISK = (
    "The guard changes an answer only when it detects a loop. It can mistake wanted repetition for one, such as many "
    "identical records, unless the request gives their number or their content. If an answer reaches the token "
    "limit, even a paragraph that is written twice can count as a loop."
)
_PENALTY_RISK = (
    "It acts on every token, so it also changes answers that were fine, and can misspell a name, a number or a line "
    "of code that has to be written twice."
)
_SCORES_KEY = (
    "The least harmful comes first, by the sum of three shares: loops not cured, good answers changed and tasks "
    "failed. The tasks ask for wanted repetition, such as JSON records or a table. An answer is cut short if it was "
    "cut off at its loop, or ends before half the length of the plain answer’s part without a loop. Tokens that the "
    "guard took back count as spent."
)
_KINDS_KEY = (
    "The copies are the same (exact), differ in a number (counting), fill one frame (template), or say the same in "
    "other words (reworded)."
)


@dataclass(repr=False, eq=False)
class Cure:
    """Shows itself in a notebook, and prints as plain text."""

    model: str
    revision: str
    setup: Setup
    max_new_tokens: int
    answers: pd.DataFrame  # a row for each request and setting
    tasks: pd.DataFrame  # the same for tasks; remedies meet only those that the model passes unaided
    scores: pd.DataFrame  # a row for each setting, the recommended one first
    built_in: bool  # the requests are ours

    @property
    def recommended(self) -> str:
        """The setting with the least harm, as `generate` takes it for its `remedy`."""
        best = self.scores.iloc[0]
        return f"{best.remedy}={best.strength:g}" if best.strength else best.remedy

    @property
    def deploy(self) -> dict[str, str]:
        """The lines that apply the recommended setting, by engine."""
        best = self.scores.iloc[0]
        return deployment(best.remedy, float(best.strength), self.max_new_tokens, self.setup)

    def is_about(self, model: Model) -> bool:
        return (self.model, self.revision, self.setup) == (model.name, model.revision, Setup.of(model))

    def save(self, path: str | Path) -> Path:
        """Write the page as one HTML file, and return where."""
        page = checked_page(path)
        write_result(page, render_page(_TITLE, _blocks(self)).encode())
        return page

    def _repr_html_(self) -> str:
        return Block("".join(block.html for block in _blocks(self)), "").notebook_html

    def __repr__(self) -> str:
        return "\n\n".join(block.text for block in _blocks(self) if block.text)


def checked_page(path: str | Path) -> Path:
    page = Path(path).expanduser().resolve()
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise InputError(f'"{path}" does not name an HTML file. Give a name such as cure.html.')
    return page


def recommendation(result: Cure) -> list[str]:
    best = result.scores.iloc[0]
    requests = counted(best.loops + best.good, "request")
    if not best.loops:
        return [f"No remedy is needed: no answer to {requests} loops within {result.max_new_tokens:,} tokens."]
    found = f"Of {requests}, {best.loops:,} {'loops' if best.loops == 1 else 'loop'}."
    if best.remedy == UNTOUCHED:
        return [f"Use none of these remedies: each does at least as much harm as good. {found}"]
    effects = {
        f"fixes {best.loops_fixed:,} of {counted(best.loops, 'loop')}": best.loops,
        f"starts {best.new_loops:,}": best.new_loops,
        f"changes {best.good_changed:,} of {counted(best.good, 'good answer')}": best.good,
        f"cuts {counted(best.cut_short, 'answer')} short": best.cut_short,
        f"passes {best.tasks_passed:,} of {counted(best.tasks, 'task')} where repeating is right": best.tasks,
    }
    counts = f"{found} By the loop detector’s count, {best.setting} {listed(filter(effects.get, effects))}."
    return [f"Use {best.setting}: {REMEDIES[best.remedy].words}.", counts]


def risk(remedy: str) -> str:
    if remedy in (UNTOUCHED, GUARD):
        return _GUARD_RISK if remedy == GUARD else ""
    return "It leaves the answer unfinished wherever it acts." if REMEDIES[remedy].retries == 0 else _PENALTY_RISK


def _blocks(result: Cure) -> list[Block]:
    best, remedies = result.scores.iloc[0], list(result.scores[result.scores.remedy != UNTOUCHED].itertuples())
    parts = [answer(*recommendation(result)), _scope(result)]
    parts += [heading("How the remedies did"), _scores(result.scores), note(_SCORES_KEY)]
    if best.remedy != UNTOUCHED:
        lines, *others = (
            deployment_block(row.remedy, row.strength, result.max_new_tokens, result.setup) for row in remedies
        )
        parts += [heading("Deploy it"), note(risk(best.remedy)), lines]
        for row, block in zip(remedies[1:], others, strict=True):  # the user's engine may not have the best
            parts.append(details(f"To deploy {row.setting} instead", Block(block.html, "")))
    if best.loops:
        parts += [heading("Which requests loop"), _looping(result), note(_KINDS_KEY)]
    parts += [heading("Before and after"), note("Shading starts where the two answers part.")]
    for setting in remedies:
        changed = _changed(result, setting)
        shown = Block("".join(changed) or "<p>Nothing changed.</p>", "")
        title = f"With {setting.setting}: {counted(len(changed), 'change')}"
        parts += [Block(heading(title, 3).html, ""), shown] if setting.Index == 0 else [details(title, shown)]
    return parts


def _scope(result: Cure) -> Block:
    best, offered = result.scores.iloc[0], (result.tasks.remedy == UNTOUCHED).sum()
    setup = result.setup
    model = f"{result.model}, as {setup.served[1].name} serves it," if setup.served else result.model
    return note(
        printable(f"This is {model} on {'the built-in' if result.built_in else 'your'} requests,"),
        f"with up to {result.max_new_tokens:,} tokens, against greedy decoding.",
        printable(f"The system prompt is: “{setup.system_prompt}”") if setup.system_prompt else "",
        "A good answer is one in which no loop was found; it can still be wrong.",
        "The guard uses the same detector, so a loop that it misses is counted as fixed. Read the changed answers.",
        BLIND_FIGURE,
        "With so few loops, other requests could change the order." if 0 < best.loops < _FEW_LOOPS else "",
        f"The model passes only {best.tasks:,} of {counted(offered, 'task')} unaided, which is too few to show "
        "that a remedy spares wanted repetition." * bool(best.tasks < _FEW_TASKS),
    )


def _scores(scores: pd.DataFrame) -> Block:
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
        for row in scores.itertuples()
    ]
    return table(pd.DataFrame(rows))


def _looping(result: Cure) -> Block:
    best, looped = result.scores.iloc[0], result.answers[result.answers.looped]
    plain, after = looped[looped.remedy == UNTOUCHED], _under(looped, best)
    fates = ["still loops" if row.loop else "cut short" if row.cut_short else "fixed" for row in after.itertuples()]
    requests = [" ".join(printable(text).split()) for text in plain.request]
    shown = [text if len(text) <= _REQUEST_SHOWN else text[:_REQUEST_SHOWN] + " …" for text in requests]
    columns = {"Number": plain.number, "Request": shown, "Loop": plain.loop, f"With {best.setting}": fates}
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
        f'<span style="{_CHANGED}">{_text(row.text[same:])}</span>'
        f"{aside('cut off' if row.gave_up else 'ends' if row.ended else 'token limit')}</div></div>"
        for label, row in (("Before", before), ("After", after))
    )
    return (
        f'<div data-case="{after.case}" style="margin:1em 0 2em"><b>{title}</b>'
        f'<div style="{TEXT_STYLE};margin:.3em 0">{_text(after.request)}</div>'
        f'<div style="display:flex;flex-wrap:wrap;gap:1em">{sides}</div></div>'
    )


def _under(rows: pd.DataFrame, setting: Any) -> pd.DataFrame:
    return rows[(rows.remedy == setting.remedy) & (rows.strength == setting.strength)]


def _text(text: str) -> str:
    return escape(printable(text.expandtabs(4)))
