"""What counts as a loop when there are no tokens."""

import re
from collections.abc import Iterator
from functools import lru_cache
from numbers import Integral

from ..errors import InputError
from .counting import counting_loops
from .exact import LAYOUT_FACTOR, LEAST_BYTES, exact_loops, loop_cut_short
from .few_words import few_word_loops
from .recycled import recycled_loops
from .request import Request
from .text_loop import TextLoop
from .wanted import Form

_CUT_OFF = re.compile(
    r"(?:model_)?length|max_?(?:\w+_)?tokens|(?:token_)?limit|model_context_window_exceeded", re.IGNORECASE
)
_BY_THE_SERVER = "repetition"  # vLLM's reason, when its own detector has stopped the text
_SURROGATE = re.compile("[\ud800-\udfff]")
_COUNTING_ANYWHERE = 1500  # characters: a shorter count is a loop only if less than itself follows


def find_loops(
    text: str,
    prompt: str | None = None,
    *,
    finish_reason: str | None = None,
    is_data: bool = False,
    exact_only: bool = False,
    min_copies: int = 3,
    min_bytes: int = LEAST_BYTES,
) -> list[TextLoop]:
    """Return the loops in order of onset, without those inside another.

    With `is_data`, the whole text is code or data, as a tool's arguments are, and may repeat as fenced code may.
    With `exact_only`, return every run of identical copies, whatever the prompt and the finish reason.

    >>> (loop,) = find_loops("Fruit:\\n" + "".join(f"{number}. Apple\\n" for number in range(1, 31)))
    >>> loop.kind, loop.onset, loop.unit
    ('counting', 7, '1. Apple\\n')
    """
    text = checked_text("text", text)
    request = request_of(prompt)
    if not (isinstance(min_copies, Integral) and isinstance(min_bytes, Integral)) or min_copies < 3 or min_bytes < 12:
        raise InputError("A loop takes at least 3 copies and 12 bytes. Give whole numbers that are no smaller.")
    if exact_only:
        return exact_loops(text, min_copies, min_bytes)
    if finish_reason == _BY_THE_SERVER:
        return unwanted_loops(text, request, cut_off=True, is_data=is_data, min_bytes=12)
    sizes = {"min_copies": min_copies, "min_bytes": min_bytes}
    return unwanted_loops(text, request, cut_off=is_cut_off(finish_reason), is_data=is_data, **sizes)


def request_of(prompt: str | None) -> Request:
    return _request(prompt if isinstance(prompt, str) else checked_text("prompt", "" if prompt is None else prompt))


@lru_cache(maxsize=4)  # a long prompt can stand before thousands of turns
def _request(prompt: str) -> Request:
    return Request(checked_text("prompt", prompt))


def unwanted_loops(
    text: str,
    request: Request,
    *,
    cut_off: bool = False,
    still_going: bool = False,
    is_data: bool = False,
    min_copies: int = 3,
    min_bytes: int = LEAST_BYTES,
) -> list[TextLoop]:
    """Try the strictest signal first. Each reads what the ones before it left."""
    found = exact_loops(text, min_copies, min_bytes)
    if cut_off and not any(loop.at_end for loop in found):
        found += loop_cut_short(text, min_copies - 1, 2 * min_bytes)
    found += _ragged_blanks(text, LAYOUT_FACTOR * min_bytes, found)
    found += _counts_that_take_over(text, _without(text, found), min_copies)
    found += recycled_loops(text, _without(text, found), min_copies, cut_off=cut_off, still_going=still_going)
    found += few_word_loops(text, _without(text, found), min_copies)
    if not found:
        return []
    form = Form(text, cut_off=cut_off, still_going=still_going, is_data=is_data, least_bytes=min_bytes)
    loops: list[TextLoop] = []
    for loop in sorted(found, key=lambda loop: (loop.onset, -loop.length)):
        if loops and loop.end <= loops[-1].end:
            if loops[-1].kind in ("template", "reworded"):  # its first copy ends where any repeating begins
                loops[-1] = loops[-1]._replace(unit=loops[-1].unit[: loop.first_copy_end - loops[-1].onset])
        elif len(text[loop.onset : loop.end].encode()) >= min_bytes and not (
            form.explains(loop) or request.explains(loop, text, still_going)
        ):
            loops.append(loop)
    return loops


def is_cut_off(finish_reason: str | None) -> bool:
    """Say whether this is some vendor's word for the length limit.

    >>> is_cut_off("MAX_TOKENS"), is_cut_off("stop")
    (True, False)
    """
    return finish_reason is not None and bool(_CUT_OFF.fullmatch(str(finish_reason).rpartition(".")[2]))


def checked_text(name: str, text: object) -> str:
    """Refuse what is not a string, and replace each half of a character, which could not be encoded."""
    if not isinstance(text, str):
        raise InputError(f"The {name} must be a string, not {type(text).__name__}. Give one text, decoded.")
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def lost_characters(loops: list[TextLoop]) -> int:
    """Count the characters that are in some loop's second or later copy."""
    return sum(end - start for start, end in _later_copies(loops))


def _later_copies(loops: list[TextLoop]) -> Iterator[tuple[int, int]]:
    """Yield where the second and later copies start and end, in order and with no overlap."""
    done = 0
    for start, end in sorted((loop.first_copy_end, loop.end) for loop in loops):
        if end > done:
            yield max(start, done), end
            done = end


def _ragged_blanks(text: str, least: int, exact: list[TextLoop]) -> list[TextLoop]:
    """Blanks all read alike, so a long run of any mixture counts as exact."""
    # Such a run fills a whole block, and few texts have one.
    half = least // 2
    if not any(text[start : start + half].isspace() for start in range(0, len(text), half)):
        return []
    known = {(loop.onset, loop.end) for loop in exact}
    runs = (run.span() for run in re.finditer(r"\s+", text) if len(run[0]) >= least and run.span() not in known)
    return [TextLoop(start, text[start], end - start, end == len(text)) for start, end in runs]


def _counts_that_take_over(text: str, rest: str, min_copies: int) -> Iterator[TextLoop]:
    last = len(text.rstrip().removesuffix("\ufffd"))
    for loop in counting_loops(rest, min_copies):
        if loop.length >= _COUNTING_ANYWHERE or len(rest) - loop.end < loop.length:
            yield loop._replace(unit=text[loop.onset : loop.first_copy_end], at_end=loop.end >= last)


def _without(text: str, loops: list[TextLoop]) -> str:
    """Blank out the later copies, and keep every other character in its place."""
    pieces, done = [], 0
    for start, end in _later_copies(loops):
        pieces += [text[done:start], " " * (end - start)]
        done = end
    return "".join([*pieces, text[done:]]).rstrip(" ")
