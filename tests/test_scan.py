import csv
import json
import subprocess
import sys

import pandas as pd
import pytest
from scipy import stats

import replication_lib as rl
from replication_lib.cli import main

UNIT = "I am not sure about that. "
LOOP = "Well:\n" + UNIT * 5
ESCAPED = "Well:\n" + UNIT * 4 + "Anyway, the answer is four."
FINE = "The answer is four, as you can check by counting."


@pytest.fixture
def no_page(monkeypatch):
    """Drawing the page takes most of a small scan's time."""
    monkeypatch.setattr("replication_lib.detect.scan.outputs.scan_page", lambda *_: "")


def scan(tmp_path, records, *flags):
    path = tmp_path / "log [1].jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return main(["scan", str(path), "--out", str(tmp_path / "out"), *flags])


def stored(tmp_path):
    return json.loads((tmp_path / "out" / "scan.json").read_text()), pd.read_csv(tmp_path / "out" / "scan-texts.csv")


def test_rates_and_groups_are_those_counted_by_hand(tmp_path, capsys):
    texts = {"a": [LOOP, ESCAPED, FINE, " "], "b": [FINE, None], None: [FINE]}
    records = [{"text": text, "meta": {"model": model}} for model in texts for text in texts[model]]
    assert scan(tmp_path, records, "--by", "Meta.Model") == 0
    summary, rows = stored(tmp_path)
    interval = stats.binomtest(2, 5).proportion_ci(method="exact")
    assert (summary["texts"], summary["blank"], summary["looping"], summary["looping_at_end"]) == (5, 2, 2, 1)
    assert (summary["low"], summary["high"]) == pytest.approx(interval)
    assert summary["share_lost"] == pytest.approx(7 * len(UNIT) / len(LOOP + ESCAPED + FINE * 3))
    assert rows[["record", "onset", "period", "copies"]].dropna().values.tolist() == [[1, 6, 26, 5], [2, 6, 26, 4]]
    rates = pd.read_csv(tmp_path / "out" / "scan-rates.csv")[1:]
    assert rates[["value", "looping", "texts"]].values.tolist() == [["a", 2, 3], ["b", 0, 1], ["(missing)", 0, 1]]
    assert "Texts with a loop: 2 of 5, or 40.0% (5.3% to 85.3%)" in capsys.readouterr().out


def turns(*answers):
    pasted = "Why does it say " + "low tide, " * 30
    return [{"role": "user", "content": pasted}, *({"role": "assistant", "content": answer} for answer in answers)]


@pytest.mark.parametrize(
    "record",
    [
        {"messages": turns(ESCAPED, FINE)},
        {"messages": json.dumps(turns(ESCAPED, FINE))},
        {"messages": turns([{"type": "text", "text": ESCAPED}, {"type": "tool_use"}], None, FINE), "choices": None},
        {"messages": turns(LOOP), "choices": [{"message": {"content": text}} for text in (ESCAPED, FINE)]},
        {"messages": repr(turns(ESCAPED, FINE))},
        {"choices": [{"text": ESCAPED}, {"text": FINE}]},
        {"response": {"body": {"choices": [{"message": {"content": text}} for text in (ESCAPED, FINE)]}}},
    ],
)
def test_only_what_the_model_wrote_is_scanned(record):
    unanswered = [{"messages": turns()}, {"messages": turns(LOOP), "choices": []}, {"response": None, "error": "busy"}]
    rows = rl.scan([record, *unanswered])
    assert (list(rows.characters), list(rows.loops)) == ([len(ESCAPED), len(FINE)], [1, 0])
    assert "3 records with no answer" in rows.attrs["read"]


def test_a_chat_log_in_parquet_is_read(tmp_path):
    pd.DataFrame({"messages": [turns(LOOP), turns(FINE)], "day": [1, 2]}).to_parquet(tmp_path / "a.parquet")
    assert rl.scan(tmp_path / "a.parquet", by="day")[["loops", "by_day"]].values.tolist() == [[1, "1"], [0, "2"]]


@pytest.mark.parametrize(("limit", "code"), [("7%", 0), ("0.07", 0), ("6.9%", 3), ("0", 3), ("1", 1), ("many", 1)])
def test_the_threshold_sets_the_exit_code(no_page, tmp_path, limit, code):
    assert scan(tmp_path, [{"text": LOOP}] * 7 + [{"text": FINE}] * 93, "--fail-above", limit) == code


