"""Summarise toy trainings. A model is a `condition` and a `seed`."""

from collections.abc import Collection
from itertools import product

import numpy as np
import pandas as pd

from ...stats import t_interval
from ..synthetic.conditions import ORIGINAL

PROBES = {"uniform": "uniform probe", "observed": "observed probe", "real": "real repeats"}
FORMED = 0.3  # a head with a higher induction score is an induction head

_SCORES = ["induction", "previous_token"]


def outcomes(results: pd.DataFrame) -> pd.DataFrame:
    """Return each model's `onset`, which is missing if it had none by its last step, and its final measures."""
    rows = []
    for (condition, seed), model in results.groupby(["condition", "seed"], sort=False):
        last, onset = model.step.max(), model.step[(model.measure == "induction") & (model.value > FORMED)].min()
        final = {
            measure: rows.set_index("subject").value for measure, rows in model[model.step == last].groupby("measure")
        }
        rows.append(
            {"condition": condition, "seed": seed, "steps": last, "onset": onset, "loss": final["loss"].item()}
            | {name: final[name].max() for name in _SCORES}
            | {f"{name}_head": final[name].idxmax() for name in _SCORES}
            | {"induction_heads": int((final["induction"] > FORMED).sum())}
            | {
                f"{probe}_{measure}": final[measure][probe]
                for measure in ("performance", "accuracy", "without_best", "without_formed")
                for probe in final[measure].index
            }
        )
    return pd.DataFrame(rows).astype({"onset": "Int64"})


def ratios(outcomes: pd.DataFrame) -> pd.DataFrame:
    """Return final performance over the original's from the same seed: a geometric mean, with a t interval."""
    rows = []
    for probe in PROBES:
        logs = np.log(outcomes.pivot(index="seed", columns="condition", values=f"{probe}_performance"))
        for condition in outcomes.condition.unique():
            rows.append((condition, probe, len(logs), *np.exp(t_interval(logs[condition] - logs[ORIGINAL]))))
    return pd.DataFrame(rows, columns=["condition", "probe", "n", "mean", "low", "high"])


def over_seeds(means: pd.DataFrame, keys: list[str], shares: Collection[str] = ()) -> pd.DataFrame:
    """Average each other column, as a `measure`, over the `n` seeds that have it, with a t interval.

    The intervals of `shares` stay between 0 and 1.
    """
    values = means.melt([*keys, "seed"], var_name="measure").dropna(subset="value")
    groups = values.groupby([*keys, "measure"], sort=False).value
    rows = [(*key, len(found), *t_interval(found)) for key, found in groups]
    table = pd.DataFrame(rows, columns=[*keys, "measure", "n", "mean", "low", "high"])
    is_share = table.measure.isin(shares)
    table.loc[is_share, ["low", "high"]] = table.loc[is_share, ["low", "high"]].clip(0, 1)
    return table


def mix_correlations(grid: pd.DataFrame) -> pd.DataFrame:
    """Rank-correlate performance with each `explanation` over the grid, for each seed, and average over seeds."""
    rows = []
    for explanation, probe in product(("divergence", "copy_accuracy"), PROBES):
        by_seed = [seed[explanation].corr(seed[f"{probe}_performance"], "spearman") for _, seed in grid.groupby("seed")]
        rows.append((explanation, probe, grid.condition.nunique(), *np.clip(t_interval(pd.Series(by_seed)), -1, 1)))
    return pd.DataFrame(rows, columns=["explanation", "probe", "n", "mean", "low", "high"])
