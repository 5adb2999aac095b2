"""The proxy, driven by OpenAI's own client, and `cure` on a served model."""

import gzip
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import openai
import pytest
from helpers import ROOT
from scripted import Scripted, pieces, running, whole

import replication_lib as rl
from replication_lib.cli import main
from replication_lib.detect.reasoning import split_reasoning
from replication_lib.serve.proxy import HEADER, Proxy

SENTENCE = "The ferry leaves from the north pier. "
LOOP = {"content": "Well, 猫. " + SENTENCE * 80, "finish": "length"}
GOOD = {"content": "Take the early boat, 猫 🦜, and bring a coat."}
ASK = {"model": "m", "messages": [{"role": "user", "content": "When does it leave?"}]}
PENALTIES = ("repeat_penalty", "repetition_penalty", "frequency_penalty")


def cured_by_a_penalty(looping, good=GOOD):
    return lambda request: good if request.keys() & PENALTIES else looping


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(answer, owner="llamacpp", cut=10**6, pause=0, **options):
            server = Scripted(answer if callable(answer) else lambda _: answer, owner, cut, pause)
            upstream = stack.enter_context(running(server))
            base = stack.enter_context(running(Proxy(upstream, **options)))
            plain = stack.enter_context(httpx.Client(base_url=base, trust_env=False))
            client = stack.enter_context(openai.OpenAI(base_url=base, api_key="secret-key", max_retries=0))
            return SimpleNamespace(
                server=server, upstream=upstream, base=base, chat=client.chat.completions, http=plain
            )

        yield start


def asked(served, stream, **more):
    """Return the reply as the client puts it together."""
    if not stream:
        return served.chat.create(**ASK | more)
    with served.chat.stream(**ASK | more, stream_options={"include_usage": True}) as events:
        assert len({event.chunk.id for event in events if event.type == "chunk"}) == 1
        return events.current_completion_snapshot


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


@pytest.mark.parametrize("cut", [1, 7, 10**6])
@pytest.mark.parametrize(
    "turn", [GOOD, GOOD | {"reasoning_content": "Hm."}, {"arguments": '{"a": "猫"}', "finish": "tool_calls"}]
)
@pytest.mark.parametrize("hold", [False, True])
def test_a_reply_with_no_alarm_passes_unchanged_wherever_its_bytes_are_cut(serve, cut, turn, hold):
    served = serve(turn, cut=cut, hold=hold)
    raw = served.chat.with_raw_response.create(**ASK)
    assert (raw.http_response.json(), raw.headers[HEADER]) == (whole(turn), "passed")
    direct = httpx.post(f"{served.upstream}/chat/completions", json=ASK | {"stream": True}, trust_env=False)
    assert served.http.post("chat/completions", json=ASK | {"stream": True}).content == direct.content
    assert served.server.headers[0]["Authorization"] == "Bearer secret-key"


def test_images_structures_other_paths_and_errors_pass_as_they_are(serve):
    served = serve(
        lambda request: {"status": 429} if request["model"] == "busy" else LOOP if request.get("n") else GOOD
    )
    image = [
        {"type": "text", "text": "What is it?"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}},
    ]
    request = {
        "model": "m",
        "messages": [{"role": "user", "content": image}],
        "response_format": {"type": "json_object"},
    }
    served.chat.create(**request)
    assert request.items() <= served.server.requests[0].items()
    assert served.chat.create(**ASK, n=2).choices[0].message.content == LOOP["content"]
    with pytest.raises(openai.RateLimitError, match="No") as refusal:
        served.chat.create(**ASK | {"model": "busy"})
    assert refusal.value.response.headers["Retry-After"] == "7"
    other = served.http.put(served.base.removesuffix("/v1") + "/api/x?q=%20", content="body")
    assert (other.status_code, other.text, other.headers["X-Own"]) == (307, "PUT /api/x?q=%20 body", "kept")


@pytest.mark.parametrize(("stream", "hold"), [(False, False), (True, True)])
def test_a_loop_is_stopped_early_and_asked_again_and_every_attempt_is_counted(serve, stream, hold):
    served = serve(cured_by_a_penalty(LOOP), pause=0.002, hold=hold)
    reply = asked(served, stream)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (GOOD["content"], "stop")
    assert eventually(lambda: len(served.server.written) == 2) and max(served.server.written) < 200
    assert served.server.requests[1]["messages"] == ASK["messages"]
    wasted = reply.usage.completion_tokens - len(pieces(GOOD["content"]))
    assert 3 * len(pieces(SENTENCE.strip())) <= wasted <= max(served.server.written) and reply.usage.prompt_tokens == 20
    assert served.http.post("chat/completions", json=ASK | {"stream": stream}).headers[HEADER] == "asked-again"


