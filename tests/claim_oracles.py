"""One claim of each section, from a run's own rows by textbook formulas, and none of the library's."""

from math import inf, nan

import numpy as np
from pytest import approx
from scipy import stats

_BOTH = ("natural", "icl")


def mean(values, least=10):
    """Use Student's t, with a standard error that is clustered by the index's first level: the unit, or the seed."""
    known = values.dropna()
    sums = (known - known.mean()).groupby(level=0, observed=True).sum()
    error = sums.std() * len(sums) ** 0.5 / len(known)
    reach = stats.t.ppf(0.975, len(sums) - 1) * error if len(sums) >= least else nan
    return known.mean(), known.mean() - reach, known.mean() + reach


def share(values):
    """Clopper and Pearson's ends, in their form with the F distribution."""
    hits, misses = values.sum(), len(values) - values.sum()
    low = 1 / (1 + (misses + 1) / hits / stats.f.ppf(0.025, 2 * hits, 2 * misses + 2)) if hits else 0
    high = 1 / (1 + misses / (hits + 1) / stats.f.ppf(0.975, 2 * hits + 2, 2 * misses)) if misses else 1
    return values.mean(), low, high


def p2(loops):
    return [(*share(loops.outcome != "no_cycle"), 0.99, inf)]


def p5(confidence):
    wide = confidence.pivot(index=["unit", "pair"], columns=["condition", "cycle"], values="probability")
    gaps = (wide.natural - wide.icl).reindex(columns=range(8))
    return [(*mean((gaps[0] + gaps[1]) / 2), 0, inf), (*mean(gaps[7]), -0.05, 0.05)]


def p6(contrast):
    contrast = contrast.assign(contrast=contrast.contrast - contrast.bias_only_contrast)
    held_out = contrast.unit.isin(list(contrast.unit.unique())[1::2])
    choosing = contrast[~held_out & contrast.cycle.between(2, 7)]
    activity = choosing.pivot_table("contrast", ["head", "pair"], "condition").groupby("head").mean()
    rows = contrast[held_out & (contrast["head"] == activity.min(axis=1).idxmax())]
    wide = rows.pivot(index=["unit", "pair"], columns=["condition", "cycle"], values="contrast")
    active = [(*mean(wide[name].reindex(columns=range(2, 8)).mean(axis=1)), 0.05, inf) for name in _BOTH]
    return [*active, (*mean(wide.natural[1] - wide.natural[0] - wide.icl[1] + wide.icl[0]), -inf, 0)]


def p11(samples):
    mild = samples[(samples.cycle == 0) & samples.top_p.between(0.1, 0.4)]
    return [
        (*share(mild[mild.condition == name].groupby("pair")[measure].mean()), *region)
        for measure, region in {"repeats": (0.9, inf), "rouge_l": (-inf, 0.5)}.items()
        for name in _BOTH
    ]


def b1(shifts):
    return [(*mean(shifts.groupby("seed")[name].max(), 2), -inf, 0.05) for name in ("offset_shift", "per_row_shift")]


def b3(results):
    final = results.query("step == step.max() and measure == 'performance' and subject == 'uniform'")
    logs = np.log(final.pivot(index="seed", columns="condition", values="value"))
    value, low, high = np.exp(mean(logs["observed/kept"] - logs["kept/kept"], 2))
    return [(value, low, high, 1, 2)]


# Each gives, for each part: its value, its interval's ends, and the ends of the region that the rule names.
RULES = {
    "P2": ("icl_loops", p2),
    "P5": ("confidence", p5),
    "P6": ("contrast_prompt", p6),
    "P11": ("top_p_samples", p11),
    "B1": ("synthetic_shifts", b1),
    "B3": ("toy_results", b3),
}


def side_by_side(parts, claim, read):
    """Return the (verdict, value) of each measured part of a claim: the scorecard's, and then the textbook's."""
    table, rule = RULES[claim]
    deciding = parts.query("claim == @claim and rule in ('fixed', 'extension') and view in ('cycle', 'uniform')")
    rows = deciding[deciding.subject == deciding.subject[deciding.run != ""].iloc[0]]
    ours, plain = [], []
    for row, (value, low, high, least, most) in zip(rows.itertuples(), rule(read(table)), strict=True):
        if row.run:
            inside, outside = least < low and high < most, high < least or low > most
            ours.append((row.verdict, row.value))
            plain.append(("supported" if inside else "contradicted" if outside else "inconclusive", approx(value)))
    return ours, plain
