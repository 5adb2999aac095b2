"""The tour, as a new user runs it."""

import re

import pytest
from helpers import PYTHIA, ROOT, SCRIPT_PROMPT, loops_table
from in_process import execute
from made_up_reports import PLOT

import replication_lib as rl


@pytest.fixture
def tour(pythia, monkeypatch):
    def run():
        parameters = {"model": PYTHIA, "prompt": SCRIPT_PROMPT, "max_new_tokens": 40}
        cells = execute(ROOT / "notebooks" / "tour.ipynb", parameters).cells
        return [output for cell in cells for output in cell.get("outputs", [])]

    monkeypatch.setattr(rl, "load_model", lambda _: pythia)
    return run


def test_the_loop_is_less_likely_without_the_three_heads_that_the_tour_names(tour):
    outputs = tour()
    assert sum(PLOT in output.get("data", {}) for output in outputs) == 2
    (said,) = [output.text for output in outputs if "Without" in output.get("text", "")]
    before, after = map(float, re.findall(r"\d\.\d\d", said))
    assert after < before
    assert len(set(re.findall(r"L\d+H\d+", said))) == 3


def test_a_single_token_loop_is_called_a_loop(tour, monkeypatch):
    monkeypatch.setattr(rl, "generate", lambda *_, **__: loops_table(([9], [5] * 30)))
    with pytest.raises(rl.InputError, match="loop repeats a single token"):
        tour()
