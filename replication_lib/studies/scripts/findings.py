"""What each step changes, in words."""

import pandas as pd

from ...report.display import Block, findings, table
from ...report.means import in_words
from ...report.wording import counted, listed, signed
from ..claims import CONDITIONS
from .measures import agreement
from .steps import FIGURE_1, FIGURE_2


def figure_1_answer(gaps: pd.DataFrame) -> str:
    first = gaps[gaps.cycle == 0].set_index("step")
    if len(first) < len(FIGURE_1) or first.low.hasnans:
        return "There are too few loops here to compare the paper’s text with its scripts."
    if first.low["start_twice"] <= 0:
        return "Natural is not shown to start ahead here, even by the authors’ scripts."
    if first.low["text"] > 0:
        return "Natural starts ahead, by the paper’s text and by its scripts."
    if first.high["text"] >= 0:
        return "Natural starts ahead by the authors’ scripts; by the paper’s text, we cannot tell who does."
    return (
        "Counted as the paper’s text says, the model is at first surer of ICL; counted as its scripts do, of Natural."
    )


def figure_1_findings(gaps: pd.DataFrame) -> Block:
    first = gaps[gaps.cycle == 0].set_index("step")
    if len(first) < len(FIGURE_1):
        return findings()
    moves = first["mean"].diff().nlargest(2)
    return findings(
        f"At the first cycle, Natural minus ICL is {in_words(first.loc['text'])} by the text, and "
        f"{in_words(first.loc['start_twice'])} by the scripts.",
        "The steps that raise it most are "
        + listed(f"“{FIGURE_1[step]}” ({signed(move, '.2f')})" for step, move in moves.items())
        + ".",
    )


def figure_2_findings(leaders: pd.DataFrame, heads: pd.DataFrame, lenses: pd.DataFrame) -> Block:
    """Say which of the figure's features the scripts' lens shows, and how well that lens was trained."""
    lowest = leaders.query("step == 'scripts' and end == 'lowest' and condition == 'icl'")
    alike, own = agreement(heads).query("step == 'scripts'").conditions.mean(), lenses[lenses.step == "scripts"]
    loss, constant = own.loss.mean(), own.constant_loss.mean()
    correlation = "cannot be compared" if pd.isna(alike) else f"correlate at {signed(alike, '.2f')}"
    return findings(
        f"Under the scripts’ lens, the heads’ contrasts in Natural and in ICL {correlation}. A head is shown to "
        f"oppose the loop in ICL for {(lowest.high < 0).sum()} of {counted(own.seed.nunique(), 'seed')}.",
        f"That lens had {counted(int(own.training_steps.max()), 'step')} of training; the scripts take 100,000. "
        f"Its loss is {loss:.3f}, and a lens that ignores the head can reach {constant:.3f}."
        + " So it fits worse than no head at all, and what it shows may be the noise of training."
        * bool(loss >= constant),
    )


def seed_findings(heads: pd.DataFrame) -> Block:
    rows, sentences = heads[heads.step == "scripts"], []
    for name, label in CONDITIONS.items():
        best = rows[rows.condition == name].sort_values("mean").groupby("seed").last()["head"]
        if len(best) > 1:
            same = best.nunique() == 1
            said = f"{best.iloc[0]} for every seed" if same else f"not the same for every seed: {listed(best)}"
            sentences.append(f"Over all pairs, {label}’s highest head is {said}.")
    return findings(*sentences)


def walk_table(heads: pd.DataFrame, leaders: pd.DataFrame, tokens: pd.DataFrame) -> Block:
    """Show a row for each step and seed."""
    rows = []
    for lens in agreement(heads).itertuples():
        own = "step == @lens.step and seed == @lens.seed"
        best, favourites = leaders.query(own + " and end == 'highest'"), tokens.query(own)
        named = {row.condition: f"{row.head}, {signed(row.mean, '.2f')}" for row in best.itertuples()}
        cells = {
            "Step": FIGURE_2[lens.step] + (f", seed {lens.seed}" if lens.step == "scripts" else ""),
            **{f"Highest in {label}": named.get(name, "–") for name, label in CONDITIONS.items()},
            "Natural’s correlation with ICL": "–" if pd.isna(lens.conditions) else signed(lens.conditions, ".2f"),
            "Share that is blind": "–" if pd.isna(lens.blind) else f"{lens.blind:.0%}",
            "Probability of its top token": f"{favourites.mass.mean():.0%}",
        }
        rows.append(cells)
    return table(pd.DataFrame(rows))


def token_table(tokens: pd.DataFrame, shown: int = 4) -> Block:
    """Show the tokens that most heads favour under the scripts' lens, over all seeds."""
    rows = tokens[tokens.step == "scripts"]
    groups = rows.groupby("token").agg(heads=("head", "size"), share=("share", "mean"), mass=("mass", "mean"))
    groups = groups.nlargest(shown, "heads")
    cells = {
        "Favourite token": [repr(token) for token in groups.index],
        "Share of heads": groups.heads / len(rows),
        "How often those put it first": groups.share,
        "Probability of their top token": groups.mass,
    }
    return table(pd.DataFrame(cells).map(lambda cell: cell if isinstance(cell, str) else f"{cell:.0%}"))
