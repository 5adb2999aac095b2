"""What a scan reads in a log, and what it leaves alone."""

import json
import runpy
import sys
import tracemalloc
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replication_lib as rl

LOOP = "Well:\n" + "The tide table is on the wall. " * 7
FINE = "High water is at six."
LOW_WATER = "Low water is at noon, when the boats lie on the mud and nobody can leave the harbour until the evening."
PASTED = "Why does it say " + "low tide, " * 30
ASKED = {"role": "user", "content": PASTED}
HISTORY = [ASKED, {"role": "assistant", "content": "Old answer. " * 9}, ASKED]
CASES = Path(__file__).parents[2] / "shared" / "cases"


def said(content=None, **more):
    return {"role": "assistant", "content": content, **more}


def chat(content=None, finish="stop", **more):
    return {"id": "a", "choices": [{"index": 0, "message": said(content, **more), "finish_reason": finish}]}


def blocks(*content, finish="end_turn"):
    return {"type": "message", "role": "assistant", "content": list(content), "stop_reason": finish}


def candidate(*parts, finish="STOP"):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, "finishReason": finish}]}


def items(*output, **more):
    settings = {"text": {"format": {"type": "text"}}, "reasoning": {"summary": "auto"}, "error": None}
    return {"object": "response", "status": "completed", "output": list(output), **settings, **more}


