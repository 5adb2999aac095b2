"""Figures of the contest of remedies, on its held-out half."""

from itertools import cycle

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from ...decoding.remedies import REMEDIES, UNTOUCHED, setting_name
from ...report.labels import label_points, padded_range
from ...report.theme import GREY, Style, finish, whiskers
from .contest import STARTS
from .measures import SETTING

_GAINS = {"prevented": "Loops prevented", "escaped_natural": "Escaped: Natural", "escaped_icl": "Escaped: ICL"}
_COSTS = {
    "loss_distance": "Distance from the human loss (nats)",
    "copied": "Probes copied (axis reversed)",
    "repeated_4grams": "Repeated 4-grams",
}
# Orange and blue are kept for the conditions.
_COLOURS = (
    "#1b8a5a",
    "#7cb342",
    "#00838f",
    "#4db6ac",
    "#c2185b",
    "#8a6d00",
    "#c9a400",
    "#6a3fb5",
    "#d32f2f",
    "#5d4037",
)
_MARKERS = (
    "circle",
    "square",
    "diamond",
    "hexagon",
    "triangle-up",
    "triangle-down",
    "triangle-left",
    "cross",
    "star",
    "bowtie",
    "pentagon",  # one more than the colours, so that no two remedies share both
)
_STYLES = {UNTOUCHED: Style("no remedy", "#111", "x")} | {
    name: Style(remedy.label, colour, marker)
    for (name, remedy), colour, marker in zip(REMEDIES.items(), cycle(_COLOURS), cycle(_MARKERS))
}


def contest_figure(scores: pd.DataFrame, standings: pd.DataFrame, tokens: int, source: str) -> go.Figure:
    figure = make_subplots(3, 3, shared_xaxes=True, shared_yaxes=True, vertical_spacing=0)
    held_out = _held_out(scores, standings)
    measures = dict(list(held_out.set_index("setting").groupby("measure")))
    winner = setting_name(standings.remedy.iloc[0], standings.strength.iloc[0])
    figure.update_yaxes(tickformat=".0%", range=[-0.07, 1.3], tickvals=[0, 0.25, 0.5, 0.75, 1])
    distances = measures["loss_distance"]
    reach = padded_range(distances["mean"], distances.high[distances.chosen], pd.Series([0]))
    figure.update_xaxes(range=reach, col=1).update_xaxes(tickformat=".0%", range=[1.08, -0.08], dtick=0.5, col=2)
    figure.update_xaxes(tickformat=".0%", range=[-0.08, 1.08], dtick=0.5, col=3)
    for row, (gain, start) in enumerate(zip(_GAINS, STARTS, strict=True), start=1):
        for column, cost in enumerate(_COSTS, start=1):
            across, up = measures.get(f"{cost}_{start}", measures[cost]), measures[gain]
            points = pd.DataFrame({"x": across["mean"], "y": up["mean"]})
            traces = [
                _remedy_line(remedy, x, up.loc[x.index], in_legend=row == column == 1)
                for remedy, x in across.sort_values("strength").groupby("remedy")
            ]
            traces.sort(key=lambda trace: list(_STYLES).index(trace.legendgroup))
            ringed = _ringed(winner, _STYLES[standings.remedy.iloc[0]], points.loc[winner], row == column == 1)
            figure.add_traces([*traces, *ringed], row, column)
            label_points(figure, row, column, points, {winner: winner}, (140, 230), marker_radius=11)
    for place, (gain, cost) in enumerate(zip(_GAINS.values(), _COSTS.values(), strict=True), start=1):
        figure.update_yaxes(title=gain, row=place, col=1).update_xaxes(title=cost, row=3, col=place)
    counts = held_out.groupby("measure").n.max()
    caption = (
        f"{source}. {counts['prevented']:,} held-out prompts, {tokens} tokens, and {counts['copied']:,} probes. "
        "Best is top left. A line joins one remedy’s strengths; the large marker, with 95% intervals, was chosen on "
        "the other half, as was the ringed winner. The loss is always that of the text written from the prompt."
    )
    return finish(figure, "Loops stopped against damage", caption, 780)


def loss_figure(scores: pd.DataFrame, human: pd.DataFrame, standings: pd.DataFrame, source: str) -> go.Figure:
    losses = _held_out(scores, standings).query("measure == 'loss'")
    figure = go.Figure()
    for remedy, rows in losses.groupby("remedy", sort=False):
        style = _STYLES[remedy]
        figure.add_scatter(
            x=rows["mean"],
            y=rows.setting,
            error_x=_whiskers(rows, rows.n > 0),
            mode="markers",
            marker={"color": style.colour, "symbol": style.marker, "size": 7 + 5 * rows.chosen, "opacity": 1},
            hovertemplate="%{y}: %{x:.2f}<extra></extra>",
        )
    for row in human[human.held_out & (human.measure == "loss") & (human.n > 0)].itertuples():
        figure.add_vline(row.mean, line_dash="dash", annotation_text="human", annotation_position="top right")
        if pd.notna(row.low):
            figure.add_vrect(row.low, row.high, fillcolor=GREY, opacity=0.25, line_width=0, layer="below")
    figure.update_xaxes(title="Mean loss under the untouched model (nats a token)", rangemode="tozero")
    figure.update_yaxes(autorange="reversed", dtick=1, automargin=True).update_layout(showlegend=False)
    caption = (
        f"{source}. Text written from {losses.n.max():,} held-out prompts, beside their human continuations. "
        "Whiskers and band: 95% intervals. A loop lies far left of the human line, and noise far right."
    )
    return finish(figure, "How likely the text is", caption, 90 + 19 * len(losses))


def _remedy_line(remedy: str, x: pd.DataFrame, y: pd.DataFrame, in_legend: bool) -> go.Scatter:
    style = _STYLES[remedy]
    return go.Scatter(
        x=x["mean"],
        y=y["mean"],
        error_x=_whiskers(x, x.chosen),
        error_y=_whiskers(y, y.chosen),
        mode="lines+markers",
        line={"color": style.colour, "width": 0.7},
        marker={"symbol": style.marker, "size": 6 + 6 * x.chosen, "opacity": 0.9, "line": {"width": 0}},
        name=style.label,
        legendgroup=remedy,
        showlegend=in_legend,
        text=x.index,
        hovertemplate="%{text}: %{x:.2f}, %{y:.0%}<extra></extra>",
    )


def _ringed(winner: str, style: Style, point: pd.Series, in_legend: bool) -> list[go.Scatter]:
    """Draw the winner again, last, since the best settings crowd into one corner."""
    common = {"x": [point.x], "y": [point.y], "mode": "markers", "legendgroup": "winner", "hoverinfo": "skip"}
    ring = {"symbol": "circle", "size": 19, "color": "rgba(255,255,255,.6)", "line": {"color": "#111", "width": 1.5}}
    return [
        go.Scatter(name="winner", marker=ring, showlegend=in_legend, **common),
        go.Scatter(marker={"symbol": style.marker, "size": 12, "color": style.colour}, showlegend=False, **common),
    ]


def _held_out(scores: pd.DataFrame, standings: pd.DataFrame) -> pd.DataFrame:
    rows = scores[scores.held_out].merge(standings[[*SETTING, "chosen"]], on=SETTING)
    return rows.assign(setting=list(map(setting_name, rows.remedy, rows.strength)))


def _whiskers(rows: pd.DataFrame, shown: pd.Series) -> dict[str, object]:
    return whiskers(rows["mean"].where(shown), rows.low, rows.high)
