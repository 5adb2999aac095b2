"""The command and the notebooks, run as a user runs them."""

import json
import os
import re
import shutil
import socket
import subprocess
import tomllib
from contextlib import closing
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from helpers import BIN, PYTHIA, ROOT, assert_same_tables, run_here, smoke_command, snapshot

import replication_lib as rl
from replication_lib.cli import main
from replication_lib.report.display import ROLES_KEY
from replication_lib.runs.kernel import Kernel

SECTIONS = sorted(path.stem for path in ROOT.glob("notebooks/[0-9]*.ipynb"))


def test_a_run_shows_progress_and_records_what_it_used(smoke_run):
    out, result = smoke_run
    assert result.stdout == f"Report: {out / 'report' / 'index.html'}\n"
    assert "generate: " in result.stderr
    assert " left" in result.stderr
    assert "unknown parameter" not in result.stderr  # papermill could not read the parameters cell
    manifest = json.loads((out / "manifest.json").read_text())
    assert manifest["format_version"] == 1
    assert manifest["run"]["settings"]["model"] == PYTHIA
    assert manifest["run"]["model"]["bos_id"] is None
    assert {path.suffix for path in snapshot(out)} == {".json", ".parquet", ".safetensors", ".ipynb", ".html", ".js"}


def test_a_corpus_that_changes_under_a_run_is_not_reported_as_the_old_one(tmp_path, monkeypatch, capsys):
    corpus = tmp_path / "texts.txt"
    corpus.write_text("cat cat")

    def execute_after_an_edit(path, parameters):
        corpus.write_text("dog dog")
        rl.open_run(parameters).save("loops", pd.DataFrame())

    monkeypatch.setattr(Kernel, "execute", staticmethod(execute_after_an_edit))
    assert main(["run", "--profile", "smoke", "--corpus", str(corpus), "--out", str(tmp_path / "run")]) == 1
    assert "changed while the run was under way" in capsys.readouterr().err
    assert not (tmp_path / "run" / "report").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "EleutherAI/pythia-14mm"], "was not found"),
        (["--model", "./no/such/folder"], "neither a folder nor a hub name"),
        (["--corpus", "data/missing.jsonl"], "does not exist"),
        (["--corpus", "empty.jsonl"], "is empty"),
        (["--promts", "5"], 'Did you mean "--prompts"?'),
        (["--prompts", "many"], "prompts cannot be 'many'"),
        (["--prompts", "0"], "prompts cannot be '0'"),
        (["--profile", "quik"], 'Did you mean "quick"?'),
        (["--only", "01_loop"], 'Did you mean "01_loops"?'),
        (["--max-new-tokens", "2048"], "exceed the model's context of 2,048"),
        (["--shown-head", "L6H0"], "run from L0H0 to L5H3"),
        (["--top-p-values", "0.5,1.5"], "top_p_values cannot be '1.5': it should be from 0 to 1"),
        (["--top-p-values", ""], "it is empty"),
        (["--top-p-cycles", "[]"], "it is empty"),
        (["--top-p-cycles", "-1"], "top_p_cycles cannot be '-1'"),
        (["--remedies", "dry,top_q"], 'There is no remedy "top_q"'),
        (["--remedies", "top_k=2.5"], "must be a whole number"),
        (["--toy-conditions", "kept/unifrom"], 'Did you mean "kept/uniform"?'),
        (["--toy-heads", "5"], "toy_width (32) must be a multiple of toy_heads (5)"),
        (["--seed", str(2**64)], "seed cannot be"),
        (["--toy-vocabulary", str(10**10)], "toy_vocabulary cannot be"),
        (["--toy-width", str(10**6)], "GB of memory"),
        (["--ablation-tokens", "2048"], "ablation_tokens (2,048) does not fit"),
        (["--remedy-tokens", "10000000"], "remedy_tokens (10,000,000) does not fit"),
        (["--corpus-split", "test"], "no hub data set"),
        (["--set", "prompts=3"], "--prompts"),
        (["--out", "empty.jsonl"], "Cannot write"),
    ],
)
def test_bad_input_gets_a_short_message_and_loses_nothing(smoke_run, tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.jsonl").touch()
    before = snapshot(smoke_run[0])
    assert main(["run", "--profile", "smoke", "--out", str(smoke_run[0]), *flags]) == 1
    errors = capsys.readouterr().err
    assert message in errors.splitlines()[-1]
    assert "01_loops\n" not in errors
    assert snapshot(smoke_run[0]) == before


def test_no_network_is_named_as_the_cause(tmp_path):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{unlistening.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path / "hub")}
        result = subprocess.run(smoke_command(tmp_path / "run"), env=os.environ | hub, capture_output=True, text=True)
    assert result.returncode == 1
    assert "hub cannot be reached" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


