"""Fill the tables of figures/*.md and docs/results.md from the published CSVs, and write figures/claims.md.

A table stands between `<!-- NAME of FOLDER,… -->` and `<!-- end -->`. tables.toml says what most of them hold.
"""

import json
import re
import tomllib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from replication_lib.decoding.remedies import UNTOUCHED, setting_name
from replication_lib.report.wording import in_words
from replication_lib.scorecard.claims import CLAIMS, CONDITIONS
from replication_lib.scorecard.page import tally, verdict_table
from replication_lib.scorecard.summary import part_tables, standings
from replication_lib.scorecard.verdicts import judged_parts
from replication_lib.stats import exact_share

ROOT = Path(__file__).parents[1]
FIGURES, GUARD = ROOT / "figures", ROOT / "benchmarks" / "guard_results"
TABLES, REASONS = (
    tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))
    for name in ("tables.toml", "reasons.toml")
)
_TREATMENTS = {
    UNTOUCHED: "no remedy",
    "guard": "**the guard**",
    "cut_off": "cutting off at its alarm",
    "penalty": "its first penalty on every request",
    "at_limit": "asking again at the token limit alone",
}
_PLACE = re.compile(r"(<!-- (\w+) of (\S+) -->\n).*?(?=<!-- end -->)", re.DOTALL)


def pages() -> dict[Path, str]:
    """Return what each page should hold."""
    filled = {
        page: _PLACE.sub(lambda at: f"{at[1]}\n{_markdown(_table(at[2], at[3]))}\n\n", page.read_text(encoding="utf-8"))
        for page in [*FIGURES.glob("*.md"), ROOT / "docs" / "results.md"]
    }
    return filled | {FIGURES / "claims.md": _claims_page()}


def write_pages() -> None:
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")


def description(folder: str) -> dict[str, Any]:
    return json.loads((FIGURES / folder / "run.json").read_bytes())


def read(name: str, *folders: str) -> pd.DataFrame:
    """Join this table of those folders that have it, adding the columns `folder` and `model`."""
    blank, tables = dict.fromkeys(["heads", "detail", "token", "without"], ""), []
    for folder in folders:
        if (path := FIGURES / folder / f"{name}.csv").exists():
            table = pd.read_csv(path, dtype=dict.fromkeys(blank, "str")).fillna(blank)
            tables.append(table.assign(folder=folder, model=PurePath(description(folder)["settings"]["model"]).name))
    return pd.concat(tables, ignore_index=True)


def _table(name: str, place: str) -> pd.DataFrame:
    return _WRITTEN[name](place) if name in _WRITTEN else _declared(place.split(","), **TABLES[name])


class _Estimate:
    def __init__(self, row: pd.Series) -> None:
        self.row = row

    def __format__(self, style: str) -> str:
        return in_words(self.row, style, "mean" if "mean" in self.row else "share")


def _declared(
    folders: Sequence[str],
    rows: dict[str, str],
    cells: dict[str, list[str]],
    names: dict[str, str] | None = None,
    turned: bool = False,
) -> pd.DataFrame:
    shown, found = CONDITIONS | (names or {}), dict[tuple[str, ...], dict[str, list[str]]]()
    for title, (name, query, template) in cells.items():
        table = _DERIVED[name](*folders) if name in _DERIVED else read(name, *folders)
        for _, row in (table.query(query) if query else table).iterrows():
            key = tuple(shown.get(str(row[column]), str(row[column])) for column in rows.values())
            cell = re.sub(r"(?<!\w)-(?=\d)", "−", template.format(_Estimate(row), **row))
            found.setdefault(key, {}).setdefault(title.format(**row), []).append(cell)
    table = pd.DataFrame(
        dict(zip(rows, key, strict=True)) | {title: "; ".join(texts) for title, texts in row.items()}
        for key, row in found.items()
    ).fillna("–")
    return table.set_index(list(rows)).T.reset_index(names="") if turned else table


