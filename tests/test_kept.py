"""A run starts from published work, which holds none of its corpus's text."""

import pandas as pd
import pytest
from helpers import PYTHIA

import replication_lib as rl
from replication_lib.runs import run as runs
from replication_lib.runs.kept import keep, start_from


@pytest.fixture
def open_run(tmp_path, documents):
    def opened(out, texts=documents[:40], **settings):
        pd.DataFrame({"text": texts}).to_csv(tmp_path / f"{out}.csv", index=False)
        sizes = {"model": PYTHIA, "prompts": 8, "shard_size": 4, "max_new_tokens": 50, "cycles": 2}
        return rl.open_run({"out": tmp_path / out, "corpus": str(tmp_path / f"{out}.csv"), **sizes, **settings})

    return opened


@pytest.fixture
def first(open_run, tmp_path):
    run = open_run("first")
    run.confidence(run.pairs(run.loops()))
    run.stage(lambda _, rows: rows, pd.DataFrame({"unit": run.prompts}), name="mine")
    keep(run, tmp_path / "kept")
    return run


def test_a_run_gets_the_same_tables_without_its_model(first, open_run, tmp_path, monkeypatch):
    second = open_run("second")
    monkeypatch.setattr(runs, "boot", None)
    start_from(second, tmp_path / "kept")
    pd.testing.assert_frame_equal(second.loops(), first.loops())
    pd.testing.assert_frame_equal(*(run.confidence(run.pairs(run.loops())) for run in (first, second)))


def test_a_larger_run_generates_only_what_is_missing(first, open_run, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        runs, "generate", lambda model, some, **more: asked.extend(some) or rl.generate(model, some, **more)
    )
    larger = open_run("larger", prompts=10, shard_size=2)
    start_from(larger, tmp_path / "kept")
    assert list(larger.loops().generated_ids[:8]) == list(first.loops().generated_ids)
    assert asked == larger.prompts[8:]


def test_row_numbers_stand_for_the_corpus(first, tmp_path, documents):
    table = pd.read_csv(tmp_path / "kept" / "generations.csv")
    assert [documents[number][:50] for number in table.document] == first.prompts
    assert [path.name for path in (tmp_path / "kept" / "shards").iterdir()] == ["confidence"]
    for path in (tmp_path / "kept").glob("shards/*/*"):
        assert {*pd.read_parquet(path).prompt} <= {*table.document}
    assert str(tmp_path) not in (tmp_path / "kept" / "run.json").read_text()


def test_another_corpus_length_or_folder_is_refused(first, open_run, tmp_path, documents):
    with pytest.raises(rl.InputError, match="another corpus"):
        start_from(open_run("other", documents[:40][::-1]), tmp_path / "kept")
    with pytest.raises(rl.InputError, match="another max_new_tokens"):
        start_from(open_run("longer", max_new_tokens=60), tmp_path / "kept")
    with pytest.raises(rl.InputError, match="holds no kept run"):
        start_from(first, tmp_path)
