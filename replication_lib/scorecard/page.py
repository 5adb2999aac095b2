"""The scorecard, as a notebook or a page shows it."""

import os
from collections.abc import Sequence
from html import escape
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from ..report.display import Block, about, answer, details, findings, heading
from ..report.wording import caveats, listed, source
from ..runs.stored import StoredRun
from .claims import CLAIMS, CONTRADICTED, EXTENSION, INCONCLUSIVE, NOT_TESTED, SUPPORTED, Claim
from .summary import part_tables, standings

_COLOURS = {SUPPORTED: "#2f7d5b33", CONTRADICTED: "#c23b2233", INCONCLUSIVE: "#d9a40033", NOT_TESTED: "transparent"}
_CELL = "text-align:left;padding:.3em .6em"


def tally(parts: pd.DataFrame) -> Block:
    """Count the verdicts of `verdict_table`, as a page's answer."""
    table, sentences = standings(parts), []
    for name, rows in table.groupby("source", sort=False):
        if (rows.verdict != NOT_TESTED).any():
            counts = listed(f"{count} {word}" for word in _COLOURS if (count := (rows.verdict == word).sum()))
            models = listed(rows.models.explode().dropna().unique())
            sentences.append(f"The {name}’s {len(rows)} claims, tried on {models}: {counts}.")
    if sentences and (table.rule == EXTENSION).any():
        sentences.append(
            "A claim that is tried on another model or method than its own is an extension: its verdict describes this "
            "run, and says nothing for or against its source."
        )
    return answer(*sentences or ["There are too few results here to judge any claim."])


def about_runs(runs: Sequence[StoredRun]) -> Block:
    warnings = dict.fromkeys(text for run in runs for text in caveats(run.description))
    return about("; ".join(source(run.description) for run in runs), *warnings)


def left_out(runs: Sequence[StoredRun]) -> Block:
    """Name the tables that are not judged, though their runs made them."""
    sentences = []
    for run in runs:
        if damaged := run.damaged:
            sentences.append(
                f"Left out of {run.label}, as cut short, changed or removed since the run: {listed(damaged)}. "
                "Run into that folder again to mend it."
            )
        if run.edited:
            sentences.append(f"Left out of {run.label}, as made by an edited notebook: {listed(run.edited)}.")
    return findings(*sentences)


def verdict_table(parts: pd.DataFrame) -> pd.DataFrame:
    """Return each claim's row as a reader sees it, indexed by its source and its id."""
    table = standings(parts)
    models = [listed(models) if models else "" for models in table.models]
    return pd.DataFrame(
        {
            "Claim": [CLAIMS[name].text for name in table.index],
            "Verdict": table.verdict,
            "Tried on": models + table.rule.map({EXTENSION: ", an extension"}).fillna(""),
            "Bear in mind": table.remarks,
        }
    ).set_index([table.source, table.index])


def verdicts_shown(parts: pd.DataFrame) -> Block:
    blocks = []
    for name, rows in verdict_table(parts).groupby(level=0, sort=False):
        if rows["Tried on"].any():
            blocks += [heading(f"What the {name} claims"), _table(rows.loc[:, (rows != "").any()])]
    return _joined(blocks)


def parts_shown(parts: pd.DataFrame, runs: Sequence[StoredRun], page_folder: Path | None = None) -> Block:
    """Fold away every part of each claim that had data. Links lead from `page_folder`, or the first run's report."""
    blocks = []
    for claim in CLAIMS.values():
        if used := [run for run in runs if run.label in set(parts.run[parts.claim == claim.id])]:
            links = listed(_link(claim, run, page_folder or runs[0].folder.path / "report", len(runs)) for run in used)
            shown = [Block(f"<p>In the {claim.source}: {escape(claim.reported)}. Ours is in {links}.</p>", claim.text)]
            for title, table in part_tables(parts, claim):
                shown += [heading(title, 4), _table(table)]
            blocks.append(details(f"{claim.text} ({claim.id})", _joined(shown)))
    return _joined(blocks)


def _link(claim: Claim, run: StoredRun, page_folder: Path, runs: int) -> str:
    """A folder that was filled from Jupyter alone has no pages."""
    page = run.folder.path / "report" / f"{claim.page}.html"
    text = escape(claim.page + (f" of {run.folder.path.name}" if runs > 1 else ""))
    address = quote(Path(os.path.relpath(page, page_folder)).as_posix())
    return f'<a href="{address}">{text}</a>' if f"notebooks/{claim.page}.ipynb" in run.folder.outputs() else text


def _joined(blocks: Sequence[Block]) -> Block:
    return Block("".join(block.html for block in blocks), "\n".join(block.text for block in blocks))


def _table(table: pd.DataFrame) -> Block:
    def cell(text: str) -> str:
        colour = next((colour for word, colour in _COLOURS.items() if text.startswith(word)), "transparent")
        return f'<td style="background:{colour};{_CELL}">{escape(text)}</td>'

    head = "".join(f'<th style="{_CELL}">{escape(name)}</th>' for name in table.columns)
    rows = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in table.itertuples(index=False))
    return Block(
        f'<table style="width:100%;min-width:40em"><tr>{head}</tr>{rows}</table>', table.to_string(index=False)
    )
