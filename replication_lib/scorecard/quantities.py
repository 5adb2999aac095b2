"""The estimates that rules are applied to. They hold no text of the corpus, so they can be published."""

from typing import NamedTuple

import pandas as pd

from ..stats import bootstrap_mean, t_interval
from .claims import CONDITIONS


class Measured(NamedTuple):
    quantity: str
    n: int
    value: float
    low: float
    high: float
    detail: str = ""


def over_units(quantity: str, values: pd.Series, seed: int, detail: str = "") -> Measured:
    """The first level of the index names each value's unit."""
    known = values.dropna()
    units = pd.Series(known.index.get_level_values(0))
    return Measured(quantity, len(known), *bootstrap_mean(known, units, seed), detail)


def over_seeds(quantity: str, values: pd.Series, detail: str = "") -> Measured:
    return Measured(quantity, len(values), *t_interval(values.astype(float)), detail)


def paired_steps(table: pd.DataFrame, view: str) -> pd.DataFrame:
    """Add the `step` that a rule calls a cycle, and keep the steps at which a pair has both conditions.

    ICL has a copy at its cycle 0, so at equal copies it is Natural that moves: it is read one cycle later.
    """
    rows = table[table.condition.isin(list(CONDITIONS))]
    rows = rows.assign(step=rows[view] - (view == "copies_in_context"))
    return rows[rows.groupby(["pair", "step"]).condition.transform("nunique") == len(CONDITIONS)]
