"""95% intervals, and the paired test."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from .errors import InputError, unknown_name

RESAMPLES = 2000
# With fewer units, even a widened bootstrap interval misses the mean too often.
LEAST_UNITS = 10
_VALUE = "stacked value"


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def exact_share(count: float, total: float) -> Estimate:
    """Return a share with its exact interval, Clopper and Pearson's. Unlike SciPy's, it takes fractional counts.

    >>> [round(float(bound), 4) for bound in exact_share(0, 15)]
    [0.0, 0.0, 0.218]
    """
    if total == 0:
        return Estimate(np.nan, np.nan, np.nan)
    low = stats.beta.ppf(0.025, count, total - count + 1) if count > 0 else 0.0
    high = stats.beta.ppf(0.975, count + 1, total - count) if count < total else 1.0
    return Estimate(count / total, low, high)


def share_over_units(flags: pd.Series, units: pd.Series) -> Estimate:
    """The rows of one unit may all agree, so they count as one: Kish's effective number of units."""
    sizes = units.value_counts().to_numpy(float)
    effective = sizes.sum() ** 2 / (sizes**2).sum() if len(flags) else 0
    return exact_share(flags.mean() * effective, effective)._replace(value=flags.mean())


def bounded_mean(values: pd.Series, limit: float = 1) -> tuple[int, float, float, float]:
    """Return n, and the mean of independent values from 0 to `limit`, less missing ones, with a share's interval.

    No such values vary more than a flag does, so this errs wide. A bootstrap would have no width when all agree.
    """
    known = values.dropna()
    mean, low, high = exact_share(float(known.sum()) / limit, len(known))
    return len(known), mean * limit, low * limit, high * limit


