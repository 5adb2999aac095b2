"""A few general plots. Each escapes all its text, keeps its table's order, and returns a plain plotly figure."""

from collections.abc import Collection, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots

from ..errors import InputError, unknown_name
from .theme import CONDITION_STYLES, GREY, NEUTRAL, Style, finish, line_count, literal, wrapped

# Orange and blue are kept for the conditions.
_COLOURS = (
    "#1b8a5a",
    "#6a3fb5",
    "#8a6d00",
    "#c2185b",
    "#3b4754",
    "#00a3a3",
    "#8fb000",
    "#d98ad9",
    "#7a3b1e",
    "#d62728",
)
_MARKERS = ("square", "triangle-up", "diamond", "cross", "star", "triangle-down", "pentagon")
_CONDITIONS = CONDITION_STYLES | {look.label: look for look in CONDITION_STYLES.values()}
_LOGARITHMIC = {"type": "log", "dtick": 1, "exponentformat": "none"}
_GAP = 70  # pixels between panels


def plot_means(
    means: pd.DataFrame,
    along: str,
    title: str,
    caption: str,
    *,
    series: str | None = None,
    panels: str | None = None,
    facets: str | None = None,
    value: str = "mean",
    label: str = "",
    along_label: str = "",
    style: str = "",
    same_scale: bool = False,
    reference: Mapping[str, Any] | None = None,
    named: Collection[Any] | None = None,
    log: bool = False,
    log_along: bool = False,
) -> go.Figure:
    """Draw each `value`, with its `low` and `high` if it has them: as curves if `along` holds numbers, or else as rows.

    `label` names the values, and `style` formats them. The column `series` gives the colours; if some series are
    `named`, the others' curves are grey. `panels` stand one under another, each with its own scale unless
    `same_scale`, and `facets` side by side. `reference` maps a dashed line's name to its value, or to a value for
    each panel or facet.
    """
    table = _columns(means, along=along, value=value, series=series, panel=panels, facet=facets)
    table = table.astype({"value": float}).assign(low=_optional(means, "low"), high=_optional(means, "high"))
    _require_single(table, ["along", "series"])
    if table.value.isna().all():
        return _nothing(title, caption)
    curves = table.along.dtype.kind in "iuf"
    grey = ~table.series.isin([*named, ""] if curves and named is not None else table.series)
    looks = _looks(table.series[~grey])
    values = {"tickformat": style, "zerolinecolor": "#999", "zerolinewidth": 1} | (_LOGARITHMIC if log else {})
    if curves:
        figure, height = _curves(table, grey, looks, label, along_label or along)
        figure.update_yaxes(values | ({"matches": "y"} if same_scale else {}))
        figure.update_xaxes(_LOGARITHMIC if log_along else {"dtick": 1 if _few_steps(table.along) else None})
    else:
        figure, height = _rows(table, looks, label, along_label)
        figure.update_xaxes(values, rangemode="tozero", matches="x" if same_scale else None)
    figure.update_layout({"yaxis" if curves else "xaxis": {"matches": None}})  # the others match this one
    figure.update_traces({f"{'y' if curves else 'x'}hoverformat": style or ".3~f"})
    _add_references(figure, table, reference or {}, curves)
    _name_traces(figure, label or value, series if table.series.dtype.kind in "iuf" else None)
    return finish(figure, title, _with_intervals(caption, "Bands" if curves else "Whiskers", table.low[~grey]), height)


