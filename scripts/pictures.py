"""Each picture, and the aggregate tables that it is drawn from."""

import json
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go

from replication_lib.heads.names import paper_heads
from replication_lib.report.wording import model_name
from replication_lib.studies.ablation import figures as interventions
from replication_lib.studies.confidence import figures as confidence
from replication_lib.studies.heads import contrast_figures as contrast
from replication_lib.studies.heads import figures as heads
from replication_lib.studies.loops import figures as loops
from replication_lib.studies.remedies import figures as contest
from replication_lib.studies.scripts import figures as scripts
from replication_lib.studies.synthetic import figures as synthetic
from replication_lib.studies.top_p import figures as sweep
from replication_lib.studies.toy import figures as toy

PILE = "a sample of the Pile (not MiniPile, and not in the Pile’s proportions)"
TOY = f"Toy models on {PILE}"
ROWS = f"Rows of {PILE}"


class StoredTables:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.description = json.loads((folder / "run.json").read_bytes())
        self.settings = self.description["settings"]
        self.source = f"{model_name(self.settings)} on {PILE}"

    @property
    def step_tokens(self) -> int:
        return self.settings["toy_batch"] * self.settings["toy_context"]

    def has(self, table: str) -> bool:
        return (self.folder / f"{table}.csv").exists()

    def read(self, table: str) -> pd.DataFrame:
        blank = {"heads": "", "detail": "", "token": ""}
        return pd.read_csv(self.folder / f"{table}.csv", dtype=dict.fromkeys(blank, "str")).fillna(blank)


# A picture's function takes the run, and then its tables in the order named.
PICTURES: dict[str, tuple[str, Callable[..., go.Figure]]] = {
    "outcomes": (
        "outcome_shares icl_shares",
        lambda run, *shares: loops.shares_figure(shares[0], shares[1], run.source),
    ),
    "lengths": ("lengths", lambda run, pairs: loops.lengths_figure(pairs, run.source)),
    "confidence": (
        "confidence_curves",
        lambda run, curves: confidence.curves_figure(curves, "Confidence in the next copy: all pairs", run.source),
    ),
    "confidence_cohort": (
        "confidence_curves_cohort",
        lambda run, curves: confidence.curves_figure(
            curves, "Confidence in the next copy: the fixed cohort", run.source
        ),
    ),
    "confidence_differences": (
        "confidence_differences",
        lambda run, gaps: confidence.differences_figure(gaps, run.source),
    ),
    "contrast": (
        "contrast_curves head_ranking",
        lambda run, curves, ranking: contrast.contrast_figure(
            curves, ranking, "Every head’s contrast", run.source, paper_heads(run.settings["model"])
        ),
    ),
    "contrast_conditions": ("head_ranking", lambda run, ranking: contrast.conditions_figure(ranking, run.source)),
    "lens_quality": ("lens_quality", lambda run, quality: heads.quality_figure(quality, "prompt", run.source)),
    "script_ends": ("script_curves", lambda run, curves: scripts.ends_figure(curves, run.source)),
    "script_walk": (
        "script_leaders script_heads",
        lambda run, leaders, heads: scripts.walk_figure(leaders, heads, run.source),
    ),
    "script_seeds": ("script_heads", lambda run, heads: scripts.seeds_figure(heads, run.source)),
    "effects": ("head_effect_means", lambda run, effects: interventions.effects_figure(effects, run.source)),
    "removal": (
        "removal_curves",
        lambda run, curves: interventions.removal_figure(curves, run.settings["ablation_tokens"], run.source),
    ),
    "dissociation": (
        "set_effect_means dissociation_sets",
        lambda run, effects, sets: interventions.dissociation_figure(effects, sets, run.source),
    ),
    "contrast_and_effect": (
        "contrast_and_effect",
        lambda run, means: interventions.agreement_figure(means, run.source),
    ),
    "top_p": (
        "top_p_surfaces top_p_floor",
        lambda run, surfaces, floor: sweep.surface_figure(
            surfaces, floor, "cycle", "Top-p sampling by cycle", run.source
        ),
    ),
    "contest": (
        "remedy_scores remedy_standings",
        lambda run, scores, standings: contest.contest_figure(
            scores, standings, run.settings["remedy_tokens"], run.source
        ),
    ),
    "token_frequencies": (
        "synthetic_distributions synthetic_summaries",
        lambda _, counts, summaries: synthetic.frequency_figure(counts, "tokens", summaries.tokens[0], ROWS),
    ),
    "bigram_frequencies": (
        "synthetic_distributions synthetic_summaries",
        lambda _, counts, summaries: synthetic.frequency_figure(counts, "bigrams", summaries.tokens[0], ROWS),
    ),
    "structure": (
        "synthetic_distributions synthetic_summaries",
        lambda _, counts, summaries: synthetic.structure_figure(counts, summaries.tokens[0], ROWS),
    ),
    "performance": (
        "toy_performance toy_corpus",
        lambda run, curves, corpus: toy.performance_figure(curves, 1 / corpus.vocabulary[0], run.step_tokens, TOY),
    ),
    "scores": (
        "toy_scores",
        lambda run, curves: toy.scores_figure(curves, "Heads over training", run.step_tokens, TOY),
    ),
    "planted": (
        "toy_planted_scores",
        lambda run, curves: toy.scores_figure(
            curves, "With a previous-token head from the start", run.step_tokens, TOY
        ),
    ),
    "mixes": ("toy_mixes", lambda _, grid: toy.mixes_figure(grid, TOY)),
}
# These have no picture, and the results page quotes them.
_QUOTED = (
    "confidence_growth head_ranking_document attention_scores head_effect_leaders dissociation dissociation_by_overlap "
    "contrast_agreement top_p_overall remedy_human_scores named_head_effect_means toy_outcomes interaction "
    "confidence_differences_by_overlap script_gaps script_tokens script_lenses shortlist_effects"
)
TABLES = sorted({name for names in [_QUOTED, *(needed for needed, _ in PICTURES.values())] for name in names.split()})
