import random
import string

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import replication_lib as rl
from replication_lib.detect import counting, letters, recycled, request

SCRIPTS = {
    "latin": string.ascii_lowercase,
    "cyrillic": "".join(map(chr, range(0x430, 0x450))),
    "thai": "".join(map(chr, range(0xE01, 0xE2F))),
    "chinese": "".join(map(chr, range(0x4E00, 0x5200))),
    "emoji": "".join(map(chr, range(0x1F400, 0x1F43E))),
}
SENTENCE = "The kettle is on the stove. "
seeded = settings(derandomize=True, deadline=None, max_examples=60)


def phrases(script, count, words, seed=0):
    """Phrases that share nothing, of five letters a word, or as much in a wide script."""
    rng, (size, gap) = random.Random(seed), (2, "") if script in ("chinese", "emoji") else (5, " ")
    return [gap.join("".join(rng.choices(SCRIPTS[script], k=size)) for _ in range(words)) for _ in range(count)]


def prose(sentences, seed=1):
    return "".join(f"{phrase}. " for phrase in phrases("latin", sentences, 8, seed))


def numbered(item, count, first=1):
    return "".join(f"{number}. {item}\n" for number in range(first, first + count))


def copies_of(kind, script):
    frame, closing = phrases(script, 2, 4, seed=2)
    slots = phrases(script, 30, 1, seed=3)
    if kind == "reworded":
        # The same sixteen clauses, in another order each time, with new words among them.
        rng, clauses, new = random.Random(0), phrases(script, 16, 6, seed=4), iter(phrases(script, 200, 1, seed=5))
        rounds = [clauses] + [rng.sample(clauses, 16) for _ in range(5)]
        return ["".join(f"{clause} {next(new)}\n" for clause in each) for each in rounds]
    return {
        "exact": [f"{frame}\n"] * 6,
        "counting": [f"{number}. {frame}\n" for number in range(7, 19)],
        "indented counting": [f"   - {frame} {number}\n" for number in range(95, 110)],
        "growing counting": [f"{frame} {' '.join(slots[:size])}\n" for size in range(1, 18)],
        "template": [f"{frame} {slot} {closing}\n" for slot in slots],
        "slot-first template": [f"{slot} {frame} {closing}\n" for slot in slots],
        "slot-last template": [f"- {frame} {closing} {slot}\n" for slot in slots],
        "one-line template": [f"{frame} {slot} {closing}\u3002" for slot in slots],
    }[kind]


def exact_loops_by_brute_force(text, least):
    """Try every unit at every place. A last copy may lack two closing blanks, and blanks alone need to be long."""
    found = []
    for onset in range(len(text)):
        for period in range(1, len(text) - onset):
            unit, end = text[onset : onset + period], onset + period
            while end < len(text) and text[end] == text[end - period]:
                end += 1
            lacking, at_end = (unit * 3)[end - onset :], end >= len(text.rstrip())
            has_copies = not lacking or (lacking.isspace() and len(lacking) <= 2 and len(lacking) < period)
            is_long = end - onset >= (4 * least if unit.isspace() and not at_end else least)
            is_whole = onset == 0 or text[onset - 1] != unit[-1]
            if has_copies and is_long and is_whole and (unit * 2).find(unit, 1) == period:
                found.append((onset, unit, end - onset, at_end, "exact"))
    return [
        loop
        for loop in found
        if not any(
            other != loop and other[0] <= loop[0] and other[0] + other[2] >= loop[0] + loop[2] for other in found
        )
    ]


COPIES = st.builds(
    lambda unit, copies, short: (unit * copies)[: max(1, len(unit) * copies - short)],
    st.text("a ", min_size=1, max_size=24),
    st.integers(1, 5),
    st.integers(0, 3),
)


@settings(max_examples=150)
@given(st.lists(COPIES, max_size=4).map("".join), st.integers(12, 40))
def test_exact_loops_agree_with_brute_force(text, least):
    assert rl.find_loops(text, exact_only=True, min_bytes=least) == exact_loops_by_brute_force(text, least)


