"""Loops that are too short or too shuffled to share long phrases: many words in a row, drawn from a handful."""

import re
from collections.abc import Iterator

from .text_loop import TextLoop

_WORD = re.compile(r"\w+")
_WINDOWS = (32, 64)  # words
_MOST_NEW = 1  # in a window's second half. A list with a new item in each line has more
_SHARE, _LONG = 0.25, 1000  # what a stretch takes of a text that goes on after it: this share, or this many characters


def few_word_loops(text: str, rest: str, least_copies: int) -> Iterator[TextLoop]:
    """Yield each stretch of `rest` whose words come more than `least_copies` times each, on average."""
    words, step = [word.lower() for word in _WORD.findall(rest)], _WINDOWS[0] // 4
    spans: list[list[int]] = []
    for start in range(0, len(words) - _WINDOWS[0] + 1, step):
        for size in _WINDOWS:
            distinct = len(set(words[start : start + size]))
            if distinct * (least_copies + 1) > _WINDOWS[-1]:
                break
            new = distinct - len(set(words[start : start + size // 2]))
            if distinct * (least_copies + 1) <= size <= len(words) - start and new <= _MOST_NEW:
                if not spans or spans[-1][1] < start:
                    spans.append([start, start])
                spans[-1][1] = max(spans[-1][1], start + size)
    places = [found.span() for found in _WORD.finditer(rest)] if spans else []
    for start, stop in spans:
        handful = set(words[start:stop])
        if sum(map(str.isdigit, words[start:stop])) > (stop - start) / 2:
            continue  # a grid of digits
        while stop < len(words) and words[stop] in handful:
            stop += 1
        second = next(place for place in range(start, stop) if words[place] in words[start:place])
        onset, at_end = places[start][0], stop == len(words)
        end = len(text) if at_end else places[stop - 1][1]
        if at_end or end - onset >= min(_SHARE * len(text), _LONG):
            yield TextLoop(onset, text[onset : places[second][0]], end - onset, at_end, "template")