@pytest.mark.parametrize(
    ("owner", "fields"),
    [
        ("llamacpp", {"repeat_penalty", "repeat_last_n"}),
        ("vllm", {"repetition_penalty", "continue_final_message", "add_generation_prompt"}),
        ("library", {"frequency_penalty"}),
        ("someone", {"frequency_penalty"}),
    ],
)
def test_a_live_reply_resumes_from_its_first_copy_with_only_what_the_server_honours(serve, owner, fields):
    served = serve(cured_by_a_penalty(LOOP, {"content": " " + GOOD["content"]}), owner)
    message = asked(served, True, max_tokens=300).choices[0].message
    assert message.role == "assistant" and message.content.endswith("pier. " + GOOD["content"])
    assert message.content.count("ferry") <= 5
    first, second = served.server.requests
    assert second.keys() - first.keys() == fields and 200 < second["max_tokens"] < 280
    assert second["messages"][1] == {"role": "assistant", "content": "Well, 猫. " + SENTENCE}
    assert len(second["messages"]) == 2 + (owner == "someone")


def test_a_live_reply_is_not_held_back(serve):
    served = serve(GOOD | {"breaks_at": 3, "hangs": 30})
    with served.chat.create(**ASK, stream=True) as chunks:
        assert [next(chunks).choices[0].delta.content for _ in range(3)] == [None, "Take", " the"]
    assert eventually(lambda: served.server.written == [3])  # and the client's leaving has stopped the server


def test_a_client_that_gives_up_on_a_whole_reply_stops_the_server(serve):
    served = serve(GOOD | {"breaks_at": 3, "hangs": 30})
    with pytest.raises(openai.APITimeoutError):
        served.chat.create(**ASK, timeout=0.3)
    assert eventually(lambda: served.server.written == [3])


@pytest.mark.parametrize("retry", [LOOP, {"status": 400}, GOOD | {"breaks_at": 2}])
def test_a_loop_that_cannot_be_cured_is_cut_off_within_the_retries(serve, retry):
    served = serve(cured_by_a_penalty(LOOP, retry))
    raw = served.chat.with_raw_response.create(**ASK)
    assert (raw.parse().choices[0].message.content, raw.headers[HEADER]) == ("Well, 猫. " + SENTENCE, "cut-off")
    assert len(served.server.requests) == (4 if retry is LOOP else 2)


