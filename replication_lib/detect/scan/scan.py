"""Stream the responses in some logs past the detector."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import Any

from tqdm import tqdm

from ...errors import InputError, printable
from ...text.columns import NoColumnError, some_names
from ...text.records import Record, well_formed
from ..detection import find_loops
from ..exact import LEAST_BYTES
from ..logs.chat_logs import read_log
from ..logs.log_fields import OUTPUT_COLUMNS
from ..logs.named_field import NamedField
from ..logs.streams import PieceWatch, refuse_piece
from ..logs.turns import MODEL, USER
from .conversations import Conversations, Response
from .sources import Source
from .tally import SHOWN_CHARACTERS, Tally
from .verdicts import Verdict, judge

LONGEST_TEXT = 10_000_000  # characters
_ROW = ("record", "text_number", "characters", "loops", "looping_at_end", "lost_characters")
_LONGEST_LOOP = ("onset", "period", "copies", "end", "unit")
_MISSING = "(missing)"
_RECORDS_TO_FIND_A_COLUMN = 10_000


@dataclass(frozen=True)
class Scan:
    column: str | None = None  # or else wherever the log keeps the model's text
    by: Sequence[str] = ()
    min_copies: int = 3
    min_bytes: int = LEAST_BYTES
    exact_only: bool = False

    def __post_init__(self) -> None:
        if self.min_copies < 3 or self.min_bytes < 12:
            raise InputError("A loop takes at least 3 copies and 12 bytes. Raise --min-copies or --min-bytes.")
        if not all(name.strip() for name in self.by):
            raise InputError("--by needs a column's name.")

    @property
    def header(self) -> list[str]:
        return [*_ROW, *_LONGEST_LOOP, *(f"by_{well_formed(name)}" for name in self.by), "kind", "part", "file"]

    def tally(self, sources: Sequence[Source], keep_row: Callable[[list[Any]], Any]) -> Tally:
        """Count the loops, and hand each text's row to `keep_row`."""
        tally, conversations = Tally(), Conversations(self.min_copies, self.min_bytes)
        find = partial(find_loops, exact_only=self.exact_only, min_copies=self.min_copies, min_bytes=self.min_bytes)
        unseen, record = set(self.by) - {"file", "folder"}, None
        for source, number, record, place, responses in _progress(self._logs(sources, tally, conversations)):
            unseen = {name for name in unseen if not record.has(name)}
            if unseen and tally.records >= _RECORDS_TO_FIND_A_COLUMN:
                break
            file = printable(record.text("file") if source.is_documents else source.name)
            labels = {well_formed(name): _label(record, name, file) for name in self.by}
            for text_number, response in enumerate(responses, start=1):
                if sum(len(text) for _, text in response.turn.parts()) > LONGEST_TEXT:
                    raise InputError(f"{record.where} has over {LONGEST_TEXT:,} characters, the limit. Split it.")
                verdict = judge(response, find, exact_only=self.exact_only)
                if verdict:
                    tally.add(verdict, labels, file, number)
                    tally.note_read(response, "" if source.by_line or source.is_documents else place)
                    keep_row(_row(number, text_number, verdict, labels.values(), file))
                tally.blank += not verdict
        if record and unseen:
            raise InputError(
                f'{source.name} has no column "{min(unseen)}" for --by. It has: {some_names(record.dotted_names())}.'
            )
        if not tally.groups:
            names = sources[0].name + (" and the rest hold" if sources[1:] else " holds")
            listed = f" It has: {some_names(record.dotted_names())}. Choose one with --column." if record else ""
            raise InputError(f"{names} no text that a model wrote: no assistant turn, and no other text.{listed}")
        tally.resent = conversations.resent
        return tally

    def _logs(
        self, sources: Sequence[Source], tally: Tally, conversations: Conversations
    ) -> Iterator[tuple[Source, int, Record, str, list[Response]]]:
        """Yield each record's source, its number there, the record, the field that was read, and the responses."""
        named = None if self.column is None else NamedField(self.column)
        beside_documents = any(source.is_documents for source in sources)
        refusals = []
        for source in sources:
            conversations.start_file()
            pieces, number, answered = PieceWatch(), 0, False
            try:
                for record in source.records(named.columns if named else OUTPUT_COLUMNS):
                    fields = _fields(record, named)
                    refuse_piece(fields, record.where)
                    reading = named.read(record, fields) if named else read_log(record, fields)
                    pieces.see(fields, reading.responses, record.where)
                    responses = [_as_it_ended(one, fields) for one in conversations.responses(reading, fields)]
                    number, answered = number + 1, answered or bool(responses)
                    tally.records += 1
                    has_turns = reading.is_transcript and any(turn.speaker == MODEL for turn in reading.history)
                    tally.without_answer += not (responses or has_turns)
                    tally.end_in_request += has_turns and reading.history[-1].speaker == USER
                    yield source, number, record, reading.place, responses
            except RecursionError as error:
                raise InputError(f"Record {number + 1} of {source.name} is nested too deeply. Flatten it.") from error
            except InputError as error:
                is_no_log = isinstance(error, NoColumnError) or (beside_documents and not number)
                if answered or not (source.may_be_other and is_no_log):
                    raise
                refusals.append(error)
            tally.note_source(source, answered=answered, records=number)
        if refusals and not tally.groups:
            raise refusals[0]


def _progress(records: Iterable[Any]) -> Any:
    return tqdm(records, desc="  Scanning", unit=" records", delay=2, mininterval=2, file=sys.stderr)


def _fields(record: Record, named: NamedField | None) -> dict[str, Any]:
    fields = dict(zip(record.names, record.values, strict=True))
    if len(fields) < len(record.names) and not named:
        for name in fields:
            if record.names.count(name) > 1 and Record([name], [None], "").first_of(OUTPUT_COLUMNS):
                record.value(name)  # which refuses a name that is used twice
    if "generated_ids" in fields and "text" not in fields and "outcome" in fields and not named:
        raise InputError(
            f"{record.where} has token ids and no text. In Python, load its model and call "
            "rl.scan(pd.read_parquet(path).generated_ids.map(model.vocabulary.decode))."
        )
    return fields


def _as_it_ended(response: Response, fields: dict[str, Any]) -> Response:
    """In a run's own table, every text that did not end by itself ran to the length limit."""
    if "generated_ids" not in fields or not fields.get("outcome"):
        return response
    finish_reason = "stop" if fields["outcome"] == "ended" else "length"
    return response._replace(turn=response.turn._replace(finish_reason=finish_reason))


def _row(record: int, text_number: int, verdict: Verdict, labels: Iterable[str], file: str) -> list[Any]:
    row: list[Any] = [record, text_number, verdict.characters, verdict.loops, verdict.at_end, verdict.lost]
    if not verdict.longest:
        return [*row, *[None] * len(_LONGEST_LOOP), *labels, None, None, file]
    loop, part, _, copies = verdict.longest
    row += [loop.onset, len(loop.unit), copies, loop.end, loop.unit[:SHOWN_CHARACTERS]]
    return [*row, *labels, loop.kind, part, file]


def _label(record: Record, column: str, file: str) -> str:
    if record.has(column):
        value = record.value(column)
    else:
        value = {"file": file, "folder": PurePath(file).parent.as_posix()}.get(column)
    text = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, bool | list | dict) else str(value)
    return _MISSING if value is None else well_formed(text).strip() or _MISSING
