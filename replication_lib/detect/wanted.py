"""Repetition that is no loop, whatever was asked: layout, code and data, a song, and steps that make progress."""

import re
from bisect import bisect
from functools import cached_property

from .exact import LAYOUT_FACTOR
from .text_loop import WORD, TextLoop

FENCE = "```"
_RULING = re.compile(r"[-=_*~#+.:|/ \u00b7\u2014\u2500-\u259f]+")
_CELL = re.compile(r" \||\| |</?t[dh]|t[dh]>")
_ENCODED = re.compile(r"[A-Za-z0-9+/]{16}")  # base64, hex or DNA
_SONG = re.compile(r"(?im)^\W*(?:chorus|refrain)\b")
_JSON_OPENING = re.compile(r'\{\s*"|\[\s*[-\d\[{"]')
_FIGURE = re.compile(r"\d+(?:[.,:]\d+)*")
# Code and data repeat by nature, so a block that was closed, or may yet be, can hold this many characters of copies.
_EXACT_IN_BLOCK = 600
_INEXACT_IN_BLOCK = 4000
# Characters for each new figure, and in a block for each new word, in a text that is getting somewhere.
_BETWEEN_FIGURES, _BETWEEN_WORDS = 100, 500


class Form:
    """What kind of text stands around a loop. With `is_data`, all of it is code or data."""

    def __init__(self, text: str, *, cut_off: bool, still_going: bool, is_data: bool, least_bytes: int) -> None:
        self._text, self._cut_off, self._still_going, self._least_bytes = text, cut_off, still_going, least_bytes
        self._fences = [found.start() for found in re.finditer(FENCE, text)]
        bare = text.strip()
        is_json = bare[:1] + bare[-1:] in ("[]", "{}") or (still_going and bool(_JSON_OPENING.match(bare)))
        self._is_known_data = is_data and not cut_off
        self._is_data = is_json or self._is_known_data

    def explains(self, loop: TextLoop) -> bool:
        stretch = self._text[loop.onset : loop.end]
        if self._is_encoded(loop, stretch):
            return loop.length < _INEXACT_IN_BLOCK
        if loop.kind == "exact":
            is_in_block = self._is_fenced(loop) or (self._is_known_data and '"' in loop.unit)  # not inside one string
            return self._is_layout(loop) or (is_in_block and loop.length < _EXACT_IN_BLOCK)
        if self._is_data or self._is_fenced(loop) or (_is_table(stretch) and not self._cut_off):
            later = {*WORD.findall(stretch)} - {*WORD.findall(loop.unit)}
            if loop.length < _INEXACT_IN_BLOCK or len(later) * _BETWEEN_WORDS > loop.length:
                return True
        return loop.kind != "counting" and (_brings_new_figures(loop, stretch) or self._is_song(loop))

    def _is_fenced(self, loop: TextLoop) -> bool:
        # Ask of the middle, since the last copy can run over the fence that closes its block.
        fences = bisect(self._fences, (loop.first_copy_end + loop.end) // 2)
        inside = fences % 2 == 1 and (loop.kind != "exact" or self._fences[fences - 1] < loop.first_copy_end)
        return inside and (fences < len(self._fences) or self._still_going)

    def _is_layout(self, loop: TextLoop) -> bool:
        """Say whether this is a short run of zeros, blanks or punctuation, or of a table's like cells."""
        has_letters, goes_on = any(map(str.isalpha, loop.unit)), self._still_going or not loop.at_end
        if goes_on and _CELL.search(loop.unit) and not (has_letters and "\n" in loop.unit):
            return loop.length < _EXACT_IN_BLOCK
        if has_letters or loop.length >= LAYOUT_FACTOR * self._least_bytes:
            return False
        is_ruled = bool(_RULING.fullmatch(loop.unit)) and not loop.unit.isspace()
        return goes_on or (is_ruled and not self._cut_off)

    def _is_encoded(self, loop: TextLoop, stretch: str) -> bool:
        """Say whether it lies inside a long string of other letters, which the text leaves."""
        sides = self._text[max(0, loop.onset - 16) : loop.onset], self._text[loop.end : loop.end + 16]
        inside = any(map(_ENCODED.fullmatch, sides)) and stretch.isascii() and " " not in stretch
        return inside and (self._still_going or not loop.at_end)

    def _is_song(self, loop: TextLoop) -> bool:
        return self._has_chorus and loop.length < _INEXACT_IN_BLOCK and loop.kind == "reworded"

    @cached_property
    def _has_chorus(self) -> bool:
        return bool(_SONG.search(self._text))


def _is_table(stretch: str) -> bool:
    lines = stretch.split("\n")
    return 2 * sum(line.lstrip().startswith("|") for line in lines) > len(lines) or stretch.count("<td") > 3


def _brings_new_figures(loop: TextLoop, stretch: str) -> bool:
    """A number that is one more than an earlier one only counts the copies."""
    figures = {*_FIGURE.findall(stretch)}
    counters = {str(int(figure) + 1) for figure in figures if figure.isdecimal() and len(figure) < 9}
    return len(figures - counters - {*_FIGURE.findall(loop.unit)}) * _BETWEEN_FIGURES > loop.length - len(loop.unit)
