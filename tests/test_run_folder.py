"""What a run stores, what a change clears away, and what is never lost."""

import errno
import json
import os
from functools import partial
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import loops_table, snapshot

import replication_lib as rl

OLD, NEW = pd.DataFrame({"ids": [[1, 2], [], None]}), pd.DataFrame({"ids": [[3]]})


@pytest.fixture
def open_run(tmp_path):
    corpus = write_corpus(tmp_path / "texts.txt", "cat")
    return lambda **more: rl.open_run({"profile": "smoke", "corpus": corpus, "out": tmp_path / "run"} | more)


@pytest.fixture
def out(open_run):
    """A folder with one table, and the shard that it came from."""
    run = open_run()
    run.stage(lambda: OLD, name="mine", model=False)
    return run.folder.path


def kept_in(folder):
    return [pd.read_parquet(path).shape for path in folder.glob("*")]


def test_lists_come_back_as_lists(out):
    assert list(rl.load_run(out).tables["mine"].ids) == [[1, 2], [], None]


def test_another_run_says_first_what_it_will_clear_and_keeps_the_tables(out, open_run, capsys):
    (out / "tables" / "notes.txt").write_text("the user's")
    before, run = snapshot(out), open_run(seed=1)
    assert "in seed, so it will clear away the results of mine" in capsys.readouterr().err
    assert snapshot(out) == before
    run.save("new", NEW)
    assert {path.name for path in out.glob("tables/*")} == {"notes.txt", "new.parquet"}
    assert kept_in(out / "earlier") == [OLD.shape]


def test_a_setting_without_effect_or_newer_than_the_folder_outdates_nothing(out, open_run):
    manifest = json.loads((out / "manifest.json").read_text())
    del manifest["run"]["settings"]["top_p_pairs"]
    (out / "manifest.json").write_text(json.dumps(manifest))
    open_run(toy_workers=2, shard_size=3, top_p_pairs=9).save("new", NEW)
    assert {*rl.load_run(out).tables} == {"mine", "new"}


@pytest.mark.parametrize("seed", [0, 1])
def test_a_file_that_the_user_changed_is_set_aside_and_never_served(out, open_run, seed):
    (out / "tables" / "mine.parquet").write_text("my notes")
    with pytest.raises(rl.InputError, match=r"mine\.parquet"):
        rl.load_run(out).tables["mine"]
    open_run(seed=seed).save("mine", NEW)
    assert [path.read_text() for path in out.glob("edited/*")] == ["my notes"]


def test_our_table_and_a_users_of_the_same_name_are_told_apart_and_both_kept(open_run, capsys):
    run = open_run(prompts=2, max_new_tokens=3)
    loops = run.loops()
    run.save("loops", OLD)
    assert rl.load_run(run.folder.path).edited == ["loops"]
    run.pairs(loops.head(1).assign(prompt="mine"))
    run.loops()
    assert rl.load_run(run.folder.path).edited == ["pairs"]
    assert sorted(kept_in(run.folder.path / "earlier")) == [loops.shape, OLD.shape]
    assert capsys.readouterr().err.count("moved to earlier/") == 2


@pytest.mark.parametrize("failing_write", [1, 2])
def test_a_disk_that_fills_is_named_and_damages_nothing(out, open_run, monkeypatch, failing_write):
    before, writes = snapshot(out), []

    def fsync(_):
        writes.append(1)
        if len(writes) == failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(rl.InputError, match="No space left"):
        open_run().save("mine", NEW)
    assert snapshot(out) == before


def test_a_full_disk_is_refused_before_any_work(open_run, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=4096))
    with pytest.raises(rl.InputError, match="No space left"):
        open_run().stage(lambda: 1 / 0, name="work", model=False)


def test_a_folder_of_the_users_own_is_refused(open_run, tmp_path):
    (tmp_path / "run" / "notebooks").mkdir(parents=True)
    with pytest.raises(rl.InputError, match="could overwrite"):
        open_run().save("mine", NEW)
    assert [path.name for path in tmp_path.glob("run/**/*")] == ["notebooks"]


def test_a_newer_format_is_refused(out, open_run):
    manifest = out / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(rl.InputError, match="newer"):
        open_run()


def tables(out, **changes):
    run = rl.open_run({"profile": "smoke", "prompts": 4, "max_new_tokens": 40, "shard_size": 2, "out": out} | changes)
    loops = run.loops()
    return {"loops": loops, "confidence": run.confidence(run.pairs(loops))}


def test_an_icl_prompt_is_the_unit_twice_and_is_run_once_if_it_fits(tmp_path, pythia):
    run = rl.open_run({"profile": "smoke", "max_new_tokens": 12, "out": tmp_path})
    units = [[7, 8], [4, 5, 6], [7, 8], list(range(1, 1020))]
    icl = run.icl_loops(rl.build_pairs(loops_table(*(([9], unit * 3) for unit in units))))
    assert list(icl.prompt_ids) == [[7, 8, 7, 8], [4, 5, 6, 4, 5, 6]]
    assert list(zip(icl.unit, icl.pairs, strict=True)) == [("7 8", 2), ("4 5 6", 1)]
    assert list(icl.generated_ids) == list(rl.generate(pythia, icl.prompt_ids, max_new_tokens=12).generated_ids)


