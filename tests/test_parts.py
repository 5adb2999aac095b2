"""MLPs, neurons, patching and attention, against plain transformers."""

from collections import Counter

import numpy as np
import part_oracles as oracle
import pytest
import torch
from families import FAMILIES, GROUPED, save_model
from helpers import loops_table, watch_passes
from oracles import assert_greedy, plain

import replication_lib as rl
from replication_lib.heads.targets import TARGETS
from replication_lib.models.cache import PackedCache
from replication_lib.models.memory import Batches

HUMAN = ["The river rose in the night.", "By morning, the lower fields and the old road were under water."]
LOOPS = [
    ("Once, he said:", " we go, we go on.\n"),
    ("A", " b c"),
    ("In the long and dry summer", " it was so hot, and"),
]
READ = {"copy": slice(None), "first_token": slice(1), 2: slice(1, 2)}
SETS = {
    "late": ["L2N5", "L2N40"],
    "mlp": ["L1MLP"],
    "head": ["L1H2"],
    "neurons": [f"L1N{number}" for number in range(0, 48, 2)],
    "mixed": ["L0H1", "L0N7", "L2MLP", "L2N3"],
}


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gated")
    save_model(folder, "llama", GROUPED | {"num_hidden_layers": 3})
    return rl.load_model(folder, device="cpu")


@pytest.fixture(params=["centred", "gated"])
def model(request):
    return request.getfixturevalue(request.param)


def texts_of(model, copies=2):
    encode = model.vocabulary.encode
    return rl.contexts(rl.build_pairs(loops_table(*((encode(a), encode(b) * 4) for a, b in LOOPS))), copies)


def human(model):
    return [model.vocabulary.opening(text) for text in HUMAN]


def assert_scores(found, expected):
    np.testing.assert_allclose(found[["log_odds", "probability", "intact"]].to_numpy(float), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("model", "unwrapped_from", "readout"),
    [("centred", 0, "copy"), ("gated", 10**9, "copy"), ("gated", 0, "first_token"), ("gated", 0, 2)],
    indirect=["model"],
)
def test_scores_without_each_set_are_the_plain_models(model, unwrapped_from, readout, monkeypatch):
    monkeypatch.setattr("replication_lib.models.model._LEAST_UNWRAPPED_TOKENS", unwrapped_from)
    texts = texts_of(model, copies=3)
    found = rl.copy_scores(model, texts, SETS, rl.mean_activations(model, HUMAN), readout=readout)
    assert list(found.change.unique()) == ["", *SETS]
    for label, rows in found.groupby("change"):
        with oracle.ablated(model.name, SETS.get(label, []), human(model)):
            assert_scores(rows, [oracle.copy_score(model.name, text, READ[readout]) for text in texts.itertuples()])
        assert list(rows.effect) == pytest.approx(found.log_odds[: len(texts)] - rows.log_odds.to_numpy())
        assert (rows.effect.abs().max() > 5e-3) == bool(label)


def test_a_pass_skips_the_layers_below_the_ablated_one_unless_memory_is_short(gated, monkeypatch):
    texts, means, passes = texts_of(gated).head(1), rl.mean_activations(gated, HUMAN), []
    sets = {head: [head] for head in ("L2H0", "L1H0", "L2H1", "L1H1")}
    lowest = gated.bridge.blocks[0].original_component
    monkeypatch.setattr(lowest, "forward", lambda *a, own=lowest.forward, **k: passes.append(1) or own(*a, **k))
    skipping = rl.copy_scores(gated, texts, sets, means)
    assert len(passes) == 2
    monkeypatch.setitem(vars(gated), "batches", Batches(cache_bytes=100))
    assert list(rl.copy_scores(gated, texts, sets, means).log_odds) == list(skipping.log_odds)
    assert len(passes) == 2 + 5


def test_decoding_without_neurons_is_the_plain_models_and_keeps_its_packed_passes(model, monkeypatch):
    parts, passes = [*SETS["neurons"], *SETS["mixed"]], watch_passes(monkeypatch)
    untouched = rl.generate(model, HUMAN, max_new_tokens=20)
    with rl.ablate(model, [name.lower() for name in parts], HUMAN):
        written = rl.generate(model, HUMAN, max_new_tokens=20)
        inside = rl.mean_activations(model, HUMAN)
    assert {type(cache) for cache, *_ in passes} == {PackedCache}
    assert list(written.text) != list(untouched.text)
    assert written.attrs["ablated"] == sorted(parts)
    torch.testing.assert_close(inside.by_hook, rl.mean_activations(model, HUMAN).by_hook)
    with oracle.ablated(model.name, parts, human(model)):
        for row in written.itertuples():
            assert_greedy(model.name, row.prompt_ids, row.generated_ids, 20)


