"""Every rule, on made-up tables that must pass it, fail it and leave it open."""

import numpy as np
import pandas as pd
import pytest
from claim_oracles import side_by_side
from made_up_runs import (
    confidence,
    contrast,
    grid,
    icl,
    loops,
    made_up_run,
    mixes,
    periods,
    planted,
    samples,
    shifts,
    training,
)

import replication_lib as rl
from replication_lib.scorecard.claims import CLAIMS, SOURCES
from replication_lib.scorecard.summary import standings
from replication_lib.scorecard.verdicts import combined, judge

BY_SCRIPTS = "as the authors’ scripts compute it"
ALIKE = {"L1H1": (0.9, 0.9, 1, 1)}


def main(tables):
    return {"1.4b": tables}


def three(small=0.96, middle=0.82, large=0.83, n=1000):
    return {"70m": loops(small, n), "1.4b": loops(middle, n), "6.9b": loops(large, n)}


def two(small, larger):
    return {"70m": small, "1.4b": larger}


def toy(condition, performance, onset):
    return main(training({condition: (performance, onset)}))


# For each claim: runs that pass, runs that leave it open, and then runs that each fail it in another way.
CASES = {
    "P1": lambda: [
        three(),
        three(n=20),
        three(small=0.8),
        three(middle=0.6),
        three(large=1),
        three(0.89, 0.925, n=10**5),
    ],
    "P2": lambda: [main(icl()), main(icl(n=100)), main(icl(0.95))],
    "P3": lambda: [
        two(periods(10), periods(25)),
        two(periods(10), periods(25, 60)),
        two(periods(10), periods(40)),
        two(periods(20), periods(25)),
    ],
    "P4": lambda: [
        two(confidence(0.2), confidence()),
        two(confidence(0.2), confidence(spread=2)),
        two(confidence(-0.3), confidence(-0.1)),
        two(confidence(0.2), confidence(fall=-1)),
        two(confidence(0.5), confidence()),
    ],
    "P5": lambda: map(main, [confidence(), confidence(spread=0.5), confidence(lead=-0.1), confidence(late_lead=0.1)]),
    "P6": lambda: map(
        main, [contrast(), contrast(2), contrast(L4H4=(0.15, 0.02, 2, 1)), contrast(L4H4=(0.15, 0.15, 1, 2))]
    ),
    "P7": lambda: map(main, [contrast(), contrast(2), contrast(L1H0=(0.12, 0.12, 1, 1)), contrast(**ALIKE)]),
    "P8": lambda: map(main, [contrast(), contrast(0.05, L1H0=(0.9, 0, 1, 1)), contrast(L1H0=(5, 0, 1, 1))]),
    "P9": lambda: map(
        main,
        [
            contrast(),
            contrast(2),
            contrast(L2H0=(0, -0.02, 1, 4)),
            contrast(L2H0=(-0.18, -0.18, 1, 4)),
            contrast(L2H0=(0, -0.18, 1, 0)),
        ],
    ),
    "P10": lambda: [
        two(contrast(**ALIKE) | samples(lead=0.05), samples()),
        two(contrast(**ALIKE, **dict.fromkeys(["L0H0", "L0H1", "L0H2"], (0.15, 0, 1, 1))) | samples(lead=0), samples()),
        two(contrast(L1H1=(-0.1, 0.9, 1, 1)) | samples(lead=0.05), samples()),
        two(contrast(**ALIKE) | samples(lead=-0.3), samples()),
    ],
    "P11": lambda: map(main, [samples(), samples(pairs=12), samples(repeats=0.5), samples(mild=0.8)]),
    "P12": lambda: map(main, [samples(), samples(spread=3), samples(gain=-0.1), samples(lead=-0.1)]),
    "B1": lambda: map(main, [shifts(), shifts(seeds=1), shifts(offset=0.1), shifts(per_row=0.1)]),
    "B2": lambda: [
        main(training()),
        main(training(seeds=1)),
        toy("uniform/kept", 0.1, 3000),
        toy("uniform/kept", 0.4, 1000),
    ],
    "B3": lambda: [
        main(training()),
        main(training(seeds=1)),
        toy("observed/kept", 0.3, 2000),
        toy("observed/kept", 0.05, 2000),
    ],
    "B4": lambda: [
        main(training()),
        main(training(seeds=1)),
        toy("kept/observed", 0.15, None),
        toy("kept/uniform", 0.03, 2500),
        toy("kept/observed", 0.05, 1000),
        toy("kept/uniform", 0.15, 1000),
    ],
    "B5": lambda: [main(training()), main(training(seeds=1)), toy("uniform/observed", 0.7, 2000)],
    "B6": lambda: map(
        main,
        [
            training() | planted(),
            training(seeds=1) | planted(seeds=1),
            training(previous_token=0.6) | planted(),
            training() | planted(onset=None),
        ],
    ),
    "B7": lambda: map(main, [mixes(), mixes(seeds=1), mixes(slope=-1)]),
}


