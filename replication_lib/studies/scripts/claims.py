"""Evidence for the rules that stand beside the paper's claims: the same quantities, as the scripts compute them."""

from collections.abc import Iterator

import pandas as pd

from ...runs.stored import StoredRun
from ...stats import bootstrap_mean
from ..claims import PAPER, SCRIPTS, Claim
from ..evidence import Evidence, Measured, filled, setting
from ..heads.evidence import contrast_evidence
from .measures import pair_gaps

SOURCE = PAPER
CLAIMS: list[Claim] = []


def evidence(run: StoredRun, alignment: str) -> Iterator[Evidence]:
    if alignment != "cycle":  # the scripts have their own numbering, and no other
        return
    seed = setting(run, "seed")
    if (confidence := filled(run, "script_confidence")) is not None:
        yield len(confidence), _gaps(confidence[confidence.step == "start_twice"], seed)
    contrast, lenses = filled(run, "script_contrast"), filled(run, "script_lenses")
    if contrast is not None and lenses is not None and _has_learnt(lenses):
        rows = contrast[(contrast.step == "scripts") & (contrast.seed == 0)]
        lens = f"first seed, {lenses.layer.nunique()} layers, {lenses.training_steps.max():,} steps"
        measured = [
            one._replace(quantity=f"{SCRIPTS} {one.quantity}", detail="; ".join(filter(None, [one.detail, lens])))
            for one in contrast_evidence(rows, alignment, seed)
        ]
        yield len(rows), measured


def _has_learnt(lenses: pd.DataFrame) -> bool:
    """A lens that fits worse than a constant would contradict every claim, for want of training."""
    first = lenses[(lenses.step == "scripts") & (lenses.seed == 0)]
    return bool(first.loss.mean() < first.constant_loss.mean())


def _gaps(confidence: pd.DataFrame, seed: int) -> Iterator[Measured]:
    gaps = pair_gaps(confidence).pivot(index=["pair", "unit"], columns="cycle", values="gap").reindex(columns=range(8))
    for name, by_pair in {"early gap": (gaps[0] + gaps[1]) / 2, "late gap": gaps[7]}.items():
        known = by_pair.dropna().rename("gap").reset_index()
        yield Measured(f"{SCRIPTS} {name}", len(known), *bootstrap_mean(known.gap, known.unit, seed))
