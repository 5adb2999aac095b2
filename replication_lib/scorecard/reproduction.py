"""Whether one of the sources' figures reproduces in a run, in one line."""

from collections import defaultdict
from collections.abc import Iterator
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

_FOUND, _PARTLY, _REFUTED = "Found", "Found, where measured", "Contradicted"
_FOR, _AGAINST, _UNKNOWN = "Seen, but uncertain", "Not seen, but uncertain", "Not measured"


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
    for words, parts in _features(figure, model):
        states[_state(parts, known)].append(words)
    if set(states) == {_UNKNOWN}:
        return _line(figure, "cannot be judged", _where(figure, source, model), f"It needs {figure['needs']}.")
    order = [state for state in (_FOUND, _PARTLY, _REFUTED, _FOR, _AGAINST, _UNKNOWN) if state in states]
    reasons = [f"{state}: {'; '.join(states[state])}." for state in order]
    reasons += ["One seed gives no interval."] if source == "post" and evidence.n.max() == 1 else []
    remark = f". {figure['remarks'][model]}" if model in figure.get("remarks", {}) else ""
    return _line(figure, _result(set(order)), _where(figure, source, model) + remark, " ".join(reasons))


def claimed_heads(run: Run | StoredRun) -> list[str]:
    """Name the heads that the verdict on the paper's Figure 2 rests on, for a plot to mark."""
    figure = FIGURES["Figure 2"]
    evidence = run_evidence(run if isinstance(run, StoredRun) else run.stored, figure["tables"], views=1)
    asked = [part.quantity for claim in figure["claims"] for part in CLAIMS[claim].parts(FIXED)]
    return list(evidence.detail[evidence.quantity.isin(asked) & evidence.quantity.str.endswith("contrast")].unique())


def _features(figure: dict[str, Any], model: str) -> Iterator[tuple[str, list[Part]]]:
    """Yield each thing that a figure shows, with those of its claim's parts that one model can test."""
    for name, words in figure["claims"].items():
        claim = CLAIMS[name]
        parts = claim.parts(figure.get("rule", FIXED))
        if isinstance(words, dict):
            yield from ((side, [parts[number - 1] for number in numbers]) for side, numbers in words.items())
        else:
            yield words, [p for p in parts if not p.minus and (claim.extends or (p.model or claim.model) == model)]


def _state(parts: list[Part], known: dict[str, Any]) -> str:
    measured = [(part, known[part.quantity]) for part in parts if part.quantity in known]
    verdict = combined([part.verdict(row.low, row.high) for part, row in measured])
    if verdict == CONTRADICTED:
        return _REFUTED
    if verdict == SUPPORTED:
        return _FOUND if len(measured) == len(parts) else _PARTLY
    if not measured or any(pd.isna(row.value) for _, row in measured):
        return _UNKNOWN
    return _FOR if all(part.verdict(row.value, row.value) == SUPPORTED for part, row in measured) else _AGAINST


def _result(states: set[str]) -> str:
    if states == {_FOUND}:
        return "reproduces"
    if states & {_FOUND, _PARTLY} and states & {_REFUTED, _AGAINST}:
        return "partly reproduces"
    if _REFUTED in states:
        return "does not reproduce"
    if {_FOR, _AGAINST} <= states:
        return "is unsettled, and points both ways,"
    if _AGAINST in states:
        return "is unsettled, and points the other way,"
    if _FOR in states:
        return "is unsettled, but points the same way,"
    return "reproduces, as far as it was measured,"


def _where(figure: dict[str, Any], source: str, model: str) -> str:
    """A subject's brackets, if any, list its departures from the source's method."""
    name, departures, _ = model.partition(" (")
    theirs = figure.get("models", [SOURCES[source]["model"]])
    asides = [f"the original is of {listed(theirs)}"] * (name not in theirs) + ["settings changed"] * bool(departures)
    return f" in {'our ' if source == 'post' else ''}{name}" + (f" ({'; '.join(asides)})" if asides else "")


def _line(figure: dict[str, Any], result: str, where: str, reasons: str) -> Block:
    opening, rest = f"{figure['title']} {result}", f"{where}. {reasons}"
    cell = result.removeprefix("is ").capitalize() + where
    role = {"figure": figure["title"], "shows": figure["shows"], "result": cell}
    return Block(f"<p><b>{escape(opening)}</b>{escape(rest)}</p>", opening + rest, roles={"reproduction": role})
