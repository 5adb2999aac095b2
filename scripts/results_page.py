"""Fill the tables of the pages of results. Each stands between `<!-- KIND of FOLDER,… -->` and `<!-- end -->`."""

import re
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

import pandas as pd
from pictures import StoredTables
from scorecard_page import claims_table, markdown_table
from script_tables import favourites_table, named_by_seed, steps_table

from replication_lib.heads.readings import COMPARED
from replication_lib.report.theme import CONDITION_STYLES
from replication_lib.report.wording import mean_of, share, signed
from replication_lib.studies.ablation.measures import dissociation_verdict
from replication_lib.studies.heads.findings import named_table
from replication_lib.studies.heads.measures import ranked
from replication_lib.studies.remedies.findings import unbeaten_table
from replication_lib.studies.scripts.findings import walk_table
from replication_lib.studies.toy.findings import outcomes_table

FIGURES = Path(__file__).parents[1] / "figures"
RESULTS = [
    FIGURES.parent / "docs" / f"{name}.md"
    for name in ("results", "paper-results", "scripts", "data-results", "remedies")
]
_PLACE = re.compile(r"(<!-- (\w+) of (\S+) -->\n).*?(?=<!-- end -->)", re.DOTALL)
_LABELS = {condition: CONDITION_STYLES[condition].label for condition in COMPARED}
_WIDEST = 6  # more values of p than this would not fit across the page


def results_page(page: Path) -> str:
    def filled(place: re.Match[str]) -> str:
        if place[2] == "claims":
            return f"{place[1]}\n{markdown_table(claims_table(place[3]))}\n\n"
        runs = [StoredTables(FIGURES / name) for name in place[3].split(",")]
        tables = [_TABLES[place[2]](run) for run in runs]
        if place[2] == "onsets":  # these rows name themselves
            tables = [pd.concat(tables)]
        elif len(runs) > 1:
            names = [PurePath(run.settings["model"]).name for run in runs]
            tables = [pd.concat(tables, keys=names, names=["Model"]).reset_index("Model").fillna("–")]
        return f"{place[1]}\n{markdown_table(tables[0])}\n\n"

    return _PLACE.sub(filled, page.read_text(encoding="utf-8"))


def _rates(run: StoredTables) -> pd.DataFrame:
    natural, icl = (run.read(name).set_index("measure") for name in ("outcome_shares", "icl_shares"))
    cells = {
        "Prompts": f"{natural.n.iloc[0]:,}",
        "End in a loop": share(natural.loc["sustained"]),
        "End in any repeat, or just end": share(natural.loc["not_no_cycle"]),
        "ICL prompts that keep their unit": share(icl.loc["same_cycle"]),
    }
    return pd.DataFrame([cells])


def _gaps(run: StoredTables) -> pd.DataFrame:
    gaps = run.read("confidence_differences").query("measure == 'probability' and condition == 'icl'")
    cells = _estimates(gaps[gaps.step.isin([0, 1, 2, 7])], "alignment", "step", "+.3f")
    named = {"cycle": "ICL has seen one more, as in the paper", "copies_in_context": "ICL has seen as many"}
    return (
        cells.rename(columns=named)
        .fillna("ICL has no such step")
        .rename(index=str)
        .reset_index(names="Copies that Natural has seen")
    )


def _overview(run: StoredTables) -> pd.DataFrame:
    gaps = run.read("confidence_differences").query("measure == 'probability'")
    points = {
        "Natural has seen no copy, and ICL one": ("cycle", 0, "icl"),
        "Each has seen one": ("copies_in_context", 1, "icl"),
        "The same, with unrelated text before ICL": ("copies_in_context", 1, "icl_prefixed"),
    }
    rows = {(row.alignment, row.step, row.condition): row for row in gaps.itertuples()}
    return pd.DataFrame([{name: mean_of(rows[point], "+.2f") for name, point in points.items()}])


def _overlap(run: StoredTables) -> pd.DataFrame:
    gaps = run.read("confidence_differences_by_overlap").query("measure == 'probability' and condition == 'icl'")
    rows = gaps.query("alignment == 'copies_in_context' and step == 1").itertuples()
    names = {True: "Gap at one copy: prior overlap above one half", False: "One half or less"}
    return pd.DataFrame([{names[row.above_half]: f"{mean_of(row, '+.2f')}, n = {row.n}" for row in rows}])


