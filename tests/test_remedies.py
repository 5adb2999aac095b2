"""Each remedy's chooser, against transformers or its published definition."""

import numpy as np
import pytest
import torch
from helpers import PROMPTS, watch_passes
from oracles import plain, published_penalty
from test_sampling import assert_fits
from transformers import NoRepeatNGramLogitsProcessor

import replication_lib as rl
from replication_lib.decoding import remedy_choosers
from replication_lib.decoding.remedies import contestants, transformers_arguments
from replication_lib.decoding.remedy_choosers import chooser

LIMIT = 12
TEXTS = [PROMPTS[0], PROMPTS[3], PROMPTS[7]]
# Mild, so that loops last long enough to be drafted.
MILD = {
    "top_p": 0.9,
    "temperature": 0.8,
    "top_k": 3,
    "min_p": 0.02,
    "repetition_penalty": 1.02,
    "frequency_penalty": 0.6,
    "presence_penalty": 2.0,
    "no_repeat_ngram": 20,
    "dry": 0.0001,
}
SETTINGS = contestants(MILD)


def made_up_questions(vocabulary, count=60):
    """Histories of every length over few tokens, some of them long loops, with logits that favour those tokens."""
    rng = np.random.default_rng(0)
    histories = [
        np.r_[rng.integers(6, size=1 + row % 20), np.resize(rng.integers(6, size=1 + row % 7), row % 4 * row)].astype(
            int
        )
        for row in range(count)
    ]
    logits = torch.from_numpy(rng.normal(size=(count, vocabulary)) * 2 + 8 * (np.arange(vocabulary) < 6)).float()
    return logits, histories, [(row, int(rng.integers(len(ids) + 1))) for row, ids in enumerate(histories)]


def adjusted(monkeypatch, setting, model, *question):
    """Return the logits that a remedy hands on to be drawn from."""
    monkeypatch.setattr(remedy_choosers, "nucleus", lambda top_p: lambda logits, *_: logits)
    return chooser(*setting, model)(*question)


def written(model, prompts, remedy):
    return list(rl.generate(model, prompts, max_new_tokens=LIMIT, remedy=remedy).generated_ids)


@pytest.mark.parametrize("remedy", MILD)
def test_drafts_batch_and_order_change_nothing(centred, monkeypatch, remedy):
    passes, setting = watch_passes(monkeypatch), f"{remedy}={MILD[remedy]}"
    together = written(centred, TEXTS, setting)
    assert any(start and len(ids) > 1 for _, *fed in passes for start, ids in zip(*fed, strict=True))  # a draft
    monkeypatch.setattr(centred.batches, "rows", 2)
    monkeypatch.setattr("replication_lib.decoding.decoder._propose", lambda *_, **__: [])
    assert written(centred, TEXTS[::-1], setting)[::-1] == together


@pytest.mark.parametrize(("remedy", "strength"), [("repetition_penalty", 1.3), ("no_repeat_ngram", 3.0)])
def test_a_penalty_equals_transformers_generate_with_the_arguments_that_we_print(centred, remedy, strength):
    prompts = centred.vocabulary.prompt_ids(TEXTS[1:], LIMIT)
    ours = written(centred, prompts, f"{remedy}={strength}")
    assert ours != written(centred, prompts, None)
    for prompt, generated in zip(prompts, ours, strict=True):
        arguments = transformers_arguments(remedy, strength)
        output = plain(centred.name).generate(torch.tensor([prompt]), max_new_tokens=LIMIT, **arguments)
        assert generated == [token for token in output[0, len(prompt) :].tolist() if token not in centred.end_ids]


@pytest.mark.parametrize(
    ("remedy", "strength"), [("top_p", 0.8), ("temperature", 1.3), ("top_k", 200.0), ("min_p", 0.01)]
)
def test_a_sampler_draws_from_what_transformers_generate_would(centred, remedy, strength):
    options = {"max_new_tokens": 1, "return_dict_in_generate": True, "output_scores": True}
    output = plain(centred.name).generate(torch.tensor([[464]]), **options, **transformers_arguments(remedy, strength))
    loops = rl.generate(centred, [[464]] * 400, max_new_tokens=1, remedy=f"{remedy}={strength}")
    tokens = [ids[0] if ids else min(centred.end_ids) for ids in loops.generated_ids]
    assert_fits(tokens, output.scores[0][0].double().softmax(-1).numpy(), bins=20)


@pytest.mark.parametrize("remedy", ["frequency_penalty", "presence_penalty", "dry", "dry_breakers", "dry_c"])
def test_a_batch_is_penalised_as_the_published_definition_says_of_each_row(pythia, monkeypatch, remedy):
    logits, histories, keys = made_up_questions(9, count=30)
    breakers = pythia.vocabulary.encode('"') if remedy in ("dry_breakers", "dry_c") else []
    assert set(breakers) <= {*range(6)}
    amounts = [
        [published_penalty(remedy, 0.3, history.tolist(), generated, token, breakers) for token in range(9)]
        for history, (_, generated) in zip(histories, keys, strict=True)
    ]
    ours = adjusted(monkeypatch, (remedy, 0.3), pythia, logits, histories, keys)
    torch.testing.assert_close(ours, logits - torch.tensor(amounts))


def test_a_penalty_for_used_tokens_counts_what_the_model_wrote_and_not_the_prompt(centred):
    (plain_ids,), (penalised,) = (written(centred, PROMPTS[1:2], remedy) for remedy in (None, "presence_penalty=99"))
    assert len(set(plain_ids)) == 3
    assert penalised[:3] == plain_ids[:3]
    assert len(set(penalised)) == LIMIT


def test_dry_bans_a_very_long_repeat_without_overflow():
    assert chooser("dry", 0.8, None)(torch.tensor([[0.0, 9.0, 5.0]]), [np.array([1, 2] * 1000)], [(0, 0)]) == [2]


@pytest.mark.parametrize("size", [1, 2, 3, 60, 1000])
def test_a_batchs_ngrams_are_banned_as_transformers_bans_each_rows(monkeypatch, size):
    (logits, histories, keys), ban = made_up_questions(9), NoRepeatNGramLogitsProcessor(size)
    rows = [ban(torch.from_numpy(ids)[None], row[None]) for row, ids in zip(logits, histories, strict=True)]
    assert torch.equal(adjusted(monkeypatch, ("no_repeat_ngram", size), None, logits, histories, keys), torch.cat(rows))


def test_a_ban_on_every_token_is_an_error():
    with pytest.raises(rl.InputError, match="banned every token"):
        chooser("no_repeat_ngram", 1, None)(torch.tensor([[0.0, 1.0]]), [np.array([1, 0])], [(0, 1)])
