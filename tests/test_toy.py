import json
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
import pytest
import torch
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import WhitespaceSplit
from torch.nn import functional

import replication_lib as rl
from replication_lib.methods.synthetic.replacement import condition_rows
from replication_lib.methods.synthetic.text_rows import TextRows
from replication_lib.methods.toy import losses, outcomes, probes
from replication_lib.methods.toy.optimiser import orthogonalised
from replication_lib.methods.toy.saving import save_toy
from replication_lib.methods.toy.training import Recipe, Training, require_room
from replication_lib.methods.toy.transformer import Shape, ToyTransformer

CPU = torch.device("cpu")
SHAPE = Shape(2, 32, 2, 24, 64)
ROWS = np.random.default_rng(0).integers(64, size=(50, 24))
TEXT = TextRows(ROWS[:40], ROWS[40:], Tokenizer(WordLevel({str(token): token for token in range(64)}, "0")))
TEXT.tokenizer.pre_tokenizer = WhitespaceSplit()
PROBES = probes.make_probes(TEXT, 2, 0)
FEW_PROBES = {name: probes.Probe(*(part[:4] for part in probe)) for name, probe in PROBES.items()}
RECIPE = Recipe(SHAPE, steps=12, batch=8, evaluation_steps=4, seed=0)


def random_model(shape=SHAPE):
    model = ToyTransformer(shape, torch.arange(1.0, shape.d_vocab + 1), 0)
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        weight.data += weight.requires_grad * 0.1 * torch.randn(weight.shape, generator=generator)
    return model


def start(recipe=RECIPE, rows=TEXT.training, probes=FEW_PROBES):
    return Training(recipe, rows, probes, CPU)


def finish(toy, path, before_step=lambda: None):
    """Return the curve, and how many steps it took to get there."""
    take_step, taken = toy.take_step, []
    toy.take_step = lambda: taken.append((before_step(), take_step()))
    return toy.finish(path, Path(mkdtemp(dir=path.parent)), TEXT.tokenizer), len(taken)


@pytest.mark.parametrize("positions", ["distance", "learned"])
@torch.no_grad()
def test_the_forward_pass_equals_one_written_position_by_position_and_so_does_the_loaded_toys(positions, tmp_path):
    model, ids = random_model(replace(SHAPE, positions=positions)), torch.from_numpy(ROWS[0, :16])

    def normalised(x):
        return (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()

    residual = model.W_E[ids] + (model.W_pos[:16] if positions == "learned" else 0)
    for block in model.blocks:
        q, k, v = (normalised(residual) @ matrix for matrix in block.attn.matrices[:3])
        for t in range(16):
            for head, part in enumerate([slice(16), slice(16, 32)]):
                bias = 20 * block.attn.distance_bias[head, : t + 1].flip(0) if positions == "distance" else 0
                weights = (0.3 * k[: t + 1, part] @ q[t, part] / 4 + bias).softmax(0)
                residual[t] += weights @ v[: t + 1, part] @ block.attn.matrices[3, part]
    logits = model(ids[None])
    torch.testing.assert_close(logits[0], normalised(residual) @ model.W_E.T + model.b_U, atol=1e-4, rtol=1e-4)
    save_toy(model, TEXT.tokenizer, tmp_path / "toy")
    torch.testing.assert_close(rl.load_model(tmp_path / "toy", device="cpu").bridge(ids[None]), logits)


def test_a_toy_is_saved_as_it_trains_and_serves_as_an_ordinary_model(tmp_path):
    toy, ids = start(replace(RECIPE, steps=14)), ROWS[0, :4].tolist()
    toy.finish(tmp_path / "checkpoint", tmp_path / "models", TEXT.tokenizer)
    assert {path.name for path in tmp_path.glob("models/*")} == {"step-0", "step-4", "step-8", "step-14"}
    model = rl.load_model(tmp_path / "models" / "step-14", device="cpu")
    written = rl.generate(model, [ids], max_new_tokens=20)
    for _ in range(20):
        ids.append(int(toy.model(torch.tensor([ids]))[0, -1].argmax()))
    assert list(written.generated_ids[0]) == ids[4:]
    chances = toy.model(torch.tensor([ids]))[0].softmax(-1)[range(3, 23), ids[4:]].tolist()
    assert list(rl.token_table(model, written).probability[-20:]) == pytest.approx(chances, abs=1e-5)
    assert len(rl.confidence(model, rl.build_pairs(written.assign(outcome="cycle")), cycles=2))
    with rl.ablate(model, ["L0H0", "L1H1"], ["1 2 3 4", "5 6 7"]):
        assert list(rl.token_table(model, written).probability[-20:]) != pytest.approx(chances, abs=1e-5)
    assert len(rl.attention_scores(model)) == 4
    assert rl.diagnose(model, "1 2 3", max_new_tokens=20).kind


def test_the_sampled_loss_is_exact_with_every_negative_and_close_with_few():
    def full_loss(model, rows):
        return functional.cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())

    def loss_and_gradient(model, loss):
        return loss, torch.autograd.grad(loss, model.W_E)[0]

    model, rows, generator = random_model(), torch.from_numpy(ROWS[:4]), torch.Generator().manual_seed(0)
    exact = loss_and_gradient(model, losses.sampled_loss(model, rows, torch.ones(64), generator))
    torch.testing.assert_close(exact, loss_and_gradient(model, full_loss(model, rows)))
    model = random_model(replace(SHAPE, d_vocab=4096))
    chances = losses.negative_chances(torch.arange(1.0, 4097))
    estimates = torch.stack([losses.sampled_loss(model, rows, chances, generator) for _ in range(30)])
    assert chances.sum() == pytest.approx(512, abs=1)
    assert estimates.mean().item() == pytest.approx(full_loss(model, rows).item(), abs=0.03)


