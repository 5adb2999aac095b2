import numpy as np
import pandas as pd
import pytest
import torch
from helpers import PROMPTS
from oracles import next_logits, nucleus_probabilities
from scipy import stats
from transformers import TopPLogitsWarper

import replication_lib as rl
from replication_lib.decoding.sampling import nucleus


def assert_fits(tokens, expected, bins=40):
    """A chi-square test over bins of about equal mass, after a check that nothing falls outside the nucleus."""
    assert (expected[tokens] > 0).all()
    order = np.argsort(-expected, kind="stable")[: np.count_nonzero(expected)]
    groups = np.zeros(len(expected), int)
    groups[order] = np.unique(((expected[order].cumsum() - expected[order]) * bins).astype(int), return_inverse=True)[1]
    counts = np.bincount(groups[tokens], minlength=groups.max() + 1)
    assert stats.chisquare(counts, np.bincount(groups, expected) * len(tokens)).pvalue > 0.001


def draws(logits, top_p, count=2000):
    return np.array(nucleus(top_p)(logits.expand(count, -1), [], [divmod(number, 50) for number in range(count)]))


@pytest.mark.parametrize("top_p", [0.5, 0.9, 1])
def test_first_tokens_fit_the_plain_models_nucleus(centred, top_p):
    loops = rl.sample(centred, ["The"] * 400, top_p=top_p, max_new_tokens=1)
    tokens = [ids[0] if ids else min(centred.end_ids) for ids in loops.generated_ids]
    assert_fits(tokens, nucleus_probabilities(next_logits(centred.name, loops.prompt_ids[0]), top_p), bins=20)


def test_a_key_fixes_its_draw_for_good():
    """Stored samples are resumed beside new ones."""
    assert list(draws(torch.arange(1000.0).sin(), 0.6, 8)) == [661, 762, 548, 636, 27, 938, 793, 561]


@pytest.mark.parametrize(("spread", "top_p"), [(0, 0.9), (0.1, 0.9), (0.1, 0.05), (3, 0.6), (3, 1)])
def test_draws_fit_the_nucleus_however_flat_it_is(spread, top_p):
    logits = spread * torch.randn(3001, generator=torch.Generator().manual_seed(0))
    assert_fits(draws(logits, top_p), nucleus_probabilities(logits, top_p))


@pytest.mark.parametrize(("top_p", "size"), [(0, 1), (0.39, 1), (0.41, 2), (0.71, 3), (0.89, 3), (0.995, 5), (1, 5)])
def test_the_nucleus_is_the_smallest_set_that_reaches_p_as_in_transformers(top_p, size):
    logits = torch.tensor([0.09, 0.4, 0.01, 0.2, 0.3]).log()
    kept = TopPLogitsWarper(top_p)(None, logits[None])[0].isfinite().nonzero()[:, 0]
    assert set(draws(logits, top_p, 1000)) == set([1, 4, 3, 0, 2][:size]) == set(kept.tolist())


def test_p_of_zero_is_the_argmax_under_any_seed(pythia):
    loops = rl.sample(pythia, PROMPTS, top_p=0, seed=7, max_new_tokens=8)
    tiny = rl.sample(pythia, PROMPTS, top_p=1e-9, seed=8, max_new_tokens=8)
    pd.testing.assert_frame_equal(loops, tiny)
    assert loops.generated_ids[0][0] == next_logits(pythia.name, loops.prompt_ids[0]).argmax()


def test_a_sample_depends_on_its_seed_prompt_and_replicate_alone(centred):
    def sampled(prompts, seed=3):
        return list(rl.sample(centred, prompts, top_p=0.8, seed=seed, max_new_tokens=8).generated_ids)

    first, other, again = sampled([PROMPTS[0], PROMPTS[1], PROMPTS[0]])
    assert sampled([PROMPTS[1], PROMPTS[0], PROMPTS[2], PROMPTS[0]])[1::2] == [first, again]
    assert sampled([PROMPTS[1]]) == [other]
    assert len({tuple(ids) for ids in (first, again, *sampled([PROMPTS[0]], seed=4))}) == 3


def test_sampling_works_under_ablation_and_says_so(pythia):
    plain = rl.sample(pythia, PROMPTS, max_new_tokens=4)
    with rl.ablate(pythia, ["L0H1"], PROMPTS[:2]):
        ablated = rl.sample(pythia, PROMPTS, max_new_tokens=4)
    assert list(ablated.generated_ids) != list(plain.generated_ids)
    assert (ablated.attrs, plain.attrs) == ({"ablated": ["L0H1"]}, {})


@pytest.mark.parametrize("remedy", ["top_p", "temperature"])
def test_a_sweep_gives_what_sampling_at_each_strength_gives(centred, remedy):
    prompts = [PROMPTS[3], PROMPTS[7], PROMPTS[3]]
    swept = rl.sweep(centred, prompts, remedy, [0, 0.6, 1], seed=5, max_new_tokens=12)
    assert 3 < swept.text.nunique() < len(swept)  # some leave the greedy text, and some never do
    for strength, rows in swept.groupby("strength"):
        setting = {"top_p": 1, "remedy": f"{remedy}={strength}"} if strength else {"top_p": 0}
        expected = rl.sample(centred, prompts, **setting, seed=5, max_new_tokens=12)
        pd.testing.assert_frame_equal(rows.set_index("row").rename_axis(None)[expected.columns], expected)


@pytest.mark.parametrize(
    ("remedy", "strengths", "message"),
    [
        ("temprature", [0, 1], 'mean "temperature"'),
        ("top_p", [1.5], "from 0 to 1"),
        ("top_p", [None], "from 0 to 1"),
        ("top_p", 0.5, "must be a list"),
        ("guard", [1], "left out"),
    ],
)
def test_a_bad_sweep_is_refused(pythia, remedy, strengths, message):
    with pytest.raises(rl.InputError, match=message):
        rl.sweep(pythia, PROMPTS, remedy, strengths)


@pytest.mark.parametrize("top_p", [-0.1, 1.01, 90, float("nan"), "0.9", None, True])
def test_a_bad_p_is_refused(pythia, top_p):
    with pytest.raises(rl.InputError, match="top_p must be a number from 0"):
        rl.sample(pythia, PROMPTS, top_p=top_p)
