"""Score the contest of remedies. A setting is a `remedy` at one `strength`."""

import pandas as pd

from ...loops.repeats import repeated_ngram_share
from ...stats import bounded_mean, independent_mean
from .contest import STARTS
from .judge import Setting, judged_by_tokens

SETTING = list(Setting._fields)
# What a setting is judged on, and whether more of it is better.
CRITERIA = {"stopped": True, "repeated_4grams": False, "loss_distance": False, "copied": True}
_STOPPED = {"prompt": "prevented", "natural": "escaped_natural", "icl": "escaped_icl"}
_GRADED = ("repeated_4grams", "loss")  # the others are shares of yes and no
_ESTIMATE = ["n", "mean", "low", "high"]


def scores(attempts: pd.DataFrame, human: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """Return each setting's `measure`s on each half."""
    rows = [
        (*key, measure, *(independent_mean(values, seed) if measure.startswith(_GRADED) else bounded_mean(values)))
        for key, group in attempts.groupby([*SETTING, "held_out"], sort=False)
        for measure, values in _by_case(group, human.set_index("case").loss).items()
    ]
    return pd.DataFrame(rows, columns=[*SETTING, "held_out", "measure", *_ESTIMATE])


def human_scores(human: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    rows = []
    for held_out, group in human.groupby("held_out"):
        texts = group.generated_ids[group.loss.notna()]
        measures = {"loss": group.loss, "repeated_4grams": texts.map(repeated_ngram_share).astype(float)}
        rows += [(held_out, name, *independent_mean(values, seed)) for name, values in measures.items()]
    return pd.DataFrame(rows, columns=["held_out", "measure", *_ESTIMATE])


def standings(scores: pd.DataFrame, human: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each setting, the least `shortfall` on the choosing half first.

    Each remedy's least is `chosen`. A chosen setting is `unbeaten` if, on the held-out half, no other is at least
    as good on every criterion and better on one.
    """
    choosing, held_out = (_criteria(scores[scores.held_out == half]) for half in (False, True))
    # As a share of the human loss, the distance is on the scale of the other three.
    relative = choosing.loss_distance / human["mean"][~human.held_out & (human.measure == "loss")].item()
    shortfall = (1 - choosing.stopped) + choosing.repeated_4grams + relative.fillna(0) + (1 - choosing.copied.fillna(0))
    table = shortfall.sort_values(kind="stable").reset_index(name="shortfall")
    table["chosen"] = ~table.remedy.duplicated()
    signs = pd.Series({name: 1 if more_is_better else -1 for name, more_is_better in CRITERIA.items()})
    merits = (table[SETTING].join(held_out, on=SETTING)[list(CRITERIA)] * signs).fillna(float("-inf"))
    rivals = merits[table.chosen]
    beaten = [((rivals >= row).all(axis=1) & (rivals > row).any(axis=1)).any() for _, row in merits.iterrows()]
    return table.assign(unbeaten=table.chosen & ~pd.Series(beaten))


def _criteria(scores: pd.DataFrame) -> pd.DataFrame:
    return scores.pivot(index=SETTING, columns="measure", values="mean")[list(CRITERIA)]


def _by_case(attempts: pd.DataFrame, human_loss: pd.Series) -> dict[str, pd.Series]:
    """Return each measure's value for each pair, or for each probe."""
    is_loop = attempts.start.isin(STARTS)
    texts, probes = judged_by_tokens(attempts[is_loop]).set_index("case"), attempts[~is_loop]
    copied = pd.Series([p.generated_ids == p.target_ids for p in probes.itertuples()], probes.index, bool)
    loss, stopped, repeated = texts.loss[texts.start == "prompt"], texts.stopped, texts.repeated_4grams
    return {
        **{name: stopped[texts.start == start] for start, name in _STOPPED.items()},
        "stopped": stopped.groupby("case").mean(),
        "ended": texts.ended.groupby("case").mean(),
        "repeated_4grams": repeated.groupby("case").mean(),
        **{f"repeated_4grams_{start}": repeated[texts.start == start] for start in STARTS},
        "loss": loss,
        # For each prompt: in a mean, loops that score too well would cancel noise that scores too badly.
        # A text that ends at once is as far off as a perfect loop, or saying nothing would win.
        "loss_distance": (loss.fillna(0) - human_loss[loss.index]).abs(),
        "copied": copied,
        "copied_name": copied[probes.start == "name"],
        "copied_code": copied[probes.start == "code"],
    }
