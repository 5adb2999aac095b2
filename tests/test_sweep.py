import numpy as np
import pandas as pd
import pytest
import torch
from helpers import PROMPTS, loops_table, snapshot
from oracles import next_logits, nucleus_probabilities
from scipy import stats

import replication_lib as rl
from replication_lib.decoding import following
from replication_lib.decoding.sampling import nucleus_chances
from replication_lib.loops.pairs import context
from replication_lib.runs.settings import resolve_settings
from replication_lib.studies.top_p import exact, measures
from replication_lib.studies.top_p import findings as report
from replication_lib.studies.top_p.sweep import sweep


def numbered(pairs):
    return pairs.assign(pair=range(len(pairs)))


def test_the_shared_pass_gives_what_sampling_each_context_gives(centred, monkeypatch):
    monkeypatch.setattr(following, "LOGIT_ROWS", 7)  # so that rows cross from one chunk of logits to the next
    pairs = numbered(rl.build_pairs(rl.generate(centred, PROMPTS, max_new_tokens=50)).head(2))
    samples = measures.judged(sweep(centred, pairs, [0, 0.6, 1], [0, 2], 30, seed=5), pairs)
    assert len(samples) == 24
    assert {0, 30} < set(samples.survived)  # some leave at once, some later, and some never
    for top_p, rows in samples.groupby("top_p"):
        contexts = [context(pairs.iloc[row.pair], row.condition, row.cycle) for row in rows.itertuples()]
        expected = rl.sample(centred, contexts, top_p=top_p, seed=5, max_new_tokens=30)
        assert list(rows.generated_ids) == list(expected.generated_ids)
        assert list(rows.ended) == list(expected.outcome == "ended")


def test_a_cycle_is_swept_only_if_it_was_generated_and_fits(save_tiny_model):
    model = rl.load_model(save_tiny_model("gpt2", n_positions=32))
    pairs = numbered(rl.build_pairs(loops_table(([9], [1, 2] * 2), ([9], [1, 2, 3, 4] * 9))))
    samples = sweep(model, pairs, [0.5], [0, 1, 2, 3], 20, seed=0)
    assert samples.groupby("pair").cycle.max().tolist() == [1, 2]


def test_shards_and_a_resume_change_no_sample(tmp_path, centred):
    settings = {"profile": "smoke", "model": centred.name, "prompts": 12, "max_new_tokens": 40}
    whole = rl.open_run(settings | {"out": tmp_path / "whole", "shard_size": 128})
    pairs = whole.pairs(whole.loops())
    expected = whole.top_p.samples(pairs)
    split = rl.open_run(settings | {"out": tmp_path / "split", "shard_size": 1})
    split.model = whole.model
    pd.testing.assert_frame_equal(split.top_p.samples(pairs), expected)
    first, *others = (tmp_path / "split" / "shards" / "top_p").iterdir()
    first.unlink()
    kept = snapshot(tmp_path / "split" / "shards")
    pd.testing.assert_frame_equal(split.top_p.samples(pairs), expected)
    assert others
    assert kept.items() < snapshot(tmp_path / "split" / "shards").items()
    reseeded = rl.open_run(settings | {"out": tmp_path / "whole", "shard_size": 128, "seed": 1})
    reseeded.model = whole.model
    assert list(reseeded.top_p.samples(pairs).generated_ids) != list(expected.generated_ids)


UNIT = [1, 2, 3, 4]
PAIRS = rl.build_pairs(loops_table(([9], UNIT * 8)))


@pytest.mark.parametrize(
    ("ids", "ended", "expected"),
    [
        (UNIT * 6, False, (True, True, 1, 24, True)),
        (UNIT * 6, True, (True, False, 1, 24, False)),
        ([1, 7] + [3, 4, 1, 2] * 2 + [8], False, (True, False, 1, 1, False)),
        ([2, 3, 7, 8] * 6, False, (True, True, 0.5, 0, False)),
        ([5] * 24, False, (False, True, 0, 0, False)),
        ([], True, (False, False, 0, 0, False)),
    ],
)
def test_each_measure_of_a_sample(ids, ended, expected):
    row = measures.judged(pd.DataFrame({"pair": [0], "generated_ids": [ids], "ended": [ended]}), PAIRS).iloc[0]
    assert (row.repeats, row.still_looping, row.rouge_l, row.survived, row.never_left) == expected
    assert np.isnan(row.rouge_l_if_repeats) == (not row.repeats)


