"""What a claim is: quantities, and a region for each.

A study's `claims.py` gives its `SOURCE`, its `CLAIMS` and their `evidence(run, view)`, and the scorecard finds it.
docs/claims.md says when each rule was fixed. A new one goes `beside` it.
"""

from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import pandas as pd

SUPPORTED, CONTRADICTED, INCONCLUSIVE, NOT_TESTED = "supported", "contradicted", "inconclusive", "not tested"
PAPER, POST = "paper", "post"
SMALL, MAIN, LARGE, TOY = "pythia-70m", "pythia-1.4b", "pythia-6.9b", "toy models"
CONDITIONS = {"natural": "Natural", "icl": "ICL"}
SCRIPTS, BY_SCRIPTS = "scripts", "as the authors’ scripts compute it"


def above(bound: float) -> pd.Interval:
    return pd.Interval(bound, inf, "right")


def at_least(bound: float) -> pd.Interval:
    return pd.Interval(bound, inf, "both")


def below(bound: float) -> pd.Interval:
    return pd.Interval(-inf, bound, "left")


def between(low: float, high: float) -> pd.Interval:
    return pd.Interval(low, high, "both")


@dataclass(frozen=True)
class Part:
    text: str  # names it in stored tables, so it never changes
    quantity: str
    region: pd.Interval
    model: str | None = None  # or else the claim's
    less: tuple[float, str] | None = None  # subtract this multiple of the same quantity in this other model
    tolerated: pd.Interval | None = None  # a wider region, in which the part is not yet contradicted
    share: bool = False  # it can only lie from 0 to 1
    shown: str = ""  # what a reader sees in place of `text`
    doubt: str = ""  # stands beside the verdict if this part is contradicted

    def verdict(self, low: float, high: float) -> str:
        """Judge an interval.

        >>> [Part("", "", above(0)).verdict(*ends) for ends in [(0.1, 0.2), (0, 0.2), (-1, 0)]]
        ['supported', 'inconclusive', 'contradicted']
        """
        if pd.isna(low) or pd.isna(high):
            return INCONCLUSIVE
        if low in self.region and high in self.region:
            return SUPPORTED
        return INCONCLUSIVE if (self.tolerated or self.region).overlaps(between(low, high)) else CONTRADICTED


@dataclass(frozen=True)
class Claim:
    id: str
    text: str
    figure: str  # what the source reports
    model: str
    page: str  # the notebook that measures it
    plots: list[str]  # the titles of that notebook's figures which bear on it
    parts: list[Part]
    beside: dict[str, list[Part]] = field(default_factory=dict)  # other rules, which never change the verdict
    extends: bool = True  # whether its parts about one model also mean something for other models

    @property
    def study(self) -> str:
        return PAPER if self.id.startswith("P") else POST


def measured_as(kind: str, parts: list[Part]) -> list[Part]:
    """Return the same parts, about another way to measure their quantities."""
    return [replace(part, quantity=f"{kind} {part.quantity}") for part in parts]


def each_condition(text: str, quantity: str, region: pd.Interval, **more: Any) -> list[Part]:
    return [Part(f"{label}: {text}", f"{name} {quantity}", region, **more) for name, label in CONDITIONS.items()]
