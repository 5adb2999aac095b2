"""Writes and contrast, against plain transformers, and the ranking of heads."""

import head_oracles
import numpy as np
import pandas as pd
import pytest
import torch
from families import GROUPED, save_model
from helpers import PROMPTS, loops_table
from scipy import stats

import replication_lib as rl
from replication_lib.methods.heads import rank_agreement, rank_heads


def assert_writes(model):
    ids = model.vocabulary.encode(PROMPTS[0])
    torch.testing.assert_close(rl.head_writes(model, ids), head_oracles.writes(model.name, ids), atol=2e-3, rtol=1e-3)


def test_writes_equal_those_from_plain_weights(model):
    assert_writes(model)


def two_pairs(model):
    encode = model.vocabulary.encode
    first = encode("He said that"), encode(" it was") + encode(" a good day,") * 3
    return rl.build_pairs(loops_table(first, (encode("x ="), encode(" 1 +") * 2)))


def assert_contrast(model, lens, readout):
    pairs = two_pairs(model)
    table = rl.contrast(model, lens, pairs, readout=readout, by_pair=True)
    points = table.groupby(["pair", "condition", "cycle", "copies_in_context"])
    assert points.ngroups == (2 * 3 if readout == 3 else 2 * (3 + 2))  # the second unit has no third token
    for (number, condition, cycle, copies), rows in points:
        unit = pairs.unit_ids[number]
        context = pairs.natural_prefix_ids[number] + unit * cycle if condition == "natural" else unit * (cycle + 1)
        assert copies == cycle + (condition == "icl")
        places = {"copy": range(len(unit)), "first_token": [0], 3: [2]}[readout]
        slow = [head_oracles.read_heads(model.name, lens, context + unit[:place], unit[place]) for place in places]
        for measure in slow[0]:
            expected = torch.stack([one[measure] for one in slow]).mean(0)
            np.testing.assert_allclose(rows[measure], expected, atol=2e-4 if "contrast" in measure else 5e-3, rtol=5e-3)


@pytest.mark.parametrize("readout", ["first_token", 3])
def test_contrast_from_one_pass_equals_a_pass_for_each_cycle(pythia, lens, readout):
    assert_contrast(pythia, lens, readout)


def test_writes_and_a_whole_copys_contrast_follow_rms_norm_and_grouped_queries(tmp_path, documents):
    save_model(tmp_path, "llama", GROUPED)
    model = rl.load_model(tmp_path, device="cpu")
    assert_writes(model)
    assert_contrast(model, rl.train_lens(model, documents, prompts=20), "copy")


def test_contrast_is_the_mean_over_the_pairs_that_reach_a_cycle_in_blocks_of_any_size(pythia, lens, monkeypatch):
    pairs = two_pairs(pythia)
    means = rl.contrast(pythia, lens, pairs).set_index(["condition", "cycle", "head"])
    monkeypatch.setattr("replication_lib.lens.unembedding.Unembedding.rows_held", 3)
    by_pair = rl.contrast(pythia, lens, pairs, by_pair=True)
    assert len(means) == 2 * 3 * 24
    assert list(means.n.xs("L5H3", level="head")) == [2, 2, 1] * 2
    np.testing.assert_allclose(
        means.contrast, by_pair.groupby(means.index.names).contrast.mean()[means.index], atol=1e-4
    )
    assert rl.contrast(pythia, lens, pairs.head(0)).empty


def test_contrast_refuses_prompts_that_the_lens_has_seen(pythia, lens, documents):
    with pytest.raises(rl.InputError, match="trained on 1 of these"):
        rl.contrast(pythia, lens, two_pairs(pythia).assign(prompt=[documents[0][:50], "unseen"]), cycles=1)


LEVELS = {"L0H0": 0.0, "L0H1": 5.0, "L0H2": 0.0, "L0H10": -5.0, "L1H0": 0.0, "L1H1": 0.0}


@pytest.fixture(scope="module")
def made_up():
    """Contrast grows with the copies in context, alike in both conditions. Odd pairs stop after cycle 4."""
    rows = pd.DataFrame(
        {"pair": pair, "unit": str(pair % 20), "condition": condition, "cycle": cycle, "head": head}
        | {"copies_in_context": cycle + (condition == "icl"), "level": level}
        for pair in range(30)
        for condition in ("natural", "icl")
        for cycle in range(5 if pair % 2 else 10)
        for head, level in LEVELS.items()
    )
    noise = np.random.default_rng(0).normal(size=(30, 6))[rows.pair, pd.factorize(rows["head"])[0]]
    rows = rows.assign(contrast=rows.level + rows.copies_in_context + noise)
    return rows.assign(logit_difference=rows.level, direct_attribution=0.0, bias_only_contrast=0.0)


def test_equal_copies_remove_a_gap_that_the_numbering_makes(made_up):
    means = rank_heads(made_up).pivot_table("mean", ["alignment", "head"], "condition")
    np.testing.assert_allclose((means.icl - means.natural)["cycle"], 1)
    np.testing.assert_allclose((means.icl - means.natural)["copies_in_context"], 0, atol=1e-9)


def test_a_clear_leader_keeps_its_rank_and_tied_heads_do_not(made_up):
    natural = rank_heads(made_up).query("alignment == 'cycle' and condition == 'natural'").set_index("head")
    assert (natural.index[0], natural.index[-1]) == ("L0H1", "L0H10")
    assert list(natural.loc["L0H1", ["rank", "best_rank", "worst_rank", "top_two_share"]]) == [1, 1, 1, 1]
    assert (natural.worst_rank > natural.best_rank).sum() == 4


def test_agreement_is_spearmans_correlation_of_the_heads_means(made_up):
    rows = made_up.query("cycle == 2 and condition == 'natural' and pair < 20")
    rows = rows.assign(effect=(rows.contrast - 3) ** 2).assign(opposite=lambda table: -table.effect)
    found = rank_agreement(rows, ["contrast", "opposite"]).set_index("reading")
    means = rows.groupby("head")[["contrast", "effect"]].mean()
    assert found.correlation["contrast"] == pytest.approx(stats.spearmanr(means).statistic)
    assert list(found.loc["opposite", ["correlation", "low", "high"]]) == pytest.approx([-1] * 3)