def item(text):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def call(arguments, name="run"):
    return {"id": "c", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def text_block(text):
    return {"type": "text", "text": text}


ANSWERS = {
    "chat": chat,
    "chat batch": lambda text: {"custom_id": "1", "response": {"status_code": 200, "body": chat(text)}, "error": None},
    "completion": lambda text: {"prompt": PASTED, "choices": [{"text": text, "finish_reason": "stop"}]},
    "blocks": lambda text: blocks(text_block(text[:9]), text_block(text[9:])),
    "blocks batch": lambda text: {"result": {"type": "succeeded", "message": blocks(text_block(text))}},
    "items": lambda text: items({"type": "reasoning", "summary": []}, item(text), output_text=text),
    "candidates": lambda text: candidate({"text": text}),
    "candidates batch": lambda text: {
        "request": {"contents": [{"parts": [{"text": PASTED}]}]},
        "response": candidate({"text": text}),
    },
    "local generate": lambda text: {"response": text, "done": True, "context": [1, 2]},
    "local chat": lambda text: {"message": said(text), "done": True},
    "offline": lambda text: {"prompt": PASTED, "outputs": [{"index": 0, "text": text, "token_ids": [1]}]},
    "harness": lambda text: {"doc": {"text": PASTED, "answer": "6"}, "resps": [[text]], "filtered_resps": ["6"]},
    "evaluation": lambda text: {
        "input": PASTED,
        "messages": [ASKED, said(text)],
        "output": chat(text) | {"completion": text},
    },
    "shared talk": lambda text: {"conversations": [{"from": "human", "value": PASTED}, {"from": "gpt", "value": text}]},
    "talk under any name": lambda text: {"dialogue": [ASKED, {"role": "model", "parts": [text]}]},
    "pipeline": lambda text: {"generated_text": [ASKED, said(text)]},
    "history and response": lambda text: {"messages": HISTORY, "response": text},
    "history and text": lambda text: {"messages": HISTORY[:2], "text": text},
    "history and output": lambda text: {"messages": HISTORY, "output": blocks(text_block(text))},
    "history and own name": lambda text: {"messages": HISTORY, "LLM Answer": text, "expected_output": PASTED},
    "proxy": lambda text: {"request": {"body": json.dumps({"messages": HISTORY})}, "response": json.dumps(chat(text))},
    "guarded": lambda text: {"time": 1, "request": {"messages": HISTORY}, "response": chat(text), "guard": "passed"},
    "flattened": lambda text: {"request.messages": HISTORY, "response.body.choices": chat(text)["choices"]},
    "multiple choice": lambda text: {"question": PASTED, "choices": [PASTED, "b"], "response": text},
    "rendered": lambda text: {"messages": [ASKED, said(text)], "text": f"<user>{PASTED}<model>{text}"},
    "user's record": lambda text: ASKED | {"response": text},
    "right answer": lambda text: {"response": text, "answer": "6", "time_to_response": "0.5"},
    "graded": lambda text: {"messages": [ASKED, said(text)], "result": "pass"},
}


@pytest.mark.parametrize("layout", ANSWERS)
def test_the_models_answer_is_read_and_nothing_else(layout, tmp_path):
    records = [ANSWERS[layout](text) for text in (LOOP, FINE)]
    (tmp_path / "lines.jsonl").write_text("\n".join(map(json.dumps, records)))
    (tmp_path / "wrapped.json").write_text(json.dumps({"samples": records}))
    (tmp_path / "one.json").write_text(json.dumps(records[0], indent=1))
    for log in (records, tmp_path / "lines.jsonl", tmp_path / "wrapped.json"):
        assert rl.scan(log)[["characters", "loops"]].values.tolist() == [[len(LOOP), 1], [len(FINE), 0]]
    assert rl.scan(tmp_path / "one.json")[["characters", "part"]].values.tolist() == [[len(LOOP), "answer"]]


@pytest.mark.parametrize(
    ("record", "part"),
    [
        (chat(reasoning_content=LOOP, reasoning=LOOP), "reasoning"),
        (blocks({"type": "thinking", "thinking": LOOP, "signature": "x" * 400}, text_block(FINE)), "reasoning"),
        (candidate({"text": LOOP, "thought": True}, {"text": FINE}), "reasoning"),
        (items({"type": "reasoning", "summary": [{"type": "summary_text", "text": LOOP}]}, item(FINE)), "reasoning"),
        ({"response": "", "thinking": LOOP, "done": True}, "reasoning"),
        (chat(f"<think>{LOOP}</think>{FINE}"), "reasoning"),
        (chat(f"<think>{FINE}</think>{LOOP}"), "answer"),
        ({"text": f"[THINK]{LOOP}"}, "reasoning"),
        ({"text": f"<|channel|>analysis<|message|>{LOOP}"}, "reasoning"),
        ({"messages": [ASKED, said([{"type": "reasoning", "reasoning": LOOP}, text_block(FINE)])]}, "reasoning"),
        (chat(FINE, tool_calls=[call({"note": LOOP})]), "tool_arguments"),
        (chat(function_call={"name": "run", "arguments": '{"depth":' + "\n" * 500 + "1}"}), "tool_arguments"),
        (chat(tool_calls=[call({"path": "notes/tides.txt"})] * 9), "tool_arguments"),
        (blocks({"type": "tool_use", "name": "run", "input": {"note": LOOP}}), "tool_arguments"),
        (candidate({"functionCall": {"name": "run", "args": {"note": LOOP}}}), "tool_arguments"),
        (items({"type": "function_call", "name": "run", "arguments": json.dumps({"a": LOOP})[:-9]}), "tool_arguments"),
    ],
)
def test_a_response_is_one_text_and_the_table_says_which_part_loops(record, part):
    assert rl.scan([record])[["loops", "part"]].values.tolist() == [[1, part]]


def test_the_records_are_found_among_a_files_settings_and_scores(tmp_path):
    log = {"output": "log.json", "samples": [chat(LOOP), chat(FINE)], "scores": [{"mean": 1}]}
    (tmp_path / "a.json").write_text(json.dumps(log))
    for column in (None, "samples[].choices[].message.content"):
        assert list(rl.scan(tmp_path / "a.json", column=column).loops) == [1, 0]


def test_what_a_tool_returned_and_calls_that_differ_are_no_loops():
    reads = [call({"path": f"notes/harbour/tides-{day}.txt"}) for day in range(40)]
    found = blocks({"type": "web_search_tool_result", "content": LOOP}, text_block(FINE))
    talk = {"messages": [ASKED, said(tool_calls=reads), {"role": "tool", "content": LOOP}]}
    assert list(rl.scan([found, talk]).loops) == [0, 0]


@pytest.mark.parametrize(
    ("record", "column", "is_cut_off"),
    [
        ({"messages": [*HISTORY[:2], {"role": "user", "content": "ASK"}], **chat("SAY", "length")}, None, True),
        ({"prompt": "ASK", **chat("SAY", "length")}, "choices[0].message.content", True),
        ({"prompt": "ASK", **chat("SAY", "length")}, "choices[*].message.content", True),
        (
            {
                "request": {"contents": [{"parts": [{"text": "ASK"}]}]},
                **candidate({"text": "SAY"}, finish="MAX_TOKENS"),
            },
            None,
            True,
        ),
        (items(item("SAY"), input="ASK", incomplete_details={"reason": "max_output_tokens"}), None, True),
        ({"arguments": {"gen_args_0": {"arg_0": "ASK", "arg_1": {"until": ["x"]}}}, "resps": [["SAY"]]}, None, False),
        ({"question": "ASK", "said": "SAY", "done_reason": "stop"}, "said", False),
        ({"question": "ASK", "said": "SAY", "done_reason": "length"}, "said", True),
        ({"prompt": "ASK", "generated_ids": [1], "outcome": "no_cycle", "text": "SAY"}, None, True),
        ({"prompt": "ASK", "generated_ids": [1], "outcome": "ended", "text": "SAY"}, None, False),
    ],
)
def test_the_request_and_the_finish_reason_count_wherever_the_log_has_them(record, column, is_cut_off):
    def loops(request, answer):
        filled = json.dumps(record).replace('"ASK"', json.dumps(request)).replace('"SAY"', json.dumps(answer))
        return rl.scan([json.loads(filled)], column=column).loops.item()

    two_long_copies = 2 * f"{FINE} {LOW_WATER} "
    assert (loops("Go", LOOP), loops("Say it 7 times", LOOP), loops("Go", two_long_copies)) == (1, 0, is_cut_off)


def test_a_loop_in_an_echo_of_the_prompt_is_the_users():
    records = [{"prompt": PASTED, "generated_text": PASTED + text} for text in (FINE, LOOP)]
    assert list(rl.scan(records).loops) == [0, 1]


@pytest.mark.parametrize(
    ("record", "choices"),
    [
        ({"text": FINE, "response": LOOP}, '"text" or "response"'),
        ({"response_a": FINE, "response_b": LOOP}, '"response_a" or "response_b"'),
        ({"response": chat(FINE), "judge": chat(LOOP)}, r'"response.choices\[\].message" or "judge.choices'),
        ({"text": FINE, "judge": chat(LOOP)}, '"text" or "judge.choices'),
        ({"messages": [ASKED, said(LOOP)], "answer": "six"}, '"answer" or "messages"'),
        ({"chosen": [ASKED, said(FINE)], "rejected": [ASKED, said(LOOP)]}, '"chosen" or "rejected"'),
        ({"output": list("pieces of one streamed answer")}, r"join\('', output\)"),
        ({"messages": HISTORY, "llm": LOOP}, '"messages" or "llm"'),
        ({"response": [{"response": "low ", "done": False}] * 2}, "streamed"),
        ({"resps": [[["-2.5", "False"]]]}, "has scores"),
        ({"messages": HISTORY, "response": {"unheard_of": LOOP}}, "It has: messages, response, response.unheard_of"),
    ],
)
def test_a_record_that_could_be_read_in_two_ways_is_refused_with_the_choices(record, choices):
    with pytest.raises(rl.InputError, match=choices):
        rl.scan([record])


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("pieces", "column"),
    [
        ([{"response": "low ", "done": False}] * 2, "response"),
        ([{"response": "low ", "done": False}, {"response": "", "done": True}], "response"),
        ([{"message": said("low "), "done": False}] * 2, "message.content"),
        ([{"content": "low ", "stop": False}] * 2, "content"),
        (
            [{"object": "chat.completion.chunk", "choices": [{"delta": {"content": "low "}}]}],
            "choices[0].delta.content",
        ),
        ([{"id": "a", "choices": [{"text": "low ", "finish_reason": None}]}] * 2, "choices[0].text"),
        ([{"type": "content_block_delta", "delta": {"text": "low "}}], "delta.text"),
        ([{"type": "response.output_text.delta", "delta": "low "}], "delta"),
        ([candidate({"text": "low "}, finish=end) for end in (None, None, "STOP")], "candidates"),
    ],
)
def test_a_stream_is_refused_however_its_field_is_found(pieces, column, named):
    with pytest.raises(rl.InputError, match="piece of a streamed response"):
        rl.scan(pieces, column=column if named else None)


