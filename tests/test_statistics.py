from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import replication_lib as rl


def table_of(values, units):
    return pd.DataFrame({"x": values, "unit": units})


@pytest.mark.parametrize(("count", "total"), [(0, 20), (1, 29), (15, 148), (7, 7)])
def test_a_share_holds_those_that_the_binomial_test_accepts(count, total):
    shares = np.linspace(1e-9, 1 - 1e-9, 20_001)
    accepted = shares[np.minimum(binom.cdf(count, total, shares), binom.sf(count - 1, total, shares)) >= 0.025]
    table = table_of((np.arange(total) < count).astype(float), np.arange(total))
    for found in (rl.share_of(table, "x"), rl.mean_by_unit(table, "x"), rl.mean_by_unit(pd.concat([table] * 3), "x")):
        assert [*found.iloc[0][["mean", "low", "high"]]] == pytest.approx([count / total, *accepted[[0, -1]]], abs=1e-4)


def test_units_that_all_agree_get_no_interval_of_no_width():
    assert rl.mean_by_unit(table_of([0.3] * 15, range(15)), "x")[["low", "high"]].isna().all(axis=None)


@pytest.mark.parametrize(("count", "largest_unit"), [(10, 1), (60, 9)])
def test_the_bootstrap_covers_the_true_mean_with_few_units_and_with_shared_ones(count, largest_unit):
    random, samples = np.random.default_rng(0), []
    for number in range(600):
        units = np.repeat(np.arange(count), random.integers(1, largest_unit + 1, size=count))
        values = random.normal(size=count)[units] + 0.1 * random.normal(size=len(units))
        samples.append(table_of(values, units).assign(sample=number))
    means = rl.mean_by_unit(pd.concat(samples), "x", "sample")
    assert 0.93 <= ((means.low < 0) & (means.high > 0)).mean() <= 0.97


def test_a_median_has_the_interval_of_resampling_whole_units():
    random = np.random.default_rng(0)
    units = np.repeat(np.arange(200), 3)
    values = np.exp(random.normal(size=200))[units]
    found = rl.mean_by_unit(table_of(values, units), "x", statistic="median").iloc[0]
    slow = [np.median(random.choice(values[::3], 200)) for _ in range(4000)]
    assert found["median"] == np.median(values)
    assert [found.low, found.high] == pytest.approx(np.quantile(slow, [0.025, 0.975]), abs=0.03)


def test_the_sign_flip_test_agrees_with_full_enumeration():
    gaps = np.array([0.5, 0.4, -0.1, 0.3, 0.2, -0.4, 0.6, 0.1, 0.25, -0.3, 0.15])
    units = [0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
    flipped = [abs((gaps * np.array(signs)[units]).mean()) for signs in product([-1, 1], repeat=10)]
    exact = np.mean(np.array(flipped) >= abs(gaps.mean()) - 1e-12)
    assert rl.mean_by_unit(table_of(gaps, units), "x", test=True).p_value[0] == pytest.approx(exact, abs=0.025)


def test_many_pairs_of_few_units_get_no_interval():
    found = rl.mean_by_unit(table_of(np.arange(100.0), [0, 1] * 50), "x", test=True)
    assert found[["low", "high", "p_value"]].isna().all(axis=None)


def test_several_columns_give_what_each_gives_alone():
    table = table_of(np.arange(24.0), np.arange(24)).assign(y=[np.nan, *range(23)], side=["a", "b"] * 12)
    both = rl.mean_by_unit(table, ["x", "y"], "side").set_index("measure")
    for name in "xy":
        pd.testing.assert_frame_equal(both.loc[name].reset_index(drop=True), rl.mean_by_unit(table, name, "side"))


def test_differences_are_taken_within_pairs_whatever_the_order():
    table = pd.DataFrame({"pair": [1, 0, 2, 0, 1], "side": ["b", "a", "b", "b", "a"], "x": [1, 10, 5, 3, 20]})
    gaps = rl.paired_differences(table, "x", "side", "a", on="pair")
    assert dict(zip(gaps.pair, gaps.x, strict=True)) == {0: 7, 1: 19}
    with pytest.raises(rl.InputError, match="several partners"):
        rl.paired_differences(table.assign(pair=0), "x", "side", "a", on="pair")
