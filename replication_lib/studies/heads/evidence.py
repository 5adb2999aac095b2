"""Evidence for the claims on heads. Heads are chosen on one half of the units, and measured on the other."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from ...heads.names import PAPER_HEADS
from ...heads.readings import COMPARED
from ...heads.sets import SET_SHARE
from ...stats import LEAST_UNITS, bootstrap_mean, percentile_interval, resampled_means
from ..evidence import Measured, paired_steps
from .measures import RANKED_STEPS

ACTIVE = 0.05  # the contrast above which a head counts as serving a condition
NET = "net"


def contrast_evidence(contrast: pd.DataFrame, alignment: str, seed: int) -> Iterator[Measured]:
    rows = paired_steps(
        contrast[["pair", "unit", "condition", "cycle", "copies_in_context", "head", "contrast"]], alignment
    )
    halves = _Halves(rows, contrast.unit.drop_duplicates().iloc[1::2], seed)
    if not halves.complete:
        return
    yield from _roles(halves)
    yield from _concentration(halves)
    yield from _opposition(halves)
    yield from _agreement(halves)


def net_contrast_evidence(contrast: pd.DataFrame, alignment: str, seed: int) -> Iterator[Measured]:
    """A lens that reads nothing still prefers common tokens, which shifts every head of a condition alike."""
    net = contrast.assign(contrast=contrast.contrast - contrast.bias_only_contrast)
    for measured in contrast_evidence(net, alignment, seed):
        yield measured._replace(quantity=f"{NET} {measured.quantity}")


class _Halves:
    def __init__(self, rows: pd.DataFrame, held_out_units: pd.Series, seed: int) -> None:
        self.seed, self.heads = seed, list(rows["head"].unique())
        held_out = rows.unit.isin(held_out_units)
        self._choosing, self._testing = rows[~held_out], rows[held_out]
        self.units = rows.groupby("pair").unit.first().astype(str)
        # A mean over fewer cycles than the rule names would be another quantity.
        self.complete = all(half.step.max() >= RANKED_STEPS[1] for half in (self._choosing, self._testing))

    def choosing(self, condition: str, steps: tuple[int, int] = RANKED_STEPS) -> pd.Series:
        """Return each head's mean contrast over these steps."""
        return self._by_pair(self._choosing, condition, steps).mean()

    def testing(self, condition: str, steps: tuple[int, int] = RANKED_STEPS) -> pd.DataFrame:
        """Return the held-out [pair, head] contrast over these steps."""
        return self._by_pair(self._testing, condition, steps)

    def whole(self, condition: str) -> pd.DataFrame:
        """Return the [pair, head] contrast of both halves."""
        return pd.concat([self._by_pair(half, condition, RANKED_STEPS) for half in (self._choosing, self._testing)])

    def mean(self, quantity: str, by_pair: pd.Series, head: str) -> Measured:
        known = by_pair.dropna()
        return Measured(quantity, len(known), *bootstrap_mean(known, self.units[known.index], self.seed), head)

    def resampled(self, by_pair: pd.DataFrame) -> np.ndarray:
        """Return each head's mean in the sample, as row 0, and in each resample of its units."""
        return np.vstack([by_pair.mean(), resampled_means(by_pair, self.units[by_pair.index], self.seed)])

    def statistic(self, quantity: str, values: np.ndarray, pairs: pd.Index, detail: str = "") -> Measured:
        low, high = percentile_interval(values[1:], self.units[pairs].nunique())
        return Measured(quantity, len(pairs), values[0], low, high, detail)

    def _by_pair(self, rows: pd.DataFrame, condition: str, steps: tuple[int, int]) -> pd.DataFrame:
        chosen = rows[(rows.condition == condition) & rows.step.between(*steps)]
        return chosen.groupby(["pair", "head"]).contrast.mean().unstack("head").reindex(columns=self.heads)


def _roles(halves: _Halves) -> Iterator[Measured]:
    natural, icl = map(halves.choosing, COMPARED)
    # Each role goes to the head that meets both of its conditions by the widest margin.
    margins = {
        "shared": np.minimum(natural, icl),
        "natural-only": np.minimum(natural - ACTIVE, ACTIVE - icl),
        "icl-only": np.minimum(icl - ACTIVE, ACTIVE - natural),
    }
    roles = {role: margin.idxmax() for role, margin in margins.items()}
    roles |= {head: head for head in PAPER_HEADS if head in halves.heads}
    activity = {condition: halves.testing(condition) for condition in COMPARED}
    rises = [halves.testing(condition, (1, 1)) - halves.testing(condition, (0, 0)) for condition in COMPARED]
    for role, head in roles.items():
        for condition in COMPARED:
            yield halves.mean(f"{role} {condition} contrast", activity[condition][head], head)
        yield halves.mean(f"{role} rise gap", rises[0][head] - rises[1][head], head)


def _concentration(halves: _Halves) -> Iterator[Measured]:
    count, shares = max(1, round(SET_SHARE * len(halves.heads))), []
    for condition in COMPARED:
        by_pair = halves.testing(condition)
        top = by_pair.columns.isin(halves.choosing(condition).nlargest(count).index)
        positive = halves.resampled(by_pair).clip(min=0)
        with np.errstate(invalid="ignore"):  # with no positive contrast there is no share
            shares.append(positive[:, top].sum(1) / positive.sum(1))
    detail = f"Natural {shares[0][0]:.2f}, ICL {shares[1][0]:.2f}"
    yield halves.statistic("concentration gap", shares[0] - shares[1], by_pair.index, detail)


def _opposition(halves: _Halves) -> Iterator[Measured]:
    for condition in COMPARED:
        head = halves.choosing(condition, (7, 7)).idxmin()
        yield halves.mean(f"{condition} lowest contrast", halves.testing(condition, (7, 7))[head], head)
    late, early = halves.testing("icl", (7, 7)).align(halves.testing("icl", (1, 1)), join="inner", axis=0)
    if late.empty:
        return
    first, last = ((halves.resampled(by_pair) < -ACTIVE).sum(1) for by_pair in (early, late))
    yield halves.statistic("opposing heads gained", last - first, late.index, f"from {first[0]} to {last[0]}")


def _agreement(halves: _Halves) -> Iterator[Measured]:
    best, natural = halves.choosing("icl").nlargest(2).index, halves.testing("natural")
    yield _among_leaders("leaders shared", halves, natural, natural.columns.isin(best), ", ".join(best))
    # Noise that moves the leaders between the halves fails that test even if the conditions are identical.
    natural, icl = map(halves.whole, COMPARED)
    best_each_time = stats.rankdata(-halves.resampled(icl)[1:], "ordinal", axis=1) <= 2
    yield _among_leaders("leaders shared on the same units", halves, natural, best_each_time)


def _among_leaders(
    quantity: str, halves: _Halves, natural: pd.DataFrame, best: np.ndarray, detail: str = ""
) -> Measured:
    """`best` marks heads, either once or in each resample."""
    ranks = stats.rankdata(-halves.resampled(natural)[1:], "max", axis=1)
    share = ((ranks <= 4) | ~best).all(1).mean()
    bound = share if halves.units[natural.index].nunique() >= LEAST_UNITS else np.nan
    return Measured(quantity, len(natural), share, bound, bound, detail)
