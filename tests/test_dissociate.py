"""The dissociations that a script runs alone, against those of the notebooks."""

import shutil

import pandas as pd
import pytest
from helpers import ROOT

import replication_lib as rl


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import dissociate

    return dissociate


@pytest.fixture
def whole(smoke_run):
    return rl.load_run(smoke_run[0]).tables


@pytest.fixture
def run(script, smoke_run, tmp_path):
    """The smoke run, as if neither notebook had been run."""
    out = shutil.copytree(smoke_run[0], tmp_path / "run")
    shutil.rmtree(out / "shards" / "ablation")
    for pattern in ("*effect*", "*dissociation*", "interaction*"):
        for path in (out / "tables").glob(pattern):
            path.unlink()
    return script.stored_run(out)


def stored(run, name):
    return run.folder.read_table(f"tables/{name}.parquet")


def test_a_notebooks_tables_are_not_replaced(script, smoke_run):
    for test in (script.on_heads, script.on_neurons):
        with pytest.raises(SystemExit, match="includes this test"):
            test(script.stored_run(smoke_run[0]))


def test_on_heads_it_is_the_notebooks(script, run, whole):
    script.on_heads(run)
    for name in ("dissociation_sets", "set_effect_means", "dissociation", "dissociation_by_overlap", "interaction"):
        pd.testing.assert_frame_equal(stored(run, name), whole[name], atol=1e-3)


def test_on_neurons_it_is_the_notebooks(script, run, whole):
    halved = run.settings.model_copy(update={"ablation_pairs": run.settings.ablation_pairs // 2})  # as it does
    script.on_neurons(type(run)(halved, run.folder.path))
    expected = whole["neuron_dissociation"].query("test == 'Natural against ICL'").reset_index(drop=True)
    pd.testing.assert_frame_equal(stored(run, "neuron_dissociation"), expected, atol=0.02, check_dtype=False)


def test_estimates_choose_from_one_half_and_the_other_is_really_ablated(script, run, whole):
    script.on_heads(run, estimated=True)
    script.check_estimates(run, 2)
    estimates = run.ablation.estimates(whole["ablation_sample"]).set_index("head")
    gap = estimates.natural - estimates.icl
    assert list(stored(run, "dissociation_sets").query("draw == 0").heads) == [gap.idxmax(), gap.idxmin()]
    found = stored(run, "shortlist_effects").set_index(["heads", "condition"])
    real = whole["head_effects"].query("held_out").groupby(["heads", "condition"]).effect.mean()
    assert len(found) == 4 and list(found["mean"]) == pytest.approx(list(real[found.index]), abs=0.02)
    assert list(found.estimate) == [estimates[condition][head] for head, condition in found.index]
