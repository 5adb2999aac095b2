"""Evidence for the claims on heads. Heads are chosen on one half of the units, and measured on the other."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from ..heads.names import PAPER_HEADS
from ..stats import LEAST_UNITS, percentile_interval, resampled_means
from .claims import CONDITIONS
from .quantities import Measured, over_units, paired_steps

_ACTIVE = 0.05  # the contrast above which a head counts as serving a condition
_TOP_SHARE = 0.05
_FIRST, _LAST = 2, 7  # the cycles over which the paper's heads stand out
LEADERS = "leaders shared on the same units"


def head_evidence(contrast: pd.DataFrame, view: str, seed: int) -> Iterator[Measured]:
    heads, held_out = list(contrast["head"].unique()), contrast.unit.drop_duplicates().iloc[1::2]
    places = ["unit", "pair", "condition", "cycle", "copies_in_context"]
    rows = paired_steps(contrast.pivot(index=places, columns="head", values="contrast").reset_index(), view)
    choosing, testing = rows[~rows.unit.isin(held_out)], rows[rows.unit.isin(held_out)]
    # A mean over fewer cycles than the rules name would be another quantity.
    if not all(half.step.max() >= _LAST for half in (choosing, testing)):
        return

    def by_pair(half: pd.DataFrame, condition: str, first: int = _FIRST, last: int = _LAST) -> pd.DataFrame:
        return half[(half.condition == condition) & half.step.between(first, last)].groupby(places[:2])[heads].mean()

    chosen = {name: by_pair(choosing, name).mean() for name in CONDITIONS}
    tested = {name: by_pair(testing, name) for name in CONDITIONS}
    rises = {name: by_pair(testing, name, 1, 1) - by_pair(testing, name, 0, 0) for name in CONDITIONS}
    for role, head in _roles(**chosen).items():
        for name in CONDITIONS:
            yield over_units(f"{role} {name} contrast", tested[name][head], seed, head)
        yield over_units(f"{role} rise gap", rises["natural"][head] - rises["icl"][head], seed, head)

    natural, icl = (_top_share(chosen[name], tested[name], seed) for name in CONDITIONS)
    yield _statistic("concentration gap", natural - icl, tested["icl"], f"Natural {natural[0]:.2f}, ICL {icl[0]:.2f}")

    for name in CONDITIONS:
        head = by_pair(choosing, name, _LAST, _LAST).mean().idxmin()
        yield over_units(f"{name} lowest contrast", by_pair(testing, name, _LAST, _LAST)[head], seed, head)
    late, early = by_pair(testing, "icl", _LAST, _LAST).align(by_pair(testing, "icl", 1, 1), join="inner", axis=0)
    if len(late):
        first, last = ((_resampled(at_step, seed) < -_ACTIVE).sum(1) for at_step in (early, late))
        yield _statistic("opposing heads gained", last - first, late, f"from {first[0]} to {last[0]}")

    # On two halves, noise that moves the leaders would fail this even if the conditions were identical.
    yield _shared_leaders(by_pair(rows, "natural"), by_pair(rows, "icl"), seed)


def _roles(natural: pd.Series, icl: pd.Series) -> dict[str, str]:
    """Each role goes to the head that meets both of its conditions by the widest margin."""
    return {
        "shared": np.minimum(natural, icl).idxmax(),
        "natural-only": np.minimum(natural - _ACTIVE, _ACTIVE - icl).idxmax(),
        "icl-only": np.minimum(icl - _ACTIVE, _ACTIVE - natural).idxmax(),
    } | {head: head for head in PAPER_HEADS if head in natural}


def _top_share(chosen: pd.Series, tested: pd.DataFrame, seed: int) -> np.ndarray:
    top = tested.columns.isin(chosen.nlargest(max(1, round(_TOP_SHARE * len(chosen)))).index)
    positive = _resampled(tested, seed).clip(min=0)
    with np.errstate(invalid="ignore"):  # with no positive contrast there is no share
        return positive[:, top].sum(1) / positive.sum(1)


def _shared_leaders(natural: pd.DataFrame, icl: pd.DataFrame, seed: int) -> Measured:
    """A share of resamples has no interval of its own, so it is judged as a point."""
    best = stats.rankdata(-_resampled(icl, seed)[1:], "ordinal", axis=1) <= 2
    near_best = stats.rankdata(-_resampled(natural, seed)[1:], "max", axis=1) <= 4
    share = (near_best | ~best).all(1).mean()
    enough = len(natural.index.unique("unit")) >= LEAST_UNITS
    return Measured(LEADERS, len(natural), share if enough else np.nan, np.nan, np.nan)


def _resampled(by_pair: pd.DataFrame, seed: int) -> np.ndarray:
    """Return each head's mean in the sample, as row 0, and in each resample of its units."""
    units = pd.Series(by_pair.index.get_level_values("unit"))
    return np.vstack([by_pair.mean(), resampled_means(by_pair, units, seed)])


def _statistic(quantity: str, values: np.ndarray, by_pair: pd.DataFrame, detail: str) -> Measured:
    low, high = percentile_interval(values[1:], len(by_pair.index.unique("unit")))
    return Measured(quantity, len(by_pair), values[0], low, high, detail)
