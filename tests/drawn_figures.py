"""Each kind of plot, on made-up tables with awkward names."""

import numpy as np
import pandas as pd

import replication_lib as rl

CAPTION = "pythia-70m on a_corpus_whose_long_name_has_no_spaces_in_it_at_all_2026.jsonl.gz. " + "More words. " * 12
HEADS = [f"L{layer}H{head}" for layer in range(6) for head in range(8)]
CONDITIONS = ["natural", "icl"]


def made_up(**columns):
    """A row for each combination of the columns' values, with a mean and its interval."""
    table = pd.MultiIndex.from_product(columns.values(), names=columns).to_frame(index=False)
    mean = np.random.default_rng(0).random(len(table))
    return table.assign(mean=mean, low=mean - 0.1, high=mean + 0.2)


def drawn_figures():
    curves = made_up(measure=["Probability of the next copy", "Entropy (nats)"], condition=CONDITIONS, copy=range(10))
    sweep = made_up(condition=CONDITIONS, top_p=[0, 0.1, 0.5, 0.9, 1], cycle=range(4))
    remedies = ["none", "a remedy with a name that is much too long for one line, at strength 2", "the guard"]
    rows = made_up(measure=["Loops prevented", "Names copied"], remedy=remedies, condition=CONDITIONS)
    heads = made_up(condition=CONDITIONS, head=HEADS, cycle=range(3))
    points = heads[heads.cycle == 0].assign(induction=lambda table: np.linspace(0, 1, len(table)) * 2 % 1)
    points = points.rename(columns={"low": "mean_low", "high": "mean_high"})
    long_title = "The paper’s Figure 2: a title that is so long that it has to be broken over two lines"
    return {
        "curves": rl.plot_means(curves, "copy", "Curves", CAPTION, series="condition", panels="measure"),
        "graded": rl.plot_means(
            sweep, "cycle", "Graded", "A model", series="top_p", facets="condition", reference={"human text": 0.2}
        ),
        "named": rl.plot_means(
            heads, "cycle", long_title, CAPTION, series="head", facets="condition", named=HEADS[:7], label="Contrast"
        ),
        "rows": rl.plot_means(
            rows, "remedy", "Rows", CAPTION, series="condition", facets="measure", label="Share", style=".0%"
        ),
        "stacked rows": rl.plot_means(
            rows, "remedy", "Stacked", "", series="condition", panels="measure", reference={"chance": 0.5}
        ),
        "points": rl.plot_points(
            points, "induction", "mean", "Points", CAPTION, facets="condition", named=HEADS[::15], diagonal=True
        ),
        "heads": rl.plot_heads(points.assign(x=points["mean"] - 0.5), "x", "Heads", CAPTION, facets="condition"),
        "empty": rl.plot_means(curves[:0], "copy", "Empty", CAPTION),
    }
