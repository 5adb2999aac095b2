"""The report, in a real browser with no network."""

import json
import os
import re
from html import unescape
from xml.etree import ElementTree

import nbformat
import pandas as pd
import plotly.express as px
import plotly.graph_objects as go
import pytest
from browser import HOW_TO_INSTALL, LAYOUT_FAULTS, find_chromium
from drawn_figures import figure_makers, read
from helpers import SCRIPT_PROMPT, loops_table
from made_up_reports import PLOT, Page, cell, dead_links, described_run, notebook, write_report
from playwright.sync_api import sync_playwright

from replication_lib.cli import main
from replication_lib.report import display as show
from replication_lib.report.marked_text import marked_examples
from replication_lib.report.pages import render_report
from replication_lib.report.theme import PLOT_CONFIG, title_of
from replication_lib.runs.folder import RunFolder
from replication_lib.studies.heads.figures import attention_figure

PHONE, NOTEBOOK, DESKTOP = 390, 592, 1100  # windows; the second gives a plot less room than JupyterLab at 1,024 px
LOCAL = ("file:", "data:", "blob:")
UPLOAD = ".modebar-btn[data-title*='Share']"


@pytest.fixture(scope="module")
def tab():
    """One tab serves every test, since plotly's script takes seconds to load in a new one."""
    chromium = find_chromium()
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(HOW_TO_INSTALL)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_context(offline=True).new_page()
        problems = []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda request: request.url.startswith(LOCAL) or problems.append(request.url))
        yield page, problems


@pytest.fixture
def page(tab):
    page, problems = tab
    problems.clear()
    yield page
    assert problems == []


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The browser parses plotly's script anew at each new address."""
    return tmp_path_factory.mktemp("pages")


@pytest.fixture(scope="module")
def figures():
    return {name: draw() for name, draw in figure_makers().items()}


def visit(page, path, width=DESKTOP):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(path.as_uri(), timeout=120_000)


def visit_figures(page, folder, *figures, width=DESKTOP):
    visit(page, write_report(folder, {"a": notebook(cell(*figures))}) / "a.html", width)


def layout_faults(page):
    """Return the faults of each plot that has some, by its place on the page."""
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    found = page.locator(".plot").evaluate_all(f"plots => plots.map({LAYOUT_FAULTS})")
    return {place: faults for place, faults in enumerate(found) if faults}


@pytest.mark.parametrize("width", [PHONE, NOTEBOOK, DESKTOP])
def test_every_figure_fits_with_no_text_cut_off_or_overprinted(page, figures, folder, width):
    visit_figures(page, folder, *figures.values(), width=width)
    assert page.locator(".plot:has(.trace .point, .hm image)").count() == len(figures) - 1  # one is empty
    assert {list(figures)[place]: faults for place, faults in layout_faults(page).items()} == {}
    assert page.locator(UPLOAD).count() == 0


def test_the_layout_check_sees_each_kind_of_fault(page, folder):
    figure = go.Figure(go.Scatter(x=[0, 1], y=[0, 1]), {"title": "long " * 99})
    for text, reach in [("one", -40), ("two", -44), ("far", -150)]:
        figure.add_annotation(x=0.5, y=0.2, text=text, ax=0, ay=reach)
    figure.write_html(folder / "figure.html", include_plotlyjs="directory")
    visit(page, folder / "figure.html")
    faults = page.locator(".js-plotly-plot").evaluate(LAYOUT_FAULTS)
    assert {"overlap: one | two", "a line crosses one"} <= set(faults)
    assert any(fault.startswith("cut off: long") for fault in faults)


def test_panels_stack_when_the_window_narrows_and_a_users_figures_fit_too(page, figures, folder):
    rows = pd.DataFrame({"x": range(6), "kind": list("aabbcc")})
    facets = px.line(rows, "x", "x", facet_col="kind", color="kind", title="A long title of my own " * 4, width=900)
    others = px.imshow([[1, 2], [3, 4]]), px.pie(rows, "kind", "x"), go.Figure(go.Bar(y=[1, 2]))
    visit_figures(page, folder, figures["top_p"], facets, *others)
    columns = """() => [...document.querySelectorAll(".plot")].slice(0, 2).map(plot =>
        new Set([...plot.querySelectorAll(".nsewdrag")].map(panel => panel.getAttribute("x"))).size).join()"""
    assert page.evaluate(columns) == "2,3"
    page.set_viewport_size({"width": PHONE, "height": 800})
    page.wait_for_function(f"({columns})() == '1,1'")
    assert layout_faults(page) == {}
    stacked = page.locator(".plot").first
    assert stacked.locator(".annotation-text").all_text_contents().count("ICL") == 4
    assert stacked.locator(".y2tick text").last.text_content() == "100%"


