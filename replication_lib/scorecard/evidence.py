"""Measure, from a run's stored tables, each quantity that a rule names."""

from collections.abc import Callable, Collection, Iterator

import numpy as np
import pandas as pd

from ..heads.names import PAPER_HEADS
from ..runs.stored import StoredRun
from ..stats import bounded_mean, exact_share
from .claims import CONDITIONS, SOURCES
from .heads import LEADERS, head_evidence
from .quantities import Measured, over_units, paired_steps
from .toys import mix_evidence, structure_evidence, training_evidence

Reader = Callable[[pd.DataFrame, str, StoredRun], Iterator[Measured]]  # a table, a view, and the table's run


def run_evidence(run: StoredRun, tables: Collection[str] | None = None, views: int | None = None) -> pd.DataFrame:
    """Return the table `scorecard_evidence`, or its rows for some `tables` and the first few `views`.

    A quantity that rests on nothing is left out, so that its claim is not tested.
    """
    rows = []
    for source, readers in _READERS.items():
        for name, read in readers.items():
            if (tables is None or name in tables) and (table := _filled(run, name)) is not None:
                size = _observations(name, table)
                for view in list(SOURCES[source]["views"])[:views]:
                    rows += [(source, view, size, *row) for row in read(table, view, run) if row.n]
    evidence = pd.DataFrame(rows, columns=["study", "view", "observations", *Measured._fields])
    return evidence.astype({"observations": int, "n": int, "value": float, "low": float, "high": float})


def _filled(run: StoredRun, name: str) -> pd.DataFrame | None:
    table = run.judged(name)
    return None if table is None or table.empty else table


def _observations(name: str, table: pd.DataFrame) -> int:
    """This decides between two runs, or two tables, that measure the same thing."""
    if name.endswith("_shares"):
        return table.n.max()
    return table.unit.nunique() if name.endswith("_effects") else len(table)


def _shares(condition: str, shares: pd.DataFrame) -> Iterator[Measured]:
    for row in shares[shares.n > 0].itertuples():
        yield Measured(f"{condition} {row.measure}", row.n, *exact_share(round(row.share * row.n), row.n))


def _period(pairs: pd.DataFrame, _: str, run: StoredRun) -> Iterator[Measured]:
    yield over_units("period", pairs.set_index("unit").period, run.settings["seed"])


def _confidence(confidence: pd.DataFrame, view: str, run: StoredRun) -> Iterator[Measured]:
    # Long units drop out of late cycles, which would bend the curve.
    cohort = confidence[confidence.pair.isin(confidence.pair[confidence.cycle == run.settings["cycles"] - 1])]
    for measure, step in [("probability", 2), ("probability", 4), ("entropy", 4)]:
        for name, curves in _by_step(cohort, view, measure).items():
            yield over_units(f"{name} {measure} change to {step}", curves[step] - curves[0], run.settings["seed"])
    yield from _gaps("", confidence, view, run)


def _gaps(prefix: str, confidence: pd.DataFrame, view: str, run: StoredRun) -> Iterator[Measured]:
    curves = _by_step(confidence, view, "probability")
    gaps = curves["natural"] - curves["icl"]
    yield over_units(f"{prefix}early gap", (gaps[0] + gaps[1]) / 2, run.settings["seed"])
    yield over_units(f"{prefix}late gap", gaps[7], run.settings["seed"])


def _by_step(table: pd.DataFrame, view: str, measure: str) -> dict[str, pd.DataFrame]:
    """Return each condition's [pair, step] values."""
    rows = paired_steps(table, view)
    return {
        name: rows[rows.condition == name]
        .pivot(index=["unit", "pair"], columns="step", values=measure)
        .reindex(columns=range(8))
        for name in CONDITIONS
    }


def _contrast(contrast: pd.DataFrame, view: str, run: StoredRun) -> Iterator[Measured]:
    """A lens that reads nothing still prefers common tokens, which shifts every head alike and changes no rank."""
    net = contrast.assign(contrast=contrast.contrast - contrast.bias_only_contrast)
    for row in head_evidence(net, view, run.settings["seed"]):
        yield row if row.quantity == LEADERS else row._replace(quantity=f"net {row.quantity}")


