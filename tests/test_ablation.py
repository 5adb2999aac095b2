import head_oracles
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import PROMPTS, loops_table, snapshot
from oracles import assert_greedy, copy_confidence, next_logits, plain

import replication_lib as rl
from replication_lib.decoding.decoder import decode

HEADS, PLACES = ["L1H2", "L3H0", "L3H1"], [(1, 2), (3, 0), (3, 1)]


def plainly_ablated(model):
    return head_oracles.ablated(model.name, PLACES, [model.vocabulary.encode(text) for text in PROMPTS])


def test_ablated_decoding_with_cache_and_drafts_equals_that_with_neither(model):
    untouched = rl.generate(model, PROMPTS[:4], max_new_tokens=50)
    with rl.ablate(model, HEADS, PROMPTS):
        loops = rl.generate(model, PROMPTS[:4], max_new_tokens=50)
    assert loops.sustained.any()  # so drafts were used
    assert list(loops.generated_ids) != list(untouched.generated_ids)
    with plainly_ablated(model):
        for loop in loops.itertuples():
            assert_greedy(model.name, loop.prompt_ids, loop.generated_ids, 50)


def test_measures_under_ablation_equal_the_plain_models(pythia):
    prompt, unit, text = map(pythia.vocabulary.encode, ("He said", " it was a good day,", PROMPTS[-1]))
    pairs = rl.build_pairs(loops_table((prompt, unit * 4)))

    def odds():
        chances = [next_logits(pythia.name, start + unit * 2).double().softmax(-1)[unit[0]] for start in (prompt, [])]
        return torch.stack(chances).logit()

    found = rl.head_effects(pythia, pairs, [" ".join(HEADS)], PROMPTS)
    with rl.ablate(pythia, HEADS, PROMPTS):
        confidence = rl.confidence(pythia, pairs).set_index(["condition", "cycle"])
        loss = rl.text_loss(pythia, [text]).loss.item()
    with plainly_ablated(pythia), torch.no_grad():
        expected, ablated = copy_confidence(pythia.name, unit * 2, unit), odds()
        expected_loss = plain(pythia.name)(torch.tensor([text]), labels=torch.tensor([text])).loss.item()
    assert loss == pytest.approx(expected_loss, abs=0.01)
    np.testing.assert_allclose(
        confidence.loc[("icl", 1), ["probability", "entropy"]].astype(float), expected, atol=0.01
    )
    assert list(found.condition) == ["natural", "icl"]
    expected = torch.stack([odds(), ablated, odds() - ablated], dim=1)
    np.testing.assert_allclose(found[["plain_log_odds", "log_odds", "effect"]], expected, atol=0.01)


def test_the_shortlist_has_each_conditions_strongest_and_most_favouring_heads(pythia):
    pairs = rl.build_pairs(loops_table(([70, 80], pythia.vocabulary.encode(" one good day at a time,") * 4)))
    means = rl.mean_activations(pythia, PROMPTS[:2])
    found = rl.shortlist_heads(pythia, pairs, 4, means).set_index("head")
    for condition in ("natural", "icl"):
        expected = rl.attribution(pythia, rl.contexts(pairs, 3, condition), "head", means, readout=1)
        assert list(found[condition]) == list(expected.estimate)
    gap, shortlist = found.natural - found.icl, set(found.index[found.shortlisted])
    assert len(shortlist) == 4
    assert {found.natural.idxmax(), found.icl.idxmax(), gap.idxmax(), gap.idxmin()} <= shortlist


def test_a_unit_that_is_too_short_for_the_readout_is_not_testable():
    pairs = rl.build_pairs(loops_table(([5], [1, 2] * 20), ([5], [1, 2, 3] * 20), ([6], [1, 2, 3] * 20)))
    assert [list(rl.testable_pairs(pairs, 20, 2048, readout).pair) for readout in (2, 3)] == [[0, 1], [1]]


def test_ablating_nothing_changes_nothing(pythia):
    untouched = rl.generate(pythia, PROMPTS[:4], max_new_tokens=30)
    with rl.ablate(pythia, [], PROMPTS):
        loops = rl.generate(pythia, PROMPTS[:4], max_new_tokens=30)
    pd.testing.assert_frame_equal(loops, untouched)
    assert not loops.attrs


