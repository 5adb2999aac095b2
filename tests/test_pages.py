"""What the report's pages hold, and in what order."""

import re
from base64 import b64encode
from html import escape

import pandas as pd
import plotly.graph_objects as go
import pytest
from made_up_reports import Page, cell, dead_links, described_run, notebook, write_report
from nbformat.v4 import new_output

from replication_lib.report import display as show
from replication_lib.report.glossary import TermLinks, topics
from replication_lib.report.pages import render_page, render_report
from replication_lib.report.wording import caveats, source

MARKUP = "</script><b onmouseover=pwn()>"


def pages(*cells, run=None):
    """Render one notebook, and return its page and the front page."""
    files = render_report(run or described_run(), {"mine": notebook(*cells)})
    return files["mine.html"], files["index.html"]


def picture(title):
    return show.headline(go.Figure(layout={"title": title}))


def in_order(text, *pieces):
    places = [text.index(piece) for piece in pieces]
    return places == sorted(places)


def test_the_answer_opens_its_page_once_and_its_first_sentence_is_on_the_front_page():
    cells = "# Title\nIntro.", cell(show.findings("Early.")), "## Last", cell(show.answer("First.", "Second."))
    page, front = (Page(html).text for html in pages(*cells))
    assert page.startswith("Title First. Second.")
    assert (page.count("First."), page.count("Early."), page.count("Title")) == (1, 1, 1)
    assert "Title First." in front
    assert not re.search("Second|Early", front)


def test_an_aside_is_linked_from_the_front_page_without_its_answer():
    page, front = pages("# Title\nIntro.", cell(show.answer("First."), tags=["aside"]))
    assert ("First." in Page(page).text, "First." in Page(front).text) == (True, False)
    assert "mine.html" in Page(front).links


def test_the_front_page_takes_the_first_example_and_picture_and_five_sentences_in_section_order():
    def section(name):
        sentences = [show.headline(f"{name}{number}.") for number in range(3)]
        shown = *sentences, picture(f"picture-{name}"), show.headline(show.note(f"example-{name}"))
        return notebook(f"# Title {name}", cell(show.answer(f"answer-{name}"), *shown))

    files = render_report(described_run(), {"z": section("z"), "later": None, "a": section("a")})
    front = files["index.html"]
    assert list(files)[-1] == "index.html"
    assert in_order(front, "example-z", "z0.", "z2.", "a0.", "a1.", "picture-z", "answer-z", "answer-a", "later")
    assert not re.search(r"example-a|picture-a|a2\.", front)
    assert all(piece in files["a.html"] for piece in ("example-a", "picture-a", "a2."))


def test_a_folded_table_shows_every_row_as_text():
    table = pd.DataFrame({"text": [f"{MARKUP}\n" + "long " * 99] * 99, "onset": pd.array([None] * 99, "Int64")})
    page, _ = pages(cell(show.details("More", table.rename_axis("row"))))
    assert Page(page).text.endswith("More Code")
    assert page.count(escape(MARKUP) + "\\n" + "long " * 98) == page.count("<td>–</td>") == 99
    assert "<th>98</th>" in page


def reproduction(figure, result):
    return show.Block("", "", {"reproduction": {"figure": figure, "shows": "what", "result": result}})


def test_the_front_table_keeps_a_figures_rows_together_and_links_each_to_the_plot_above_it(tmp_path):
    first = cell(picture("Aside"), picture("Figure 1: x"), reproduction("One", "yes"), picture("Later"))
    second = cell(
        picture("Figure 1: y"), reproduction("Two", "no"), picture("Figure 1: z"), reproduction("One", "half")
    )
    write_report(tmp_path, {"a b": notebook("# A", first), "c": notebook("# C", second)})
    front = Page((tmp_path / "index.html").read_text("utf-8"))
    assert "Onewhat A yes Onewhat C half Twowhat C no" in front.text
    links = [link for link in front.links if "#plot" in link]
    assert links == ["a%20b.html#plot-figure-1", "c.html#plot-figure-1-2", "c.html#plot-figure-1"]
    assert dead_links(tmp_path) == []
    assert "Mahaut and Franzon’s “Repetitions are not all alike”" in front.text


def test_an_edited_notebooks_page_says_so_before_its_answer_and_is_not_judged():
    made = {name: notebook(cell(picture("x"), reproduction("One", f"yes-{name}"), show.answer("So."))) for name in "ab"}
    files = {
        name: Page(html).text for name, html in render_report(described_run(), made, ["b"]).items() if "html" in name
    }
    assert in_order(files["b.html"], "edited copy", "does not judge", "So.")
    assert "edited" not in files["a.html"]
    assert ("yes-a" in files["index.html"], "yes-b" in files["index.html"]) == (True, False)


def test_warnings_come_before_the_answer_on_every_page_and_caveats_after_it():
    run = described_run(profile="smoke") | {"warnings": ["Beware."]}
    smoke, *ordinary = caveats(run)
    files = render_report(run, {"mine": notebook(cell(show.answer("So.")))})
    for name in ("index.html", "mine.html", "glossary.html"):
        assert Page(files[name]).text.startswith(f"Beware. {smoke}")
    assert ordinary
    for name in ("index.html", "mine.html"):
        assert all(in_order(files[name], "So.", escape(text)) for text in ordinary)


def test_about_replaces_the_runs_source_and_caveats_and_shows_once():
    run = described_run()
    page, _ = pages("# Toys", cell(show.about("Toys on code", "Mostly Python.")), run=run)
    assert "<title>Toys · Toys on code</title>" in page
    assert Page(page).text.count("Toys on code") == page.count("Mostly Python.") == 1
    assert not any(text in page for text in [source(run), *caveats(run)])