def test_responses_that_a_server_gave_up_on_are_no_stream():
    records = [{"response": text, "done": done} for text, done in [(LOOP, False)] * 2 + [("", False), (FINE, True)]]
    assert list(rl.scan(records).loops) == [1, 1, 0]


def test_failed_requests_are_left_out_and_never_stand_in_for_their_history():
    failed = [
        {"messages": HISTORY, "response": None},
        {"messages": HISTORY, "error": "timeout"},
        {"messages": HISTORY, "response": {"status_code": 429, "body": {"error": {"message": LOOP}}}},
        {"response": {"status_code": 502, "body": {"message": "Bad gateway"}}},
        {"result": {"type": "expired"}},
        {"promptFeedback": {"blockReason": "OTHER"}},
    ]
    assert list(rl.scan([*failed, chat(FINE)]).record) == [7]


@pytest.mark.parametrize(
    "failed",
    [
        {"call_type": "acompletion", "status": "failure", "messages": HISTORY, "response": {}, "error_str": LOOP},
        {"status": "Bad Request: too long", "request": {"contents": HISTORY}, "response": {}},
        {"status": "Bad Request: too long", "request": {"contents": HISTORY}},
        {"status": "", "request": {"contents": HISTORY}, "response": {"usageMetadata": {"promptTokenCount": 3}}},
        {"prompt": "When?", "exception": "TimeoutError"},
        {"type": "error", "message": "Overloaded"},
    ],
)
def test_one_failed_request_does_not_refuse_a_log(failed):
    assert list(rl.scan([chat(FINE), failed, chat(FINE)]).record) == [1, 3]


