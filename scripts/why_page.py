"""Fill the tables of docs/why.md and draw its pictures, from the runs in figures/why/."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from pictures import StoredTables
from scorecard_page import markdown_table

import replication_lib as rl
from replication_lib.report.wording import listed

FOLDER = Path(__file__).parents[1] / "figures" / "why"
WHY = FOLDER.parents[1] / "docs" / "why.md"
MODELS = ["pythia-70m", "gpt2", "SmolLM2-135M-Instruct"]
WHY_TABLES = (
    *("target_shares", "target_leaders", "punctuation_excess", "path_falls", "entry_curves", "entry_heads"),
    *("entry_forecasts", "patch_moves", "patch_tests", "mlp_effect_means", "neuron_sets", "neuron_effect_means"),
    *("neuron_dissociation", "neuron_decoding", "neuron_contest"),
)
_PLACE = re.compile(r"(<!-- table of (\w+) -->\n).*?(?=<!-- end -->)", re.DOTALL)


def why_page() -> str:
    def filled(place: re.Match[str]) -> str:
        models = ["pythia-1.4b", *MODELS] if place[2] == "conditions" else MODELS  # it had only that test
        columns = {name: pd.Series(_TABLES[place[2]](StoredTables(FOLDER / name))) for name in models}
        table = pd.concat(columns, axis=1, sort=False).fillna("–").reset_index(names="")
        return f"{place[1]}\n{markdown_table(table)}\n\n"

    return _PLACE.sub(filled, WHY.read_text(encoding="utf-8"))


def why_pictures() -> dict[str, go.Figure]:
    def of_all(table: str) -> pd.DataFrame:
        return pd.concat(StoredTables(FOLDER / name).read(table).assign(model=name) for name in MODELS)

    entry = of_all("entry_curves").query("measure == 'probability'")
    entry["place"] = entry.enters.map({True: "the entry into a loop", False: "a repeat that passed"})
    moves = of_all("patch_moves").query("direction == 'into_icl' and part != 'embeddings'")
    moves = moves.replace({"ATTN": "attention"})
    mlps = of_all("mlp_effect_means").query("layer > 0").replace({"condition": {"wanted": "wanted copies"}})
    along = "Tokens from the start of the repeat"
    drawn = {
        "entry": (entry.rename(columns={"offset": along}), along, "place", "The entry into a loop", "Probability"),
        "patching": (
            moves,
            "layer",
            "part",
            "Giving ICL one output of Natural’s",
            "Rise in probability",
        ),
        "mlps": (mlps, "layer", "condition", "Switching off each MLP after the first", "Fall in log-odds"),
    }

    def caption(means: pd.DataFrame) -> str:
        sizes = means.groupby("model", sort=False).n.max()
        return f"Prompts from a sample of the Pile. n = up to {listed(map(str, sizes))} texts, from the top panel down."

    return {
        name: rl.plot_means(means, across, title, caption(means), series=series, panels="model", label=label)
        for name, (means, across, series, title, label) in drawn.items()
    }


def _words(table: pd.DataFrame, style: str = "+.2f", **where: Any) -> str:
    (place,) = table.index[(table[list(where)] == pd.Series(where)).all(axis=1)]
    return rl.in_words(table.loc[place], style)


def _entry(run: StoredTables) -> dict[str, str]:
    forecasts = run.read("entry_forecasts").query("matched == 2")
    return {
        "Repeats that became the loop": f"{forecasts.entries.iloc[0]:,} of {forecasts.chances.iloc[0]:,}",
        "Score of a guess from the text alone": _words(forecasts, ".2f", sees="text"),
        "Gain from looking inside the model": _words(forecasts, "+.3f", sees="gain"),
    }


def _openers(run: StoredTables) -> dict[str, str]:
    heads = run.read("entry_heads")
    return {
        "Heads tried": str(len(heads)),
        "The strongest": heads["head"][0],
        "Its effect": rl.in_words(heads.loc[0], ".2f"),
        "Attribution’s estimate of that effect": f"{heads.estimate[0]:.2f}".replace("-", "−"),
    }


def _attention(run: StoredTables) -> dict[str, str]:
    shares, excess = run.read("target_shares").query("condition == 'natural'"), run.read("punctuation_excess")
    means = shares.pivot(index="target", columns="whose", values="mean").set_axis(["attention", "text"], axis=1)
    means.loc["after_last"] += means.loc["after_earlier"]
    targets = {
        "after_last": "What followed the current token before",
        "previous": "The previous token",
        "first": "The first token",
        "punctuation": "Line breaks and punctuation",
        "prompt": "The rest of the prompt",
    }
    return {label: f"{means.attention[name]:.0%} ({means.text[name]:.0%})" for name, label in targets.items()} | {
        "Of what is left, punctuation’s attention minus its share": _words(excess, "+.1%", of="natural"),
        "That figure in Natural, minus ICL’s": _words(excess, "+.1%", of="difference"),
    }


def _path(run: StoredTables) -> dict[str, str]:
    falls = run.read("path_falls")
    labels = {
        "uncut": "The induction head’s attention on what followed before",
        "keys": "How much of it is lost with the path cut",
        "control": "The same, with a random head’s path cut",
    }
    return {
        "Previous-token head → induction head": f"{falls.sender[0]} → {falls.receiver[0]}",
        **{label: _words(falls, ".2f", measure="attention", cut=cut) for cut, label in labels.items()},
        "The cut’s effect on the third copy": _words(falls, measure="log_odds", cut="keys"),
    }


def _patching(run: StoredTables) -> dict[str, str]:
    tests = run.read("patch_tests")
    labels = {"into_icl": "Rise in ICL, given Natural’s", "into_natural": "Fall in Natural, given ICL’s"}
    found = {
        "Natural minus ICL, in probability": _words(tests, "+.3f", of="gap"),
        "The output that moves most of it": re.sub(r"L(\d+)ATTN", r"layer \1’s attention", tests.carrier[0]),
    }
    return found | {label: _words(tests, "+.3f", of=name) for name, label in labels.items()}


def _rankings(run: StoredTables) -> dict[str, str]:
    effects, found = run.read("neuron_effect_means"), {}
    smaller = effects.change.groupby(effects.change.str.partition(" ")[2], sort=False).first()
    for ranking, change in smaller.items():
        found["Neurons in a set"] = change.split()[0]
        found[f"Ranked {ranking}: effect on loops, beyond random neurons’"] = _words(
            effects, change=change, condition="natural", of="lead"
        )
        found[f"Ranked {ranking}: effect on wanted copies"] = _words(
            effects, change=change, condition="wanted", of="chosen"
        )
    return found


def _dissociation(run: StoredTables, test: str, tasks: dict[str, str]) -> dict[str, str]:
    rows, found = run.read("neuron_dissociation").query("test == @test"), {}
    for (task, label), other in zip(tasks.items(), reversed(tasks.values()), strict=True):
        found[f"Effect on {label}, of the neurons picked for {label}"] = _words(rows, condition=task, of="own")
        found[f"Effect on {label}, of those picked for {other}"] = _words(rows, condition=task, of="other")
        found[f"Effect on {label}: the first minus the second"] = _words(rows, condition=task, of="lead")
    ruled = rows.query("of != 'other'")
    verdict = "yes" if (ruled.low > 0).all() else "no" if (ruled.high < 0).any() else "not shown"
    return {"**A double dissociation?**": f"**{verdict}**"} | found


def _cure(run: StoredTables) -> dict[str, str]:
    written, effects, contest = (run.read(f"neuron_{name}") for name in ("decoding", "effect_means", "contest"))
    best, control = written.change[written.best].iloc[0], written.change.iloc[-1]
    return {
        "The best set of neurons": best.replace(" ", ", ranked ", 1),
        "Prompts that still loop": _words(written, ".0%", change=best, measure="loops"),
        "With random neurons": _words(written, ".0%", change=control, measure="loops"),
        "Prompts freed, beyond what random neurons free": _words(written, "+.0%", measure="spared"),
        "Added loss on human text, in nats": _words(effects, change=best, condition="human"),
        "The same, on that text’s repeated phrases": _words(effects, change=best, condition="repeats"),
        "In the contest: exact loops prevented": _words(contest, ".0%", entrant=True, measure="prevented"),
        "In the contest: wanted copies right": _words(contest, ".0%", entrant=True, measure="copied"),
        "The same, with no remedy": _words(contest, ".0%", setting="no remedy", measure="copied"),
        "Place in the contest": f"{contest.place[contest.entrant].iloc[0]} of {contest.place.max()}",
    }


_TABLES: dict[str, Callable[[StoredTables], dict[str, str]]] = {
    "entry": _entry,
    "openers": _openers,
    "attention": _attention,
    "path": _path,
    "patching": _patching,
    "rankings": _rankings,
    "conditions": lambda run: _dissociation(run, "Natural against ICL", {"natural": "Natural", "icl": "ICL"}),
    "copies": lambda run: _dissociation(
        run, "loops against wanted copies", {"natural": "loops", "wanted": "wanted copies"}
    ),
    "cure": _cure,
}
