"""Rank heads, choose sets of them, and say how sure those rankings are."""

import numpy as np
import pandas as pd
from scipy import stats

from ..heads.names import Layout, locate, paper_heads
from ..loops.pairs import aligned
from ..stats import bootstrap_means, bounded_difference, percentile_interval, resampled_means

__all__ = [
    "RANKED_STEPS",
    "SET_SHARE",
    "head_kinds",
    "lead_over_controls",
    "locate",
    "paper_heads",
    "rank_agreement",
    "rank_heads",
    "set_size",
    "strongest_heads",
]

SET_SHARE = 0.05
# Heads are ranked once a loop is established, and while most pairs are still in the sample.
RANKED_STEPS = (2, 7)
_CONTROLS = ["logit_difference", "direct_attribution", "bias_only_contrast"]
_CLEAR_SHARE = 0.3  # of a head's attention


def set_size(layout: Layout) -> int:
    return max(1, round(SET_SHARE * len(layout.names)))


def strongest_heads(effects: pd.DataFrame, layout: Layout, share: float) -> str:
    """Name this share of all heads: those with the largest `head_effects` in the pairs that are not held out."""
    means = effects[~effects.held_out].groupby("heads").effect.mean()
    return " ".join(sorted(means.nlargest(max(1, round(share * len(layout.names)))).index, key=locate))


def head_kinds(scores: pd.DataFrame) -> pd.Series:
    """Call each head of `attention_scores` "induction" or "previous-token", if it clearly is one, and else "other"."""
    shares = scores.set_index("head")[["induction", "previous_token"]]
    return shares.idxmax(axis=1).str.replace("_", "-").where(shares.max(axis=1) >= _CLEAR_SHARE, "other")


def rank_heads(contrast: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """Rank the heads by mean contrast over `RANKED_STEPS` of each alignment, and rank them again in each resample.

    A run that stops short of those steps falls back on its last.
    """
    steps, tables = aligned(contrast), []
    first = steps.groupby("alignment").step.transform("max").clip(upper=RANKED_STEPS[0])
    ranked = steps[steps.step.between(first, RANKED_STEPS[1])]
    for (alignment, condition), rows in ranked.groupby(["alignment", "condition"], sort=False):
        by_pair = rows.groupby(["pair", "unit", "head"])[["contrast", *_CONTROLS]].mean().unstack("head")
        units = by_pair.index.to_frame().unit
        table = bootstrap_means(by_pair.contrast, units, seed)
        ranks = stats.rankdata(-resampled_means(by_pair.contrast, units, seed), "ordinal", axis=1)
        best, worst = percentile_interval(ranks, units.nunique())
        table = table.assign(
            **{name: by_pair[name].mean() for name in _CONTROLS},
            n=len(units),
            units=units.nunique(),
            alignment=alignment,
            condition=condition,
            first_step=rows.step.min(),
            last_step=rows.step.max(),
            rank=stats.rankdata(-table["mean"], "ordinal").astype(int),
            best_rank=np.floor(best),
            worst_rank=np.ceil(worst),
            top_two_share=np.where(np.isnan(best), np.nan, (ranks <= 2).mean(0)),
        )
        tables.append(table.reset_index(names="head").sort_values("rank"))
    return pd.concat(tables, ignore_index=True)


def rank_agreement(table: pd.DataFrame, readings: list[str], seed: int = 0) -> pd.DataFrame:
    """Return Spearman's `correlation`, over heads, of each mean reading with the mean `effect`, resampling units."""
    rows = []
    for condition, group in table.groupby("condition", sort=False):
        by_unit = group.pivot_table(["effect", *readings], "unit", "head")
        units = by_unit.index.to_series()
        # Row 0 is the sample itself, and every measure sees the same resamples.
        ranks = {
            name: stats.rankdata(np.vstack([by_unit[name].mean(), resampled_means(by_unit[name], units, seed)]), axis=1)
            for name in ("effect", *readings)
        }
        for name in readings:
            correlations = stats.pearsonr(ranks[name], ranks["effect"], axis=1).statistic
            interval = map(float, percentile_interval(correlations[1:], len(units)))
            rows.append((condition, name, len(units), group["head"].nunique(), correlations[0], *interval))
    return pd.DataFrame(rows, columns=["condition", "reading", "n", "head_count", "correlation", "low", "high"])


def lead_over_controls(table: pd.DataFrame, flags: list[str]) -> pd.DataFrame:
    """For each `condition` and `size`, return each flag's share under the chosen set, minus its controls'."""
    rows = []
    for (condition, size), sets in table.groupby(["condition", "size"], sort=False):
        chosen, controls = (sets[mask].groupby("unit")[flags].mean() for mask in (sets.draw == 0, sets.draw > 0))
        rows += [(condition, size, flag, *bounded_difference(chosen[flag], controls[flag])) for flag in flags]
    return pd.DataFrame(rows, columns=["condition", "size", "measure", "n", "mean", "low", "high"])
