"""Write docs/scorecard.md from the evidence that is stored here."""

import tomllib
from functools import cache
from pathlib import Path

import pandas as pd
from pictures import PILE, StoredTables

from replication_lib.studies.scorecard.declared import VIEWS, all_claims
from replication_lib.studies.scorecard.findings import tallies, verdict_findings
from replication_lib.studies.scorecard.subjects import pooled
from replication_lib.studies.scorecard.tables import details, summary
from replication_lib.studies.scorecard.verdicts import FIXED, judged_parts, verdicts

FIGURES = Path(__file__).parents[1] / "figures"
PAGE = FIGURES.parent / "docs" / "scorecard.md"
REASONS = Path(__file__).with_name("reasons.toml")


@cache
def _judged() -> tuple[list[str], pd.DataFrame]:
    runs = {path.parent.name: StoredTables(path.parent) for path in sorted(FIGURES.glob("*/scorecard_evidence.csv"))}
    evidence = {name: run.read("scorecard_evidence") for name, run in runs.items()}
    return list(runs), judged_parts(pooled(evidence, {name: run.description for name, run in runs.items()}))


def claims_table(study: str) -> pd.DataFrame:
    """Give each claim its verdict and the reason that was written for it, which must be for that very verdict."""
    reasons, parts = tomllib.loads(REASONS.read_text(encoding="utf-8")), _judged()[1]
    judged = verdicts(parts[(parts.rule == FIXED) & (parts.view == VIEWS[study][0])]).set_index("claim").verdict
    rows = []
    for claim in all_claims(study):
        if (verdict := judged[claim.id]) not in reasons[claim.id]:
            raise SystemExit(f"{claim.id} is now {verdict}. Give its reason in {REASONS.name}.")
        rows.append((f"[{claim.text}](scorecard.md#{claim.id.lower()})", f"**{verdict}**", reasons[claim.id][verdict]))
    return pd.DataFrame(rows, columns=[f"What the {study} claims", "Verdict", "Why"])


def scorecard_page() -> str:
    runs, parts = _judged()
    folders = ", ".join(f"[{name}](../figures/{name})" for name in runs)
    blocks = [
        "# Scorecard",
        " ".join(
            text
            for text, other in zip(verdict_findings(parts).findings, tallies(parts).subject, strict=False)
            if not other
        ),
        f"`make figures` writes this page from the tables of these runs: {folders}. They use {PILE}, so the "
        "paper's own corpus is not tested. [The method](claims.md) explains the verdicts. Brackets hold 95% intervals.",
        "[The results](results.md#the-papers-claims) give each verdict's reason in words. This page gives the numbers.",
    ]
    for study in VIEWS:
        table = summary(parts, study)
        table["Claim"] = [f"[{text}](#{name.lower()}) ({name})" for name, text in table.Claim.items()]
        blocks += [f"## The {study}", markdown_table(table)]
    for claim in all_claims():
        if parts.run[parts.claim == claim.id].any():
            blocks += [f"## {claim.id}", f"{claim.text} In the {claim.study}: {claim.figure}."]
            blocks += [f"**{title}**\n\n{markdown_table(table)}" for title, table in details(parts, claim)]
    return "\n\n".join(blocks) + "\n"


def markdown_table(table: pd.DataFrame) -> str:
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
