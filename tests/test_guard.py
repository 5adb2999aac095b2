"""The guard: its rules, the decoder, plain transformers, and what is printed for each engine."""

import json
import logging
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from families import save_model
from helpers import PYTHIA
from oracles import plain
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DynamicCache,
    GenerationConfig,
    RepetitionPenaltyLogitsProcessor,
    T5Config,
    T5ForConditionalGeneration,
)

import replication_lib as rl
from replication_lib.decoding.guard import TokenGuard
from replication_lib.decoding.remedies import REMEDIES
from replication_lib.decoding.remedy_choosers import chooser
from replication_lib.detect.reasoning import MARKS
from replication_lib.methods.remedies.engines import Setup, deployment, llama_cpp_arguments, vllm_arguments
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
    ids, guard = vocabulary.encode(text), TokenGuard(vocabulary, vocabulary.encode(prompt), 400, retries=0)
    count = next((count for count in range(step, len(ids), step) if guard.is_stuck(ids[:count])), len(ids))
    assert not guard.tries_again(ids[:count], reason == "stop")
    alarms, discarded, _ = guard.outcome
    return (vocabulary.decode(guard.generated), discarded) if alarms else None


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


def test_an_echo_counts_only_in_a_text_that_ran_out_of_tokens_and_was_not_given(pythia):
    vocabulary = pythia.vocabulary
    assert rl.find_loops(ECHO, finish_reason="length") and not rl.find_loops(ECHO, finish_reason="stop")
    assert kept_by_guard(vocabulary, ECHO)[0] == PARAGRAPH
    assert kept_by_guard(vocabulary, ECHO, reason="stop") is None
    assert kept_by_guard(vocabulary, ECHO, prompt=f"Correct this: {ECHO}") is None
    assert kept_by_guard(vocabulary, ECHO.replace("The harbour", "Chorus:\nThe harbour")) is None


def test_no_right_answer_to_a_task_raises_an_alarm(pythia):
    tasks = wanted_tasks(MOST_TASKS)
    assert len({task.request for task in tasks}) == MOST_TASKS
    assert {task.kind for task in tasks if rl.find_loops(task.solution)} >= {"line ten times", "line for each name"}
    assert [task for task in tasks if kept_by_guard(pythia.vocabulary, task.solution, task.request, 8, "stop")] == []


def speaking(vocabulary, script):
    """A stand-in for a transformers model, which writes what `script` gives for its text so far."""

    def generate(input_ids, logits_processor, stopping_criteria, max_new_tokens, **_):
        rest = vocabulary.encode(script(vocabulary.decode(input_ids[0])))
        for token in [*rest, 0][:max_new_tokens]:
            input_ids = torch.cat([input_ids, torch.tensor([[token]])], 1)
            if stopping_criteria[0](input_ids, None):
                break
        return input_ids

    network = plain(PYTHIA)
    return SimpleNamespace(
        generate=generate, config=network.config, generation_config=network.generation_config, device="cpu"
    )


@pytest.mark.parametrize(("opening", "closing"), MARKS.items())
@pytest.mark.parametrize("is_in_prompt", [False, True])
def test_a_loop_in_any_models_reasoning_is_closed_and_ends_in_an_answer(pythia, opening, closing, is_in_prompt):
    thought = opening * (not is_in_prompt) + SENTENCE * 30
    model = speaking(pythia.vocabulary, lambda text: "Yes." if closing in text else thought)
    answer = rl.guarded_generate(model, pythia.vocabulary.tokenizer, "Is it?" + opening * is_in_prompt)
    assert answer.text == opening * (not is_in_prompt) + SENTENCE[:-1] + closing + "Yes."
    processor, scores = rl.GuardProcessor(pythia.vocabulary.tokenizer), torch.zeros(1, pythia.vocabulary.size)
    ids = torch.tensor([pythia.vocabulary.encode(opening + SENTENCE * 30)])
    start = len(pythia.vocabulary.encode(opening))
    forced = next(found for count in range(start, 200) if (found := processor(ids[:, :count], scores)).isinf().any())
    assert forced.argmax() == pythia.vocabulary.encode(closing)[0]


TEMPLATE = "{{ strftime_now('%Y') }}{% for one in messages %}{{ one.content or one.tool_calls | length }}{% endfor %}"
CALLING = [{"role": "assistant", "tool_calls": [{"function": {"name": "look"}}]}, {"role": "tool", "content": "fine"}]


