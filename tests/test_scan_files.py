"""What a scan takes as input, and what it may replace."""

import gzip
import io
import json
import os
import re
import sys
from pathlib import Path

import pandas as pd
import pytest

import replication_lib as rl
from replication_lib.cli import main
from replication_lib.text.files import zstd

LOOP = "Well:\n" + "The tide table is on the wall. " * 7
FINE = "High water is at six."
FRAME = pd.DataFrame({"prompt": ["When?", "When?"], "Model Response": [LOOP, FINE]})
JSONL = FRAME.to_json(orient="records", lines=True).encode()


@pytest.fixture(autouse=True)
def in_a_scratch_folder(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "page" not in request.fixturenames:  # drawing it takes most of a small scan's time
        monkeypatch.setattr("replication_lib.detect.scan.outputs.scan_page", lambda *_: "")


@pytest.fixture
def page():
    return Path("out/scan.html")


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def saved(method):
    file = io.BytesIO()
    getattr(FRAME, method)(file, index=False)
    return file.getvalue()


def totals(folder="out"):
    summary = json.loads(Path(folder, "scan.json").read_text())
    return summary["looping"], summary["texts"]


FILES = {
    "a.jsonl": JSONL,
    "a.jsonl.gz": gzip.compress(JSONL),
    "a.jsonl.zst": zstd.compress(JSONL[:50]) + zstd.compress(JSONL[50:]),
    "a.json": FRAME.to_json(orient="records", indent=2).encode(),
    "a.csv": saved("to_csv"),
    "a.parquet": saved("to_parquet"),
    "a.xlsx": saved("to_excel"),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_table_from_a_file_and_from_a_pipe(name, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FILES[name])))
    for path in (write(name, FILES[name]), "-"):
        assert rl.scan(path)[["characters", "loops"]].values.tolist() == [[len(LOOP), 1], [len(FINE), 0]]
    assert [path.name for path in Path().iterdir()] == [name]


def test_piped_prose_needs_its_format_named(monkeypatch, capsys):
    for flags, code in [([], 1), (["--format", "md"], 0)]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(LOOP.encode())))
        assert main(["scan", "-", "--out", "out", *flags]) == code
    assert totals() == (1, 1)
    assert "--format" in capsys.readouterr().err


@pytest.mark.parametrize(
    "paths", [["logs"], ["logs/**/day*"], ["logs/day9.jsonl", "logs/day10.csv", "logs/day9.jsonl"]]
)
def test_several_files_are_counted_together_and_each_once(paths):
    write("logs/day9.jsonl", JSONL), write("logs/day10.csv", FILES["a.csv"])
    write("logs/README.md", LOOP), write("logs/settings.json", '{"seed": 1}')
    for _ in range(2):  # the second scan meets the first one's files
        assert main(["scan", *paths, "--by", "file", "--out", "logs/out"]) == 0
    rows = pd.read_csv("logs/out/scan-texts.csv")
    assert list(rows.file) == list(rows.by_file) == ["logs/day9.jsonl"] * 2 + ["logs/day10.csv"] * 2
    assert rows[["record", "loops"]].values.tolist() == [[1, 1], [2, 0]] * 2


def test_python_gives_the_commands_table():
    assert main(["scan", write("a.jsonl", JSONL), "--by", "prompt", "--out", "out"]) == 0
    table = rl.scan(["a.jsonl"], by=["prompt"])
    pd.testing.assert_frame_equal(table, pd.read_csv("out/scan-texts.csv").astype(table.dtypes))
    assert list(table)[:12] == [
        *("record", "text_number", "characters", "loops", "looping_at_end", "lost_characters"),
        *("onset", "period", "copies", "end", "unit", "by_prompt"),
    ]


def test_each_kind_is_counted_and_marked_and_a_flag_leaves_only_exact_copies(page):
    numbered = "".join(f"{number}. The tide table is on the wall.\n" for number in range(1, 40))
    turns = [{"role": "user", "content": "When?"}, {"role": "assistant", "content": FINE}] * 3
    write("a.jsonl", "\n".join(map(json.dumps, [{"text": LOOP}, {"text": numbered}, {"messages": turns}])))
    for flags, kinds in [([], ["exact", "counting", "across_turns"]), (["--exact-only"], ["exact"])]:
        assert main(["scan", "a.jsonl", "--out", "out", *flags]) == 0
        assert totals() == (len(kinds), 5)
        assert list(pd.read_csv("out/scan-texts.csv").kind.dropna()) == kinds
        assert re.findall(r'data-kind="(\w+)"', page.read_text()) == kinds


