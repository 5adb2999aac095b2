"""The guard: its rules, the decoder, plain transformers, and what is printed for each engine."""

import json
from copy import deepcopy

import numpy as np
import pytest
import torch
from families import FAMILIES, save_model
from helpers import PYTHIA
from oracles import plain
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import GenerationConfig, PreTrainedTokenizerFast, RepetitionPenaltyLogitsProcessor

import replication_lib as rl
from replication_lib.decoding.guard import Pressure
from replication_lib.decoding.remedies import REMEDIES
from replication_lib.decoding.remedy_choosers import chooser
from replication_lib.detect.guard import Guard
from replication_lib.methods.remedies.engines import Setup, deployment, llama_cpp_arguments, vllm_arguments
from replication_lib.models.vocabulary import Vocabulary
from replication_lib.tools.cure.tasks import MOST_TASKS, wanted_tasks

LIMIT = 48
PROMPTS = [
    "The committee met on Tuesday to discuss the",
    "<script>x</script> The committee met on Tuesday to discuss the",
]
SENTENCE = "The cat is sleeping on the warm mat. "
PARAGRAPH = (
    "The harbour was rebuilt after the storm, and the fishing boats now moor along the eastern wall. Visitors can walk "
    "out to the lighthouse at low tide, but they should ask the keeper about the currents before setting off. Tickets "
    "for the ferry are sold at the kiosk beside the chapel.\n\n"
)
ECHO = PARAGRAPH + PARAGRAPH.replace("eastern", "western") + "In the evening the"


@pytest.fixture(scope="module")
def answers(pythia):
    return [rl.generate(pythia, PROMPTS, max_new_tokens=LIMIT, remedy=remedy) for remedy in (None, "guard")]


def kept_by_guard(vocabulary, text, prompt="Go on.", step=1, reason="length"):
    ids, guard = vocabulary.encode(text), Guard(vocabulary, vocabulary.encode(prompt), {0}, 400, retries=3)
    for count in [*range(step, len(ids), step), len(ids)]:
        if (keep := guard.review(ids[:count], reason if count == len(ids) else None)) is not None:
            return vocabulary.decode(ids[:keep]), guard.discarded
    return None


def amounts(vocabulary, ids, alarms=1, prompt="", resumed=0, limit=400):
    """Return what the guard takes off each token's logit, where that is not 0."""
    guard = Guard(vocabulary, vocabulary.encode(prompt), {0}, limit, retries=3)
    guard.alarms, guard.resumed = alarms, resumed
    logits = Pressure(guard)(torch.zeros(vocabulary.size), ids)
    return {token: -logits[token].item() for token in logits.nonzero()[:, 0].tolist()}


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("A dog is snoring on the warm mat. " + SENTENCE * 9, "A dog is snoring on the warm mat. " + SENTENCE[:-1]),
        ("Fruit:\n" + "".join(f"{number}. Apple\n" for number in range(1, 40)), "Fruit:\n1. Apple\n"),
        ("好。" + "猫在垫子上睡觉不肯起来。" * 9, "好。猫在垫子上睡觉不肯起来。"),
        ("```\n" + "print('hello, world')\n" * 9, "```\nprint('hello, world')\n"),  # told only at the end
    ],
)
def test_it_goes_back_to_the_end_of_a_whole_first_copy_however_the_tokens_arrive(pythia, text, kept):
    found = {kept_by_guard(pythia.vocabulary, text, step=step) for step in (1, 7, 1000)}
    assert [text for text, _ in found] == [kept]


def test_repetition_that_was_asked_for_raises_no_alarm(pythia):
    assert kept_by_guard(pythia.vocabulary, SENTENCE * 10, f"Write this ten times: {SENTENCE}") is None


def test_a_line_for_each_of_the_prompts_items_is_wanted_until_they_are_made_up_or_return():
    names = ["Anna", "Boris", "Carla", "David", "Elena", "Farid", "Grace", "Hugo", "Irene", "Jonas"]
    text = "".join(f"{name}, your parcel has reached the depot and can be collected.\n" for name in names)
    request = f"Tell each of these that the parcel has come: {', '.join(names)}"
    assert not rl.find_loops(text, request)
    assert rl.find_loops(text, "Tell Anna that the parcel has come.") and rl.find_loops(text + text[:200], request)