@pytest.mark.parametrize("stream", [False, True])
def test_a_loop_in_reasoning_ends_in_an_answer(serve, stream):
    served = serve(cured_by_a_penalty({"reasoning_content": LOOP["content"], "finish": "length"}))
    message = asked(served, stream, max_tokens=40).choices[0].message
    assert message.content == GOOD["content"] and message.reasoning_content.startswith("Well, 猫. " + SENTENCE)
    assert served.server.requests[1]["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.parametrize("stream", [False, True])
def test_real_reasoning_that_loops_ends_in_an_answer(serve, stream):
    if not (path := ROOT.parent / "shared" / "data" / "labelled_outputs.jsonl.gz").exists():
        pytest.skip("the labelled outputs are not beside this checkout")
    with gzip.open(path, "rt", encoding="utf-8") as file:
        rows = [row for row in map(json.loads, file) if row["source"] == "cot-loop" and row["label"] == "loop"]
    traces = [row["text"].removeprefix("<think>") for row in rows if "</think>" not in row["text"]][:3]
    assert traces
    for trace in traces:
        served = serve(cured_by_a_penalty({"content": f"<think>{trace}", "finish": "length"}))
        assert split_reasoning(asked(served, stream).choices[0].message.content)[1] == GOOD["content"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_cured", [False, True])
def test_a_loop_in_a_tools_arguments_never_ends_in_half_a_call(serve, stream, is_cured):
    looping = {"arguments": '{"note": "' + LOOP["content"], "finish": "length"}
    good = {"arguments": '{"note": "Go."}', "finish": "tool_calls"}
    (choice,) = asked(serve(cured_by_a_penalty(looping, good if is_cured else looping)), stream).choices
    assert [call.function.arguments for call in choice.message.tool_calls or []] == [good["arguments"]] * is_cured
    assert choice.finish_reason == ("tool_calls" if is_cured else "length")


def test_a_live_reply_does_not_say_again_what_came_before_a_looping_call(serve):
    looping = {"content": "Let me save it.", "arguments": '{"note": "' + LOOP["content"], "finish": "length"}
    served = serve(cured_by_a_penalty(looping, {"arguments": '{"note": "Go."}', "finish": "tool_calls"}))
    assert asked(served, True).choices[0].message.content == "Let me save it."
    assert served.server.requests[1]["messages"][-1] == {"role": "assistant", "content": "Let me save it."}


def test_a_request_that_only_mentions_a_mark_of_reasoning_opens_none(serve):
    reply = asked(serve(cured_by_a_penalty(LOOP)), False, messages=[{"role": "user", "content": "Is <think> a tag?"}])
    assert reply.choices[0].message.content == GOOD["content"]


@pytest.mark.parametrize(("hangs", "status"), [(0, 502), (30, 504)])
def test_a_server_that_breaks_off_or_hangs_gives_an_error_and_not_half_a_reply(serve, hangs, status):
    served = serve(GOOD | {"breaks_at": 4, "hangs": hangs}, timeout=0.3)
    with pytest.raises(openai.APIStatusError) as failure:
        served.chat.create(**ASK)
    assert failure.value.status_code == status
    with pytest.raises(openai.APIError, match="server"):
        list(served.chat.create(**ASK, stream=True))


def test_a_server_that_is_not_there_is_named():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        with running(Proxy(f"http://127.0.0.1:{unlistening.getsockname()[1]}/v1")) as base:
            reply = httpx.post(f"{base}/chat/completions", json=ASK, trust_env=False)
    assert reply.status_code == 502 and "could not be reached" in reply.json()["error"]["message"]


def test_another_hosts_name_and_a_huge_request_are_refused(serve, monkeypatch):
    monkeypatch.setattr("replication_lib.serve.proxy.LARGEST_REQUEST", 1000)
    served = serve(GOOD)
    assert served.http.post("chat/completions", json=ASK, headers={"Host": "page.example"}).status_code == 403
    assert served.http.post("chat/completions", json=ASK | {"user": "x" * 1000}).status_code == 413
    assert not served.server.requests


def test_streams_at_once_are_not_mixed_up(serve):
    served = serve(lambda request: {"content": f"This is for {request['user']}, and no one else."}, pause=0.001)
    with ThreadPoolExecutor(12) as pool:
        replies = pool.map(lambda name: asked(served, True, user=name).choices[0].message.content, "abcdefghijkl")
    assert list(replies) == [f"This is for {name}, and no one else." for name in "abcdefghijkl"]


def test_the_log_is_private_holds_no_key_and_is_read_by_scan_and_cure(serve, tmp_path, capsys):
    log = tmp_path / "log.jsonl"
    served = serve(cured_by_a_penalty(LOOP), log=log)
    delivered = [asked(served, stream).choices[0].message.content for stream in (False, True)]
    records = list(map(json.loads, log.read_text().splitlines()))
    assert [record["response"]["choices"][0]["message"]["content"] for record in records] == delivered
    assert "secret" not in log.read_text() and log.stat().st_mode & 0o077 == 0
    assert list(rl.scan(log, by="guard").by_guard) == ["asked-again", "resumed"]
    flags = ["--server", served.upstream, "--model", "m", "--tasks", "0", "--out", str(tmp_path)]
    assert main(["cure", str(log), *flags]) == 0
    said = capsys.readouterr().out
    assert "Of 1 request, 1 loops" in said and f"repetition-lab serve --upstream {served.upstream}" in said


def test_cure_recommends_only_what_the_server_can_run_and_shows_the_system_prompt(serve, monkeypatch):
    def answer(request):
        penalty = request.get("frequency_penalty")
        if "When" in request["messages"][-1]["content"]:
            return GOOD if penalty else LOOP
        return {"content": "Otherwise." if penalty else "So."}

    monkeypatch.setenv("REPETITION_LAB_API_KEY", "mine")
    served, options = serve(answer, "library"), {"tasks": 0, "system_prompt": "Be <b>brief</b>."}
    result = rl.cure("m", ["When?", "How?"], server=served.upstream, **options)
    harms = dict(zip(result.scores.remedy, result.scores.harm, strict=True))
    assert harms == {"guard": 0, "none": 1, "frequency_penalty": 1}
    assert list(result.deploy) == ["Ollama"] and "Be <b>brief</b>." in result.deploy["Ollama"]
    assert "Be &lt;b&gt;brief" in result._repr_html_() and "<b>brief" not in result._repr_html_()
    assert served.server.headers[0]["Authorization"] == "Bearer mine"
    with pytest.raises(rl.InputError, match="Ollama cannot run repetition penalty"):
        rl.cure("m", ["When?"], server=served.upstream, remedies=["repetition_penalty=1.1"])


def test_cure_does_not_judge_unfinished_reasoning(serve):
    thinking = {"reasoning_content": "Let me see what is", "finish": "length"}
    served = serve(lambda request: GOOD if request.get("chat_template_kwargs") else thinking)
    with pytest.raises(rl.InputError, match="still reasoning"):
        rl.cure("m", ["When?"], server=served.upstream, tasks=0)
    result = rl.cure("m", ["When?"], server=served.upstream, tasks=0, template_options={"enable_thinking": False})
    assert result.recommended == "none"


def test_the_command_listens_on_loopback_without_torch(serve):
    served = serve(cured_by_a_penalty(LOOP))
    code = "import sys; sys.modules['torch'] = None; from replication_lib.cli import main; main(sys.argv[1:])"
    command = [sys.executable, "-c", code, "serve", "--upstream", served.upstream, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            base = process.stderr.readline().split()[5]
            assert base.startswith("http://127.0.0.1:")
            with openai.OpenAI(base_url=base, api_key="none") as client:
                assert client.chat.completions.create(**ASK).choices[0].message.content == GOOD["content"]
        finally:
            process.terminate()


@pytest.mark.parametrize("address", ["localhost:8080", "http://localhost:8080", "http://me:word@localhost/v1"])
def test_a_bad_address_is_refused(address, capsys):
    assert main(["serve", "--upstream", address]) == 1
    assert "word@" not in capsys.readouterr().err