def bounded_difference(first: pd.Series, second: pd.Series) -> tuple[int, float, float, float]:
    """Subtract two `bounded_mean`s by Newcombe's rule, which errs wide when the two rise and fall together."""
    (n, *a), (_, *b) = bounded_mean(first), bounded_mean(second)
    return int(n), *difference(Estimate(*a), Estimate(*b))


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Subtract two independent estimates, combining the reaches of their intervals."""
    (a, a_low, a_high), (b, b_low, b_high) = first, second
    return Estimate(a - b, a - b - np.hypot(a - a_low, b_high - b), a - b + np.hypot(a_high - a, b - b_low))


def t_interval(values: pd.Series) -> Estimate:
    """Values that all agree say nothing of how far they could vary, so they get none."""
    reach = stats.t.ppf(0.975, len(values) - 1) * values.sem(skipna=False) if values.nunique() > 1 else np.nan
    return Estimate(values.mean(), values.mean() - reach, values.mean() + reach)


def bootstrap_mean(values: pd.Series, units: pd.Series, seed: int) -> Estimate:
    """Return the mean over pairs, resampling whole units: pairs that share one are not independent."""
    if units.nunique() < LEAST_UNITS:
        return Estimate(values.mean(), np.nan, np.nan)
    return Estimate(*bootstrap_means(values.to_frame(), units, seed).iloc[0])


def mean_by_unit(
    table: pd.DataFrame,
    value: str | Sequence[str],
    by: str | Sequence[str] = (),
    seed: int = 0,
    *,
    statistic: str = "mean",
    test: bool = False,
) -> pd.DataFrame:
    """Return the `mean` of a column in each group, with a 95% interval that resamples whole units.

    A column of only 0 and 1 is a share, and gets an exact interval. Any other gets none with fewer than ten `units`,
    or if they all agree. Missing values are left out of `n`. For a list of columns, `measure` names each row's.
    `statistic="median"` gives a column of that name, and `test` adds the `p_value` of a mean of 0.

    >>> mean_by_unit(pd.DataFrame({"unit": ["a", "a", "b"], "x": [1, 2, 6]}), "x")
       n  units  mean  low  high
    0  3      2   3.0  NaN   NaN
    """
    if statistic not in _STATISTICS:
        raise unknown_name("statistic", statistic, _STATISTICS)
    known, keys = _long(table, value, by, "unit")
    if known.unit.isna().any():
        raise InputError('Some rows have no "unit". Give each one, or leave those rows out.')
    rows, is_share = [], {name: table[name].dropna().isin([0, 1]).all() for name in _names(value)}
    for key, group in _groups(known.dropna(subset=_VALUE), keys):
        values = group[_VALUE].astype(float)
        if statistic == "mean" and is_share[value if isinstance(value, str) else key[-1]]:
            estimate = share_over_units(values, group.unit)
        else:
            estimate = _STATISTICS[statistic](values, group.unit, seed)
        tested = [sign_flip_p(values, group.unit, seed)] if test else []
        rows.append((*key, len(group), group.unit.nunique(), *estimate, *tested))
    return pd.DataFrame(rows, columns=[*keys, "n", "units", statistic, "low", "high", *["p_value"] * test])


def share_of(table: pd.DataFrame, flag: str | Sequence[str], by: str | Sequence[str] = ()) -> pd.DataFrame:
    """Return, as `mean`, the share of independent rows in each group where a column is true, with its exact interval.

    >>> share_of(pd.DataFrame({"group": "a", "flag": [True] * 12}), "flag", "group").round(2)
      group   n  mean   low  high
    0     a  12   1.0  0.74   1.0
    """
    flags, keys = _long(table, flag, by)
    rows = [(*key, *bounded_mean(group[_VALUE])) for key, group in _groups(flags, keys)]
    return pd.DataFrame(rows, columns=[*keys, "n", "mean", "low", "high"])


def paired_differences(
    table: pd.DataFrame, value: str | Sequence[str], column: str, first: object, on: str | Sequence[str]
) -> pd.DataFrame:
    """Return the rows whose `column` is not `first`, each with its partner's value minus its own.

    A row's partner has `first` in that column, and agrees with it `on` the others. A row with no partner drops out.

    >>> table = pd.DataFrame({"pair": [0, 0, 1], "condition": ["natural", "icl", "icl"], "x": [5, 2, 1]})
    >>> paired_differences(table, "x", "condition", "natural", on="pair")
       pair condition  x
    0     0       icl  3
    """
    values, keys = _names(value), _names(on)
    _require_columns(table, [*values, column, *keys])
    partners = table.loc[table[column] == first, [*keys, *values]]
    if partners.duplicated(keys).any():
        raise InputError(f"Some rows have several partners. Match them on more columns than {', '.join(keys)}.")
    rows = table[table[column] != first].merge(partners, on=keys, suffixes=("", " of first"))
    return rows.assign(**{name: rows.pop(f"{name} of first") - rows[name] for name in values})


def bootstrap_median(values: pd.Series, units: pd.Series, seed: int) -> Estimate:
    """Return the median over pairs, resampling whole units."""
    if units.nunique() < LEAST_UNITS:
        return Estimate(values.median(), np.nan, np.nan)
    numbers, names = pd.factorize(units, sort=True)
    draws = _times_drawn(len(names), seed).astype(int)
    medians = [np.median(values.to_numpy().repeat(times[numbers])) for times in draws]
    return Estimate(values.median(), *percentile_interval(np.array(medians), len(names)))


_STATISTICS = {"mean": bootstrap_mean, "median": bootstrap_median}


def _long(
    table: pd.DataFrame, value: str | Sequence[str], by: str | Sequence[str], *also: str
) -> tuple[pd.DataFrame, list[str]]:
    """Stack the values in one column. Return the table, and the columns that tell its groups apart."""
    keys = _names(by)
    _require_columns(table, [*also, *_names(value), *keys])
    kept = table[[*dict.fromkeys([*keys, *also])]]
    if isinstance(value, str):
        return kept.assign(**{_VALUE: table[value]}).reset_index(drop=True), keys
    stacked = [kept.assign(measure=name, **{_VALUE: table[name].astype(float)}) for name in value]
    return pd.concat(stacked, ignore_index=True), [*keys, "measure"]


def _groups(table: pd.DataFrame, keys: list[str]) -> Iterable[tuple[tuple, pd.DataFrame]]:
    return table.groupby(keys, dropna=False) if keys else [((), table)]


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _require_columns(table: pd.DataFrame, names: Sequence[str]) -> None:
    for name in names:
        if name not in table:
            raise unknown_name("column", name, map(str, table.columns))


def independent_mean(values: pd.Series, seed: int) -> tuple[int, float, float, float]:
    """Return n and `bootstrap_mean` of the values that are not missing, each its own unit."""
    known = values.dropna().reset_index(drop=True)
    return len(known), *bootstrap_mean(known, known.index.to_series(), seed)


def bootstrap_means(values: pd.DataFrame, units: pd.Series, seed: int) -> pd.DataFrame:
    """Return `bootstrap_mean` of each column, as a row."""
    low, high = percentile_interval(resampled_means(values, units, seed), units.nunique())
    # Units that all agree say nothing of how far another could lie.
    ends = np.where(np.isclose(low, high, rtol=1e-12, atol=0), np.nan, [low, high])
    return pd.DataFrame({"mean": values.mean(), "low": ends[0], "high": ends[1]})


def resampled_means(values: pd.DataFrame, units: pd.Series, seed: int) -> np.ndarray:
    """Return [resample, column]. The same units and seed give the same resamples."""
    sums, sizes = _by_unit(values, units)
    draws = _times_drawn(len(sums), seed)
    return draws @ sums / (draws @ sizes)[:, None]


def percentile_interval(resampled: np.ndarray, units: int) -> np.ndarray:
    """Return the low and the high end of each column, which are missing if there are too few units."""
    if units < LEAST_UNITS:
        return np.full((2, *resampled.shape[1:]), np.nan)
    # Plain percentiles are too narrow in small samples; these are widened to match Student's t.
    tail = stats.norm.cdf(stats.t.ppf(0.025, units - 1) * np.sqrt(units / (units - 1)))
    return np.quantile(resampled, [tail, 1 - tail], axis=0)


def sign_flip_p(differences: pd.Series, units: pd.Series, seed: int) -> float:
    """Return the two-sided p-value for a mean difference of 0, flipping the signs of whole units."""
    sums, _ = _by_unit(differences, units)
    if len(sums) < LEAST_UNITS:
        return np.nan
    as_extreme = np.abs(_signs(len(sums), seed) @ sums) >= abs(sums.sum()) - 1e-9
    return (as_extreme.sum() + 1) / (RESAMPLES + 1)


# Successive points of a curve mostly have the same number of units, and drawing is most of the cost.
@lru_cache(maxsize=1)
def _times_drawn(units: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).multinomial(units, np.full(units, 1 / units), size=RESAMPLES).astype(float)


@lru_cache(maxsize=1)
def _signs(units: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).choice([-1.0, 1.0], size=(RESAMPLES, units))


def _by_unit(values: pd.Series | pd.DataFrame, units: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    groups = values.groupby(units.to_numpy())
    return groups.sum().to_numpy(float), groups.size().to_numpy(float)
