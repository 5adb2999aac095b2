"""The paper's claims on how confidence grows with each copy."""

from collections.abc import Iterator

import pandas as pd

from ...heads.readings import COMPARED
from ...loops.pairs import fixed_cohort
from ...runs.stored import StoredRun
from ...stats import bootstrap_mean
from ..claims import (
    BY_SCRIPTS,
    MAIN,
    PAPER,
    SCRIPTS,
    SMALL,
    Claim,
    Part,
    above,
    below,
    between,
    each_condition,
    measured_as,
)
from ..evidence import Evidence, Measured, filled, paired_steps, setting
from .measures import MEASURES

SOURCE = PAPER
_PAGE = "02_confidence"
_EARLY_LEAD = [
    Part("Natural less ICL probability, over cycles 0 and 1", "early gap", above(0)),
    Part("the same at cycle 7", "late gap", between(-0.05, 0.05)),
]

CLAIMS = [
    Claim(
        "P4",
        "Each copy makes the next one likelier, more sharply in larger models.",
        "Figures 1, 5 and 6",
        MAIN,
        _PAGE,
        ["Confidence in the next copy: the fixed cohort"],
        [
            *each_condition("change in probability, cycle 0 to 4", "probability change to 4", above(0)),
            *each_condition("change in entropy, cycle 0 to 4", "entropy change to 4", below(0)),
            *each_condition(
                f"change in probability, cycle 0 to 2, less {SMALL}’s",
                "probability change to 2",
                above(0),
                less=(1, SMALL),
            ),
        ],
    ),
    Claim(
        "P5",
        "The model is at first surer of a loop that arose naturally than of a prompted one, and the gap then closes.",
        "Figure 1",
        MAIN,
        _PAGE,
        ["Natural minus ICL, within pairs"],
        _EARLY_LEAD,
        {BY_SCRIPTS: measured_as(SCRIPTS, _EARLY_LEAD)},
    ),
]


def evidence(run: StoredRun, alignment: str) -> Iterator[Evidence]:
    if (confidence := filled(run, "confidence")) is not None:
        yield len(confidence), confidence_evidence(confidence, alignment, setting(run, "cycles"), setting(run, "seed"))


def confidence_evidence(confidence: pd.DataFrame, alignment: str, cycles: int, seed: int) -> Iterator[Measured]:
    units = confidence.groupby("pair").unit.first()

    def mean(quantity: str, by_pair: pd.Series) -> Measured:
        known = by_pair.dropna()
        return Measured(quantity, len(known), *bootstrap_mean(known, units[known.index], seed))

    cohort = paired_steps(fixed_cohort(confidence, cycles), alignment)
    for condition in COMPARED:
        for measure in MEASURES:
            curve = _by_step(cohort, condition, measure)
            for step in (2, 4):
                yield mean(f"{condition} {measure} change to {step}", curve[step] - curve[0])
    paired = paired_steps(confidence, alignment)
    gaps = _by_step(paired, "natural", "probability") - _by_step(paired, "icl", "probability")
    yield mean("early gap", (gaps[0] + gaps[1]) / 2)
    yield mean("late gap", gaps[7])


def _by_step(rows: pd.DataFrame, condition: str, measure: str) -> pd.DataFrame:
    own = rows[rows.condition == condition]
    return own.pivot(index="pair", columns="step", values=measure).reindex(columns=range(8))
