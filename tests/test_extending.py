"""A user's own notebook: the example in docs/extending.md, its stages and its parameters."""

import re
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import nbformat
import pandas as pd
import psutil
import pytest
import torch
from helpers import GPT2, PYTHIA, ROOT, edited_copy, run_here, smoke_command, snapshot
from in_process import execute, run_cell, shell

import replication_lib as rl
from replication_lib.cli import main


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


def test_the_example_resumes_after_a_kill_and_joins_the_report(example, smoke_run, tmp_path, capsys, pythia):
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

    run_here(out, *flags)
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


def test_set_catches_misspellings(example, tmp_path, capsys):
    command = ["run", "--profile", "smoke", "--notebooks", str(example.parent), "--out", str(tmp_path / "run")]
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


def test_a_module_of_ones_own_and_a_closure_count_by_what_they_hold(run, tmp_path, monkeypatch):
    (tmp_path / "my_package").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def imports():
        from my_package import helpers

        return torch.tensor(helpers.f())

    for value in (1, 22):
        (tmp_path / "my_package" / "helpers.py").write_text(f"def f(): return {value}")
        for name in ("my_package", "my_package.helpers"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        for function in (imports, partial(torch.tensor, value), lambda: torch.tensor(value)):  # noqa: B023
            assert run.stage(function, name="own", model=False) == value


def test_a_stage_is_keyed_by_the_settings_that_it_reads_and_no_others(tmp_path):
    def shards_after(**settings):
        run = rl.open_run({"profile": "smoke", "out": tmp_path} | settings)

        def reads_one():
            return torch.tensor(run.settings.cycles)

        def hands_them_on():
            return torch.tensor(dict(run.settings)["top_p_pairs"])

        assert run.stage(reads_one, model=False) == run.settings.cycles
        assert run.stage(hands_them_on, model=False) == run.settings.top_p_pairs
        assert "model" not in vars(run)
        return len(list(tmp_path.glob("shards/reads_one/*")))

    assert [shards_after(), shards_after(top_p_pairs=9, model=GPT2), shards_after(cycles=2)] == [1, 1, 2]


def test_a_cells_function_is_keyed_by_its_code_but_not_its_comments(tmp_path):
    with shell() as session:
        run_cell(session, f"# Parameters.\nprofile, out, cycles = 'smoke', {str(tmp_path)!r}, None")
        run_cell(session, OPEN[1] + "\nimport torch")
        for body, expected, shards in [("cycles", 10, 1), ("cycles  # why", 10, 1), ("cycles + 1", 11, 2)]:
            source = f"def f():\n    x = {body}\n    return torch.tensor(x)\nfound = run.stage(f, model=False)"
            assert run_cell(session, source)[1] is None
            assert (session.user_ns["found"], len(list(tmp_path.glob("shards/f/*")))) == (expected, shards)


def test_a_stage_may_give_weights_and_run_side_by_side(run):
    def train(rows):
        return torch.nn.Linear(rows.width.item(), 1)  # random, so equal weights were read back

    rows = pd.DataFrame({"width": [2, 3, 4]})
    first, second = (run.stage(train, rows, shard_size=1, model=False, at_once=count) for count in (2, 1))
    assert [weights["weight"].shape[1] for weights in first] == [2, 3, 4]
    torch.testing.assert_close(first, second, rtol=0, atol=0)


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
    assert [pd.read_parquet(path).x.item() for path in tmp_path.glob("run/earlier/*.parquet")] in ([0, 1], [1, 0])


def test_a_parameter_added_to_our_notebook_is_never_overwritten(tmp_path):
    copies = edited_copy(tmp_path, "02_confidence", "seed = None", "seed = None\nmeasures = 3")
    with pytest.raises(rl.InputError, match="Call your parameter my_measures"):
        execute(copies / "02_confidence.ipynb", {"profile": "smoke", "prompts": 4, "out": str(tmp_path / "run")})


def test_in_jupyter_a_look_at_a_table_is_no_edit_but_a_change_to_it_is(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks/02_confidence.ipynb", 4)
    _, opening, method, *_ = (cell.source for cell in notebook.cells if cell.cell_type == "code")
    parameters = f"# Parameters.\nprofile, prompts, cycles, out = 'smoke', 4, 2, {str(tmp_path)!r}"
    with shell() as session:
        cells = ["pairs.head()", "pairs.drop(index=0, inplace=True)", "pairs.head()", "pairs = pairs.head(1)"]
        for between, edited in zip(cells, [[], ["confidence"]] * 2, strict=True):
            for source in (parameters, opening, between, method):
                assert run_cell(session, source)[1] is None
            assert rl.load_run(tmp_path).edited == edited


def test_cells_run_out_of_order_never_put_one_models_name_on_anothers_numbers(tmp_path):
    (tmp_path / "texts.txt").write_text("It is the best of the best of the best of the best")
    parameters = "# Parameters.\nprofile, max_new_tokens = 'smoke', 24\n"
    parameters += f"out, corpus = {str(tmp_path / 'run')!r}, {str(tmp_path / 'texts.txt')!r}\n"
    measuring, showing = "pairs = run.pairs(run.loops())", "print(len(pairs), run.caption)"
    with shell() as session:

        def error(source):
            return run_cell(session, source)[1]

        for source in (parameters + "model = None", OPEN[1], measuring, "kept = pairs.head(2)"):
            assert error(source) is None
        assert error(parameters + f"model = {GPT2!r}") is None
        assert "Run the cell with open_run again" in str(error("run.loops()"))
        assert error(OPEN[1]) is None
        assert "`pairs` comes from an earlier run: model has changed" in str(error(showing))
        assert error("caption = run.caption") is None
        assert "`pairs` comes from an earlier run" in str(error("print(len(pairs), caption)"))
        assert error("laundered = kept.copy()") is None  # it may be looked at, but not pass for the new run's
        assert "`laundered` comes from an earlier run" in str(error("run.save('x', laundered)"))
        assert error(measuring) is None
        assert "distilgpt2" in run_cell(session, showing)[0][0].text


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
