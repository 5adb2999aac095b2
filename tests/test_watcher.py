import random
import re

import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from test_detection import PIECES, SENTENCE, WANTED, copies_of, numbered, prose, seeded

import replication_lib as rl


def first_alarm(text, prompt=None, piece=5):
    watcher = rl.LoopWatcher(prompt)
    alarms = (watcher.feed(text[start : start + piece]) for start in range(0, len(text), piece))
    return next(filter(None, alarms), None)


@seeded
@given(PIECES, st.integers(0, 99), st.sampled_from([None, "Say it 20 times."]), st.sampled_from([None, "length"]))
def test_closing_gives_the_whole_texts_verdict_however_it_was_cut(text, seed, prompt, reason):
    rng, watcher = random.Random(seed), rl.LoopWatcher(prompt)
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randrange(30)))
    for start, stop in zip([0, *cuts], [*cuts, len(text)], strict=True):
        if loop := watcher.feed(text[start:stop]):
            assert text[loop.onset : loop.first_copy_end] == loop.unit
            assert loop.end <= stop
    assert watcher.close(reason) == rl.find_loops(text, prompt, finish_reason=reason)


@pytest.mark.parametrize("script", ["latin", "chinese"])
@pytest.mark.parametrize(("kind", "copies_read"), [("exact", 4), ("counting", 8), ("template", 15), ("reworded", 4)])
def test_the_alarm_comes_early_with_the_first_copy(kind, copies_read, script):
    copies, lead_in = copies_of(kind, script), "Very well:\n\n"
    loop = first_alarm(lead_in + "".join(copies))
    assert loop.kind == kind
    assert loop.end <= len(lead_in + "".join(copies[:copies_read]))
    # An exact stretch begins with the line break that the lead-in shares with it.
    shift = kind == "exact"
    assert (loop.onset + shift, loop.first_copy_end + shift) == (len(lead_in), len(lead_in + copies[0]))


@pytest.mark.parametrize("name", WANTED)
def test_wanted_repetition_raises_no_alarm_on_the_way(name):
    assert first_alarm(WANTED[name], piece=16) is None


def test_what_was_asked_for_raises_the_alarm_only_once_it_overruns():
    loop = first_alarm(SENTENCE * 60, "Say something 20 times.")
    assert 20 < loop.length / len(SENTENCE) < 25


def test_the_alarm_ends_when_the_text_moves_on():
    watcher = rl.LoopWatcher()
    assert watcher.feed(SENTENCE * 5)
    assert watcher.feed(prose(2)) is None
    assert [loop.at_end for loop in watcher.close()] == [False]


def test_a_loop_keeps_its_first_copy_after_that_has_left_the_window():
    lead_in, watcher = prose(50) + "\n", rl.LoopWatcher()
    text = lead_in + numbered("Apple", 4000)
    *_, loop = (watcher.feed(text[start : start + 8000]) for start in range(0, len(text), 8000))
    assert (loop.onset, loop.unit, loop.end) == (len(lead_in), "1. Apple\n", len(text))


def test_a_look_reads_one_window_so_a_longer_loop_is_found_only_on_closing():
    watcher = rl.LoopWatcher()
    assert watcher.feed(prose(250) * 3) is None
    assert watcher.close()


@pytest.mark.parametrize(("fences", "fires"), [(1, False), (2, True)])
def test_a_code_fence_is_remembered_after_it_left_the_window(fences, fires):
    assert bool(first_alarm("```\n" * fences + prose(700) + SENTENCE * 6, piece=18_000)) == fires


def test_misuse_is_refused():
    watcher = rl.LoopWatcher()
    with pytest.raises(rl.InputError, match="string"):
        watcher.feed(None)
    assert watcher.close() == []
    with pytest.raises(rl.InputError, match="closed"):
        watcher.feed("a")


def run_example(mark, **names):
    """Run the example in the manual that holds these words."""
    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    (example,) = (code for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if mark in code)
    names["rl"] = rl
    exec(example, names)
    return names


def test_the_manuals_first_example_keeps_the_first_copy():
    assert run_example("Name thirty fruits")["kept"] == "Fruit:\n1. Apple\n"


def test_the_manuals_stopping_criterion_stops_a_looping_model():
    from helpers import PYTHIA
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = AutoModelForCausalLM.from_pretrained(PYTHIA).float(), AutoTokenizer.from_pretrained(PYTHIA)
    names = run_example(
        "StoppingCriteria", model=model, tokenizer=tokenizer, prompt="red green blue " * 3 + "red green blue"
    )
    new = names["ids"][0, names["inputs"].input_ids.shape[1] :]
    assert len(new) < 100
    assert rl.find_loops(tokenizer.decode(new))[-1].at_end
