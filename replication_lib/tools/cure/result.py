"""What `cure` found."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ...decoding.engines import Setup, deployment
from ...errors import InputError
from ...models.model import Model
from ...report.display import Block
from ...store import write_whole

TITLE = "A cure for loops"


@dataclass(repr=False, eq=False)
class Cure:
    """Shows itself in a notebook, and prints as plain text."""

    model: str
    revision: str
    setup: Setup
    max_new_tokens: int
    answers: pd.DataFrame  # a row for each request and setting
    tasks: pd.DataFrame  # the same for tasks; remedies meet only those that the model passes unaided
    scores: pd.DataFrame  # a row for each setting, the recommended one first
    built_in: bool  # the requests are ours

    @property
    def recommended(self) -> str:
        """The setting with the least harm, as `generate` takes it for its `remedy`."""
        best = self.scores.iloc[0]
        return f"{best.remedy}={best.strength:g}" if best.strength else best.remedy

    @property
    def deploy(self) -> dict[str, str]:
        """The lines that apply the recommended setting, by engine."""
        best = self.scores.iloc[0]
        return deployment(best.remedy, float(best.strength), self.max_new_tokens, self.setup)

    def is_about(self, model: Model) -> bool:
        return (self.model, self.revision, self.setup) == (model.name, model.revision, Setup.of(model))

    def save(self, path: str | Path) -> Path:
        """Write the page as one HTML file, and return where."""
        from ...report.pages import render_page

        page = checked_page(path)
        write_whole(page, render_page(TITLE, self._blocks).encode())
        return page

    @property
    def _blocks(self) -> list[Block]:
        from .page import blocks  # which imports this class

        return blocks(self)

    def _repr_html_(self) -> str:
        return Block("".join(block.html for block in self._blocks), "").notebook_html

    def __repr__(self) -> str:
        return "\n\n".join(block.text for block in self._blocks if block.text)


def checked_page(path: str | Path) -> Path:
    page = Path(path).expanduser().resolve()
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise InputError(f'"{path}" does not name an HTML file. Give a name such as cure.html.')
    if page.exists() and f"<title>{TITLE}".encode() not in page.read_bytes():
        raise InputError(f"{page} is not an earlier page of this kind, so it is kept. Choose another place.")
    return page
