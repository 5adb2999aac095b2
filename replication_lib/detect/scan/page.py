"""The page of a scan."""

from html import escape
from pathlib import PurePath

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ...errors import printable
from ...report.display import Block, answer, heading, note, table
from ...report.marked_text import TEXT_STYLE, aside, span, with_visible_whitespace
from ...report.pages import render_page
from ...report.plots import plot_means
from ...report.wording import counted, listed, percent
from .findings import GROUPS_SHOWN, measures, rates_table, shortened, token_limit, what_was_read
from .scan import Scan
from .tally import SHOWN_CHARACTERS, Example, Tally
from .verdicts import ACROSS_TURNS, ANSWER, Shown

_KEY = (
    "Below, the request is grey and the first copy is dark orange. "
    "Exact copies then alternate in shade, and near-copies are all light."
)
_CONTEXT = 160
_COPY_CHARACTERS = 400
_WHAT_THE_MODEL_DOES = {
    "exact": "writes the same thing over and over",
    "counting": "writes the same thing, with a number that changes",
    "template": "keeps one frame and swaps a few words in it",
    "reworded": "says the same again in other words",
    ACROSS_TURNS: "gives the same answer, or makes the same tool call, again and again with nothing new",
}


def scan_page(scan: Scan, tally: Tally, name: str) -> str:
    rates = tally.rates()
    parts: list[Block | go.Figure] = [answer(*_in_plain_words(tally, rates.iloc[0]), *token_limit(tally))]
    parts += [heading("What was read"), note(*what_was_read(tally)), _what_counts(scan, rates.iloc[0])]
    if tally.kinds:
        parts += [heading("What the loops look like"), _kinds_table(tally), note(_KEY)]
    for kind, _ in tally.kinds.most_common():
        examples = "".join(map(_example, tally.examples[kind]))
        parts += [heading(f"{_label(kind)}: the model {_WHAT_THE_MODEL_DOES[kind]}", 3), Block(examples, "")]
    for column, groups in rates[1:].groupby("column"):
        parts += [
            heading(f"By {printable(column)}"),
            _rates_figure(groups.head(GROUPS_SHOWN), name),
            rates_table(groups),
        ]
        if len(groups) > GROUPS_SHOWN:
            parts.append(note(f"These are the {GROUPS_SHOWN} largest of {len(groups):,}; scan-rates.csv has all."))
    if tally.onsets:
        parts += [heading("Where loops start, and how much they repeat"), note(*measures(tally))]
        parts.append(_lengths_figure(tally, name))
    if tally.kinds:
        units = tally.commonest_units()
        shown = units.unit.map(with_visible_whitespace) + np.where(units.period > SHOWN_CHARACTERS, " …", "")
        parts.append(heading("What is repeated most often"))
        parts.append(table(pd.DataFrame({"Texts": units.texts, "Period": units.period, "Unit (· is a space)": shown})))
    return render_page(f"Loops in {name}", [*parts, note("scan-texts.csv, beside this page, has a row for each text.")])


def _in_plain_words(tally: Tally, whole: pd.Series) -> list[str]:
    texts = counted(whole.texts, "text")
    if not whole.looping:
        return [f"No loop was found in {texts}."]
    kind, count = tally.kinds.most_common(1)[0]
    often = "In every case" if count == whole.looping else f"In {count:,} of those"
    hidden = [f"the {part.replace('_', ' ')} ({texts:,})" for part, texts in tally.parts.items() if part != ANSWER]
    sentences = [
        f"The model gets stuck repeating itself in {whole.looping:,} of {texts}, or {percent(whole.rate)}.",
        f"{often}, it {_WHAT_THE_MODEL_DOES[kind]}.",
        *([f"Some loops lie outside the answer, in {listed(hidden)}."] if hidden else []),
    ]
    return [" ".join(sentences)]


def _what_counts(scan: Scan, whole: pd.Series) -> Block:
    return note(
        f"A loop here is {scan.min_copies} or more {'exact copies' if scan.exact_only else 'copies or near-copies'},",
        f"over at least {scan.min_bytes} bytes.",
        "" if scan.exact_only else "Two long copies are enough if the length limit cut them off.",
        f"In more texts like these, the share with a loop would likely lie between {percent(whole.low)} and",
        f"{percent(whole.high)} (an exact 95% interval). That takes the texts as independent, which turns of one",
        "conversation are not.",
    )


