"""Whether one of the sources' figures reproduces in a run, in one line."""

from collections import defaultdict
from html import escape
from typing import Any

import pandas as pd

from ..errors import unknown_name
from ..report.display import Block
from ..report.wording import listed
from ..runs.run import Run
from ..runs.stored import StoredRun
from .claims import CLAIMS, CONTRADICTED, FIGURES, FIXED, SOURCES, SUPPORTED, Part
from .evidence import run_evidence
from .toys import NOT_LEARNT
from .verdicts import combined, subject

_FOUND, _PARTLY, _NOT_FOUND = "Found", "Found, where measured", "Not found"
_FOR, _AGAINST, _UNKNOWN = "Too few data, but they point to", "Too few data, but they point against", "Cannot be judged"


def reproduction(run: Run | StoredRun, name: str) -> Block:
    """Say whether a figure of the paper or the post reproduces in this run, by the claims that it stands for."""
    if name not in FIGURES:
        raise unknown_name("figure", name, FIGURES)
    figure, stored = FIGURES[name], run if isinstance(run, StoredRun) else run.stored
    if set(figure["tables"]) & set(stored.edited):
        return _line(figure, "is not judged", "", "An edited notebook made these results.")
    source = CLAIMS[next(iter(figure["claims"]))].source
    model = subject(source, stored.description, {"": stored.description})
    evidence = run_evidence(stored, figure["tables"], views=1)
    known = {row.quantity: row for row in evidence.itertuples() if row.detail != NOT_LEARNT}
    states = defaultdict(list)
    for claim, words in figure["claims"].items():
        parts = [part for part in CLAIMS[claim].parts(figure.get("rule", FIXED)) if not part.minus]
        if not CLAIMS[claim].extends:
            parts = [part for part in parts if (part.model or CLAIMS[claim].model) == model]
        states[_state(parts, known)].append(words)
    order = [state for state in (_FOUND, _PARTLY, _NOT_FOUND, _FOR, _AGAINST, _UNKNOWN) if state in states]
    reasons = " ".join(f"{state}: {'; '.join(states[state])}." for state in order)
    if order == [_UNKNOWN]:
        unlearnt = len(known) < len(evidence)
        reasons = "Even the original text taught no copying." if unlearnt else "This run measured too little."
    return _line(figure, _result(set(order)), _where(figure, source, model), reasons)


def claimed_heads(run: Run | StoredRun) -> list[str]:
    """Name the heads that the verdict on the paper's Figure 2 rests on, for a plot to mark."""
    figure = FIGURES["Figure 2"]
    evidence = run_evidence(run if isinstance(run, StoredRun) else run.stored, figure["tables"], views=1)
    asked = [part.quantity for claim in figure["claims"] for part in CLAIMS[claim].parts(FIXED)]
    return list(evidence.detail[evidence.quantity.isin(asked) & evidence.quantity.str.endswith("contrast")].unique())


def _state(parts: list[Part], known: dict[str, Any]) -> str:
    measured = [(part, known[part.quantity]) for part in parts if part.quantity in known]
    verdict = combined([part.verdict(row.low, row.high) for part, row in measured])
    if verdict == CONTRADICTED:
        return _NOT_FOUND
    if verdict == SUPPORTED:
        return _FOUND if len(measured) == len(parts) else _PARTLY
    if not measured or any(pd.isna(row.value) for _, row in measured):
        return _UNKNOWN
    return _FOR if all(part.verdict(row.value, row.value) == SUPPORTED for part, row in measured) else _AGAINST


def _result(states: set[str]) -> str:
    found = states & {_FOUND, _PARTLY}
    if states == {_FOUND}:
        return "reproduces"
    if found and states & {_NOT_FOUND, _AGAINST}:
        return "reproduces in part"
    if _NOT_FOUND in states:
        return "does not reproduce"
    if {_FOR, _AGAINST} <= states:
        return "is unsettled, and points both ways"
    if _AGAINST in states:
        return "is unsettled, and points the other way"
    if _FOR in states:
        return "is unsettled, but points the same way"
    return "reproduces as far as it can be judged" if found else "cannot be judged"


def _where(figure: dict[str, Any], source: str, model: str) -> str:
    """A subject's brackets, if any, list its departures from the source's method."""
    name, departures, _ = model.partition(" (")
    theirs = figure.get("models", [SOURCES[source]["model"]])
    where = f" in {'our ' if source == 'post' else ''}{name}{', with changed settings' if departures else ''}"
    return where if name in theirs else f"{where} (the {source} used {listed(theirs)})"


def _line(figure: dict[str, Any], result: str, where: str, reasons: str) -> Block:
    opening, rest = f"{figure['title']} {result}", f"{where}. {reasons}"
    cell = result.removeprefix("is ").capitalize() + where
    role = {"figure": figure["title"], "shows": figure["shows"], "result": cell}
    return Block(f"<p><b>{escape(opening)}</b>{escape(rest)}</p>", opening + rest, roles={"reproduction": role})