def test_values_are_converted_and_laid_over_the_profile(tmp_path):
    settings = rl.open_run(
        {"profile": "smoke", "prompts": "12", "column": "text", "model": None, "out": tmp_path}
    ).settings
    assert (settings.prompts, settings.max_new_tokens, settings.model) == (12, 100, PYTHIA)
    with pytest.raises(ValueError, match="prompts cannot be True"):
        rl.open_run({"prompts": True})


def test_an_estimate_grows_with_the_run_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_here("run", "--estimate", "--only", "02_confidence", "--prompts", "8000", "--max-new-tokens", "30")
    # A sample's files take a few dozen kilobytes.
    assert re.search(r"^02_confidence +[\d.]+ (s|min|h) +[\d.]+.B +[\d.]+MB", capsys.readouterr().out, re.M)
    assert not list(tmp_path.iterdir())


def test_an_estimate_knows_how_each_of_our_stages_grows(smoke_run):
    sizes = tomllib.loads((ROOT / "replication_lib/runs/estimate.toml").read_text())
    stages = {path.parent.name for path in smoke_run[0].glob("shards/[!.]*/*.parquet")}
    assert stages - sizes["grows_with"].keys() == set()


def roles(out, notebook):
    cells = nbformat.read(out / "notebooks" / f"{notebook}.ipynb", as_version=4).cells
    return [one.get("metadata", {}).get(ROLES_KEY, {}) for cell in cells for one in cell.get("outputs", [])]


def shows_nan(page):
    without_code = re.sub(r"<pre.*?</pre>", "", page.read_text(), flags=re.DOTALL)
    return bool(re.search(r"\bnan\b", without_code, re.IGNORECASE))


def stopped(out):
    return [path.stem for path in sorted(out.glob("notebooks/*")) if '"SystemExit"' in path.read_text()]


@pytest.mark.parametrize("notebook", SECTIONS)
def test_each_notebook_gives_one_answer(smoke_run, notebook):
    shown = roles(smoke_run[0], notebook)
    assert sum("answer" in one for one in shown) == 1


def test_every_table_is_ours_and_has_its_columns_documented(smoke_run):
    page, stored = (ROOT / "docs" / "tables.md").read_text(encoding="utf-8"), rl.load_run(smoke_run[0])
    documented = set(re.findall(r"`(\w+)`", page))
    assert (len(stored.tables) > 60, stored.edited) == (True, [])
    missing = {name: {name, *table.columns} - documented for name, table in stored.tables.items()}
    assert {name: columns for name, columns in missing.items() if columns} == {}


def test_a_stopped_run_resumes_to_the_same_tables(smoke_run, tmp_path, monkeypatch):
    replace = Path.replace

    def stop_after_a_shard(path, target):
        replace(path, target)
        if "shards" in Path(target).parts:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", stop_after_a_shard)
        run_here(tmp_path, status=130)
    finished = snapshot(tmp_path / "shards")
    run_here(tmp_path, "--only", "02_confidence")
    assert len(finished) == 1
    assert finished.items() < snapshot(tmp_path / "shards").items()
    assert_same_tables(tmp_path, smoke_run[0])


@pytest.mark.parametrize(
    ("change", "removed"),
    [
        ({"shard_size": 3, "toy_workers": 1}, []),
        ({"top_p_pairs": 2}, ["04_top_p", "08_scorecard"]),
        ({"toy_width": 16}, ["07_toy_loops", "07_toy_training", "08_scorecard"]),
        ({"cycles": 4}, ["02_confidence", "03_heads", "03_scripts", "08_scorecard"]),
        ({"prompts": 8}, [name for name in SECTIONS if name[:2] not in ("06", "07")]),
    ],
)
def test_a_changed_setting_clears_only_what_depends_on_it_and_says_which(smoke_run, tmp_path, capsys, change, removed):
    out = shutil.copytree(smoke_run[0], tmp_path / "run")
    run = rl.open_run({"profile": "smoke", "toy_explanations": True, "out": out} | change)
    assert re.findall(r"\d\d_\w+", capsys.readouterr().err) == removed
    run.save("mine", pd.DataFrame())
    origins = json.loads((out / "manifest.json").read_text())["origins"]
    kept = {name for name in SECTIONS if name not in removed}
    assert {path.stem for path in out.glob("notebooks/*")} == kept
    assert {origins[f"tables/{path.name}"]["notebook"] for path in out.glob("tables/*")} == {*kept, None}
    assert len([*out.glob("tables/*"), *out.glob("earlier/*.parquet")]) == len(list(smoke_run[0].glob("tables/*"))) + 1


def test_a_run_with_no_loops_stops_each_page_once(tmp_path):
    about_loops = [name for name in SECTIONS if name < "06"]
    run_here(tmp_path, "--max-new-tokens", "3", "--only", *about_loops)
    assert stopped(tmp_path) == about_loops
    for name in about_loops:
        assert any("answer" in one for one in roles(tmp_path, name))
        assert not shows_nan(tmp_path / "report" / f"{name}.html")


