"""Both figures, step by step."""

import pandas as pd
import plotly.graph_objects as go

from ...heads.names import locate
from ...report.means import plot_means
from ...report.wording import listed
from ..claims import CONDITIONS
from .steps import FIGURE_1, FIGURE_2

ENDS_TITLE, SEEDS_TITLE = "Figure 1, by the text and by the scripts", "The leading heads under the scripts’ lens"
_SHOWN_HEADS = 3  # of each seed and condition


def ends_figure(curves: pd.DataFrame, source: str) -> go.Figure:
    ends = {"text": "As the paper’s text describes it", "start_twice": "As the scripts compute it"}
    rows = curves[curves.step.isin(ends) & (curves.measure == "probability")]
    rows = rows.assign(step=rows.step.map(ends)).rename(columns={"cycle": "Cycle"})
    caption = f"{source}. n = up to {rows.n.max():,} pairs at each point."
    options = {"series": "condition", "panels": "step", "label": "Probability"}
    return plot_means(rows, "Cycle", ENDS_TITLE, caption, **options, style="", same_scale=True)


def gaps_figure(gaps: pd.DataFrame, source: str) -> go.Figure:
    rows = gaps[gaps.cycle == 0]
    return plot_means(
        rows.assign(step=rows.step.map(FIGURE_1)),
        "step",
        "Figure 1: who leads at the first cycle, after each step",
        f"{source}. n = up to {rows.n.max():,} pairs. "
        "Each row keeps the changes above it; right of zero, Natural leads.",
        label="Natural minus ICL, in probability",
    )


def walk_figure(leaders: pd.DataFrame, heads: pd.DataFrame, source: str) -> go.Figure:
    rows = leaders[leaders.seed == 0]
    return plot_means(
        rows.assign(step=rows.step.map(FIGURE_2), end="The " + rows.end + " head"),
        "step",
        "Figure 2: the most extreme heads, after each step",
        f"{source}. {_scope(heads)} Each row keeps the changes above it. "
        f"A head is picked on one half of the pairs, and measured on the other {max(rows.n, default=0):,}.",
        series="condition",
        panels="end",
        label="Contrast",
        same_scale=True,
    )


def seeds_figure(heads: pd.DataFrame, source: str) -> go.Figure:
    rows = heads[heads.step == "scripts"]
    shown = rows.sort_values("mean", ascending=False).groupby(["seed", "condition"]).head(_SHOWN_HEADS)["head"].unique()
    rows = rows.set_index("head").loc[shown].reset_index().sort_values("seed", kind="stable")
    return plot_means(
        rows.assign(seed="seed " + rows.seed.astype(str), condition=rows.condition.map(CONDITIONS)),
        "head",
        SEEDS_TITLE,
        f"{source}. n = {rows.n.max():,} pairs. {_scope(heads)} "
        f"Shown: every head that is among the top {_SHOWN_HEADS} for some seed.",
        series="seed",
        panels="condition",
        label="Contrast",
        same_scale=True,
    )


def _scope(heads: pd.DataFrame) -> str:
    layers = sorted({locate(head)[0] for head in heads["head"]})
    return f"Heads of layer{'s' * (len(layers) > 1)} {listed(map(str, layers))}, over cycles 2 to 7."
