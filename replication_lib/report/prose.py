"""The text of one page: its markdown, the anchors of its headings, and its links."""

import re
from collections.abc import Collection, Sequence
from html import escape, unescape
from typing import Any
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.token import Token

from .glossary import TermLinks
from .theme import anchor


class Prose:
    """Prepares a page's HTML, piece by piece in reading order, and collects its contents list on the way."""

    def __init__(self, pages: Collection[str], glossary_page: str) -> None:
        self.terms = TermLinks(glossary_page)
        self.contents: list[tuple[str, str]] = []  # each heading's anchor and its text, as HTML
        self._pages = pages
        self._anchors: set[str] = set()
        self._markdown = MarkdownIt(options_update={"html": False}).enable("table")
        self._markdown.add_render_rule("heading_open", _anchored_heading)

    def sentence(self, text: str) -> str:
        return self.terms(escape(text))

    def markdown(self, text: str, *, link_terms: bool = True) -> str:
        html = re.sub(r'<a href="([^"]*)"[^>]*>(.*?)</a>', self._page_link, self._markdown.render(text), flags=re.S)
        return self._headings(self.terms(html) if link_terms else html)

    def block(self, html: str) -> str:
        if "<details>" not in html:  # a first use that is folded away would leave the visible ones unlinked
            html = re.sub(r'<p class="finding".*?</p>', lambda found: self.terms(found[0]), html, flags=re.S)
        return self._headings(html)

    def _page_link(self, link: re.Match[str]) -> str:
        """A link to a notebook leads to its page. What the report does not hold is named, and not linked."""
        target = re.fullmatch(r"(?:([^/:#]+)\.(?:ipynb|html)|[^:#]+\.(?:ipynb|md|py))(#.*)?", link[1])
        if not target:
            return link[0]
        if unquote(target[1] or "") not in self._pages:
            return link[2]
        return f'<a href="{target[1]}.html{target[2] or ""}">{link[2]}</a>'

    def _headings(self, html: str) -> str:
        return re.sub(r'<h2(?: id="([^"]*)")?>(.*?)</h2>', self._heading, html, flags=re.S)

    def _heading(self, heading: re.Match[str]) -> str:
        text = re.sub(r"<[^>]*>", "", heading[2])
        name = heading[1] or anchor(unescape(text)) or "section"
        while name in self._anchors:
            name += "-"
        self._anchors.add(name)
        self.contents.append((name, text))
        return f'<h2 id="{name}">{heading[2]}</h2>'


def _anchored_heading(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    return f'<{tokens[index].tag} id="{anchor(tokens[index + 1].content)}">'
