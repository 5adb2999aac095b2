"""The paper's figures as its scripts compute them, against slow versions on plain transformers and TransformerLens."""

import pandas as pd
import pytest
import torch
from helpers import PYTHIA, loops_table
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM

import replication_lib as rl
from replication_lib.studies.scripts import findings, lenses, measures
from replication_lib.studies.scripts.confidence import stepwise_confidence
from replication_lib.studies.scripts.contrast import READINGS, lens_contrast, places, read_places
from replication_lib.studies.scripts.steps import FIGURE_1
from replication_lib.studies.scripts.texts import with_texts

LAYER = 3
PROMPTS = [[0, 510, 9353, 1313, 327], [0, 42, 1158, 352], [0, 1545, 2022, 9, 1282, 2262]]


def sample_of(loops):
    return with_texts(rl.build_pairs(loops), loops)


@pytest.fixture(scope="module")
def sample(centred, documents):
    return sample_of(rl.generate(centred, [text[:50] for text in documents[:8]], max_new_tokens=70))


@pytest.fixture(scope="module")
def processed():
    bridge = TransformerBridge.boot_transformers(PYTHIA, device="cpu", dtype=torch.float32)
    bridge.enable_compatibility_mode(disable_warnings=True)
    return bridge


def writes_and_state(bridge, ids):
    """Return a layer's writes and the final normalised state, under TransformerLens's own processing."""
    with torch.no_grad():
        _, cache = bridge.run_with_cache(torch.tensor([ids]))
        writes = torch.einsum("phk,hkd->phd", cache[f"blocks.{LAYER}.attn.hook_z"][0], bridge.W_O[LAYER])
        return writes, torch.nn.functional.layer_norm(cache["blocks.5.hook_resid_post"][0], writes.shape[-1:])


def test_the_text_step_is_our_own_confidence(centred, sample):
    ours = rl.confidence(centred, sample, cycles=4).query("condition != 'icl_prefixed'")
    stepwise = stepwise_confidence(centred, sample, 4, 70).query("step == 'text'")
    both = ours.merge(stepwise, on=["pair", "condition", "cycle"], how="outer")
    assert len(both) > 20
    assert list(both.probability_y) == pytest.approx(list(both.probability_x), abs=1e-3)
    assert list(both.entropy_y) == pytest.approx(list(both.entropy_x), abs=1e-2)


def test_each_reading_scores_the_token_and_the_place_that_it_should():
    (pair,) = sample_of(loops_table(([7, 8], [9, *[1, 2, 3] * 4, 1]))).itertuples()

    def read(reading, condition):
        found = [place for place in places(pair, reading, 2, 99, 99) if place.condition == condition]
        return [(list(place.text[: place.position + 1]), place.target) for place in found]

    assert read("text", "natural") == [([7, 8, 9], 1), ([7, 8, 9, 1, 2, 3], 1)]
    assert read("text", "icl") == [([1, 2, 3], 1), ([1, 2, 3] * 2, 1)]
    assert read("last_period", "natural") == [([7, 8, 9, 1], 2), ([7, 8, 9, 1, 2, 3, 1], 2)]
    assert read("second_token", "natural")[0] == ([7, 8, 9, 1, 2], 3)
    assert read("prompt_twice", "natural")[0] == ([7, 8, 7, 8, 9, 1, 2], 3)
    assert read("prompt_twice", "icl") == read("last_period", "icl") == [([2, 3, 1], 2), ([2, 3, 1] * 2, 2)]


def test_the_scripts_training_equals_autograd_on_processed_weights(pythia, processed):
    found = lenses.collect(pythia, PROMPTS, [LAYER], every_token=True)
    rows = lenses.Rows(found[str(LAYER)], found["targets"], [*map(len, PROMPTS)])
    layer = lenses.processed_layer(pythia, LAYER)
    start, start_bias = lenses.train_as_scripts(layer, rows, epochs=0, seed=1)
    weight, bias = lenses.train_as_scripts(layer, rows, epochs=4, seed=1)

    linear, extra = torch.nn.Linear(128, 128), torch.zeros(128, requires_grad=True)
    assert start.std() == pytest.approx(linear.weight.std().item(), rel=0.05)
    linear.load_state_dict({"weight": start.T, "bias": start_bias})
    generator = torch.Generator().manual_seed(1)
    torch.rand(128, 128, generator=generator), torch.rand(128, generator=generator)
    optimiser = torch.optim.Adam([*linear.parameters(), extra], 1e-3)
    for number in torch.randperm(3, generator=generator).tolist() * 4:
        writes, state = writes_and_state(processed, PROMPTS[number])
        target = torch.distributions.Categorical(logits=state[:, None])
        optimiser.zero_grad()
        torch.distributions.kl_divergence(target, type(target)(logits=linear(writes) + extra)).sum().backward()
        optimiser.step()
    assert (weight - start).abs().mean() > 4e-3
    assert (weight - linear.weight.T).abs().mean() < 1e-5
    assert torch.allclose(bias, linear.bias + extra, atol=1e-4)