def test_hooks_are_gone_after_an_error_and_the_users_own_stay(pythia):
    before, calls = rl.head_writes(pythia, [5, 6, 7]), []
    with pythia.bridge.hooks(fwd_hooks=[("blocks.1.attn.hook_z", lambda z, hook: calls.append(1))]):
        with pytest.raises(ZeroDivisionError), rl.ablate(pythia, HEADS, PROMPTS):
            _ = 1 / 0
        calls.clear()
        assert torch.equal(rl.head_writes(pythia, [5, 6, 7]), before)
    assert calls == [1]
    assert not pythia.hooked
    assert not pythia.ablated


def test_nested_ablations_equal_one_of_all_their_heads(pythia):
    with rl.ablate(pythia, HEADS[:1], PROMPTS), rl.ablate(pythia, HEADS[1:], PROMPTS):
        nested = rl.head_writes(pythia, [5, 6, 7])
    with rl.ablate(pythia, HEADS, PROMPTS):
        assert torch.equal(rl.head_writes(pythia, [5, 6, 7]), nested)


@pytest.mark.parametrize(
    ("heads", "texts", "message"),
    [
        (["L6H0"], PROMPTS, "There is no head L6H0.*L0H0 to L5H3"),
        (["L0H4"], PROMPTS, "There is no head L0H4"),
        (["L-1H0"], PROMPTS, "not a head's name"),
        ([(3, 1)], PROMPTS, "not a head's name"),
        (HEADS, [" "], "every text given is blank"),
    ],
)
def test_bad_input_is_named(pythia, heads, texts, message):
    with pytest.raises(rl.InputError, match=message), rl.ablate(pythia, heads, texts):
        pytest.fail("the block ran")


def test_an_ablated_result_is_never_stored_as_or_served_for_a_plain_one(tmp_path):
    run = rl.open_run({"profile": "smoke", "prompts": 3, "max_new_tokens": 30, "out": tmp_path})
    untouched, stored = run.loops(), snapshot(tmp_path)
    with rl.ablate(run.model, HEADS, PROMPTS):
        loops = rl.generate(run.model, run.prompts, max_new_tokens=30)
        for stage in (run.loops, lambda: run.lens("prompt"), lambda: rl.train_lens(run.model, PROMPTS)):
            with pytest.raises(rl.InputError, match="untouched model"):
                stage()
    pairs = rl.build_pairs(loops)
    for stage, table in [(run.pairs, loops), (run.confidence, pairs), (run.icl_loops, pairs)]:
        with pytest.raises(rl.InputError, match="ablating L1H2, L3H0, L3H1"):
            stage(table)
    assert snapshot(tmp_path) == stored

    with run.model.bridge.hooks(fwd_hooks=[("blocks.0.attn.hook_z", lambda z, hook: 0 * z)]):
        assert not run.loops().equals(untouched)
        with pytest.raises(rl.InputError, match="with no hooks"):
            rl.train_lens(run.model, PROMPTS)
    assert snapshot(tmp_path) == stored
    pd.testing.assert_frame_equal(run.loops(), untouched)


@pytest.mark.parametrize(
    ("continuation", "ended", "left", "broken"),
    [
        ([1, 2, 3] * 8, False, False, False),
        ([1, 2, 3] * 8, True, True, True),
        ([1, 9] + [7, 8] * 11, False, True, False),
        ([1, 2, 3] * 6 + [9, 9, 7, 8, 7, 8], False, True, True),
    ],
)
def test_a_loop_is_broken_only_if_no_sustained_loop_follows(pythia, monkeypatch, continuation, ended, left, broken):
    def scripted(model, prompts, tokens):
        assert prompts == [[5, 1, 2, 3, 1, 2, 3]]
        (row,) = decode(model, prompts, 1)
        row.tokens, row.ended = prompts[0] + continuation, ended
        return [row]

    monkeypatch.setattr("replication_lib.heads.effects.decode", scripted)
    sample = rl.testable_pairs(rl.build_pairs(loops_table(([5], [1, 2, 3] * 9))), 24, 2048)
    assert list(rl.loop_survival(pythia, sample, "natural", 24).loc[0, ["left", "broken"]]) == [left, broken]
