"""Recompute one claim of each section from a run's own rows, by textbook formulas, beside the scorecard's verdict."""

import argparse
import sys
from collections.abc import Callable
from math import inf, nan
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from replication_lib.runs.stored import labelled_runs
from replication_lib.studies.scorecard.stages import judge

# A value, its interval's ends, and the ends of the region that the rule names.
Part = tuple[float, float, float, float, float]
_BOTH = ("natural", "icl")


def mean(values: pd.Series, least: int = 10) -> tuple[float, float, float]:
    """Use Student's t, with a standard error that is clustered by the index's first level: the unit, or the seed."""
    known = values.dropna()
    sums = (known - known.mean()).groupby(level=0, observed=True).sum()
    error = sums.std() * len(sums) ** 0.5 / len(known)
    reach = stats.t.ppf(0.975, len(sums) - 1) * error if len(sums) >= least else nan
    return known.mean(), known.mean() - reach, known.mean() + reach


def share(values: pd.Series) -> tuple[float, float, float]:
    """Wilson's ends are the roots of (p − share)² = z² p (1 − p) / n."""
    found, spread = values.mean(), stats.norm.ppf(0.975) ** 2 / len(values)
    low, high = sorted(np.roots([1 + spread, -2 * found - spread, found**2]))
    return found, low, high


def p2(loops: pd.DataFrame) -> list[Part]:
    return [(*share(loops.outcome != "no_cycle"), 0.99, inf)]


def p5(confidence: pd.DataFrame) -> list[Part]:
    wide = confidence.pivot(index=["unit", "pair"], columns=["condition", "cycle"], values="probability")
    gaps = (wide.natural - wide.icl).reindex(columns=range(8))
    return [(*mean((gaps[0] + gaps[1]) / 2), 0, inf), (*mean(gaps[7]), -0.05, 0.05)]


def p6(contrast: pd.DataFrame) -> list[Part]:
    contrast = contrast.assign(contrast=contrast.contrast - contrast.bias_only_contrast)
    held_out = contrast.unit.isin(list(contrast.unit.unique())[1::2])
    choosing = contrast[~held_out & contrast.cycle.between(2, 7)]
    activity = choosing.pivot_table("contrast", ["head", "pair"], "condition").groupby("head").mean()
    rows = contrast[held_out & (contrast["head"] == activity.min(axis=1).idxmax())]
    wide = rows.pivot(index=["unit", "pair"], columns=["condition", "cycle"], values="contrast")
    active = [(*mean(wide[name].reindex(columns=range(2, 8)).mean(axis=1)), 0.05, inf) for name in _BOTH]
    return [*active, (*mean(wide.natural[1] - wide.natural[0] - wide.icl[1] + wide.icl[0]), -inf, 0)]


def p11(samples: pd.DataFrame) -> list[Part]:
    mild = samples[(samples.cycle == 0) & samples.top_p.between(0.1, 0.4)]
    return [
        (*share(mild[mild.condition == name].groupby("pair")[measure].mean()), *region)
        for measure, region in {"repeats": (0.9, inf), "rouge_l": (-inf, 0.5)}.items()
        for name in _BOTH
    ]


def b1(shifts: pd.DataFrame) -> list[Part]:
    return [(*mean(shifts.groupby("seed")[name].max(), 2), -inf, 0.05) for name in ("offset_shift", "per_row_shift")]


def b3(results: pd.DataFrame) -> list[Part]:
    final = results.query("step == step.max() and measure == 'performance' and subject == 'uniform'")
    logs = np.log(final.pivot(index="seed", columns="condition", values="value"))
    value, low, high = np.exp(mean(logs["observed/kept"] - logs["kept/kept"], 2))
    return [(value, low, high, 1, 2)]


RULES: dict[str, tuple[str, Callable[[pd.DataFrame], list[Part]]]] = {
    "P2": ("icl_loops", p2),
    "P5": ("confidence", p5),
    "P6": ("contrast_prompt", p6),
    "P11": ("top_p_samples", p11),
    "B1": ("synthetic_shifts", b1),
    "B3": ("toy_results", b3),
}


def verdict(low: float, high: float, least: float, most: float) -> str:
    if least < low and high < most:
        return "supported"
    return "contradicted" if high < least or low > most else "inconclusive"


def side_by_side(scored: pd.DataFrame, read: Callable[[str], pd.DataFrame | None]) -> pd.DataFrame:
    """Return each part of every claim here that the scorecard could judge, with its `plain` value and verdict."""
    deciding = scored[scored.rule.isin(["fixed", "extension"]) & scored.view.isin(["cycle", "uniform"])]
    rows = [
        (claim, part.verdict, verdict(*plain[1:]), part.value, plain[0], part.low, plain[1], part.high, plain[2])
        for (claim, _), parts in deciding[deciding.claim.isin(RULES)].groupby(["claim", "subject"], sort=False)
        if parts.run.any()
        for part, plain in zip(parts.itertuples(), RULES[claim][1](read(RULES[claim][0])), strict=True)
        if part.run
    ]
    names = [f"{side}{name}" for name in ("verdict", "value", "low", "high") for side in ("", "plain_")]
    return pd.DataFrame(rows, columns=["claim", *names])


def agrees(table: pd.DataFrame) -> bool:
    same = (table.verdict == table.plain_verdict).all() and np.allclose(table.value, table.plain_value)
    return bool(len(table) and same)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, metavar="DIR", help="a run folder")
    (run,) = labelled_runs([parser.parse_args().run])
    table = side_by_side(judge([run]), run.table)
    print(table.to_string(index=False, float_format="{:.4f}".format))
    # Student's t is not the scorecard's bootstrap, so an interval that ends at a bound can differ honestly.
    sys.exit(0 if agrees(table) else "They differ, or the run has none of these claims' tables.")
