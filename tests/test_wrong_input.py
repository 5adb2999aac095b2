"""Whatever is passed in the wrong place either does what was plainly meant, or is named."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import PROMPTS, loops_table

import replication_lib as rl

LOOPS = loops_table(([5, 6], [7, 8] * 3), ([9, 10], [11, 12, 13] * 2))
PAIRS = rl.build_pairs(LOOPS)
HALF_AN_EMOJI = "Cut short \ud83d"


def through_csv(table):
    return pd.read_csv(io.StringIO(table.to_csv()))


def ablating(*arguments):
    with rl.ablate(*arguments):
        pass


@pytest.mark.parametrize("given", ["gpt2", None, torch.nn.Linear(1, 1), PAIRS])
@pytest.mark.parametrize(
    "call",
    [
        lambda model: rl.generate(model, ["a"]),
        lambda model: rl.sample(model, ["a"]),
        lambda model: rl.confidence(model, PAIRS),
        lambda model: rl.contrast(model, None, PAIRS),
        lambda model: rl.head_writes(model, [1]),
        lambda model: rl.train_lens(model, PROMPTS),
        lambda model: rl.load_lens("lens", model),
        lambda model: ablating(model, ["L0H0"], PROMPTS),
    ],
)
def test_anything_but_a_loaded_model_is_named(call, given):
    with pytest.raises(rl.InputError, match="load_model"):
        call(given)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: rl.generate(model, pd.DataFrame({"id": [1], "text": ["a"]})), r"table\['text'\]"),
        (lambda model: rl.generate(model, {"text": ["a"]}), "not a dict"),
        (lambda model: rl.generate(model, {"role": "user", "content": "Hi"}), "not a dict"),
        (lambda model: rl.generate(model, model.vocabulary.tokenizer(["a"])), "tokenizer's output"),
        (lambda model: rl.generate(model, None), "must be a list"),
        (lambda model: rl.generate(model, torch.tensor(5)), "must be a list"),
        (lambda model: rl.generate(model, ["fine", HALF_AN_EMOJI]), "Prompt 2 holds half a character"),
        (lambda model: rl.generate(model, [torch.ones(2, 3, dtype=int)]), "Prompt 1 is neither"),
        (lambda model: rl.head_writes(model, torch.ones(2, 3, dtype=int)), "is neither"),
        (lambda model: rl.diagnose(model, "a", HALF_AN_EMOJI), "half a character"),
        (lambda model: rl.diagnose(None, "a"), "hub name or its folder"),
        (lambda model: rl.load_model(model), "hub name or its folder"),
        (lambda model: rl.load_lens(model, "lens"), "path and then the model"),
        (lambda model: rl.contrast(model, "lens.safetensors", PAIRS), "load_lens"),
        (lambda model: rl.confidence(model, LOOPS), r"build_pairs\(loops\)"),
        (lambda model: rl.confidence(model, PAIRS.iloc[0]), "not Series"),
        (lambda model: rl.confidence(model, through_csv(PAIRS)), "Parquet"),
        (lambda model: rl.confidence(model, PAIRS.assign(unit_ids=[[99_999, 1]] * 2)), "this model's tokenizer"),
        (lambda model: rl.build_pairs(PAIRS), "not a table of loops"),
        (lambda model: rl.build_pairs(PROMPTS), "not list"),
        (lambda model: rl.build_pairs(through_csv(LOOPS)), "Parquet"),
        (lambda model: ablating(model, 3, PROMPTS), "heads must be a list"),
        (lambda model: ablating(model, ["L0H0"], LOOPS), "is a table"),
        (lambda model: ablating(model, ["L0H0"], [HALF_AN_EMOJI]), "half a character"),
        (lambda model: rl.train_lens(model, LOOPS), "is a table"),
        (lambda model: rl.train_lens(model, [HALF_AN_EMOJI]), "half a character"),
        (lambda model: rl.train_lens(model, PROMPTS, exclude=[[5, 6]]), "Item 1 of exclude"),
        (lambda model: rl.train_lens(model, PROMPTS, seed="one"), "seed must be"),
        (lambda model: rl.find_cycle(torch.ones(2, 6)), "a batch of 2"),
        (lambda model: rl.find_cycle(LOOPS.generated_ids), "a batch of 2"),
        (lambda model: rl.find_cycle(LOOPS), "not DataFrame"),
        (lambda model: rl.find_cycle(None), "not NoneType"),
        (lambda model: rl.rouge_l(torch.ones(2, 3, dtype=int), [1]), "lists of token ids"),
    ],
)
def test_wrong_input_is_named(pythia, call, message):
    with pytest.raises(rl.InputError, match=message):
        call(pythia)


def test_a_table_of_one_column_stands_for_that_column(pythia):
    expected = rl.generate(pythia, PROMPTS[:2], max_new_tokens=3)
    pd.testing.assert_frame_equal(rl.generate(pythia, pd.DataFrame({"text": PROMPTS[:2]}), max_new_tokens=3), expected)


@pytest.mark.parametrize("batch", [torch.tensor, np.array, list, lambda rows: pd.Series(list(np.array(rows)))])
def test_a_batch_of_one_row_stands_for_that_row(batch):
    assert rl.find_cycle(batch([[9, 1, 2, 1, 2]])) == (1, 2)


def test_ids_as_a_tokenizer_returns_them_stand_for_their_row(pythia):
    ids = pythia.vocabulary.tokenizer(PROMPTS[0], return_tensors="pt").input_ids
    assert torch.equal(rl.head_writes(pythia, ids), rl.head_writes(pythia, PROMPTS[0]))
    assert rl.rouge_l(ids, ids[0]) == 1


def test_excluding_a_table_of_loops_excludes_its_prompts(pythia, documents):
    loops = pd.DataFrame({"prompt": [text[:50] for text in documents[:15]], "outcome": "cycle"})
    with pytest.raises(rl.InputError, match=r"\b5\b"):  # too few are left
        rl.train_lens(pythia, documents[:20], exclude=loops)
