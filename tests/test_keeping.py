"""What a user made, or waited for, is never lost, and nothing stale is served or shown."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
from unittest.mock import patch

import pandas as pd
import pytest
import torch
from helpers import PYTHIA, ROOT, edited_copy, run_here, snapshot
from in_process import execute

import replication_lib as rl
from replication_lib.cli import main
from replication_lib.runs import inputs
from replication_lib.runs.kernel import Kernel

SMALL = {"profile": "smoke", "prompts": 4, "max_new_tokens": 40, "cycles": 2}


@pytest.mark.parametrize("seed", range(4))
def test_after_any_saves_changes_and_reruns_all_that_was_stored_can_be_read(tmp_path, seed):
    (corpus := tmp_path / "texts.txt").write_text("cat cat\ndog dog\na b a b")
    rng, out, stored = random.Random(seed), tmp_path / "run", set()
    settings = SMALL | {"corpus": str(corpus), "out": out, "max_new_tokens": 6}
    run = rl.open_run(settings)
    for step in range(25):
        name, table = rng.choice(["mine", "loops", "pairs", "confidence"]), pd.DataFrame({"step": [step]})
        match rng.choice(["save", "save", "stage", "change", "rerun", "edit"]):
            case "save":
                stored.add(run.save(name, table).step[0])
            case "stage":
                stored.add(run.stage(lambda rows: rows, table, name, model=False).step[0])
            case "change":
                settings[rng.choice(["seed", "cycles", "prompts", "toy_tokens"])] = rng.randint(1, 3)
                run = rl.open_run(settings)
            case "rerun":
                run.confidence(run.pairs(run.loops()))
            case "edit" if (path := out / "tables" / f"{name}.parquet").exists():
                stored -= {*pd.read_parquet(path).get("step", [])}  # the user's own doing
                table.to_parquet(path)
                stored.add(step)
        kept = [path for folder in ("tables", "earlier", "edited") for path in out.glob(f"{folder}/*.parquet")]
        assert stored <= {value for path in kept for value in pd.read_parquet(path).get("step", [])}
    assert len(stored) > 5


def test_a_users_table_under_our_name_outlasts_a_change_of_setting(tmp_path):
    rl.open_run(SMALL | {"out": tmp_path}).save("confidence", pd.DataFrame({"mine": [7]}))
    rl.open_run(SMALL | {"out": tmp_path, "cycles": 3}).save("other", pd.DataFrame({"x": [1]}))
    assert [pd.read_parquet(path).mine[0] for path in tmp_path.glob("earlier/confidence*")] == [7]


def test_a_change_of_setting_keeps_the_report_whole_and_the_lenses(smoke_run, tmp_path):
    out = shutil.copytree(smoke_run[0], tmp_path / "run")
    rl.open_run({"profile": "smoke", "seed": 1, "out": out}).save("mine", pd.DataFrame())
    (report,) = out.glob("earlier/report-*")
    assert contents(report, "*") == contents(smoke_run[0], "report/*")
    assert contents(smoke_run[0], "[ltn]*/*") <= contents(out, "earlier/*.*")


def contents(folder, pattern):
    return {path.read_bytes() for path in folder.glob(pattern)}


def test_saving_a_lens_over_another_file_keeps_that(lens, tmp_path):
    (tmp_path / "lens.safetensors").write_text("another")
    for _ in range(2):
        lens.save(tmp_path / "lens.safetensors")
    assert contents(tmp_path, "earlier/*") == {b"another"}


def test_a_run_stays_on_its_commit_when_the_branch_moves(tmp_path, monkeypatch):
    first = rl.open_run(SMALL | {"out": tmp_path})
    first.save("mine", pd.DataFrame({"x": [1]}))

    def find(name, revision, trusted):
        return type(first.source)(name, revision or "f" * 40, None)

    monkeypatch.setattr(inputs, "find_model", find)
    monkeypatch.setattr(inputs, "load_vocabulary", lambda *_, **__: first.vocabulary)
    monkeypatch.setattr("replication_lib.runs.description.read_config", lambda _: first.model.config)
    rl.open_run(SMALL | {"out": tmp_path}).save("later", pd.DataFrame({"x": [2]}))
    assert {*rl.load_run(tmp_path).tables} == {"mine", "later"}
    assert rl.open_run(SMALL | {"out": tmp_path / "new"}).source.revision == "f" * 40


def test_saving_into_a_second_folder_keeps_the_lock_of_the_first(tmp_path):
    first, second = (rl.open_run(SMALL | {"out": tmp_path / name}) for name in "ab")
    with first.folder.locked():
        for run in (second, first):
            run.save("mine", pd.DataFrame({"x": [1]}))
    assert list(rl.load_run(tmp_path / "a").tables) == ["mine"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return rl.open_run(SMALL | {"out": tmp_path_factory.mktemp("stale")})


@pytest.mark.parametrize(
    ("setup", "value", "change"),
    [
        ("t = pd.DataFrame(); t.attrs['k'] = 1", "t.attrs['k']", "t.attrs['k'] = 2"),
        ("t = pd.DataFrame().rename_axis('a')", "len(t.index.name)", "t.index.name = 'bb'"),
        (
            "t = pd.Categorical(['a'], ['a', 'b']); t = pd.Series(t)",
            "t.cat.codes[0]",
            "t = t.cat.set_categories(['b', 'a'])",
        ),
        ("def g(): pass\ng.k = 1", "g.k", "g.k = 2"),
        ("run.parameters['k'] = 1", "run.parameters['k']", "run.parameters['k'] = 2"),
        ("def g(*c): return c", "len(str(g())) + (g() == {})", "def g(**c): return c"),
        ("p = re.compile('a')", "len(p.pattern)", "p = re.compile('bb')"),
        ("k = 1", "eval('k')", "k = 2"),
        (
            "(folder / 'k.txt').write_text('1')",
            "int((folder / 'k.txt').read_text())",
            "(folder / 'k.txt').write_text('22')",
        ),
    ],
)
def test_a_stage_is_never_stale(run, tmp_path, setup, value, change):
    names = {"__name__": "__main__", "pd": pd, "re": re, "run": run, "folder": tmp_path}
    exec(f"{setup}\ndef measure(model): return pd.DataFrame({{'x': [{value}]}})", names)
    before = run.stage(names["measure"]).x[0]
    exec(change, names)
    assert run.stage(names["measure"]).x[0] == names["measure"](None).x[0] != before


def test_a_stage_that_reads_an_unchanged_file_is_not_run_again(run, tmp_path):
    (path := tmp_path / "mine.csv").write_text("x\n1")

    def noisy():
        return pd.read_csv(path).assign(noise=torch.rand(1).item())

    pd.testing.assert_frame_equal(run.stage(noisy, model=False), run.stage(noisy, model=False))


@pytest.mark.parametrize("change", ["weight", "torch hook"])
def test_a_model_that_was_changed_in_place_gets_no_old_result(tmp_path, save_tiny_model, change):
    run = rl.open_run(SMALL | {"out": tmp_path / "run", "model": save_tiny_model("llama")})

    def loss(model):
        return rl.text_loss(model, [[5, 6, 7, 8]])

    before, layer = run.stage(loss), run.model.bridge.original_model.get_input_embeddings()
    layer.weight.data.mul_(-1) if change == "weight" else layer.register_forward_hook(lambda *seen: -seen[-1])
    assert not run.stage(loss).equals(before)


def test_an_edited_library_gets_no_old_result(tmp_path):
    copy = shutil.copytree(ROOT / "replication_lib", tmp_path / "replication_lib")
    code = "from replication_lib.store import key_name; print(key_name(1))"

    def key():
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"PYTHONPATH": "."})

    before = key()
    (copy / "stats.py").write_text((copy / "stats.py").read_text().replace("0.975", "0.95"))
    assert key() != before


def report(out, *flags):
    with patch.object(Kernel, "execute", staticmethod(execute)):
        assert main(["report", str(out), *map(str, flags)]) == 0
    return {path.stem: path.read_text(encoding="utf-8") for path in out.glob("report/*.html")}


def test_a_page_goes_when_its_table_is_replaced_and_the_users_table_is_shown(smoke_run, tmp_path):
    out = shutil.copytree(smoke_run[0], tmp_path / "run")
    run = rl.open_run(rl.load_run(out).settings | {"out": out})
    run.save("confidence_curves", pd.DataFrame({"note": ["<b>mine</b>"]}))
    assert not (out / "report" / "02_confidence.html").exists() and (out / "report" / "01_loops.html").exists()
    assert list(out.glob("earlier/report-*/02_confidence.html"))
    pages = report(out)
    assert "02_confidence" not in pages and "08_scorecard" in pages
    assert "&lt;b&gt;mine" in pages["tables"]
    assert list(rl.load_run(out).tables["confidence_curves"].note) == ["<b>mine</b>"]


def test_papermills_work_reaches_the_report_and_no_table_changes(tmp_path, monkeypatch):
    out, copies = tmp_path / "run", edited_copy(tmp_path, "02_confidence", 'statistic = "mean"', 'statistic = "median"')
    for path in (ROOT / "notebooks" / "01_loops.ipynb", copies / "02_confidence.ipynb"):
        execute(path, SMALL | {"out": str(out), "model": PYTHIA})
    tables = snapshot(out / "tables")
    monkeypatch.setattr(inputs, "boot", None)
    assert {*report(out)} == {"index", "glossary", "01_loops", "08_scorecard", "tables"}
    pages = report(out, "--notebooks", copies)
    assert "edited" in pages["02_confidence"] and "tables" not in pages
    assert tables.items() <= snapshot(out / "tables").items()


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    from replication_lib.runs.kept import keep

    folder = tmp_path_factory.mktemp("published")
    with patch("replication_lib.runs.description.version", lambda name: "1.0+cpu"):
        execute(ROOT / "notebooks" / "02_confidence.ipynb", SMALL | {"out": str(folder / "run")})
        keep(rl.open_run(SMALL | {"out": folder / "run"}), folder / "kept")
    return folder / "kept"


def start_from(kept, out, status=0):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
    run_here(out, *flags, "--only", "02_confidence", "--start-from", kept, status=status)


def test_published_work_serves_another_build_and_another_release_is_announced(kept, tmp_path, monkeypatch, capsys):
    with patch("replication_lib.runs.description.version", lambda name: "1.0"), patch.object(inputs, "boot", None):
        start_from(kept, tmp_path / "same")
    assert "computed again" not in capsys.readouterr().err
    start_from(kept, tmp_path / "other")
    assert "computed again" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("generations.csv", lambda text: text[:-2]),
        ("generations.csv", lambda text: text.rpartition(" ")[0].replace("True", "False") + "\n"),
        ("run.json", lambda text: json.dumps([])),
    ],
)
def test_damaged_published_work_is_refused(kept, tmp_path, capsys, name, damage):
    path = shutil.copytree(kept, tmp_path / "kept") / name
    path.write_text(damage(path.read_text()))
    start_from(path.parent, tmp_path / "run", status=1)
    assert "holds no kept run" in capsys.readouterr().err
