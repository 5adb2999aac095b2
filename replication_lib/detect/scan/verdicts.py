"""Whether one response loops, and in which part."""

from collections.abc import Callable
from typing import NamedTuple

from ...text.records import well_formed
from ..detection import lost_characters
from ..logs.turns import ANSWER, TOOL_ARGUMENTS
from ..text_loop import TextLoop
from .conversations import Response

ACROSS_TURNS = "across_turns"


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


def judge(response: Response, find_loops: Callable[..., list[TextLoop]], *, exact_only: bool) -> Verdict | None:
    """Return None for a blank response. One of nothing but line breaks can be a loop."""
    turn, prompt = response.turn, None if exact_only else response.prompt
    parts = list(turn.parts())
    characters = count = lost = 0
    at_end, longest = False, None
    for number, (part, text) in enumerate(parts, start=1):
        # Only the last part can have been cut off.
        finish_reason = turn.finish_reason if number == len(parts) else "stop"
        loops = find_loops(text, prompt, finish_reason=finish_reason)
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
        text = well_formed("\n".join(f"{call.name}({call.arguments})" for call in turn.calls)) or turn.answer
        shown = Shown(TextLoop(0, text, len(text), True, ACROSS_TURNS), part, text, response.times_taken)
        return Verdict(characters, 1, True, sum(len(text) for name, text in parts if name == part), shown)
    return Verdict(characters, 0, False, 0, None) if turn.calls or any(text.strip() for _, text in parts) else None
