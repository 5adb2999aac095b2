import pandas as pd
import pytest
from helpers import loops_table
from oracles import copy_confidence

import replication_lib as rl

LOOPS = loops_table(([510, 3638], [11, *[262, 300, 13] * 3, 262]), ([464, 1110, 373, 890], [290, 257] * 6))


def test_one_pass_equals_a_pass_for_each_token(model):
    measured = rl.confidence(model, rl.build_pairs(LOOPS, filler={"other": [464, 1110, 373, 44, 9]}), cycles=4)
    units = [[262, 300, 13], [290, 257]]
    prefixes = {
        "natural": [[510, 3638, 11], [464, 1110, 373, 890]],
        "icl": [[], []],
        "icl_prefixed": [[464, 1110, 373], [464, 1110, 373, 44]],
    }
    assert measured.groupby("pair").size().tolist() == [3 * 3, 3 * 4]  # the first has only three whole copies
    for row in measured.itertuples():
        assert row.copies_in_context == row.cycle + (row.condition != "natural")
        before = prefixes[row.condition][row.pair] + units[row.pair] * row.copies_in_context
        probability, entropy = copy_confidence(model.name, before, units[row.pair])
        assert row.probability == pytest.approx(probability, rel=0.01)
        assert row.entropy == pytest.approx(entropy, abs=0.01)


def test_a_cycle_that_overflows_one_condition_is_left_out_of_all(save_tiny_model):
    model = rl.load_model(save_tiny_model("gpt2", n_positions=16))
    measured = rl.confidence(model, rl.build_pairs(LOOPS, filler={"other": range(9)}))
    assert measured[measured.pair == 1].groupby("condition").cycle.max().tolist() == [4, 4, 4]


def test_pairs_reloaded_from_parquet_give_the_same_table(pythia, tmp_path):
    pairs = rl.build_pairs(LOOPS)
    pairs.to_parquet(tmp_path / "pairs.parquet")
    reloaded = rl.confidence(pythia, pd.read_parquet(tmp_path / "pairs.parquet"))
    pd.testing.assert_frame_equal(reloaded, rl.confidence(pythia, pairs))
