"""Evidence for the post's claims. Every interval is over seeds, and n counts them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..methods.synthetic.conditions import NINE, ORIGINAL
from ..methods.toy.outcomes import FORMED
from .quantities import Measured, over_seeds

NOT_LEARNT = "the original had no onset in some seed"
_MODEL = ["condition", "seed"]


def structure_evidence(shifts: pd.DataFrame) -> Iterator[Measured]:
    for measure in ("offset_shift", "per_row_shift"):
        table = shifts.pivot(index="seed", columns="condition", values=measure).dropna()
        if len(table):
            yield over_seeds(f"largest {measure}", table.max(axis=1), table.mean().idxmax())


def training_evidence(results: pd.DataFrame, planted: pd.DataFrame | None, probe: str) -> Iterator[Measured]:
    peaks = _peaks(results)
    for row in [*_against_original(results, peaks, probe), *_failures(peaks, planted)]:
        # Where even the original forms no head, a ratio is chance over chance, and a failure says nothing of the data.
        learnt = (peaks.induction[ORIGINAL] > FORMED).all()
        yield row if learnt else row._replace(low=np.nan, high=np.nan, detail=NOT_LEARNT)


def mix_evidence(grid: pd.DataFrame, probe: str) -> Iterator[Measured]:
    """If no model learnt to copy, the ranks are those of noise."""
    formed = grid.onset.notna().sum()
    detail = f"{grid.condition.nunique()} mixes; induction in {formed} of {len(grid)} models"
    for cause in ("divergence", "copy_accuracy"):
        by_seed = [rows[cause].corr(rows[f"{probe}_performance"], "spearman") for _, rows in grid.groupby("seed")]
        row = over_seeds(f"{cause} correlation", pd.Series(by_seed), detail)
        low, high = np.clip([row.low, row.high], -1, 1) if formed else (np.nan, np.nan)
        yield row._replace(low=low, high=high)


def _against_original(results: pd.DataFrame, peaks: pd.DataFrame, probe: str) -> Iterator[Measured]:
    last = results.query("measure == 'performance' and subject == @probe").sort_values("step").groupby(_MODEL).last()
    onsets = results.query("measure == 'induction' and value > @FORMED").groupby(_MODEL).step.min().reindex(last.index)
    resolution = np.diff(np.unique(results.step)).max(initial=0)
    for name in results.condition.unique():
        missing = onsets[name].isna().sum()
        detail = f"no onset by step {last.step[name].max():,} in {missing}" if missing else ""
        logs = over_seeds(f"{name} ratio", np.log(last.value[name] / last.value[ORIGINAL]), detail)
        yield logs._replace(value=np.exp(logs.value), low=np.exp(logs.low), high=np.exp(logs.high))
        delays = onsets[name].fillna(last.step[name]) - onsets[ORIGINAL]
        delay = over_seeds(f"{name} delay", delays, detail)
        tied = len(delays) > 1 and delays.nunique(dropna=False) == 1
        low, high = [delay.value] * 2 if tied else [delay.low, delay.high]
        # An onset is known only to one evaluation, and a missing one lies somewhere beyond the last step.
        yield delay._replace(low=low - resolution, high=np.inf if missing else high + resolution)
        yield over_seeds(f"{name} induction", peaks.induction[name], detail)


def _failures(peaks: pd.DataFrame, planted: pd.DataFrame | None) -> Iterator[Measured]:
    """Take the worst condition in each seed. One that was not trained could be worse still."""
    all_trained = set(NINE) <= set(peaks.index.unique("condition"))
    failed = peaks[(peaks.induction <= FORMED) & peaks.index.isin(NINE, level="condition")]
    row = over_seeds("previous-token without induction", failed.previous_token.groupby("seed").max(), _named(failed))
    yield row if all_trained else row._replace(high=np.inf)
    if planted is not None:
        helped = _peaks(planted).reindex(failed.index).dropna()
        row = over_seeds("induction when planted", helped.induction.groupby("seed").min(), _named(helped))
        yield row if all_trained else row._replace(low=-np.inf)


def _peaks(results: pd.DataFrame) -> pd.DataFrame:
    """Return each model's highest scores, over its heads and over training."""
    scores = results[results.measure.isin(["induction", "previous_token"])]
    return scores.groupby([*_MODEL, "measure"]).value.max().unstack()


def _named(models: pd.DataFrame) -> str:
    return ", ".join(models.index.unique("condition"))
