import dataclasses
import random
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from families import save_model
from helpers import PROMPTS, watch_passes
from oracles import assert_greedy, assert_within_rounding, decode_one_by_one

import replication_lib as rl
from replication_lib.decoding.decoder import Row, decode, finish
from replication_lib.decoding.sampling import nucleus
from replication_lib.models import products
from replication_lib.models.cache import KeyValueCache, PackedCache

LIMIT = 40


@pytest.fixture(scope="module")
def tiny_gpt2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    save_model(folder, "gpt2", {})
    return rl.load_model(folder, device="cpu")


@pytest.fixture(params=["pythia", "tiny_gpt2"])
def model(request):
    """Rotary and learned positions go wrong in different ways."""
    return request.getfixturevalue(request.param)


def generated(rows):
    return [row.generated for row in rows]


@pytest.mark.parametrize("kind", ["pythia", "gpt2"])
def test_every_token_is_the_choice_of_plain_transformers(request, kind):
    model = request.getfixturevalue(kind)
    loops = rl.generate(model, PROMPTS, max_new_tokens=LIMIT)
    assert list(loops.prompt) == PROMPTS
    assert {"cycle", "ended"} <= set(loops.outcome)
    for loop in loops.itertuples():
        assert_greedy(model.name, loop.prompt_ids, loop.generated_ids, LIMIT)
        assert (loop.outcome == "ended") == (len(loop.generated_ids) < LIMIT)


def test_a_row_is_the_same_alone_in_any_batch_without_drafts_and_in_padded_passes(model, monkeypatch):
    def written(prompts, **options):
        return list(rl.generate(model, prompts, max_new_tokens=LIMIT, **options).generated_ids)

    prompts, passes = PROMPTS[:4], watch_passes(monkeypatch)
    together = written(prompts)
    assert written(prompts[3:]) == together[3:]
    assert written(prompts, remedy=lambda ids, scores: scores) == together  # a processor is shown no drafts
    monkeypatch.setattr(model.batches, "rows", 3)
    assert written(prompts[::-1])[::-1] == together
    assert {type(cache) for cache, _, _ in passes} == {PackedCache}
    monkeypatch.setitem(vars(model), "unwraps_at", None)
    assert written(prompts) == together
    assert type(passes[-1][0]) is KeyValueCache


def test_a_chooser_that_breaks_drafts_gets_its_own_history_and_keys(tiny_gpt2, monkeypatch):
    def sometimes_astray(logits, histories, keys):
        return [
            int(history.sum()) % 200 + 2 if random.Random(str(key)).random() < 0.05 else int(history[-3])
            for history, key in zip(histories, keys, strict=True)
        ]

    prompts = [[1, 2, 3] * 4, [4, 5, 6] * 2, [1, 2, 3] * 4]
    monkeypatch.setattr(tiny_gpt2.batches, "rows", 2)
    ours = generated(decode(tiny_gpt2, prompts, LIMIT, sometimes_astray, keys=[1, 2, 3]))
    assert ours[0] != ours[2]
    assert ours == [
        decode_one_by_one(tiny_gpt2.name, prompt, LIMIT, sometimes_astray, key) for key, prompt in enumerate(prompts, 1)
    ]


def test_an_end_of_text_inside_a_draft_ends_the_row(pythia):
    def loop_then_end(logits, histories, keys):
        return [0 if step == 25 else int(history[-2]) for history, (_, step) in zip(histories, keys, strict=True)]

    (row,) = decode(pythia, [[7, 8] * 20], LIMIT, loop_then_end)
    assert (row.generated, row.ended) == (([7, 8] * 13)[:25], True)


@pytest.mark.parametrize("padded", [False, True])
def test_rows_share_passes_until_they_part_and_write_what_they_would_alone(tiny_gpt2, monkeypatch, padded):
    def rows():
        choices = enumerate([(0, 20), (0, 8), (0.03, 20), (0.06, 15), (0.06, 20), (1, 20)])
        return [Row(list(ids), len(ids), key, n, nucleus(p)) for key, (p, n) in choices for ids in prompts]

    if padded:
        monkeypatch.setitem(vars(tiny_gpt2), "unwraps_at", None)
    prompts = tiny_gpt2.vocabulary.prompt_ids([PROMPTS[3], PROMPTS[7]], 20)
    alone, passes = rows(), watch_passes(monkeypatch)
    for row in alone:
        finish(tiny_gpt2, [row])
    apart = sum(len(ids) for _, _, tokens in passes for ids in tokens)
    assert 4 < len({tuple(row.tokens) for row in alone}) < 12
    for slots in (2, 4, 12):  # with few, a row that parts has to wait
        passes.clear()
        monkeypatch.setattr(tiny_gpt2.batches, "rows", slots)
        finish(tiny_gpt2, together := rows())
        assert generated(together) == generated(alone)
    assert sum(len(ids) for _, _, tokens in passes for ids in tokens) < 0.6 * apart


def test_a_loop_takes_far_fewer_passes_than_tokens(tiny_gpt2, monkeypatch):
    passes = watch_passes(monkeypatch)
    (row,) = decode(tiny_gpt2, [[7, 8]], 250, lambda logits, histories, keys: [int(ids[-2]) for ids in histories])
    assert row.generated == [7, 8] * 125
    assert 0 < len(passes) < 50