def _markdown(table: pd.DataFrame) -> str:
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _named_heads(*folders: str) -> pd.DataFrame:
    ranking = read("head_ranking", *folders).query("alignment == 'cycle'").rename(columns={"head": "heads"})
    return read("named_head_effect_means", *folders)[["heads", "condition"]].merge(ranking)


def _lenses(*folders: str) -> pd.DataFrame:
    """`blind` is the share of the heads' squared contrast that goes when each one's blind contrast is subtracted."""
    rows = []
    for (step, seed), heads in read("script_heads", *folders).groupby(["step", "seed"], sort=False):
        both = heads.pivot(index="head", columns="condition", values="mean")
        left = ((heads["mean"] - heads.blind) ** 2).sum() / (heads["mean"] ** 2).sum()
        rows.append((step, seed, both.natural.corr(both.icl), max(0, 1 - left)))
    return pd.DataFrame(rows, columns=["step", "seed", "correlation", "blind"])


def _script_ranks(*folders: str) -> pd.DataFrame:
    heads = read("script_heads", *folders).query("step == 'scripts' and seed == 0")
    return heads.assign(rank=heads.groupby("condition")["mean"].rank(ascending=False, method="min").astype(int))


def unbeaten_scores(*folders: str) -> pd.DataFrame:
    settings = read("remedy_standings", *folders).query("unbeaten")[["remedy", "strength"]]
    scores = settings.merge(read("remedy_scores", *folders).query("held_out"))
    return scores.assign(setting=list(map(setting_name, scores.remedy, scores.strength)))


def _toy_means(*folders: str) -> pd.DataFrame:
    seeds = read("toy_outcomes", *folders)
    onsets = [f"none by {row.steps:,}" if pd.isna(row.onset) else f"{row.onset:,.0f}" for row in seeds.itertuples()]
    groups = seeds.assign(onsets=onsets).groupby(["folder", "condition"], sort=False)
    listed = groups.onsets.agg(lambda found: " / ".join(found if found.str[0].str.isdigit().any() else found[:1]))
    return groups.mean(numeric_only=True).assign(onsets=listed).reset_index()


def _attention(*folders: str) -> pd.DataFrame:
    shares = read("target_shares", *folders).query("condition == 'natural'").replace("after_earlier", "after_last")
    wide = shares.pivot_table("mean", ["model", "target"], "whose", "sum", sort=False).sort_index(axis=1)
    return wide.set_axis(["attention", "text"], axis=1).reset_index()


def _neuron_effects(*folders: str) -> pd.DataFrame:
    best = read("neuron_decoding", *folders)[["model", "change", "best"]].drop_duplicates()
    effects = read("neuron_effect_means", *folders).merge(best, how="left")
    sizes = effects.change.str.split().str[0].astype(int)
    smaller = sizes == sizes.groupby(effects.model).transform("min")
    return effects.assign(neurons=sizes, smaller=smaller, ranking=effects.change.str.partition(" ")[2])


def guard_answers(name: str) -> pd.DataFrame:
    """Give each answer its labels, and those of the plain answer to its request."""
    labels = pd.read_csv(GUARD / "labels.csv", dtype={"answer": str}, index_col="answer")
    labels = labels.map({0: False, 1: True}.__getitem__)  # a blank label is an error
    table = pd.read_csv(GUARD / f"{name}.csv", dtype={"answer": str})
    table = table.assign(**labels.loc[table.answer].set_axis(table.index))
    plain = table[table.remedy == UNTOUCHED].set_index("case")
    return table.join(plain[["loops", "tokens"]].add_prefix("plain_"), on="case")


def _cures(name: str) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Remedy": _TREATMENTS[remedy],
            "Loops removed": _share(~group.loops[group.plain_loops]),
            "Loops that became answers": _share((group.reads & ~group.loops)[group.plain_loops]),
            "Good answers identical": _share(~group.changed[~group.plain_loops]),
            "Tokens": f"{group.tokens.sum() / group.plain_tokens.sum():.2f}×",
        }
        for remedy, group in guard_answers(name).query("remedy != @UNTOUCHED").groupby("remedy", sort=False)
    )


