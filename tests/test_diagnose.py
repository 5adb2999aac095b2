from dataclasses import replace

import pytest
import torch
from helpers import PYTHIA, numbers
from oracles import copy_confidence, decode_one_by_one, plain
from part_oracles import ablated
from planted import INDUCTION_HEAD, PREVIOUS_TOKEN_HEAD, save_induction_model

import replication_lib as rl
from replication_lib.decoding.remedy_choosers import chooser
from replication_lib.decoding.sampling import row_keys

PROMPT = "The committee met on Tuesday to discuss the"
TEXTS = ["The river rose in the night, and by morning the lower fields were under water."]


@pytest.fixture(scope="module")
def found(pythia):
    return rl.diagnose(pythia, PROMPT, max_new_tokens=100, texts=TEXTS)


@torch.no_grad()
def chances(context, written):
    """The plain model's distribution before each written token."""
    return plain(PYTHIA)(torch.tensor([context + written[:-1]])).logits[0, len(context) - 1 :].softmax(-1)


def test_the_loop_the_tokens_and_the_confidence_are_the_plain_models(pythia, found):
    row = rl.generate(pythia, [PROMPT], max_new_tokens=100).iloc[0]
    assert (found.loop.onset, found.loop.period) == (row.onset, row.period)
    assert found.prompt + found.continuation == pythia.vocabulary.decode(row.prompt_ids + row.generated_ids)
    first, second = chances(row.prompt_ids, row.generated_ids).topk(2).values.T
    assert list(found.tokens.probability) == pytest.approx(first.tolist(), abs=5e-3)
    assert list(found.tokens.rival_probability) == pytest.approx(second.tolist(), abs=5e-3)
    margins = (first - second).tolist()
    assert margins[found.easiest_exit.name] == pytest.approx(min(margins[row.onset + row.period :]), abs=5e-3)
    unit = row.generated_ids[row.onset : row.onset + row.period]
    confidence = found.confidence.set_index(["condition", "copies_in_context"]).probability
    lead = row.prompt_ids + row.generated_ids[: row.onset]
    assert confidence["natural", 2] == pytest.approx(copy_confidence(PYTHIA, lead + unit * 2, unit)[0], abs=5e-3)
    assert confidence["icl", 2] == pytest.approx(copy_confidence(PYTHIA, unit * 2, unit)[0], abs=5e-3)


def test_it_says_where_the_loop_began_and_what_the_plain_model_does_without_the_neurons(pythia, found):
    onset, period, trial = found.loop.onset, found.loop.period, found.neurons
    assert f"It began at token {onset + period + 1}," in repr(found)
    before = pythia.vocabulary.encode(PROMPT) + list(found.tokens.token_id[: onset + 2 * period])
    assert trial.before == pytest.approx(copy_confidence(PYTHIA, before, before[-period:])[0], abs=5e-3)
    with ablated(PYTHIA, trial.names, [pythia.vocabulary.encode(text) for text in TEXTS]):
        assert trial.after == pytest.approx(copy_confidence(PYTHIA, before, before[-period:])[0], abs=5e-3)
    assert trial.after < trial.after_random - 0.02
    assert trial.names[0] in repr(found)


def test_the_remedy_shown_is_the_mildest_that_broke_it_and_decodes_the_slow_way(pythia, found):
    best, prompt = found.remedies.iloc[0], pythia.vocabulary.encode(PROMPT)
    assert best.broken
    assert best.overruled == found.remedies.overruled[found.remedies.broken].min()
    written = list(found.tokens.token_id[: found.loop.onset + 2 * found.loop.period])
    inside, choose = prompt + written, chooser(best.remedy, best.strength, pythia)

    def after_the_copies(logits, histories, keys):
        return choose(logits, histories, [(key, step + len(written)) for key, step in keys])

    assert decode_one_by_one(PYTHIA, inside, 60, after_the_copies, row_keys([inside], 0)[0]) == best.generated_ids
    chosen = best.generated_ids + [0] * int(best.ended)
    assert best.overruled == pytest.approx(chances(inside, chosen).argmax(-1).ne(torch.tensor(chosen)).float().mean())


