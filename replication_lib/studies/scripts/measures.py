"""Summarise both figures at each step."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ...heads.readings import COMPARED
from ...stats import bootstrap_means, mean_by_unit
from ..heads.measures import RANKED_STEPS
from .steps import FIGURE_1

_LENS = ["step", "seed"]


def curves(confidence: pd.DataFrame, seed: int) -> pd.DataFrame:
    keys = ["step", "condition", "cycle"]
    means = [mean_by_unit(confidence, name, keys, seed).assign(measure=name) for name in ("probability", "entropy")]
    return _in_order(pd.concat(means))


def pair_gaps(confidence: pd.DataFrame) -> pd.DataFrame:
    """Return Natural's probability minus ICL's, wherever a pair has both."""
    both = confidence.pivot(index=["step", "pair", "unit", "cycle"], columns="condition", values="probability")
    both = both.reindex(columns=COMPARED)
    return (both.natural - both.icl).dropna().rename("gap").reset_index()


def gaps(confidence: pd.DataFrame, seed: int) -> pd.DataFrame:
    return _in_order(mean_by_unit(pair_gaps(confidence), "gap", ["step", "cycle"], seed))


def settled(contrast: pd.DataFrame) -> pd.DataFrame:
    """Keep the cycles over which the paper's heads stand out, or all if no loop reaches them."""
    rows = contrast[contrast.cycle.between(*RANKED_STEPS)]
    return rows if len(rows) else contrast


def head_means(contrast: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return each head's `mean` contrast and its `blind` one, under each lens."""
    tables = []
    for (step, number, condition), rows in settled(contrast).groupby([*_LENS, "condition"], sort=False):
        by_pair = _by_pair(rows, "contrast")
        table = bootstrap_means(by_pair, _units(by_pair), seed).assign(blind=_by_pair(rows, "blind").mean())
        tables.append(table.reset_index().assign(step=step, seed=number, condition=condition, n=len(by_pair)))
    return pd.concat(tables, ignore_index=True)


def leaders(contrast: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Pick the `highest` and the `lowest` head on one half of the units, and measure it on the other."""
    held_out, rows = contrast.unit.drop_duplicates().iloc[1::2], []
    for key, found in settled(contrast).groupby([*_LENS, "condition"], sort=False):
        choosing, testing = (found[found.unit.isin(held_out) == half] for half in (False, True))
        if choosing.empty or testing.empty:
            continue
        means = _by_pair(choosing, "contrast").mean()
        for end, head in {"highest": means.idxmax(), "lowest": means.idxmin()}.items():
            own = testing[testing["head"] == head].groupby(["pair", "unit"])[["contrast", "blind"]].mean().reset_index()
            (estimate,) = mean_by_unit(own, "contrast", seed=seed).itertuples(index=False)
            rows.append((*key, end, head, *estimate, own.blind.mean()))
    columns = [*_LENS, "condition", "end", "head", "n", "units", "mean", "low", "high", "blind"]
    return pd.DataFrame(rows, columns=columns)


def favourite_tokens(contrast: pd.DataFrame, decode: Callable[[list[int]], str]) -> pd.DataFrame:
    """Return the token that each head's lens most often puts first, how often, and its first token's mean `mass`."""
    groups = contrast.groupby([*_LENS, "head"], sort=False)
    table = groups.agg(
        token_id=("top_id", lambda ids: ids.mode()[0]),
        share=("top_id", lambda ids: ids.value_counts(normalize=True).iloc[0]),
        mass=("top_probability", "mean"),
    )
    return table.assign(token=[decode([token]) for token in table.token_id]).reset_index()


def agreement(heads: pd.DataFrame) -> pd.DataFrame:
    """Under each lens, correlate the heads' contrast in both `conditions`, and say how much of it is `blind`.

    That is the share of the heads' squared contrast which goes when each one's blind contrast is subtracted.
    """
    rows = []
    for key, found in heads.groupby(_LENS, sort=False):
        both = found.pivot(index="head", columns="condition", values="mean").reindex(columns=COMPARED)
        left = ((found["mean"] - found.blind) ** 2).sum(skipna=False)
        rows.append((*key, both.corr().iloc[0, 1], np.maximum(0, 1 - left / (found["mean"] ** 2).sum())))
    return pd.DataFrame(rows, columns=[*_LENS, "conditions", "blind"])


def _by_pair(rows: pd.DataFrame, measure: str) -> pd.DataFrame:
    return rows.groupby(["pair", "unit", "head"], sort=False)[measure].mean().astype(float).unstack("head")


def _units(by_pair: pd.DataFrame) -> pd.Series:
    return pd.Series(by_pair.index.get_level_values("unit"))


def _in_order(table: pd.DataFrame) -> pd.DataFrame:
    order = {step: place for place, step in enumerate(FIGURE_1)}
    return table.sort_values("step", key=lambda steps: steps.map(order), kind="stable", ignore_index=True)