def write_corpus(path, word):
    path.write_text("\n".join(f"{word} {number} " * 9 for number in range(8)))
    return str(path)


@pytest.mark.parametrize("change", ["model", "weights", "corpus", "seed", "max_new_tokens", "cycles", "dtype"])
def test_a_changed_input_never_gets_an_old_result(tmp_path, save_tiny_model, change):
    settings = {"corpus": write_corpus(tmp_path / "texts.txt", "cat")}
    if change == "weights":
        settings["model"] = save_tiny_model("llama", seed=0)
    old = tables(tmp_path / "reused", **settings)
    if change == "weights":
        save_tiny_model("llama", seed=1)
    elif change == "corpus":
        write_corpus(tmp_path / "texts.txt", "dog")
    else:
        values = {"model": save_tiny_model("llama"), "seed": 1, "max_new_tokens": 30, "cycles": 2, "dtype": "bfloat16"}
        settings[change] = values[change]
    reused, fresh = tables(tmp_path / "reused", **settings), tables(tmp_path / "fresh", **settings)
    assert not all(old[name].equals(fresh[name]) for name in old)
    for name in fresh:
        pd.testing.assert_frame_equal(reused[name], fresh[name])
        pd.testing.assert_frame_equal(rl.load_run(tmp_path / "reused").tables[name], fresh[name])


def test_only_what_depends_on_a_change_is_recomputed(tmp_path, monkeypatch):
    corpus = write_corpus(tmp_path / "texts.txt", "cat")
    first = tables(tmp_path / "run", corpus=corpus)
    generated = snapshot(tmp_path / "run" / "shards" / "generate")
    tables(tmp_path / "run", corpus=corpus, cycles=3)
    tables(tmp_path / "run", corpus=corpus, prompts=6)
    now = snapshot(tmp_path / "run" / "shards" / "generate")
    assert len(now) == 3
    assert generated.items() < now.items()

    monkeypatch.setattr("replication_lib.runs.inputs.boot", lambda *_: pytest.fail("the model was loaded"))
    for name, table in tables(tmp_path / "run", corpus=corpus).items():
        pd.testing.assert_frame_equal(table, first[name])


def test_shards_add_up_to_the_unsharded_table_and_a_damaged_one_is_redone(tmp_path, pythia):
    corpus = write_corpus(tmp_path / "texts.txt", "cat")
    first = tables(tmp_path / "run", corpus=corpus)
    whole = rl.confidence(pythia, pd.read_parquet(tmp_path / "run" / "tables" / "pairs.parquet"))
    assert whole.pair.nunique() > 2
    pd.testing.assert_frame_equal(first["confidence"], whole, atol=0.01)
    shard = next((tmp_path / "run" / "shards" / "generate").iterdir())
    shard.write_bytes(shard.read_bytes()[:100])
    pd.testing.assert_frame_equal(tables(tmp_path / "run", corpus=corpus)["loops"], first["loops"])


def test_only_a_killed_runs_own_scratch_files_are_removed(out, open_run):
    for name in (".notes.partial", f".{'0' * 32}.partial"):
        (out / "tables" / name).write_text("text")
    open_run().save("new", NEW)
    assert [path.name for path in out.rglob("*.partial")] == [".notes.partial"]


@pytest.mark.parametrize("damage", [lambda text: text[:60], lambda text: "", lambda text: text.replace("format_", "")])
def test_a_damaged_manifest_is_named_and_strands_no_shard(out, open_run, damage, capsys):
    manifest, shards = out / "manifest.json", snapshot(out / "shards")
    manifest.write_text(damage(manifest.read_text()))
    with pytest.raises(rl.InputError, match="damaged"):
        rl.load_run(out)
    open_run().stage(lambda: OLD, name="mine", model=False)
    assert list(rl.load_run(out).tables) == ["mine"]
    assert (snapshot(out / "shards"), kept_in(out / "edited")) == (shards, [OLD.shape])
    assert "damaged" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_the_loops_carry_their_text_and_the_corpuss_other_columns(tmp_path, suffix):
    corpus = pd.DataFrame({"id": ["007", "NA", "x"], "text": ["cat cat", "dog dog", "a b c"], "outcome": [1, 2, 3]})
    path = tmp_path / f"texts{suffix}"
    {".csv": corpus.to_csv, ".parquet": corpus.to_parquet}.get(
        suffix, partial(corpus.to_json, orient="records", lines=True)
    )(path, index=False)
    run = rl.open_run({"profile": "smoke", "corpus": str(path), "max_new_tokens": 4, "out": tmp_path / "run"})
    run.loops()
    loops = rl.load_run(tmp_path / "run").tables["loops"].set_index("prompt").loc[corpus.text]
    assert (list(loops.id), list(loops.corpus_outcome.astype(int))) == (list(corpus.id), [1, 2, 3])
    assert list(loops.text) == list(map(run.vocabulary.decode, loops.generated_ids))
    if suffix == ".csv":
        corpus.assign(id="corrected").to_csv(path, index=False)
        assert rl.open_run(run.settings.model_dump() | {"out": run.folder.path}).stored.table("loops") is None
