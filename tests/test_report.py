"""The report, in a real browser with no network."""

import json
import os
import re
from html import unescape
from xml.etree import ElementTree

import nbformat
import pandas as pd
import plotly.graph_objects as go
import pytest
from browser import HOW_TO_INSTALL, LAYOUT_FAULTS, find_chromium
from drawn_figures import drawn_figures, made_up
from helpers import SCRIPT_PROMPT, loops_table
from made_up_reports import PLOT, cell, dead_links, notebook, write_report
from playwright.sync_api import sync_playwright

import replication_lib as rl
from replication_lib.cli import main
from replication_lib.report.theme import PLOT_CONFIG

PHONE, DESKTOP = 390, 1100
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
    return drawn_figures()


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


def test_every_figure_fits_at_its_narrowest_with_no_text_cut_off_or_overprinted(page, figures, folder):
    visit_figures(page, folder, *figures.values(), width=PHONE)
    assert page.locator(".plot:has(.trace .point, .hm image)").count() == len(figures) - 1  # one is empty
    assert {list(figures)[place]: faults for place, faults in layout_faults(page).items()} == {}
    assert page.locator(UPLOAD).count() == 0


def test_the_layout_check_sees_each_kind_of_fault(page, folder):
    figure = go.Figure(go.Scatter(x=[0, 1], y=[0, 1]), {"title": "long " * 99, "height": 220})
    for text, reach in [("one", -40), ("two", -44)]:
        figure.add_annotation(x=0.5, y=0.2, text=text, ax=0, ay=reach)
    visit_figures(page, folder, figure)
    assert {fault[:7] for fault in layout_faults(page)[0]} == {"overlap", "cut off", "a panel"}


def test_a_figure_saved_small_leaves_half_its_height_to_its_plots(page, folder):
    table = made_up(measure=["Probability", "Entropy"], condition=["natural", "icl"], copy=range(10))
    figure = rl.plot_means(table, "copy", "Title", "A caption. " * 12, series="condition", panels="measure")
    visit_figures(page, folder, figure.update_layout(width=650, height=420))
    assert sum(panel.bounding_box()["height"] for panel in page.locator(".nsewdrag").all()) > 200
    assert layout_faults(page) == {}


def test_a_swipe_on_a_plot_scrolls_the_page(page, figures, folder):
    touch = page.context.new_cdp_session(page)
    touch.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    try:
        visit_figures(page, folder, figures["curves"], width=PHONE)
        panel = page.locator(".nsewdrag").first.bounding_box()
        for step, kind in enumerate(["touchStart", *["touchMove"] * 6]):
            finger = {"x": panel["x"] + 50 + step, "y": panel["y"] + 140 - 20 * step}
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_function("scrollY > 50")
        assert page.locator(".plot").evaluate("plot => plot.layout.yaxis.autorange")
    finally:
        touch.send("Emulation.setTouchEmulationEnabled", {"enabled": False})


def test_a_plot_saves_as_svg_under_its_title(page, figures, folder):
    visit_figures(page, folder, figures["curves"], figures["heads"])
    with page.expect_download() as saving:
        page.locator("figure > button").last.click()
    assert saving.value.suggested_filename == "heads.svg"
    svg = ElementTree.parse(saving.value.path()).getroot()
    assert float(svg.get("width")) == page.locator(".plot").last.bounding_box()["width"]
    assert "Natural" in [text.text for text in svg.iterfind(".//{*}text")]


def test_off_our_pages_no_upload_is_offered_for_our_figures_nor_under_a_notebooks_settings(page, figures, folder):
    plain, buttons = go.Figure(go.Bar(y=[1])), []
    for figure, config in [(plain, None), (plain, PLOT_CONFIG), (figures["curves"], None)]:
        figure.write_html(folder / "figure.html", include_plotlyjs="directory", config=config)
        visit(page, folder / "figure.html")
        assert page.locator(".modebar-btn").count() > 0
        buttons.append(page.locator(UPLOAD).count())
    assert buttons == [1, 0, 0]


