"""The logs of agents, evaluations and tracers: one story, told in each layout, gets one verdict."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replication_lib as rl
from replication_lib.detect.scan.archives import zipfile
from replication_lib.detect.scan.requests import answered_requests

LOOP = "The tide table is on the wall. " * 7
FINE = "High water is at six."
# Only the user and the tool repeat themselves within a text. The model makes one call three times.
TASK, RESULT = "Why does it say " + "low tide, " * 30, "No such harbour. " * 9
ARGUMENTS = {"command": "tides --port Leith"}
SAID = ["Let me look.", "Once more.", "One last try."]


def message(role, content, **more):
    return {"role": role, "content": content, **more}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def claude_code():
    def line(role, content, **more):
        return {"type": role, "sessionId": "s", "message": message(role, content, **more)}

    yield {"type": "queue-operation", "sessionId": "s", "content": TASK}
    yield line("user", TASK)
    for step in SAID:
        yield line("assistant", [text(step)], id=step)
        for name in ("a", "b"):  # the first result comes before the second call
            yield line("assistant", [{"type": "tool_use", "id": name, "name": name, "input": ARGUMENTS}], id=step)
            yield line("user", [{"type": "tool_result", "tool_use_id": name, "content": RESULT}])
    yield line("assistant", [text(LOOP)]) | {"isApiErrorMessage": True}
    yield line("assistant", [text(FINE)], id="end")


def codex():
    items = [{"type": "message", **message("user", [text(TASK, "input_text")])}]
    for number, step in enumerate(SAID):
        output = f"Chunk ID: f{number}\nWall time: 0.{number} seconds\n{RESULT}"
        items += [
            {"type": "reasoning", "summary": [text(step, "summary_text")], "content": None},
            {"type": "function_call", "name": "shell", "call_id": step, "arguments": json.dumps(ARGUMENTS)},
            {"type": "function_call_output", "call_id": step, "output": output},
        ]
    for item in [*items, {"type": "message", **message("assistant", [text(FINE, "output_text")])}]:
        yield {"type": "response_item", "payload": item}
        yield {"type": "event_msg", "payload": {"type": "exec_command_end", "output": RESULT}}


def pi():
    turns = [message("user", [text(TASK)]), {"role": "bashExecution", "command": "ls", "output": RESULT}]
    for step in SAID:
        call = {"type": "toolCall", "id": step, "name": "bash", "arguments": ARGUMENTS}
        turns += [message("assistant", [text(step), call]), message("toolResult", [text(RESULT)], toolCallId=step)]
    return [{"type": "message", "message": turn} for turn in [*turns, message("assistant", [text(FINE)])]]


def copilot():
    yield {"type": "user.message", "data": {"content": TASK}}
    for step in SAID:
        call = {"toolCallId": step, "name": "bash", "arguments": ARGUMENTS, "type": "function"}
        yield {"type": "assistant.message", "data": {"content": "", "toolRequests": [call], "reasoningText": step}}
        yield {"type": "assistant.reasoning", "data": {"content": step}}
        yield {"type": "tool.execution_start", "data": call}
        yield {"type": "tool.execution_complete", "data": {"toolCallId": step, "result": {"content": RESULT}}}
    yield {"type": "assistant.message", "data": {"content": FINE}}


def openhands():
    yield {"source": "agent", "action": "system", "args": {"content": TASK}}
    yield {"source": "user", "action": "message", "message": TASK, "args": {"content": TASK}}
    for step in SAID:
        yield {"source": "agent", "action": "run", "args": ARGUMENTS | {"thought": step}}
        yield {"source": "agent", "observation": "run", "content": RESULT, "extras": {}}
    yield {"source": "agent", "action": "message", "args": {"content": FINE}}


def openhands_sdk():
    yield {"source": "user", "kind": "MessageEvent", "llm_message": message("user", [text(TASK)])}
    for step in SAID:
        call, ids = {"id": step, "name": "terminal", "arguments": json.dumps(ARGUMENTS)}, {"tool_call_id": step}
        yield {"source": "agent", "kind": "ActionEvent", "thought": [text(step)], "tool_call": call, **ids}
        yield {"source": "environment", "kind": "ObservationEvent", "observation": {"content": [text(RESULT)]}, **ids}
    yield {"source": "agent", "kind": "MessageEvent", "llm_message": message("assistant", [text(FINE)])}


def swe_agent():
    steps = [(step, "tides", RESULT) for step in SAID] + [(FINE, "", "")]
    trajectory = [
        {"thought": thought, "action": action, "observation": seen, "response": f"{thought}\n{action}"}
        for thought, action, seen in steps
    ]
    return [{"trajectory": trajectory, "history": [message("user", TASK), message("assistant", LOOP, is_demo=True)]}]


def messages():
    turns = [message("user", TASK)]
    for step in SAID:
        call = {"id": step, "type": "function", "function": "bash", "arguments": ARGUMENTS}
        turns += [message("assistant", step, tool_calls=[call]), message("tool", RESULT, tool_call_id=step)]
    return [*turns, message("assistant", FINE)]


def inspect():
    output = {"choices": [{"message": message("assistant", FINE), "stop_reason": "max_tokens"}]}
    return [{"id": 1, "epoch": 1, "input": TASK, "messages": messages(), "output": output}]


def exchanges():
    turns = messages()
    return [(turns[:place], turn) for place, turn in enumerate(turns) if turn["role"] == "assistant"]


def langfuse():
    for asked, turn in exchanges():
        yield {"type": "GENERATION", "traceId": "t", "input": json.dumps(asked), "output": json.dumps(turn)}
        yield {"type": "TOOL", "traceId": "t", "input": ARGUMENTS, "output": RESULT}


def litellm():
    for asked, turn in exchanges():
        response = {"choices": [{"message": turn}]}
        yield {"call_type": "acompletion", "status": "success", "messages": asked, "response": response}
        yield {"call_type": "aembedding", "status": "success", "messages": TASK, "response": {"data": [[0.5]]}}


def span_attributes():
    def with_parts(turn):
        if turn["role"] == "tool":
            return {"role": "tool", "parts": [{"type": "tool_call_response", "response": turn["content"]}]}
        calls = [{"type": "tool_call", "name": "bash", "arguments": ARGUMENTS} for _ in turn.get("tool_calls", [])]
        return {"role": turn["role"], "parts": [{"type": "text", "content": turn["content"]}, *calls]}

    for asked, turn in exchanges():
        said = {"gen_ai.output.messages": json.dumps([with_parts(turn)])}
        yield {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps([*map(with_parts, asked)]), **said}
        yield {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": RESULT}
    yield {"gen_ai.operation.name": "invoke_agent", **said}


def spans():
    return [{"kind": "CLIENT", "context": {"span_id": "0x1"}, "attributes": some} for some in span_attributes()]


def otlp():
    listed = [[{"key": key, "value": {"stringValue": some[key]}} for key in some] for some in span_attributes()]
    return [{"resourceSpans": [{"scopeSpans": [{"spans": [{"spanId": "1", "attributes": some} for some in listed]}]}]}]


def openhands_evaluation():
    return [{"instance_id": "tides-1", "instruction": TASK, "history": list(openhands())}]


def langfuse_trace():
    return [{"id": "t", "input": TASK, "output": FINE, "observations": list(langfuse())}]


AGENTS = [claude_code, codex, pi, copilot, openhands, openhands_sdk, openhands_evaluation, swe_agent, inspect]


def saved(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("suffix", [".jsonl", ".json"])
@pytest.mark.parametrize("layout", [*AGENTS, langfuse, langfuse_trace, litellm, spans, otlp])
def test_each_turn_counts_once_and_only_the_third_call_loops(layout, suffix, tmp_path):
    table = rl.scan(saved(tmp_path / f"log{suffix}", layout()))
    assert table[["turn", "loops"]].values.tolist() == [[1, 0], [2, 0], [3, 1], [4, 0]]
    assert (table.kind[2], table.characters[3]) == ("across_turns", len(FINE))
    assert "a request for 4" in table.attrs["read"]


@settings(max_examples=300)
@given(st.data())
def test_a_record_with_any_field_damaged_is_read_or_refused(data):
    records = json.loads(
        json.dumps(list(data.draw(st.sampled_from([*AGENTS, langfuse_trace, litellm, spans, otlp]))()))
    )
    parent, node, key = None, records, 0
    while isinstance(node, dict | list) and node and (parent is None or data.draw(st.integers(0, 3))):
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        parent, node = node, node[key]
    parent[key] = data.draw(st.sampled_from([None, True, 1, "", "a", "\ud83d", [], [1], [[]], {}, {"a": 1}]))
    with suppress(rl.InputError):
        assert rl.scan(records).turn.min() >= 1


def test_a_folder_of_trajectories_is_read(tmp_path):
    saved(tmp_path / "a.traj", swe_agent())
    assert list(rl.scan(tmp_path).loops) == [0, 0, 1, 0]


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD])
def test_an_inspect_archive_gives_each_epoch_with_its_finish_reason(compression, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.eval", "w", compression) as archive:
        archive.writestr("summaries.json", json.dumps([{"text": LOOP}]))
        for epoch in (10, 2):
            archive.writestr(f"samples/1_epoch_{epoch}.json", json.dumps(inspect()[0] | {"epoch": epoch}))
    table = rl.scan(tmp_path / "a.eval")
    assert list(table.loops) == [0, 0, 1, 0] * 2
    assert list(table.id[table.finish_reason == "length"]) == ["1, epoch 2", "1, epoch 10"]
    (tmp_path / "a.eval").write_bytes((tmp_path / "a.eval").read_bytes()[:-30])
    with pytest.raises(rl.InputError, match="not a readable Inspect log"):
        rl.scan(tmp_path / "a.eval")


def test_a_loop_in_reasoning_that_has_a_record_of_its_own_is_found():
    thought = {"type": "reasoning", "summary": [text(LOOP, "summary_text")]}
    items = [message("user", "When?"), thought, {"type": "message", **message("assistant", FINE)}]
    for log in (items, [{"type": "response_item", "payload": item} for item in items]):
        assert rl.scan(log)[["record", "part"]].values.tolist() == [[2, "reasoning"]]


def test_a_result_that_repeats_the_last_turn_counts_only_by_itself():
    turn = {"type": "assistant", "session_id": "s", "message": message("assistant", [text(LOOP)])}
    result = {"type": "result", "session_id": "s", "num_turns": 1, "result": LOOP}
    assert list(rl.scan([turn, result]).record) == list(rl.scan([result]).record) == [1]


def test_a_sample_counts_once_for_all_filters_and_tasks_without_text_are_named(tmp_path):
    def sample(number, resps, options, name="none"):
        arguments = {"gen_args_0": {"arg_0": "When?", **options}}
        return {"doc_id": number, "arguments": arguments, "resps": [[resps]], "filter": name}

    answers = [(number, answer, name) for name in ("strict", "loose") for number, answer in enumerate([LOOP, FINE])]
    saved(tmp_path / "a.jsonl", [sample(number, answer, {"arg_1": {}}, name) for number, answer, name in answers])
    saved(tmp_path / "choice.jsonl", [sample(0, ["-2.5", "False"], {"arg_1": " six"})])
    saved(tmp_path / "perplexity.jsonl", [sample(0, "-250.5", {})])
    for paths in (tmp_path, sorted(tmp_path.iterdir())):
        table = rl.scan(paths)
        assert table[["id", "loops"]].values.tolist() == [["0", 1], ["1", 0]]
        assert all(words in table.attrs["read"] for words in ("choice.jsonl", "perplexity.jsonl", "2 records whose"))


def test_each_answer_of_a_benchmark_keeps_its_turn_and_its_own_reasoning():
    answers = [
        {"question_id": 80 + n, "choices": [{"index": 0, "turns": [FINE, t]}]} for n, t in enumerate([LOOP, "No."])
    ]
    table = rl.scan(answers)[["id", "turn", "loops"]]
    assert table.values.tolist() == [["80", 1, 0], ["80", 2, 1], ["81", 1, 0], ["81", 2, 0]]
    table = rl.scan([{"output": [FINE, "Six."], "thinking": ["Easy.", LOOP]}])
    assert table[["characters", "loops"]].values.tolist() == [[len(FINE) + 5, 0], [len(LOOP) + 4, 1]]


def test_the_requests_that_were_answered_can_be_sent_again(tmp_path):
    def requests(records):
        return [request.messages for request in answered_requests([saved(Path(tmp_path, "a.jsonl"), records)])]

    talk = [
        message("system", "Be brief."),
        message("user", "When?"),
        message("assistant", FINE),
        message("user", "Why?"),
    ]
    whole = [*talk, message("assistant", "The moon.")]
    assert requests([{"messages": whole}] * 2) == requests(whole) == [talk[:2], talk]
    assert requests([{"request": {"system": "Be brief.", "messages": talk[1:]}, "response": FINE}]) == [talk]
    assert requests([{"prompt": "When?", "text": FINE}, {"prompt": "Why?", "error": "busy"}]) == [talk[1:2]]
    assert requests(pi()) == [[message("user", TASK)], None, None, None]
    pictured = message("user", [text("What is this?"), {"type": "image_url", "image_url": {"url": "data:,"}}])
    assert requests([{"messages": [pictured, message("assistant", FINE)]}]) == [None]
