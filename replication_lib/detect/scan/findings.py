"""A scan in sentences and small tables, for the terminal and the page."""

from collections import Counter

import numpy as np
import pandas as pd

from ...errors import printable
from ...report.display import Block, table
from ...report.wording import counted, listed, percent
from .tally import Tally

GROUPS_SHOWN = 30
_NAMES_SHOWN = 5


def summary(tally: Tally) -> list[str]:
    whole = tally.rates().iloc[0]
    return [
        f"Texts with a loop: {whole.looping:,} of {whole.texts:,}, or {rate(whole)}.",
        *token_limit(tally),
        *what_was_read(tally),
        *([f"By kind: {_counts(tally.kinds)}. By part: {_counts(tally.parts)}."] if whole.looping else []),
        *measures(tally),
    ]


def token_limit(tally: Tally) -> list[str]:
    if not (known := tally.having["a finish reason"]):
        return []
    texts = counted(known, "text") + (" with a finish reason" if known < tally.places.total() else "")
    return [f"The token limit cut off {tally.reached_limit:,} of {texts}, or {percent(tally.reached_limit / known)}."]


def measures(tally: Tally) -> list[str]:
    whole = tally.rates().iloc[0]
    if not whole.looping:
        return []
    sentences = [
        f"Still looping at their end: {whole.looping_at_end:,}. "
        f"Out of the loop before their end: {whole.looping - whole.looping_at_end:,}.",
        f"Second and later copies take up {percent(whole.share_lost)} of all characters.",
    ]
    if tally.onsets:
        onset, period = _median(tally.onsets), _median(tally.periods)
        sentences.append(f"In characters, the median onset is {onset:,g} and the median period {period:,g}.")
    return sentences


def what_was_read(tally: Tally) -> list[str]:
    places = [
        counted(count, "text") + (f' from "{shortened(place, 100)}"' if place else " of plain text")
        for place, count in tally.places.most_common()
    ]
    sentences = [f"Read: {_some(places)}" + (f", in {counted(tally.files, 'file')}." if tally.files > 1 else ".")]
    if having := [f"{name} for {count:,}" for name, count in tally.having.items() if count]:
        sentences.append(f"The log also gives {listed(having)}.")
    if tally.blank:
        sentences.append(f"Left out: {counted(tally.blank, 'blank text')}.")
    if tally.without_answer:
        sentences.append(f"Left out: {counted(tally.without_answer, 'record')} with no answer from the model.")
    if tally.resent:
        sentences.append(f"Left out: {counted(tally.resent, 'turn')} sent again as history, and already counted.")
    if tally.copies:
        sentences.append(f"Left out: {counted(tally.copies, 'record')} whose answer an earlier one has.")
    if names := [shortened(name, 100) for name in tally.files_left_out]:
        sentences.append(f"Left out: {counted(len(names), 'file')} in which no answer was found: {_some(names)}.")
    if tally.end_in_request:
        sentences.append(
            f"The user has the last turn in {counted(tally.end_in_request, 'conversation')}. "
            "If the answers are in another field, name it with --column."
        )
    if tally.by_line:
        sentences.append("Each line was read as a text of its own. To read a file as one, give --format md.")
    return list(map(printable, sentences))


def rates_table(rates: pd.DataFrame) -> Block:
    rows = [
        {
            "Value": shortened(row.value, 80),
            "Texts": f"{row.texts:,}",
            "With a loop (95% interval)": rate(row),
            "Looping at the end": f"{row.looping_at_end:,}",
            "Text lost": percent(row.share_lost),
        }
        for row in rates.head(GROUPS_SHOWN).itertuples()
    ]
    return table(pd.DataFrame(rows))


def rate(row: pd.Series) -> str:
    return f"{percent(row.rate)} ({percent(row.low)} to {percent(row.high)})"


def shortened(name: str, most: int) -> str:
    """Keep both ends, since the names of models and files often differ only at one.

    >>> shortened("lab/large-model-step-2000", 13)
    'lab/la…p-2000'
    """
    name = printable(name.replace("\n", " "))
    return name if len(name) <= most else f"{name[: (most - 1) // 2]}…{name[-(most // 2) :]}"


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts.most_common())


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return listed(names[:_NAMES_SHOWN] + [f"{more:,} more"] * (more > 0))


def _median(counts: Counter[int]) -> float:
    return float(np.median(np.repeat(list(counts), list(counts.values()))))
