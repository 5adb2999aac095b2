import numpy as np
import pandas as pd
import pytest
from helpers import loops_table

import replication_lib as rl

LOOPS = loops_table(
    ([10, 1, 2], [11, *[1, 2, 3] * 3, 1]),
    ([20, 21], [5, 5, 5]),
    ([30], [31, 32, 33]),
    ([40], [2, 3, 1] * 8),
)


def test_only_cycles_make_pairs():
    pairs = rl.build_pairs(LOOPS)
    assert list(pairs.prompt) == ["prompt 0", "prompt 3"]
    assert list(pairs.copies) == [3, 8]
    assert list(pairs.sustained) == [False, True]
    assert list(pairs.prior_overlap) == [0.5, 0]
    assert pairs.unit.nunique() == 1


def test_each_condition_has_its_own_text_before_the_unit():
    pairs = rl.build_pairs(LOOPS, filler={"prompt 0": [10, 1, 2, 99, 99], "other": [70, 71, 72, 73, 74]})
    texts = rl.contexts(pairs.head(1), 1, ["natural", "icl", "icl_prefixed"])
    assert list(texts.context_ids) == [[10, 1, 2, 11, 1, 2, 3], [1, 2, 3], [70, 71, 72, 73, 1, 2, 3]]


@pytest.mark.parametrize("seed", range(5))
def test_by_default_the_control_is_made_of_other_prompts(seed):
    control = rl.build_pairs(LOOPS, seed=seed).icl_prefixed_prefix_ids[0]
    assert sorted(control) == [20, 21, 30, 40]


@pytest.mark.parametrize("prompts", [1, 3])
def test_too_little_other_text_gives_no_control_rather_than_a_repeating_one(prompts):
    assert rl.build_pairs(LOOPS[:prompts]).icl_prefixed_prefix_ids[0] is None


def test_a_table_reloaded_from_parquet_gives_the_same_pairs(tmp_path):
    LOOPS.to_parquet(tmp_path / "loops.parquet")
    reloaded = pd.read_parquet(tmp_path / "loops.parquet")
    assert isinstance(reloaded.prompt_ids[0], np.ndarray)
    pd.testing.assert_frame_equal(rl.build_pairs(reloaded), rl.build_pairs(LOOPS))


BY_CYCLE = pd.DataFrame(
    [
        (pair, condition, cycle, cycle + (condition == "icl"))
        for pair, cycles in {"long": 1, "short": 2}.items()
        for condition in ("natural", "icl")
        for cycle in range(cycles)
    ],
    columns=["pair", "condition", "cycle", "copies_in_context"],
)


def test_a_step_keeps_only_the_pairs_that_have_natural_there():
    assert rl.aligned(BY_CYCLE).groupby(["alignment", "step", "condition"]).pair.agg(list).to_dict() == {
        ("cycle", 0, "natural"): ["long", "short"],
        ("cycle", 0, "icl"): ["long", "short"],
        ("cycle", 1, "natural"): ["short"],
        ("cycle", 1, "icl"): ["short"],
        ("copies_in_context", 0, "natural"): ["long", "short"],
        ("copies_in_context", 1, "natural"): ["short"],
        ("copies_in_context", 1, "icl"): ["short"],
    }
    assert list(rl.aligned(BY_CYCLE[:0])) == [*BY_CYCLE, "alignment", "step"]


def test_the_fixed_cohort_reaches_the_last_cycle():
    assert [set(rl.fixed_cohort(BY_CYCLE, cycles).pair) for cycles in (1, 2, 3)] == [
        {"long", "short"},
        {"short"},
        set(),
    ]
