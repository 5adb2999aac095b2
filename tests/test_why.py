"""The functions of the notebooks that explain a loop."""

import ast
from types import SimpleNamespace

import nbformat
import numpy as np
import part_oracles as oracle
import pytest
import torch
from families import GROUPED, save_model
from helpers import ROOT, loops_table
from oracles import within_rounding
from scipy import stats

import replication_lib as rl

HUMAN = ["The river rose in the night.", "By morning, the lower fields and the old road were under water."]


def functions_of(name, **variables):
    """Define a notebook's functions, with these as its other variables."""
    cells = nbformat.read(ROOT / "notebooks" / f"05_why_{name}.ipynb", 4).cells
    code = ast.parse("\n".join(cell.source for cell in cells if cell.cell_type == "code"))
    code.body = [node for node in code.body if isinstance(node, ast.FunctionDef | ast.Import | ast.ImportFrom)]
    exec(compile(code, name, "exec"), variables)
    return SimpleNamespace(**variables)


def loop_after(model, prompt):
    encode = model.vocabulary.encode
    return rl.contexts(rl.build_pairs(loops_table((encode(prompt), encode(" we go on, and") * 3))), 3, "natural")


def path_from(model, sender, bystander):
    return functions_of(
        "attention",
        run=SimpleNamespace(means=rl.mean_activations(model, HUMAN)),
        marker=sender,
        bystander=bystander,
        number=1,
        INPUTS={name: f"blocks.3.attn.hook_{name[0]}" for name in ("query", "keys", "values")},
        Z="blocks.3.attn.hook_z",
        PATTERN="blocks.3.attn.hook_pattern",
    )


@pytest.mark.parametrize("kind", ["centred", "gated"])
def test_the_cut_path_is_the_plain_models(kind, request, tmp_path):
    if kind == "gated":
        save_model(tmp_path, "llama", GROUPED | {"num_hidden_layers": 4})
    model = rl.load_model(tmp_path, device="cpu") if kind == "gated" else request.getfixturevalue(kind)
    texts, sequences = loop_after(model, "He said:"), [model.vocabulary.opening(text) for text in HUMAN]
    found = path_from(model, "L1H2", "L2H0").path_cuts(model, texts).set_index("cut")

    ids, start = texts.context_ids[0], texts.copy_starts[0][-1]
    for cut, sender in {"keys": "L1H2", "control": "L2H0"}.items():

        def log_odds(sender=sender):
            logits = oracle.cut_to_keys(model.name, ids, sender, "L3H1", sequences)[start - 1 : -1]
            return logits.double().softmax(-1)[range(len(logits)), ids[start:]].logit()

        close = within_rounding(log_odds)
        assert found.log_odds[cut] == pytest.approx(close.expected.mean(), abs=close.abs)
        assert found.log_odds["nothing"] != pytest.approx(close.expected.mean(), abs=close.abs)
    looks = rl.where_heads_look(model, texts, ["L3H1"]).iloc[0]
    assert found.attention["nothing"] == pytest.approx(looks.after_last + looks.after_earlier, abs=1e-5)


def test_cutting_all_three_inputs_from_the_layer_below_is_switching_the_sender_off(centred):
    texts, notebook = loop_after(centred, "He said:"), path_from(centred, "L2H1", "L2H0")
    cuts = notebook.cuts(centred, texts)
    [(_, cut)] = rl.read_activations(centred, texts, notebook.Z, cuts["query"] | cuts["keys"] | cuts["values"])
    [(_, expected)] = rl.read_activations(centred, texts, notebook.Z)
    plain = expected.clone()
    with rl.ablate(centred, ["L2H1"], notebook.run.means):  # Pythia's MLP does not read its own layer's heads
        [(_, without)] = rl.read_activations(centred, texts, notebook.Z)
    expected[:, 1] = without[:, 1]
    assert (cut - expected).abs().max() < (cut - plain).abs().max() / 1000


def test_every_entry_is_a_candidate_and_a_candidate_needs_no_later_token():
    candidates, rng = functions_of("entry").candidates, np.random.default_rng(0)
    assert list(candidates([1, 2, 3, 9, 1, 2, 3, 1, 2], 2)) == [(4, 0, 1), (7, 4, 2)]
    for _ in range(200):
        tokens = rng.integers(4, size=12).tolist() + rng.integers(4, size=rng.integers(1, 6)).tolist() * 8
        loop, found = rl.find_cycle(tokens), list(candidates(tokens, 2))
        assert loop.onset + loop.period in [start for start, *_ in found]
        assert list(candidates(tokens[:10], 2)) == [one for one in found if one[0] <= 8]


def test_the_forecast_learns_from_one_half_and_is_scored_by_mann_and_whitneys_share():
    notebook, rng = functions_of("entry"), np.random.default_rng(0)
    inputs, learning = rng.normal(size=(4000, 2)), np.arange(4000) % 2 == 0
    enters = rng.random(4000) < torch.tensor(2 * inputs[:, 0] - 1).sigmoid().numpy()
    guesses = notebook.forecast(inputs, enters, learning)
    assert np.polyfit(inputs[~learning, 0], guesses, 1) == pytest.approx([2, -1], abs=0.2)
    np.testing.assert_array_equal(guesses, notebook.forecast(inputs, enters & learning, learning))

    truth, rough = enters[~learning], guesses.round()
    shares = [
        stats.mannwhitneyu(one[truth], one[~truth]).statistic / truth.sum() / (~truth).sum() for one in (rough, guesses)
    ]
    assert notebook.auc(np.stack([rough, guesses]), truth) == pytest.approx([*shares, shares[1] - shares[0]])


def test_a_neurons_rise_is_its_mean_after_the_second_copy_starts_minus_that_before(centred):
    encode, texts, neurons = centred.vocabulary.encode, loop_after(centred, HUMAN[1]), rl.list_parts(centred, "neuron")
    found = dict(zip(neurons.part, functions_of("neurons", neurons=neurons).rise(centred, texts), strict=True))
    ids, second = encode(HUMAN[1]) + encode(" we go on, and") * 9, texts.copy_starts[0][1]
    active = oracle.through(centred.name, oracle.modules(centred.name, 4)[1], ids)[0][:, 217]
    rise = active[second : second + 30].mean() - active[1:second].mean()
    assert found["L4N217"] == pytest.approx(rise.item(), abs=1e-3)
    assert abs(rise) > 0.01


def test_patching_every_output_turns_one_condition_into_the_other(smoke_run):
    scores = rl.load_run(smoke_run[0]).tables["patches"].pivot_table("probability", "unit", ["condition", "change"])
    np.testing.assert_allclose(scores["icl", "everything"], scores["natural", ""], atol=0.02)
    np.testing.assert_allclose(scores["natural", "everything"], scores["icl", ""], atol=0.02)
    assert (scores["natural", ""] - scores["icl", ""]).abs().max() > 0.05


def test_a_smoke_runs_edit_enters_the_contest_beside_the_contests_own_scores(smoke_run):
    tables = rl.load_run(smoke_run[0]).tables
    contest = tables["neuron_contest"]
    own = tables["remedy_scores"].query("held_out and remedy == 'none'")
    np.testing.assert_allclose(contest.query("setting == 'no remedy'")["mean"], own["mean"])
    assert list(contest[contest.entrant].measure) == list(own.measure)
    assert list(contest[contest.entrant]["mean"]) != list(own["mean"])
