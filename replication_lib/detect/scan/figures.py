"""Figures of a scan."""

from collections import Counter

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from ...errors import printable
from ...report.theme import NEUTRAL, finish, literal, whiskers


def shortened(name: str, most: int) -> str:
    """Keep both ends, since the names of models and files often differ only at one.

    >>> shortened("lab/large-model-step-2000", 13)
    'lab/la…p-2000'
    """
    name = printable(name.replace("\n", " "))
    return name if len(name) <= most else f"{name[: (most - 1) // 2]}…{name[-(most // 2) :]}"


def lengths_figure(onsets: Counter[int], periods: Counter[int], source: str) -> go.Figure:
    """Bins double in width, since one text's loop can be a thousand times another's."""
    figure = make_subplots(1, 2)
    axes = {"Onset (characters before the loop)": onsets, "Period (characters in the unit)": periods}
    for column, (label, values) in enumerate(axes.items(), start=1):
        counts = np.bincount([value.bit_length() for value in values], list(values.values()))
        bins = [str(bits) if bits < 2 else f"{2 ** (bits - 1):,}–{2**bits - 1:,}" for bits in range(len(counts))]
        first = int(counts.nonzero()[0][0])
        bars = go.Bar(x=bins[first:], y=counts[first:], marker_color=NEUTRAL.colour)
        figure.add_trace(bars.update(hovertemplate="%{x} characters: %{y}<extra></extra>"), row=1, col=column)
        figure.update_xaxes(title=label, type="category", row=1, col=column)
        figure.update_yaxes(title="Texts", dtick=1 if counts.max() < 8 else None, row=1, col=column)
    caption = f"{source}. The longest loop of each of {onsets.total():,} texts. Each bin is twice as wide as the last."
    return finish(figure.update_layout(showlegend=False), "When loops start, and how long units are", caption, 340)


def rates_figure(rates: pd.DataFrame, source: str) -> go.Figure:
    places = list(range(len(rates)))
    labels = [f"{literal(shortened(row.value, 50))} (n = {row.texts:,})" for row in rates.itertuples()]
    points = go.Scatter(
        x=rates.rate,
        y=places,
        mode="markers",
        marker={"color": NEUTRAL.colour, "size": 9},
        error_x=whiskers(rates.rate, rates.low, rates.high),
        text=labels,
        hovertemplate="%{text}: %{x:.1%}<extra></extra>",
    )
    figure = go.Figure(points).update_xaxes(title="Share of texts with a loop", tickformat=".1~%", rangemode="tozero")
    figure.update_yaxes(
        tickvals=places, ticktext=labels, range=[len(rates) - 0.5, -0.5], zeroline=False, ticklabelstandoff=10
    )
    title = f"Loops by {literal(shortened(rates.column.iloc[0], 50))}"
    return finish(figure, title, f"{source}. Whiskers: 95% Wilson intervals.", 100 + 26 * len(rates))
