"""One verdict for each claim, what qualifies it, and its parts in words."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ..report.wording import listed
from .claims import CLAIMS, CONTRADICTED, EXTENSION, FIXED, NOT_TESTED, SOURCES, Claim, Part
from .verdicts import verdicts


def standings(parts: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each claim. Its verdict is that of its fixed rule or, failing that, of its first extension."""
    judged, rows = verdicts(parts), {}
    for claim in CLAIMS.values():
        own = judged[judged.claim == claim.id]
        deciding = own[own.rule.isin([FIXED, EXTENSION]) & (own.view == own.view.iloc[0])]
        chosen = min(deciding.itertuples(), key=lambda row: (row.verdict == NOT_TESTED, not row.tested))
        tested = parts.query(
            "claim == @claim.id and rule == @chosen.rule and subject == @chosen.subject and view == @chosen.view "
            "and run != ''"
        )
        failed = set(tested.part[tested.verdict == CONTRADICTED])
        remarks = [part.doubt for part in claim.parts(FIXED) if part.doubt and part.text in failed]
        remarks += [*_gaps(claim, chosen), *_dissent(claim, chosen, own)]
        rows[claim.id] = claim.source, chosen.verdict, chosen.rule, list(tested.model.unique()), " ".join(remarks)
    return pd.DataFrame.from_dict(rows, "index", columns=["source", "verdict", "rule", "models", "remarks"])


def part_tables(parts: pd.DataFrame, claim: Claim) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield a title and a table for each of the claim's rules that had data."""
    for (rule, subject), rows in parts[parts.claim == claim.id].groupby(["rule", "subject"], sort=False):
        if (rows.verdict == NOT_TESTED).all():
            continue
        declared, views = claim.parts(rule), dict(list(rows.groupby("view", sort=False)))
        first = next(iter(views.values()))
        table = {"Quantity": list(first.part), "Model": list(first.model), "Must be": list(first.region)}
        for view, group in views.items():
            table[SOURCES[claim.source]["views"][view]] = list(map(_result, group.itertuples(), declared))
        title = {FIXED: "The rule", EXTENSION: "The rule, extended"}.get(rule, f"A second rule ({rule})")
        if len(set(table["Model"])) == 1:
            title += f" {'to' if rule == EXTENSION else 'on'} {subject}"
            del table["Model"]
        yield title, pd.DataFrame(table)


def _gaps(claim: Claim, chosen: Any) -> Iterator[str]:
    if chosen.parts < len(claim.parts(FIXED)):
        yield "Its comparison of two models is left out."
    if 0 < chosen.tested < chosen.parts:
        yield f"With data for {chosen.tested} of its {chosen.parts} parts, it is {chosen.so_far} so far."


def _dissent(claim: Claim, chosen: Any, judged: pd.DataFrame) -> Iterator[str]:
    """Say where another rule, model or view comes out otherwise."""
    fixed, rows = judged.iloc[0], judged[(judged.view == chosen.view) & (judged.tested > 0)]
    for row in rows[~rows.rule.isin([FIXED, EXTENSION])].itertuples():
        # A rule with less data may lack the very part that decided the fixed one; only a contradiction stands anyway.
        undecided = row.parts - row.tested > fixed.parts - fixed.tested and row.so_far != CONTRADICTED
        if row.so_far != fixed.so_far and not undecided:
            yield f"By a second rule ({row.rule}): {row.so_far}{' so far' if row.tested < row.parts else ''}."
    extensions = rows[(rows.rule == EXTENSION) & (rows.subject != chosen.subject) & (rows.verdict != NOT_TESTED)]
    for verdict, group in extensions.groupby("verdict", sort=False):
        in_part = ", in part" if group.parts.iloc[0] < len(claim.parts(FIXED)) else ""
        yield f"Extended to {listed(group.subject)}{in_part}: {verdict}."
    for row in judged[(judged.rule == chosen.rule) & (judged.subject == chosen.subject)].itertuples():
        if row.verdict != chosen.verdict and row.tested == chosen.tested:
            yield f"{SOURCES[claim.source]['views'][row.view]}: {row.verdict}."


def _result(row: Any, part: Part) -> str:
    if row.verdict == NOT_TESTED:
        return NOT_TESTED
    ends = pd.Series([row.low, row.high])
    ends = ends.clip(0, 1) if part.share else ends
    interval = "no interval" if ends.hasnans else " to ".join(map(_number, ends))
    return f"{row.verdict}: {_number(row.value)} ({interval}), n = {row.n}" + (f"; {row.detail}" if row.detail else "")


def _number(value: float) -> str:
    """Write a value of any size.

    >>> _number(-0.04567), _number(1250), _number(float("inf"))
    ('−0.0457', '1,250', '∞')
    """
    if pd.isna(value):
        return "undefined"
    return format(value + 0.0, ",.0f" if abs(value) >= 100 else ".3g").replace("-", "−").replace("inf", "∞")
