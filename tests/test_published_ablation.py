"""pythia-1.4b's published ablations took hours. An edit to their stages in 05_ablation needs new keys for them."""

import pandas as pd
import pytest
from helpers import ROOT, run_here

import replication_lib as rl

CORPUS = ROOT.parent / "shared" / "data" / "pile_sample.jsonl.gz"
FLAGS = (
    "--profile deep --model EleutherAI/pythia-1.4b --device cpu --prompts 256 --shard-size 64 "
    "--ablation-pairs 96 --ablated-heads 12 --random-sets 1 --set estimated=True --only 05_ablation"
)


@pytest.mark.skipif(not CORPUS.exists(), reason="../shared/data/pile_sample.jsonl.gz is not beside this checkout")
def test_the_published_shards_give_the_published_tables_without_any_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("replication_lib.runs.inputs.boot", lambda *_: pytest.fail("the weights were loaded"))
    run_here(tmp_path, *FLAGS.split(), "--corpus", CORPUS, "--start-from", ROOT / "figures" / "pythia-1.4b-work")
    tables = rl.load_run(tmp_path).tables
    for name in ("dissociation_sets", "dissociation", "interaction", "shortlist_effects"):
        published = pd.read_csv(ROOT / "figures" / "pythia-1.4b-ablation" / f"{name}.csv")
        columns = list(published)
        ours, theirs = (table[columns].sort_values(columns, ignore_index=True) for table in (tables[name], published))
        pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, rtol=1e-3, atol=1e-4, obj=name)