@torch.no_grad()
def test_contrast_equals_a_plain_readout_through_the_processed_unembedding(centred, processed, sample):
    weight, bias = torch.randn(129, 128, generator=torch.Generator().manual_seed(0)).split([128, 1])
    found = lenses.collect(centred, PROMPTS, [LAYER], every_token=True)
    rows = lenses.Rows(found[str(LAYER)], found["targets"], [])
    lens = lenses.as_lens(centred, rows, *lenses.by_head(lenses.processed_layer(centred, LAYER), weight, bias[0]))
    seen = read_places(centred, sample, READINGS, 2, [LAYER])
    table = lens_contrast(centred, seen, "likeliest", {LAYER: (lens["weight"], lens["bias"])})

    plain, expected = AutoModelForCausalLM.from_pretrained(centred.name), []
    for place in (place for pair in sample.itertuples() for place in places(pair, "likeliest", 2, 999, 999)):
        ids = list(place.text[: place.position + 1])
        first, second = plain(torch.tensor([ids])).logits[0, -1].topk(2).indices.tolist()
        if first == place.target:
            outputs = writes_and_state(processed, ids)[0][-1, 2] @ weight + bias[0]
            expected.append((place, second, (outputs @ processed.W_U + processed.b_U).softmax(-1)))
    rows = table[table["head"] == f"L{LAYER}H2"]
    assert 10 < len(rows) == len(expected) < (seen.places.reading == "prompt_twice").sum()
    for row, (place, rival, chances) in zip(rows.itertuples(), expected, strict=True):
        others = [p for other, _, p in expected if other.condition == place.condition and other.unit != place.unit]
        blind = torch.stack(others).mean(0)
        assert row.contrast == pytest.approx(float(chances[place.target] - chances[rival]), rel=0.01, abs=1e-9)
        assert row.blind == pytest.approx(float(blind[place.target] - blind[rival]), rel=0.01, abs=1e-7)
        assert (row.top_id, row.top_probability) == (chances.argmax(), pytest.approx(float(chances.max()), rel=0.01))


def test_lenses_that_settle_beat_a_constant_and_more_freedom_fits_better(pythia, documents):
    texts = [pythia.vocabulary.opening(text, 12) for text in documents]
    found = lenses.collect(pythia, texts, [LAYER], every_token=True)
    rows, layer = lenses.Rows(found[str(LAYER)], found["targets"], []), lenses.processed_layer(pythia, LAYER)
    own = lenses.as_lens(pythia, rows, *lenses.train_head_maps(rows, 200, 0))
    shared = lenses.as_lens(pythia, rows, *lenses.by_head(layer, *lenses.train_layer_map(layer, rows, 200, 0)))
    assert own["loss"] < shared["loss"] < 0.95 * shared["constant_loss"]


@pytest.mark.parametrize(("blind", "share"), [([0.1, 0.3, -0.2], 1), ([0.002, 0.006, -0.004], 0.04), ([-1, 0, 1], 0)])
def test_a_blind_contrast_explains_by_its_size_and_not_its_order(blind, share):
    heads = pd.DataFrame({"head": list("ABC"), "mean": [0.1, 0.3, -0.2], "blind": blind})
    found = measures.agreement(heads.assign(step="scripts", seed=0, condition="icl"))
    assert found.blind.item() == pytest.approx(share, abs=0.001)


def test_the_highest_head_is_measured_on_units_that_did_not_choose_it():
    table = pd.DataFrame([(n, head) for n in range(24) for head in "AB"], columns=["pair", "head"])
    lucky = (table["head"] == "A") & (table.pair % 2 == 0)
    table = table.assign(
        unit=table.pair, step="scripts", seed=0, condition="icl", cycle=3, blind=0, contrast=lucky * 1.0
    )
    highest = measures.leaders(table, 0).query("end == 'highest'").iloc[0]
    assert (highest["head"], highest["mean"], highest.n) == ("A", 0, 12)


@pytest.mark.parametrize(
    ("text", "scripts", "said"),
    [
        (-1, 1, "at first surer of ICL"),
        (-0.05, 1, "cannot tell"),
        (1, 1, "by the paper’s text and"),
        (1, 0, "is not shown"),
    ],
)
def test_the_answer_follows_the_intervals(text, scripts, said):
    gaps = pd.DataFrame({"step": list(FIGURE_1), "cycle": 0, "low": [text, 0, 0, 0, 0, scripts]})
    assert said in findings.figure_1_answer(gaps.assign(high=gaps.low + 0.1))


def test_a_favourite_is_the_token_most_often_first_and_the_table_shows_each_lens():
    contrast = pd.DataFrame({"head": list("AAAB"), "top_id": [7, 9, 9, 7], "top_probability": [0.9, 0.2, 0.1, 0.8]})
    tokens = measures.favourite_tokens(contrast.assign(step="scripts", seed=1), str)
    assert list(tokens.token) == ["[9]", "[7]"]
    assert tokens[["share", "mass"]].to_numpy().ravel() == pytest.approx([2 / 3, 0.4, 1, 0.8])

    heads = pd.DataFrame(
        {"condition": ["natural"] * 2 + ["icl"] * 2, "head": list("ABAB"), "mean": [0.2, 0.1, -0.3, -0.1]}
    ).assign(step="scripts", seed=1, blind=lambda rows: rows["mean"] / 2)
    row = findings.walk_table(heads, heads.iloc[[0, 3]].assign(end="highest"), tokens).frame.iloc[0]
    assert list(row)[1:] == ["A, +0.20", "B, −0.10", "−1.00", "75%", "60%"]