def test_a_gap_that_is_only_the_numbering_vanishes_at_equal_copies():
    rows = [
        (pair, condition, cycle, cycle + extra, 0.9, UNIT * 6 if cycle + extra >= 2 else [7], False)
        for pair in range(12)
        for condition, extra in [("natural", 0), ("icl", 1)]
        for cycle in range(3)
    ]
    columns = ["pair", "condition", "cycle", "copies_in_context", "top_p", "generated_ids", "ended"]
    samples = measures.judged(pd.DataFrame(rows, columns=columns), pd.concat([PAIRS] * 12))
    overall = measures.overall_differences(samples).query("measure == 'rouge_l'")
    assert list(overall["mean"]) == pytest.approx([-1 / 3, 0])
    gaps = measures.differences(samples).query("measure == 'still_looping'")
    assert list(zip(gaps.step, gaps["mean"], strict=True)) == [(0, 0), (1, -1), (2, 0), (1, 0), (2, 0)]
    surfaces = measures.surfaces(samples, 24).query("measure == 'survived' and alignment == 'copies_in_context'")
    assert list(surfaces["mean"]) == [0, 24, 0, 24]
    assert (surfaces.low < surfaces.high).all()


def test_a_models_markup_stays_text_in_the_table_of_samples(pythia):
    unit = pythia.vocabulary.encode(" <img src=x>")
    pairs = rl.build_pairs(loops_table((pythia.vocabulary.encode("<script>"), unit * 3)))
    row = {"pair": 0, "condition": "natural", "cycle": 0, "top_p": 0.5, "generated_ids": unit * 3, "ended": False}
    html = report.samples_table(measures.judged(pd.DataFrame([row]), pairs), pairs, pythia.vocabulary).html
    assert html.count(" &lt;img src=x&gt;</span>") == 3
    assert "<img" not in html
    assert "<script" not in html


@pytest.mark.parametrize("typed", ["0,0.3", "0.3 0 0.3", "[0.0; .3]", (0, 0.1 * 3), np.array([0.3, 0])])
def test_a_grid_means_the_same_however_it_is_typed(typed):
    assert resolve_settings({"top_p_values": typed}).top_p_values == [0, 0.3]


@pytest.mark.parametrize("spread", [0, 0.3, 3, 30])
def test_a_tokens_chance_is_its_share_of_the_sorted_nucleus(spread):
    logits, top_ps = spread * torch.randn(6, 3000, generator=torch.Generator().manual_seed(0)), [0, 0.3001, 0.9001, 1]
    tokens = logits.argsort(descending=True, stable=True)[range(6), [0, 1, 5, 100, 1500, 2999]]
    expected = [
        [nucleus_probabilities(row, p)[token] for p in top_ps] for row, token in zip(logits, tokens, strict=True)
    ]
    assert nucleus_chances(logits, tokens, top_ps).numpy() == pytest.approx(np.array(expected), rel=1e-3, abs=1e-12)


def test_samples_survive_as_often_as_the_exact_chance_says(centred):
    pairs = numbered(rl.build_pairs(rl.generate(centred, PROMPTS, max_new_tokens=50)).head(1))
    chances, uncertain = exact.exact_survival(centred, pairs, [0.6, 0.9], [1, 3], 5), 0
    assert len(chances) == 2 * 2 * 2 * 3
    for (pair, condition, cycle, top_p), cell in chances.groupby(["pair", "condition", "cycle", "top_p"]):
        ids, unit, product = context(pairs.iloc[pair], condition, cycle), list(pairs.unit_ids[pair]) * 5, [1]
        for step in range(5):
            product.append(
                product[-1] * nucleus_probabilities(next_logits(centred.name, ids + unit[:step]), top_p)[unit[step]]
            )
        assert list(cell.chance) == pytest.approx([product[tokens] for tokens in cell.tokens], abs=2e-3)
        if cycle == 3:
            samples = rl.sample(centred, [ids] * 200, top_p=top_p, max_new_tokens=5).generated_ids
            for row in cell.itertuples():
                kept = sum(sample[: row.tokens] == unit[: row.tokens] for sample in samples)
                assert stats.binomtest(kept, 200, min(1, row.chance)).pvalue > 0.001
                uncertain += 0.1 < row.chance < 0.9
    assert uncertain >= 4


def test_the_exact_curve_stands_beside_the_share_of_the_same_pairs_samples():
    cell = {"condition": "natural", "cycle": 2, "top_p": 0.9}
    chances = pd.DataFrame({"pair": [0, 0, 1, 1], "tokens": [1, 5] * 2, "chance": [1, 0.5, 0.5, 0.1], **cell})
    curves = exact.survival_curves(chances, pd.DataFrame({"pair": [1, 0], "survived": [4, 5], **cell}))
    assert curves[["exact", "mean"]].to_numpy().tolist() == [[0.75, 1], [0.3, 0.5]]
    assert (
        "another 5 tokens is 30.0%. An estimate from the 2 samples is far rougher: 9% to 91%"
        in report.exact_findings(curves).text
    )
