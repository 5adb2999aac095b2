"""03_heads and 05_ablation, on a model and on effects whose answers are known."""

import random
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import nbformat
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, loops_table
from in_process import execute
from planted import INDUCTION_HEAD, PREVIOUS_TOKEN_HEAD, TOKENS, save_induction_model

import replication_lib as rl
from replication_lib.runs.run import Run

CIRCUIT = {PREVIOUS_TOKEN_HEAD, INDUCTION_HEAD}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Return a function that executes a notebook on forty loops of the planted model, and gives its tables and text."""
    folder, rng = tmp_path_factory.mktemp("planted"), random.Random(0)
    save_induction_model(folder / "model")
    model = rl.load_model(folder / "model", device="cpu")
    (folder / "texts.txt").write_text("\n".join("a".join(rng.choices("!#$%&()*+,-./0", k=12)) for _ in range(30)))
    draws = [rng.sample(range(TOKENS), 9) for _ in range(40)]
    # The first twenty have had their unit in the prompt.
    loops = loops_table(*((ids[4:] if row < 20 else ids[:4], ids[4:] * 5) for row, ids in enumerate(draws)))
    settings = {"model": str(folder / "model"), "corpus": str(folder / "texts.txt"), "prompts": 1, "max_new_tokens": 20}
    settings |= {"prompt_characters": 4, "ablation_tokens": 20, "random_sets": 2, "human_documents": 2}

    def run(name, until=None, **changes):
        out, notebook = tmp_path_factory.mktemp("run"), nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)
        if until:
            del notebook.cells[next(place for place, cell in enumerate(notebook.cells) if until in cell.source) + 1 :]
        nbformat.write(notebook, out / f"{name}.ipynb")
        with patch.object(Run, "loops", lambda run: loops), patch.object(Run, "model", model):
            executed = execute(out / f"{name}.ipynb", settings | {"out": str(out / "run")} | changes)
        tables = {path.stem: pd.read_parquet(path) for path in (out / "run" / "tables").iterdir()}
        return tables, str([cell.get("outputs") for cell in executed.cells])

    run.model, run.texts = model, rl.open_run(settings | {"out": folder / "unused"}).texts
    return run


@pytest.fixture(scope="module")
def ablated(planted):
    return planted("05_ablation", lens_prompts=10, lens_positions="prompt", contrast_pairs=2)


def test_the_planted_circuit_has_the_only_effects_and_serves_both_conditions(ablated):
    tables, text = ablated
    for _, rows in tables["head_effect_means"].groupby("condition"):
        ranking = rows.sort_values("mean", ascending=False)
        assert set(ranking.heads[:2]) == CIRCUIT
        assert ranking.low.iloc[1] > 1 > 0.1 > ranking["mean"][2:].abs().max()
    assert "are not shown to need different heads" in text


def test_removing_the_circuit_ends_the_copying_and_removing_its_neighbours_does_not(ablated):
    tables, text = ablated
    left = tables["removal_curves"].query("measure == 'left' and size <= 2")
    assert set(left.n) == {20}
    assert list(left["mean"]) == list((left["size"] > 0) & (left.draw == 0))
    assert list(tables["removal_tests"].query("measure == 'left' and size == 2")["mean"]) == [1, 1]
    losses = tables["ablation_losses"].groupby("heads").loss.mean()
    added = tables["removal_curves"].query("measure == 'loss'")
    assert list(added["mean"]) == pytest.approx(list(losses[added.heads] - losses[""]))
    assert "Switching off one attention head" in text


def test_attention_scores_name_the_planted_heads(planted):
    model = planted.model
    scores = rl.attention_scores(replace(model, vocabulary=replace(model.vocabulary, size=TOKENS))).set_index("head")
    assert list(scores.index[scores.induction > 0.9]) == [INDUCTION_HEAD]
    assert list(scores.index[scores.previous_token > 0.9]) == [PREVIOUS_TOKEN_HEAD]


def test_estimates_come_from_one_half_and_only_the_other_is_ablated(planted, ablated):
    tables, _ = planted("05_ablation", estimated=True, ablated_heads=2)
    sample, estimates = tables["ablation_sample"], tables["head_estimates"].set_index("head")
    means = rl.mean_activations(planted.model, planted.texts)
    expected = rl.shortlist_heads(planted.model, sample[~sample.held_out], 2, means)
    assert list(estimates.natural) == pytest.approx(list(expected.natural), abs=1e-3)
    gap = estimates.natural - estimates.icl
    assert list(tables["dissociation_sets"].query("draw == 0").heads) == [gap.idxmax(), gap.idxmin()]
    found = tables["shortlist_effects"].set_index(["heads", "condition"])
    real = ablated[0]["head_effects"].query("held_out").groupby(["heads", "condition"]).effect.mean()
    assert len(found) == 4 and list(found["mean"]) == pytest.approx(list(real[found.index]), abs=1e-3)
    assert list(found.estimate) == [estimates[condition][head] for head, condition in found.index]
    assert not {"head_effects", "loop_survival"} & tables.keys()


def made_up_effects(halves, model, pairs, sets, texts, readout):
    """Effects of 0 and noise, but for the (head, condition) means given for each half."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"pair": pair.pair, "unit": pair.unit, "held_out": pair.held_out, "heads": heads, "condition": condition}
        | {"effect": halves[pair.held_out].get((heads, condition), 0) + rng.normal(scale=0.1)}
        for pair in pairs.itertuples()
        for heads in dict.fromkeys(sets)
        for condition in ("natural", "icl")
    )


