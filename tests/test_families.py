"""Each family against plain transformers, in a tiny random model."""

import random
import re
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from families import FAMILIES, MIXED, WINDOW, save_model
from head_oracles import kl
from helpers import loops_table, watch_passes
from oracles import assert_within_rounding
from transformers.pytorch_utils import Conv1D

import replication_lib as rl
from replication_lib.decoding.decoder import decode
from replication_lib.heads.names import Layout, configured_layout
from replication_lib.heads.writes import head_layout
from replication_lib.lens.examples import draw_examples
from replication_lib.models import checks
from replication_lib.models.cache import KeyValueCache, PackedCache, new_cache, recomputation_warning, rows_that_fit
from replication_lib.models.source import find_model

pytestmark = pytest.mark.filterwarnings("ignore:.*every step rereads the text")

IDS = random.Random(0).choices(range(256), k=2 * WINDOW)
TEXTS = ["".join(random.Random(seed).choices("abcdefgh ", k=WINDOW + 4)) for seed in range(200)]
NEW_TOKENS = 3 * WINDOW


def load(folder, kind, options):
    """Load a model beside its plain twin, and note every program that loading tries to start, without starting it."""
    plain, started = save_model(folder, kind, options), []
    plain.set_experts_implementation("eager")  # their grouped product has no float64 form

    def refuse(process, command, *_, **__):
        process._child_created = False
        started.append(command)
        raise OSError("tests start no programs while loading")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIP_NO_INDEX", "1")
        patch.setattr(subprocess.Popen, "__init__", refuse)
        model = rl.load_model(folder, device="cpu")
    return SimpleNamespace(model=model, plain=plain.requires_grad_(False), started=started, folder=folder)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    families = {}

    def get(name):
        if name not in families:
            families[name] = load(tmp_path_factory.mktemp("family"), *FAMILIES[name])
        return families[name]

    return get


def blocks_of(plain):
    text = getattr(plain.base_model, "language_model", None) or getattr(plain.base_model, "decoder", plain.base_model)
    return getattr(text, "layers", None) or text.h


def projection_of(block):
    """Return the layer that holds `W_O`, if the block has heads."""
    found = [
        layer
        for name, layer in block.named_modules()
        if re.search(r"(?<!linear_attn)(?<!conv)\.(o_proj|out_proj|dense)$", name)
    ]
    assert not any(isinstance(layer, Conv1D) for layer in found)
    return found[0] if found else None


def logits_of(plain, ids):
    return plain(torch.tensor([ids]), use_cache=False).logits[0]


def outputs_of(plain, ids):
    """Map each layer with heads to its z [position, head, d_head]."""
    seen = {}
    with ExitStack() as hooks:
        for layer, block in enumerate(blocks_of(plain)):
            if projection := projection_of(block):
                keep = lambda _, inputs, layer=layer: seen.update({layer: inputs[0][0].unflatten(-1, (4, -1))})  # noqa: E731
                hooks.enter_context(projection.register_forward_pre_hook(keep))
        logits_of(plain, ids)
    return seen


def added_by_heads(plain, block):
    """Silence all else in the block, and see what its heads change between its input and its output."""

    def silenced(_, inputs, output):
        return (0 * output[0], *output[1:]) if isinstance(output, tuple) else 0 * output

    def keep(_, inputs, output):
        output = output[0] if isinstance(output, tuple) else output
        added.append((output / getattr(block, "layer_scalar", 1) - inputs[0])[0])

    added = []
    with ExitStack() as hooks:
        for name in ("mlp", "feed_forward", "fc2", "post_per_layer_input_norm"):
            if hasattr(block, name):
                hooks.enter_context(getattr(block, name).register_forward_hook(silenced))
        hooks.enter_context(block.register_forward_hook(keep))
        logits_of(plain, IDS)
        hooks.enter_context(projection_of(block).register_forward_pre_hook(lambda _, inputs: 0 * inputs[0]))
        logits_of(plain, IDS)  # what remains is the bias
    return added[0] - added[1]


