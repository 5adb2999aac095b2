"""One of every figure, from the real tables in figures/ where they hold what it needs."""

import sys
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
from helpers import ROOT
from replication_lib.tools.scan import figures as scan

from replication_lib.studies.confidence.figures import growth_figure
from replication_lib.studies.heads import contrast_figures as contrast
from replication_lib.studies.heads.figures import attention_figure, kinds_figure
from replication_lib.studies.heads.measures import extreme_heads
from replication_lib.studies.remedies.figures import loss_figure
from replication_lib.studies.top_p import figures as top_p
from replication_lib.studies.toy import figures as toy
from replication_lib.tools.compare import figures as compare

sys.path.insert(0, str(ROOT / "scripts"))
from pictures import PICTURES, StoredTables

FIGURES = ROOT / "figures"
SOURCE = "pythia-70m on a_corpus_whose_long_name_has_no_spaces_in_it_at_all_2026.jsonl.gz"
RUNS = ["pythia-70m", "gpt2", "SmolLM2-135M"]


def read(table, run="pythia-70m"):
    return StoredTables(FIGURES / run).read(table)


def stored_picture(run, name):
    stored, (needed, draw) = StoredTables(FIGURES / run), PICTURES[name]
    return draw(stored, *map(stored.read, needed.split()))


def figure_makers():
    """Map a name to a function that draws the figure."""
    makers = {}
    for name, (needed, _) in PICTURES.items():
        if name in ("confidence_cohort", "bigram_frequencies", "planted"):  # laid out as another is
            continue
        runs = ["pythia-70m", "pythia-70m-scripts", "toy", "toy-explanations"]
        run = next(run for run in runs if all(map(StoredTables(FIGURES / run).has, needed.split())))
        makers[name] = partial(stored_picture, run, name)
    for name in ("contrast_conditions", "lens_quality"):
        makers[f"{name}-1.4b"] = partial(stored_picture, "pythia-1.4b-heads", name)
    for run in ("pythia-70m", "pythia-1.4b-heads"):
        ranking, size = read("head_ranking", run), run.removeprefix("pythia").removesuffix("-heads")
        makers[f"kinds{size}"] = partial(kinds_figure, read("attention_scores", run), extreme_heads(ranking), SOURCE)
        makers[f"attribution{size}"] = partial(contrast.attribution_figure, ranking, SOURCE)
    rankings = {"prompt": read("head_ranking"), "document": read("head_ranking_document")}
    remedies = [read(f"remedy_{name}") for name in ("scores", "human_scores", "standings")]
    surfaces = read("top_p_surfaces")
    return makers | {
        "growth": partial(growth_figure, read("confidence_curves"), SOURCE),
        "empty": partial(growth_figure, read("confidence_curves")[:0], SOURCE),
        "map": partial(contrast.map_figure, read("contrast_curves", "pythia-1.4b-heads"), SOURCE),
        "lenses": partial(contrast.lenses_figure, rankings, SOURCE),
        "stability": partial(contrast.stability_figure, rankings["prompt"], SOURCE),
        "attention": _attention,
        "loss": partial(loss_figure, *remedies, SOURCE),
        "survival": partial(top_p.survival_figure, surfaces, 300, SOURCE),
        "top_p_differences": partial(top_p.differences_figure, surfaces[surfaces.condition == "icl"], SOURCE),
        "toy_attention": _toy_attention,
        **_comparisons(),
        **_scans(),
    }


def _attention():
    tokens = ["The", "·international", "↵", "·of", ","] * 18
    weights = np.random.default_rng(0).random((90, 90)) ** 6
    return attention_figure(pd.DataFrame({"attention": list(weights)}), tokens, "L3H1", SOURCE)


def _toy_attention():
    values = {"previous_token": [0.3], "induction": [0.5]}
    values |= {"previous_token_pattern": np.eye(24, k=-1).ravel(), "induction_pattern": np.eye(24, k=-11).ravel()}
    rows = [
        pd.DataFrame({"value": value, "measure": measure, "condition": name, "subject": "L1H2", "seed": 0, "step": 9})
        for name in ("kept/kept", "observed/observed", "no_repeats")
        for measure, value in values.items()
    ]
    return toy.attention_figure(pd.concat(rows), SOURCE)


def _comparisons():
    labels = {run: f"{run} at step143000 in its chat template" for run in RUNS}
    styles = compare.run_styles(list(labels.values()))

    def stacked(table, runs=RUNS):
        return pd.concat([read(table, run).assign(run=labels[run]) for run in runs])

    curves = stacked("confidence_curves"), stacked("confidence_differences")
    surfaces = stacked("top_p_surfaces", RUNS[:1])
    return {
        "compare_shares": partial(compare.shares_figure, stacked("outcome_shares"), styles),
        "compare_confidence": partial(compare.confidence_figure, *curves, styles),
        "compare_top_p": partial(compare.top_p_figure, surfaces, surfaces.step.min(), styles),
    }


def _scans():
    values = ["a", "an-organisation/a-model-with-a-long-name-8B-Instruct", "two words"]
    rates = pd.DataFrame({"value": values, "column": "model", "texts": 1200, "rate": 0.2, "low": 0.1, "high": 0.3})
    lengths = Counter({2**power: power + 1 for power in range(14)})
    return {
        "scan_rates": partial(scan.rates_figure, rates, SOURCE),
        "scan_lengths": partial(scan.lengths_figure, lengths, lengths, SOURCE),
    }
