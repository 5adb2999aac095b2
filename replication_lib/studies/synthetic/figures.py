"""Figures of the semi-synthetic data."""

from collections.abc import Mapping

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from ...methods.synthetic.conditions import NO_REPEATS
from ...report.theme import Style, finish

# Colour tells the sequence tokens' generator, and the dash the others'; shades keep each condition apart.
DATA_STYLES = {
    name: Style(name.replace("_", " "), colour, marker, dash)
    for name, colour, marker, dash in [
        ("kept/kept", "#111111", "circle", "solid"),
        ("kept/uniform", "#6a3fb5", "square", "dash"),
        ("kept/observed", "#b07fe0", "diamond", "dot"),
        ("uniform/kept", "#00838f", "circle", "solid"),
        ("uniform/uniform", "#1b8a3a", "square", "dash"),
        ("uniform/observed", "#8bb82d", "diamond", "dot"),
        ("observed/kept", "#c62828", "circle", "solid"),
        ("observed/uniform", "#e86aa6", "square", "dash"),
        ("observed/observed", "#b08900", "diamond", "dot"),
        (NO_REPEATS, "#8b949e", "x", "dashdot"),
    ]
}
KEY = "Conditions are written sequence/non-sequence."


def frequency_figure(distributions: pd.DataFrame, kind: str, tokens: int, source: str) -> go.Figure:
    """Draw rank against frequency for "tokens" or "bigrams"."""
    panels = {f"sequence_{kind}": f"Sequence {kind}", f"non_sequence_{kind}": f"Non-sequence {kind}"}
    figure = _panels(distributions, panels).update_xaxes(type="log", dtick=1, title="Rank")
    figure.update_yaxes(type="log", dtick=1).update_yaxes(title="Occurrences", col=1).update_yaxes(matches="y", col=2)
    caption = (
        f"{source}; n = {tokens:,} tokens. {KEY} The populations are found afresh in each condition’s rows, so a "
        "chance repeat moves its tokens into the sequence population. Lines coincide where a population is kept."
    )
    return finish(figure, f"The frequencies of {kind}, by rank", caption, 400)


def structure_figure(distributions: pd.DataFrame, tokens: int, source: str) -> go.Figure:
    axes = {"offset": "Offset (tokens)", "per_row": "Repetitions in the row", "per_column": "Column (position)"}
    titles = {
        "offset": "Repetitions at each offset",
        "per_row": "Rows with so many",
        "per_column": "Repetitions in each column",
    }
    figure = _panels(distributions, titles).update_yaxes(rangemode="tozero").update_yaxes(title="Count", col=1)
    for column, title in enumerate(axes.values(), start=1):
        figure.update_xaxes(title=title, col=column)
    caption = (
        f"{source}; n = {tokens:,} tokens. {KEY} Every original repeat survives, so lines part only by chance repeats."
    )
    return finish(figure, "The structure of the repeats", caption, 340)


def _panels(distributions: pd.DataFrame, titles: Mapping[str, str]) -> go.Figure:
    figure = make_subplots(1, len(titles), subplot_titles=list(titles.values()))
    for column, statistic in enumerate(titles, start=1):
        for condition, rows in distributions[distributions.statistic == statistic].groupby("condition", sort=False):
            style = DATA_STYLES[condition]
            figure.add_scatter(
                x=rows.x,
                y=rows["count"],
                name=style.label,
                legendgroup=condition,
                showlegend=column == len(titles),
                mode="lines+markers",
                line={"color": style.colour, "dash": style.dash, "width": 1.5},
                marker={"symbol": style.marker, "size": 5, "maxdisplayed": 6},
                row=1,
                col=column,
            )
    return figure