def plot_points(
    table: pd.DataFrame,
    x: str,
    y: str,
    title: str,
    caption: str,
    *,
    name: str = "head",
    named: Collection[Any] = (),
    series: str | None = None,
    facets: str | None = None,
    x_label: str = "",
    y_label: str = "",
    diagonal: bool = False,
) -> go.Figure:
    """Draw a point for each row. Hover gives its `name`, and the `named` are labelled.

    Columns such as `X_low` and `X_high`, where X is `x` or `y`, give whiskers.
    """
    points = _columns(table, x=x, y=y, point=name, series=series, panel=None, facet=facets)
    for axis, column in {"x": x, "y": y}.items():
        points[f"{axis}_low"], points[f"{axis}_high"] = (_optional(table, f"{column}_{end}") for end in ("low", "high"))
    points = points.dropna(subset=["x", "y"])
    if points.empty:
        return _nothing(title, caption)
    figure, looks = _grid(points, [320]), _looks(points.series)
    for (facet, key), rows in points.groupby(["facet", "series"], sort=False):
        # Neighbours' labels go to different sides.
        turn = rows.x.where(rows.point.isin(list(named))).rank(method="first").fillna(0)
        trace = _series(looks[key] if series else _CONDITIONS.get(facet, NEUTRAL), bool(series)).update(
            x=rows.x,
            y=rows.y,
            error_x=_whiskers(rows.x, rows.x_low, rows.x_high, GREY),
            error_y=_whiskers(rows.y, rows.y_low, rows.y_high, GREY),
            mode="markers+text",
            text=[_shown(point) if place else "" for point, place in zip(rows.point, turn, strict=True)],
            textposition=["top center" if place % 2 else "bottom center" for place in turn],
            cliponaxis=False,
            customdata=[_shown(point) for point in rows.point],
            hovertemplate="%{customdata}: %{x:.3~f}, %{y:.3~f}<extra></extra>",
        )
        figure.add_trace(trace, **_cell(points, "", facet))
    if diagonal:
        ends = [points[["x", "y"]].min(axis=None), points[["x", "y"]].max(axis=None)]
        figure.add_trace(_dashed("equal", ends, ends, "dash").update(showlegend=False), row=1, col="all")
    figure.update_xaxes(title=wrapped(x_label or x, _cell_width(points)))
    figure.update_yaxes(title=wrapped(y_label or y, 45), col=1)
    _name_traces(figure, name)
    return finish(figure, title, _with_intervals(caption, "Whiskers", pd.concat([points.x_low, points.y_low])), 320)


