"""Figures of contrast: by cycle, by layer, between conditions, and how far to trust it."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from ...heads.names import locate
from ...heads.readings import COMPARED
from ...loops.pairs import ALIGNMENTS
from ...report.head_points import against, head_points
from ...report.theme import CONDITION_STYLES, GREY, Style, band, finish
from .measures import extreme_heads, ranked

_LABELS = [CONDITION_STYLES[condition].label for condition in COMPARED]
# Orange and blue are kept for the conditions.
_HEAD_COLOURS = ("#1b8a5a", "#c2185b", "#6a3fb5", "#8a6d00", "#00838f", "#d32f2f", "#5d4037", "#7cb342")
_HEAD_MARKERS = ("square", "diamond", "triangle-up", "star", "triangle-down", "cross", "hexagon", "bowtie")
_AXIS = "p(cycle token) − p(rival)"


def contrast_figure(
    curves: pd.DataFrame, ranking: pd.DataFrame, title: str, source: str, paper_heads: Sequence[str] = ()
) -> go.Figure:
    figure = make_subplots(1, 2, shared_yaxes=True, subplot_titles=_LABELS)
    roles = extreme_heads(ranking)
    for column, condition in enumerate(COMPARED, start=1):
        place, rows = {"row": 1, "col": column}, curves[curves.condition == condition]
        by_head = dict(list(rows.groupby("head", sort=False)))
        greys = _with_gaps([by_head[head] for head in by_head if head not in (*roles, *paper_heads)])
        grey = _line(greys, Style("", GREY, "circle"), "other heads", column == 1)
        figure.add_trace(grey.update(line_width=1, marker_size=3), **place)
        steps = rows.drop_duplicates("cycle")
        control = steps.assign(mean=steps.bias_only_contrast, head="bias-only lens")
        figure.add_trace(
            _line(control, Style("", "#111", "circle-open", "dash"), "bias-only lens", column == 1), **place
        )
        for (head, ends), colour, marker in zip(roles.items(), _HEAD_COLOURS, _HEAD_MARKERS, strict=False):
            name = f"{head}: " + ", ".join(f"{end} in {CONDITION_STYLES[which].label}" for which, end in ends)
            style, points = Style(name, colour, marker), by_head[head]
            figure.add_trace(band(points.cycle, points.low, points.high, style, opacity=0.15), **place)
            figure.add_trace(_line(points, style, name, column == 1), **place)
        if named := [by_head[head] for head in paper_heads if head in by_head]:
            black = _line(_with_gaps(named), Style("", "#111", "x"), "the paper’s heads", column == 1)
            figure.add_trace(black.update(line_width=1.5, marker_size=5), **place)
        steps = steps.iloc[:: len(steps) // 7 + 1]
        ticks = [
            f"{s.cycle}<br><span style='font-size:10px'>{s.copies_in_context}<br>{s.n}</span>"
            for s in steps.itertuples()
        ]
        figure.update_xaxes(tickvals=steps.cycle, ticktext=ticks, tickangle=0, zeroline=False, **place)
    figure.update_xaxes(title="Cycle (under it: copies in context, then n pairs)")
    figure.update_yaxes(title=f"Contrast: {_AXIS}", col=1)
    caption = (
        f"{source}. Lines: means over pairs. In colour: each condition’s two highest and two lowest heads over "
        f"{window(ranking)}, with 95% intervals, resampling units. At the same cycle, ICL has seen one more copy."
    )
    return finish(figure, title, caption, 440)


def map_figure(curves: pd.DataFrame, source: str) -> go.Figure:
    figure = make_subplots(1, 2, shared_yaxes=True, subplot_titles=_LABELS)
    placed = curves.join(pd.DataFrame(map(locate, curves["head"]), curves.index, ["layer", "number"]))
    every = {"index": range(placed.layer.max() + 1), "columns": range(placed.number.max() + 1)}
    steps: list[dict[str, Any]] = []
    for cycle, rows in placed.groupby("cycle"):
        panels = [rows[rows.condition == condition] for condition in COMPARED]
        # A hybrid model has layers without heads, whose rows stay blank.
        maps = [panel.pivot_table("mean", "layer", "number").reindex(**every).round(5) for panel in panels]
        maps = [values.astype(object).where(values.notna(), None).to_numpy().tolist() for values in maps]
        titles = {
            f"annotations[{index}].text": f"{_LABELS[index]}<br>copies: {row.copies_in_context}, n = {row.n}"
            for index, row in enumerate(panel.iloc[0] for panel in panels)
        }
        steps.append({"label": str(cycle), "method": "update", "args": [{"z": maps}, titles]})
    shown = min(2, len(steps) - 1)
    data, titles = steps[shown]["args"]
    for column, values in enumerate(data["z"], start=1):
        hover = "L%{y}H%{x}: %{z:.3f}<extra></extra>"
        cells = go.Heatmap(z=values, coloraxis="coloraxis", hovertemplate=hover, hoverongaps=False, xgap=1, ygap=1)
        figure.add_trace(cells, row=1, col=column)
    reach = curves["mean"].abs().max()
    figure.plotly_relayout(titles)
    figure.update_layout(
        coloraxis={"colorscale": "PRGn", "cmin": -reach, "cmax": reach, "colorbar": {"title": "Contrast"}},
        sliders=[{"steps": steps, "active": shown, "currentvalue": {"prefix": "Cycle "}, "pad": {"t": 55}}],
    )
    figure.update_xaxes(title="Head", dtick=placed.number.max() // 8 + 1, showgrid=False, zeroline=False)
    figure.update_yaxes(dtick=placed.layer.max() // 16 + 1, showgrid=False, zeroline=False).update_yaxes(
        title="Layer", col=1
    )
    caption = f"{source}. Means over n pairs of {_AXIS}, on one colour scale for every cycle."
    return finish(figure, "Contrast by layer and head", caption, 380)


def conditions_figure(ranking: pd.DataFrame, source: str) -> go.Figure:
    titles = {"cycle": "The paper’s numbering", "copies_in_context": "Equal copies"}
    panels = {
        f"{titles[alignment]}: {window(ranking, alignment)}": against(
            *(ranked(ranking, c, alignment) for c in COMPARED)
        )
        for alignment in ALIGNMENTS
        if not ranked(ranking, "icl", alignment).empty
    }
    caption = (
        f"{_sample(ranking, source)} Whiskers: 95% intervals, resampling units. Dashed: the same in both conditions."
    )
    labels = "Contrast in Natural", "Contrast in ICL"
    return head_points(panels, extreme_heads(ranking), "Natural against ICL", labels, caption, diagonal=True)


def attribution_figure(ranking: pd.DataFrame, source: str) -> go.Figure:
    rankings = {condition: ranked(ranking, condition).set_index("head") for condition in COMPARED}
    panels = {key: pd.DataFrame({"x": rows["mean"], "y": rows.direct_attribution}) for key, rows in rankings.items()}
    named = {*extreme_heads(ranking), *(head for rows in panels.values() for head in rows.y.nlargest(2).index)}
    labels = "Contrast", "Direct attribution: cycle token − rival (logits)"
    caption = f"{_sample(ranking, source)} Means over {window(ranking)}."
    return head_points(panels, named, "What the lens reads, and what the head adds to the logits", labels, caption)


def lenses_figure(rankings: Mapping[str, pd.DataFrame], source: str) -> go.Figure:
    panels = {c: against(ranked(rankings["prompt"], c), ranked(rankings["document"], c)) for c in COMPARED}
    named = {head for ranking in rankings.values() for c in COMPARED for head in ranked(ranking, c)["head"][:2]}
    labels = "Contrast under the prompt lens", "Contrast under the document lens"
    caption = (
        f"{_sample(rankings['prompt'], source)} Means over {window(rankings['prompt'])}. "
        "Whiskers: 95% intervals, resampling units. Dashed: the same under both lenses."
    )
    return head_points(panels, named, "The same heads under two lenses", labels, caption, diagonal=True)


def stability_figure(ranking: pd.DataFrame, source: str, count: int = 10) -> go.Figure:
    figure = make_subplots(1, 2, subplot_titles=_LABELS)
    for column, condition in enumerate(COMPARED, start=1):
        rows, style = ranked(ranking, condition).head(count), CONDITION_STYLES[condition]
        figure.add_scatter(
            x=rows["rank"],
            y=rows["head"],
            error_x={"array": rows.worst_rank - rows["rank"], "arrayminus": rows["rank"] - rows.best_rank},
            mode="markers",
            marker={"color": style.colour, "symbol": style.marker, "size": 9},
            text=[
                "" if pd.isna(share) else f", in the top two in {share:.0%} of resamples"
                for share in rows.top_two_share
            ],
            hovertemplate="%{y}: rank %{x}%{text}<extra></extra>",
            row=1,
            col=column,
        )
    figure.update_xaxes(title="Rank by mean contrast (1 is highest)", tickformat="d", zeroline=False)
    figure.update_yaxes(autorange="reversed").update_layout(showlegend=False)
    caption = f"{_sample(ranking, source)} Ranked over {window(ranking)}. Whiskers: 95% of ranks, resampling units."
    return finish(figure, "How stable the ranking is", caption, 340)


def window(ranking: pd.DataFrame, alignment: str = "cycle") -> str:
    """Name the steps that a ranking averages over."""
    first, last = ranked(ranking, "natural", alignment)[["first_step", "last_step"]].iloc[0]
    span = f"{first}" if first == last else f"{first} to {last}"
    return f"{span} copies" if alignment != "cycle" else f"cycle{'' if first == last else 's'} {span}"


def _sample(ranking: pd.DataFrame, source: str) -> str:
    return f"{source}. A point is a head; n = {ranked(ranking, 'natural').n.max():,} pairs."


def _with_gaps(curves: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join curves for one trace: a trace for each of a thousand heads would make the page crawl."""
    gap = pd.DataFrame({"cycle": [float("nan")], "mean": float("nan"), "head": ""})
    return pd.concat([gap, *(part for curve in curves for part in (curve, gap))])


def _line(points: pd.DataFrame, style: Style, name: str, in_legend: bool) -> go.Scatter:
    return go.Scatter(
        x=points.cycle,
        y=points["mean"],
        name=name,
        legendgroup=name,
        showlegend=in_legend,
        mode="lines+markers",
        line={"color": style.colour, "dash": style.dash, "width": 2},
        marker={"symbol": style.marker, "size": 7},
        text=points["head"],
        hovertemplate="%{text}: %{y:.3f}<extra></extra>",
    )
