"""Read an executed notebook into the parts of a page."""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any, Literal, NamedTuple

from nbformat import NotebookNode

from .display import ROLES_KEY
from .theme import plain, plot_anchor

_PLOT = "application/vnd.plotly.v1+json"
_WIDGET = "application/vnd.jupyter.widget-view+json"
_STOP = "SystemExit"


class Part(NamedTuple):
    # Terms are linked in "markdown", which the author wrote, but not in a "markdown output", which may quote a model.
    kind: Literal["markdown", "markdown output", "html", "plot", "method", "code"]
    content: Any


@dataclass
class Section:
    name: str
    edited: bool = False
    title: str = ""
    answer: list[str] = field(default_factory=list)
    about: dict[str, Any] | None = None
    parts: list[Part] = field(default_factory=list)
    # What it offers to the front page.
    aside: bool = False  # it is listed there by its title alone
    sentences: list[str] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)
    pictures: list[dict[str, Any]] = field(default_factory=list)
    reproductions: list[dict[str, str]] = field(default_factory=list)  # each with the `anchor` of its plot


def read_section(name: str, notebook: NotebookNode, edited: bool) -> Section:
    section = Section(name, edited)
    for cell in _cells_reached(notebook):
        tags = set(cell.get("metadata", {}).get("tags", []))
        section.aside |= "aside" in tags
        if cell.cell_type == "markdown":
            _add_markdown(section, cell.source)
        # The front page lists the settings, without the folder's path that the parameters hold.
        elif _is_code(cell) and cell.execution_count is not None and not tags & {"parameters", "injected-parameters"}:
            if "method" in tags:
                section.parts.append(Part("method", cell.source))
            for output in cell.outputs:
                _add_output(section, output)
            if "method" not in tags:
                # One fold holds all the code since the last thing shown.
                before = [section.parts.pop().content] if section.parts and section.parts[-1].kind == "code" else []
                section.parts.append(Part("code", "\n\n".join([*before, cell.source])))
    section.title = section.title or name
    return section


def anchored(figure: Mapping[str, Any], earlier: Iterable[Part]) -> Part:
    """Make a figure a part of a page, with an anchor that no earlier plot has."""
    layout = figure.get("layout", {})
    first, taken = plot_anchor(plain(layout.get("title", {}).get("text", ""))), _anchors(earlier)
    name = next(name for name in (first, *(f"{first}-{n}" for n in range(2, len(taken) + 2))) if name not in taken)
    return Part("plot", {"data": figure.get("data", []), "layout": layout, "anchor": name})


def _anchors(parts: Iterable[Part]) -> list[str]:
    return [part.content["anchor"] for part in parts if part.kind == "plot"]


def _is_code(cell: NotebookNode) -> bool:
    return cell.cell_type == "code" and bool(cell.source.strip())


def _cells_reached(notebook: NotebookNode) -> list[NotebookNode]:
    """A notebook that stops early leaves cells unrun, and prose that describes their results."""
    code = [place for place, cell in enumerate(notebook.cells) if _is_code(cell)]
    ran = [place for place in code if notebook.cells[place].execution_count is not None]
    if not ran:
        return notebook.cells[: code[0]] if code else notebook.cells
    stopped = any(output.get("ename") == _STOP for output in notebook.cells[ran[-1]].outputs)
    return notebook.cells[: ran[-1] + 1] if stopped or ran[-1] != code[-1] else notebook.cells


def _add_markdown(section: Section, text: str) -> None:
    if not section.title and (title := re.match(r"\s*# +(.+)", text)):
        section.title, text = title[1].strip(), text[title.end() :]
    section.parts.append(Part("markdown", text))


def _add_output(section: Section, output: NotebookNode) -> None:
    roles, part = output.get("metadata", {}).get(ROLES_KEY, {}), _part(output, section.parts)
    if part is None:
        return
    if "sentence" in roles:
        section.sentences.append(roles["sentence"])
    if "example" in roles:
        section.examples.append(part.content)
    if "reproduction" in roles:
        section.reproductions.append(roles["reproduction"] | {"anchor": ["", *_anchors(section.parts)][-1]})
    if part.kind == "plot" and isinstance(meta := part.content["layout"].get("meta"), dict) and meta.get("headline"):
        section.pictures.append(part.content)
    if "answer" in roles:
        section.answer += roles["answer"]
    elif "about" in roles:
        section.about = roles["about"]
    else:
        section.parts.append(part)


def _part(output: NotebookNode, earlier: Iterable[Part]) -> Part | None:
    data: Mapping[str, Any] = output.get("data", {})
    if _WIDGET in data or output.get("name") == "stderr" or output.get("ename") == _STOP:
        return None
    if _PLOT in data:
        return anchored(data[_PLOT], earlier)
    if "text/html" in data:
        return Part("html", data["text/html"])
    if "text/markdown" in data:
        return Part("markdown output", data["text/markdown"])
    for kind in ("image/svg+xml", "image/png", "image/jpeg", "image/gif"):
        if kind in data:
            encoded = b64encode(data[kind].encode()).decode() if "svg" in kind else data[kind].strip()
            described = escape(data.get("text/plain", ""))
            return Part("html", f'<img src="data:{kind};base64,{escape(encoded)}" alt="{described}">')
    text = f"{output.ename}: {output.evalue}" if "ename" in output else output.get("text") or data.get("text/plain")
    colourless = re.sub(r"\x1b\[[0-9;]*m", "", text or "")
    return Part("html", f"<pre>{escape(colourless)}</pre>") if colourless else None