def assert_plain_tokens(family, monkeypatch):
    """Prompts end in repeats of different lengths, so that unequal drafts run to the end of the cache."""
    seen, passes = {}, watch_passes(monkeypatch)

    def choose(logits, histories, keys):
        seen.update({tuple(history): row for history, row in zip(histories, logits, strict=True)})
        return [
            200 if key % 4 == 0 and step == 9 else int(history[-2])
            for history, (key, step) in zip(histories, keys, strict=True)
        ]

    prompts = [IDS[: 8 - row] + ([1, 2] * 7)[: row + 4 - row // 7] for row in range(8)]
    texts = [row.tokens for row in decode(family.model, prompts, NEW_TOKENS, choose, keys=range(8))]
    steps = [(row, stop) for row, ids in enumerate(texts) for stop in range(len(prompts[row]), len(ids))]
    ours, (rows, stops) = torch.stack([seen[tuple(texts[row][:stop])] for row, stop in steps]), torch.tensor(steps).T
    assert_within_rounding(
        ours, lambda: family.plain(family.model.padded(texts), use_cache=False).logits[rows, stops - 1]
    )
    if type(new_cache(family.model, 1, 4 * WINDOW)) is KeyValueCache:  # only this kind is fed padded drafts
        assert any(max(starts) + max(map(len, tokens)) > cache._capacity for cache, starts, tokens in passes)


def mean_output(family, layer):
    """Return the mean z of the layer's head 1."""
    outputs = [outputs_of(family.plain, family.model.vocabulary.encode(text))[layer] for text in TEXTS[:2]]
    return torch.cat(outputs).mean(0)[1]


def assert_ablation_and_attention(family):
    model, plain = family.model, family.plain
    layer = head_layout(model).head_layers[0]
    mean = mean_output(family, layer)

    def replace(_, inputs):
        z = inputs[0].unflatten(-1, (4, -1)).clone()
        z[..., 1, :] = mean
        return z.flatten(-2)

    with rl.ablate(model, [f"L{layer}H1"], TEXTS[:2]):
        ours = model.logits(model.states(model.padded([IDS]))[0])
        cached = model.logits(new_cache(model, 1, len(IDS) + 1).feed([0], [0], [IDS])[0])
    torch.testing.assert_close(cached, ours, atol=1e-3, rtol=1e-3)
    with projection_of(blocks_of(plain)[layer]).register_forward_pre_hook(replace):
        torch.testing.assert_close(ours, logits_of(plain, IDS), atol=1e-3, rtol=1e-3)
    patterns = plain(torch.tensor([IDS]), use_cache=False, output_attentions=True).attentions
    ((_, ours),) = rl.read_activations(model, pd.DataFrame({"context_ids": [IDS]}), f"blocks.{layer}.attn.hook_pattern")
    np.testing.assert_allclose(ours, next(pattern for pattern in patterns if pattern is not None)[0], atol=1e-4)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_has_a_cache_and_agrees_with_transformers(loaded, name, monkeypatch):
    family = loaded(name)
    model, plain = family.model, family.plain
    assert family.started == []  # TransformerLens would pip-install torchvision for a multimodal model
    assert isinstance(new_cache(model, 1, 4 * WINDOW), KeyValueCache)
    assert_plain_tokens(family, monkeypatch)
    if isinstance(new_cache(model, 1, 4 * WINDOW), PackedCache):  # a hook or a GPU would bring back the padded one
        monkeypatch.setitem(vars(model), "unwraps_at", None)
        assert_plain_tokens(family, monkeypatch)
    assert_ablation_and_attention(family)
    writes = rl.head_writes(model, IDS)
    for block, written in zip(blocks_of(plain), writes, strict=True):
        expected = added_by_heads(plain, block) if projection_of(block) else torch.zeros(len(IDS), 32)
        torch.testing.assert_close(written.sum(1), expected, atol=1e-3, rtol=1e-3)
    assert configured_layout(find_model(family.folder)) == head_layout(model)


def lens_logits(plain, states):
    config = plain.config.get_text_config()
    logits = states.double() @ plain.lm_head.weight.double().T / getattr(config, "logits_scaling", 1)
    cap = getattr(config, "final_logit_softcapping", None)
    return cap * (logits / cap).tanh() if cap else logits


def read_heads(family, lens, context, token):
    """Return `contrast`'s measures for every head at the end of one context, one head at a time."""
    plain, residuals = family.plain, []
    norm = getattr(plain.base_model, "language_model", plain.base_model).norm
    with norm.register_forward_pre_hook(lambda _, inputs: residuals.append(inputs[0][0, -1])):
        logits = logits_of(plain, context)[-1]
    rival = next(int(other) for other in logits.topk(2).indices if other != token)
    state = norm(residuals[0])
    # Each of the last steps scales what passes through it by the factor that it gave the whole.
    to_logits = state / residuals[0] * plain.lm_head.weight * (logits / (plain.lm_head.weight @ state))[:, None]
    writes, rows = rl.head_writes(family.model, context)[:, -1], []
    for layer, outputs in outputs_of(plain, context).items():
        later = np.prod([float(getattr(block, "layer_scalar", 1)) for block in blocks_of(plain)[layer:]])
        for head, z in enumerate(outputs[-1]):
            read = lens_logits(plain, z @ lens.weight[len(rows), : len(z)] + lens.bias[len(rows)])
            direct = later * writes[layer, head] @ (to_logits[token] - to_logits[rival])
            gaps = [values[token] - values[rival] for values in (read.softmax(0), read)]
            rows.append([*gaps, direct, kl(logits, read), kl(logits, lens_logits(plain, lens.bias_only))])
    return torch.tensor(rows)


@pytest.mark.parametrize("name", ["Gemma 2", "Gemma 4", "OLMo 2", "Granite", "Qwen3.5", "DeepSeek-V3"])
def test_the_lens_and_its_contrast_follow_what_comes_after_attention(loaded, name, tmp_path):
    family = loaded(name)
    model, plain = family.model, family.plain
    rl.train_lens(model, TEXTS, prompts=20).save(tmp_path / "lens")
    lens = rl.load_lens(tmp_path / "lens", model)
    held_out = [item.ids for item in draw_examples(model.vocabulary, TEXTS, "prompt", 20, 50, [], 0)[-2:]]
    divergences = torch.stack([read_heads(family, lens, ids, 0)[:, -2:] for ids in held_out]).mean(0)
    np.testing.assert_allclose(lens.quality[["kl", "bias_only_kl"]], divergences, atol=1e-3)
    pairs = rl.build_pairs(loops_table((IDS[:WINDOW], [5, 6, 7] * 2)))
    table = rl.contrast(model, lens, pairs).query("condition == 'natural' and cycle == 1")
    assert list(table["head"]) == list(lens.quality["head"]) == head_layout(model).names
    measures = ["contrast", "logit_difference", "direct_attribution", "kl", "bias_only_kl"]
    np.testing.assert_allclose(table[measures], read_heads(family, lens, [*IDS[:WINDOW], 5, 6, 7], 5), atol=1e-3)
    assert plain.lm_head.bias is None


def test_a_capped_lens_trains_as_well_as_autograd_over_the_whole_vocabulary(loaded, monkeypatch):
    monkeypatch.setattr("replication_lib.lens.fitting._LEAST_GAIN", 1e-5)  # a random model's heads know little
    family = loaded("Gemma 2")
    lens = rl.train_lens(family.model, TEXTS)
    rows = [item.ids for item in draw_examples(family.model.vocabulary, TEXTS, "prompt", 200, 50, [], 0)]
    seen = []
    with projection_of(blocks_of(family.plain)[1]).register_forward_pre_hook(lambda _, z: seen.append(z[0][:, -1, :8])):
        logits = family.plain(torch.tensor(rows), use_cache=False).logits[:, -1]

    def best_held_out(z):
        weight, bias = torch.zeros(z.shape[1], 32, requires_grad=True), torch.zeros(32, requires_grad=True)
        optimiser, held_out = torch.optim.Adam([weight, bias], lr=0.03), []
        for _ in range(150):
            optimiser.zero_grad()
            divergences = kl(logits, lens_logits(family.plain, z @ weight + bias))
            divergences[:160].mean().backward()
            optimiser.step()
            held_out.append(divergences[-20:].mean().item())
        return min(held_out), held_out[-1]

    ours = lens.quality.set_index("head").loc["L1H0"]
    assert ours.bias_only_kl == pytest.approx(best_held_out(seen[0][:, :0])[1], rel=0.01)
    assert ours.kl <= 1.05 * best_held_out(seen[0])[0] < ours.bias_only_kl


@pytest.mark.parametrize("name", ["Gemma 4", "Qwen3.5", "DeepSeek-V3"])
def test_gradients_estimate_a_small_move_of_each_head_where_layers_differ(loaded, name):
    model = loaded(name).model
    texts = rl.contexts(rl.build_pairs(loops_table(([3], [5, 6, 7] * 8))), 3, "natural")
    head, layer = head_layout(model).names[1], head_layout(model).head_layers[0]
    mean = mean_output(loaded(name), layer)

    def nudged(step):
        def nudge(z, hook):
            moved = z.reshape(*z.shape[:2], 4, -1).clone()
            moved[:, :, 1] += step * (mean - moved[:, :, 1])
            return moved.reshape(z.shape)

        with model.bridge.hooks(fwd_hooks=[(f"blocks.{layer}.attn.hook_z", nudge)]):
            return rl.copy_scores(model, texts).log_odds[0]

    estimates = rl.attribution(model, texts, "head", rl.mean_activations(model, TEXTS[:2])).set_index("part").estimate
    assert estimates[head] == pytest.approx((nudged(-0.003) - nudged(0.003)) / 0.006, rel=0.02, abs=2e-3)


def test_a_hybrids_heads_are_those_of_its_attention_layers(loaded):
    model = loaded("Qwen3.5").model
    layout = head_layout(model)
    assert layout == Layout(3, 4, np.array([0, 2]))
    assert list(rl.attention_scores(model)["head"]) == layout.names == ["L1H0", "L1H1", "L1H2", "L1H3"]
    assert sorted(rl.random_parts(model, ["L1H0", "L1H3"])) == ["L1H1", "L1H2"]
    with pytest.raises(rl.InputError, match="layer 0 has no attention"), rl.ablate(model, "L0H1", TEXTS):
        pass


@pytest.mark.parametrize("name", ["Qwen3.5", "LFM2"])
def test_a_recurrent_state_follows_its_row_through_moves_and_reused_slots(loaded, name, monkeypatch):
    family, seen = loaded(name), {}

    def choose(logits, histories, keys):
        seen.update({tuple(history): row for history, row in zip(histories, logits, strict=True)})
        return [256 if step == key else 10 + key for key, step in keys]

    prompts = [IDS[:5], IDS[:5], IDS[:1], IDS[3:9], IDS[7:8], IDS[2:4]]
    monkeypatch.setattr(family.model.batches, "rows", 3)
    rows = decode(family.model, prompts, 8, choose, keys=[1, 7, 3, 6, 2, 5])
    assert [len(row.generated) for row in rows] == [1, 7, 3, 6, 2, 5]
    for row in rows:
        torch.testing.assert_close(
            seen[tuple(row.tokens)], logits_of(family.plain, row.tokens)[-1], atol=1e-3, rtol=1e-3
        )


def test_a_recurrent_state_counts_against_the_budget_and_a_hook_inside_it_is_not_skipped(loaded, monkeypatch):
    model, calls = loaded("Qwen3.5").model, []
    assert model.state_bytes == 2 * 4 * (2 * 8 * 8 + 32 * 4)  # layers × float32 × (the recurrence + the convolution)
    monkeypatch.setitem(vars(model), "state_bytes", model.batches.cache_bytes // 2)
    assert rows_that_fit(model, 10) == 1
    with model.bridge.hooks(fwd_hooks=[("blocks.0.linear_attn.hook_beta", lambda beta, hook: calls.append(1))]):
        decode(model, [IDS[:3]], 2, lambda logits, histories, keys: [0])
    assert len(calls) == 2


def test_heads_whose_writes_cannot_be_followed_can_still_be_ablated(tmp_path):
    family = load(tmp_path, "opt", {"ffn_dim": 48, "word_embed_proj_dim": 16, "do_layer_norm_before": False})
    assert_ablation_and_attention(family)
    for work in (rl.head_writes, rl.train_lens, lambda model, pairs: rl.contrast(model, None, pairs)):
        with pytest.raises(rl.InputError, match=r"OPTForCausalLM.*only ablated"):
            work(family.model, TEXTS)


def test_a_multiplier_that_is_overlooked_fails_the_check_on_load(loaded, monkeypatch):
    monkeypatch.setattr("replication_lib.models.projections.Projection.total", lambda self, z: self._output(z))
    model = rl.load_model(loaded("Granite").folder)
    assert ("not what the block adds" in model.head_problem, model.ablation_problem) == (True, None)


@pytest.mark.parametrize("kind", ["bloom", "mamba"])
def test_a_model_without_a_cache_says_once_what_that_costs_and_decodes_as_transformers(tmp_path, monkeypatch, kind):
    family = load(tmp_path, kind, {})
    with pytest.warns(UserWarning, match=f"{len(IDS) + 1} tokens a row") as caught:
        for tokens in (2, 3):
            rl.generate(family.model, [IDS], max_new_tokens=tokens)
    assert sum("rereads" in str(warning.message) for warning in caught) == 1
    assert_plain_tokens(family, monkeypatch)
    if kind == "mamba":
        with pytest.raises(rl.InputError, match=r"MambaForCausalLM.*no attention layers"):
            rl.ablate(family.model, ["L0H0"], TEXTS).__enter__()


def test_windows_that_the_model_does_not_bear_out_are_crossed_without_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "layer_windows", lambda config: {1: config.sliding_window})  # it is layer 0
    family = load(tmp_path, "gemma3_text", MIXED)
    assert [bool(recomputation_warning(family.model, tokens)) for tokens in (WINDOW, WINDOW + 1)] == [False, True]
    assert_plain_tokens(family, monkeypatch)


def test_a_mask_of_the_models_own_is_caught_on_load_if_it_is_not_lifted(loaded, monkeypatch):
    monkeypatch.setattr("replication_lib.models.key_values.self_masking", lambda network: [])
    assert not rl.load_model(loaded("GPT-Neo").folder).cacheable


def test_a_step_past_the_window_reads_only_the_window(loaded):
    model, widths = loaded("Gemma 3").model, {}
    hooks = [
        (f"blocks.{n}.attn.hook_pattern", lambda seen, hook, n=n: widths.update({n: seen.shape[-2:]})) for n in (0, 1)
    ]
    with model.bridge.hooks(fwd_hooks=hooks):
        decode(model, [IDS], 2, lambda logits, histories, keys: [0])
    assert widths == {0: (1, WINDOW), 1: (1, len(IDS) + 1)}


@pytest.mark.parametrize("name", FAMILIES)
def test_patching_everything_gives_the_donor_and_ablation_is_the_same_by_any_shortcut(loaded, name, monkeypatch):
    model, outputs = loaded(name).model, list(rl.layer_outputs(loaded(name).model))
    texts = rl.contexts(rl.build_pairs(loops_table((IDS, IDS[3:8] * 3), (IDS[:2], IDS[9:13] * 3))), copies=2)
    natural, icl = texts[::2], texts[1::2]
    found = rl.patched_scores(model, natural, icl, {"all": outputs, "last": outputs[-1:], "one": outputs[1:2]})
    assert list(found.log_odds[2:4]) == pytest.approx(list(rl.copy_scores(model, icl).log_odds), abs=1e-3)
    hook = rl.layer_outputs(model)[outputs[-1]]
    ((_, donated),) = rl.read_activations(model, icl[:1], hook)
    by_hand = rl.token_table(model, natural[:1], {hook: lambda own, _: torch.cat([own[:-6], donated[-6:]])})
    assert found.log_odds[4] == pytest.approx(by_hand.log_odds[-5:].mean(), abs=1e-3)

    means = rl.mean_activations(model, TEXTS[:2])
    parts = ["L1MLP", head_layout(model).names[-1]]
    with rl.ablate(model, parts, means):
        ((_, output),) = rl.read_activations(model, icl[:1], rl.layer_outputs(model)["L1MLP"])
        slow, written = rl.copy_scores(model, texts), rl.generate(model, [IDS[:4]], max_new_tokens=3)
        tokens = rl.token_table(model, written)[3:]
    torch.testing.assert_close(output, output[:1].expand_as(output))
    assert (tokens.probability >= tokens.rival_probability - 1e-4).all()
    monkeypatch.setattr("replication_lib.models.model._LEAST_UNWRAPPED_TOKENS", 0)
    # The first set leaves the lower layers' result behind for the second.
    fast = rl.copy_scores(model, texts, {"first": parts[:1], "both": parts}, means).query("change == 'both'")
    assert list(fast.log_odds) == pytest.approx(list(slow.log_odds), abs=1e-3)
    assert fast.effect.abs().max() > 1e-2
