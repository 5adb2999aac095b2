"""How numbers and runs are put into words."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

import pandas as pd

from ..errors import InputError, unknown_name
from ..text.corpus import BUILT_IN


def counted(count: int, noun: str, plural: str = "") -> str:
    """Write a count with its noun.

    >>> counted(1, "loop"), counted(1200, "copy", "copies")
    ('1 loop', '1,200 copies')
    """
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def percent(share: float) -> str:
    """Write a share for a table, keeping 0% and 100% for none and all.

    >>> percent(2999 / 3000), percent(1), percent(0.25)
    ('>99.9%', '100.0%', '25.0%')
    """
    text = f"{share:.1%}"
    return text if share in (0, 1) else {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text, text)


def rounded(share: float) -> str:
    """Write a share for a sentence, keeping 0% and 100% for none and all.

    >>> rounded(0.997), rounded(1), rounded(0.254), rounded(0.001)
    ('over 99%', '100%', '25%', 'under 1%')
    """
    text = f"{share:.0%}"
    return text if share in (0, 1) else {"0%": "under 1%", "100%": "over 99%"}.get(text, text)


def listed(items: Iterable[str]) -> str:
    """Join items as a sentence does.

    >>> listed(["a", "b", "c"]), listed(["a"])
    ('a, b and c', 'a')
    """
    *others, last = [*map(str, items)] or ["none"]
    return f"{', '.join(others)} and {last}" if others else last


def signed(value: float, style: str) -> str:
    return f"{value:+{style}}".replace("-", "−")


def with_interval(value: float, low: float, high: float, style: str) -> str:
    """Write an estimate with its interval.

    >>> with_interval(-0.08, -0.11, 0.02, "+.2f")
    '−0.08 (−0.11 to +0.02)'
    """
    interval = "too few units for an interval" if pd.isna(low) else f"{low:{style}} to {high:{style}}"
    return f"{value:{style}} ({interval})".replace("-", "−")


def in_words(row: pd.DataFrame | pd.Series, style: str = "+.2f", value: str = "mean") -> str:
    """Write one row's `value`, with its interval if it has the columns `low` and `high`.

    >>> in_words(pd.Series({"mean": 0.25, "low": 0.1, "high": 0.4}), ".0%")
    '25% (10% to 40%)'
    """
    if isinstance(row, pd.DataFrame) and len(row) != 1:
        raise InputError(f"in_words takes one row, and this table has {len(row):,}.")
    cells = row.iloc[0] if isinstance(row, pd.DataFrame) else row
    if value not in cells:
        raise unknown_name("column", value, map(str, cells.index))
    if "low" not in cells:
        return f"{cells[value]:{style}}".replace("-", "−")
    return with_interval(float(cells[value]), float(cells["low"]), float(cells["high"]), style)


def source(run: dict[str, Any]) -> str:
    """Name the model and the corpus, for a caption."""
    return f"{model_name(run['settings'])} on {corpus_name(run['settings'])}"


def corpus_name(settings: dict[str, Any]) -> str:
    return "the built-in corpus" if settings["corpus"] == BUILT_IN else PurePath(settings["corpus"]).name


def model_name(settings: dict[str, Any]) -> str:
    name = PurePath(settings["model"]).name + (f" at {settings['revision']}" if settings["revision"] else "")
    return name + (" in its chat template" if settings.get("chat") else "")


def caveats(run: dict[str, Any]) -> list[str]:
    settings, drawn = run["settings"], run["corpus"]["prompts"]
    sentences = []
    if settings["profile"] == "smoke":
        sentences.append("This is a smoke run: it shows that the code runs, and proves nothing about models.")
    if drawn < settings["prompts"]:
        sentences.append(
            f"The corpus has only {counted(drawn, 'distinct prompt')}, of the {settings['prompts']:,} asked for."
        )
    if (settings["prompt_characters"], settings["max_new_tokens"]) != (50, 300):
        sentences.append("The paper used prompts of 50 characters and 300 new tokens; this run does not.")
    if settings.get("chat"):
        sentences.append(
            "Each prompt is a user’s turn in the chat template. ICL contexts and copying probes have no template, "
            "and a “human continuation” is the rest of the document, not an answer."
        )
    if settings["dtype"] != "float32":
        sentences.append(f"In {settings['dtype']}, a continuation can depend on the batch that it ran in.")
    if settings["corpus"] == BUILT_IN:
        sentences.append(
            "The built-in corpus is paragraphs of State of the Union addresses, from the American Presidency "
            "Project (Peters and Woolley). The paper used MiniPile, and loops depend on the text."
        )
    elif settings["corpus"].lower() != "jeankaddour/minipile":
        sentences.append("The paper drew its prompts from MiniPile, not from this corpus; loops depend on the text.")
    return sentences
