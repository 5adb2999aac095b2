"""A run starts from published work, which holds none of its corpus's text."""

import pandas as pd
import pytest
from helpers import ROOT, assert_same_tables, run_here
from in_process import execute

import replication_lib as rl
from replication_lib.cli import main
from replication_lib.runs.kept import keep

SIZES = {"prompts": 8, "shard_size": 4, "max_new_tokens": 50, "cycles": 2}
PUBLISHED, PILE = ROOT / "figures" / "pythia-1.4b-work", ROOT.parent / "shared" / "data" / "pile_sample.jsonl.gz"


def run_on(out, texts, *flags, status=0):
    pd.DataFrame({"text": texts}).to_csv(corpus := out.with_suffix(".csv"), index=False)
    sizes = [f"--{name.replace('_', '-')}={value}" for name, value in SIZES.items()]
    run_here(out, "--corpus", corpus, "--only", "02_confidence", *sizes, *flags, status=status)


@pytest.fixture(scope="module")
def first(tmp_path_factory, documents):
    folder = tmp_path_factory.mktemp("kept")
    run_on(folder / "first", documents[:40])
    run = rl.open_run(rl.load_run(folder / "first").settings | {"out": folder / "first"})
    run.stage(lambda _, rows: rows, pd.DataFrame({"unit": run.prompts}), name="mine", store=False)
    keep(run, folder / "kept")
    return folder


def test_a_run_gets_the_same_tables_without_its_model(first, tmp_path, documents, monkeypatch):
    monkeypatch.setattr("replication_lib.runs.inputs.boot", None)
    run_on(tmp_path / "second", documents[:40], "--start-from", first / "kept")
    assert assert_same_tables(tmp_path / "second", first / "first") > 3


def test_a_larger_run_generates_only_what_is_missing(first, tmp_path, documents, capsys):
    run_on(tmp_path / "larger", documents[:40], "--start-from", first / "kept", "--prompts=10", "--shard-size=2")
    assert "generate: 4 of 5 shards are already there" in capsys.readouterr().err
    ours, theirs = (rl.load_run(out).tables["loops"] for out in (tmp_path / "larger", first / "first"))
    assert list(ours.generated_ids[:8]) == list(theirs.generated_ids)


def test_the_costly_shards_of_heads_are_kept_too(smoke_run, tmp_path):
    keep(rl.open_run(rl.load_run(smoke_run[0]).settings | {"out": smoke_run[0]}), tmp_path)
    assert {"contrast_prompt", "head_effects", "set_effects"} < {path.name for path in tmp_path.glob("shards/*")}


def test_row_numbers_stand_for_the_corpus(first, documents):
    table = pd.read_csv(first / "kept" / "generations.csv")
    assert [documents[number][:50] for number in table.document] == list(
        rl.load_run(first / "first").tables["loops"].prompt
    )
    assert {path.name for path in (first / "kept" / "shards").iterdir()} == {"confidence", "without_copies"}
    for path in (first / "kept").glob("shards/confidence/*"):
        assert {*pd.read_parquet(path).prompt} <= {*table.document}
    assert str(first) not in (first / "kept" / "run.json").read_text()


def test_another_corpus_length_or_folder_is_refused(first, tmp_path, documents, capsys):
    for texts, flags, message in [
        (documents[:40][::-1], [first / "kept"], "another corpus"),
        (documents[:40], [first / "kept", "--max-new-tokens=60"], "another max_new_tokens"),
        (documents[:40], [tmp_path], "holds no kept run"),
    ]:
        run_on(tmp_path / "other", texts, "--start-from", *flags, status=1)
        assert message in capsys.readouterr().err


@pytest.mark.skipif(not PILE.exists(), reason="the published runs' corpus is not beside this checkout")
def test_the_published_confidence_of_the_large_model_needs_no_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("replication_lib.runs.inputs.boot", None)
    monkeypatch.setattr("replication_lib.runs.kernel.Kernel.execute", staticmethod(execute))
    flags = [
        "--model",
        "EleutherAI/pythia-1.4b",
        "--corpus",
        PILE,
        "--prompts",
        256,
        "--shard-size",
        12,
        "--device=cpu",
    ]
    assert (
        main([*map(str, ["run", "--out", tmp_path, "--start-from", PUBLISHED, "--only", "02_confidence", *flags])]) == 0
    )
    keys = ["alignment", "step", "measure", "condition"]
    ours = rl.load_run(tmp_path).tables["confidence_differences"].set_index(keys).sort_index()
    published = pd.read_csv(ROOT / "figures/pythia-1.4b/confidence_differences.csv").set_index(keys).sort_index()
    pd.testing.assert_frame_equal(ours, published, check_like=True, atol=1e-4)
