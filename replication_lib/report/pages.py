"""Turn executed notebooks into the report's pages."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import nbformat
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from nbformat import NotebookNode
from plotly.graph_objects import Figure
from plotly.offline import get_plotlyjs

from .display import Block, answer, heading, note, table
from .glossary import topics
from .prose import Prose
from .sections import Part, Section, anchored, read_section
from .theme import PLOT_CONFIG, anchor
from .wording import caveats, corpus_name, counted, model_name, source

_GLOSSARY = "glossary.html"
_OPENING_SENTENCES = 5
_ROWS_SHOWN, _CELL_SHOWN = 10, 80


def render_report(
    run: dict[str, Any], notebooks: Mapping[str, NotebookNode | None], edited: Collection[str] = ()
) -> dict[str, str]:
    """Return the report's files by name, the front page last.

    None marks a section that has not run. `edited` names those that an edited copy of one of our notebooks made.
    """
    sections = [read_section(name, notebook, name in edited) for name, notebook in notebooks.items() if notebook]
    names = ["index", "glossary", *(section.name for section in sections)]
    # That a run is only a smoke test must be read before its answers; its other caveats can wait.
    ordinary = caveats(run | {"settings": run["settings"] | {"profile": None}})
    warnings = [*(run.get("warnings") or []), *(text for text in caveats(run) if text not in ordinary)]
    templates = _templates()
    templates.globals.update(run=run, source=source(run), caveats=ordinary, warnings=warnings, sections=sections)
    files = {"plotly.min.js": get_plotlyjs(), _GLOSSARY: templates.get_template(_GLOSSARY).render(topics=topics())}
    for section in sections:
        prose = Prose(names, _GLOSSARY)
        opening = prose.sentence(" ".join(section.answer))
        files[f"{section.name}.html"] = templates.get_template("section.html").render(
            current=section, answer=opening, parts=_prepared(section.parts, prose), contents=prose.contents
        )
    absent = [name for name, notebook in notebooks.items() if not notebook]
    front = _front_page(run, sections, Prose(names, _GLOSSARY))
    return files | {"index.html": templates.get_template("index.html").render(absent=absent, **front)}


def tables_page(tables: Mapping[str, pd.DataFrame]) -> NotebookNode:
    """Make a section of tables that no notebook in the report shows."""
    blocks = [answer(f"This run also holds {counted(len(tables), 'table')} of yours, with no page.")]
    for name, frame in tables.items():
        rows = frame.head(_ROWS_SHOWN).map(lambda cell: cell if isinstance(cell, float) else str(cell)[:_CELL_SHOWN])
        blocks += [heading(name), note(f"The first {len(rows)} of {counted(len(frame), 'row')}."), table(rows)]
    new = nbformat.v4
    outputs = [
        new.new_output("display_data", data, metadata=roles) for data, roles in map(Block._repr_mimebundle_, blocks)
    ]
    code = new.new_code_cell("rl.load_run(out).tables", execution_count=1, outputs=outputs)
    return new.new_notebook(cells=[new.new_markdown_cell("# Your other tables"), code])


def render_page(title: str, parts: Sequence[Block | Figure], caveats: Sequence[str] = ()) -> str:
    """Return one page that needs no other file. Its first part is its answer, and it ends with the terms it uses."""
    prose, read = Prose([], glossary_page=""), list[Part]()
    for part in parts:
        read.append(anchored(json.loads(part.to_json()), read) if isinstance(part, Figure) else Part("html", part.html))
    shown = _prepared(read, prose)
    terms = sorted(prose.terms.used, key=lambda term: term.name.lower())
    script = get_plotlyjs() if any(isinstance(part, Figure) for part in parts) else ""
    page = _templates().get_template("single.html")
    return page.render(
        title=title, parts=shown, contents=prose.contents, terms=terms, plotly_js=script, caveats=caveats
    )


def _front_page(run: dict[str, Any], sections: Sequence[Section], prose: Prose) -> dict[str, Any]:
    sentences = [sentence for section in sections for sentence in section.sentences][:_OPENING_SENTENCES]
    rows = [(row, section) for section in sections for row in section.reproductions]

    def original(row: Mapping[str, str]) -> str:  # two ways to compute one figure stand together
        return row["figure"].partition(" (")[0]

    figures = [original(row) for row, _ in rows]
    return {
        "model": model_name(run["settings"]),
        "corpus": corpus_name(run["settings"]),
        "example": next((html for section in sections for html in section.examples), ""),
        "sentences": [prose.sentence(sentence) for sentence in sentences],
        "reproductions": sorted(rows, key=lambda row: figures.index(original(row[0]))),
        "picture": next((picture for section in sections for picture in section.pictures), None),
        "lines": [(section, prose.sentence("".join(section.answer[:1]))) for section in sections if not section.aside],
    }


def _prepared(parts: Iterable[Part], prose: Prose) -> list[Part]:
    prepared = []
    for kind, content in parts:
        if kind in ("markdown", "markdown output"):
            prepared.append(Part("html", prose.markdown(content, link_terms=kind == "markdown")))
        else:
            prepared.append(Part(kind, prose.block(content) if kind == "html" else content))
    return prepared


def _templates() -> Environment:
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    templates.globals.update(plot_config=PLOT_CONFIG, sections=[], warnings=[], current=None)
    templates.filters.update(anchor=anchor, zip=zip)
    return templates
