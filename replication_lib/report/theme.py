"""The look that every figure shares."""

import re
import textwrap
from html import escape, unescape
from math import ceil
from typing import NamedTuple

import plotly.graph_objects as go
import plotly.io as pio


class Style(NamedTuple):
    label: str
    colour: str
    marker: str
    dash: str = "solid"


CONDITION_STYLES = {
    "natural": Style("Natural", "#e07000", "x"),
    "icl": Style("ICL", "#1f6fb5", "circle"),
    "icl_prefixed": Style("ICL after unrelated text (control)", "#555f6b", "diamond-open", "dot"),
}
NEUTRAL = Style("", "#3b4754", "circle")
GREY = "#b4bbc3"

# Plotly's own default offers to upload a chart, and so the prompts in it, to its cloud.
PLOT_CONFIG = {
    "showSendToCloud": False,
    "displaylogo": False,
    "responsive": True,
    "toImageButtonOptions": {"format": "svg"},
}
# Plotly reads either case, so our own line breaks can be told from an author's.
_BREAK = "<BR>"
# In characters, to fit 600 pixels: the least that a page gives a plot.
_TITLE_WIDTH, _CAPTION_WIDTH = 68, 96


def configure_notebook_plots() -> None:
    """Make every plotly figure that this kernel shows save as SVG, and offer no upload."""
    for name in pio.renderers:
        if hasattr(renderer := pio.renderers[name], "config"):
            renderer.config = PLOT_CONFIG | (renderer.config or {})


def literal(text: str) -> str:
    """Plotly reads text as HTML, as TeX between dollar signs, and as a template after %{."""
    return escape(text, quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def wrapped(text: str, width: int) -> str:
    """Escape text for plotly, and break it into lines of at most `width` characters, which plotly does not do."""
    lines = textwrap.wrap(text, width, drop_whitespace=False)
    return _BREAK.join(map(literal, lines)).replace(f"{_BREAK} ", f" {_BREAK}").removesuffix(_BREAK)


def line_count(text: str) -> int:
    return text.count(_BREAK) + 1 if text else 0


def plain(text: str) -> str:
    return unescape(text.replace(_BREAK, ""))


def title_of(figure: go.Figure) -> str:
    return plain(figure.layout.title.text or "")


def anchor(text: str) -> str:
    return "-".join(re.findall(r"\w+", text.lower()))


def plot_anchor(title: str) -> str:
    """Name a plot's place on its page. What follows a colon may change with the results, and is left out.

    >>> plot_anchor("Figure 2: what each head says")
    'plot-figure-2'
    """
    return anchor(f"plot {title.partition(':')[0]}")


def finish(figure: go.Figure, title: str, caption: str, height: int) -> go.Figure:
    """Add what lets a figure be read alone, around plots that are `height` pixels tall."""
    title, caption = wrapped(title, _TITLE_WIDTH), wrapped(caption.strip(), _CAPTION_WIDTH)
    headings = max((line_count(note.text) for note in figure.layout.annotations if note.yref == "paper"), default=0)
    top = 30 + 21 * line_count(title) + 16 * line_count(caption) + 17 * headings
    in_legend = [len(trace.name or "") for trace in figure.data if trace.showlegend]
    legend = 22 * ceil(len(in_legend) / max(1, 80 // (max(in_legend, default=0) + 7)))
    axes = {"title": {"font": {"size": 13}, "standoff": 8}}
    figure.update_xaxes(axes).update_yaxes(axes)
    return figure.update_layout(
        template="plotly_white",
        height=top + height + 45 + legend,
        margin={"t": top, "b": 45, "l": 10, "r": 20},
        font={"size": 13, "family": "Arial, Helvetica, Liberation Sans, sans-serif"},
        title={
            "text": title,
            "font": {"size": 16},
            "subtitle": {"text": caption, "font": {"size": 12, "color": "#555"}},
            "x": 0,
            "y": 1,
            "yanchor": "top",
            "pad": {"l": 4, "t": 24 if line_count(title) > 1 else 12},  # plotly hangs several lines by a baseline
        },
        legend={"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom", "traceorder": "normal"},
        modebar_remove=["sendChartToCloud"],  # also where PLOT_CONFIG does not reach, as in `write_html`
    )