def test_a_swipe_on_a_plot_scrolls_the_page(page, figures, folder):
    touch = page.context.new_cdp_session(page)
    touch.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    try:
        visit_figures(page, folder, figures["top_p"], width=PHONE)
        panel = page.locator(".nsewdrag").first.bounding_box()
        for step, kind in enumerate(["touchStart", *["touchMove"] * 6]):
            finger = {"x": panel["x"] + 50 + step, "y": panel["y"] + 140 - 20 * step}
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_function("scrollY > 50")
        assert page.locator(".plot").evaluate("plot => plot.layout.yaxis.range") == [-0.04, 1.04]
    finally:
        touch.send("Emulation.setTouchEmulationEnabled", {"enabled": False})


def test_a_plot_saves_as_svg_under_its_title(page, figures, folder):
    visit_figures(page, folder, figures["growth"], figures["contrast_conditions"])
    with page.expect_download() as saving:
        page.locator("figure > button").last.click()
    assert saving.value.suggested_filename == "natural-against-icl.svg"
    svg = ElementTree.parse(saving.value.path()).getroot()
    assert float(svg.get("width")) == page.locator(".plot").last.bounding_box()["width"]
    assert "L3H6" in [text.text for text in svg.iterfind(".//{*}text")]


def test_off_our_pages_no_upload_is_offered_for_our_figures_nor_under_a_notebooks_settings(page, figures, folder):
    plain, buttons = go.Figure(go.Bar(y=[1])), []
    for figure, config in [(plain, None), (plain, PLOT_CONFIG), (figures["growth"], None)]:
        figure.write_html(folder / "figure.html", include_plotlyjs="directory", config=config)
        visit(page, folder / "figure.html")
        assert page.locator(".modebar-btn").count() > 0
        buttons.append(page.locator(UPLOAD).count())
    assert buttons == [1, 0, 0]


def test_the_slider_shows_each_cycles_map(page, figures, folder):
    visit_figures(page, folder, figures["map"])
    plot = page.locator(".plot")
    plot.locator(".slider-rail-touch-rect").click(position={"x": 5, "y": 10})
    plot.get_by_text("ICLcopies: 1,").wait_for()
    curves = read("contrast_curves", "pythia-1.4b-heads").set_index(["condition", "cycle", "head"])
    assert plot.evaluate("plot => plot.data[1].z[4][1]") == pytest.approx(curves["mean"]["icl", 0, "L4H1"], abs=1e-5)


def test_the_front_page_spends_few_words_of_its_own_and_its_links_lead_on(page, folder):
    method = cell(source="x = " + "1 + " * 99, tags=["method"])
    section = notebook("# ours\n## One", method, "## Two", cell(show.answer("loop")))
    write_report(
        folder, {f"s{number}": section for number in range(9)} | {"ours": None}, described_run(profile="smoke")
    )
    visit(page, folder / "index.html", PHONE)
    assert len([word for word in page.inner_text("body").split() if word not in ("ours", "loop")]) <= 45
    page.click(".sections a[href='s8.html']")
    page.click(".contents a >> nth=1")
    assert page.inner_text("h2:target") == "Two"
    assert layout_faults(page) == {}
    page.click(".answer a")
    assert page.inner_text(":target dt") == "loop"


