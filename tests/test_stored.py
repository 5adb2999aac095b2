"""A run folder that a release wrote opens whole, and resumes with nothing lost.

The archive holds a corpus and a small run of 01_loops, 02_confidence, 03_heads, the scorecard and a user's own
notebook. Only plotly's script is left out.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, run_here

import replication_lib as rl
from replication_lib.cli import main

FLAGS = "--corpus texts.txt --prompts 6 --max-new-tokens 60 --cycles 3 --lens-prompts 10 --lens-positions prompt"
FLAGS += " --contrast-pairs 2 --device cpu"


@pytest.fixture
def out(tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests" / "stored" / "run-cfa82a2.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return Path("run")


def contents(folder, pattern):
    return {path.read_bytes() for path in folder.glob(pattern) if path.is_file()}


def test_it_opens_whole(out, pythia):
    run = rl.load_run(out)
    assert (len(run.tables), run.edited, run.damaged) == (24, [], [])
    for name, table in run.tables.items():
        assert table.to_json() == pd.read_parquet(out / "tables" / f"{name}.parquet").to_json()
    plots = sum(path.read_text(encoding="utf-8").count("vnd.plotly") for path in out.glob("notebooks/*"))
    assert len(run.figures) == plots > 10
    lens = rl.load_lens(out / "lenses" / "prompt.safetensors", pythia)
    contrast = rl.contrast(pythia, lens, run.tables["pairs"].head(2), cycles=3, by_pair=True)
    both = contrast.merge(run.tables["contrast_prompt"], on=["pair", "condition", "cycle", "head"])
    assert len(both) == len(contrast) > 0
    assert list(both.contrast_x) == pytest.approx(list(both.contrast_y), abs=0.01)


def test_it_is_compared_with_another(out):
    assert main(["compare", str(out), str(shutil.copytree(out, "other")), "--out", "both.html"]) == 0
    page = Path("both.html").read_text(encoding="utf-8")
    assert all(title in page for title in ("How often they loop", "Confidence", "The head with the highest contrast"))


def test_a_changed_setting_clears_only_what_depends_on_it(out):
    old = rl.load_run(out)
    run = rl.open_run(old.settings | {"out": out})
    run.description = old.description | {"settings": old.settings | {"contrast_pairs": 1}}  # whatever is installed
    run.save("new", pd.DataFrame())
    assert {path.stem for path in out.glob("notebooks/*")} == {"01_loops", "02_confidence"}
    assert {"loops", "confidence_curves_low_overlap"} < {*rl.load_run(out).tables}
    assert {"contrast_prompt", "my_lengths"} < {path.stem[:-9] for path in out.glob("earlier/*")}


def test_it_resumes_with_nothing_lost(out, monkeypatch):
    before, old = contents(out, "[tsl]*/**/*"), rl.load_run(out)
    confidence = old.tables["confidence"]
    now = rl.open_run(old.settings | {"out": out}).description
    # Under other versions of torch and the like, all is computed again, and the old tables move to earlier/.
    if same_software := (now["model"], now["libraries"]) == (old.description["model"], old.description["libraries"]):
        for costly in ("generate", "train_lens"):
            monkeypatch.setattr(f"replication_lib.runs.run.{costly}", None)
    run_here(out, *FLAGS.split(), "--only", "01_loops", "02_confidence", "03_heads")
    assert before <= contents(out, "**/*")
    tables = rl.load_run(out).tables
    pd.testing.assert_frame_equal(tables["confidence"], confidence, atol=0.02, check_like=True)
    if same_software:
        assert "my_lengths" in tables and "My own page" in (out / "report" / "index.html").read_text(encoding="utf-8")
