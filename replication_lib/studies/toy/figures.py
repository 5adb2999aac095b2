"""Figures of toy models over training."""

from math import isqrt

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from ...methods.synthetic.conditions import ORIGINAL
from ...report.labels import label_points, padded_range
from ...report.theme import NEUTRAL, band, finish
from ..synthetic.figures import DATA_STYLES, KEY
from .probes import FORMED, PROBES

_SCORES = {"previous_token": "Previous-token score", "induction": "Induction score"}
_EXPLANATIONS = {
    "divergence": "Divergence between the populations (bits)",
    "copy_accuracy": "How often copying is right",
}
_FAMILIES = ("Sequence tokens replaced", "Non-sequence tokens replaced", "Both replaced, or no repeats")
_PICTURES_ACROSS = 4


def performance_figure(curves: pd.DataFrame, chance: float, tokens_per_step: int, source: str) -> go.Figure:
    """Draw the post's Figures 7, 8 and 9 as columns, each beside the original."""
    families = {name: _family(name) for name in curves.condition.unique() if name != ORIGINAL}
    titles = [title for title in _FAMILIES if title in families.values()] or ["The original"]
    figure = _grid(len(PROBES), titles)
    for row, (probe, label) in enumerate(PROBES.items(), start=1):
        for column, title in enumerate(titles, start=1):
            shown = curves.condition.map(families).fillna(title) == title
            _add_lines(figure, curves[shown & (curves.probe == probe)], row, column)
            ends, line = [0, curves.step.max()], {"color": "#888", "width": 1, "dash": "dot"}
            first = row == column == 1
            figure.add_scatter(
                x=ends, y=[chance] * 2, mode="lines", line=line, name="chance", showlegend=first, row=row, col=column
            )
        figure.update_yaxes(title=f"{label.capitalize()}: p(right token)", row=row, col=1)
    figure.update_yaxes(type="log", dtick=1, exponentformat="power")
    return _finish(figure, curves, "Repetition performance over training", tokens_per_step, source, 690)


def scores_figure(curves: pd.DataFrame, title: str, tokens_per_step: int, source: str) -> go.Figure:
    layers = int(curves.layer.max()) + 1
    figure = _grid(layers, list(_SCORES.values()))
    for layer in range(layers):
        for column, measure in enumerate(_SCORES, start=1):
            _add_lines(figure, curves[(curves.layer == layer) & (curves.measure == measure)], layer + 1, column)
        figure.update_yaxes(title=f"Layer {layer}’s best head", row=layer + 1, col=1)
    figure.add_hline(FORMED, line={"color": "#888", "width": 1, "dash": "dot"}, col=2).update_yaxes(range=[-0.03, 1.03])
    note = (
        f"Scores are shares of attention on the uniform probe’s second copy. Onset is where induction passes {FORMED}."
    )
    return _finish(figure, curves, title, tokens_per_step, source, 60 + 220 * layers, note)


