"""How often generations loop, and in what."""

import pandas as pd

from ...detect.detection import find_loops
from ...loops.cycles import OUTCOMES, unit_key
from ...stats import Estimate, bootstrap_mean, wilson

# Table 2 of Mahaut and Franzon (2025): the share of Pile prompts that repeat. Every ICL prompt did.
PAPER_SHARES = {
    "eleutherai/pythia-70m": 0.989,
    "eleutherai/pythia-1.4b": 0.825,
    "eleutherai/pythia-6.9b": 0.831,
}


def outcome_shares(loops: pd.DataFrame) -> pd.DataFrame:
    """Return the four outcomes, which sum to 1, then the two summaries that overlap them."""
    flags = {outcome: loops.outcome == outcome for outcome in OUTCOMES}
    return _shares({**flags, "sustained": loops.sustained, "not_no_cycle": ~flags["no_cycle"]})


def icl_shares(icl_loops: pd.DataFrame) -> pd.DataFrame:
    """Return how often ICL prompts loop. Pairs with the same ICL prompt are one observation.

    `pair_share` counts every pair instead, as the paper does; it has no interval.
    """
    icl = icl_loops.assign(
        cycle=icl_loops.outcome == "cycle",
        same_cycle=[_keeps_its_unit(row) for row in icl_loops.itertuples()],
        not_no_cycle=icl_loops.outcome != "no_cycle",
    )
    measures = ["cycle", "same_cycle", "sustained", "not_no_cycle"]
    shares = _shares({measure: icl[measure] for measure in measures})
    pairs = icl.pairs.sum() or float("nan")
    return shares.assign(pair_share=[(icl[measure] * icl.pairs).sum() / pairs for measure in measures])


def paper_comparison(shares: pd.DataFrame, icl: pd.DataFrame, model_name: str, revision: str | None) -> pd.DataFrame:
    """Set both readings of "repeats" beside the paper's Table 2, which has three fully trained models."""
    published = PAPER_SHARES.get(model_name.lower()) if revision in (None, "main") else None
    natural = shares.assign(condition="natural", pair_share=shares.share, paper=published or float("nan"))
    both = pd.concat([natural, icl.assign(condition="icl", paper=1.0 if published else float("nan"))])
    return both[both.measure.isin(["cycle", "not_no_cycle"])].reset_index(drop=True)


def seen_loops(loops: pd.DataFrame, chat: bool) -> pd.DataFrame:
    """Return the `kind` of each continuation's longest loop, exact or not. Only a request can ask for one."""
    kinds = []
    for row in loops.itertuples():
        found = find_loops(
            row.text, row.prompt if chat else None, finish_reason="stop" if row.outcome == "ended" else "length"
        )
        kinds.append(max(found, key=lambda loop: loop.length).kind if found else None)
    return loops[["prompt", "sustained"]].assign(kind=pd.array(kinds, "string"))


def mean_period(pairs: pd.DataFrame, seed: int) -> Estimate:
    return bootstrap_mean(pairs.period, pairs.unit, seed)


def commonest_units(pairs: pd.DataFrame, count: int = 10) -> pd.DataFrame:
    units = pairs.groupby("unit", sort=False).agg(
        unit_ids=("unit_ids", "first"), period=("period", "first"), pairs=("prompt", "size")
    )
    return units.sort_values("pairs", ascending=False, kind="stable").head(count).reset_index()


def examples(loops: pd.DataFrame, cycles: int = 4) -> pd.DataFrame:
    """Take the first few cycles and the first of each other outcome, so that none is picked for effect."""
    others = loops[loops.outcome != "cycle"].drop_duplicates("outcome")
    return pd.concat([loops[loops.outcome == "cycle"].head(cycles), others])


def _keeps_its_unit(row: pd.Series) -> bool:
    if row.outcome != "cycle":
        return False
    return unit_key(row.generated_ids[row.onset : row.onset + row.period]) == row.unit


def _shares(flags: dict[str, pd.Series]) -> pd.DataFrame:
    rows = [(name, int(flag.sum()), len(flag), *wilson(int(flag.sum()), len(flag))) for name, flag in flags.items()]
    return pd.DataFrame(rows, columns=["measure", "count", "n", "share", "low", "high"])