def test_only_a_methods_code_is_open_and_it_stands_above_its_output():
    method = cell(show.note("result"), source="method()", tags=["method"])
    page, _ = pages(cell(source="out = 'private'", tags=["parameters"]), method, cell(source="plumbing()"))
    assert in_order(Page(page).text, "method()", "result")
    assert ("plumbing()" in page, "plumbing()" in Page(page).text, "private" in page) == (True, False, False)


@pytest.mark.parametrize("rest", [[], [cell(source="unrun()", count=None), "The end."]])
def test_a_notebook_that_stopped_ends_where_it_stopped(rest):
    stop = new_output("error", ename="SystemExit", evalue="0", traceback=[])
    page, _ = pages("## Reached", cell(show.answer("No loops."), stop), "## Unreached", *rest)
    assert "Reached" in page
    assert not re.search("SystemExit|Unreached|unrun|The end", page)


def test_an_empty_or_skipped_cell_is_no_stop():
    skipped, empty = cell(source="skipped()", count=None), cell(source="", count=None)
    page, _ = pages(skipped, "Middle.", cell(show.note("Ran.")), empty, "The end.")
    assert in_order(page, "Middle.", "Ran.", "The end.")
    assert "skipped()" not in page


def test_a_users_ordinary_outputs_show_in_a_notebook_without_a_title():
    svg = '<svg xmlns="http://www.w3.org/2000/svg"/>'
    kinds = {"text/html": pd.DataFrame({"column": [4321]}).to_html(), "text/markdown": f"**bold** {MARKUP}"}
    kinds |= {"image/png": "iVBOR\n", "image/svg+xml": svg}
    outputs = [new_output("display_data", {kind: data, "text/plain": "fallback"}) for kind, data in kinds.items()]
    streams = [new_output("stream", name=name, text=f"\x1b[1m{name} {MARKUP}") for name in ("stdout", "stderr")]
    page, front = pages(cell(*outputs, *streams, new_output("execute_result", {"text/plain": "(1, 2)"})))
    assert "<h1>mine</h1>" in page
    assert "mine.html" in Page(front).links
    assert in_order(page, "4321", "<strong>bold", 'png;base64,iVBOR"', b64encode(svg.encode()).decode())
    assert f"bold {MARKUP} stdout {MARKUP} (1, 2)" in Page(page).text
    assert not re.search("stderr|fallback", Page(page).text)


def test_markup_stays_text_wherever_a_notebook_can_put_it():
    blocks = [show.answer(MARKUP), show.headline(MARKUP), show.about(MARKUP, MARKUP), show.heading(MARKUP)]
    blocks += [show.details(MARKUP, MARKUP), reproduction(MARKUP, MARKUP)]
    cells = f"# {MARKUP}\n## {MARKUP}", cell(*blocks, picture(MARKUP), source=MARKUP, tags=["method"])
    for html in pages(*cells, run=described_run(corpus=MARKUP[9:]) | {"warnings": [MARKUP]}):
        assert MARKUP in Page(html).text
        assert "<b onmouseover" not in html


def test_the_contents_list_every_heading_and_no_link_is_dead(tmp_path):
    links = "[x](b.ipynb#far) [y](c.ipynb) [z](../docs/heads.md) [w](https://example.org/a.html)"
    first = notebook(f"# A\n{links}\n## What's a `loop`?\n### Minor\n## Twice", cell(show.heading("Twice")))
    write_report(tmp_path, {"a": first, "b": notebook("# B\n## Far"), "c": None})
    page = Page((tmp_path / "a.html").read_text())
    assert [link for link in page.links if link.startswith("#")] == ["#what-s-a-loop", "#twice", "#twice-"]
    assert page.links[-2:] == ["b.html#far", "https://example.org/a.html"]
    assert "x y z w" in page.text
    assert dead_links(tmp_path) == []
    (tmp_path / "b.html").write_text("")
    assert dead_links(tmp_path) == [("a.html", "b.html#far")]


def test_a_term_is_linked_once_and_only_in_our_own_prose():
    prose = "# The lens\nInduction heads, a head, a head; the `onset`, my-period, “a probe” and a natural [rival](#x)."
    quoted = show.note("entropy"), new_output("display_data", {"text/markdown": "ablation"}), picture("nats")
    page, front = pages(prose, cell(*quoted, show.findings("ICL heads"), show.answer("A loop."), tags=["method"]))
    assert Page(page).terms == ["loop", "induction-head", "head", "icl"]
    assert Page(front).terms == ["loop"]


def test_every_term_can_be_linked_and_has_its_own_anchor(tmp_path):
    terms = [term for topic in topics().values() for term in topic]
    samples = {"effect": "causal effect", "cycle number": "cycle 2"}
    for term in terms:
        link = TermLinks("glossary.html")
        link(samples.get(term.name, term.name))
        assert link.used == [term]
    ids = Page((write_report(tmp_path, {}) / "glossary.html").read_text()).ids
    assert len(set(ids)) == len(ids) == len(terms) + len(topics())


def test_a_single_page_carries_its_contents_and_the_terms_that_it_uses(tmp_path):
    html = render_page("Title", [show.findings("The onset of a loop."), show.heading("More")], ["Caveat."])
    (tmp_path / "page.html").write_text(html, encoding="utf-8")
    assert Page(html).links == ["#term-onset", "#term-loop", "#more", "#terms-used"]
    assert Page(html).text.startswith("Title The onset of a loop. Caveat.")
    assert dead_links(tmp_path) == []