@pytest.mark.parametrize(
    ("records", "name"),
    [
        ([{"type": "queued", "content": LOOP}], 'type "queued"'),
        ([{"role": "customer", "content": LOOP}], 'role "customer"'),
        ([{"role": "customer", "text": LOOP}], 'role "customer"'),
        ([{"messages": [ASKED, {"role": "agent", "content": LOOP}]}], 'role "agent"'),
        ([{"conversations": [{"from": "human", "value": "Hi"}, {"from": "bard", "value": LOOP}]}], 'from "bard"'),
        ([blocks(text_block(FINE), {"type": "musing", "text": LOOP})], 'type "musing"'),
        ([{"type": "agent.note", "data": {"content": LOOP}}], 'type "agent.note"'),
        ([{"type": "response_item", "payload": {"type": "note", "text": LOOP}}], 'type "note"'),
        ([{"type": "PROBE", "traceId": "a", "output": LOOP}], 'type "PROBE"'),
        ([{"type": "stdout", "output": LOOP}, ASKED], 'type "stdout"'),
        ([ASKED, {"speaker": "caller", "text": LOOP}], 'speaker "caller"'),
    ],
)
def test_text_under_a_role_or_type_that_is_not_known_is_refused_by_name(records, name):
    with pytest.raises(rl.InputError, match=f"has text under the {name}"):
        rl.scan([chat(FINE), *records])


def test_such_text_is_scanned_when_it_is_named_and_a_table_may_have_a_column_of_types():
    record = {"messages": [ASKED, {"role": "agent", "content": LOOP}]}
    assert list(rl.scan([record], column="messages[?role=='agent'].content").characters) == [len(LOOP)]
    assert list(rl.scan([{"type": "essay", "speaker": "Ann", "text": LOOP}]).loops) == [1]


@pytest.mark.parametrize(
    ("column", "lengths"),
    [
        ("A.B", [1]),
        ("odd[0]", [2]),
        ("runs[1].out", [4]),
        ("runs[].out", [3, 4]),
        ("runs[?keep].out", [4]),
        ("join('', runs[].out)", [7]),
        ("messages[].content", [5]),
        ("cell.inner[0]", [6]),
    ],
)
def test_a_column_is_a_name_first_and_then_jmespath(column, lengths):
    record = {"a": {"b": "1"}, "odd[0]": "22", "odd": ["not this"], "cell": '{"inner": ["666666"]}'}
    record |= {"runs": [{"out": "333"}, {"out": "4444", "keep": True}], "messages": [ASKED, said("55555")]}
    assert list(rl.scan([record], column=column).characters) == lengths


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("runs[0", "Nor is it JMESPath"),
        ("runs[0].ot", "no text that a model wrote"),
        ("length(no)", "cannot be applied"),
    ],
)
def test_a_path_that_finds_nothing_is_refused(column, message):
    with pytest.raises(rl.InputError, match=message):
        rl.scan([{"runs": [{"out": LOOP}]}], column=column)


@pytest.mark.parametrize("column", [None, "message.content", "message"])
def test_with_a_message_on_each_line_the_users_lines_are_left_out(column):
    lines = [{"type": turn["role"], "message": turn} for turn in (ASKED, said(FINE))]
    assert rl.scan([{"type": "summary"}, *lines], column=column)[["record", "loops"]].values.tolist() == [[3, 0]]