def _heads(run: StoredTables) -> pd.DataFrame:
    rankings = {"contrast": "head_ranking", "contrast, under a lens trained inside documents": "head_ranking_document"}
    leaders = {measure: _in_order(run.read(name)) for measure, name in rankings.items() if run.has(name)}
    if run.has("head_effect_leaders"):
        effects = run.read("head_effect_leaders").rename(columns={"heads": "head"})
        leaders["causal effect on held-out pairs, in nats"] = effects
    rows = [
        {"Highest in": measure}
        | {
            label: "; ".join(
                f"{row.head} {mean_of(row, '.2f')}" for row in table[table.condition == name].head(2).itertuples()
            )
            for name, label in _LABELS.items()
        }
        for measure, table in leaders.items()
    ]
    return pd.DataFrame(rows)


def _dissociation(run: StoredTables) -> pd.DataFrame:
    tests = run.read("dissociation").query("against == 'other'")
    leads = {f"In {_LABELS[row.condition]}": mean_of(row, "+.2f") for row in tests.itertuples()}
    sizes = {"Held-out pairs": str(tests.n.min()), "Heads a set": str(len(tests.heads.iloc[0].split()))}
    cells = (
        sizes | leads | {"A double dissociation is": dissociation_verdict(tests), "The two cells’ sum": "not stored"}
    )
    if run.has("interaction"):
        (row,) = run.read("interaction").itertuples()
        cells["The two cells’ sum"] = mean_of(row, "+.2f")
    return pd.DataFrame([cells])


def _shortlist(run: StoredTables) -> pd.DataFrame:
    """List the heads by their real effect over both conditions."""
    effects = run.read("shortlist_effects")
    rows = {(row.heads, row.condition): row for row in effects.itertuples()}
    return pd.DataFrame(
        {"Head": head}
        | {f"Effect in {label}": mean_of(rows[head, name], "+.2f") for name, label in _LABELS.items()}
        | {f"Estimate for {label}": signed(rows[head, name].estimate, ".2f") for name, label in _LABELS.items()}
        for head in effects.groupby("heads")["mean"].mean().sort_values(ascending=False).index
    )


def _surfaces(run: StoredTables) -> pd.DataFrame:
    surfaces = run.read("top_p_surfaces").query("alignment == 'cycle'")
    if len(top_ps := sorted(surfaces.top_p.unique())) > _WIDEST:
        surfaces = surfaces[surfaces.top_p.isin(top_ps[::2])]
    means = surfaces.set_index(["measure", "step", "condition", "top_p"])["mean"].sort_index()
    rows = [
        {"Share that repeats; ROUGE-L": f"{label}, cycle {step}"}
        | {
            f"top-p {p:g}": f"{repeats:.0%}; {means['rouge_l', step, name, p]:.2f}"
            for p, repeats in means.xs(("repeats", step, name)).items()
        }
        for step in (surfaces.step.min(), surfaces.step.max())
        for name, label in _LABELS.items()
    ]
    return pd.DataFrame(rows)


def _onsets(run: StoredTables) -> pd.DataFrame:
    outcomes = run.read("toy_outcomes").astype({"onset": "Int64"})
    onsets = outcomes_table(outcomes).frame
    assert onsets is not None
    setting = {
        "Positions": {"distance": "a bias for each distance", "learned": "learned"}[run.settings["toy_positions"]],
        "Corpus": "built-in" if run.settings["corpus"] == "builtin" else "the Pile sample",
    }
    rows = onsets.set_index("Condition").loc[["kept/kept", "uniform/observed"]].reset_index()
    shown = ["Condition", "Onset (steps)", "Induction, at the last step", "Previous token, at the last step"]
    return rows.assign(**setting)[[*setting, *shown]]


def _in_order(ranking: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([ranked(ranking, condition) for condition in COMPARED])


def _estimates(table: pd.DataFrame, columns: str, index: str, style: str) -> pd.DataFrame:
    cells = table.assign(cell=[mean_of(row, style) for row in table.itertuples()])
    return cells.pivot(index=index, columns=columns, values="cell")[table[columns].unique()]


_TABLES: dict[str, Callable[[StoredTables], Any]] = {
    "rates": _rates,
    "gaps": _gaps,
    "overview": _overview,
    "overlap": _overlap,
    "heads": _heads,
    "named": lambda run: named_table(run.read("head_ranking"), run.read("named_head_effect_means")).frame,
    "dissociation": _dissociation,
    "shortlist": _shortlist,
    "surfaces": _surfaces,
    "remedies": lambda run: unbeaten_table(run.read("remedy_scores"), run.read("remedy_standings")).frame,
    "steps": steps_table,
    "walk": lambda run: walk_table(*map(run.read, ["script_heads", "script_leaders", "script_tokens"])).frame,
    "favourites": favourites_table,
    "named_by_seed": named_by_seed,
    "onsets": _onsets,
    "toys": lambda run: outcomes_table(run.read("toy_outcomes").astype({"onset": "Int64"})).frame,
}
