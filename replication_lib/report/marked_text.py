"""Show a model's text as text, with visible whitespace and its loops marked."""

from html import escape
from os.path import commonprefix
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..errors import InputError, printable
from ..loops.tables import require_loops
from ..models.vocabulary import Vocabulary
from .display import Block
from .wording import counted

if TYPE_CHECKING:
    from ..models.model import Model

_COPIES_SHOWN = 4
_TOKEN_COLUMNS = ["token", "probability", "rival", "rival_probability", "copy"]
TEXT_STYLE = "font:13px/1.6 monospace;white-space:pre-wrap;overflow-wrap:anywhere"
_STYLES = {
    "prompt": "background:#d3dbe4;color:#111",
    "lead-in": "",
    "odd copy": "background:#ffd3a3;color:#111",
    "even copy": "background:#fff0dd;color:#111",
}
_CONTROLS = {code: repr(chr(code))[1:-1] for code in [*range(32), *range(127, 160)]} | {ord("\n"): "↵", ord("\t"): "→"}


def with_visible_whitespace(text: str, *, spaces: bool = True) -> str:
    return text.translate(_CONTROLS).replace(" ", "·\u200b" if spaces else " ")


def show_loops(model: "Model | Vocabulary", loops: pd.DataFrame) -> Block:
    """Show each row of `generate`'s table as text, with its prompt and its first copies marked.

    The model's vocabulary serves as well as the model. A column `heading` puts a label above each text.
    """
    if not isinstance(vocabulary := getattr(model, "vocabulary", model), Vocabulary):
        raise InputError(f"model must be what load_model returns, not {type(model).__name__}.")
    require_loops(loops)
    examples = [_example(loop, vocabulary) for loop in loops.itertuples()]
    return Block(_key() + "".join(examples), printable("\n".join(loops.prompt)))


def _example(loop: Any, vocabulary: Vocabulary) -> str:
    ids, start = [*loop.prompt_ids, *loop.generated_ids], len(loop.prompt_ids)
    if pd.isna(loop.onset):
        said = "It ends its text." if loop.outcome == "ended" else "It does not end in a loop."
        ends = [("prompt", start), ("lead-in", len(ids))]
    else:
        onset, period = int(loop.onset), int(loop.period)
        said = f"After {counted(onset, 'token')}, it writes the same " if onset else "At once, it writes the same "
        said += f"{period} tokens" if period > 1 else "token"
        said += f" {counted((len(loop.generated_ids) - onset) // period, 'time')} in a row."
        ends = [("prompt", start), ("lead-in", start + onset)]
        for copy in range(1, _COPIES_SHOWN + 1):
            ends.append(("odd copy" if copy % 2 else "even copy", start + onset + copy * period))
    text = _marked(ids, ends, vocabulary) + (" …" if ends[-1][1] < len(ids) else "")
    label = f"<b>{escape(str(loop.heading))}</b> · " if hasattr(loop, "heading") else ""
    return f'<div>{label}{said}</div><div style="{TEXT_STYLE};margin:.2em 0 1.2em">{text}</div>'


def marked_tokens(prompt: str, tokens: pd.DataFrame, outlined: int | None = None) -> Block:
    """Show `token_table`'s text, with each token's probability and rival on hover."""
    spans, hover, plain, last_copy = [span("prompt", prompt)], [], [prompt, "⟫"], 0
    is_outlined = False
    for step, token, probability, rival, rival_probability, copy in tokens[_TOKEN_COLUMNS].itertuples():
        hover.append(
            f"token {step + 1}: probability {probability:.3f}; "
            f"rival “{with_visible_whitespace(rival, spaces=False)}” {rival_probability:.3f}"
        )
        is_outlined |= step == outlined
        if token:  # otherwise its character is finished by a later token, which shows both
            style = _STYLES["lead-in" if not copy else "odd copy" if copy % 2 else "even copy"]
            style += ";outline:2px solid #b3261e" if is_outlined else ""
            title = escape("\n".join(hover))
            spans.append(f'<span title="{title}" style="{style}">{escape(token.translate(_CONTROLS))}</span>')
            hover, is_outlined = [], False
        if copy != last_copy:
            plain.append("⟧" * (0 < last_copy <= _COPIES_SHOWN) + "⟦" * (0 < copy <= _COPIES_SHOWN))
            plain.append(" … " * (copy == _COPIES_SHOWN + 1))
        plain.append(token if copy <= _COPIES_SHOWN else "")
        last_copy = copy
    legend = _key(
        " · hover over a token for its probability" + (outlined is not None) * " · outlined: the easiest exit"
    )
    text = "".join(plain).translate(_CONTROLS) + "⟧" * (0 < last_copy <= _COPIES_SHOWN)
    return Block(f'{legend}<div style="{TEXT_STYLE}">{"".join(spans)}</div>', f"prompt⟫lead-in⟦copy⟧:\n{text}")


def _key(more: str = "") -> str:
    return f"<p>Key: {' · '.join(span(kind, kind) for kind in _STYLES)}{more}</p>"


def _marked(ids: list[int], ends: list[tuple[str, int]], vocabulary: Vocabulary) -> str:
    """Mark each kind of text up to its end, given in tokens."""
    # Cut one decoding of the whole: pieces decoded apart lose spaces, and split characters.
    text, spans, cut, done = vocabulary.decode(ids), [], 0, 0
    for kind, end in ends:
        if end > done:
            next_cut = len(commonprefix([text, vocabulary.decode(ids[:end])]))  # noqa: RUF071
            spans.append(span(kind, text[cut:next_cut]))
            cut, done = next_cut, end
    return "".join(spans)


def aside(text: str) -> str:
    return f'<i style="color:#68717c"> [{text}] </i>'


def span(kind: str, text: str) -> str:
    return f'<span title="{kind}" style="{_STYLES.get(kind, "")}">{escape(text.translate(_CONTROLS))}</span>'