@pytest.fixture(autouse=True)
def deciding_views_alone(request, monkeypatch):
    """Each further view costs as much again, so only the tests of equal copies have them."""
    if "equal_copies" not in request.node.name:
        for source in SOURCES.values():
            monkeypatch.setitem(source, "views", dict([*source["views"].items()][:1]))


def parts_of(tables_by_size):
    return judge([made_up_run(size, tables) for size, tables in tables_by_size.items()])


def verdict(parts, claim, rule="fixed"):
    return combined(set(parts.verdict[(parts.claim == claim) & (parts.rule == rule)]))


def remarks(parts, claim):
    return standings(parts).remarks[claim]


@pytest.mark.parametrize("claim", CLAIMS)
def test_a_rule_passes_stays_open_and_fails(claim):
    found = []
    for case in CASES[claim]():
        parts = parts_of(case)
        found.append(verdict(parts, claim))
        if claim in ("P5", "P6", "P11", "B1", "B3"):
            ours, plain = side_by_side(parts, claim, case["1.4b"].get)
            assert ours == plain
    assert found == ["supported", "inconclusive", *["contradicted"] * max(1, len(found) - 2)]


def test_with_no_data_nothing_is_tested():
    judged = parts_of(main({}))
    assert set(judged.verdict) == {"not tested"}
    assert set(judged.claim) == {f"P{n}" for n in range(1, 13)} | {f"B{n}" for n in range(1, 8)}


def test_a_missing_model_leaves_a_claim_untested_unless_another_contradicts_it():
    assert verdict(parts_of(two(loops(0.96), loops(0.82))), "P1") == "not tested"
    assert verdict(parts_of(two(loops(0.5), loops(0.82))), "P1") == "contradicted"


def test_a_lead_that_is_only_one_more_copy_goes_at_equal_copies():
    table = confidence()["confidence"]
    parts = parts_of(main({"confidence": table.assign(probability=1 - 0.5 ** (table.copies_in_context + 1))}))
    early = (
        parts[(parts.claim == "P5") & (parts.rule == "fixed") & parts.part.str.contains("0 and 1")]
        .set_index("view")
        .value
    )
    assert early.to_dict() == {"cycle": -(0.25 + 0.125) / 2, "copies_in_context": 0}