def test_in_a_log_of_events_only_the_models_are_read():
    events = [
        {"type": "queue-operation", "sessionId": "a", "content": LOOP},
        ASKED,
        {"payload": {"type": "function_call", "name": "run", "arguments": json.dumps({"note": LOOP})}},
        {"payload": {"type": "function_call_output", "output": LOOP}},
        {"payload": item(FINE)},
    ]
    assert rl.scan(events)[["record", "loops"]].values.tolist() == [[3, 1], [5, 0]]


def talk(*answers):
    return [turn for answer in answers for turn in ({"role": "user", "content": "Go on."}, said(answer))]


def work(*steps, label=None, request="Fix it."):
    turns = [{"role": "user", "content": request}]
    for number, (command, result) in enumerate(steps):
        arguments = ({"command": command} if command else {}) | ({label: f"Try no. {number}"} if label else {})
        turns += [said("Checking.", tool_calls=[call(arguments)]), {"role": "tool", "content": result}]
    return turns


def as_requests(turns):
    return [
        {"messages": turns[:place], "choices": [{"message": turn}]}
        for place, turn in enumerate(turns)
        if turn["role"] == "assistant"
    ]


def as_growing_history(turns):
    return [{"messages": turns[: place + 1]} for place in range(len(turns))]


@pytest.mark.parametrize("logged", [lambda turns: [{"messages": turns}], list, as_requests, as_growing_history])
@pytest.mark.parametrize(
    ("turns", "loops"),
    [
        (talk(FINE, FINE, FINE, FINE, "Or at seven."), "00110"),
        (talk(FINE, FINE, "Or at seven.", FINE), "0000"),
        (talk(*["Yes."] * 4), "0000"),
        (work(*[("ls", "empty")] * 4), "0011"),
        (work(*[("ls", "empty"), ("pwd", "/")] * 3), "000011"),
        (work(*[("status", f"{done}%") for done in range(6)]), "000000"),
        (work(*[("status", "running")] * 2, ("status", "done"), ("fetch", "42")), "0000"),
        (work(*[("status", f"Rows: {rows}") for rows in range(4)]), "0000"),
        (work(*[(f"open {page}", f"Page {page}") for page in "abcdefg"] * 3), "0" * 14 + "1" * 7),
        (work(*[step for name in "abc" for step in ((f"edit {name}", "Saved"), ("test", "Passed"))]), "000000"),
        (work(("ls", "a b"), ("cat a", "1"), ("cat b", "2"), ("ls", "a b"), ("ls", "a b"), ("ls", "a b")), "000001"),
        (work(*[("test", f"1 failed in {seconds}s") for seconds in (0.98, 1.02, 0.5)]), "001"),
        (work(*[("make", "No rule")] * 3, label="description"), "001"),
        (work(*[("make", "No rule"), (None, "")] * 3, label="thought"), "000010"),
        (work(*[(None, "")] * 4, label="thought"), "0000"),
        (work(*[(None, "Added")] * 4, label="description"), "0000"),
        ([turn for ask in "ABC" for turn in work(("ls", "empty"), request=ask)], "000"),
        ([turn for ask in "AAA" for turn in work(("ls", "empty"), request=ask)], "001"),
        (work(*[(f"cat {name}", "") for name in "abcd"]), "0000"),
    ],
)
def test_the_same_turn_again_is_a_loop_however_the_conversation_is_logged(logged, turns, loops):
    table = rl.scan(logged(turns))
    assert "".join(map(str, table.loops)) == loops
    assert set(table.kind.dropna()) <= {"across_turns"}
    assert rl.scan(logged(turns), exact_only=True).loops.sum() == 0


def test_a_run_that_is_marked_as_failed_is_scanned():
    turns = work(*[("ls", "empty")] * 3)
    assert list(rl.scan([{"status": "failed", "messages": turns}]).loops) == [0, 0, 1]
    assert list(rl.scan([{"error": "too many steps", "messages": turns[:-1]}]).loops) == [0, 0, 1]


def test_results_are_matched_to_their_calls_in_whatever_order_they_come():
    calls = [call({"command": name}) | {"id": name} for name in ("ls", "pwd")]
    results = [{"role": "tool", "tool_call_id": name, "content": name.upper()} for name in ("ls", "pwd")]
    turns = [turn for order in (1, -1, 1) for turn in (said(tool_calls=calls), *results[::order])]
    assert list(rl.scan([{"messages": turns}]).loops) == [0, 0, 1]