def test_on_a_phone_the_navigation_shows_the_current_page_and_a_tables_text_stays_wide(page, folder):
    samples = pd.DataFrame({"condition": ["natural"], "top_p": 0.9, "copies_in_context": 3, "text": "a word " * 60})
    shown = cell(rl.answer("A loop."), rl.details("Samples", samples), source="x = " + "1 + " * 99, tags=["method"])
    write_report(folder, {f"s{number}": notebook("# A title of some length", shown) for number in range(9)})
    visit(page, folder / "s7.html", PHONE)
    current = page.locator("[aria-current]").bounding_box()
    assert 0 <= current["x"] <= PHONE - current["width"]
    page.click("text=Samples")
    assert page.locator("td").last.bounding_box()["width"] > 300
    assert layout_faults(page) == {}
    page.click(".answer a")
    assert page.inner_text(":target dt") == "loop"


def test_a_real_runs_plots_are_all_drawn_and_fit_on_a_phone(page, smoke_run):
    for path in sorted(smoke_run[0].glob("notebooks/*.ipynb")):
        outputs = [output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", [])]
        visit(page, smoke_run[0] / "report" / f"{path.stem}.html", PHONE)
        stored = sum(PLOT in output.get("data", {}) for output in outputs)
        assert page.locator(".plot:has(.trace, .hm image)").count() == stored, path.stem
        assert layout_faults(page) == {}, path.stem
        assert page.inner_text(".answer")


def test_a_real_runs_front_page_leads_to_each_figure_of_the_sources_and_no_link_is_dead(page, smoke_run):
    report = smoke_run[0] / "report"
    visit(page, report / "index.html")
    rows = page.locator(".reproductions tr:has(a)").all()
    links = [(row.locator("b").inner_text(), row.locator("a").get_attribute("href")) for row in rows]
    for name in ("Table 2", "Figure 1", "Figure 2", "Figure 3", "training curves"):
        landings = [link for figure, link in links if name in figure]
        assert landings and all(name.lower().replace(" ", "-") in link for link in landings), links
    assert dead_links(report) == []


def test_names_in_a_plot_stay_text(page, folder):
    names = ["<b>", "$a$", "1", "01", "&amp;", "%{meta}"]
    table = made_up(name=names, other=["<i>"])
    figures = [
        rl.plot_means(table, "name", "<u>$t$", "<s>"),
        rl.plot_means(table, "other", "", "", series="name").update_layout(meta="replaced"),
    ]
    visit_figures(page, folder, *figures)
    assert page.locator(".plot").first.locator(".ytick text").all_text_contents() == names
    assert page.locator(".legendtext").all_text_contents() == names
    title, caption, *_ = page.locator(".gtitle, .gtitle-subtitle").all_text_contents()
    assert (title, caption[:3]) == ("<u>$t$", "<s>")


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
    assert page.locator(".plot:has(.trace .point)").count() == page.locator(".plot").count() > 0
    assert "<b onmouseover=pwn()>.jsonl" in page.inner_text("main")
    assert not re.search(r"\bnan\b", page.inner_text("main"), re.IGNORECASE)


def test_marks_fall_on_the_prompt_the_lead_in_and_each_copy(pythia):
    encode = pythia.vocabulary.encode
    loops = loops_table((encode("Start"), encode(" then") + encode(" <i>🦜\n") * 2))
    spans = re.findall(r'<span title="([^"]*)"[^>]*>([^<]+)</span>', rl.show_loops(pythia, loops).html)
    assert [(kind, unescape(text)) for kind, text in spans[4:]] == [
        ("prompt", "Start"),
        ("lead-in", " then"),
        ("odd copy", " <i>🦜↵"),
        ("even copy", " <i>🦜↵"),
    ]
