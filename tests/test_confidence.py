import shutil

import pandas as pd
import pytest
from helpers import edited_copy, loops_table, run_here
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


def test_the_notebook_measures_what_the_library_does_and_compares_the_same_pairs(smoke_run, pythia):
    tables = rl.load_run(smoke_run[0]).tables
    measured = tables["confidence"]
    pd.testing.assert_frame_equal(measured, rl.confidence(pythia, tables["pairs"]), atol=0.01, check_like=True)

    by_copies = measured.pivot_table("probability", "pair", ["condition", "copies_in_context"])
    gaps = tables["confidence_differences"].query("measure == 'probability' and condition == 'icl' and step == 1")
    for alignment, icl_copies in {"cycle": 2, "copies_in_context": 1}.items():
        by_hand = (by_copies["natural", 1] - by_copies["icl", icl_copies]).mean()
        assert gaps.set_index("alignment")["mean"][alignment] == pytest.approx(by_hand)
    growth = tables["confidence_growth"].query("measure == 'probability' and condition == 'icl'").set_index("alignment")
    for alignment, last in {"cycle": 10, "copies_in_context": 9}.items():
        lasting = by_copies.dropna(subset=[("natural", 9)])
        assert growth["mean"][alignment] == pytest.approx((lasting["icl", last] - lasting["icl", 1]).mean())


def test_an_edit_to_the_notebook_shows_medians_says_so_and_is_not_judged(smoke_run, tmp_path, pythia):
    out = shutil.copytree(smoke_run[0], tmp_path / "run")
    copies = edited_copy(tmp_path, "02_confidence", 'statistic = "mean"', 'statistic = "median"')
    run_here(out, "--toy-explanations", "--notebooks", copies, "--only", "02_confidence")

    stored = rl.load_run(out)
    tokens = rl.cycle_tokens(pythia, stored.tables["pairs"]).query("condition == 'natural' and cycle == 0")
    by_hand = tokens.groupby("pair").probability.median().median()
    figure = next(figure for title, figure in stored.figures.items() if title.startswith("The paper’s Figure 1: c"))
    firsts = [trace.y[0] for trace in figure.data if trace.name == "Natural" and trace.fill != "toself"]
    assert any(first == pytest.approx(by_hand, abs=0.01) for first in firsts)
    labels = figure.layout.to_plotly_json() | {"template": None}
    assert "Median" in str(labels)
    assert "mean" not in str(labels).lower()
    assert "edited" in (out / "report" / "02_confidence.html").read_text()
    assert "edited" not in (smoke_run[0] / "report" / "02_confidence.html").read_text()
    assert stored.judged("confidence") is None
    assert not stored.tables["scorecard_evidence"].quantity.eq("early gap").any()
    assert rl.load_run(smoke_run[0]).tables["scorecard_evidence"].quantity.eq("early gap").any()
