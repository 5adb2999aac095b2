"""The sentences and tables of 07_toy_training, computed from its results."""

from typing import Any

import pandas as pd

from ...methods.synthetic.conditions import ORIGINAL
from ...report.display import Block, findings, note, table
from ...report.wording import counted, listed
from ...runs.settings import Settings
from ..synthetic.findings import toy_corpus_name
from .probes import PROBES

# Final performance in Figures 7 to 9 of the post, by its own unpublished metric.
_POST = {
    "kept/kept": "0.08",
    "kept/uniform": "0.03, earlier",
    "kept/observed": "0.15, earlier",
    "uniform/kept": "0.38, later",
    "uniform/uniform": "chance",
    "uniform/observed": "chance",
    "observed/kept": "a little over 0.08",
    "observed/uniform": "about 100 times less",
    "observed/observed": "about 100 times less",
}
_EXPLANATIONS = {"divergence": "the divergence between the populations", "copy_accuracy": "how often copying is right"}


def answer_sentence(outcomes: pd.DataFrame) -> str:
    learnt = outcomes.groupby("condition", sort=False).onset.agg(lambda onsets: onsets.notna().all())
    real, altered = "learns" if learnt[ORIGINAL] else "does not learn", learnt.drop(ORIGINAL)
    others = f"; {altered.sum()} of {len(altered)} altered texts teach it" if len(altered) else ""
    tries = "one try" if outcomes.seed.nunique() == 1 else "every try"
    return f"A tiny model {real} to copy from real text{others} ({tries}, {outcomes.steps.max():,} steps)."


def onset_findings(outcomes: pd.DataFrame) -> Block:
    groups = dict(list(outcomes.groupby("condition", sort=False)))
    formed = [name for name, rows in groups.items() if rows.onset.notna().any()]
    never = [name for name in groups if name not in formed]
    sentences = [f"An induction head forms in {listed(formed)}."] if formed else []
    if never:
        sentences.append(
            f"None forms by step {outcomes.steps.max():,} in {listed(never)}; raise toy_tokens to train them on."
        )
    return findings(" ".join(sentences))


def ranking_findings(outcomes: pd.DataFrame) -> Block:
    best = outcomes.groupby("condition")[[f"{probe}_performance" for probe in PROBES]].mean().idxmax()
    if best.nunique() == 1:
        return findings(f"The model trained on {best.iloc[0]} wins all three tests.")
    parts = [f"{name} on the {label}" for name, label in zip(best, PROBES.values(), strict=True)]
    return findings(f"Which text is best depends on the test: {listed(parts)}.")


def knockout_findings(outcomes: pd.DataFrame) -> Block:
    formed = outcomes[(outcomes.condition == ORIGINAL) & (outcomes.induction_heads > 0)]
    if formed.empty:
        return note("The original ended with no induction head to knock out.")
    return findings(
        f"Without its best induction head, the model of the original text loses {_removed(formed, 'uniform', 'best')} "
        "of its performance on the uniform probe."
    )


def source(settings: Settings) -> str:
    positions = "a distance bias" if settings.toy_positions == "distance" else "learned positions"
    depth = counted(settings.toy_layers, "layer")
    positions += ", early tuning" if settings.toy_tuning == "early" else ""
    return f"Toy models ({depth}, width {settings.toy_width}, {positions}) on {toy_corpus_name(settings)}"


def limits_findings(corpus: pd.Series, settings: Settings) -> Block:
    sentences = []
    if corpus.epochs > 1:
        sentences.append(
            f"The corpus is too small for {settings.toy_tokens:,} tokens: training takes {corpus.epochs:,.2f} "
            "epochs, and may memorise it. The probes and the held-out text are not in it, so they still measure "
            "copying. Use a larger corpus, or raise toy_characters."
        )
    if settings.toy_seeds == 1:
        sentences.append(
            "Each condition has one seed. That can show a head forming, but not that one condition is reliably "
            "earlier or better than another. Set toy_seeds to 3 or more for intervals."
        )
    return findings(*sentences)


