"""The plain form of every log: conversations of turns."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

MODEL, USER, SYSTEM, TOOL = "model", "user", "system", "tool"


class Call(NamedTuple):
    name: str
    arguments: str  # as written, since a loop of blanks would not survive parsing
    id: str = ""


class Result(NamedTuple):
    text: str
    id: str = ""  # of its call


class Turn(NamedTuple):
    speaker: str = MODEL
    answer: str = ""  # or what anyone else said
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()
    finish_reason: str | None = None  # "length" if it was cut off, whatever the log calls that
    piece_of: str | None = None  # if it is only part of a turn: that turn's id, which may be empty
    unknown: str = ""  # the role or type of a text in it that could be anyone's
    has_media: bool = False  # an image, a file or the like

    def continues(self, last: "Turn") -> bool:
        ids = {self.piece_of, last.piece_of}
        return self.speaker == last.speaker == MODEL and (ids == {"", None} or (len(ids) == 1 and None not in ids))


class Form(Enum):
    REQUEST = auto()  # the turns only lead up to the responses
    WHOLE = auto()  # a conversation that is logged once
    HISTORY = auto()  # a conversation whose start an earlier record may have had
    EVENT = auto()  # one turn of a conversation that goes on in other records
    COPY = auto()  # another view of what an earlier record had


class Reading(NamedTuple):
    """What one record holds."""

    form: Form = Form.REQUEST
    place: str = ""  # where the model's text was found
    turns: Sequence[Turn] = ()
    responses: Sequence[Turn] = ()  # each follows the turns, in place of the others
    thread: str = ""  # which conversation it belongs to
    id: str = ""

    @property
    def texts(self) -> Sequence[Turn]:
        """All the turns that this record reports, whoever took them."""
        return self.responses if self.form is Form.REQUEST else [*self.turns, *self.responses]


def joined(pieces: Sequence[Turn]) -> Turn:
    return pieces[0]._replace(
        answer="\n".join(piece.answer for piece in pieces if piece.answer),
        reasoning="\n".join(dict.fromkeys(piece.reasoning for piece in pieces if piece.reasoning)),
        calls=tuple(call for piece in pieces for call in piece.calls),
        results=tuple(result for piece in pieces for result in piece.results),
        finish_reason=next((piece.finish_reason for piece in reversed(pieces) if piece.finish_reason), None),
        unknown=max(piece.unknown for piece in pieces),
    )
