"""The one judge of remedies, and the contest that 05_remedies holds with it."""

import re

import pandas as pd
import pytest
import torch
from helpers import PROMPTS, ROOT, loops_table, run_here, snapshot
from oracles import plain

import replication_lib as rl
from replication_lib.methods.remedies import contest, standings
from replication_lib.methods.remedies.judge import Setting, judged_by_tokens

REMEDIES = "top_k=20,no_repeat_ngram=2,ablation=0.1,cut_off"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("contest")
    run_here(out, "--only", "05_remedies", "--remedies", REMEDIES)
    return rl.open_run({"profile": "smoke", "out": out, "remedies": REMEDIES})


def test_the_untouched_model_judges_every_text_and_the_human_one(run):
    attempts, human, sample = (run.stored.table(f"remedy_{name}") for name in ("attempts", "human", "sample"))
    prompted = attempts[(attempts.start == "prompt") & attempts.loss.notna()]
    assert {"none", "top_k", "ablation", "cut_off"} <= set(prompted.remedy)
    for row in pd.concat(
        [prompted, human.assign(context_ids=run.vocabulary.prompt_ids(sample.prompt, 0))]
    ).itertuples():
        ids = torch.tensor([row.context_ids + row.generated_ids])
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < len(row.context_ids) + 2, -100)
        assert row.loss == pytest.approx(plain(run.model.name)(ids, labels=labels).loss.item(), abs=0.01)
    for prompt, ids in zip(sample.prompt, human.generated_ids, strict=True):
        assert run.draw.documents[prompt].startswith(prompt + run.vocabulary.decode(ids))


def test_greedy_prevents_nothing_and_a_ban_on_bigrams_stops_loops_and_copying_alike(run):
    means = run.stored.table("remedy_scores").groupby(["remedy", "measure"])["mean"].mean()
    assert (means["none", "prevented"], means["none", "escaped_natural"]) == (0, 0)
    assert list(means["no_repeat_ngram"][["stopped", "copied", "repeated_4grams"]]) == [1, 0, 0]
    assert means["none", "repeated_4grams"] > 0.3


def test_ablation_enters_with_its_own_heads_and_text(run):
    prompted = run.stored.table("remedy_attempts").query("start == 'prompt'")
    rows = prompted[prompted.remedy == "ablation"]
    with rl.ablate(run.model, rows.heads.iloc[0].split(), run.means):
        expected = rl.generate(run.model, rows.context_ids, max_new_tokens=run.settings.remedy_tokens)
    assert list(rows.generated_ids) == list(expected.generated_ids)
    assert list(rows.generated_ids) != list(prompted.generated_ids[prompted.remedy == "none"])


def test_the_guards_texts_are_in_a_table_and_its_page_gives_the_published_blind_figure(run):
    texts = run.stored.table("remedy_guard").query("start == 'prompt'").set_index("remedy")
    guarded = texts.loc[["guard"]]
    direct = rl.generate(run.model, guarded.prompt, max_new_tokens=run.settings.remedy_tokens, remedy="guard")
    assert list(guarded.text) == list(direct.text) and not texts.passed[["none"]].any()
    page = re.sub("<[^>]*>", "", (run.folder.path / "report" / "05_remedies.html").read_text("utf-8"))
    published = (ROOT / "figures" / "remedies.md").read_text("utf-8")
    blind = re.search(r"\| \*\*the guard\*\* \|[^|]*\| \d+ of \d+, (\d+%)", published)[1]
    assert f"the guard turned {blind} of loops into answers" in page


def test_an_entrant_adds_one_shard_and_scores_as_the_same_ablation_in_the_contest(run):
    pairs, scores = run.pairs(run.loops()), run.stored.table("remedy_scores").query("held_out and remedy == 'ablation'")
    before = snapshot(run.folder.path / "shards")
    table = rl.enter_contest(run, pairs, scores.heads.iloc[0].split(), run.means)
    assert len(snapshot(run.folder.path / "shards").items() - before.items()) == 1
    assert list(table["mean"][table.entrant]) == pytest.approx(list(scores["mean"]), abs=0.01, nan_ok=True)
    assert sorted(set(table.place)) == [1, 2, 3, 4, 5, 6]
    with pytest.raises(rl.InputError, match="parts is empty"):
        rl.enter_contest(run, pairs, [])


def test_the_heads_come_from_the_ablation_studys_shards(smoke_run):
    shards = smoke_run[0] / "shards"
    assert len(snapshot(shards / "head_effects")) == 1
    assert len(snapshot(shards / "remedy_attempts")) == 2  # the contest's, and 05_why_neurons's entrant