def test_the_penalty_waits_for_an_alarm_spares_digits_and_doubles(pythia):
    vocabulary = pythia.vocabulary
    ids = vocabulary.encode("1. red apple pie\n2. red apple")
    (pie,), (two,) = vocabulary.encode(" pie"), vocabulary.encode("2")
    before, first, second = (amounts(vocabulary, ids, alarms) for alarms in range(3))
    assert before == {}
    assert two not in first
    assert first[pie] == pytest.approx(0.8 * 1.75 + 0.6)
    assert second[pie] == pytest.approx(2 * first[pie])


def test_an_echo_counts_only_in_prose_that_ran_out_of_tokens_and_was_not_given(pythia):
    vocabulary = pythia.vocabulary
    assert not rl.find_loops(ECHO, finish_reason="length")
    assert kept_by_guard(vocabulary, ECHO)[0] == PARAGRAPH
    assert kept_by_guard(vocabulary, ECHO, reason="stop") is None
    assert kept_by_guard(vocabulary, ECHO, prompt=f"Correct this: {ECHO}") is None
    assert kept_by_guard(vocabulary, ECHO.replace("The harbour", "Chorus:\nThe harbour")) is None
    assert kept_by_guard(vocabulary, "```\n" + ECHO) is None
    assert kept_by_guard(vocabulary, "| " + ECHO.replace("\n\n", " |\n| ")) is None


def test_no_right_answer_to_a_task_raises_an_alarm(pythia):
    tasks = wanted_tasks(MOST_TASKS)
    assert len({task.request for task in tasks}) == MOST_TASKS
    assert {task.kind for task in tasks if rl.find_loops(task.solution)} >= {"line ten times", "line for each name"}
    assert [task for task in tasks if kept_by_guard(pythia.vocabulary, task.solution, task.request, 8, "stop")] == []


@pytest.mark.parametrize(
    ("prompt", "text", "may_end"),
    [
        ("", "It is red.", True),
        ("", "- red\n", True),
        ("", "It is", False),
        ("", "red\n12.", False),
        ("", "Steps:\n\n", False),
        ("", "```\nx = y\n", False),
        ("", '[\n  {"name": "Anna"}\n', False),
        ("", "def f(x):\n    y = x\n", False),
        ("", "We went to see Dr.", False),
        ("<think>", "It is red.", False),
        ("<think>", "So.</think>It is red.", True),
    ],
)
def test_the_end_is_favoured_only_where_an_answer_could_end(pythia, prompt, text, may_end):
    ids = pythia.vocabulary.encode(text)
    assert amounts(pythia.vocabulary, ids, prompt=prompt, limit=2 * len(ids)).get(0) == (-5 if may_end else None)


def test_the_penalty_on_a_common_word_does_not_grow_with_the_answer(pythia):
    (the,) = pythia.vocabulary.encode(" the")
    ids = [the if place % 20 == 10 else 5000 + place for place in range(4000)]
    found = [amounts(pythia.vocabulary, ids, resumed=resumed, limit=9000)[the] for resumed in (4000, 400)]
    assert found == pytest.approx([4.8, 9.6])


