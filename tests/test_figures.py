"""Figures, by the values that they draw."""

import json

import numpy as np
import pandas as pd
import plotly.express as px
import plotly.graph_objects as go
import plotly.io as pio
import pytest
from drawn_figures import read, stored_picture
from made_up_reports import PLOT

from replication_lib.report import theme
from replication_lib.report.fitting import fitted
from replication_lib.report.head_points import head_points
from replication_lib.studies.confidence.figures import growth_figure
from replication_lib.studies.heads.contrast_figures import map_figure


def test_the_front_pages_picture_is_naturals_probability_by_copies_written():
    curves = read("confidence_curves")
    rows = curves.set_index(["alignment", "condition", "measure"]).sort_index(kind="stable")
    rows = rows.loc["copies_in_context", "natural", "probability"].sort_values("step")
    band, line = growth_figure(curves, "a model").data
    assert (list(line.x), list(line.y)) == (list(range(10)), list(rows["mean"]))
    assert list(band.y) == [*rows.high, *rows.low[::-1]]


def test_a_head_map_leaves_layers_without_heads_blank():
    curves = read("contrast_curves")
    figure = map_figure(curves[curves["head"].str.match("L[25]H")], "a hybrid model")
    means = curves.set_index(["condition", "cycle", "head"])["mean"]
    for cycle, step in enumerate(figure.layout.sliders[0].steps):
        icl = np.array(step.args[0]["z"][1], float)
        assert list(np.flatnonzero(~np.isnan(icl).all(1))) == [2, 5]
        assert icl[5, 3] == pytest.approx(means["icl", cycle, "L5H3"], abs=1e-5)


def test_the_papers_heads_are_marked_in_its_model_alone():
    means = read("contrast_curves", "pythia-1.4b-heads").set_index(["condition", "head", "cycle"])["mean"]
    marked = stored_picture("pythia-1.4b-heads", "contrast").select_traces({"name": "the paper’s heads"})
    for condition, trace in zip(("natural", "icl"), marked, strict=True):
        drawn = {(head, x): y for head, x, y in zip(trace.text, trace.x, trace.y, strict=True) if head}
        assert drawn == means[condition][["L4H4", "L9H9", "L8H12", "L10H2"]].to_dict()
    assert "the paper’s heads" not in [trace.name for trace in stored_picture("pythia-70m", "contrast").data]


def test_the_contests_winner_is_on_top_and_labelled_in_every_panel():
    figure, winner = stored_picture("pythia-70m", "contest"), read("remedy_standings").iloc[0]
    own = read("remedy_scores").query(f"held_out and remedy == '{winner.remedy}' and strength == {winner.strength}")
    means = own.set_index("measure")["mean"]
    on_top = {trace.xaxis: (trace.x[0], trace.y[0]) for trace in figure.data}
    assert {note.xref: (note.x, note.y) for note in figure.layout.annotations} == on_top
    assert [note.text for note in figure.layout.annotations] == ["frequency penalty 2"] * 9
    assert on_top["x"] == (means.loss_distance, means.prevented)
    assert on_top["x9"] == (means.repeated_4grams_icl, means.escaped_icl)


def test_heads_on_one_spot_get_labels_apart_and_an_unmeasured_one_gets_none():
    points = pd.DataFrame({"x": [0, 0, 0, np.nan], "y": 0.0}, ["L0H0", "L0H1", "L0H2", "L0H3"])
    notes = head_points({"": points}, points.index, "title", ("x", "y"), "caption").layout.annotations
    assert sorted(note.text for note in notes) == ["L0H0", "L0H1", "L0H2"]
    assert len({(note.ax, note.ay) for note in notes}) == 3


def test_a_title_reads_the_same_at_any_width():
    title = "Confidence in the next copy & more: prior overlap of one half or less"
    figure = theme.finish(go.Figure(), theme.literal(title), "caption", 300)
    assert figure.layout.title.text != theme.literal(title)
    assert theme.title_of(figure) == theme.title_of(theme.fit(figure, 300)) == title
    assert theme.fit(figure, 1000).layout.title.text == theme.literal(title)


def test_a_users_uneven_panels_stay_where_they_are():
    figure = json.loads(px.scatter(x=[1, 2], y=[1, 2], marginal_x="box", marginal_y="box").to_json())
    layout = fitted(figure, 350)["layout"]
    axes = [name for name in layout if "axis" in name]
    assert len(axes) == 8
    assert all(layout[name]["domain"] == figure["layout"][name]["domain"] for name in axes)


def test_a_notebooks_figures_carry_the_setting_that_removes_the_upload_button(monkeypatch):
    monkeypatch.setattr(pio.renderers, "_renderers", {"plotly_mimetype": pio.base_renderers.PlotlyRenderer()})
    theme.configure_notebook_plots()
    config = pio.renderers["plotly_mimetype"].to_mimebundle(go.Figure().to_dict())[PLOT]["config"]
    assert (config["showSendToCloud"], config["toImageButtonOptions"]["format"]) == (False, "svg")
