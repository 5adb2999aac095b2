"""pythia-70m against reference values that were computed with plain transformers."""

import pandas as pd
import pytest

import replication_lib as rl


@pytest.fixture(scope="module")
def pythia_70m(golden):
    return rl.load_model("EleutherAI/pythia-70m", device="cpu")


@pytest.fixture(scope="module")
def measured(golden, pythia_70m):
    return rl.confidence(pythia_70m, rl.build_pairs(pd.DataFrame(golden)), cycles=4)


def test_tokens_outcomes_onsets_and_periods_match(golden, pythia_70m):
    loops = rl.generate(pythia_70m, [row["prompt"] for row in golden])
    for expected, loop in zip(golden, loops.to_dict("records"), strict=True):
        assert loop["prompt_ids"] == expected["prompt_ids"]
        if loop["generated_ids"] != expected["generated_ids"]:
            steps = zip([*loop["generated_ids"], None], [*expected["generated_ids"], None], strict=False)
            first = next(step for step, (ours, theirs) in enumerate(steps) if ours != theirs)
            assert first in expected["near_ties"]
            continue
        for field in ("outcome", "onset", "period"):
            assert loop[field] == expected.get(field)


def test_probability_and_entropy_match_for_every_generated_copy(golden, measured):
    cycles = [row for row in golden if row["outcome"] == "cycle"]
    for number, expected in enumerate(cycles):
        copies = min(4, (len(expected["generated_ids"]) - expected["onset"]) // expected["period"])
        for condition in ("natural", "icl"):
            ours = measured[(measured.pair == number) & (measured.condition == condition)]
            assert list(ours.probability) == pytest.approx(expected[condition]["probability"][:copies], abs=0.005)
            assert list(ours.entropy) == pytest.approx(expected[condition]["entropy"][:copies], abs=0.02)


def test_the_alignment_reverses_the_sign(golden, measured):
    by_pair = rl.paired_differences(
        rl.aligned(measured), "probability", "condition", "natural", ["alignment", "step", "pair"]
    )
    gaps = by_pair.groupby(["alignment", "step", "condition"]).probability.mean()
    natural, icl = (
        pd.DataFrame(row[condition]["probability"] for row in golden if condition in row).mean()
        for condition in ("natural", "icl")
    )
    assert natural[0] - icl[0] < 0 < natural[1] - icl[0]
    assert gaps["cycle", 0, "icl"] == pytest.approx(natural[0] - icl[0], abs=0.001)
    assert gaps["copies_in_context", 1, "icl"] == pytest.approx(natural[1] - icl[0], abs=0.001)


def test_prior_overlap_splits_the_first_copy(measured):
    first = measured.query("condition == 'natural' and cycle == 0")
    assert list(first.groupby(first.prior_overlap > 0.5).probability.mean()) == pytest.approx([0.34, 0.66], abs=0.006)