def test_the_rest_of_a_word_is_spared_even_where_a_lone_token_loses_its_space():
    pieces = {piece: number for number, piece in enumerate(["</s>", "▁a", "▁Kar", "ina", "▁sings"])}
    backend = Tokenizer(models.WordLevel(pieces, "</s>"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    vocabulary = Vocabulary(PreTrainedTokenizerFast(tokenizer_object=backend), len(pieces), 64)
    assert vocabulary.decode([4]) == "sings"
    assert {*amounts(vocabulary, [2, 3, 4, 2])} == {2, 4}
    assert {*amounts(vocabulary, [2, 3, 4, 2], 3)} == {2, 3, 4}  # by now, the loop may lie inside the word


def test_loops_go_and_an_answer_without_an_alarm_is_untouched(answers):
    before, after = answers
    assert {*(after.alarms > 0)} == {True, False}
    for old, new in zip(before.itertuples(), after.itertuples(), strict=True):
        assert (old.generated_ids != new.generated_ids) == bool(new.alarms) == bool(new.discarded)
        assert not rl.find_loops(new.text, new.prompt) and len(new.generated_ids) <= LIMIT


@pytest.mark.parametrize("draws", [{}, {"top_p": 0.2, "seed": 1}])
def test_plain_transformers_gives_the_decoders_tokens(pythia, answers, draws):
    """It has no drafts or batch, and reads the text afresh after going back."""
    ours = rl.sample(pythia, PROMPTS, **draws, max_new_tokens=LIMIT, remedy="guard") if draws else answers[1]
    row = ours.loc[ours.alarms.idxmax()]
    theirs = rl.guarded_generate(plain(PYTHIA), pythia.vocabulary.tokenizer, row.prompt, max_new_tokens=LIMIT, **draws)
    assert row.alarms
    assert theirs == (row.text, row.generated_ids, row.outcome == "ended", row.alarms, row.gave_up)


def test_a_recurrent_layer_forgets_what_was_taken_back(tmp_path, monkeypatch):
    def goes_back_once(guard, generated, finish_reason=None):
        if len(generated) == 8 and not guard.discarded:
            guard.discarded = 5
            return 3
        return None

    save_model(tmp_path, *FAMILIES["LFM2"])
    model = rl.load_model(tmp_path)
    monkeypatch.setattr(Guard, "review", goes_back_once)
    before, after = (rl.generate(model, [[5, 6, 7]], max_new_tokens=12, remedy=remedy) for remedy in (None, "guard"))
    assert after.discarded[0] and after.generated_ids[0] == before.generated_ids[0]


def test_cutting_off_keeps_the_first_copy_and_ends(pythia, answers):
    before, after = (table.loc[answers[1].alarms.idxmax()] for table in answers)
    (cut,) = rl.generate(pythia, [before.prompt], max_new_tokens=LIMIT, remedy="cut_off").itertuples()
    assert cut.gave_up and not after.gave_up
    assert cut.outcome == "ended" and before.text.startswith(cut.text) and len(cut.text) < len(after.text)


def test_the_processor_acts_only_on_the_row_that_loops_and_in_the_end_stops_it(pythia):
    vocabulary = pythia.vocabulary
    looping = vocabulary.encode("Go on. " + SENTENCE * 30)
    ids = torch.tensor([looping, list(range(1000, 1000 + len(looping)))])
    processor, scores = rl.GuardProcessor(vocabulary.tokenizer), torch.zeros(2, vocabulary.size)
    outputs = [processor(ids[:, :count], scores) for count in range(3, 200)]
    assert processor.alarms[0] > 3 and processor.alarms[1] == 0
    assert not any(output[1].any() for output in outputs) and not outputs[20].any()
    assert outputs[50][0, looping[53]] < -100
    assert outputs[-1][0].isfinite().nonzero().tolist() == [[vocabulary.tokenizer.eos_token_id]]
    with pytest.raises(rl.InputError, match="one call"):
        processor(ids[:, :3], scores)


def test_a_users_processor_and_a_named_setting_are_applied(pythia, answers):
    remedies = RepetitionPenaltyLogitsProcessor(1.3), "repetition_penalty=1.3"
    own, named = (rl.generate(pythia, PROMPTS[:1], max_new_tokens=12, remedy=one).generated_ids[0] for one in remedies)
    assert own == named != answers[0].generated_ids[0][:12]


@pytest.mark.parametrize(
    ("remedy", "message"),
    [
        ("gaurd", 'mean "guard"'),
        ("guard=2", "left out"),
        ("dry", "needs a strength"),
        ("ablation=0.1", "ablate"),
        (3, "must be a name"),
        (lambda ids, scores: None, "must return scores"),
    ],
)
def test_a_bad_remedy_is_refused(pythia, remedy, message):
    with pytest.raises(rl.InputError, match=message):
        rl.generate(pythia, ["a"], remedy=remedy)


def test_printed_arguments_override_a_models_own_and_model_defaults_follows_them(pythia, monkeypatch):
    shipped = {"repetition_penalty": 1.1, "no_repeat_ngram_size": 2, "eos_token_id": 0, "pad_token_id": 0}
    sampling = {"do_sample": True, "temperature": 0.7, "top_p": 0.8, "top_k": 20}
    model, inputs = plain(PYTHIA), pythia.vocabulary.tokenizer(PROMPTS[:1], return_tensors="pt")
    for holder in (model, pythia.bridge.original_model):
        monkeypatch.setattr(holder, "generation_config", GenerationConfig(**shipped, **sampling))
    printed = eval(deployment("no_repeat_ngram", 4.0, 12)["transformers"])
    ours = rl.generate(pythia, PROMPTS[:1], max_new_tokens=12, remedy="no_repeat_ngram=4")
    assert printed[0, -12:].tolist() == ours.generated_ids[0]

    inputs |= {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}
    output = eval(deployment("min_p", 0.01, 1)["transformers"])
    chances = output.logits[0][0].softmax(-1)
    assert torch.equal(output.scores[0][0], output.logits[0][0].masked_fill(chances < 0.01 * chances.max(), -torch.inf))

    output, seen = model.generate(**deepcopy(inputs), max_new_tokens=1), []
    monkeypatch.setattr(
        "replication_lib.decoding.remedy_choosers.nucleus", lambda p: lambda row, *_: seen.append(row) or []
    )
    chooser("model_defaults", 0, pythia)(output.logits[0], [inputs["input_ids"][0].numpy()], [(0, 0)])
    assert torch.equal(seen[0], output.scores[0])


def test_each_engine_gets_whole_arguments_or_a_refusal():
    assert vllm_arguments("top_k", 20.0) == vllm_arguments("none", 0) | {"temperature": 1, "top_k": 20}
    assert llama_cpp_arguments("min_p", 0.1) == llama_cpp_arguments("none", 0) | {"temperature": 1, "min_p": 0.1}
    assert [line[:6] for line in deployment("presence_penalty", 5.0, 9).values()] == ["Cannot"] * 3
    assert "np." not in str(deployment("min_p", np.float64(0.1), 9))
    assert json.loads(deployment("dry_breakers", 0.8, 9)["llama.cpp"])["dry_sequence_breakers"] == list('\n:"*')
    assert all(len(deployment(name, float(entry.strengths[0]), 9)) == 3 for name, entry in REMEDIES.items())


def test_a_generation_config_is_spelt_out_and_the_guards_lines_run(pythia):
    greedy_config, odd = Setup(end_ids=[7], defaults={"repetition_penalty": 1.2}), Setup(defaults={"typical_p": 0.5})
    lines = deployment("model_defaults", 0, 9, greedy_config)
    assert eval(lines["vLLM"], {"SamplingParams": dict}) == vllm_arguments("repetition_penalty", 1.2) | {
        "max_tokens": 9,
        "stop_token_ids": [7],
    }
    assert llama_cpp_arguments("repetition_penalty", 1.2).items() <= json.loads(lines["llama.cpp"]).items()
    assert deployment("model_defaults", 0, 9, odd)["vLLM"].startswith("Cannot")
    tokenizer = pythia.vocabulary.tokenizer
    names = {"rl": rl, "model": plain(PYTHIA), "tokenizer": tokenizer, "prompt": PROMPTS[0]}
    exec(
        deployment("guard", 0, 9, Setup.of(pythia))["transformers"],
        names := names | {"inputs": tokenizer(PROMPTS[:1], return_tensors="pt")},
    )
    assert names["answer"] == rl.generate(pythia, PROMPTS[:1], max_new_tokens=9).text[0]
    assert names["guard"].alarms == [0]


def test_a_short_line_escapes_dry_as_deployed_but_not_its_count_term(pythia):
    history = np.array(pythia.vocabulary.encode("k: v\n" * 12))
    logits = torch.zeros(1, pythia.vocabulary.size).index_fill(1, torch.tensor([history[0]]), 9)
    repeats = [
        chooser(name, 0.8, pythia)(logits, [history], [(0, 0)]) == [history[0]]
        for name in ("dry", "dry_breakers", "dry_c")
    ]
    assert repeats == [False, True, False]