@pytest.mark.parametrize(("kind", "layer", "readout"), [("neuron", 0, "copy"), ("head", 1, 2)])
def test_attribution_is_the_slope_of_a_slight_ablation(model, kind, layer, readout):
    texts = texts_of(model).head(2)
    estimates = rl.attribution(model, texts, kind, rl.mean_activations(model, HUMAN), readout=readout)
    estimates = estimates[estimates.layer == layer]
    top, scores = estimates.loc[estimates.estimate.abs().idxmax()], []
    for strength in (-0.02, 0.02):
        with oracle.ablated(model.name, [top.part], human(model), strength):
            scores.append(
                np.mean([oracle.copy_score(model.name, text, READ[readout])[0] for text in texts.itertuples()])
            )
    assert top.estimate == pytest.approx((scores[0] - scores[1]) / 0.04, rel=0.03)


@pytest.mark.parametrize(("model", "into"), [("centred", "natural"), ("gated", "icl")], indirect=["model"])
def test_patches_are_the_plain_models(model, into):
    both, everything = texts_of(model), list(rl.layer_outputs(model))
    texts, donors = both[both.condition == into], both[both.condition != into]
    patches = {"late": ["L2MLP"], "first": ["L0ATTN"], "two": ["L1MLP", "L2ATTN"], "same layer": ["L1ATTN"]}
    found = rl.patched_scores(model, texts, donors, patches | {"all": everything})
    for label, outputs in patches.items():
        expected = []
        for text, donor in zip(texts.itertuples(), donors.itertuples(), strict=True):
            with oracle.patched(model.name, outputs, donor.context_ids, text.period):
                expected.append(oracle.copy_score(model.name, text))
        assert_scores(found[found.change == label], expected)
        assert found.effect[found.change == label].abs().max() > 0.01
    assert_scores(found[found.change == "all"], [oracle.copy_score(model.name, donor) for donor in donors.itertuples()])
    itself = rl.patched_scores(model, texts, texts, patches | {"all": everything})
    assert itself.effect.abs().max() < 2e-3


def test_attention_is_sorted_by_target_as_a_loop_over_keys_sorts_it(model):
    texts = texts_of(model, copies=3).assign(prompt_length=3)
    found = rl.where_heads_look(model, texts, ["L2H0", "L0H3"], by_token=True).set_index(["row", "head", "position"])
    marks = {token for mark in ",.:\n" for token in model.vocabulary.encode(mark)}
    for text in texts.itertuples():
        ids, patterns = text.context_ids, oracle.attention(model.name, text.context_ids)
        for query in range(text.copy_starts[-1] - 1, len(ids) - 1):
            even = torch.full([query + 1], 1 / (query + 1))
            for head, weights in {"L2H0": patterns[2, 0, query], "L0H3": patterns[0, 3, query], "even": even}.items():
                shares = Counter()
                for key in range(query + 1):
                    shares[oracle.target_of(ids, query, key, marks, 3)] += weights[key].item()
                expected = [shares[target] for target in TARGETS]
                assert list(found.loc[(text.Index, head, query + 1), list(TARGETS)]) == pytest.approx(
                    expected, abs=5e-3
                )
    means = rl.where_heads_look(model, texts, ["L2H0", "L0H3"]).set_index(["row", "head"])[list(TARGETS)]
    np.testing.assert_allclose(means, found.groupby(["row", "head"], sort=False)[list(TARGETS)].mean(), atol=1e-5)


def test_a_saved_edit_runs_in_plain_transformers_as_the_ablation_does(model, tmp_path):
    parts, ids = [*SETS["neurons"], "L2MLP"], torch.tensor([human(model)[1]])
    before = model.states(ids)
    folder = rl.save_ablated(model, parts, rl.mean_activations(model, HUMAN), tmp_path / "new" / "edited")
    with oracle.ablated(model.name, parts, human(model)):
        expected = plain(model.name)(ids).logits
    # In pythia-14m, float32 alone moves these logits by 0.004, and the edit by 18.
    torch.testing.assert_close(plain(str(folder))(ids).logits, expected, atol=0.02, rtol=0)
    assert torch.equal(model.states(ids), before)
    assert (folder / "tokenizer.json").exists()
    with pytest.raises(rl.InputError, match="exists already"):
        rl.save_ablated(model, parts, rl.mean_activations(model, HUMAN), folder)


