"""Whether one response loops, and in which part."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

from ...text.records import well_formed
from ..detection import lost_characters
from ..logs.turns import Turn
from ..text_loop import TextLoop
from .conversations import Response

ACROSS_TURNS = "across_turns"
ANSWER, REASONING, TOOL_ARGUMENTS = "answer", "reasoning", "tool_arguments"
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


class Shown(NamedTuple):
    """A loop, and the text that its places count from."""

    loop: TextLoop
    part: str
    text: str
    copies: float


class Verdict(NamedTuple):
    characters: int
    loops: int
    at_end: bool
    lost: int
    longest: Shown | None


def parts_of(turn: Turn) -> Iterator[tuple[str, str]]:
    """Yield each text in which to look for a loop, in the order of writing, after the name of its part."""
    if turn.reasoning:
        yield REASONING, turn.reasoning
    if turn.answer:
        yield ANSWER, turn.answer
    # Calls that differ are rightly alike, so only identical ones are read together.
    for (_, arguments), copies in groupby(call[:2] for call in turn.calls):
        text = well_formed(_ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), arguments))
        yield TOOL_ARGUMENTS, "\n".join(text for _ in copies)


def judge(response: Response, find_loops: Callable[..., list[TextLoop]], *, exact_only: bool) -> Verdict | None:
    """Return None for a blank response. One of nothing but line breaks can be a loop."""
    turn, prompt = response.turn, None if exact_only else response.prompt
    parts = list(parts_of(turn))
    characters = count = lost = 0
    at_end, longest = False, None
    for number, (part, text) in enumerate(parts, start=1):
        # Only the last part can have been cut off.
        finish_reason = turn.finish_reason if number == len(parts) else "stop"
        loops = find_loops(text, prompt, finish_reason=finish_reason, is_data=part == TOOL_ARGUMENTS)
        if loops and prompt and len(text) > len(prompt) and text.startswith(prompt):
            loops = [loop for loop in loops if loop.end - len(loop.unit) >= len(prompt)]  # the rest are in its echo
        characters, count, lost = characters + len(text), count + len(loops), lost + lost_characters(loops)
        for loop in loops:
            at_end |= loop.at_end
            if not longest or loop.length > longest.loop.length:
                longest = Shown(loop, part, text, round(loop.length / len(loop.unit), 1))
    if longest:
        return Verdict(characters, count, at_end, lost, longest)
    if response.times_taken and not exact_only:
        part = TOOL_ARGUMENTS if turn.calls else ANSWER
        calls = dict.fromkeys(f"{call.name}({call.arguments})" for call in turn.calls)
        text = well_formed("\n".join(calls)) or turn.answer
        shown = Shown(TextLoop(0, text, len(text), True, ACROSS_TURNS), part, text, response.times_taken)
        return Verdict(characters, 1, True, sum(len(text) for name, text in parts if name == part), shown)
    return Verdict(characters, 0, False, 0, None) if turn.calls or any(text.strip() for _, text in parts) else None