def test_the_same_calls_again_in_one_batch_are_a_loop_unless_they_bring_news():
    calls = [call({"port": "Leith"}, "tide"), call({"port": "Leith"}, "wind")] * 3
    news = [{"role": "tool", "content": f"Reading {number}"} for number in range(6)]
    records = [chat(tool_calls=calls), chat(tool_calls=calls[:4]), {"messages": [ASKED, said(tool_calls=calls), *news]}]
    assert list(rl.scan(records).loops) == [1, 0, 0]


def test_separate_requests_and_conversations_may_get_the_same_answer():
    assert list(rl.scan([blocks(text_block(FINE))] * 4).loops) == [0] * 4
    lines = [turn | {"session_id": number} for number in range(1, 5) for turn in talk(FINE)]
    assert list(rl.scan(lines).loops) == [0] * 4
    assert list(rl.scan([{"messages": talk(LOOP, FINE)}] * 2).loops) == [1, 0, 1, 0]


@settings(max_examples=25)
@given(st.lists(st.integers(0, 2), max_size=12))
def test_a_history_that_is_sent_again_counts_each_turn_once(speaking):
    answers, records = {0: [], 1: [], 2: []}, []
    for size, conversation in enumerate([0, *speaking], start=1):
        answers[conversation].append("x" * size)
        records.append({"messages": [{"role": "system", "content": f"It is {size}."}, *talk(*answers[conversation])]})
    assert list(rl.scan(records).characters) == list(range(1, len(records) + 1))


def test_long_keys_and_deep_nesting_cost_little():
    record = {"text": FINE, "k" * 100_000: {str(number): 1 for number in range(10_000)}}
    rl.scan([FINE])
    tracemalloc.start()
    try:
        assert len(rl.scan([record])) == 1
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    for _ in range(2000):
        record = {"response": record}
    with pytest.raises(rl.InputError, match="nested too deeply"):
        rl.scan([record])


KEYS = "text response output choices candidates message messages content parts role type tool_calls function arguments"
VALUES = st.recursive(
    st.sampled_from([None, True, 1, "", "user", "assistant", "text", "tool_use", '[{"role": 1}]', "\ud83d", LOOP]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150)
@given(
    st.dictionaries(st.sampled_from([*KEYS.split(), "done", "a.b"]), VALUES), st.sampled_from([None, "output", "*[0]"])
)
def test_any_record_is_read_or_refused_with_a_reason(record, column):
    try:
        assert (rl.scan([record], column=column).record == 1).all()
    except rl.InputError as error:
        assert "--column" in str(error) or "streamed" in str(error) or "damaged" in str(error)


def test_tables_and_objects_in_python_are_read_like_files():
    class Reply:
        def model_dump(self, mode):
            return chat(LOOP)

    frame = pd.DataFrame({"text": [LOOP, None, FINE], "model": ["a", "a", None]}, index=[7, 8, 9])
    table = rl.scan(frame, by="model")
    assert table[["record", "loops", "by_model"]].values.tolist() == [[1, 1, "a"], [3, 0, "(missing)"]]
    assert list(rl.scan(frame.text).loops) == list(rl.scan(frame.dropna(subset="text").to_dict("list")).loops) == [1, 0]
    assert list(rl.scan(Reply()).loops) == list(rl.scan([talk(LOOP)]).loops) == [1]
    for wrong, message in [(LOOP, "put it in a list"), ([[1, 2]], "not ids"), (3, "not int"), ([], "no text")]:
        with pytest.raises(rl.InputError, match=message):
            rl.scan(wrong)


@pytest.mark.skipif(not CASES.is_dir(), reason="the logs shaped after bug reports are not beside this checkout")
@pytest.mark.parametrize("folder", [CASES, CASES / "open"], ids=["cases", "open"])
def test_logs_shaped_after_bug_reports_get_the_right_verdicts(folder, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["check.py", str(folder)])
    monkeypatch.setattr("replication_lib.detect.scan.outputs.scan_page", lambda *_: "")  # the slow part, tested apart
    with pytest.raises(SystemExit) as exit_:
        runpy.run_path(str(CASES / "check.py"))
    assert not exit_.value.code, capsys.readouterr().out
