"""The tables of docs/scripts.md that the report does not already have."""

import pandas as pd
from pictures import StoredTables

from replication_lib.heads.names import PAPER_HEADS
from replication_lib.report.wording import mean_of, signed
from replication_lib.studies.claims import CONDITIONS
from replication_lib.studies.scripts.findings import token_table
from replication_lib.studies.scripts.steps import FIGURE_1


def steps_table(run: StoredTables) -> pd.DataFrame:
    curves = run.read("script_curves").query("cycle == 0 and measure == 'probability'")
    means = curves.pivot(index="step", columns="condition", values="mean")
    rows = [
        {"Step": FIGURE_1[gap.step]}
        | {label: f"{means[name][gap.step]:.2f}" for name, label in CONDITIONS.items()}
        | {"Natural minus ICL": mean_of(gap, "+.2f"), "Pairs": str(gap.n)}
        for gap in run.read("script_gaps").query("cycle == 0").itertuples()
    ]
    return pd.DataFrame(rows)


def favourites_table(run: StoredTables) -> pd.DataFrame:
    table = token_table(run.read("script_tokens"), shown=3).frame
    assert table is not None
    return table.assign(**{"Favourite token": "`` " + table["Favourite token"].str.replace("|", r"\|") + " ``"})


def named_by_seed(run: StoredTables) -> pd.DataFrame:
    """Show the paper's heads, and the highest one, under each seed's lens."""
    heads, rows = run.read("script_heads").query("step == 'scripts'"), []
    for (seed, name), found in heads.groupby(["seed", "condition"], sort=False):
        means = found.set_index("head")["mean"]
        ranks = means.rank(ascending=False, method="min").astype(int)
        cells = {head: f"{signed(means[head], '.3f')}, rank {ranks[head]}" for head in PAPER_HEADS}
        ends = {"Highest": means.idxmax(), "Lowest": means.idxmin()}
        cells |= {end: f"{head}, {signed(means[head], '.3f')}" for end, head in ends.items()}
        rows.append({"Seed": str(seed), "Condition": CONDITIONS[name], **cells})
    return pd.DataFrame(rows)
