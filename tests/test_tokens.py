"""The primitives for experiments of one's own, against plain transformers."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import PROMPTS, loops_table
from oracles import next_logits

import replication_lib as rl

PAIRS = rl.build_pairs(loops_table(([5, 6], [9, *[1, 2, 3] * 4]), ([7], [4, 8] * 2), ([7, 7, 8], [20, 30] * 9)))


def test_contexts_give_each_copys_place_and_only_copies_that_were_written():
    texts = rl.contexts(PAIRS, copies=3)
    assert list(texts.pair) == [0, 0, 2, 2]
    assert list(rl.contexts(PAIRS[PAIRS.period == 2]).pair) == [2, 2]
    assert list(texts.context_ids[:2]) == [[5, 6, 9, *[1, 2, 3] * 3], [1, 2, 3] * 3]
    assert list(texts.copy_starts) == [[3, 6, 9], [0, 3, 6], [3, 5, 7], [0, 2, 4]]


def test_or_fewer_keeps_a_pair_with_the_copies_that_it_has():
    texts = rl.contexts(PAIRS, 5, "icl", or_fewer=True)
    assert list(texts.context_ids) == [[1, 2, 3] * 4, [4, 8] * 2, [20, 30] * 5]


def test_a_cycles_tokens_are_those_of_the_copy_that_follows_it(pythia):
    pairs = PAIRS.iloc[[2, 0]]
    tokens = rl.cycle_tokens(pythia, pairs, cycles=3)
    assert list(tokens.pair.unique()) == list(rl.confidence(pythia, pairs).pair.unique()) == [0, 1]
    whole = rl.token_table(pythia, rl.contexts(pairs.reset_index(drop=True), 4))
    expected = whole.query("(condition == 'natural' and 1 <= copy <= 3) or (condition == 'icl' and copy >= 2)")
    found, labels = tokens.query("condition != 'icl_prefixed'"), ["pair", "condition", "position", "copy", "token_id"]
    assert found[labels].to_numpy().tolist() == expected[labels].to_numpy().tolist()
    np.testing.assert_allclose(found.log_odds, expected.log_odds, atol=0.02)
    assert list(found.query("pair == 0").cycle) == [0, 0, 1, 1, 2, 2] * 2
    assert list(rl.cycle_tokens(pythia, pairs[:0])) == list(tokens)


def test_each_token_has_the_measures_of_a_plain_pass_up_to_it(model):
    texts = rl.contexts(PAIRS, copies=2).iloc[::-1]
    tokens = rl.token_table(model, texts)
    assert list(tokens[tokens.row == 0]["copy"]) == [0, 0, 1, 1, 1, 2, 2, 2]
    assert len(tokens) == sum(len(ids) - 1 for ids in texts.context_ids)
    for token in tokens[::3].itertuples():
        ids = texts.context_ids[token.row]
        chances = next_logits(model.name, ids[: token.position]).double().softmax(-1)
        own, others = chances[ids[token.position]], chances.index_fill(0, torch.tensor(ids[token.position]), 0)
        expected = [own, own.logit(), torch.special.entr(chances).sum(), others.max(), others[token.rival_id]]
        found = [token.probability, token.log_odds, token.entropy, token.rival_probability, token.rival_probability]
        assert found == pytest.approx([value.item() for value in expected], abs=0.02)
        assert (token.token_id, token.pair) == (ids[token.position], texts.pair[token.row])


def test_a_generated_table_reads_as_its_text(pythia):
    loops = rl.generate(pythia, PROMPTS[3:7], max_new_tokens=24)
    tokens = rl.token_table(pythia, loops)
    for loop in loops.itertuples():
        own = tokens[(tokens.row == loop.Index) & (tokens.position >= len(loop.prompt_ids))]
        assert "".join(own.token) == loop.text == pythia.vocabulary.decode(loop.generated_ids)
        assert (own["copy"] > 0).sum() == (0 if pd.isna(loop.onset) else len(own) - loop.onset)
    assert rl.token_table(pythia, loops[:0]).empty


def test_a_hook_sees_one_whole_text_with_its_row_and_changes_only_what_follows(pythia):
    texts, seen = rl.contexts(PAIRS, copies=3), []

    def mute(z, text):
        seen.append((text.Index, len(z)))
        return z.index_fill(0, torch.tensor(text.copy_starts[1]), 0)

    plain, muted = rl.token_table(pythia, texts), rl.token_table(pythia, texts, {"blocks.1.attn.hook_z": mute})
    assert seen == list(enumerate(map(len, texts.context_ids)))
    after = plain.position - plain.row.map(texts.copy_starts.str[1])
    gap = (plain.log_odds - muted.log_odds).abs()
    assert gap[after <= 0].max() < 0.02 < gap[after == 1].min()
    assert not pythia.hooked

    for text, pattern in rl.read_activations(pythia, texts, "blocks.0.attn.hook_pattern"):
        np.testing.assert_allclose(pattern.sum(-1), np.ones((4, len(text.context_ids))), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("blocks.0.attn.hook_zz", "Did you mean"),
        ("blocks.0.attn.hook_result", "use hook_z"),
        ("unembed.hook_in", "many"),
    ],
)
def test_a_hook_that_would_not_act_is_an_error(pythia, name, message):
    with pytest.raises(rl.InputError, match=message):
        rl.token_table(pythia, rl.contexts(PAIRS), {name: lambda activation, text: None})


def test_an_interval_counts_units_and_not_rows():
    table = pd.DataFrame({"unit": range(40), "x": np.random.default_rng(0).normal(size=40), "group": "a"})
    once, tenfold = (rl.mean_by_unit(rows, "x", by="group").iloc[0] for rows in (table, pd.concat([table] * 10)))
    assert (tenfold.n, tenfold.units) == (400, 40)
    assert [tenfold["mean"], tenfold.low, tenfold.high] == pytest.approx([table.x.mean(), once.low, once.high])
    assert once.high - once.low == pytest.approx(2 * 2.02 * table.x.sem(), rel=0.1)


@pytest.mark.parametrize(
    ("live", "stored", "agrees"),
    [([1, 2], [1, 2.005], True), (1, 1.02, False), ([1], [1, 1], False), ([], [], False), (np.nan, np.nan, False)],
)
def test_a_check_can_fail(live, stored, agrees):
    assert rl.agree(live, stored, within=0.01).roles == {"agrees": agrees}