@pytest.mark.parametrize("unit", ["我不知道这个问题。", "ไม่รู้เลย", "لا أعرف، ", "🦜🦚 a", "ha", SENTENCE])
def test_a_loop_is_found_in_any_script_and_counted_in_characters(unit):
    (loop,) = rl.find_loops("猫!" + unit * 40 + "丁?")
    assert loop == (2, unit, 40 * len(unit), False, "exact")


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        ((SENTENCE * 3).strip(), 1),
        ((SENTENCE * 3)[:-2], 0),
        (SENTENCE * 2, 0),
        ("no no no no", 0),
        ("Title\n" + "=" * 80 + "\nText", 0),
        ("Wow" + "!" * 80, 1),
        ("Wow" + "!" * 300 + " Well.", 1),
        (("start " + "ab" * 40) * 3, 1),
        (SENTENCE * 3 + "Then: " + "no, " * 20, 2),
    ],
)
def test_what_counts_as_a_loop(text, loops):
    assert len(rl.find_loops(text)) == loops


def test_a_very_long_unit_is_found():
    unit = " ".join(map(str, range(60_000))) + "\n"
    assert rl.find_loops("Go:" + unit * 3) == [(3, unit, 3 * len(unit), True, "exact")]


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("has_lead_in", [False, True])
@pytest.mark.parametrize(
    "kind",
    [
        *("counting", "indented counting", "growing counting", "reworded"),
        *("template", "slot-first template", "slot-last template", "one-line template"),
    ],
)
def test_each_kind_is_found_with_its_first_copy_in_any_script(kind, script, has_lead_in):
    copies = copies_of(kind, script)
    lead_in = (phrases(script, 1, 20, seed=9)[0] + copies[0][-1]) * has_lead_in
    text = lead_in + "".join(copies)
    (loop,) = rl.find_loops(text)
    assert (loop.kind, loop.onset, loop.unit) == (kind.split()[-1], len(lead_in), copies[0])
    assert (loop.first_copy_end, loop.end, loop.at_end) == (len(lead_in + copies[0]), len(text), True)


@pytest.mark.parametrize("script", SCRIPTS)
def test_an_exact_loop_is_placed_as_exact_only_places_it(script):
    copies = copies_of("exact", script)
    text = "So:" + "".join(copies)
    assert rl.find_loops(text) == rl.find_loops(text, exact_only=True) == [(3, copies[0], len(text) - 3, True, "exact")]


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("Pages: " + " ".join(map(str, range(1, 300))), "1 "),
        ("Pages:\n" + ", ".join(map(str, range(900, 0, -3))), "900, "),
        ("".join(f"2024-{1 + day // 30:02}-{1 + day % 30:02} fed the cat\n" for day in range(70)), None),
        ("Fruit:\n1. Pear\n2. Crab apple\n" + numbered("apple", 25, first=3), "3. apple\n"),
        ("".join(f"{n}. Oak\n{n + 1}. Elm\n" for n in range(1, 40, 2)), "1. Oak\n2. Elm\n"),
        ("".join(f"第{chr(0xFF10 + n)}章：他又回到了那座安静的小城。\n" for n in range(1, 9)), None),  # noqa: RUF001
    ],
)
def test_counters_of_many_shapes(text, unit):
    (loop,) = rl.find_loops(text)
    assert (loop.kind, loop.unit) == ("counting", unit or text.splitlines(keepends=True)[0])


def test_a_few_items_in_any_order_are_a_template():
    items, rng = phrases("latin", 4, 5, seed=1), random.Random(0)
    lines = [f"{item}\n" for item in items + [rng.choice(items) for _ in range(40)]]
    loop = rl.find_loops("".join(lines))[0]
    assert (loop.kind, loop.onset, loop.unit.strip()) == ("template", 0, "\n".join(items))


def test_a_template_that_hardens_into_exact_copies_gives_both():
    template = "".join(copies_of("template", "latin"))
    first, second = rl.find_loops(template + SENTENCE * 9)
    assert (first.kind, first.onset, first.end, first.at_end) == ("template", 0, len(template), False)
    assert (second.kind, second.onset, second.at_end) == ("exact", len(template), True)