def _effects(effects: pd.DataFrame, _: str, run: StoredRun) -> Iterator[Measured]:
    """The paper chose these heads, so no pair has to be held out."""
    for (head, name), rows in effects[effects.heads.isin(PAPER_HEADS)].groupby(["heads", "condition"]):
        yield over_units(f"{head} {name} effect", rows.set_index("unit").effect, run.settings["seed"])


def _script_confidence(confidence: pd.DataFrame, view: str, run: StoredRun) -> Iterator[Measured]:
    if view == "cycle":  # the scripts have their own numbering, and no other
        yield from _gaps("scripts ", confidence[confidence.step == "start_twice"], view, run)


def _script_contrast(contrast: pd.DataFrame, view: str, run: StoredRun) -> Iterator[Measured]:
    if view != "cycle" or (lenses := _filled(run, "script_lenses")) is None:
        return
    first = "step == 'scripts' and seed == 0"
    fit = lenses.query(first)
    # A lens that fits worse than a constant would contradict every claim, for want of training.
    if fit.loss.mean() < fit.constant_loss.mean():
        lens = f"first seed, {lenses.layer.nunique()} layers, {lenses.training_steps.max():,} steps"
        for row in head_evidence(contrast.query(first), view, run.settings["seed"]):
            yield row._replace(quantity=f"scripts {row.quantity}", detail="; ".join(filter(None, [row.detail, lens])))


def _sampling(samples: pd.DataFrame, view: str, run: StoredRun) -> Iterator[Measured]:
    """Each pair has its own unit, and its samples are averaged first, so n counts pairs."""

    def by_pair(rows: pd.DataFrame, condition: str, measure: str = "rouge_l") -> pd.Series:
        return rows[rows.condition == condition].groupby("pair")[measure].mean().astype(float)

    paired, seed = paired_steps(samples, view), run.settings["seed"]
    mild, strong = paired[paired.top_p.between(0.1, 0.4) & (paired.step == 0)], paired[paired.top_p > 0.5]
    early, late = strong[strong.step == 0], strong[strong.step >= 2]
    for name in CONDITIONS:
        for measure in ("repeats", "still_looping", "rouge_l"):
            yield Measured(f"{name} mild {measure}", *bounded_mean(by_pair(mild, name, measure)), _grid(mild))
        yield over_units(f"{name} resistance", by_pair(late, name) - by_pair(early, name), seed, _grid(strong))
    lead = over_units("icl lead", by_pair(late, "icl") - by_pair(late, "natural"), seed, _grid(late))
    yield lead
    # Two conditions are alike when their gap is small, whichever of them leads.
    nearest, furthest = np.maximum(0, np.maximum(lead.low, -lead.high)), np.maximum(-lead.low, lead.high)
    yield Measured("size of icl lead", lead.n, abs(lead.value), nearest, furthest, lead.detail)


def _grid(samples: pd.DataFrame) -> str:
    top_ps, steps = (", ".join(f"{value:g}" for value in sorted(samples[name].unique())) for name in ("top_p", "step"))
    return f"p = {top_ps}; cycle {steps}"


_READERS: dict[str, dict[str, Reader]] = {
    "paper": {
        "outcome_shares": lambda shares, *_: _shares("natural", shares),
        "icl_shares": lambda shares, *_: _shares("icl", shares),
        "pairs": _period,
        "confidence": _confidence,
        "contrast_prompt": _contrast,
        "top_p_samples": _sampling,
        "head_effects": _effects,
        "named_head_effects": _effects,
        "script_confidence": _script_confidence,
        "script_contrast": _script_contrast,
    },
    "post": {
        "synthetic_shifts": lambda shifts, *_: structure_evidence(shifts),
        "toy_results": lambda rows, probe, run: training_evidence(rows, _filled(run, "toy_planted_results"), probe),
        "toy_mixes": lambda grid, probe, _: mix_evidence(grid, probe),
    },
}