def test_heads_are_never_tested_on_the_units_that_chose_them():
    table = contrast(L4H4=(0, 0, 1, 1))["contrast_prompt"]
    table.loc[(table["head"] == "L3H3") & (table.pair // 2 % 2 == 0), "contrast"] = 1
    row = parts_of(main({"contrast_prompt": table})).query("claim == 'P6'").iloc[0]
    assert (row.detail, row.n, row.verdict) == ("L3H3", "20", "contradicted")


def test_the_papers_heads_are_reported_by_name_with_their_ablation():
    effects = pd.DataFrame({"heads": "L4H4", "condition": ["natural", "icl"] * 20, "unit": np.arange(40) // 2})
    parts = parts_of(main(contrast() | {"head_effects": effects.assign(effect=np.linspace(-1.1, -0.9, 40))}))
    assert verdict(parts, "P6", "L4H4 by name") == "supported"
    assert verdict(parts, "P6", "removing L4H4 lowers the cycle token’s log-odds") == "contradicted"
    assert verdict(parts, "P6", "L9H9 by name") == "not tested"


def shifted(tables, natural, icl):
    table = tables["contrast_prompt"]
    shift = np.where(table.condition == "natural", natural, icl)
    return main({"contrast_prompt": table.assign(contrast=table.contrast + shift, bias_only_contrast=shift)})


def test_the_rules_ignore_what_the_bias_only_lens_also_shows():
    plain, moved = (parts_of(shifted(contrast(), shift, -shift)).query("run != ''") for shift in (0, 0.3))
    assert list(moved.verdict) == list(plain.verdict)
    assert list(moved.value) == pytest.approx(list(plain.value))


def test_a_shift_of_every_head_does_not_pass_for_diffuse_contrast():
    assert verdict(parts_of(shifted(contrast(L1H0=(5, 0, 1, 1)), 0.3, -0.3)), "P8") == "contradicted"


def test_the_scripts_reading_stands_beside_a_verdict_that_it_changes():
    rows = confidence()["confidence"].assign(step="start_twice")
    fit = pd.DataFrame({"step": "scripts", "seed": 0, "layer": [4], "training_steps": 9, "constant_loss": 1})
    lens = {"script_lenses": fit.assign(loss=0.9)}
    heads = {"script_contrast": contrast()["contrast_prompt"].assign(step="scripts", seed=0)}
    ours = confidence(lead=-0.1) | contrast(L1H0=(5, 0, 1, 1))
    parts = parts_of(main(ours | {"script_confidence": rows} | heads | lens))
    assert (verdict(parts, "P5"), verdict(parts, "P8")) == ("contradicted", "contradicted")
    assert remarks(parts, "P5") == remarks(parts, "P8") == f"By a second rule ({BY_SCRIPTS}): supported."
    untrained = parts_of(main(ours | heads | {"script_lenses": fit.assign(loss=1.1)}))
    assert verdict(untrained, "P8", BY_SCRIPTS) == "not tested"


def test_identical_conditions_with_noisy_leaders_are_alike():
    table = contrast()["contrast_prompt"]
    noise = np.random.default_rng(0).normal(size=(40, table["head"].nunique()))
    identical = {"contrast_prompt": table.assign(contrast=noise[table.pair, pd.factorize(table["head"])[0]])}
    runs = [made_up_run("70m", identical | samples(lead=0)), made_up_run("1.4b", samples())]
    parts = judge(runs)
    assert verdict(parts, "P10") == "supported"
    assert set(parts.query("rule == 'fixed' and part.str.contains('resamples')").value) == {1}


@pytest.mark.parametrize(
    ("fixed", "beside", "shown"),
    [
        ("supported", ["contradicted", "not tested"], "contradicted"),
        ("not tested", ["supported", "supported"], "supported"),
        ("contradicted", ["supported", "not tested"], None),
    ],
)
def test_a_second_rule_is_named_if_it_fails_on_less_data_or_is_the_only_one_tested(fixed, beside, shown):
    parts = parts_of(main({}))
    parts.loc[(parts.claim == "P5") & (parts.rule == "fixed"), "verdict"] = fixed
    parts.loc[(parts.claim == "P5") & (parts.rule == BY_SCRIPTS), "verdict"] = beside
    assert remarks(parts, "P5").startswith(f"By a second rule ({BY_SCRIPTS}): {shown}") == bool(shown)
    assert bool(remarks(parts, "P5")) == bool(shown)


def test_an_onset_that_never_came_is_late_but_has_no_upper_bound():
    delay = parts_of(toy("uniform/kept", 0.4, None)).query("claim == 'B2'").iloc[1]
    assert (delay.verdict, delay.low, delay.high) == ("supported", 2000 - 250, np.inf)


def test_tied_onsets_settle_nothing():
    parts = parts_of(toy("kept/uniform", 0.03, 2000))
    assert verdict(parts, "B4") == "inconclusive"


def test_where_nothing_learns_the_post_is_not_judged():
    parts = parts_of(main(mixes(onset=None) | training({"kept/kept": (0.001, None)}) | planted()))
    assert {verdict(parts, f"B{number}") for number in range(2, 8)} == {"inconclusive"}


def test_some_of_the_conditions_cannot_support_a_claim_about_all():
    tables = {name: rows[rows.condition != "observed/uniform"] for name, rows in (training() | planted()).items()}
    parts = parts_of(main(tables))
    assert (verdict(parts, "B5"), verdict(parts, "B6")) == ("not tested", "inconclusive")


def test_two_models_are_compared_only_on_the_same_grid():
    runs = [made_up_run("1.4b", samples()), made_up_run("70m", contrast(**ALIKE) | samples(90, top_p=0.9, lead=0.4))]
    assert verdict(judge(runs), "P10") == "not tested"
    assert verdict(judge([*runs, made_up_run("70m", samples(lead=0), label="same grid")]), "P10") == "supported"


def test_growth_is_that_of_the_fixed_cohort_and_its_interval_resamples_units():
    table = confidence(spread=0)["confidence"]
    short = table.assign(pair=table.pair + 40, probability=0.5).query("cycle < 6")
    rises = parts_of(two(confidence(0.2, spread=0), {"confidence": pd.concat([table, short])})).query("claim == 'P4'")
    assert list(rises.value.iloc[[1, 3, 5]]) == pytest.approx([0.4, -1, 0.1], abs=0.005)
    assert verdict(parts_of(main({"confidence": table.assign(unit=table.pair % 9)})), "P5") == "inconclusive"


def test_the_head_and_sampling_quantities_are_the_ones_planted():
    parts = parts_of(main(contrast(0) | samples(spread=0))).query("rule == 'fixed' and view == 'cycle'")
    assert parts.groupby("claim").value.agg(list)[["P6", "P7", "P8", "P9", "P11", "P12"]].explode().tolist() == (
        pytest.approx(
            [0.15, 0.15, -0.15, 0.12, 0, 0, 0.9, 0.15 / 0.27 - 0.9 / 1.05, -0.18, 0, 1, 1, 1, 0.2, 0.2, 0.3, 0.5, 0.2]
        )
    )


def test_equal_copies_are_said_to_change_a_verdict_only_when_both_were_tested():
    too_short = {"top_p_samples": samples()["top_p_samples"].query("cycle < 3")}
    run = made_up_run("1.4b", too_short | confidence(rise=-0.8))
    said = standings(judge([run])).remarks
    assert list(said.index[said.str.contains("At equal copies")]) == ["P5"]


@pytest.mark.parametrize(
    "departure",
    [
        {"revision": "step1000"},
        {"model": "./pythia-1.4b"},
        {"max_new_tokens": 100},
        {"chat": True},
        {"lens_prompts": 10},
        {"documents": 1129},  # which leaves the lens 999
        {"fingerprint": "other"},
    ],
    ids=str,
)
def test_another_model_method_or_corpus_only_extends_a_claim(departure):
    parts = judge([made_up_run("70m", {}), made_up_run("1.4b", icl(), **departure)])
    assert (verdict(parts, "P2"), verdict(parts, "P2", "extension")) == ("not tested", "supported")


def test_a_named_heads_effect_comes_from_the_table_with_more_units():
    def effects(units, effect):
        return grid(2 * units, [0]).assign(heads="L4H4", effect=effect)

    for names in (["head_effects", "named_head_effects"], ["named_head_effects", "head_effects"]):
        run = made_up_run("1.4b", dict(zip(names, [effects(12, 1.0), effects(24, 2.0)], strict=True)))
        assert set(judge([run]).query("part.str.contains('lost without it') and run != ''").value) == {2.0}


def test_of_two_runs_of_a_model_the_larger_counts():
    parts = judge([made_up_run("1.4b", icl(0.5, 100), label="small"), made_up_run("1.4b", icl(), label="large")])
    assert parts.query("claim == 'P2'").iloc[0][["run", "verdict"]].tolist() == ["large", "supported"]


def test_an_edited_notebooks_table_is_not_judged():
    run = made_up_run("1.4b", icl() | confidence(), edited=["confidence"])
    assert standings(judge([run])).verdict[["P2", "P5"]].tolist() == ["supported", "not tested"]
    assert rl.reproduction(run, "Figure 1").roles["reproduction"]["result"] == "Not judged"


@pytest.mark.parametrize(
    ("size", "tables", "name", "result"),
    [
        ("1.4b", confidence, "Figure 1", "Reproduces in pythia-1.4b"),
        ("70m", confidence, "Figure 1", "Reproduces in pythia-70m (the original is of pythia-1.4b)"),
        ("1.4b", lambda: confidence(lead=-0.1), "Figure 1", "Partly reproduces in pythia-1.4b"),
        ("1.4b", lambda: confidence(-0.1, lead=-0.1), "Figure 1", "Does not reproduce in pythia-1.4b"),
        ("1.4b", confidence, "Figure 1 by the scripts", "Cannot be judged in pythia-1.4b"),
        ("1.4b", contrast, "Figure 2", "Reproduces in pythia-1.4b"),
        ("1.4b", samples, "Figure 3", "Reproduces in pythia-1.4b"),
        ("70m", lambda: loops(0.96) | icl(), "Table 2", "Reproduces in pythia-70m"),
        ("70m", lambda: loops(0.82) | icl(0.5), "Table 2", "Does not reproduce in pythia-70m"),
        ("160m", lambda: loops(0.1) | icl(), "Table 2", "Reproduces, as far as it was measured, in pythia-160m"),
        ("70m", training, "training curves", "Reproduces in our toy models"),
        ("70m", lambda: training(seeds=1), "training curves", "Unsettled, but points the same way"),
        ("70m", lambda: training({"uniform/kept": (0.4, 1000)}, 1), "training curves", "Unsettled, and points both"),
        ("70m", lambda: training({"kept/kept": (0.001, None)}), "training curves", "Cannot be judged"),
    ],
)
def test_one_line_says_whether_a_figure_reproduces(size, tables, name, result):
    line = rl.reproduction(made_up_run(size, tables()), name)
    assert line.roles["reproduction"]["result"].startswith(result)


def test_the_line_says_which_claim_fails_and_keeps_a_models_name_as_text():
    line = rl.reproduction(made_up_run("<b>", confidence(lead=-0.1)), "Figure 1")
    assert "Found: confidence that grows with each copy. Contradicted: an early lead for Natural" in line.text
    assert "pythia-&lt;b&gt;" in line.html
    with pytest.raises(rl.InputError, match="Figure 4"):
        rl.reproduction(made_up_run("70m", {}), "Figure 4")


def test_the_heads_that_the_claims_rest_on_can_be_marked():
    assert rl.claimed_heads(made_up_run("70m", contrast(0))) == ["L4H4", "L1H0", "L1H1", "L0H0", "L2H0"]
    assert rl.claimed_heads(made_up_run("70m", {})) == []