def test_what_was_read_and_left_out_is_printed(capsys):
    (
        write("logs/a.jsonl", JSONL),
        write("logs/b.md", FINE),
        write("logs/index.csv", "name\nb.md"),
        write("logs/c.png", ""),
    )
    assert main(["scan", "logs", "--out", "out"]) == 0
    assert json.loads(Path("out/scan.json").read_text())["read"] == {"Model Response": 2, "": 1}
    printed = capsys.readouterr().out
    assert all(name in printed for name in ('"Model Response"', "index.csv", "c.png"))


def test_a_log_in_a_folder_that_is_damaged_or_unclear_stops_the_scan():
    write("logs/a.jsonl", JSONL)
    for content, message in [(JSONL[:-9], "not JSON"), ('{"text": "a", "output": "b"}', "Choose one")]:
        write("logs/b.jsonl", content)
        with pytest.raises(rl.InputError, match=message):
            rl.scan("logs")


def test_a_runs_table_is_scanned_and_one_without_text_says_what_it_lacks():
    table = pd.DataFrame({"prompt": "When?", "generated_ids": [[1], [2]], "outcome": "ended", "text": [LOOP, FINE]})
    write("run/manifest.json", "{}"), write("run/shards/0.parquet", table.to_parquet())
    path = write("run/tables/loops.parquet", table.to_parquet())
    assert list(rl.scan(path).loops) == list(rl.scan("run").loops) == [1, 0]
    write(path, table.drop(columns="text").to_parquet())
    with pytest.raises(rl.InputError, match="token ids and no text"):
        rl.scan(path)


def test_files_of_one_name_and_edited_tables_keep_their_folders():
    (
        write("a/out.jsonl", json.dumps({"text": FINE})),
        write("b/out.jsonl", json.dumps({"text": FINE}) + '\n{"text":"b"}'),
    )
    for path in ("a/out.jsonl", "b/out.jsonl", "./a/out.jsonl"):
        assert main(["scan", path]) == 0
    assert {path.name: totals(path) for path in Path("runs").iterdir()} == {
        "scan-out.jsonl": (0, 1),
        "scan-out.jsonl-2": (0, 2),
    }
    write("runs/scan-out.jsonl/scan-texts.csv", "my notes")
    assert main(["scan", "a/out.jsonl"]) == 0
    assert [path.read_text() for path in Path("runs").glob("*/earlier/*")] == ["my notes"]


def test_files_of_a_scan_that_left_no_record_of_them_are_kept():
    write("out/scan.json", json.dumps({"application": "repetition-lab scan", "format_version": 1}))
    write("out/scan-texts.csv", "my notes")
    for _ in range(2):
        assert main(["scan", write("a.txt", FINE), "--out", "out"]) == 0
    assert totals() == (0, 1)
    assert [path.read_text() for path in Path("out").glob("*/scan-texts*.csv")] == ["my notes"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("odd", ["\x1b]0;x\x07\x9b2J\u202e", os.fsdecode(b"caf\xe9")])
def test_no_name_reaches_the_terminal_raw(odd, capsys, page):
    log = write(f"{odd}/{odd}.jsonl", json.dumps({odd: FINE, f"{odd}by": odd, "response": FINE}))
    write(f"{odd}/{odd}.png", "")
    titled = write(f"{odd}.csv", "title\ntext\nb\n")
    runs = [[odd, "--by", f"{odd}by"], [log, "--column", odd], [titled], [log, "--column", "absent"], [odd + ".tsv"]]
    assert [main(["scan", *arguments]) for arguments in runs] == [0, 0, 1, 1, 1]
    assert "".join(capsys.readouterr()).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["~nouser/a.csv"], "does not exist"),
        (["a" * 300 + ".csv"], "does not exist"),
        (["*.csv"], "does not exist"),
        (["a.jsonl", "--out", "a" * 300], "Cannot write"),
        (["a.jsonl", "--encoding", "hex"], "no text encoding"),
        (["a.jsonl", "--fail-above", "1e-999999999"], "takes a share"),
        (["a.jsonl", "--format", "yaml"], "no format"),
        (["a.log"], "--format"),
        (["a.log", "--format", "jsonl"], "streamed"),
        (["a.jsonl.zst"], "cannot be read"),
    ],
)
def test_an_odd_argument_is_refused_with_its_cause(arguments, message, capsys):
    write("a.jsonl", JSONL), write("a.log", 'data: {"id": 1}\n'), write("a.jsonl.zst", zstd.compress(JSONL)[:-9])
    assert main(["scan", *arguments]) == 1
    assert message in capsys.readouterr().err