def test_a_model_treated_as_large_still_chooses_as_plain_transformers(model, monkeypatch):
    monkeypatch.setattr(products, "PACKED_BYTES", 0)
    for loop in rl.generate(model, PROMPTS[2:4], max_new_tokens=12).itertuples():
        assert_greedy(model.name, loop.prompt_ids, loop.generated_ids, 12)


def test_a_large_model_makes_no_pass_for_a_short_draft_while_another_row_needs_steps(tiny_gpt2, monkeypatch):
    def first_row_loops(logits, histories, keys):
        return [100 + step if key else int(ids[-2]) for ids, (key, step) in zip(histories, keys, strict=True)]

    passes = watch_passes(monkeypatch)
    monkeypatch.setitem(vars(tiny_gpt2), "unwraps_at", None)
    monkeypatch.setattr(products, "PACKED_BYTES", 0)
    rows = decode(tiny_gpt2, [[7, 8], [9, 10]], 140, first_row_loops, keys=[0, 1])
    assert generated(rows) == [[7, 8] * 70, list(range(100, 240))]
    assert min(len(tokens[0]) for _, _, tokens in passes[1:] if len(tokens[0]) > 1) > 64


@pytest.mark.parametrize("change", ["hook point", "torch hook", "copied weight", "ablation", "hook beside ablation"])
def test_what_is_done_to_the_wrappers_reaches_the_decoder(pythia, monkeypatch, change):
    def logits_seen():
        seen = []
        decode(pythia, [ids], 1, lambda logits, *_: seen.append(logits[0]) or [1])
        return seen[0]

    ids, attention = pythia.vocabulary.encode(PROMPTS[-1]), pythia.bridge.blocks[1].attn
    before, passes = logits_seen(), watch_passes(monkeypatch)
    with ExitStack() as changes:
        if "ablation" in change:
            changes.enter_context(rl.ablate(pythia, ["L1H0", "L1H2", "L2H1"], PROMPTS[:2]))
        if change in ("hook point", "hook beside ablation"):
            changes.enter_context(pythia.bridge.hooks([("blocks.1.attn.hook_z", lambda z, hook: -z)]))
        if change == "torch hook":
            changes.enter_context(attention.v.register_forward_hook(lambda _, inputs, values: -values))
        if change == "copied weight":
            changes.callback(attention.W_V.data.mul_(0.5).mul_, 2)
        after = logits_seen()
        with torch.no_grad():
            assert_within_rounding(after, lambda: pythia.bridge(torch.tensor([ids]))[0, -1])
    assert (after - before).abs().max() > 0.2
    assert (type(passes[0][0]) is PackedCache) == (change == "ablation")
    assert torch.equal(logits_seen(), before)


def test_no_hook_point_in_a_block_is_skipped_by_the_decoder(model):
    def calls(name, work):
        seen = []
        with model.bridge.hooks([(name, lambda value, hook: seen.append(1))]):
            work()
        return bool(seen)

    names = [name for name in model.bridge.hook_dict if name.startswith(("blocks.1.", "embed.", "ln_final."))]
    names = [name for name in names if not model.bridge._gated_hook_reason(name)]  # these cannot be hooked
    plainly = [name for name in names if calls(name, lambda: model.states(model.padded([[5, 6]])))]
    assert len(plainly) > 15
    assert [name for name in plainly if not calls(name, lambda: rl.generate(model, [[5, 6]], max_new_tokens=1))] == []


def test_rows_can_fill_the_context_to_its_last_position(tiny_gpt2):
    for loop in rl.generate(tiny_gpt2, [[5, 6] * 108, [5, 6] * 100, [9]], max_new_tokens=40).itertuples():
        assert_greedy(tiny_gpt2.name, loop.prompt_ids, loop.generated_ids, 40)


def test_ids_in_any_container_give_what_the_string_gives(pythia):
    ids = pythia.vocabulary.encode(PROMPTS[0])
    loops = rl.generate(pythia, iter([PROMPTS[0], ids, np.array(ids), torch.tensor(ids)]), max_new_tokens=5)
    assert loops.to_dict("records") == loops.to_dict("records")[:1] * 4


def test_no_prompts_give_empty_tables_with_their_columns(pythia):
    loops = rl.generate(pythia, [])
    assert list(loops.columns[:6]) == ["prompt", "prompt_ids", "generated_ids", "outcome", "onset", "period"]
    assert rl.confidence(pythia, rl.build_pairs(loops)).probability.empty
    assert rl.sweep(pythia, [], "top_p", [0.5]).strength.empty


@pytest.mark.parametrize(
    ("prompts", "limit", "message"),
    [
        ("one string", 5, "list of prompts"),
        (["fine", ""], 5, "Prompt 2 is empty"),
        ([[1, 99_999]], 5, "token id outside"),
        ([[1.5]], 5, "neither a string nor"),
        ([None], 5, "neither a string nor"),
        ([[1] * 2000], 49, "2,000 tokens and 49 new ones exceed the model's context of 2,048"),
        (["fine"], 0, "max_new_tokens must be"),
    ],
)
def test_bad_prompts_are_refused(pythia, prompts, limit, message):
    with pytest.raises(rl.InputError, match=message):
        rl.generate(pythia, prompts, max_new_tokens=limit)


def test_a_nan_is_an_error_that_names_the_dtype(pythia):
    half = dataclasses.replace(pythia, dtype=torch.float16)
    with pytest.raises(rl.InputError, match=r"NaN.*float16.*float32"):
        half.logits(torch.full((1, pythia.bridge.cfg.d_model), torch.nan))