@pytest.mark.parametrize("line", ["{n}. Apple pie\n", "The very next thing that we packed in the case was a {word}.\n"])
def test_near_copies_that_the_text_leaves_behind_count_only_if_they_were_long_or_much_of_it(line):
    short, long = rows(line, 20), rows(line, 200)
    assert rl.find_loops(short + "That is all.")
    assert not rl.find_loops(short + prose(120))
    (loop,) = rl.find_loops(long + prose(100))
    assert (loop.onset, loop.end, loop.at_end) == (0, len(long), False)


def test_reasoning_that_circles_and_then_ends_is_a_loop():
    rng, doubts = random.Random(0), phrases("latin", 6, 7)
    circling = "".join(f"{rng.choice(doubts)}. {new}. " for new in phrases("latin", 60, 2, seed=7))
    assert [loop.at_end for loop in rl.find_loops(circling + prose(30), finish_reason="stop")] == [False]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(random.Random(0).choices(["So.", "Next.", "Wait.", "Run it.", "Fine.", "Then.", "Now."], k=90)),
        "A cup is a cup or a cup that is a cup, or a cup as a cup, for a cup is a cup or a cup, a cup that is a cup.",
    ],
)
def test_a_handful_of_words_in_any_order_is_a_loop(text):
    assert [loop.at_end for loop in rl.find_loops(text)] == [True]


def test_a_text_that_the_server_stopped_for_repeating_is_a_loop():
    assert rl.find_loops("Well. " + SENTENCE * 2, finish_reason="repetition")


def test_long_code_may_repeat_for_as_long_as_it_names_new_things():
    tests = rows("def test_{word}_is_refused(form):\n    with raises(ValueError):\n        check(form)\n\n", 100)
    assert rl.find_loops(tests, finish_reason="stop") and not rl.find_loops(tests, finish_reason="stop", is_data=True)
    assert not rl.find_loops(f"```\n{tests}```")


def test_a_long_prompt_is_read_once(monkeypatch):
    prompt, read = prose(500, seed=77), []
    monkeypatch.setattr(request, "letters_of", lambda text: read.append(len(text)) or letters.letters_of(text))
    assert all(rl.find_loops(f"{number} " + SENTENCE * 5, prompt) for number in range(20))
    assert sum(read) < 2 * len(prompt)


def test_blanks_of_any_mixture_are_a_loop():
    blanks = "".join(random.Random(0).choices(" \n\t", k=400))
    assert rl.find_loops('{"size":' + blanks) == [(8, blanks[0], 400, True, "exact")]


@pytest.mark.parametrize("reason", ["length", "max_tokens", "MAX_TOKENS", "max_output_tokens", "Reason.MAX_TOKENS"])
def test_two_long_copies_are_a_loop_only_if_cut_off(reason):
    unit = prose(4)
    text = "Well:" + unit * 2 + unit[:30]
    assert rl.find_loops(text, finish_reason=reason) == [(5, unit, len(text) - 5, True, "exact")]
    assert not rl.find_loops(text)
    for other in ("", "stop", "end_turn", "tool_calls", "content_filter"):
        assert not rl.find_loops(text, finish_reason=other)
    assert not rl.find_loops(text, finish_reason=reason, exact_only=True)
    assert not rl.find_loops(text, finish_reason=reason, min_copies=4)
    assert not rl.find_loops("Well:" + SENTENCE * 2, finish_reason=reason)


def rows(line, count):
    rng = random.Random(0)
    return "".join(line.format(n=n, x=rng.randrange(10**4), word=phrases("latin", 1, 1, n)[0]) for n in range(count))


