"""04_top_p: its measures, and that everything follows when a user sweeps another remedy."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, loops_table

import replication_lib as rl
from replication_lib.runs.run import Run
from replication_lib.runs.settings import resolve_settings

UNIT = [1, 2, 3, 4]
SWEPT = 'remedy, strengths = "top_p", top_p_values'


def run_page(out, loops, *, swept=SWEPT, **parameters):
    """Run the notebook's cells on these loops. Return its names, and all that it shows."""
    cells = json.loads((ROOT / "notebooks" / "04_top_p.ipynb").read_text(encoding="utf-8"))["cells"]
    first, *sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    assert "".join(sources).count(SWEPT) == 1
    shown = []
    names = {"display": shown.append, "__name__": "__main__", "In": [first]}
    exec(first, names)
    names |= {"profile": "smoke", "out": out, "prompts": 2, "max_new_tokens": 24} | parameters
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(Run, "loops", lambda run: loops)
        patched.setattr(Run, "human_continuation", lambda run, prompt, tokens: [5, 6, 5, 6, 7])
        for name in ("answer", "details", "plot_means"):
            make = getattr(rl, name)
            patched.setattr(rl, name, lambda *given, make=make, **more: shown.append(make(*given, **more)) or shown[-1])
        for source in sources:
            exec(source.replace(SWEPT, swept), names)
    return SimpleNamespace(**names | {"shown": shown})


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    """A model that keeps to its unit if it has seen two copies, in either condition, and otherwise ends."""

    def sweep(model, prompts, remedy, strengths, seed, max_new_tokens):
        texts = [list(ids[-4:]) * 6 if list(ids).count(1) >= 2 else [] for ids in prompts]
        rows = [(row, value, ids, "cycle" if ids else "ended") for row, ids in enumerate(texts) for value in strengths]
        return pd.DataFrame(rows, columns=["row", "strength", "generated_ids", "outcome"])

    units = [[1, 2, 3, 10 + number] for number in range(12)]
    # Then: a unit that is already there, one with only two copies, and one with no room after its second.
    others = [([9], units[0] * 8), ([9], UNIT * 2), ([9] * 2020, [1, 2, 3, 5] * 3)]
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(rl, "sweep", sweep)
        loops = loops_table(*(([9], unit * 8) for unit in units), *others)
        return run_page(tmp_path_factory.mktemp("run"), loops, top_p_cycles=[0, 1, 2], top_p_pairs=20)


def test_a_unit_is_swept_once_at_the_cycles_that_were_generated_and_fit(made_up):
    assert made_up.samples.groupby("pair").cycle.max().to_dict() == dict.fromkeys(range(12), 2) | {13: 1, 14: 1}


@pytest.mark.parametrize(
    ("ids", "ended", "expected"),
    [
        (UNIT * 6, False, (True, True, 1, 24, True)),
        (UNIT * 6, True, (True, False, 1, 24, False)),
        ([1, 7] + [3, 4, 1, 2] * 2 + [8], False, (True, False, 1, 1, False)),
        ([2, 3, 7, 8] * 6, False, (True, True, 0.5, 0, False)),
        ([5] * 24, False, (False, True, 0, 0, False)),
        ([], True, (False, False, 0, 0, False)),
    ],
)
def test_each_measure_of_a_sample(made_up, ids, ended, expected):
    row = made_up.judged(pd.DataFrame({"pair": [13], "generated_ids": [ids], "ended": [ended]})).iloc[0]
    assert (row.repeats, row.still_looping, row.rouge_l, row.survived, row.never_left) == expected
    assert np.isnan(row.rouge_l_if_repeats) == (not row.repeats)


def test_a_gap_that_is_only_the_numbering_vanishes_at_equal_copies(made_up):
    overall = made_up.overall.query("measure == 'rouge_l'").set_index("alignment")["mean"]
    assert overall.to_dict() == pytest.approx({"cycle": -(12 / 3 + 2 / 2) / 14, "copies_in_context": 0})
    survived = made_up.surfaces.query("measure == 'survived' and alignment == 'copies_in_context' and top_p > 0")
    assert list(zip(survived.step, survived["mean"], strict=True)) == [(1, 0), (2, 24)] * 2
    assert (survived.low < survived.high).all()
    assert made_up.shown[0].layout.title.text.startswith("The paper’s Figure 3")


def test_one_edit_sweeps_temperature_and_the_tables_figures_and_answer_follow(tmp_path, centred):
    unit = centred.vocabulary.encode(" <img src=x>")
    swept = 'remedy, strengths = "temperature", [0, 1.5]'
    page = run_page(tmp_path, loops_table((unit * 3, unit * 4)), swept=swept, model=centred.name, seed=3)
    samples = rl.load_run(tmp_path).table("temperature_samples").query("temperature == 1.5")
    expected = rl.sample(centred, page.starts.context_ids, 1, 3, max_new_tokens=24, remedy="temperature=1.5")
    assert list(samples.generated_ids) == list(expected.generated_ids)
    texts = [item.html if hasattr(item, "html") else str(item.layout) for item in page.shown]
    assert all("temperature" in text and "top-p" not in text and "Figure 3" not in text for text in texts)
    assert "(temperature 1.5) after 1 copy takes the share of stuck texts from 100% to 0%" in "".join(texts)
    assert "&lt;img" in "".join(texts) and "<img" not in "".join(texts)


@pytest.mark.parametrize("typed", ["0,0.3", "0.3 0 0.3", "[0.0; .3]", (0, 0.1 * 3), np.array([0.3, 0])])
def test_a_grid_means_the_same_however_it_is_typed(typed):
    assert resolve_settings({"top_p_values": typed}).top_p_values == [0, 0.3]
