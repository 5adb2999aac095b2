"""A user's own notebook: the example in docs/extending.md, its stages and its parameters."""

import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from functools import partial

import nbformat
import pandas as pd
import psutil
import pytest
from helpers import PYTHIA, ROOT, SCRIPT_PROMPT, run_here, smoke_command, snapshot
from in_process import execute, run_cell, shell

import replication_lib as rl
from replication_lib.cli import main
from replication_lib.runs.fingerprint import fingerprint


def write_notebook(path, *cells):
    new = nbformat.v4
    made = [
        new.new_code_cell(text, metadata={"tags": ["parameters"]} if text.startswith("# Parameters") else {})
        if kind == "python"
        else new.new_markdown_cell(text)
        for kind, text in cells
    ]
    metadata = {"kernelspec": {"name": "python3", "language": "python", "display_name": "Python 3"}}
    path.parent.mkdir(exist_ok=True)
    nbformat.write(new.new_notebook(cells=made, metadata=metadata), path)
    return path


@pytest.fixture
def example(tmp_path):
    page = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
    cells = re.findall(r"```(python|markdown)\n(.*?)```", page, re.DOTALL)
    return write_notebook(tmp_path / "mine" / "09_muted_layer.ipynb", *cells)


@pytest.mark.xdist_group("cluster")
def test_the_example_resumes_after_a_kill_runs_on_two_workers_and_joins_the_report(
    example, smoke_run, tmp_path, capsys, pythia, scheduler, monkeypatch
):
    out = shutil.copytree(smoke_run[0], tmp_path / "run")
    # Small shards, and a pause after the first that only the run to be killed makes.
    pause = "    while texts.index[0] and __import__('os').getenv('PAUSE'): __import__('time').sleep(1)\\n"
    text = example.read_text().replace("def muted_layer(model, texts):\\n", "def muted_layer(model, texts):\\n" + pause)
    example.write_text(text)
    flags = ["--toy-explanations", "--notebooks", example.parent, "--set", "layer=2"]

    process = subprocess.Popen(["env", "PAUSE=1", *smoke_command(out, *flags)], stderr=subprocess.DEVNULL)
    try:
        while not list(out.glob("shards/muted_layer/*")):
            assert process.poll() is None
            time.sleep(0.05)
        assert main(["run", "--profile", "smoke", "--seed", "5", "--out", str(out)]) == 1
        assert "Another run is using" in capsys.readouterr().err
    finally:
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            member.send_signal(signal.SIGKILL)
        process.wait()
    finished = snapshot(out / "shards" / "muted_layer")

    started = {2: nullcontext(scheduler)}  # two workers are running already
    monkeypatch.setattr("replication_lib.runs.execution.local_cluster", started.pop)
    run_here(out, *flags, "--workers", "2")
    assert not started
    assert len(finished) == 1
    assert finished.items() < snapshot(out / "shards" / "muted_layer").items()
    stored = rl.load_run(out)
    texts = rl.contexts(stored.tables["pairs"], 3)
    assert list(stored.tables["muted_layer"].pair) == list(texts.pair)

    # The last row, by a raw TransformerLens hook.
    last = texts[texts.condition == "natural"].iloc[-1]
    ids, (_, second, third) = pythia.padded([last.context_ids]), last.copy_starts

    def mute(z, hook):
        z[:, second:third] = 0

    plain, muted = (
        pythia.bridge.run_with_hooks(ids, fwd_hooks=hooks)[0, third - 1 : -1]
        .softmax(-1)
        .gather(1, ids.T[third:])
        .mean()
        for hooks in ([], [("blocks.2.attn.hook_z", mute)])
    )
    assert stored.tables["muted_layer"].fall.iloc[-1] == pytest.approx((plain - muted).item(), abs=2e-3)
    assert stored.tables["muted_layer"].attrs["parameters"] == {"layer": 2}
    assert "layer = 2" in (out / "report" / "09_muted_layer.html").read_text()
    assert any("without layer 2" in title for title in stored.figures)
    links = re.findall(r'href="(0\w+)\.html"', (out / "report" / "index.html").read_text().split("In more depth")[0])
    assert links[-2:] == ["09_muted_layer", "08_scorecard"]
    assert "01_loops" in links