WANTED = {
    "prose": prose(200),
    "a table of data": "| day | rain |\n|---|---|\n" + rows("| {n} | {x} mm |\n", 100),
    "a multiplication table": "".join(f"7 x {n} = {7 * n}\n" for n in range(1, 21)),
    "a month": " ".join(map(str, range(1, 32))),
    "paths": rows("/srv/warehouse-north/inventory/quarterly-reports/{word}\n", 40),
    "imports": rows("import org.example.warehouse.inventory.reports.{word};\n", 40),
    "closed code": "```python\n" + rows("assert is_ready(station_{n})\n", 50) + "```",
    "a closed grid": "```\n" + "[None, None, None],\n" * 8 + "```",
    "a row of zeros": "Start from [" + "0, " * 30 + "0] and add one.",
    "records": "[" + rows('{{"identifier": {n}, "status": "waiting for approval"}},\n', 30) + "{}]",
    "a closing rule": "Done.\n" + "-" * 79,
    "a box": "Done.\n" + "\u2500" * 60,
    "a wide box": "Done.\n" + "\u2500" * 100,
    "empty cells": "<table><tr><td>Oak</td>" + "<td></td>" * 12 + "</tr></table> That is the form.",
    "an empty form": "| a | b | c |\n" + "|   |   |   |\n" * 20 + "Fill it in.",
    "base64": "Use `UklGRmQJAABXQVZFZm10IB" + "A" * 200 + "=` as the source.",
    "DNA": "The read is GATTACAGGCTTACCGTA" + "CAG" * 40 + "TTGACC, from the second lane.",
    "worked steps": rows("On day {n}, the tank starts with {x} litres, and loses a tenth of that by evening.\n", 20),
    "a chorus": "".join(prose(4, seed) + "\n" + prose(3, seed=50) + "\n" for seed in range(3)),
}


@pytest.mark.parametrize("name", WANTED)
def test_repetition_with_a_purpose_is_no_loop(name):
    assert rl.find_loops(WANTED[name]) == []


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (WANTED["closed code"].removesuffix("```"), None),
        (WANTED["records"].removesuffix("]"), None),
        ("```\n" + "print('again')\n" * 100 + "```", None),
        ('{"note": "' + SENTENCE * 5 + '"}', None),
        ("```\ncode\n```\n" + SENTENCE * 5 + "\n```\ncode\n```", None),
        (WANTED["a closing rule"], "length"),
        ("Done.\n" + "-" * 400, "stop"),
        ("Done. " + "\U0001f389" * 20, "stop"),
    ],
)
def test_the_same_repetition_is_a_loop_when_it_runs_away(text, reason):
    assert rl.find_loops(text, finish_reason=reason)


@pytest.mark.parametrize(
    ("prompt", "text", "asked"),
    [
        ("Write 'The kettle is on the stove' 10 times.", SENTENCE * 10, True),
        ("Write 'The kettle is on the stove' ten times.", SENTENCE * 7, True),
        ("Write 'The kettle is on the stove' 10 times.", SENTENCE * 30, False),
        ("Write 'The kettle is on the stove' 1,000 times.", SENTENCE * 300, True),
        ("Write 'I will be good' 50 times.", numbered("I will be good", 50), True),
        ("Schreib einen Satz 20 Mal.", SENTENCE * 20, True),
        ("把这句话写二十遍", "我会好好学习。" * 20, True),
        ("把这句话写三十遍", "我会好好学习。" * 30, True),
        ("Write a sentence twenty-five times.", SENTENCE * 25, True),
        ("Write a sentence two hundred times.", SENTENCE * 200, True),
        ("Repeat sixty times the following sentence: " + SENTENCE, SENTENCE * 60, True),
        ("Write a sentence 50 times as a list.", SENTENCE * 50, True),
        ("Write a story ten times the length of this.", SENTENCE * 10, False),
        ("Print 100 copies of *", "*" * 100, True),
        ("Count from 1 to 300.", " ".join(map(str, range(1, 301))), True),
        ("Count to 300.", " ".join(map(str, range(1, 900))), False),
        ("I ran 40 times this year. Is that much?", SENTENCE * 10, False),
        ("How do I write a photo of 1920 x 1080 to disk?", SENTENCE * 30, False),
        ("Write code that is 100x faster.", SENTENCE * 100, False),
        ("Show how to solve 25x + 3 = 0.", SENTENCE * 25, False),
        ("Often times I write too much. Why?", SENTENCE * 10, False),
        ("The kettle is on the stove 40 times in a month. Is that much?", SENTENCE * 30, False),
        ("List snacks of 50 to 200 calories.", numbered("Apple", 140), False),
        ("Name 30 fruits, such as apple.", numbered("Apple", 30), False),
        ("Go on: " + SENTENCE, SENTENCE * 10, False),
        ("Put this in capitals: " + SENTENCE * 10, SENTENCE.upper() * 10, True),
        ("Go on: " + SENTENCE * 4, SENTENCE * 20, False),
        ("Quote this: " + "".join(copies_of("template", "latin")), "".join(copies_of("template", "latin")), True),
    ],
    ids=lambda value: str(value)[:30],
)
def test_repetition_that_was_asked_for_is_no_loop(prompt, text, asked):
    assert rl.find_loops(text, finish_reason="length")
    assert bool(rl.find_loops(text, prompt, finish_reason="length")) != asked
    assert rl.find_loops(text, prompt, exact_only=True) == rl.find_loops(text, exact_only=True)


