import csv
import json
import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from replication_lib.cli import main
from replication_lib.detect.detection import find_loops, lost_characters
from replication_lib.detect.stretches import SHORTFALL, stretches

UNIT = "I am not sure about that. "
LOOP = "Well:\n" + UNIT * 5
ESCAPED = "Well:\n" + UNIT * 4 + "Anyway, the answer is four."
FINE = "The answer is four, as you can check by counting."


def brute_force_stretches(text, least):
    found = set()
    for period in range(1, len(text)):
        for onset in range(len(text) - period):
            end = onset + period
            while end < len(text) and text[end] == text[end - period]:
                end += 1
            unit = text[onset : onset + period]
            maximal = onset == 0 or text[onset - 1] != text[onset + period - 1]
            if maximal and (unit * 2).find(unit, 1) == period and end - onset >= max(least, 3 * period - SHORTFALL):
                found.add((onset, period, end - onset))
    return found


@given(st.lists(st.tuples(st.text("ab", min_size=1, max_size=24), st.integers(1, 5)), max_size=4), st.integers(12, 40))
def test_stretches_agree_with_brute_force(pieces, least):
    text = "".join(unit * copies for unit, copies in pieces)
    assert sorted(stretches(text, least)) == sorted(brute_force_stretches(text, least))


@pytest.mark.parametrize("unit", ["我不知道这个问题。", "ไม่รู้เลย", "لا أعرف، ", "🦜🦚 a", "ha", UNIT])
def test_a_loop_is_found_in_any_script_and_counted_in_characters(unit):
    (loop,) = find_loops("猫!" + unit * 40 + "丁?")
    assert loop == (2, unit, 40 * len(unit), False, "exact")
    assert lost_characters([loop]) == 39 * len(unit)


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        ((UNIT * 3).strip(), 1),
        ((UNIT * 3)[:-2], 0),
        (UNIT * 2, 0),
        ("no no no no", 0),
        ("Title\n" + "=" * 80 + "\nText", 0),
        ("Wow" + "!" * 80, 1),
        ("Wow" + "!" * 300 + " Well.", 1),
        (("start " + "ab" * 40) * 3, 1),
        (UNIT * 3 + "Then: " + "no, " * 20, 2),
    ],
)
def test_what_counts_as_a_loop(text, loops):
    assert len(find_loops(text)) == loops


def test_a_very_long_unit_is_found():
    unit = " ".join(map(str, range(60_000))) + "\n"
    assert find_loops("Go:" + unit * 3) == [(3, unit, 3 * len(unit), True, "exact")]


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
    interval = stats.binomtest(2, 5).proportion_ci(method="wilson")
    assert (summary["texts"], summary["blank"], summary["looping"], summary["looping_at_end"]) == (5, 2, 2, 1)
    assert (summary["low"], summary["high"]) == pytest.approx(interval)
    assert summary["share_lost"] == pytest.approx(7 * len(UNIT) / len(LOOP + ESCAPED + FINE * 3))
    assert rows[["record", "onset", "period", "copies"]].dropna().values.tolist() == [[1, 6, 26, 5], [2, 6, 26, 4]]
    rates = pd.read_csv(tmp_path / "out" / "scan-rates.csv")[1:]
    assert rates[["value", "looping", "texts"]].values.tolist() == [["a", 2, 3], ["b", 0, 1], ["(missing)", 0, 1]]
    assert "Texts with a loop: 2 of 5, or 40.0% (11.8% to 76.9%)" in capsys.readouterr().out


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
def test_only_what_the_model_wrote_is_scanned(tmp_path, record):
    unanswered = [{"messages": turns()}, {"messages": turns(LOOP), "choices": []}, {"response": None, "error": "busy"}]
    assert scan(tmp_path, [record, *unanswered]) == 0
    summary, rows = stored(tmp_path)
    assert (list(rows.characters), list(rows.loops)) == ([len(ESCAPED), len(FINE)], [1, 0])
    assert summary["without_answer"] == 3


def test_a_chat_log_in_parquet_is_read(tmp_path):
    pd.DataFrame({"messages": [turns(LOOP), turns(FINE)], "day": [1, 2]}).to_parquet(tmp_path / "a.parquet")
    assert main(["scan", str(tmp_path / "a.parquet"), "--by", "day", "--out", str(tmp_path / "out")]) == 0
    assert stored(tmp_path)[1][["loops", "by_day"]].values.tolist() == [[1, 1], [0, 2]]


@pytest.mark.parametrize(("limit", "code"), [("7%", 0), ("0.07", 0), ("6.9%", 3), ("0", 3), ("1", 1), ("many", 1)])
def test_the_threshold_sets_the_exit_code(tmp_path, limit, code):
    assert scan(tmp_path, [{"text": LOOP}] * 7 + [{"text": FINE}] * 93, "--fail-above", limit) == code


def test_rotations_of_a_unit_count_as_one(tmp_path):
    scan(tmp_path, [{"text": (UNIT * 5)[shift:]} for shift in (0, 3, 9)])
    assert "<td>3</td>\n      <td>26</td>" in (tmp_path / "out" / "scan.html").read_text()


def test_no_exported_cell_is_a_formula(tmp_path):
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
def test_bad_input_names_the_cause_and_keeps_the_last_scan(tmp_path, capsys, records, flags, message):
    scan(tmp_path, [{"text": FINE}])
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert scan(tmp_path, records, *flags) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_a_file_that_no_scan_wrote_is_not_overwritten(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "scan.html").write_text("mine")
    assert scan(tmp_path, [{"text": FINE}]) == 1
    assert (tmp_path / "out" / "scan.html").read_text() == "mine"


def test_a_scan_imports_no_model_library(tmp_path):
    (tmp_path / "a.txt").write_text(UNIT * 4)
    code = "import sys, replication_lib.cli as c; c.main(['scan', 'a.txt']); print('torch' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.endswith("scan.html\nFalse\n")