def test_muons_update_has_the_gradients_singular_vectors_and_values_near_one():
    gradients = torch.randn(3, 8, 16, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(gradients, full_matrices=False)
    inner = left.mT @ orthogonalised(gradients) @ right.mT
    assert ((inner - torch.eye(8)).abs() < 0.35 * torch.eye(8) + 1e-4).all()


@torch.no_grad()
def test_performance_and_scores_equal_their_definitions():
    model, probe, chances, attention = random_model(), PROBES["observed"], [], []
    for ids, period in zip(probe.rows, probe.periods, strict=True):
        assert len(set(ids[:period].tolist())) == period
        assert torch.equal(ids[:period], ids[period : 2 * period])
        logits = model(ids[None, : 2 * period])
        chances += [logits[0, t - 1].softmax(0)[ids[t]] for t in range(period + 1, 2 * period)]
        pattern = model.patterns(ids[None, : 2 * period])[1][0, 0]
        attention.append(
            np.mean([(pattern[t, t - period + 1], pattern[t, t - 1]) for t in range(period, 2 * period)], 0)
        )
    assert len(set(probe.periods)) > 5
    assert probes.performance(model, probe)["performance"] == pytest.approx(np.mean(chances), rel=1e-4)
    assert probes.head_scores(model, probe)[:, 2].tolist() == pytest.approx(np.mean(attention, 0), rel=1e-4)


def test_repeats_teach_an_induction_head_that_the_model_needs_and_their_absence_does_not(tmp_path):
    rng = np.random.default_rng(0)
    repeating = np.array([np.resize(rng.permutation(64)[: rng.integers(6, 13)], 24) for _ in range(4000)])
    recipe, finals = Recipe(replace(SHAPE, planted=True), 500, 16, 500, 0), []
    for name, rows in {"repeating": repeating, "control": rng.integers(64, size=(8000, 24))}.items():
        results = finish(start(recipe, rows), tmp_path / name)[0]
        finals.append(outcomes.outcomes(results.assign(condition=name, seed=0)).iloc[0])
    taught, control = finals
    assert (taught.onset, taught.induction_head[:2], pd.isna(control.onset)) == (500, "L1", True)
    assert taught.uniform_performance > 0.3 > 0.05 > max(taught.uniform_without_formed, control.uniform_performance)
    assert (control.previous_token, control.previous_token_head) == (1, "L0H0")  # planted, and still there


def test_a_killed_training_resumes_to_the_same_curve(tmp_path):
    unbroken, killed = finish(start(), tmp_path / "unbroken")[0], start()
    with pytest.raises(ZeroDivisionError):
        finish(killed, tmp_path / "toy", lambda: 1 / (killed.step - 7))
    # A finished one takes no step, a shorter one starts again and replaces nothing, and a longer one goes on.
    for steps, expected in [(12, 8), (12, 0), (6, 6), (12, 0), (14, 2), (12, 0)]:
        curve, taken = finish(start(replace(RECIPE, steps=steps)), tmp_path / "toy")
        assert taken == expected
        assert curve.equals(unbroken) == (steps == 12)
    (tmp_path / "toy-12").write_bytes(b"cut short")
    curve, taken = finish(start(), tmp_path / "toy")
    assert taken == 6 and curve.equals(unbroken)


def test_a_checkpoint_serves_only_the_rows_and_probes_that_made_it():
    def key(rows, probes=PROBES, recipe=RECIPE, condition="uniform/kept"):
        return json.dumps(start(recipe, rows, probes).key(TEXT, condition, 2, 0))

    rows = condition_rows(TEXT.training, "uniform/kept", 64, 0, 2)
    assert "uniform/kept" in key(rows)
    assert key(rows) == key(rows, recipe=replace(RECIPE, steps=99))
    edited = [key(rows[::-1]), key(rows[:, ::-1], condition="backwards"), key(rows, FEW_PROBES)]
    assert len({key(rows), key(rows, recipe=replace(RECIPE, batch=4)), *edited}) == 5
    frozen = start(RECIPE, rows, PROBES)
    frozen.model.blocks[0].requires_grad_(False)
    assert json.dumps(frozen.key(TEXT, "uniform/kept", 2, 0)) != key(rows)


def test_a_nan_stops_training_and_keeps_the_last_good_checkpoint(tmp_path):
    toy = start()
    with pytest.raises(rl.InputError, match="NaN or infinite at step 7"):
        finish(toy, tmp_path / "toy", lambda: toy.step == 6 and toy.model.b_U.data.fill_(np.nan))
    curve, taken = finish(start(), tmp_path / "toy")
    assert taken == 8
    assert curve.value.notna().all()


def test_a_size_that_cannot_fit_is_refused():
    with pytest.raises(rl.InputError, match="Lower toy_width"):
        require_room(replace(SHAPE, d_model=10**7), 8, CPU)


def test_ratios_are_paired_by_seed_with_an_interval_of_the_log():
    final = pd.DataFrame({"condition": ["kept/kept"] * 3 + ["uniform/kept"] * 3, "seed": [0, 1, 2] * 2})
    values = {f"{probe}_performance": [0.01, 0.1, 0.02, 0.02, 0.4, 0.16] for probe in outcomes.PROBES}
    row = outcomes.ratios(final.assign(**values)).iloc[1]
    assert np.log2([row["mean"], row.low, row.high]) == pytest.approx([2, 2 - 2.484, 2 + 2.484], abs=1e-3)


def test_a_mean_over_seeds_leaves_out_those_that_lack_the_measure():
    means = pd.DataFrame({"step": 0, "seed": [0, 1, 2], "loops": [1, 2, 3], "tightening": [1, np.nan, 3]})
    table = outcomes.over_seeds(means, ["step"]).set_index("measure")
    assert table.loc["loops", ["n", "mean", "high"]].tolist() == pytest.approx([3, 2, 2 + 2.484], abs=1e-3)
    assert table.loc["tightening", ["n", "mean", "high"]].tolist() == pytest.approx([2, 2, 2 + 12.706], abs=1e-3)


def test_each_explanation_is_correlated_with_performance_within_a_seed():
    grid = pd.DataFrame({"condition": list("abc") * 2, "seed": [0] * 3 + [1] * 3, "divergence": [0, 0.1, 0.5] * 2})
    values = {f"{probe}_performance": [1, 2, 3, 10, 30, 20] for probe in outcomes.PROBES}
    table = outcomes.mix_correlations(grid.assign(copy_accuracy=-grid.divergence, **values))
    assert list(table["mean"]) == pytest.approx([0.75] * 3 + [-0.75] * 3)
