"""Read a file's records into the plain form."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...errors import InputError
from ...text.records import Record, nested_record
from ..reasoning import split_reasoning
from .columns import read_columns
from .layouts import NoTextError, look_up, read_layout, recognise
from .messages import ROLE_KEYS, unknown_text
from .named_field import NamedField
from .names import UnreadableError, first
from .streams import PieceWatch, refuse_piece
from .turns import MODEL, TOOL, Form, Reading, Turn, joined

_IDS = ("custom_id", "uuid", "id", "request_id", "doc_id", "question_id", "instance_id", "task_id", "ID", "Id")
_THREADS = ("conversation_id", "conversationId", "session_id", "sessionId", "thread_id", "chat_id")


class OnlyScoresError(InputError):
    """The file is a log, but of a task in which the model writes nothing."""


class Entry(NamedTuple):
    number: int  # of the record in its file, from 1
    record: Record
    reading: Reading


class Log:
    """One file."""

    def __init__(self, named: NamedField | None) -> None:
        self.records = 0
        self._named, self._pieces = named, PieceWatch()
        self._views: dict[int, Any] = {}
        self._has_speakers, self._labelled = False, ""

    def entries(self, records: Iterable[Record]) -> Iterator[Entry]:
        return _whole_turns(self._entries(records))

    def _entries(self, records: Iterable[Record]) -> Iterator[Entry]:
        for record in records:
            try:
                for reading in self._read(record):
                    yield Entry(self.records + 1, record, reading)
            except UnreadableError as error:
                kind = OnlyScoresError if isinstance(error, NoTextError) else InputError
                raise kind(f"{record.where} {error}") from error
            self.records += 1

    def _read(self, record: Record, outer_id: str = "", outer_thread: str = "") -> Iterator[Reading]:
        fields = dict(zip(record.names, record.values, strict=True))
        response = fields["response"] if isinstance(fields.get("response"), dict) else {}
        own_id = str(
            next((fields[key] for key in _IDS if fields.get(key) is not None), outer_id or first(response, "id"))
        )
        layout = None if self._named else recognise(fields)
        if layout and "records" in layout:
            for inner in filter(lambda inner: isinstance(inner, dict), look_up(layout, "records", fields) or ()):
                yield from self._read(nested_record(inner, record.where), own_id, str(self.records))
            return
        if not layout:
            refuse_piece(fields)
            reading = self._named.read(record, fields) if self._named else read_columns(record, fields)
            self._pieces.see(fields, reading.texts)
        elif (copy := look_up(layout, "copy", fields)) and self._views.setdefault(hash(str(copy[0])), copy[1]) != copy[
            1
        ]:
            reading = Reading(Form.COPY)
        else:
            reading = read_layout(layout, fields)
        self._refuse_unknown_text(reading, {} if layout or self._named else fields, record.where)
        thread = f"{outer_thread} {first(fields, *_THREADS)} {reading.thread}"
        turns, responses = (list(map(_reasoning_apart, some)) for some in (reading.turns, reading.responses))
        yield Reading(reading.form, reading.place, turns, responses, thread, reading.id or own_id)

    def _refuse_unknown_text(self, reading: Reading, fields: dict[str, Any], where: str) -> None:
        # A table of answers may have a column "type" or "speaker". Among turns, it says whose the text is.
        if reading.form is Form.EVENT:
            self._has_speakers |= reading.turns[0].speaker != MODEL
        elif reading.responses and not (reading.turns or self._labelled) and first(fields, "type", *ROLE_KEYS):
            self._labelled = unknown_text(fields) and f"{where} has text under {unknown_text(fields)}"
        unknown = next((f"{where} has text under {turn.unknown}" for turn in reading.texts if turn.unknown), "")
        if cause := unknown or (self._has_speakers and self._labelled):
            raise InputError(f"{cause}, so it may or may not be the model's. Name the text to scan with --column.")


def _reasoning_apart(turn: Turn) -> Turn:
    reasoning, answer = split_reasoning(turn.answer) if turn.speaker == MODEL else ("", turn.answer)
    if len(answer) == len(turn.answer):
        return turn
    return turn._replace(answer=answer, reasoning="\n".join(dict.fromkeys(filter(None, (turn.reasoning, reasoning)))))


def _whole_turns(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Join the records that make up one turn. Where they share an id, the first results may come between them."""
    held: list[Entry] = []  # the turn's first record, and those results
    pieces: list[Turn] = []

    def release() -> Iterator[Entry]:
        if pieces[1:]:
            held[0] = held[0]._replace(reading=held[0].reading._replace(turns=[joined(pieces)]))
        yield from held
        held.clear()
        pieces.clear()

    for entry in entries:
        turn = entry.reading.turns[0] if entry.reading.form is Form.EVENT else None
        if turn and held and entry.reading.thread == held[0].reading.thread and turn.continues(pieces[-1]):
            pieces.append(turn)
        elif turn and held and turn.speaker == TOOL and pieces[-1].piece_of:
            held.append(entry)
        else:
            if held and entry.reading.texts:
                yield from release()
            if turn and turn.speaker == MODEL:
                held.append(entry)
                pieces.append(turn)
            else:
                yield entry
    yield from release()
