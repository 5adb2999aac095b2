import errno
import json
import os
import re

import pandas as pd
import pytest
from helpers import snapshot
from made_up_runs import published_run

from replication_lib.cli import main

TABLES = ["outcome_shares", "confidence_differences"]


@pytest.fixture
def runs(tmp_path):
    return [
        published_run("pythia-70m", tmp_path / "a", [*TABLES, "remedy_standings"]),
        published_run("pythia-70m", tmp_path / "b", TABLES, model="other", seed=1),
    ]


def compare(runs, out):
    return main(["compare", *map(str, runs), "--out", str(out)])


def shown(folder):
    return (folder / "compare.html").read_text().partition("<main")[2]


def test_runs_are_set_side_by_side_with_the_settings_that_differ(runs, tmp_path, capsys):
    before = snapshot(runs[0])
    assert compare(runs, tmp_path) == 0
    assert "Besides the model, these differ between the runs, and could explain a difference: seed." in (
        capsys.readouterr().out
    )
    shares = pd.read_parquet(runs[0] / "tables" / "outcome_shares.parquet").set_index("measure")
    assert f"{shares.share.cycle:.1%} ({shares.low.cycle:.1%} to" in shown(tmp_path)
    # Only a section that one run has and another lacks is named as missing.
    assert re.findall(r"\b\d\d_\w+(?= in other)", shown(tmp_path)) == ["05_remedies"]
    assert "04_top_p" not in shown(tmp_path)
    assert snapshot(runs[0]) == before


def test_every_section_is_shown_of_runs_that_have_it(tmp_path):
    tables = ["confidence_curves", "head_ranking", "head_effect_leaders", "dissociation", "top_p_surfaces"]
    small = published_run("pythia-70m", tmp_path / "a", tables, model="<i>")
    assert compare([small, published_run("toy", tmp_path / "b", ["toy_outcomes"])], tmp_path) == 0
    for cell in ("L3H6: 0.17 (0.15 to 0.19)", "L2H1: 1.79", "−1.72 (−2.13 to −1.33)", "none by 3,500; 2,250; 2,750"):
        assert cell in shown(tmp_path)
    assert "<i>" not in shown(tmp_path)


def test_a_damaged_table_is_named_on_the_page_and_in_the_terminal(runs, tmp_path, capsys):
    removed = runs[0] / "tables" / "remedy_standings.parquet"
    cut, changed = (runs[1] / "tables" / f"{name}.parquet" for name in TABLES[::-1])
    removed.unlink()
    cut.write_bytes(cut.read_bytes()[:200])
    pd.read_parquet(changed).head(3).to_parquet(changed)
    assert compare(runs, tmp_path) == 0
    for said in (capsys.readouterr().err, shown(tmp_path).partition("<h2")[0]):
        assert all(path.stem in said for path in (removed, cut, changed))


def test_a_full_disk_leaves_the_earlier_page_whole(runs, tmp_path, monkeypatch, capsys):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "compare.html").write_text("<title>Runs side by side</title>")
    before = snapshot(tmp_path / "out")
    monkeypatch.setattr(os, "fsync", full)
    assert compare(runs, tmp_path / "out") == 1
    assert os.strerror(errno.ENOSPC) in capsys.readouterr().err
    assert snapshot(tmp_path / "out") == before


def test_a_run_from_before_a_setting_existed_has_its_default(tmp_path, capsys):
    newer = published_run("pythia-70m", tmp_path / "newer", TABLES[:1], chat=False, toy_ngram=2)
    older = published_run("pythia-70m", tmp_path / "older", TABLES[:1], chat=False, toy_ngram=2, revision="step1000")
    manifest = json.loads((older / "manifest.json").read_text())
    for name in ("chat", "toy_ngram"):
        del manifest["run"]["settings"][name]
    (older / "manifest.json").write_text(json.dumps(manifest))
    assert compare([newer, older], tmp_path) == 0
    assert "differ in the model alone" in capsys.readouterr().out


def test_bad_input_names_the_cause_and_overwrites_nothing(runs, tmp_path, capsys):
    (tmp_path / "mine.html").write_text("<p>")
    before = snapshot(tmp_path)
    for folders, out, message in [
        ([runs[0], f"{runs[0]}/"], tmp_path, "not 1"),
        ([runs[0], tmp_path], tmp_path, "is not a run folder"),
    ]:
        assert compare(folders, out) == 1
        assert message in capsys.readouterr().err
    assert snapshot(tmp_path) == before
    assert compare(runs, tmp_path / "mine.html") == 0
    assert [path.read_text() for path in tmp_path.glob("earlier/*")] == ["<p>"]