def _rates_figure(rates: pd.DataFrame, source: str) -> go.Figure:
    names = pd.Series([f"{shortened(row.value, 50)} (n = {row.texts:,})" for row in rates.itertuples()], rates.index)
    # Two names can be alike once shortened, and each needs its own row.
    names += names.groupby(names).cumcount().map(lambda earlier: f", no. {earlier + 1}" if earlier else "")
    title = f"Loops by {shortened(rates.column.iloc[0], 50)}"
    return plot_means(
        rates.assign(name=names), "name", title, source, value="rate", label="Share of texts with a loop", style=".1~%"
    )


def _lengths_figure(tally: Tally, source: str) -> go.Figure:
    """The steps double, since one text's loop can be a thousand times another's."""
    rows = [
        (name, 2**power, sum(count for size, count in sizes.items() if size <= 2**power) / sizes.total())
        for name, sizes in {"Onset (before the loop)": tally.onsets, "Period (the unit)": tally.periods}.items()
        for power in range(max(sizes).bit_length() + 1)
    ]
    return plot_means(
        pd.DataFrame(rows, columns=["measure", "Characters", "share"]),
        "Characters",
        "When loops start, and how long units are",
        f"{source}. The longest loop of each text: {counted(tally.onsets.total(), 'loop')}.",
        series="measure",
        value="share",
        label="Share of loops with at most so many",
        style=".0%",
        log_along=True,
    )


def _kinds_table(tally: Tally) -> Block:
    rows = [(_label(kind), _WHAT_THE_MODEL_DOES[kind], f"{count:,}") for kind, count in tally.kinds.most_common()]
    return table(pd.DataFrame(rows, columns=["Kind of the longest loop", "The model", "Texts"]))


def _label(kind: str) -> str:
    return kind.replace("_", " ").capitalize()


def _example(example: Example) -> str:
    loop, part, text, copies = example.shown
    if loop.kind == ACROSS_TURNS:
        size = f"the same {copies:,.0f} times so far"
    else:
        size = f"{copies:,.0f} copies" if loop.kind == "exact" else counted(loop.length, "character")
        size += f", from character {loop.onset:,}"
    marked = [_skipped(loop.onset - _CONTEXT), span("lead-in", text[max(0, loop.onset - _CONTEXT) : loop.onset])]
    shown = 0
    for number, copy in enumerate(_first_copies(example.shown)):
        marked.append(span("even copy" if number % 2 else "odd copy", copy[:_COPY_CHARACTERS]))
        marked.append(_skipped(len(copy) - _COPY_CHARACTERS))
        shown += len(copy)
    marked += [_skipped(loop.length - shown, " of the loop")]
    marked += [span("after the loop", text[loop.end : loop.end + _CONTEXT]), _skipped(len(text) - loop.end - _CONTEXT)]
    title = escape(f"In the {part.replace('_', ' ')}: {size}")
    return (
        f'<b>{title}</b><div style="overflow-wrap:anywhere">{escape(_where(example))}</div>{_request(example.request)}'
        f'<div data-kind="{loop.kind}" style="{TEXT_STYLE};margin:.2em 0 1.2em">{"".join(marked)}</div>'
    )


def _where(example: Example) -> str:
    origin = example.origin
    # The page may be passed on, so it does not give away where the logs lay.
    file = PurePath(origin.file)
    places = [shortened(str(PurePath(*file.parts[-2:]) if file.is_absolute() else file), 120)]
    places.append(f"line {origin.line:,}" if origin.line else f"record {origin.record:,}")
    places += [f"id {shortened(origin.id, 80)}"] * bool(origin.id)
    return ", ".join([*places, f"the model’s turn {example.turn:,}"])


def _request(request: str | None) -> str:
    """Show both ends of a long one, since the question may stand before a document or after it."""
    if not request:
        return ""
    start, end = request[:_CONTEXT], request[max(_CONTEXT, len(request) - _CONTEXT) :]
    marked = span("prompt", start) + _skipped(len(request) - 2 * _CONTEXT) + span("prompt", end)
    return f'<div style="{TEXT_STYLE};margin:.2em 0">{marked}</div>'


def _first_copies(shown: Shown) -> list[str]:
    loop, text, period = shown.loop, shown.text, len(shown.loop.unit)
    if loop.kind != "exact":  # near-copies differ in length, so all after the first are marked as one
        return [loop.unit, text[loop.first_copy_end : loop.end][:_COPY_CHARACTERS]]
    starts = range(loop.onset, loop.end, period)[: max(3, 90 // period)]
    return [text[start : min(start + period, loop.end)] for start in starts]


def _skipped(characters: int, of: str = "") -> str:
    return aside(counted(characters, "character") + of) if characters > 0 else ""
