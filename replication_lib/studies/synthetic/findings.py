"""The sentences and tables of 06_synthetic_data, computed from its results."""

from collections.abc import Mapping
from html import escape

import numpy as np
import pandas as pd
from tokenizers import Tokenizer

from ...methods.synthetic.conditions import NINE, ORIGINAL
from ...report.display import Block, about, findings, note, table
from ...report.marked_text import with_visible_whitespace
from ...report.theme import percent
from ...report.wording import corpus_name, counted, listed, rounded
from ...runs.settings import Settings
from ...text.corpus import BUILT_IN
from .structure import repetition_offsets, sequence_mask, tied_groups
from .text_rows import CODE_PACKAGES

_SHOWN_TOKENS = 128
_ROW_STYLE = "font:13px/1.7 monospace;overflow-wrap:anywhere;margin:.2em 0 1em"
_COLUMNS = {
    "condition": "Condition",
    "repetition_fraction": "Repetition fraction",
    "sequence_share": "Sequence tokens",
    "chance_repeats": "Chance repeats",
    "lost_repeats": "Lost",
    "offset_shift": "Shift: offsets",
    "per_row_shift": "Shift: per row",
    "divergence": "Divergence",
    "copy_accuracy": "Copying is right",
}


def answer_sentence(summaries: pd.DataFrame) -> str:
    lost = summaries.set_index("condition").lost_repeats[NINE].sum()
    kept = "keeps every repeat" if lost == 0 else f"loses {counted(lost, 'repeat')}"
    return f"To test what teaches copying, we randomise a text’s tokens; that {kept}."


def structure_findings(summaries: pd.DataFrame) -> Block:
    rows = summaries.set_index("condition").loc[NINE]
    if not (repetitions := rows.repetition_fraction[ORIGINAL] * rows.tokens[ORIGINAL]):
        return findings("No n-gram repeats within a row of this corpus, so it has no sequence tokens.")
    most = rows.chance_repeats.idxmax()
    return findings(
        f"Random tokens add some repeats by chance: at most {percent(rows.chance_repeats[most] / repetitions)} more, "
        f"in {most}."
    )


def tokens_findings(summaries: pd.DataFrame) -> Block:
    share = summaries.set_index("condition").sequence_share[ORIGINAL]
    return findings(f"In the original text, {rounded(share)} of the tokens are sequence tokens.")


def about_corpus(corpus: pd.Series, settings: Settings, source: str) -> Block:
    return about(source, [corpus_note(corpus, settings).text])


def toy_corpus_name(settings: Settings) -> str:
    return corpus_name(settings.model_dump()) + (" (mostly code)" if settings.corpus == BUILT_IN else "")


def corpus_note(corpus: pd.Series, settings: Settings) -> Block:
    return note(
        "For this study the built-in corpus is mostly code: the openings of the Python files of "
        f"{listed(CODE_PACKAGES)} as installed here, with those of the speeches. Speeches alone form no induction head."
        if settings.corpus == BUILT_IN
        else "",
        f"A vocabulary of {corpus.vocabulary:,} tokens, trained on the corpus, gives {corpus.training_tokens:,} "
        f"training tokens and {corpus.held_out_tokens:,} held out, in rows of {settings.toy_context} (fingerprint "
        f"{corpus.fingerprint[:12]}). The post used the Pile, under another tokenizer.",
    )


def example_row(conditions: Mapping[str, np.ndarray], n: int, tokenizer: Tokenizer) -> Block:
    """Show the first row with the median number of repetitions. Tied positions share a colour in every version."""
    original = conditions[ORIGINAL]
    place = int(np.abs((counts := (repetition_offsets(original, n) > 0).sum(1)) - np.median(counts)).argmin())
    row = original[place : place + 1]
    groups, tied = tied_groups(row, n)[0], sequence_mask(row, n)[0]
    # Steps of the golden angle keep neighbouring groups' hues apart.
    hues = {group: round(137.5 * number) % 360 for number, group in enumerate(dict.fromkeys(groups[tied]))}
    styles = [f"background:hsl({hues[group]},75%,80%);color:#111" if group in hues else "" for group in groups]
    html, text = [], []
    for condition, rows in conditions.items():
        tokens = [with_visible_whitespace(tokenizer.decode([token])) for token in rows[place, :_SHOWN_TOKENS].tolist()]
        spans = "".join(
            f'<span style="{style}">{escape(token)}</span>' for style, token in zip(styles, tokens, strict=False)
        )
        html.append(f'<b>{condition}</b><div style="{_ROW_STYLE}">{spans}</div>')
        text.append(f"{condition}: {''.join(tokens)}")
    return Block("".join(html), "\n".join(text))


def summaries_table(summaries: pd.DataFrame) -> Block:
    return table(summaries[list(_COLUMNS)].rename(columns=_COLUMNS))