def test_an_estimate_lists_a_notebook_of_ones_own_and_set_catches_misspellings(example, tmp_path, capsys):
    command = ["run", "--profile", "smoke", "--notebooks", str(example.parent), "--out", str(tmp_path / "run")]
    assert main([*command, "--estimate"]) == 0
    assert "09_muted_layer" in capsys.readouterr().out
    assert main([*command, "--set", "layr=2"]) == 1
    assert 'Did you mean "layer"?' in capsys.readouterr().err


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return rl.open_run({"profile": "smoke", "prompts": 4, "shard_size": 2, "out": tmp_path_factory.mktemp("own")})


MEASURE = """
import pandas as pd
offset, table, least = 1, pd.DataFrame({"x": [1]}), 0
class Scale:
    def __init__(self, by): self.func, self.by = abs, by
    def of(self, x): return 2 * x + self.by
scale = Scale(0)
def helper(x, more=0): return scale.of(x) + offset + more + table.x[0]
def measure(model, rows): return rows.assign(y=[helper(x) for x in rows.x]).query("x >= @least")
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2 * x", "3 * x"),
        ("= 1,", "= 5,"),
        ("[1]", "[7]"),
        ("more=0", "more=1"),
        ("), 0", "), 3"),
        ("Scale(0)", "Scale(4)"),
        ("helper(x) for", "-helper(x) for"),
    ],
)
def test_an_edit_to_anything_that_a_stage_uses_never_gets_old_shards(run, old, new):
    rows, results = pd.DataFrame({"x": range(5)}), []
    for source in (MEASURE, MEASURE.replace(old, new), "\n\n# moved, and no more\n" + MEASURE):
        names, before = {"__name__": "__main__"}, snapshot(run.folder.path / "shards")
        exec(source, names)
        results.append(run.stage(names["measure"], rows))
        assert list(results[-1].y) == list(names["measure"](None, rows).y)
    assert not results[0].equals(results[1])
    assert snapshot(run.folder.path / "shards") == before


def test_a_module_of_ones_own_and_a_closure_count_by_what_they_hold(tmp_path, monkeypatch):
    (tmp_path / "my_package").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def imports():
        from my_package import helpers

        return helpers.f()

    prints = []
    for value in (1, 22, 1):
        (tmp_path / "my_package" / "helpers.py").write_text(f"def f(): return {value}")
        for name in ("my_package", "my_package.helpers"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        prints.append((fingerprint(imports), fingerprint(partial(max, value)), fingerprint(lambda: value)))  # noqa: B023
    assert prints[0] == prints[2]
    assert all(first != second for first, second in zip(*prints[:2], strict=True))


def test_the_lower_level_shards_take_a_new_name_and_notice_an_edit(run):
    rows = pd.DataFrame({"x": [1]})
    for stage in ("mine", "confidence"):
        assert run.shards(stage, "", rows, None, lambda part: part + 1)[0].x[0] == 2
        assert run.shards(stage, "", rows, None, lambda part: part + 2)[0].x[0] == 3
        assert [run.single(stage, "", None, f).x[0] for f in (lambda: rows * 5, lambda: rows * 6)] == [5, 6]


def test_pairs_keep_their_numbers_across_a_stages_shards(run):
    pairs = run.pairs(run.loops())
    staged = run.stage(lambda model, rows: rl.confidence(model, rows), pairs, name="again", shard_size=1)
    assert staged.pair.nunique() > 1
    pd.testing.assert_frame_equal(staged, run.confidence(pairs), atol=0.01)


def test_under_a_hook_ones_own_table_is_stored_and_ours_is_not_in_silence(run, capsys):
    plain = run.loops()
    with run.model.bridge.hooks(fwd_hooks=[("blocks.0.attn.hook_z", lambda z, hook: 0 * z)]):
        hooked = run.save("hooked", run.loops())
    assert "not stored" in capsys.readouterr().err
    tables = rl.load_run(run.folder.path).tables
    assert list(tables["hooked"].text) == list(hooked.text) != list(tables["loops"].text) == list(plain.text)


def leaves_a_hook(model, rows):
    model.bridge.add_hook("blocks.0.attn.hook_z", lambda z, hook: 0 * z)
    return rows


@pytest.mark.parametrize(
    ("measure", "name", "message"),
    [
        (leaves_a_hook, None, "left a hook"),
        (lambda model, rows: rows, None, "cannot name a file"),
        (lambda model, rows: rows, "../up", "cannot name a file"),
        (lambda model, rows: rows, "loops", "own tables"),
        (lambda model, rows: [1], "a", "must be a pandas DataFrame"),
        (lambda model, rows: rows.assign(y=[object()]), "a", "cannot be stored"),
    ],
)
def test_a_stages_mistakes_are_named(run, measure, name, message):
    with pytest.raises(rl.InputError, match=message):
        run.stage(measure, pd.DataFrame({"x": [1]}), name=name)
    assert not run.hooked


OPEN = ("python", "import replication_lib as rl\nrun = rl.open_run(globals())")


def test_own_parameters_are_converted_and_misspellings_are_caught(tmp_path):
    cell = (
        f"# Parameters\nout = {str(tmp_path)!r}\nmy_threshold = 3\nprompt = 'A'\nlayers = [1]\nflag = True\nrate = .1"
    )
    show = ("python", "print(my_threshold, prompt, layers, flag, rate, run.settings.toy_width)")
    path = write_notebook(tmp_path / "a.ipynb", ("python", cell), OPEN, show)
    given = {"profile": "smoke", "layers": "[2, 3]", "flag": "false", "rate": "1e-3", "toy_width": 64}
    assert execute(path, given).cells[-1].outputs[0].text == "3 A [2, 3] False 0.001 64\n"
    for wrong, meant in {"modle": "model", "my_treshold": "my_threshold"}.items():
        with pytest.raises(rl.InputError, match=f'no parameter "{wrong}". Did you mean "{meant}"'):
            execute(path, {wrong: "1"})
    with pytest.raises(rl.InputError, match='Did you mean "prompts"'):
        execute(write_notebook(path, ("python", "# Parameters\npromts = 5"), OPEN), {"profile": "smoke"})


def test_a_setting_that_a_notebook_does_not_list_stays_as_the_folder_has_it(tmp_path):
    rl.open_run({"profile": "smoke", "out": tmp_path, "prompts": 3, "top_p_pairs": 7}).save("a", pd.DataFrame())
    show = ("python", "print(run.settings.profile, run.settings.prompts, run.settings.top_p_pairs)")
    for listed, expected in {
        "": "smoke 3 7",
        "prompts = None": "smoke 16 7",
        "profile = 'quick'": "quick 128 24",
    }.items():
        cell = ("python", f"# Parameters\nmodel = {PYTHIA!r}\nout = ''\n{listed}")
        executed = execute(write_notebook(tmp_path / "a.ipynb", cell, OPEN, show), {"out": str(tmp_path)})
        assert executed.cells[-1].outputs[0].text.strip() == expected


def test_a_new_folder_needs_no_profile_and_trust_is_never_taken_from_one(tmp_path):
    path = write_notebook(tmp_path / "a.ipynb", ("python", f"# Parameters\nmodel = {PYTHIA!r}\nout = ''"), OPEN)
    assert execute(path, {"out": str(tmp_path)}).cells[-1].execution_count
    rl.open_run({"model": PYTHIA, "out": tmp_path, "trust_remote_code": True}).save("a", pd.DataFrame())
    with pytest.raises(rl.InputError, match="trust_remote_code = True"):
        execute(path, {"out": str(tmp_path)})


def test_a_notebook_of_ones_own_is_run_again_and_its_table_is_never_thrown_away(tmp_path):
    (data := tmp_path / "x.csv").write_text("x\n1")
    save = ("python", f"import pandas as pd\nrun.save('mine', pd.read_csv({str(data)!r}))")
    write_notebook(tmp_path / "own" / "10_a.ipynb", ("python", "# Parameters\nout = ''"), OPEN, save)
    for value, flags in enumerate([[], [], ["--seed", "1"]]):
        data.write_text(f"x\n{value}")
        run_here(tmp_path / "run", "--notebooks", tmp_path / "own", *flags)
        assert rl.load_run(tmp_path / "run").tables["mine"].x.item() == value
    assert [pd.read_parquet(path).x.item() for path in tmp_path.glob("run/earlier/*")] == [1]


def test_cells_run_out_of_order_never_put_one_models_name_on_anothers_numbers(tmp_path):
    cells = [
        cell.source for cell in nbformat.read(ROOT / "notebooks/01_loops.ipynb", 4).cells if cell.cell_type == "code"
    ]
    (tmp_path / "texts.txt").write_text("It is the best of the best of the best of the best")
    parameters = "# Parameters.\nprofile, max_new_tokens = 'smoke', 24\n"
    parameters += f"out, corpus = {str(tmp_path / 'run')!r}, {str(tmp_path / 'texts.txt')!r}\n"
    opening, histogram = cells[1], cells[-1]
    with shell() as session:

        def error(source):
            return run_cell(session, source)[1]

        for source in (parameters + "model = None", *cells[1:], "kept = pairs.head(2)"):
            assert error(source) is None
        assert error(parameters + "model = 'distilbert/distilgpt2'") is None
        assert "Run the cell with open_run again" in str(error("run.loops()"))
        assert error(opening) is None
        assert "`pairs` comes from an earlier run: model has changed" in str(error(histogram))
        assert error("caption = run.caption") is None
        assert "`pairs` comes from an earlier run" in str(error("figures.lengths_figure(pairs, caption)"))
        assert error("laundered = kept.copy()") is None  # it may be looked at, but not pass for the new run's
        assert "`laundered` comes from an earlier run" in str(error("run.save('x', laundered)"))

        assert error("loops = run.loops()\npairs = run.pairs(loops)") is None
        outputs, failure = run_cell(session, histogram)
        assert failure is None
        assert "distilgpt2" in str(
            next(one for one in outputs if "data" in one).data["application/vnd.plotly.v1+json"]["layout"]["title"]
        )


def test_a_program_may_open_runs_in_turn_and_is_told_when_a_parameter_has_no_effect(tmp_path, capsys):
    with shell() as session:
        for source in (
            f"# Parameters.\nprofile, out, prompts, max_new_tokens = 'smoke', {str(tmp_path)!r}, 2, 5",
            OPEN[1] + "\nfirst = run.loops()",
            "prompts = 3\nrun = rl.open_run(globals())",
            "assert (len(first), len(run.loops())) == (2, 3)",
            "prompts = 4",
            "assert len(run.loops()) == 3",
        ):
            assert run_cell(session, source)[1] is None
    assert "prompts has changed from 3 to 4, but the run keeps the old value" in capsys.readouterr().err


def test_the_tour_runs_and_its_ablation_acts():
    executed = execute(ROOT / "notebooks" / "tour.ipynb", {"model": PYTHIA, "prompt": SCRIPT_PROMPT})
    outputs = [output for cell in executed.cells for output in cell.get("outputs", [])]
    assert sum("application/vnd.plotly.v1+json" in output.get("data", {}) for output in outputs) == 2
    before, after = map(float, re.findall(r"\d\.\d\d", [one.text for one in outputs if "text" in one][-1]))
    assert after < before