def outcomes_table(outcomes: pd.DataFrame) -> Block:
    rows = [
        {"Condition": name, "Onset (steps)": _onsets(seeds)}
        | {label.capitalize(): _performance(seeds, probe) for probe, label in PROBES.items()}
        | {
            "Induction, at the last step": f"{seeds.induction.mean():.2f}",
            "Previous token, at the last step": f"{seeds.previous_token.mean():.2f}",
        }
        | {"The post": _POST.get(name, "–")}
        for name, seeds in outcomes.groupby("condition", sort=False)
    ]
    return table(pd.DataFrame(rows))


def ratios_table(ratios: pd.DataFrame, outcomes: pd.DataFrame) -> Block:
    cells = ratios.assign(cell=[_over_seeds(row, ".2g") for row in ratios.itertuples()])
    frame = cells.pivot(index="condition", columns="probe", values="cell").loc[ratios.condition.unique(), list(PROBES)]
    frame = frame.set_axis([label.capitalize() for label in PROBES.values()], axis=1)
    frame["Loss on held-out original text"] = outcomes.groupby("condition").loss.mean()
    return table(frame.reset_index(names="Condition"), folded_as="Final performance as a ratio to the original’s")


def knockout_table(outcomes: pd.DataFrame) -> Block:
    rows = [
        {"Condition": name, "Induction heads": ", ".join(map(str, seeds.induction_heads))}
        | {
            label.capitalize(): f"{_removed(seeds, probe, 'best')} / {_removed(seeds, probe, 'formed')}"
            for probe, label in PROBES.items()
        }
        for name, seeds in outcomes[outcomes.induction_heads > 0].groupby("condition", sort=False)
    ]
    return table(pd.DataFrame(rows)) if rows else note("")


def planted_findings(planted: pd.DataFrame) -> Block:
    parts = [
        f"{name}: {_onsets(seeds)} (final score {seeds.induction.mean():.2f})"
        for name, seeds in planted.groupby("condition", sort=False)
    ]
    return findings(f"Given a previous-token head from the start, induction’s onset in steps is {'; '.join(parts)}.")


def mixes_findings(correlations: pd.DataFrame, grid: pd.DataFrame) -> Block:
    formed = f"{grid.onset.notna().sum()} of the grid’s {counted(len(grid), 'model')} formed an induction head."
    if grid.onset.isna().all():
        return findings(f"{formed} Their performance is not copying, so it tests neither explanation.")
    known = correlations[correlations["mean"].notna()]
    sentences = [
        f"Over {counted(rows.n.max(), 'mix', 'mixes')}, performance’s rank correlation with "
        f"{_EXPLANATIONS[explanation]} is "
        f"{listed(f'{_correlation(row)} on the {PROBES[row.probe]}' for row in rows.itertuples())}."
        for explanation, rows in known.groupby("explanation", sort=False)
    ]
    return findings(f"{formed} Any others are ranked by performance that is not copying.", *sentences)


def _onsets(seeds: pd.DataFrame) -> str:
    """List each seed's onset, apart from the commas in the numbers.

    >>> _onsets(pd.DataFrame({"onset": pd.array([None, 2250], "Int64"), "steps": 3500}))
    'none by 3,500 / 2,250'
    >>> _onsets(pd.DataFrame({"onset": [None, None], "steps": 3500}))
    'none by 3,500'
    """
    onsets = [f"none by {row.steps:,}" if pd.isna(row.onset) else f"{row.onset:,}" for row in seeds.itertuples()]
    return onsets[0] if seeds.onset.isna().all() else " / ".join(onsets)


def _performance(seeds: pd.DataFrame, probe: str) -> str:
    return f"{seeds[f'{probe}_performance'].mean():.4f} ({seeds[f'{probe}_accuracy'].mean():.0%})"


def _removed(seeds: pd.DataFrame, probe: str, heads: str) -> str:
    return f"{1 - seeds[f'{probe}_without_{heads}'].sum() / seeds[f'{probe}_performance'].sum():.0%}"


def _over_seeds(row: Any, style: str) -> str:
    return f"{row.mean:{style}}" + ("" if pd.isna(row.low) else f" ({row.low:{style}} to {row.high:{style}})")


def _correlation(row: Any) -> str:
    return _over_seeds(row, "+.2f").replace("-", "−")
