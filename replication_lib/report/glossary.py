"""The report's terms, and the links to them. The words are in glossary.toml."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from .theme import anchor

# Headings and code are no place for a link, and curly quotes hold a user's or a model's text.
_LEFT_ALONE = r"<(?P<tag>a|code|pre|h[1-6])\b.*?</(?P=tag)>|<[^>]*>|“[^”]*”|&quot;.*?&quot;"


class Term(NamedTuple):
    name: str
    meaning: str
    forms: list[str]

    @property
    def anchor(self) -> str:
        return f"term-{anchor(self.name)}"


@cache
def topics() -> dict[str, list[Term]]:
    stored = tomllib.loads(files(__package__).joinpath("glossary.toml").read_text(encoding="utf-8"))
    return {
        topic: [Term(name, entry["meaning"], entry.get("forms", [f"{name}s?"])) for name, entry in entries.items()]
        for topic, entries in stored.items()
    }


class TermLinks:
    """Links the first use of each term on one page. Give it the page's prose in reading order."""

    def __init__(self, glossary_page: str) -> None:
        self.page = glossary_page
        self.used: list[Term] = []
        forms = [(form, term) for terms in topics().values() for term in terms for form in term.forms]
        forms.sort(key=lambda entry: -len(entry[0]))  # "induction head" before "head"
        self._terms = {f"form{number}": term for number, (form, term) in enumerate(forms)}
        choices = "|".join(
            f"(?P<form{number}>[{form[0]}{form[0].upper()}]{form[1:]})" for number, (form, _) in enumerate(forms)
        )
        # A word inside a name, as in my-model/head.json, is no use of a term.
        self._pattern = re.compile(rf"{_LEFT_ALONE}|(?<![\w/.&-])(?:{choices})(?![\w/-]|\.\w)", re.DOTALL)

    def __call__(self, html: str) -> str:
        return self._pattern.sub(self._link, html)

    def _link(self, match: re.Match[str]) -> str:
        term = self._terms.get(match.lastgroup or "")
        if term is None or term in self.used:
            return match[0]
        self.used.append(term)
        return f'<a class="term" href="{self.page}#{term.anchor}">{match[0]}</a>'
