"""Read claims.toml, which says what its keys mean."""

import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any

import pandas as pd

SUPPORTED, CONTRADICTED, INCONCLUSIVE, NOT_TESTED = "supported", "contradicted", "inconclusive", "not tested"
FIXED, EXTENSION = "fixed", "extension"
CONDITIONS = {"natural": "Natural", "icl": "ICL"}


@dataclass(frozen=True)
class Part:
    text: str
    quantity: str
    must: str
    model: str | None = None
    minus: tuple[float, str] | None = None
    unless: str = ""
    share: bool = False
    doubt: str = ""

    def verdict(self, low: float, high: float) -> str:
        """Judge an interval.

        >>> [Part("", "", "above 0").verdict(*ends) for ends in [(0.1, 0.2), (0, 0.2), (-1, 0)]]
        ['supported', 'inconclusive', 'contradicted']
        """
        if pd.isna(low) or pd.isna(high):
            return INCONCLUSIVE
        if low in _region(self.must) and high in _region(self.must):
            return SUPPORTED
        possible = _region(self.unless or self.must).overlaps(pd.Interval(low, high, "both"))
        return INCONCLUSIVE if possible else CONTRADICTED


@dataclass(frozen=True)
class Claim:
    id: str
    source: str
    text: str
    reported: str
    page: str
    model: str
    rules: dict[str, list[Part]]
    extends: bool = True  # whether it also means something for other models

    def parts(self, rule: str) -> list[Part]:
        """An extension is the fixed rule on another model, without the parts that compare two models."""
        return [part for part in self.rules[FIXED] if not part.minus] if rule == EXTENSION else self.rules[rule]


def _region(words: str) -> pd.Interval:
    match words.replace("−", "-").split():
        case ["above", bound]:
            return pd.Interval(float(bound), inf, "right")
        case ["at", "least", bound]:
            return pd.Interval(float(bound), inf, "both")
        case ["below", bound]:
            return pd.Interval(-inf, float(bound), "left")
        case [low, "to", high]:
            return pd.Interval(float(low), float(high), "both")
    raise ValueError(f'"{words}" is no region. Write "above 0", "at least 0", "below 0" or "0 to 1".')


def _parts(text: str, quantity: str, each: Sequence[str] = (), **more: Any) -> Iterator[Part]:
    if not each:
        yield Part(text, quantity, **more)
    for name in each:
        yield Part(f"{CONDITIONS.get(name, name)}: {text}", quantity.format(name), **more)


def _claim(name: str, source: str, rules: dict[str, list[dict[str, Any]]], **more: Any) -> Claim:
    parts = {rule: [part for entry in entries for part in _parts(**entry)] for rule, entries in rules.items()}
    return Claim(name, source, rules=parts, **{"model": SOURCES[source]["model"]} | more)


_DATA = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
SOURCES: dict[str, dict[str, Any]] = _DATA["sources"]
FIGURES: dict[str, dict[str, Any]] = _DATA["figures"]
CLAIMS = {name: _claim(name, source, **entry) for source in SOURCES for name, entry in _DATA[source].items()}
