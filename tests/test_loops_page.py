"""What 01_loops counts and says, on made-up loops."""

from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
from helpers import ROOT, loops_table, numbers

import replication_lib as rl

LOOPS = loops_table(([9], [7] + [1, 2] * 10), ([9], [2, 1, 2, 1]), ([9], [1, 2, 3]), ([9], [3, 4] * 2), ([9], [5] * 3))


def run_cells(*containing, **names):
    """Run those of the notebook's cells that hold one of these texts. Return its names, with the saved tables'."""
    names |= {"pd": pd, "rl": rl, "display": print, "run": SimpleNamespace(save=names.setdefault)}
    for cell in nbformat.read(ROOT / "notebooks" / "01_loops.ipynb", 4).cells:
        if cell.cell_type == "code" and any(text in cell.source for text in containing):
            exec(cell.source.replace("\nrl.answer(", "\nanswer = rl.answer("), names)
    return names


def test_shares_count_each_prompt_once_and_a_unit_entered_elsewhere_is_the_same():
    icl_loops = LOOPS.assign(unit="1 2", pairs=[6, 1, 1, 1, 1])
    names = run_cells("def endings", "def shares_of", "rl.answer", loops=LOOPS, icl_loops=icl_loops)
    counts = names["outcome_shares"].set_index("measure")["count"].to_dict()
    assert counts == {"cycle": 3, "single_token_loop": 1, "ended": 0, "no_cycle": 1, "sustained": 1, "not_no_cycle": 4}
    same = names["icl_shares"].set_index("measure").loc["same_cycle"]
    assert (same.share, same.pair_share) == pytest.approx((0.4, 0.7))
    assert numbers(names["answer"]) == [1, 2, 2, 5]


def test_with_no_loop_the_shares_are_missing_and_no_number_is_given():
    none = LOOPS.assign(unit="", pairs=1)[:0]
    names = run_cells("def endings", "def shares_of", "rl.answer", loops=LOOPS[2:3], icl_loops=none)
    assert names["icl_shares"].n.tolist() == [0] * 4
    assert names["icl_shares"][["share", "low", "high", "pair_share"]].isna().all(axis=None)
    assert numbers(names["answer"]) == []


def test_an_inexact_loop_gets_its_kind():
    texts = ["".join(f"{n}. Apple\n" for n in range(40)), "It is so. " * 30, "Nothing repeats here."]
    loops = pd.DataFrame({"prompt": "a", "outcome": "no_cycle", "sustained": False, "text": texts})
    seen = run_cells("def kind_of_loop", loops=loops, chat=False)["seen_loops"]
    assert list(seen.kind.fillna("")) == ["counting", "exact", ""]
