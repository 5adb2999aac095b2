"""The general plots, by the values that they draw."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import plotly.io as pio
import pytest
from drawn_figures import CONDITIONS, drawn_figures, made_up
from hypothesis import example, given, settings
from hypothesis import strategies as st
from made_up_reports import PLOT

import replication_lib as rl
from replication_lib.report.theme import configure_notebook_plots, title_of, wrapped


def caption_of(figure):
    return figure.layout.title.subtitle.text


def test_a_curve_and_its_band_hold_the_tables_values_in_its_conditions_look():
    table = made_up(measure=["a", "b"], condition=["icl", "natural"], copy=[3, 1, 2])
    figure = rl.plot_means(table, "copy", "title", "caption", series="condition", panels="measure")
    rows = table.query("measure == 'b' and condition == 'natural'").sort_values("copy")
    band, line = figure.select_traces({"legendgroup": "Natural"}, row=2)
    assert (list(line.x), list(line.y)) == ([1, 2, 3], list(rows["mean"]))
    assert list(band.y) == [*rows.high, *rows.low[::-1]]
    legend = {trace.name: (trace.marker.color, trace.marker.symbol) for trace in figure.data if trace.showlegend}
    assert legend == {"Natural": ("#e07000", "x"), "ICL": ("#1f6fb5", "circle")}


def test_each_row_stands_at_its_own_label_though_panels_hold_different_rows():
    table = made_up(panel=["a", "b"], remedy=["z", "y", "x"]).drop(3)
    figure = rl.plot_means(table, "remedy", "title", "caption", panels="panel")
    (points,), rows = figure.select_traces(row=2), table.query("panel == 'b'")
    labels = dict(zip(figure.layout.yaxis2.tickvals, figure.layout.yaxis2.ticktext, strict=True))
    assert [(labels[y], x) for x, y in zip(points.x, points.y, strict=True)] == [*zip("yx", rows["mean"], strict=True)]
    assert (points.error_x.array, points.error_x.arrayminus) == (pytest.approx([0.2] * 2), pytest.approx([0.1] * 2))


@pytest.mark.parametrize(("along", "marks"), [([1, 2], "Bands"), (["a", "b"], "Whiskers")])
def test_a_caption_promises_an_interval_only_if_one_is_drawn(along, marks):
    table = made_up(x=along).rename(columns={"mean": "median"})

    def caption(table, text="A model"):
        return caption_of(rl.plot_means(table, "x", "title", text, value="median"))

    assert caption(table) == f"A model. {marks}: 95% intervals."
    assert caption(table.assign(low=np.nan, high=np.nan)) == caption(table[["x", "median"]]) == "A model"
    assert caption(table, f"{marks}: all seeds.") == f"{marks}: all seeds."


def test_series_that_are_not_named_are_grey_and_not_joined_to_each_other():
    table = made_up(head=["L0H0", "L0H1", "L0H2"], cycle=[0, 1])
    grey, _, named = rl.plot_means(table, "cycle", "title", "", series="head", named=["L0H1"]).data
    means = table["mean"].to_numpy()
    np.testing.assert_equal(grey.y, [*means[:2], np.nan, *means[4:], np.nan])
    assert (named.name, list(named.y)) == ("L0H1", list(means[2:4]))


def test_a_reference_is_drawn_only_in_the_panels_that_it_is_given_for():
    table = made_up(measure=["a", "b"], x=[1, 5])
    figure = rl.plot_means(table, "x", "title", "", panels="measure", reference={"human": {"b": 0.25}, "all": 1})
    drawn = [(trace.name, trace.yaxis, *trace.y) for trace in figure.data if trace.name in ("human", "all")]
    assert drawn == [("human", "y2", 0.25, 0.25), ("all", "y", 1, 1), ("all", "y2", 1, 1)]


def test_a_point_carries_its_own_name_and_whiskers():
    table = pd.DataFrame({"head": ["L0H0", "L0H1", "L0H2"], "a": [np.nan, 2, 3], "b": [4, 5, 6], "b_low": [0, 1, 4]})
    (points,) = rl.plot_points(table.assign(b_high=9).set_index("head"), "a", "b", "t", "", named=["L0H0", "L0H2"]).data
    drawn = zip(points.x, points.y, points.text, points.error_y.arrayminus, strict=True)
    assert list(drawn) == [(2, 5, "", 4), (3, 6, "L0H2", 2)]


def test_a_map_of_heads_puts_each_in_its_layer_and_leaves_the_unmeasured_blank():
    table = pd.DataFrame({"part": ["L10H1", "L2MLP", "L2H0", "L2H1"], "effect": [3, 9, -1, 2]}, index=[0, 0, 1, 1])
    figure = rl.plot_heads(table, "effect", "title", "")
    assert ([*figure.data[0].y], [*figure.data[0].x], figure.layout.coloraxis.cmid) == ([2, 10], [0, 1], 0)
    np.testing.assert_equal(figure.data[0].z, [[-1, 2], [np.nan, 3]])


def test_a_table_that_would_be_drawn_wrongly_is_refused():
    table = made_up(condition=CONDITIONS, x=[1, 2])
    with pytest.raises(rl.InputError, match="series, panels or facets"):
        rl.plot_means(table, "x", "title", "")
    with pytest.raises(rl.InputError, match='no column "mean"'):
        rl.plot_means(table.rename(columns={"mean": "median"}), "x", "title", "", series="condition")
    with pytest.raises(rl.InputError, match="one row"):
        rl.in_words(table)


def test_every_trace_has_a_name():
    assert all(trace.name for figure in drawn_figures().values() for trace in figure.data)


@settings(max_examples=50)
@given(st.text("ab /-&<>$%{猫", max_size=60), st.integers(1, 20))
@example("<BR> &amp;", 4)
def test_a_title_reads_the_same_however_it_is_broken(title, width):
    assert title_of(go.Figure(layout={"title": wrapped(title, width)})) == title


def test_a_notebooks_figures_carry_the_setting_that_removes_the_upload_button(monkeypatch):
    monkeypatch.setattr(pio.renderers, "_renderers", {"plotly_mimetype": pio.base_renderers.PlotlyRenderer()})
    configure_notebook_plots()
    config = pio.renderers["plotly_mimetype"].to_mimebundle(go.Figure().to_dict())[PLOT]["config"]
    assert (config["showSendToCloud"], config["toImageButtonOptions"]["format"]) == (False, "svg")
