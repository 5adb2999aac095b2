"""Summarise toy trainings. A model is a `condition` and a `seed`."""

import numpy as np
import pandas as pd

from ...heads.names import locate
from ...methods.synthetic.conditions import ORIGINAL
from ...stats import t_interval
from .probes import FORMED, PROBES

_MODEL = ["condition", "seed"]
_SCORES = ["induction", "previous_token"]


def performance_curves(results: pd.DataFrame) -> pd.DataFrame:
    """Return each probe's mean performance over seeds at each step, with the lowest and the highest seed's."""
    return _over_seeds(results[results.measure == "performance"].rename(columns={"subject": "probe"}), ["probe"])


def score_curves(results: pd.DataFrame) -> pd.DataFrame:
    """Return the same for each `layer`'s best head, on both scores."""
    heads = results[results.measure.isin(_SCORES)]
    layers = heads.assign(layer=[locate(head)[0] for head in heads.subject])
    best = layers.groupby([*_MODEL, "measure", "layer", "step"], sort=False).value.max().reset_index()
    return _over_seeds(best, ["measure", "layer"])


def outcomes(results: pd.DataFrame) -> pd.DataFrame:
    """Return each model's `onset`, which is missing if it had none by its last step, and its final measures."""
    rows = []
    for (condition, seed), model in results.groupby(_MODEL, sort=False):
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
                for probe in PROBES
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


def failing(outcomes: pd.DataFrame) -> list[str]:
    """Name the conditions in which some seed formed no induction head. The control has nothing to copy."""
    return [name for name in outcomes.condition[outcomes.onset.isna()].unique() if "/" in name]


def mix_correlations(grid: pd.DataFrame) -> pd.DataFrame:
    """Rank-correlate performance with each `explanation` over the grid, for each seed, and average over seeds."""
    rows = [
        (explanation, probe, grid.condition.nunique(), *np.clip(t_interval(pd.Series(by_seed)), -1, 1))
        for explanation in ("divergence", "copy_accuracy")
        for probe in PROBES
        if (
            by_seed := [
                rows[explanation].corr(rows[f"{probe}_performance"], "spearman") for _, rows in grid.groupby("seed")
            ]
        )
    ]
    return pd.DataFrame(rows, columns=["explanation", "probe", "n", "mean", "low", "high"])


def _over_seeds(values: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    groups = values.groupby(["condition", *keys, "step"], sort=False).value
    return groups.agg(mean="mean", low="min", high="max", seeds="size").reset_index()