def attention_figure(results: pd.DataFrame, source: str) -> go.Figure:
    final = results[(results.seed == results.seed.min()) & (results.step == results.step.max())]
    conditions = list(final.condition.unique())
    across = min(_PICTURES_ACROSS, 2 * len(conditions))
    rows = -(-2 * len(conditions) // across)
    titles = [" "] * 2 * len(conditions)
    figure = make_subplots(rows, across, shared_yaxes=True, subplot_titles=titles, vertical_spacing=0)
    for place, condition in enumerate(conditions):
        for offset, (measure, label) in enumerate(_SCORES.items()):
            picture = final[(final.condition == condition) & (final.measure == f"{measure}_pattern")]
            (row, column), size = divmod(2 * place + offset, across), isqrt(len(picture))
            weights = picture.value.to_numpy().reshape(size, size).round(3)
            hover = "from %{y} to %{x}: %{z}<extra></extra>"
            figure.add_heatmap(z=weights, coloraxis="coloraxis", hovertemplate=hover, row=row + 1, col=column + 1)
            score = final.value[(final.condition == condition) & (final.measure == measure)].max()
            title = (
                f"{DATA_STYLES[condition].label}: {picture.subject.iloc[0]}<br>{label.split()[0].lower()} {score:.2f}"
            )
            figure.layout.annotations[row * across + column].update(text=title, font_size=11)
    figure.update_layout(coloraxis={"colorscale": "Purples", "cmin": 0, "cmax": 1, "colorbar": {"title": "Attention"}})
    figure.update_yaxes(autorange="reversed", dtick=10).update_yaxes(
        title="Position that attends", title_font_size=12, col=1
    )
    figure.update_xaxes(dtick=10).update_xaxes(title="Position attended to", title_font_size=12, row=rows)
    caption = (
        f"{source}. Each condition’s best head on each score, from the first seed, over one short uniform probe. A "
        "previous-token head draws the line just under the diagonal; an induction head, a stripe in the second copy. "
        "A head that looks a fixed distance back can draw one too, but scores low over probes of many lengths."
    )
    return finish(figure, "The heads that formed, or did not", caption, 60 + 150 * rows)


def mixes_figure(grid: pd.DataFrame, source: str) -> go.Figure:
    figure = _grid(len(PROBES), ["The post’s explanation", "Its rival"])
    for row, (probe, label) in enumerate(PROBES.items(), start=1):
        for column, (explanation, axis) in enumerate(_EXPLANATIONS.items(), start=1):
            figure.add_scatter(
                x=grid[explanation],
                y=grid[f"{probe}_performance"],
                mode="markers",
                marker={
                    "color": NEUTRAL.colour,
                    "size": 8,
                    "symbol": ["circle-open" if late else "circle" for late in grid.onset.isna()],
                },
                text=grid.condition,
                hovertemplate="%{text}: %{x:.3f}, %{y:.4f}<extra></extra>",
                row=row,
                col=column,
            )
            # On a logarithmic axis, plotly takes ranges and labels' places as logarithms.
            performance = grid[f"{probe}_performance"]
            points = pd.DataFrame({"x": grid[explanation], "y": np.log10(performance.where(performance > 0))})
            figure.update_xaxes(range=padded_range(points.x), row=row, col=column)
            figure.update_yaxes(range=padded_range(points.y), row=row, col=column)
            named = [grid.condition[grid[explanation].idxmax()], *grid.condition[grid.onset.notna()]]
            highest = performance.groupby(grid.condition).idxmax()
            label_points(figure, row, column, points, {highest[name]: name for name in named}, (205, 240))
            figure.update_xaxes(title=axis, row=len(PROBES), col=column)
        figure.update_yaxes(title=f"{label.capitalize()}: p(right token)", row=row, col=1)
    figure.update_yaxes(type="log", exponentformat="power").update_layout(showlegend=False)
    caption = (
        f"{source}. A point is one of n = {len(grid)} models, trained with both generators mixed from observed (0) to "
        "uniform (1). Open points formed no induction head. Labelled: the mixes that did, and the furthest right."
    )
    return finish(figure, "What final performance follows", caption, 60 + 250 * len(PROBES))


def _family(condition: str) -> str:
    return _FAMILIES[0 if condition.endswith("/kept") else 1 if condition.startswith("kept/") else 2]


def _grid(rows: int, titles: list[str]) -> go.Figure:
    return make_subplots(
        rows, len(titles), shared_xaxes=True, shared_yaxes=True, subplot_titles=titles, vertical_spacing=0
    )


def _add_lines(figure: go.Figure, curves: pd.DataFrame, row: int, column: int) -> None:
    for condition, points in curves.groupby("condition", sort=False):
        style = DATA_STYLES[condition]
        line = go.Scatter(
            x=points.step,
            y=points["mean"],
            name=style.label,
            legendgroup=style.label,
            showlegend=all(trace.name != style.label for trace in figure.data),
            mode="lines+markers",
            line={"color": style.colour, "dash": style.dash, "width": 2},
            marker={"symbol": style.marker, "size": 5},
        )
        figure.add_traces([band(points.step, points.low, points.high, style, opacity=0.15), line], row, column)


def _finish(
    figure: go.Figure, curves: pd.DataFrame, title: str, tokens_per_step: int, source: str, height: int, note: str = ""
) -> go.Figure:
    figure.update_xaxes(
        title=f"Steps of {tokens_per_step:,} tokens", selector=lambda axis: axis.showticklabels is not False
    )
    seeds = curves.seeds.max()
    spread = f"Lines: means over n = {seeds} seeds. Bands: lowest to highest seed." if seeds > 1 else "n = 1 seed."
    return finish(figure, title, f"{source}. {KEY} {spread} {note}", height)
