"""Evidence for the claims on toy models. Every interval is over seeds, and n counts them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...methods.synthetic.conditions import NINE, ORIGINAL
from ..evidence import Measured, over_seeds
from .measures import mix_correlations, outcomes, ratios
from .probes import FORMED


def training_evidence(results: pd.DataFrame, probe: str) -> Iterator[Measured]:
    final, peaks = outcomes(results), _peaks(results)
    original = final[final.condition == ORIGINAL].set_index("seed")
    resolution = np.diff(np.unique(results.step)).max(initial=0)
    measured = []
    for row in ratios(final).query("probe == @probe").itertuples():
        models = final[final.condition == row.condition].set_index("seed")
        missing = int(models.onset.isna().sum())
        detail = f"no onset by step {models.steps.max():,} in {missing}" if missing else ""
        delay = over_seeds(f"{row.condition} delay", models.onset.fillna(models.steps) - original.onset, detail)
        if missing:  # it lies somewhere beyond the last step
            delay = delay._replace(high=np.inf)
        measured += [
            Measured(f"{row.condition} ratio", row.n, row.mean, row.low, row.high, detail),
            delay,
            delay._replace(
                quantity=f"{row.condition} coarse delay", low=delay.low - resolution, high=delay.high + resolution
            ),
            over_seeds(f"{row.condition} induction", peaks.induction[row.condition], detail),
        ]
    failed = _failed(peaks)
    highest = over_seeds(
        "previous-token without induction", failed.previous_token.groupby("seed").max(), _named(failed)
    )
    # A condition that was not trained could only raise it.
    measured.append(highest if _all_nine(results) else highest._replace(high=np.inf))
    yield from _if_learnable(measured, peaks)


def planted_evidence(results: pd.DataFrame, planted: pd.DataFrame) -> Iterator[Measured]:
    peaks = _peaks(results)
    helped = _peaks(planted).reindex(_failed(peaks).index).dropna()
    lowest = over_seeds("induction when planted", helped.induction.groupby("seed").min(), _named(helped))
    yield from _if_learnable([lowest if _all_nine(results) else lowest._replace(low=-np.inf)], peaks)


def mix_evidence(grid: pd.DataFrame, probe: str) -> Iterator[Measured]:
    """If no model learnt to copy, the ranks are those of noise."""
    formed = int(grid.onset.notna().sum())
    for row in mix_correlations(grid).query("probe == @probe").itertuples():
        low, high = (row.low, row.high) if formed else (np.nan, np.nan)
        detail = f"{row.n} mixes; induction in {formed} of {len(grid)} models"
        yield Measured(f"{row.explanation} correlation", grid.seed.nunique(), row.mean, low, high, detail)


def _if_learnable(measured: list[Measured], peaks: pd.DataFrame) -> list[Measured]:
    """Where even the original forms no head, a ratio is chance over chance, and a failure says nothing of the data."""
    if (peaks.induction[ORIGINAL] > FORMED).all():
        return measured
    return [row._replace(low=np.nan, high=np.nan, detail="the original had no onset in some seed") for row in measured]


def _all_nine(results: pd.DataFrame) -> bool:
    return set(NINE) <= set(results.condition)


def _peaks(results: pd.DataFrame) -> pd.DataFrame:
    """Return each model's highest scores, over its heads and over training."""
    scores = results[results.measure.isin(["induction", "previous_token"])]
    return scores.groupby(["condition", "seed", "measure"]).value.max().unstack()


def _failed(peaks: pd.DataFrame) -> pd.DataFrame:
    return peaks[(peaks.induction <= FORMED) & peaks.index.isin(NINE, level="condition")]


def _named(models: pd.DataFrame) -> str:
    return ", ".join(models.index.unique("condition"))