@pytest.mark.parametrize("case", ["date", "calls", "bans", "stop string", "no end", "cache", "longrope", "T5"])
def test_with_no_alarm_it_gives_what_plain_generate_gives(tmp_path, case, caplog):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0] * 4, "rope_theta": 1e4}
    long = {"rope_parameters": rope | {"original_max_position_embeddings": 8}, "max_position_embeddings": 64}
    save_model(tmp_path, "llama", long if case == "longrope" else {})
    model, tokenizer = AutoModelForCausalLM.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    if case == "T5":
        sizes = T5Config(
            vocab_size=256, d_model=16, d_ff=16, num_layers=1, decoder_start_token_id=0, initializer_factor=9
        )
        model = T5ForConditionalGeneration(sizes).eval()
    tokenizer.chat_template = TEMPLATE
    messages = [{"role": "user", "content": "Tell me more."}, *CALLING * (case == "calls")]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    start = 1 if case == "T5" else inputs["input_ids"].shape[1]

    def plainly(**options):
        return model.generate(**inputs, max_new_tokens=12, do_sample=False, tokenizer=tokenizer, **options)[
            0, start:
        ].tolist()

    first = plainly()
    if case == "bans":
        model.generation_config.update(suppress_tokens=first[:1], repetition_penalty=1.5)
    letter = next(text for token in first[1:] if (text := tokenizer.decode([token])).isascii())
    options = {"stop string": {"stop_strings": letter}, "no end": {"eos_token_id": None}}.get(case, {})
    expected = plainly(**options)
    options |= {"past_key_values": DynamicCache()} if case == "cache" else {}
    caplog.clear()
    logging.getLogger("transformers").addHandler(caplog.handler)
    answer = rl.guarded_generate(model, tokenizer, messages, max_new_tokens=12, **options)
    logging.getLogger("transformers").removeHandler(caplog.handler)
    assert (answer.generated_ids, answer.alarms, answer.ended) == (expected, 0, case == "stop string")
    assert (expected != first) == (case in ("bans", "stop string")) and not caplog.records


def test_an_image_reaches_the_model_through_its_processor_and_is_refused_without_one(pythia):
    messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What is it?"}]}]
    model, tokenizer, seen = speaking(pythia.vocabulary, lambda _: "A cat."), pythia.vocabulary.tokenizer, {}
    with pytest.raises(rl.InputError, match='"image"'):
        rl.guarded_generate(model, tokenizer, messages)
    inputs, generate = {"input_ids": torch.tensor([[5, 6]]), "pixel_values": torch.ones(1, 3, 2, 2)}, model.generate
    model.generate = lambda **given: seen.update(given) or generate(**given)
    processor = SimpleNamespace(tokenizer=tokenizer, apply_chat_template=lambda *_, **__: inputs)
    assert rl.guarded_generate(model, processor, messages).text == "A cat."
    assert torch.equal(seen["pixel_values"], inputs["pixel_values"])


def test_an_answer_that_runs_out_of_time_has_not_ended(pythia):
    answer = rl.guarded_generate(plain(PYTHIA), pythia.vocabulary.tokenizer, PROMPTS[0], max_time=1e-9)
    assert (len(answer.generated_ids), answer.ended) == (1, False)


def test_a_given_cache_holds_nothing_that_was_taken_back(pythia, answers):
    row, cache = answers[1].loc[answers[1].alarms.idxmax()], DynamicCache()
    given = {"max_new_tokens": LIMIT, "past_key_values": cache}
    assert rl.guarded_generate(plain(PYTHIA), pythia.vocabulary.tokenizer, row.prompt, **given).text == row.text
    assert cache.get_seq_length() <= len(row.prompt_ids) + len(row.generated_ids)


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


def test_the_answer_after_an_alarm_is_greedy_under_the_repetition_penalty(centred):
    """This model's logits are centred already, so transformers' own penalty is the oracle."""
    guarded = rl.generate(centred, PROMPTS, max_new_tokens=LIMIT, remedy="guard").query("alarms == 1")
    penalised = rl.generate(centred, guarded.prompt, max_new_tokens=LIMIT, remedy="repetition_penalty=1.1")
    assert len(guarded) and list(guarded.generated_ids) == list(penalised.generated_ids)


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
    scores[:, looping] = 10
    outputs = [processor(ids[:, :count], scores) for count in range(3, 200)]
    assert processor.alarms[0] > 3 and processor.alarms[1] == 0
    assert all(torch.equal(output[1], scores[1]) for output in outputs) and torch.equal(outputs[20], scores)
    assert outputs[50][0, looping[53]] < 9.1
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
    assert [line[:6] for line in deployment("presence_penalty", 5.0, 9).values()] == ["Cannot"] * 4
    assert deployment("temperature", 3.0, 9)["vLLM"].startswith("Cannot")
    assert "repetition_detection" in deployment("cut_off", 0, 9)["vLLM"]
    assert all("serve --upstream" in line for line in list(deployment("guard", 0, 9).values())[1:])
    assert all("Be brief" in line for line in deployment("min_p", 0.1, 9, Setup(system_prompt="Be brief.")).values())
    assert "np." not in str(deployment("min_p", np.float64(0.1), 9))
    assert json.loads(deployment("dry_breakers", 0.8, 9)["llama.cpp"])["dry_sequence_breakers"] == list('\n:"*')
    assert all(len(deployment(name, float(entry.strengths[0]), 9)) == 4 for name, entry in REMEDIES.items())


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
