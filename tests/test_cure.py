"""Judging remedies on requests, and the tasks in which repetition is wanted."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest
from helpers import PYTHIA, snapshot

import replication_lib as rl
from replication_lib.cli import main
from replication_lib.methods.remedies import judge
from replication_lib.tools.cure.cure import compared, harms
from replication_lib.tools.cure.tasks import Task, wanted_tasks

REQUESTS = ["<script>x</script> The committee met on Tuesday to discuss the", "import os"]
OPTIONS = {"remedies": ["no_repeat_ngram=2", "guard"], "max_new_tokens": 48, "tasks": 0}
LOOP = "It is a fine day for a walk. " * 6


@pytest.fixture(scope="module")
def found(pythia, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cure")
    return rl.cure(pythia, REQUESTS, **OPTIONS, checkpoints=folder), folder


def test_each_task_takes_its_solution_and_no_copy_more_or_fewer():
    for task in wanted_tasks(25):
        lines = task.solution.split("\n")
        assert task.solution.startswith(task.opening) and task.passes(task.solution + "\n\nAnything else?")
        assert not task.passes("\n".join(lines[:3] + lines[4:]))
        assert not task.passes("\n".join(lines[:4] + lines[3:]))
        assert not task.passes(task.opening)


def test_the_counts_and_the_order_of_made_up_answers(pythia):
    written = {
        "none": [LOOP, LOOP, "Paris is the capital.", "Rome is the capital."],
        "dry": ["It is a fine day for a stroll.", "It", "Paris is the capitol.", LOOP],
        "guard": ["It is a fine day for a walk.", LOOP, "Paris is the capital.", "Rome is the capital."],
    }
    rows = [
        {"remedy": remedy, "case": case, "prompt_ids": [187], "generated_ids": pythia.vocabulary.encode(text)}
        for remedy, texts in written.items()
        for case, text in enumerate(texts)
    ]
    answers = pd.DataFrame(rows).assign(strength=0, ended=True, discarded=0, gave_up=False)
    answers = judge.judged_by_detector(answers, pythia.vocabulary)
    passed = {"remedy": ["none"] * 3 + ["dry", "dry", "guard", "guard"], "passed": [1, 1, 0, 1, 0, 1, 1]}
    tasks = pd.DataFrame(passed).assign(strength=0)
    table = harms(compared(answers), tasks).set_index("remedy")
    assert list(table.harm.items()) == [("guard", 0.5), ("none", 1), ("dry", 1 + 1 + 0.5)]
    counts = ["loops_fixed", "new_loops", "good_changed", "cut_short", "tasks", "tasks_passed"]
    assert list(table.loc["dry", counts]) == [1, 1, 2, 1, 2, 1]
    assert table.tokens_saved["guard"] == len(pythia.vocabulary.encode(LOOP)) - 9
    given_up = harms(compared(answers.assign(gave_up=answers.index == 8)), tasks)
    assert given_up.set_index("remedy").loc["guard", ["loops_fixed", "cut_short", "harm"]].tolist() == [0, 1, 1]


def test_the_answers_are_generates_and_the_guard_is_recommended(pythia, found):
    result, _ = found
    assert (result.recommended, result.scores.loops[0], result.scores.good[0]) == ("guard", 1, 1)
    for remedy in OPTIONS["remedies"]:
        ours = result.answers[result.answers.remedy == remedy.partition("=")[0]]
        assert list(ours.text) == list(rl.generate(pythia, REQUESTS, max_new_tokens=48, remedy=remedy).text)


def test_a_remedy_meets_only_the_tasks_that_the_model_passes_unaided(pythia, monkeypatch):
    def task(last):
        return Task(
            "copy",
            "Go on.",
            "red cat sat " * 4 + "red",
            f"{'red cat sat ' * 4}red {last}",
            lambda text: text.split()[:14],
        )

    monkeypatch.setattr("replication_lib.tools.cure.cure.wanted_tasks", lambda *_: [task("dog"), task("cat")])
    result = rl.cure(pythia, ["a"], remedies=["no_repeat_ngram=2"], max_new_tokens=1)
    assert result.tasks[["case", "passed"]].to_numpy().tolist() == [[1, False], [2, True], [2, False]]
    assert result.recommended == "none" and result._repr_html_().count("data-case=") == 1


def test_it_resumes_and_writes_again_only_what_is_missing_or_damaged(pythia, found, tmp_path):
    folder = shutil.copytree(found[1], tmp_path / "copy")
    missing, damaged, whole = sorted(snapshot(folder))
    missing.unlink()
    damaged.write_bytes(damaged.read_bytes()[:100])
    before = snapshot(folder)
    again = rl.cure(pythia, REQUESTS, **OPTIONS, checkpoints=folder)
    pd.testing.assert_frame_equal(again.answers, found[0].answers)
    assert [path for path, stamp in snapshot(folder).items() if before.get(path) == stamp] == [whole]
    shorter = rl.cure(pythia, REQUESTS, **OPTIONS | {"max_new_tokens": 2}, checkpoints=folder)
    assert shorter.answers.generated_ids.map(len).max() == 2


def test_the_page_shows_each_change_as_text_and_replaces_no_other_file(found, tmp_path):
    page = found[0].save(tmp_path / "cure.html").read_text("utf-8")
    assert page.count("data-case=") == found[0].answers.changed.sum() > 1
    assert "<script>x" not in page and "&lt;script&gt;x" in page
    found[0].save(tmp_path / "cure.html")
    replace(found[0], model="another").save(tmp_path / "cure.html")
    assert [path.read_text("utf-8") for path in tmp_path.glob("earlier/*")] == [page]


def test_the_command_reads_a_spreadsheets_export_and_gives_the_same_page(pythia, found, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("replication_lib.models.loading.load_model", lambda *_, **__: pythia)
    shutil.copytree(found[1], tmp_path / "checkpoints")
    rows = ["Requests of May;", "Id;Request", f"1;{REQUESTS[0]}", ";", "2; ", f"3;{REQUESTS[1]}"]
    (tmp_path / "mine.csv").write_text("\r\n".join(rows), "utf-8-sig")
    flags = f"--model {PYTHIA} --column request --remedies no_repeat_ngram=2,guard --max-new-tokens 48 --tasks 0"
    assert main(["cure", str(tmp_path / "mine.csv"), "--out", str(tmp_path), *flags.split()]) == 0
    assert "Use the guard" in capsys.readouterr().out
    numbered = found[0].answers.replace({"number": {2: 3}})  # the blank request keeps its number
    direct = replace(found[0], answers=numbered).save(tmp_path / "direct.html").read_text("utf-8")
    assert "Request 3," in direct and (tmp_path / "cure.html").read_text("utf-8") == direct


@pytest.mark.parametrize(
    ("flags", "message"), [("--remedies gaurd", "guard"), ("--tasks 999", "tasks"), ("none.csv", "does not exist")]
)
def test_the_command_refuses_bad_input_before_it_loads_a_model(flags, message, tmp_path, capsys):
    assert main(["cure", "--model", "no-such-model", "--out", str(tmp_path), *flags.split()]) == 1
    assert message in capsys.readouterr().err


def test_diagnose_tries_the_guard_on_any_loop_and_quotes_the_evidence(pythia, found):
    text = "".join(f"{number}. Apple\n" for number in range(1, 20))
    result = rl.diagnose(pythia, "Some fruit:\n", text, evidence=found[0])
    assert result.guarded.text != text and not result.guarded.loops
    assert "fixes 1 of 1 loop" in " ".join(str(result).split())
    with pytest.raises(rl.InputError, match="evidence"):
        rl.diagnose(pythia, "a", evidence="guard")


@pytest.mark.parametrize("options", [{"requests": []}, {"remedies": ["ablation"]}, {"remedies": []}, {"tasks": -1}])
def test_bad_input_is_refused_before_a_model_is_loaded(options):
    with pytest.raises(rl.InputError, match=r"(?i)" + next(iter(options)) + "|ablat"):
        rl.cure("no-such-model", **options)