def _tasks(name: str) -> pd.DataFrame:
    groups = pd.read_csv(GUARD / f"{name}.csv").groupby("remedy", sort=False).passed
    return pd.DataFrame({"Remedy": _TREATMENTS[remedy], "Tasks passed": _share(passed)} for remedy, passed in groups)


def _flagged(names: str) -> pd.DataFrame:
    plain = {name: guard_answers(name).query("remedy == @UNTOUCHED") for name in names.split(",")}
    return pd.DataFrame(
        {
            "Model": name.partition("-contest")[0],
            "Loops found": _share(rows.flagged[rows.loops]),
            "Other answers flagged": _share(rows.flagged[~rows.loops]),
        }
        for name, rows in plain.items()
    )


def _share(flags: pd.Series) -> str:
    value, low, high = exact_share(flags.sum(), len(flags))
    return f"{flags.sum()} of {len(flags)}, {value:.0%} ({100 * low:.0f}–{100 * high:.0f})"


@cache
def published_parts() -> pd.DataFrame:
    folders = [path.parent.name for path in sorted(FIGURES.glob("*/scorecard_evidence.csv"))]
    evidence = {folder: read("scorecard_evidence", folder) for folder in folders}
    return judged_parts(evidence, {folder: description(folder) for folder in folders})


def _reasons(source: str) -> pd.DataFrame:
    """Give each claim its verdict and the reason that was written for it, which must be for that very verdict."""
    rows = []
    for name, verdict in standings(published_parts()).query("source == @source").verdict.items():
        if verdict not in REASONS[name]:
            raise SystemExit(f"{name} is now {verdict}. Give its reason in scripts/reasons.toml.")
        claim = f"[{CLAIMS[name].text}](../figures/claims.md#{name.lower()})"
        rows.append((claim, f"**{verdict}**", REASONS[name][verdict]))
    return pd.DataFrame(rows, columns=[f"What the {source} claims", "Verdict", "Why"])


def _claims_page() -> str:
    parts = published_parts()
    table = verdict_table(parts).droplevel(0)
    table["Claim"] = [f"[{text}](#{name.lower()})" for name, text in table.Claim.items()]
    blocks = [
        "# The claims, part by part",
        " ".join(tally(parts).roles["answer"]),
        "`make figures` writes this page from [the published runs](README.md), whose corpus is not the paper’s. "
        "[The results](../docs/results.md) give each verdict’s reason in words. Brackets hold 95% intervals.",
        _markdown(table),
    ]
    for claim in CLAIMS.values():
        blocks += [f"## {claim.id}", f"{claim.text} In the {claim.source}: {claim.reported}."]
        blocks += [f"**{title}**\n\n{_markdown(rows)}" for title, rows in part_tables(parts, claim)]
    return "\n\n".join(blocks) + "\n"


_DERIVED: dict[str, Callable[..., pd.DataFrame]] = {
    "named_heads": _named_heads,
    "leading_heads": lambda *folders: read("head_ranking", *folders).sort_values("rank"),
    "leading_heads_document": lambda *folders: read("head_ranking_document", *folders).sort_values("rank"),
    "shortlist": lambda *folders: read("shortlist_effects", *folders).sort_values("mean", ascending=False),
    "lenses": _lenses,
    "script_ranks": _script_ranks,
    "unbeaten_scores": unbeaten_scores,
    "toy_means": _toy_means,
    "attention": _attention,
    "neuron_effects": _neuron_effects,
    "strongest_opener": lambda *folders: read("entry_heads", *folders).drop_duplicates("model"),
    "rivals": lambda *names: pd.read_csv(GUARD / f"{names[0]}.csv"),
}
_WRITTEN: dict[str, Callable[[str], pd.DataFrame]] = {
    "claims": _reasons,
    "cures": _cures,
    "tasks": _tasks,
    "flagged": _flagged,
}

if __name__ == "__main__":
    write_pages()