def test_a_loop_leads_back_to_its_record_and_its_request(tmp_path):
    asked = {"role": "user", "content": "What is <b>two</b> and two?"}
    talk = {"id": "=chat-7", "messages": [*turns(FINE), asked, {"role": "assistant", "content": LOOP}]}
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": FINE}) + "\n\n" + json.dumps(talk))
    assert main(["scan", str(tmp_path / "a.jsonl"), "--out", str(tmp_path / "out")]) == 0
    rows = stored(tmp_path)[1].fillna({"id": ""})[["record", "line", "id", "turn"]]
    assert rows.values.tolist() == [[1, 1, "", 1], [2, 3, "'=chat-7", 1], [2, 3, "'=chat-7", 2]]
    page = (tmp_path / "out" / "scan.html").read_text()
    assert "a.jsonl, line 3, id =chat-7, the model’s turn 2" in page
    assert "What is &lt;b&gt;two&lt;/b&gt; and two?" in page


def test_the_share_cut_off_is_of_the_texts_with_a_finish_reason(tmp_path, capsys):
    reasons = ["MAX_TOKENS", "stop", "stop", "repetition", None]
    scan(tmp_path, [{"text": FINE, "finish_reason": reason} for reason in reasons])
    summary, rows = stored(tmp_path)
    assert (summary["reached_limit"], summary["with_finish_reason"]) == (1, 4)
    assert list(rows.finish_reason.fillna("")) == ["length", "stop", "stop", "repetition", ""]
    sentence = "limit cut off 1 of 4 texts with a finish reason, or 25.0%."
    assert sentence in capsys.readouterr().out
    assert sentence in (tmp_path / "out" / "scan.html").read_text()


def test_a_group_is_one_however_its_accents_are_encoded():
    records = [{"text": FINE, "town": town} for town in ("Z\u00fcrich", "Zu\u0308rich")]
    assert list(rl.scan(records, by="town").by_town) == ["Z\u00fcrich"] * 2


def test_rotations_of_a_unit_count_as_one(tmp_path):
    scan(tmp_path, [{"text": (UNIT * 5)[shift:]} for shift in (0, 3, 9)])
    assert "<td>3</td>\n      <td>26</td>" in (tmp_path / "out" / "scan.html").read_text()


def test_no_exported_cell_is_a_formula(no_page, tmp_path):
    starts = ["=", "+", "-", "@", " =", "\t"]
    scan(tmp_path, [{"text": f"{start}SUM(A1)" * 12, "=by": f"{start}1"} for start in starts], "--by", "=by")
    for path in (tmp_path / "out").glob("*.csv"):
        cells = [cell for row in csv.reader(path.open(encoding="utf-8-sig", newline="")) for cell in row]
        assert "'=1" in cells
        assert not [cell for cell in cells if cell.lstrip(" ").startswith(tuple(starts))]


@pytest.mark.parametrize(
    ("records", "flags", "message"),
    [
        ([{"body": FINE}], [], 'no column "text". It has: body'),
        ([{"text": FINE}], ["--by", "modle"], 'no column "modle" for --by'),
        ([{"text": FINE}], ["--colum", "x"], 'Did you mean "--column"?'),
        ([{"text": FINE}], ["--min-copies", "2"], "at least 3 copies"),
        ([{"text": FINE}, {"choices": [{"delta": {}}]}], [], "Line 2"),
        ([{"messages": json.dumps(turns(FINE))[:-5]}], ["--column", "messages"], "cut off"),
        ([{"messages": turns()}], [], "no assistant turn"),
        ([{"text": "x" * 10_000_001}], [], "the limit"),
    ],
)
def test_bad_input_names_the_cause_and_keeps_the_last_scan(no_page, tmp_path, capsys, records, flags, message):
    scan(tmp_path, [{"text": FINE}])
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert scan(tmp_path, records, *flags) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_a_file_that_no_scan_wrote_is_not_overwritten(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "scan.html").write_text("mine")
    assert scan(tmp_path, [{"text": FINE}]) == 0
    assert [path.read_text() for path in tmp_path.glob("out/earlier/*")] == ["mine"]


def test_nothing_that_finds_loops_in_text_imports_torch(tmp_path):
    (tmp_path / "a.txt").write_text(UNIT * 4)
    code = """
import importlib, pkgutil, sys
import replication_lib as rl, replication_lib.cli, replication_lib.detect as detect

names = [module.name for module in pkgutil.walk_packages(detect.__path__, detect.__name__ + ".")]
assert len([*map(importlib.import_module, names)]) > 20
assert rl.find_loops("a" * 99) and rl.LoopWatcher().feed("a" * 99) and rl.scan(rl.load_corpus("a.txt")).loops.all()
replication_lib.cli.main(["scan", "a.txt"])
print("torch" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.endswith("scan.html\nFalse\n"), result.stderr