CROSSED = {("L0H1", "natural"): 1, ("L1H3", "icl"): 1}


@pytest.mark.parametrize(
    ("held_out", "leads", "said"),
    [
        (CROSSED, {"natural": 1, "icl": 1}, "L0H1 helps to hold the loop; Natural and ICL loops do need"),
        # An interaction alone is no dissociation. The strong head of the held-out half must not be chosen.
        (
            {("L0H1", "natural"): 3, ("L0H1", "icl"): 2, ("L1H3", "icl"): 1, ("L1H0", "natural"): 50},
            {"natural": 3, "icl": -1},
            "L0H1 helps to hold the loop; Natural and ICL loops are not shown",
        ),
    ],
)
def test_a_dissociation_needs_both_halves_of_the_cross_on_held_out_units(planted, monkeypatch, held_out, leads, said):
    monkeypatch.setattr(rl, "head_effects", partial(made_up_effects, [CROSSED, held_out]))
    tables, text = planted("05_ablation", until="rl.answer")
    assert list(tables["dissociation_sets"].query("draw == 0").heads) == ["L0H1", "L1H3"]
    found = tables["dissociation"].query("against == 'other'").set_index("condition")["mean"]
    assert found.to_dict() == pytest.approx(leads, abs=0.15)
    assert tables["interaction"]["mean"].item() == pytest.approx(sum(leads.values()), abs=0.2)
    assert list(tables["dissociation_by_overlap"].n) == [10] * 4
    assert tables["head_effect_leaders"].query("condition == 'natural'")["mean"].iloc[0] == pytest.approx(
        held_out["L0H1", "natural"], abs=0.1
    )
    assert said in text


def test_the_page_on_heads_follows_its_readout_and_ablates_the_heads_that_the_paper_names(planted, monkeypatch):
    monkeypatch.setattr("replication_lib.methods.heads.paper_heads", lambda model: ("L0H0", INDUCTION_HEAD))
    tables, text = planted("03_heads", readout=2, cycles=3, lens_prompts=10, lens_positions="prompt", contrast_pairs=10)
    assert set(tables["contrast_prompt"].readout) == {"2"}
    assert "Figure 2: every head’s contrast at token 2 of each copy" in text and "At token 2 of each copy" in text
    assert "first token" not in text
    effects = tables["named_head_effect_means"].query("condition == 'natural'").set_index("heads")["mean"]
    assert dict(effects > 1) == {"L0H0": False, INDUCTION_HEAD: True, f"L0H0 {INDUCTION_HEAD}": True}
    inside = tables["contrast_prompt"].query("head == 'L0H0' and 0 < copies_in_context < 3").groupby("condition").kl
    quality = tables["lens_quality"].query("head == 'L0H0' and place != 'held_out'").set_index("place").kl
    assert quality.to_dict() == pytest.approx(inside.mean().to_dict())
