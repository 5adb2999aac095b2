"""Apply the rules to the evidence of one or more runs."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Any

import pandas as pd

from ..report.wording import corpus_name, model_name
from ..runs.settings import resolve_settings
from ..runs.stored import StoredRun
from ..stats import Estimate, difference
from .claims import CLAIMS, CONTRADICTED, EXTENSION, INCONCLUSIVE, NOT_TESTED, SOURCES, SUPPORTED, Part
from .evidence import run_evidence

Description = dict[str, Any]
_PAPER_MODELS = ("pythia-70m", "pythia-1.4b", "pythia-6.9b")
_RULE = ["claim", "rule", "subject", "view"]
_PART = ["part", "model", "region", "verdict", "value", "low", "high", "n", "detail", "run"]


def judge(runs: Sequence[StoredRun], *, store: bool = False) -> pd.DataFrame:
    """Return `judged_parts` over the runs. `store` keeps it in a lone run, with its evidence."""
    evidence = {run.label: run_evidence(run) for run in runs}
    parts = judged_parts(evidence, {run.label: run.description for run in runs})
    if store and len(runs) == 1:
        runs[0].save("scorecard_evidence", evidence[runs[0].label])
        runs[0].save("scorecard", parts)
    return parts


def judged_parts(evidence: Mapping[str, pd.DataFrame], runs: Mapping[str, Description]) -> pd.DataFrame:
    """Return a row for each part of each `rule`, in each `view`, from the evidence of each labelled run.

    Where several runs measure a quantity in one model, that with the most observations counts, and then the first.
    """
    pooled = pd.concat(
        table.assign(run=label, model=table.study.map({name: subject(name, runs[label], runs) for name in SOURCES}))
        for label, table in evidence.items()
    )
    known = defaultdict(list)
    for row in pooled.sort_values("observations", ascending=False, kind="stable").itertuples():
        known[row.model, row.view, row.quantity].append(row)
    rows = []
    for claim in CLAIMS.values():
        others = pooled.model[(pooled.study == claim.source) & (pooled.model != claim.model)].unique()
        rules = [(rule, claim.model) for rule in claim.rules] + [(EXTENSION, name) for name in others if claim.extends]
        for (rule, model), view in product(rules, SOURCES[claim.source]["views"]):
            rows += [(claim.id, rule, model, view, *_judged(part, model, view, known)) for part in claim.parts(rule)]
    return pd.DataFrame(rows, columns=[*_RULE, *_PART]).astype({"value": float, "low": float, "high": float})


def verdicts(parts: pd.DataFrame) -> pd.DataFrame:
    """Return each rule's `verdict`, and what the `tested` ones among its `parts` come to `so_far`."""
    rows = []
    for rule, found in parts.groupby(_RULE, sort=False).verdict.agg(list).items():
        tested = [verdict for verdict in found if verdict != NOT_TESTED]
        rows.append((*rule, combined(found), len(found), len(tested), combined(tested)))
    return pd.DataFrame(rows, columns=[*_RULE, "verdict", "parts", "tested", "so_far"])


def combined(found: Collection[str]) -> str:
    """One contradicted part settles a rule, whatever the parts that were not tested would show."""
    return next((word for word in (CONTRADICTED, NOT_TESTED, INCONCLUSIVE, SUPPORTED) if word in found), NOT_TESTED)


def subject(source: str, run: Description, runs: Mapping[str, Description]) -> str:
    """Name what a run's evidence is about: a model, with whatever departs from the source's method in brackets.

    The corpus of the first of the `runs` is the one that decides.
    """
    usual, corpus = resolve_settings({"profile": "deep"}).model_dump(), run["corpus"]
    settings = usual | run["settings"]
    spare = corpus["documents"] - corpus["blank_prompts"] - corpus["duplicate_prompts"] - corpus["prompts"]
    settings["lens_prompts"] = min(settings["lens_prompts"], spare)
    departures = [f"{name} {settings[name]}" for name in SOURCES[source]["method"] if settings[name] != usual[name]]
    departures += [f"{name} {settings[name]}" for name in SOURCES[source]["at_least"] if settings[name] < usual[name]]
    if corpus["fingerprint"] != next(iter(runs.values()))["corpus"]["fingerprint"]:
        departures.append(f"on {corpus_name(settings)}, {corpus['fingerprint'][:6]}")
    if not (name := SOURCES[source]["model"] if source == "post" else _paper_model(settings)):
        name = model_name(settings)
        namesakes = {other["model"]["revision"] for other in runs.values() if model_name(other["settings"]) == name}
        if len(namesakes) > 1 or name in _PAPER_MODELS:
            departures.append(f"commit {run['model']['revision'][:8]}")
    return f"{name} ({', '.join(departures)})" if departures else name


def _paper_model(settings: dict[str, Any]) -> str:
    owner, _, name = settings["model"].lower().partition("/")
    released = owner == "eleutherai" and settings["revision"] in (None, "main") and not settings["chat"]
    return name if released and name in _PAPER_MODELS else ""


def _judged(part: Part, model: str, view: str, known: dict[tuple[str, str, str], list[Any]]) -> tuple[Any, ...]:
    models = [part.model or model, *(part.minus or [])[1:]]
    described = part.text, models[0], part.must + (f"; contradicted unless {part.unless}" if part.unless else "")
    # Two models are compared only on the same grid, which the detail names.
    choices = product(*(known[name, view, part.quantity] for name in models))
    rows = next((rows for rows in choices if rows[0].detail == rows[-1].detail), None)
    if rows is None:
        return *described, NOT_TESTED, None, None, None, "", "", ""
    estimate, *other = (Estimate(row.value, row.low, row.high) for row in rows)
    if part.minus:
        estimate = difference(estimate, Estimate(*(part.minus[0] * number for number in other[0])))
    sizes = " and ".join(f"{row.n:,}" for row in rows)
    # A share of resamples, the one kind of part with a wider region, has no interval, and is judged as a point.
    ends = [estimate.value] * 2 if part.unless else [estimate.low, estimate.high]
    return *described, part.verdict(*ends), *estimate, sizes, rows[0].detail, rows[0].run