def test_a_run_with_one_pair_stops_the_pages_that_need_more(one_pair_run):
    assert stopped(one_pair_run) == [name for name in SECTIONS if name[:2] in ("03", "05", "06", "07")]
    assert len(rl.load_run(one_pair_run).tables["pairs"]) == 1
    assert not any(map(shows_nan, one_pair_run.glob("report/*.html")))


def test_a_kernel_is_this_python_forgets_between_notebooks_and_passes_on_an_error(tmp_path, monkeypatch):
    decoy = tmp_path / "kernels" / "python3"
    decoy.mkdir(parents=True)
    (decoy / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "x", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))

    def printed(source):
        nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), tmp_path / "a.ipynb")
        return kernel.execute(tmp_path / "a.ipynb", {}).cells[0].outputs[0].text.split()

    report = "import os; print(os.getpid(), 'x' in globals()); x = 1"
    with closing(Kernel()) as kernel:
        theirs = printed(report)
        monkeypatch.setattr("replication_lib.runs.kernel.is_shipped", lambda path: True)
        assert theirs[0] != printed(report)[0]
        assert printed(report) == printed(report) == [printed(report)[0], "False"]
        with pytest.raises(rl.InputError, match=r"^Use --out\.$"):
            printed("import replication_lib as rl; raise rl.InputError('Use --out.')")


def test_a_message_in_a_notebook_names_parameters_and_not_flags():
    error = rl.InputError('"a --b" is busy. Lower --shard-size.')
    assert error._render_traceback_() == ['InputError: "a --b" is busy. Lower `shard_size`.']


def test_a_notebook_runs_alone_under_papermill_with_any_parameter_and_may_stop(tmp_path):
    parameters = {"profile": "smoke", "prompts": "4", "max_new_tokens": "3", "toy_width": "16"}
    flags = [part for name, value in parameters.items() for part in ("-p", name, value)]
    command = [BIN / "papermill", ROOT / "notebooks" / "02_confidence.ipynb", "out.ipynb", *flags]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    stored = rl.load_run(tmp_path / "runs/notebooks")
    assert (len(stored.tables["loops"]), stored.settings["toy_width"], "confidence" in stored.tables) == (4, 16, False)


def test_copied_notebooks_keep_their_edits_and_their_parameter_cells_count(tmp_path, capsys):
    copies, out = tmp_path / "my notebooks", tmp_path / "run"
    assert main(["notebooks", str(copies)]) == 0
    assert (copies / "explore.ipynb").exists()

    def edit(name, old, new):
        (copies / name).write_text((copies / name).read_text().replace(old, new, 1))

    edit("01_loops.ipynb", "How the model loops", "My own title")
    edit("01_loops.ipynb", "prompts = None", "prompts = 1 + 2")
    edit("01_loops.ipynb", "max_new_tokens = None", "max_new_tokens = 50")
    assert main(["notebooks", str(copies)]) == 0
    run_here(out, "--notebooks", copies, "--only", "01_loops", "--max-new-tokens", "5")
    assert "My own title" in (out / "report" / "index.html").read_text()
    assert list(rl.load_run(out).tables["loops"].generated_ids.map(len)) == [5] * 3

    edit("02_confidence.ipynb", "prompts = None", "prompts = 4")
    run_here(out, "--notebooks", copies, status=1)
    assert "01_loops sets prompts to 3, and 02_confidence to 4" in capsys.readouterr().err


def test_a_second_run_executes_only_what_is_missing_or_changed(smoke_run, tmp_path, monkeypatch):
    out, executed = shutil.copytree(smoke_run[0], tmp_path / "run"), []

    def pretend(path, parameters):
        executed.append(path.stem)
        return nbformat.read(smoke_run[0] / "notebooks" / path.name, as_version=4)

    monkeypatch.setattr(Kernel, "execute", staticmethod(pretend))
    monkeypatch.setattr("replication_lib.runs.inputs.boot", lambda *_: pytest.fail("the model was loaded"))
    command = ["run", "--profile", "smoke", "--toy-explanations", "--out", str(out)]
    assert (main([*command, "--workers", "2", "--shard-size", "3"]), executed) == (0, [])

    rl.open_run({"profile": "smoke", "toy_explanations": True, "out": out}).save("confidence", pd.DataFrame())
    assert (main([*command, "--only", "02_confidence"]), executed) == (0, ["02_confidence", "08_scorecard"])
    executed.clear()
    for expected in (["05_why_patching"], []):
        assert (main([*command, "--only", "05_why_patching", "--set", "explained_pairs=3"]), executed) == (0, expected)
        executed.clear()
    monkeypatch.setattr("replication_lib.runs.execution.code_stamp", lambda *_: "other code")
    assert (main([*command, "--only", "01_loops"]), executed) == (0, ["01_loops", "08_scorecard"])


def test_a_reader_that_has_had_enough_causes_no_traceback(tmp_path):
    process = subprocess.Popen(
        [BIN / "repetition-lab", "notebooks", tmp_path], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 141)