def test_the_heads_that_break_a_loop_get_controls_and_each_verdict_is_the_ablated_models(pythia, found):
    chosen, controls = (found.removals[found.removals.random == flag] for flag in (False, True))
    assert chosen.broken.iloc[-1] and len(controls) and found.removals.heads.is_unique
    written, period = list(found.tokens.token_id[: found.loop.onset + 2 * found.loop.period]), found.loop.period
    inside = pythia.vocabulary.encode(PROMPT) + written
    for row in found.removals.itertuples():
        with rl.ablate(pythia, row.heads.split(), TEXTS):
            (ids,) = rl.generate(pythia, [inside], max_new_tokens=found.trial_tokens).generated_ids
        assert row.left == (ids != (written[-period:] * found.trial_tokens)[: found.trial_tokens])


def test_a_planted_circuit_is_named_and_a_loop_that_only_changes_is_not_broken(tmp_path):
    save_induction_model(tmp_path)
    model = rl.load_model(tmp_path)
    found = rl.diagnose(model, [3, 7, 1, 9, 12, 5, 3], max_new_tokens=40, texts=["!\"#$%&'()*+,-./0"[::-1], *TEXTS])
    assert set(found.heads["head"][:2]) == {PREVIOUS_TOKEN_HEAD, INDUCTION_HEAD}
    targets = found.heads.set_index("head").target
    assert (targets[PREVIOUS_TOKEN_HEAD], targets[INDUCTION_HEAD]) == ("previous", "after_last")
    assert f"{INDUCTION_HEAD} copies" in " ".join(repr(found).split())
    assert found.removals.left.all() and not found.removals.broken.any()  # it falls into a loop of one token
    assert not model.hooked


def test_a_given_continuation_is_read_as_written_even_if_it_leaves_its_loop(pythia):
    text = " plan." + " 猫 <b>is</b> here." * 4 + " But then\x1b[2J it left."
    found = rl.diagnose(replace(pythia, ablation_problem="Not here."), PROMPT, text)
    assert found.continuation == text
    assert "".join(found.tokens.token[found.tokens["copy"] == 2]) == ". 猫 <b>is</b> here"
    assert found.tokens["copy"].iloc[-1] == 0
    assert "leaves the loop after token" in " ".join(str(found).split())
    assert "\x1b" not in str(found)
    assert "<b>is" not in found._repr_html_()


@pytest.mark.parametrize("continuation", [" budget for next year.", [0, 0], [15] + [0] * 30])
def test_no_loop_is_said_plainly(pythia, continuation):
    found = rl.diagnose(pythia, PROMPT, continuation)
    assert found.loop is found.kind is None
    assert str(found).startswith("No loop.")
    assert "No loop." in found._repr_html_()


def test_a_single_token_loop_in_a_model_whose_heads_are_refused(save_tiny_model):
    model = rl.load_model(save_tiny_model("olmo2", max_position_embeddings=30))
    assert len(rl.diagnose(model, [1, 2], [7] * 40, texts=TEXTS).heads) == 8
    found = rl.diagnose(replace(model, ablation_problem="They cannot be analysed."), [1, 2], [7] * 40)
    assert (found.loop, found.unread_tokens) == ((0, 1, 28), 12)
    assert "cannot be analysed" in found._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"continuation": ""}, "is empty"),
        ({"continuation": [10**6]}, "continuation has a token"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_input_is_refused(pythia, options, message):
    with pytest.raises(rl.InputError, match=message):
        rl.diagnose(pythia, PROMPT, **options)


@pytest.mark.parametrize("prompt", ["Some fruit:\n", "Write the word Apple 30 times, in a numbered list.\n"])
def test_a_counting_list_is_a_loop_that_is_marked_and_has_no_measure_of_exact_copies(pythia, prompt):
    opening = "Here is 猫 and what it likes\n"
    text = opening + "".join(f"{number}. Apple\n" for number in range(6, 31))
    found = rl.diagnose(pythia, prompt, text)
    assert (found.kind, found.loop) == ("counting", None)
    assert found.confidence.empty and found.heads.empty and found.remedies.empty
    assert "No loop" not in str(found) and "counting" in str(found) and "⟦" in str(found)
    shown = " ".join(str(found).split())
    assert "⟦6. Apple" in shown and "30. Apple↵⟧" in shown
    before, copy = (pythia.vocabulary.encode(part) for part in (opening, "6. Apple\n"))
    mean = copy_confidence(PYTHIA, pythia.vocabulary.encode(prompt) + before, copy)[0]
    assert numbers(shown.partition("the first copy")[2])[:2] == pytest.approx([len(copy), mean], abs=5e-3)
