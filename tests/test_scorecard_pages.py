"""What the scorecard shows: of made-up runs, of a real one, and of the published ones."""

import re
import shutil
from collections import Counter
from urllib.parse import unquote

import pytest
from claim_oracles import side_by_side
from helpers import ROOT, snapshot
from made_up_runs import confidence, contrast, icl, loops, made_up_run, planted, published_run, shifts, training

import replication_lib as rl
from replication_lib.runs.origins import Origin
from replication_lib.scorecard import page
from replication_lib.scorecard.claims import CLAIMS
from replication_lib.scorecard.summary import part_tables
from replication_lib.scorecard.verdicts import judge


@pytest.fixture(scope="module")
def parts():
    toys = shifts() | training(previous_token=0.6, seeds=2) | planted(seeds=2)
    return judge([made_up_run("70m", loops(0.5) | icl(0.5) | confidence() | contrast(L1H1=(-0.1, 0.9, 1, 1)) | toys)])


@pytest.fixture
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")


def test_the_answer_counts_the_very_verdicts_that_the_table_shows(parts):
    paper, post, extended = page.tally(parts).roles["answer"]
    for name, sentence in {"paper": paper, "post": post}.items():
        counts = re.findall(r"(\d+) (supported|contradicted|inconclusive|not tested)", sentence)
        assert {word: int(count) for count, word in counts} == Counter(page.verdict_table(parts).Verdict[name])
    assert "pythia-70m" in paper and "extension" in extended
    rows = page.verdict_table(parts).loc["paper"]
    assert rows.loc[["P1", "P2", "P3"], ["Verdict", "Tried on"]].values.tolist() == [
        ["contradicted", "pythia-70m"],
        ["contradicted", "pythia-70m, an extension"],
        ["not tested", ""],
    ]


def test_a_source_with_no_data_shows_nothing():
    assert "post" not in page.verdicts_shown(judge([made_up_run("70m", icl())])).html
    assert "too few results" in page.tally(judge([made_up_run("70m", {})])).text


def test_a_share_is_shown_up_to_one_and_a_point_without_an_interval(parts):
    open_ended = parts.assign(high=parts.high.mask(parts.claim == "B6", float("inf")))
    assert " to 1)" in next(part_tables(open_ended, CLAIMS["B6"]))[1].iloc[0, 2]
    assert "(no interval)" in next(part_tables(parts, CLAIMS["P10"]))[1].iloc[0, -1]


@pytest.mark.parametrize("name", ["P10", "B6"])
def test_a_doubt_stands_beside_a_verdict_only_when_its_part_fails(parts, name):
    part = CLAIMS[name].parts("fixed")[0]
    passing = parts.assign(verdict=parts.verdict.mask(parts.part == part.text, "supported"))
    assert [part.doubt in page.verdict_table(one).to_csv() for one in (parts, passing)] == [True, False]


def test_the_notebook_judges_stored_runs_and_changes_none(tmp_path):
    out, other = (published_run(name, tmp_path / name, ["icl_shares"], prompts=16) for name in ("gpt2", "pythia-70m"))
    before = snapshot(tmp_path)
    runs = rl.stored_runs({"profile": "quick", "out": out, "other_runs": str(other)})
    parts = judge(runs, store=True)
    assert parts.run[parts.run != ""].nunique() == 2
    assert "<a" not in page.parts_shown(parts, runs).html  # they have no pages
    with pytest.raises(rl.InputError, match="holds a run with prompts = 16, not 5"):
        rl.stored_runs({"out": out, "prompts": 5})
    with pytest.raises(rl.InputError, match="is not a run folder"):
        rl.stored_runs({"out": out, "other_runs": [tmp_path / "missing"]})
    assert snapshot(tmp_path) == before


def test_the_page_names_an_edited_notebooks_tables(tmp_path):
    run = rl.load_run(published_run("gpt2", tmp_path, ["icl_shares"]))
    content = (tmp_path / "tables" / "icl_shares.parquet").read_bytes()
    run.folder.write(run.description, "tables/outcome_shares.parquet", content, Origin("01_loops", shipped=False))
    assert page.left_out([run]).text == "Left out of gpt2, as made by an edited notebook: outcome_shares."


def test_a_real_runs_verdicts_follow_from_its_rows_and_link_to_their_pages(smoke_run):
    run = rl.load_run(smoke_run[0])
    for claim in ("P2", "P5", "B1"):
        ours, plain = side_by_side(run.tables["scorecard"], claim, run.table)
        assert ours == plain
    report = run.folder.path / "report"
    links = re.findall(r'<a href="([^"]*)"', page.parts_shown(run.tables["scorecard"], [run]).html)
    assert {"01_loops.html", "02_confidence.html", "07_toy_training.html"} <= set(links)
    assert all((report / unquote(link)).exists() for link in links)
    assert all((report / f"{claim.page}.html").exists() for claim in CLAIMS.values())


def test_the_published_pages_and_pictures_follow_from_the_published_tables(scripts):
    from redraw import pictures
    from tables import pages

    for path, text in pages().items():
        assert path.read_text(encoding="utf-8") == text, "Run make figures."
    drawn = {ROOT / "figures" / f"{name}.png" for name, figure in pictures().items() if figure.data}
    assert drawn == set((ROOT / "figures").rglob("*.png"))


def test_a_runs_tables_are_published_only_if_it_is_on_the_same_corpus(scripts, tmp_path, monkeypatch):
    import redraw

    published = shutil.copytree(ROOT / "figures" / "gpt2", tmp_path / "figures" / "gpt2")
    monkeypatch.setattr(redraw, "FIGURES", published.parent)
    run = published_run("gpt2", tmp_path / "run", ["icl_shares"])
    redraw.take_tables(run, "again")
    taken = published.with_name("again")
    assert {path.name for path in taken.iterdir()} == {"run.json", "icl_shares.csv", "scorecard_evidence.csv"}
    assert (taken / "icl_shares.csv").read_text() == (published / "icl_shares.csv").read_text()

    manifest = run / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"fingerprint": "', '"fingerprint": "0'))
    with pytest.raises(SystemExit, match="not a run on the Pile sample"):
        redraw.take_tables(run, "gpt2")
    assert (published / "dissociation.csv").exists()
