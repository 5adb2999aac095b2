"""The scorecard of a real run, against plain arithmetic on its stored tables."""

import shutil
from statistics import mean

import pandas as pd
import pytest
from helpers import ROOT
from made_up_runs import published_run

import replication_lib as rl
from replication_lib.runs.stored import labelled_runs
from replication_lib.studies.scorecard.declared import all_claims
from replication_lib.studies.scorecard.plots import plot_addresses
from replication_lib.studies.scorecard.stages import judge, scored_runs


def test_quantities_follow_from_the_stored_tables(smoke_run):
    def rows(name):
        return list(pd.read_parquet(smoke_run[0] / "tables" / f"{name}.parquet").itertuples())

    probability = {(row.pair, row.condition, row.cycle): row.probability for row in rows("confidence")}
    final = {row.condition: row.uniform_performance for row in rows("toy_outcomes")}
    rouge = {(row.pair, row.condition, row.cycle): row.rouge_l for row in rows("top_p_samples") if row.top_p > 0.5}
    expected = {
        "icl not_no_cycle": mean(row.outcome != "no_cycle" for row in rows("icl_loops")),
        "early gap": mean(
            mean(probability[pair, "natural", cycle] - probability[pair, "icl", cycle] for cycle in (0, 1))
            for pair in {pair for pair, _, cycle in probability if cycle == 1}
        ),
        "largest offset_shift": max(row.offset_shift for row in rows("synthetic_summaries") if "/" in row.condition),
        "uniform/kept ratio": final["uniform/kept"] / final["kept/kept"],
    }
    found = {row.quantity: row.value for row in rows("scorecard_evidence") if row.view in ("cycle", "uniform")}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert max(cycle for _, _, cycle in rouge) < 2 and "icl lead" not in found  # P12 needs later cycles
    assert {row.verdict for row in rows("scorecard") if row.rule == "fixed"} == {"not tested"}


def test_every_plot_that_a_claim_names_is_drawn_by_its_notebook(smoke_run):
    (run,) = labelled_runs([smoke_run[0]])
    claims = all_claims()
    held = {page: plot_addresses(run, page) for page in {claim.page for claim in claims}}
    assert [(claim.id, title) for claim in claims for title in claim.plots if title not in held[claim.page]] == []


def test_plain_formulas_agree_on_a_real_run(smoke_run, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from recheck import agrees, side_by_side

    (run,) = labelled_runs([smoke_run[0]])
    table = side_by_side(judge([run]), run.table)
    assert agrees(table) and {"P2", "P5", "B1"} <= set(table.claim), table


def test_a_run_on_another_corpus_is_not_published_as_the_pile(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import redraw

    shutil.copytree(ROOT / "figures" / "gpt2", tmp_path / "gpt2")
    other = published_run("gpt2", tmp_path / "run")
    (other / "manifest.json").write_text(
        (other / "manifest.json").read_text().replace('"fingerprint": "', '"fingerprint": "0')
    )
    monkeypatch.setattr(redraw, "FIGURES", tmp_path)
    with pytest.raises(SystemExit, match="not a run on the Pile sample"):
        redraw.take_tables(other, "gpt2")
    assert (tmp_path / "gpt2" / "dissociation.csv").exists()


def test_the_notebook_judges_stored_runs_and_clears_none(tmp_path):
    out, other = (published_run(name, tmp_path / name, ["icl_shares"], prompts=16) for name in ("gpt2", "pythia-70m"))
    before = sorted(out.glob("*/*"))
    parts = judge(scored_runs({"profile": "quick", "out": out, "other_runs": str(other)}), store=True)
    assert parts.run[parts.run != ""].nunique() == 2
    with pytest.raises(rl.InputError, match="holds a run with prompts = 16, not 5"):
        scored_runs({"out": out, "prompts": 5})
    with pytest.raises(rl.InputError, match="is not a run folder"):
        scored_runs({"out": out, "other_runs": [tmp_path / "missing"]})
    assert sorted(out.glob("*/*")) == before