def test_settings_write_together_what_each_writes_alone(centred):
    ids = centred.vocabulary.prompt_ids(PROMPTS[3:4], 0)
    cases = pd.DataFrame({"start": "prompt", "context_ids": ids, "prompt_length": len(ids[0]), "target_ids": None})
    strengths = {"top_p": 0.8, "temperature": 0.8, "repetition_penalty": 1.3, "frequency_penalty": 2, "dry": 0.8}
    table = contest.attempt(centred, cases, [Setting(*setting) for setting in strengths.items()], 12, seed=0)
    for row in table.itertuples():
        alone = rl.generate(centred, ids, max_new_tokens=12, remedy=f"{row.remedy}={row.strength}")
        assert row.generated_ids == alone.generated_ids[0]


def test_probes_can_be_copied_and_a_presence_penalty_harms_only_the_models_own_text(gpt2):
    probes = contest.contest_cases(_pairs(([8], [1, 2] * 20)), gpt2.vocabulary, seed=0).dropna()
    assert len(probes.groupby(["held_out", "start", probes.prompt_length == 0])) == len(probes) == 8
    table = contest.attempt(gpt2, probes, [Setting("none"), Setting("presence_penalty", 100)], 20, seed=0)
    copied = (table.generated_ids == table.target_ids).groupby([table.remedy, table.prompt_length == 0]).mean()
    assert copied["none", True] >= 0.5
    assert copied["presence_penalty", True] == 0 < copied["presence_penalty", False]


def test_a_loop_counts_wherever_it_lies_and_a_late_exit_is_no_escape():
    texts = pd.DataFrame({"generated_ids": [[1, 2, 3] * 52 + [9], [1, 2, 3] * 7 + [9], [1, 2, 3] * 6 + [9]]})
    assert list(judged_by_tokens(texts).stopped) == [False, False, True]
    assert list(judged_by_tokens(texts, given=18).stopped) == [False, False, True]
    assert list(judged_by_tokens(texts, given=21).stopped) == [False, True, True]


def _pairs(*rows):
    return rl.testable_pairs(rl.build_pairs(loops_table(*rows)), 40, 2048)


def test_the_contest_keeps_the_ablations_split_and_only_loops_that_show_in_time():
    lead_ins = [0, 25, 0, 0, 0, 0, 0]
    pairs = _pairs(*(([9], [*range(100, 100 + onset), *[n, 50, 51] * 30]) for n, onset in enumerate(lead_ins)))
    sample = contest.contest_pairs(pairs, 40, 2048, count=4)
    assert list(zip(sample.pair, sample.held_out, strict=True)) == [(0, False), (2, False), (3, True), (5, True)]


def test_loops_and_noise_do_not_cancel_in_the_loss_distance_and_silence_is_charged():
    rows = [
        {"case": case, "start": "prompt", "loss": loss, "generated_ids": [1], "target_ids": None, "ended": False}
        for case, loss in enumerate([1.0, 5.0, float("nan")])
    ]
    attempts = pd.DataFrame(rows).assign(remedy="dry", strength=1, heads="", held_out=True)
    scores = standings.scores(attempts, pd.DataFrame({"case": [0, 1, 2], "loss": 3.0})).set_index("measure")
    assert list(scores.loc[["loss", "loss_distance"], ["n", "mean"]].stack()) == pytest.approx([2, 3, 3, 7 / 3])


def test_strengths_are_chosen_on_one_half_and_beaten_on_the_other():
    # stopped, repeated 4-grams, loss distance, copied
    fair, good, perfect = (0.6, 0.2, 1, 0.8), (0.9, 0.1, 1, 0.8), (1, 0, 0, 1)
    halves = {
        ("dry", 1): (good, good),
        ("dry", 2): (fair, perfect),
        ("top_k", 3): (perfect, fair),
        ("min_p", 0.1): (fair, (1, 0.9, 1, 0.8)),
        ("top_p", 0.5): (fair, good),
    }
    scores = pd.DataFrame(
        {"remedy": remedy, "strength": strength, "heads": "", "held_out": bool(half), "measure": name, "mean": value}
        for (remedy, strength), both in halves.items()
        for half, values in enumerate(both)
        for name, value in zip(standings.CRITERIA, values, strict=True)
    )
    human = pd.DataFrame({"held_out": [False, True], "measure": "loss", "mean": [4.0, 99]})
    table = standings.standings(scores, human).set_index(["remedy", "strength"])
    assert list(table.shortfall[:2]) == pytest.approx([0, 0.1 + 0.1 + 1 / 4 + 0.2])
    assert set(table.index[~table.chosen]) == {("dry", 2)}
    assert set(table.index[table.unbeaten]) == {("dry", 1), ("min_p", 0.1), ("top_p", 0.5)}


def test_the_model_wrote_naturals_copies_and_was_given_icls(pythia):
    cases = contest.contest_cases(_pairs(([8, 9], [7, *[1, 2] * 20])), pythia.vocabulary, seed=0).head(3)
    assert list(cases.context_ids) == [[8, 9], [8, 9, 7, 1, 2, 1, 2], [1, 2, 1, 2]]
    assert list(cases.prompt_length) == [2, 2, 4]