def test_a_real_runs_plots_are_all_drawn_on_a_phone_under_distinct_titles(page, smoke_run):
    titles = []
    for path in sorted(smoke_run[0].glob("notebooks/*.ipynb")):
        outputs = [output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", [])]
        stored = [output.data[PLOT] for output in outputs if PLOT in output.get("data", {})]
        visit(page, smoke_run[0] / "report" / f"{path.stem}.html", PHONE)
        assert page.locator(".plot:has(.trace .point, .hm image)").count() == len(stored), path.stem
        assert layout_faults(page) == {}, path.stem
        assert page.inner_text(".answer")
        titles += [title_of(go.Figure(layout={"title": plot["layout"].get("title")})) for plot in stored]
    assert len(set(titles)) == len(titles) >= 37


def test_a_real_runs_front_page_is_short_and_no_link_is_dead(page, smoke_run):
    report = smoke_run[0] / "report"
    visit(page, report / "index.html")
    assert len(page.inner_text("body").split()) < 400
    assert dead_links(report) == []
    assert any("02_confidence.html#" in link for link in Page((report / "08_scorecard.html").read_text("utf-8")).links)


def test_the_front_page_has_all_its_answers_before_the_data_study_begins(smoke_run):
    def opening(names):
        notebooks = {name: nbformat.read(smoke_run[0] / "notebooks" / f"{name}.ipynb", 4) for name in names}
        front = render_report(RunFolder(smoke_run[0]).stored_run(), notebooks)["index.html"]
        return re.search(r'<ul class="opening">.*?</ul>', front, re.DOTALL)[0]

    order = re.findall(r"\[\d+/\d+\] (\w+)", smoke_run[1].stderr)
    early = opening(order[: order.index("06_synthetic_data")])
    assert order.index("06_synthetic_data") < order.index("07_toy_training")
    assert early == opening(order)
    assert "guard" in early


def test_tokens_on_an_axis_stay_text(page, folder):
    tokens = ["<b>", "$a$", "</b>", "1", "1", "&amp;"]
    figure = attention_figure(pd.DataFrame({"attention": [[0.1] * 6] * 6}), tokens, "L0H0", "a model")
    figure.write_html(folder / "figure.html", include_plotlyjs="directory")
    visit(page, folder / "figure.html")
    assert page.locator(".xtick text").all_text_contents() == tokens


def test_markup_in_a_prompt_or_a_file_name_shows_as_text(page, one_pair_run):
    for path in one_pair_run.glob("report/*.html"):
        assert "<b onmouseover" not in path.read_text(encoding="utf-8")
    visit(page, one_pair_run / "report" / "01_loops.html")
    assert SCRIPT_PROMPT in page.inner_text("main")
    assert "<b onmouseover=pwn()>.jsonl" in page.title()
    assert "<b onmouseover=pwn()>.jsonl" in page.locator(".gtitle-subtitle").first.text_content()
    assert page.locator("[onmouseover]").count() == 0


def test_a_scans_page_draws_its_plots_and_shows_markup_as_text(page, tmp_path):
    markup = "</script><b onmouseover=pwn()>$a$ &amp; "
    log = tmp_path / "<i>.jsonl"
    log.write_text(json.dumps({"text": markup * 4, "<u>": markup}))
    assert main(["scan", str(log), "--by", "<u>", "--out", str(tmp_path)]) == 0
    visit(page, tmp_path / "scan.html", PHONE)
    assert (layout_faults(page), dead_links(tmp_path)) == ({}, [])
    assert page.locator(".plot:has(.trace .point)").count() == 2
    assert markup * 3 in page.inner_text("main")
    assert page.locator(".ytick text").first.text_content() == f"{markup}(n = 1)"
    assert page.locator("[onmouseover]").count() == 0


def test_a_comparison_draws_its_plots_and_shows_markup_as_text(page, smoke_run, one_pair_run, tmp_path):
    assert main(["compare", str(smoke_run[0]), str(one_pair_run), "--out", str(tmp_path / "a.html")]) == 0
    visit(page, tmp_path / "a.html", PHONE)
    assert (layout_faults(page), dead_links(tmp_path)) == ({}, [])
    assert page.locator(".plot:has(.trace .point)").count() == 3
    assert "<b onmouseover=pwn()>.jsonl" in page.inner_text("main")
    assert not re.search(r"\bnan\b", page.inner_text("main"), re.IGNORECASE)


def test_marks_fall_on_the_prompt_the_lead_in_and_each_copy(pythia):
    encode = pythia.vocabulary.encode
    loops = loops_table((encode("Start"), encode(" then") + encode(" <i>🦜\n") * 2))
    spans = re.findall(r'<span title="([^"]*)"[^>]*>([^<]+)</span>', marked_examples(loops, pythia.vocabulary).html)
    assert [(kind, unescape(text)) for kind, text in spans[4:]] == [
        ("prompt", "Start"),
        ("lead-in", " then"),
        ("odd copy", " <i>🦜↵"),
        ("even copy", " <i>🦜↵"),
    ]