def plot_heads(
    table: pd.DataFrame, value: str, title: str, caption: str, *, facets: str | None = None, label: str = ""
) -> go.Figure:
    """Map each head's `value` by layer. The column `head`, or else `part`, holds names such as L3H1."""
    names = "part" if "part" in table and "head" not in table else "head"
    cells = _columns(table, part=names, value=value, panel=None, facet=facets)
    places = cells.part.astype(str).str.extract(r"^L(?P<layer>\d+)H(?P<number>\d+)$").dropna().astype(int)
    cells = places.join(cells).astype({"value": float})
    _require_single(cells, ["part"])
    if cells.value.isna().all():
        return _nothing(title, caption)
    height = int(np.clip(24 * cells.layer.nunique(), 180, 420))
    figure = _grid(cells, [height])
    for facet, rows in cells.groupby("facet", sort=False):
        grid = rows.pivot(index="layer", columns="number", values="value")
        trace = go.Heatmap(x=grid.columns, y=grid.index, z=grid, coloraxis="coloraxis", hoverongaps=False)
        figure.add_trace(trace.update(hovertemplate="L%{y}H%{x}: %{z:.3~f}<extra></extra>"), **_cell(cells, "", facet))
    bar = {"thickness": 12, "title": {"text": wrapped(label or value, height // 7), "side": "right"}}
    figure.update_coloraxes(_colour_scale(cells.value), colorbar=bar)
    figure.update_xaxes(title="Head", type="category", showgrid=False)
    figure.update_yaxes(type="category", showgrid=False).update_yaxes(title="Layer", col=1)
    _name_traces(figure, label or value)
    return finish(figure, title, caption, height)


def _curves(
    table: pd.DataFrame, grey: pd.Series, looks: Mapping[Any, Style], label: str, along_label: str
) -> tuple[go.Figure, int]:
    panels = list(table.panel.unique())
    heights = [280 if len(panels) == 1 else 180] * len(panels)
    figure = _grid(table, heights, head_panels=bool(label))
    for (panel, facet), rows in table.sort_values("along", kind="stable").groupby(["panel", "facet"], sort=False):
        traces = [_grey_curves(rows[grey[rows.index]])] if grey[rows.index].any() else []
        for key, look in looks.items():
            if not (curve := rows[rows.series == key]).empty:
                look = look if key != "" else _CONDITIONS.get(facet, _CONDITIONS.get(panel, look))
                traces += [_band(curve, look)] if curve.low.notna().any() else []
                mode = "lines+markers" if len(curve) <= 30 else "lines"
                traces.append(_series(look, key != "").update(x=curve.along, y=curve.value, mode=mode))
        place = _cell(table, panel, facet)
        figure.add_traces(traces, place["row"], place["col"])
    for row, panel in enumerate(panels, start=1):
        figure.update_yaxes(title=wrapped(label or _label(panel), heights[0] // 7), row=row, col=1)
    figure.update_xaxes(title=wrapped(along_label, _cell_width(table)), row=len(panels))
    return figure, _stacked(heights)


def _rows(table: pd.DataFrame, looks: Mapping[Any, Style], label: str, along_label: str) -> tuple[go.Figure, int]:
    names = {panel: list(rows.along.unique()) for panel, rows in table.groupby("panel", sort=False)}
    ticks = {name: wrapped(_label(name), 32) for name in table.along.unique()}
    each = max(14 + 9 * len(looks), 6 + 17 * max(map(line_count, ticks.values())))
    heights = [max(60, each * len(listed)) for listed in names.values()]
    figure = _grid(table, heights)
    for (panel, facet, key), rows in table.groupby(["panel", "facet", "series"], sort=False):
        look = looks[key] if key != "" else _CONDITIONS.get(facet, _CONDITIONS.get(panel, NEUTRAL))
        shift = 0.7 * ((list(looks).index(key) + 0.5) / len(looks) - 0.5)
        trace = _series(look, key != "").update(
            x=rows.value,
            y=[names[panel].index(name) + shift for name in rows.along],
            error_x=_whiskers(rows.value, rows.low, rows.high, look.colour),
            mode="markers",
            cliponaxis=False,
            customdata=[_shown(name) for name in rows.along],
            hovertemplate="%{customdata}: %{x}",
        )
        figure.add_trace(trace, **_cell(table, panel, facet))
    for row, listed in enumerate(names.values(), start=1):
        places = {"tickvals": list(range(len(listed))), "ticktext": [ticks[name] for name in listed]}
        figure.update_yaxes(places, range=[len(listed) - 0.5, -0.5], zeroline=False, ticklabelstandoff=6, row=row)
    figure.update_xaxes(title=wrapped(label, int(0.7 * _cell_width(table))), row=len(names))
    return figure.update_yaxes(title=literal(along_label), col=1), _stacked(heights)


def _add_references(figure: go.Figure, table: pd.DataFrame, reference: Mapping[str, Any], curves: bool) -> None:
    for (name, levels), dash in zip(reference.items(), cycle(["dash", "dot", "dashdot", "longdash"])):
        for (panel, facet), rows in table.groupby(["panel", "facet"], sort=False):
            level = levels.get(panel, levels.get(facet)) if hasattr(levels, "get") else levels
            if pd.notna(level):
                place = _cell(table, panel, facet)
                x, y = [rows.along.min(), rows.along.max()], [level, level]
                x, y = (x, y) if curves else (y, figure.get_subplot(**place).yaxis.range)
                figure.add_trace(_dashed(name, x, y, dash), **place)


def _columns(table: pd.DataFrame, **columns: str | None) -> pd.DataFrame:
    """Take these columns under fixed names. One that was not asked for is blank."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"A plot needs a table, not {type(table).__name__}. For a Series, call .reset_index().")
    table = table.reset_index(drop=not any(name and name not in table for name in table.index.names))
    for name in columns.values():
        if name is not None and name not in table:
            raise unknown_name("column", name, map(str, table.columns))
    taken = pd.DataFrame({role: "" if name is None else table[name] for role, name in columns.items()})
    for role in {"series", "panel", "facet"} & set(columns):  # grouping would drop a missing name's rows
        taken[role] = taken[role].astype(object).fillna("(none)").infer_objects()
    return taken


def _optional(table: pd.DataFrame, column: str) -> Any:
    return table[column].astype(float).to_numpy() if column in table else np.nan


def _require_single(table: pd.DataFrame, columns: Sequence[str]) -> None:
    if table.duplicated([*columns, "panel", "facet"]).any():
        raise InputError(
            "Several rows of this table would be drawn in one place. Summarise them first, "
            "or name the column that tells them apart as series, panels or facets."
        )


def _label(name: Any) -> str:
    return _CONDITIONS[name].label if name in _CONDITIONS else f"{name:.6g}" if isinstance(name, float) else str(name)


def _shown(name: Any) -> str:
    return literal(_label(name))


def _in_order(names: pd.Series) -> list[Any]:
    return sorted(names.unique()) if names.dtype.kind in "iuf" else list(names.unique())


def _few_steps(along: pd.Series) -> bool:
    return along.dtype.kind in "iu" and along.max() - along.min() <= 6


def _looks(series: pd.Series) -> dict[Any, Style]:
    names = _in_order(series)
    graded = series.dtype.kind in "iuf"
    colours = cycle(sample_colorscale("Viridis", np.linspace(0, 0.85, len(names))) if graded else _COLOURS)
    markers, fixed = cycle(_MARKERS), _CONDITIONS | {"": NEUTRAL}
    return {name: fixed.get(name) or Style(_label(name), next(colours), next(markers)) for name in names}


def _colour_scale(values: pd.Series) -> dict[str, Any]:
    if values.min() < 0:
        return {"colorscale": "PRGn", "cmid": 0}
    return {"colorscale": "Purples", "cmin": 0, "cmax": values.max() if values.max() > 0 else 1}


def _grid(table: pd.DataFrame, heights: Sequence[int], *, head_panels: bool = True) -> go.Figure:
    """Make a cell for each panel and facet. The cells of a panel share their y axis."""
    panels, facets = table.panel.unique(), table.facet.unique()
    headings = [
        wrapped(" · ".join(filter(None, [_label(panel) if head_panels else "", _label(facet)])), _cell_width(table))
        for panel in panels
        for facet in facets
    ]
    figure = make_subplots(
        len(panels),
        len(facets),
        shared_yaxes=True,
        subplot_titles=headings,
        row_heights=list(heights),
        vertical_spacing=_GAP / _stacked(heights) if len(panels) > 1 else 0,
        horizontal_spacing=0.12 / len(facets),
    )
    return figure.update_annotations(font_size=13)


def _cell(table: pd.DataFrame, panel: Any, facet: Any) -> dict[str, int]:
    return {"row": list(table.panel.unique()).index(panel) + 1, "col": list(table.facet.unique()).index(facet) + 1}


def _cell_width(table: pd.DataFrame) -> int:
    """In characters."""
    return max(10, 72 // table.facet.nunique())


def _stacked(heights: Sequence[int]) -> int:
    return sum(heights) + _GAP * (len(heights) - 1)


def _series(look: Style, in_legend: bool) -> go.Scatter:
    return go.Scatter(
        name=wrapped(look.label, 70),
        legendgroup=look.label,
        showlegend=bool(in_legend),
        marker={"color": look.colour, "symbol": look.marker, "size": 7},
        line={"color": look.colour, "dash": look.dash},
    )


def _band(curve: pd.DataFrame, look: Style) -> go.Scatter:
    known = curve.dropna(subset=["low", "high"])
    return go.Scatter(
        name=f"{literal(look.label)} interval".strip(),
        x=[*known.along, *known.along[::-1]],
        y=[*known.high, *known.low[::-1]],
        mode="lines",
        fill="toself",
        fillcolor=look.colour,
        line={"color": look.colour, "width": 0 if len(known) > 1 else 12},  # one point has no area to fill
        opacity=0.2,
        legendgroup=look.label,
        showlegend=False,
        hoverinfo="skip",
    )


def _grey_curves(rows: pd.DataFrame) -> go.Scatter:
    """One trace with gaps draws hundreds of curves far sooner than a trace for each."""
    gaps = rows.drop_duplicates("series").assign(value=np.nan)
    joined = pd.concat([rows, gaps]).sort_values("series", kind="stable")
    return _series(Style("the others", GREY, "circle"), True).update(
        x=joined.along,
        y=joined.value,
        mode="lines" if rows.along.nunique() > 1 else "markers",
        line_width=1,
        customdata=[_shown(name) for name in joined.series],
        hovertemplate="%{customdata}: %{y}<extra></extra>",
    )


def _dashed(name: str, x: Sequence[float], y: Sequence[float], dash: str) -> go.Scatter:
    return _series(Style(name, "#777", "circle", dash), True).update(
        x=x, y=y, mode="lines", line_width=1.3, legendrank=2000
    )


def _whiskers(values: pd.Series, low: pd.Series, high: pd.Series, colour: str) -> dict[str, Any] | None:
    if low.isna().all():
        return None
    return {"array": high - values, "arrayminus": values - low, "color": colour, "thickness": 1.3, "width": 0}


def _name_traces(figure: go.Figure, default: str, legend_title: str | None = None) -> None:
    """Name every trace, and list each name once in the legend."""
    listed = set()
    for trace in figure.data:
        trace.update(
            name=trace.name or literal(default), showlegend=bool(trace.showlegend) and trace.name not in listed
        )
        listed |= {trace.name} if trace.showlegend else set()
    figure.update_layout(showlegend=bool(listed), legend_title=literal(legend_title or ""))


def _with_intervals(caption: str, marks: str, low: pd.Series) -> str:
    if low.isna().all() or "Bands:" in caption or "Whiskers:" in caption:
        return caption
    return f"{caption.rstrip()}{'.' if caption[-1:].isalnum() else ''} {marks}: 95% intervals."


def _nothing(title: str, caption: str) -> go.Figure:
    figure = go.Figure(layout={"xaxis": {"visible": False}, "yaxis": {"visible": False}})
    figure.add_annotation(text="Nothing to draw", xref="paper", yref="paper", x=0.5, y=0.5, showarrow=False)
    return finish(figure, title, caption, 60)
