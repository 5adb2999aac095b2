"""Things that show themselves in a notebook, and so in the report. All text in them is escaped."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any, overload

import pandas as pd
from plotly.graph_objects import Figure

from ..errors import printable

ROLES_KEY = "repetition_lab_roles"


@dataclass(frozen=True)
class Block:
    html: str
    text: str
    roles: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)  # where else the report shows it

    @property
    def notebook_html(self) -> str:
        # Jupyter would typeset whatever stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.html}</div>'

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, str], dict[str, Any]]:
        return {"text/html": self.notebook_html, "text/plain": self.text}, {ROLES_KEY: dict(self.roles)}


def findings(*sentences: str) -> Block:
    """State results, a paragraph for each."""
    style = "border-left:4px solid #2f7d5b;padding:.4em .9em;background:rgba(47,125,91,.08)"
    kept = [sentence for sentence in sentences if sentence]
    html = "".join(f'<p class="finding" style="{style}">{escape(sentence)}</p>' for sentence in kept)
    return Block(html, "\n".join(kept))


def answer(*sentences: str) -> Block:
    """Answer the page's question. The page opens with this, and the front page quotes the first sentence."""
    return _with_role(findings(*sentences), answer=[sentence for sentence in sentences if sentence])


@overload
def headline(item: str | Block) -> Block: ...
@overload
def headline(item: Figure) -> Figure: ...
def headline(item: str | Block | Figure) -> Block | Figure:
    """Show this on the front page too: a string as a sentence, a block as the example, a figure as the picture.

    The front page has room for five sentences, one example and one picture, and takes the first of each.
    """
    if isinstance(item, str):
        return _with_role(findings(item), sentence=item) if item else findings()
    if isinstance(item, Block):
        return _with_role(item, example=True)
    meta = item.layout.meta if isinstance(item.layout.meta, dict) else {}
    return item.update_layout(meta=meta | {"headline": True})


def details(summary: str, content: pd.DataFrame | Block | str) -> Block:
    """Fold a table, a block or a sentence away under a line of text."""
    block = (
        table(content) if isinstance(content, pd.DataFrame) else note(content) if isinstance(content, str) else content
    )
    return replace(block, html=f"<details><summary>{escape(summary)}</summary>{block.html}</details>")


def about(source: str, *caveats: str) -> Block:
    """Say what this page's results come from, when that is not the run's model and corpus."""
    kept = [sentence for sentence in caveats if sentence]
    return _with_role(note(f"{source}.", *kept), about={"source": source, "caveats": kept})


def heading(text: str, level: int = 2) -> Block:
    return Block(f"<h{level}>{escape(text)}</h{level}>", f"== {text}")


def note(*sentences: str) -> Block:
    text = " ".join(filter(None, sentences))
    return Block(f"<p>{escape(text)}</p>", text)


def table(frame: pd.DataFrame) -> Block:
    """Show every row, and the index if it has a name."""
    if frame.empty:
        return note("There is nothing to list.")
    cells = frame.astype(object).where(frame.notna(), "–")
    options = {"index": any(frame.index.names), "float_format": "{:.3f}".format}
    return Block(cells.to_html(border=0, **options), printable(cells.to_string(**options)))


def _with_role(block: Block, **role: Any) -> Block:
    return replace(block, roles={**block.roles, **role})