def test_gpt_2s_transposed_weights_are_edited_and_a_model_with_no_room_for_the_means_is_refused(tmp_path):
    save_model(tmp_path / "gpt2", "gpt2", {})
    model = rl.load_model(tmp_path / "gpt2", device="cpu")
    ids, means = torch.tensor([human(model)[0]]), rl.mean_activations(model, HUMAN)
    edited = plain(str(rl.save_ablated(model, ["L0N100", "L1N3"], means, tmp_path / "edited")))
    with rl.ablate(model, ["L0N100", "L1N3"], means):
        torch.testing.assert_close(edited(ids).logits, model.bridge(ids), atol=1e-4, rtol=0)

    save_model(tmp_path / "qwen", *FAMILIES["Qwen3"])
    model = rl.load_model(tmp_path / "qwen", device="cpu")
    with pytest.raises(rl.InputError, match="no bias"):
        rl.save_ablated(model, ["L0N1"], rl.mean_activations(model, HUMAN), tmp_path / "refused")
    assert not (tmp_path / "refused").exists()


def test_random_parts_are_others_of_the_same_layers_and_follow_the_seed(gated):
    chosen = ["L0N1", "L0N2", "L2N9", "L1H0"]
    drawn = rl.random_parts(gated, chosen, seed=1)
    assert Counter(name[:3] for name in drawn) == Counter(name[:3] for name in chosen)
    assert len({*drawn, *chosen}) == 8
    assert drawn == rl.random_parts(gated, chosen, seed=1) != rl.random_parts(gated, chosen, seed=2)
    crowded = ["L0H0", "L0H1", "L0H2", "L1H3"]  # layer 0 has only one other head
    draws = [rl.random_parts(gated, crowded, draw=draw) for draw in range(1, 30)]
    assert all([head[1] for head in drawn] == ["0", "0", "0", "1"] and "L0H3" in drawn for drawn in draws)
    assert set().union(*draws) == {f"L{layer}H{head}" for layer in (0, 1) for head in range(4)} - {"L1H3"}


def test_a_wanted_copys_last_copy_has_stood_in_it_before(pythia):
    probes = rl.wanted_copies(pythia, count=8)
    assert list(probes.held_out) == [False, True] * 4
    for probe in probes.itertuples():
        before, copy = map(pythia.vocabulary.decode, np.split(probe.context_ids, probe.copy_starts))
        assert copy in before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, texts, means: rl.copy_scores(m, texts, {"a": ["L0N48"]}, means), "neurons run from 0 to 47"),
        (lambda m, texts, means: rl.copy_scores(m, texts, {"a": ["L3MLP"]}, means), "layers run from 0 to 2"),
        (lambda m, texts, means: rl.copy_scores(m, texts, {"a": ["MLP1"]}, means), "its MLP as L3MLP"),
        (lambda m, texts, means: rl.copy_scores(m, texts, ["L1MLP"], means), "Give a dict"),
        (lambda m, texts, means: rl.copy_scores(m, texts, {"a": ["L1MLP"]}), "needs means"),
        (lambda m, texts, means: rl.copy_scores(m, texts_of(m, copies=1)), "some text before it"),
        (lambda m, texts, means: rl.copy_scores(m, texts, readout=0), "place in the copy from 1, not 0"),
        (lambda m, texts, means: rl.attribution(m, texts, "head", means, readout=99), "has no token 99"),
        (lambda m, texts, means: rl.patched_scores(m, texts, texts[::-1], {}), "same copy"),
        (lambda m, texts, means: rl.patched_scores(m, texts, texts, {"a": ["L1ATN"]}), "L1ATTN"),
        (lambda m, texts, means: rl.where_heads_look(m, texts, ["L1MLP"]), "not a head"),
        (lambda m, texts, means: rl.list_parts(m, "neurons"), "neuron"),
        (lambda m, texts, means: rl.save_ablated(m, ["L0H0"], means, "unused"), "L0H0 is neither"),
    ],
)
def test_wrong_input_is_named(gated, call, message):
    with pytest.raises(rl.InputError, match=message):
        call(gated, texts_of(gated), rl.mean_activations(gated, HUMAN))
    assert not gated.hooked


def test_another_models_means_are_refused(gated, pythia):
    with (
        pytest.raises(rl.InputError, match="another model"),
        rl.ablate(pythia, "L0N1", rl.mean_activations(gated, HUMAN)),
    ):
        pass
