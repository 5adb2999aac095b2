"""Turn executed notebooks into the report's pages."""

import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from nbformat import NotebookNode
from plotly.graph_objects import Figure
from plotly.offline import get_plotlyjs

from .display import Block
from .fitting import NOTEBOOK_WIDTH, fitted
from .glossary import anchor, topics
from .prose import Prose
from .sections import Part, Section, read_section
from .theme import PLOT_CONFIG
from .wording import caveats, corpus_name, model_name, source

_GLOSSARY = "glossary.html"
_OPENING_SENTENCES = 5
_PLOT_WIDTHS = (288, 350, NOTEBOOK_WIDTH, 900)


def render_report(run: dict[str, Any], notebooks: Mapping[str, NotebookNode | None]) -> dict[str, str]:
    """Return the report's files by name, the front page last. None marks a section that has not run."""
    sections = [read_section(name, notebook) for name, notebook in notebooks.items() if notebook]
    names = ["index", "glossary", *(section.name for section in sections)]
    # That a run is only a smoke test must be read before its answers; its other caveats can wait.
    ordinary = caveats(run | {"settings": run["settings"] | {"profile": None}})
    warnings = [*(run.get("warnings") or []), *(text for text in caveats(run) if text not in ordinary)]
    templates = _templates()
    templates.globals.update(run=run, source=source(run), caveats=ordinary, warnings=warnings, sections=sections)
    files = {"plotly.min.js": get_plotlyjs(), _GLOSSARY: templates.get_template(_GLOSSARY).render(topics=topics())}
    for section in sections:
        prose = Prose(names, _GLOSSARY)
        answer = prose.sentence(" ".join(section.answer))
        files[f"{section.name}.html"] = templates.get_template("section.html").render(
            current=section, answer=answer, parts=_prepared(section.parts, prose), contents=prose.contents
        )
    absent = [name for name, notebook in notebooks.items() if not notebook]
    front = _front_page(run, sections, Prose(names, _GLOSSARY))
    return files | {"index.html": templates.get_template("index.html").render(absent=absent, **front)}


def render_page(title: str, parts: Sequence[Block | Figure], caveats: Sequence[str] = ()) -> str:
    """Return one page that needs no other file. Its first part is its answer, and it ends with the terms it uses."""
    prose = Prose([], glossary_page="")
    read = [Part("plot", json.loads(p.to_json())) if isinstance(p, Figure) else Part("html", p.html) for p in parts]
    shown = _prepared(read, prose)
    terms = sorted(prose.terms.used, key=lambda term: term.name.lower())
    script = get_plotlyjs() if any(isinstance(part, Figure) for part in parts) else ""
    page = _templates().get_template("single.html")
    return page.render(
        title=title, parts=shown, contents=prose.contents, terms=terms, plotly_js=script, caveats=caveats
    )


def _front_page(run: dict[str, Any], sections: Sequence[Section], prose: Prose) -> dict[str, Any]:
    sentences = [sentence for section in sections for sentence in section.sentences][:_OPENING_SENTENCES]
    return {
        "model": model_name(run["settings"]),
        "corpus": corpus_name(run["settings"]),
        "example": next((_moved(html, section) for section in sections for html in section.examples), ""),
        "sentences": [prose.sentence(sentence) for sentence in sentences],
        "picture": next((picture for section in sections for picture in section.pictures), None),
        "lines": [
            {
                "section": section,
                "sentence": prose.sentence(section.answer[0]) if section.answer else "",
                "folded": [(summary, _moved(html, section)) for summary, html in section.front_details],
            }
            for section in sections
            if not section.aside
        ],
        "asides": [section for section in sections if section.aside],
    }


def _moved(html: str, section: Section) -> str:
    """On the front page, a link within a section's page must name that page."""
    return html.replace('<a href="#', f'<a href="{escape(quote(section.name))}.html#')


def _prepared(parts: Iterable[Part], prose: Prose) -> list[Part]:
    prepared = []
    for kind, content in parts:
        if kind in ("markdown", "markdown output"):
            prepared.append(Part("html", prose.markdown(content, link_terms=kind == "markdown")))
        else:
            prepared.append(Part(kind, prose.block(content) if kind == "html" else content))
    return prepared


def _with_fits(figure: dict[str, Any]) -> dict[str, Any]:
    """Lay a figure out for each width. Its data, and what no width changes, are sent once."""
    common = {key: value for key, value in figure["layout"].items() if key != "width"}
    fits = []
    for width in _PLOT_WIDTHS:
        fit = fitted(figure, width)
        layout = {key: value for key, value in fit["layout"].items() if key == "height" or value != common.get(key)}
        names = [trace.get("name") for trace in fit["data"]]
        fits.append({"width": width, "phone": width < NOTEBOOK_WIDTH, "layout": layout, "names": names})
    return {"data": figure["data"], "layout": common, "fits": fits}


def _templates() -> Environment:
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    templates.globals.update(plot_config=PLOT_CONFIG, sections=[], warnings=[], current=None)
    templates.filters.update(anchor=anchor, zip=zip, with_fits=_with_fits)
    return templates