@pytest.mark.parametrize("kind", ["exact", "counting", "template", "reworded"])
def test_the_limits_hold_for_every_kind(kind):
    text = "".join(copies_of(kind, "latin"))
    assert not rl.find_loops(text, min_copies=40)
    assert not rl.find_loops(text, min_bytes=len(text) + 1)


@pytest.mark.parametrize(
    "arguments",
    [{"text": None}, {"text": b"a"}, {"text": "a", "prompt": ["a"]}, {"text": "a", "min_copies": 2}],
)
def test_bad_input_is_refused(arguments):
    with pytest.raises(rl.InputError):
        rl.find_loops(**arguments)


def test_half_a_character_keeps_its_place():
    assert rl.find_loops("\ud83d" + SENTENCE * 3)[0].onset == 1


PIECES = st.lists(
    st.tuples(
        st.sampled_from(["{n}. Fig\n", "a{n} ", "{word} is the same as ever, ", "  \n", "```", "猫{n}。", SENTENCE])
        | st.text("ab \n.1猫", max_size=40).map(lambda text: text + "{n}"),
        st.integers(1, 60),
    ),
    max_size=4,
).map(lambda pieces: "".join(rows(line, count) for line, count in pieces))


@seeded
@given(PIECES, st.sampled_from([None, "length"]))
def test_loops_are_ordered_and_lie_in_their_text(text, reason):
    loops = rl.find_loops(text, finish_reason=reason)
    for loop in loops:
        assert 0 <= loop.onset < loop.first_copy_end < loop.end <= len(text)
        assert text[loop.onset : loop.first_copy_end] == loop.unit
    for places in ([loop.onset for loop in loops], [loop.end for loop in loops]):
        assert places == sorted(set(places))


@seeded
@given(PIECES)
def test_dismissing_a_text_early_loses_no_count(text):
    fast = list(counting.counting_loops(text, 3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(counting, "_may_count", lambda plain: True)
        assert list(counting.counting_loops(text, 3)) == fast


@pytest.mark.parametrize("times", [1, 2, 3])
@pytest.mark.parametrize("length", [0, 15, 16, 17, 316, 317, 2000])
def test_earlier_places_agree_with_a_plain_search(monkeypatch, times, length):
    monkeypatch.setattr(recycled, "REACH", 100)
    monkeypatch.setattr(recycled, "_BLOCK", 300)
    letters = random.Random(length).choices([97, 0x732B], [12, 1], k=length)
    seen, expected = {}, [-1] * length
    for place in range(length - recycled.PHRASE + 1):
        earlier = seen.setdefault(tuple(letters[place : place + recycled.PHRASE]), [])
        if len(earlier) >= times and place - earlier[-times] <= 100:
            expected[place] = earlier[-times]
        earlier.append(place)
    assert recycled.earlier_places(np.array(letters, np.uint32), times).tolist() == expected


def test_like_records_in_a_tools_arguments_are_no_loop_but_a_sentence_repeated_in_one_string_is():
    assert not rl.find_loops('{"points": [' + '{"x": 0, "y": 0}, ' * 6 + '{"x": 1}]}', is_data=True)
    assert rl.find_loops('{"note": "' + SENTENCE * 6 + '"}', is_data=True)


def test_a_stream_that_opens_with_a_bracket_is_not_taken_for_json():
    watcher = rl.LoopWatcher()
    assert any(map(watcher.feed, "[THINK]" + numbered("Apple", 60)))
