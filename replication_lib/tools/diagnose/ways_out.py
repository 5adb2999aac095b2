"""Where two ways out of a loop lead: the guard, and the easiest exit."""

from ...decoding.decoder import Row, decode
from ...decoding.remedies import GUARD
from ...decoding.remedy_choosers import finish_under
from ...detect.detection import find_loops
from ...detect.stretches import sustained_loops
from ...models.model import Model
from .result import Diagnosis, WayOut
from .tokens import easiest_exit


def under_guard(model: Model, result: Diagnosis, prompt_ids: list[int], generated: list[int]) -> WayOut | None:
    """Return what the guard makes of this text within its length, or None if it raises no alarm."""
    row = Row(prompt_ids + generated, len(prompt_ids), 0, 0, ended=result.ended)
    (guard,) = finish_under(model, [row], GUARD, 0, limits=[len(generated)]) or []
    way = _way_out(model, result, row, since=0)
    return way._replace(loops=way.loops or guard.gave_up) if guard.alarms else None


def after_exit(model: Model, result: Diagnosis, prompt_ids: list[int], generated: list[int], tokens: int) -> WayOut:
    """Take the rival at the easiest exit, and decode on greedily."""
    exit_ = easiest_exit(result.tokens)
    before = prompt_ids + generated[: exit_.name]
    if exit_.rival_id in model.end_ids:
        return WayOut("", True, False)
    room = model.vocabulary.context_length - len(before) - 1
    (row,) = decode(model, [[*before, int(exit_.rival_id)]], min(tokens, room))
    return _way_out(model, result, row, since=len(before))


def _way_out(model: Model, result: Diagnosis, row: Row, since: int) -> WayOut:
    start = since or row.prompt_length
    text = "".join(model.vocabulary.pieces(row.tokens)[start:])
    found = find_loops(text, result.prompt, finish_reason="stop" if row.ended else "length")
    return WayOut(text, row.ended, bool(found or sustained_loops(row.tokens[start:])))
