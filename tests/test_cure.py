"""Judging remedies on requests, and the tasks in which repetition is wanted."""

from dataclasses import replace

import pandas as pd
import pytest
from helpers import PYTHIA, ROOT, numbers

import replication_lib as rl
from replication_lib.cli import main
from replication_lib.studies.remedies.findings import guard_sentence
from replication_lib.studies.remedies.measures import scores as contest_scores
from replication_lib.tools.cure import written as module
from replication_lib.tools.cure.judging import judged, scores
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


def test_the_counts_and_the_order_of_made_up_answers():
    written = {
        "none": [LOOP, LOOP, "Paris is the capital.", "Rome is the capital."],
        "dry": ["It is a fine day for a stroll.", "It", "Paris is the capitol.", LOOP],
        "guard": ["It is a fine day for a walk.", LOOP, "Paris is the capital.", "Rome is the capital."],
    }
    rows = [
        {"remedy": remedy, "case": case, "text": text, "generated_ids": text.split()}
        for remedy, texts in written.items()
        for case, text in enumerate(texts)
    ]
    answers = pd.DataFrame(rows).assign(strength=0, prompt="", ended=True, discarded=0, gave_up=False)
    passed = {"remedy": ["none"] * 3 + ["dry", "dry", "guard", "guard"], "passed": [1, 1, 0, 1, 0, 1, 1]}
    table = scores(judged(answers), pd.DataFrame(passed).assign(strength=0)).set_index("remedy")
    assert table.harm.to_dict() == {"guard": 0.5, "none": 1, "dry": 1 + 1 + 0.5}
    assert list(table.index) == ["guard", "none", "dry"]
    counts = ["loops_fixed", "new_loops", "good_changed", "cut_short", "tasks", "tasks_passed", "tokens_saved"]
    assert list(table.loc["dry", counts]) == [1, 1, 2, 1, 2, 1, 47 + 40 - 44]
    given_up = scores(judged(answers.assign(gave_up=answers.index == 8)), pd.DataFrame(passed).assign(strength=0))
    assert given_up.set_index("remedy").loc["guard", ["loops_fixed", "cut_short", "harm"]].tolist() == [0, 1, 1]


def test_the_answers_are_generates_and_the_guard_is_recommended(pythia, found):
    result, _ = found
    assert (result.recommended, result.scores.loops[0], result.scores.good[0]) == ("guard", 1, 1)
    direct = rl.generate(pythia, REQUESTS, max_new_tokens=48, remedy=result.recommended)
    assert list(result.answers.query("remedy == 'guard'").generated_ids) == list(direct.generated_ids)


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


def test_it_resumes_without_decoding(pythia, found, monkeypatch):
    monkeypatch.setattr(module, "finish_under", None)
    again = rl.cure(pythia, REQUESTS, **OPTIONS, checkpoints=found[1])
    pd.testing.assert_frame_equal(again.answers, found[0].answers)


def test_the_page_shows_each_change_as_text_and_replaces_no_other_file(found, tmp_path):
    page = found[0].save(tmp_path / "cure.html").read_text("utf-8")
    assert page.count("data-case=") == found[0].answers.changed.sum() > 1
    assert "<script>x" not in page and "&lt;script&gt;x" in page
    found[0].save(tmp_path / "cure.html")
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(rl.InputError, match="is kept"):
        found[0].save(tmp_path / "mine.html")


def test_the_command_reads_a_spreadsheets_export_and_gives_the_same_page(pythia, found, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("replication_lib.models.loading.load_model", lambda *_, **__: pythia)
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


def test_the_published_tables_follow_from_the_stored_answers_and_labels(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from cure_page import PAGE, cure_page

    assert PAGE.read_text(encoding="utf-8") == cure_page()


def test_the_reports_sentence_counts_a_loop_that_either_rule_finds(pythia):
    texts = [" a b" * 12, "".join(f"{number}. Apple\n" for number in range(30)), "All is well."]
    rows = [("guard", "prompt", pythia.vocabulary.encode(text), None) for text in texts]
    rows += [("none", "name", [1], [1]), ("none", "code", [2], [2]), ("guard", "name", [1], [1])]
    rows += [("guard", "code", [3], [2])]
    table = pd.DataFrame(rows, columns=["remedy", "start", "generated_ids", "target_ids"])
    assert numbers(guard_sentence(table, pythia.vocabulary)) == [1, 3, 100, 50]


def test_diagnose_tries_the_guard_on_any_loop_and_quotes_the_evidence(pythia, found):
    text = "".join(f"{number}. Apple\n" for number in range(1, 20))
    result = rl.diagnose(pythia, "Some fruit:\n", text, evidence=found[0])
    assert result.guarded.text.startswith("1. Apple\n") and not result.guarded.loops
    assert "fixes 1 of 1 loop" in " ".join(str(result).split())
    with pytest.raises(rl.InputError, match="evidence"):
        rl.diagnose(pythia, "a", evidence="guard")


@pytest.mark.parametrize("options", [{"requests": []}, {"remedies": ["ablation"]}, {"remedies": []}, {"tasks": -1}])
def test_bad_input_is_refused_before_a_model_is_loaded(options):
    with pytest.raises(rl.InputError, match=r"(?i)" + next(iter(options)) + "|ablat"):
        rl.cure("no-such-model", **options)


def test_in_the_contest_a_text_that_loops_and_then_ends_has_not_escaped():
    rows = [{"case": case, "generated_ids": ids} for case, ids in enumerate([[1, 2, 3] * 52 + [9], [1, 2, 3]])]
    attempts = pd.DataFrame(rows).assign(start="natural", loss=1.0, target_ids=None, ended=True)
    attempts = attempts.assign(remedy="dry", strength=1, heads="", held_out=True)
    table = contest_scores(attempts, pd.DataFrame({"case": [0, 1], "loss": 3.0})).set_index("measure")
    assert table["mean"]["escaped_natural"] == 0.5
