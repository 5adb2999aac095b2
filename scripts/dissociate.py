"""Add a double dissociation of Natural and ICL to a run, without the rest of its notebook, which costs far more."""

import argparse
from pathlib import Path

import pandas as pd

import replication_lib as rl
from replication_lib.heads.readings import COMPARED
from replication_lib.heads.sets import dissociation_plan, shortlist
from replication_lib.runs.folder import RunFolder
from replication_lib.runs.run import Run
from replication_lib.runs.settings import resolve_settings
from replication_lib.studies.ablation import measures

NEURON_SHARE = 0.0025  # 05_why_neurons's smaller size


def on_heads(run: Run, estimated: bool = False) -> None:
    """Store 05_ablation's tables for this test. `head_effects` then holds at most the pairs that choose the sets."""
    stages, seed, sample = run.ablation, run.settings.seed, _sample(run, unless="head_effect_means")
    if estimated:
        choosing = _estimates(run, sample).rename(columns={"estimate": "effect"}).assign(held_out=False)
    else:
        choosing = stages.head_effects(sample[~sample.held_out])
    sets = dissociation_plan(choosing, run.layout, run.settings.random_sets, seed)
    effects = stages.set_effects(run.save("dissociation_sets", sets), sample)
    run.save("set_effect_means", measures.mean_effects(effects, seed))
    run.save("dissociation", measures.dissociation(effects, sets, seed))
    run.save("interaction", measures.interaction(effects, sets, seed))
    run.save("dissociation_by_overlap", measures.dissociation_by_overlap(effects, sets, sample, seed))


def check_estimates(run: Run, count: int) -> None:
    """Really ablate a shortlist of heads on the held-out pairs, and store each effect beside its estimate."""
    sample = _sample(run, unless="head_effect_means")
    heads = shortlist(run.ablation.estimates(sample), count)
    effects = run.ablation.effects("Ablating the shortlist", heads, sample[sample.held_out])
    run.save("shortlist_effects", measures.mean_effects(effects, run.settings.seed).merge(_estimates(run, sample)))


def on_neurons(run: Run) -> None:
    """Store the rows of 05_why_neurons's table that set Natural against ICL."""
    texts = rl.contexts(_sample(run, unless="neuron_effect_means"), copies=3)
    means = rl.mean_activations(run.model, run.ablation.mean_texts)
    natural, icl = (
        rl.attribution(run.model, rows, "neuron", means).set_index("part").estimate
        for rows in (texts[~texts.held_out & (texts.condition == condition)] for condition in COMPARED)
    )
    gap, size = natural - icl, max(1, round(NEURON_SHARE * len(natural)))
    sets = {"natural": list(gap.nlargest(size).index), "icl": list(gap.nsmallest(size).index)}
    scores = rl.copy_scores(run.model, texts[texts.held_out], sets, means).query("change != ''")
    scores = scores.assign(of=(scores.change == scores.condition).map({True: "own", False: "other"}))
    effects = scores.pivot_table("effect", ["condition", "unit"], "of")
    effects = effects.assign(lead=effects.own - effects.other).melt(ignore_index=False).reset_index()
    effects = effects.assign(test="Natural against ICL")
    run.save("neuron_dissociation", rl.mean_by_unit(effects, "value", ["test", "condition", "of"], run.settings.seed))
    run.save("neuron_sets", pd.DataFrame({"change": list(sets), "neurons": list(map(" ".join, sets.values()))}))


def stored_run(folder: Path) -> Run:
    return Run(resolve_settings(RunFolder(folder).stored_run()["settings"]), folder)


def _sample(run: Run, unless: str) -> pd.DataFrame:
    if (run.folder.path / "tables" / f"{unless}.parquet").exists():
        raise SystemExit(f"{run.folder.path} has the whole notebook, which includes this test.")
    sample = run.ablation.sample(pairs := run.pairs(run.loops()))
    if obstacle := run.ablation.obstacle(pairs, sample):
        raise SystemExit(obstacle)
    return sample


def _estimates(run: Run, sample: pd.DataFrame) -> pd.DataFrame:
    estimates = run.ablation.estimates(sample).rename(columns={"head": "heads"})
    return estimates.melt("heads", var_name="condition", value_name="estimate")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, metavar="DIR", help="a run folder, whose settings it takes")
    parser.add_argument("--estimated", action="store_true", help="choose the heads' sets by attribution: far cheaper")
    parser.add_argument("--shortlist", type=int, default=0, metavar="N", help="also ablate N heads, one by one")
    parser.add_argument("--neurons", action="store_true", help="also test neurons")
    options = parser.parse_args()
    on_heads(opened := stored_run(options.run), options.estimated)
    if options.shortlist > 0:
        check_estimates(opened, options.shortlist)
    if options.neurons:
        on_neurons(opened)
