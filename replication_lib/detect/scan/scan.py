"""Stream the responses in some logs past the detector."""

import json
import sys
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import PurePath
from typing import Any

from tqdm import tqdm

from ...errors import InputError, printable
from ...text.columns import some_names
from ...text.records import Record, well_formed
from ..detection import find_loops
from ..exact import LEAST_BYTES
from .conversations import Conversations, Response
from .entries import entries
from .sources import Source
from .tally import SHOWN_CHARACTERS, Origin, Tally
from .verdicts import Verdict, judge

LONGEST_TEXT = 10_000_000  # characters
_ROW = ("record", "text_number", "characters", "loops", "looping_at_end", "lost_characters")
_LONGEST_LOOP = ("onset", "period", "copies", "end", "unit")
_WHERE = ("file", "line", "id", "turn")
_RESPONSES_HELD = 200  # while the first of them waits for the results of its calls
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
        groups = [f"by_{well_formed(name)}" for name in self.by]
        return [*_ROW, *_LONGEST_LOOP, *groups, "kind", "part", *_WHERE, "finish_reason"]

    def tally(self, sources: Sequence[Source], keep_row: Callable[[list[Any]], Any]) -> Tally:
        """Count the loops, and hand each text's row to `keep_row`."""
        tally, conversations = Tally(), Conversations(self.min_copies, self.min_bytes)
        find = partial(find_loops, exact_only=self.exact_only, min_copies=self.min_copies, min_bytes=self.min_bytes)
        for origin, response in _settled(self._responses(sources, tally, conversations), conversations):
            if verdict := judge(response, find, exact_only=self.exact_only):
                tally.add(verdict, response, origin)
                keep_row(_row(verdict, response, origin))
            tally.blank += not verdict
        if not tally.groups:
            names = sources[0].name + (" and the rest hold" if sources[1:] else " holds")
            listed = f" It has: {tally.last_fields}. Choose one with --column." if tally.records else ""
            raise InputError(f"{names} no text that a model wrote: no assistant turn, and no other text.{listed}")
        tally.resent = conversations.resent
        return tally

    def _responses(
        self, sources: Sequence[Source], tally: Tally, conversations: Conversations
    ) -> Iterator[tuple[Origin, Response]]:
        unseen, last, numbers = set(self.by) - {"file", "folder"}, None, count(1)
        read = _progress(entries(sources, self.column, tally.note_source))
        for done, (source, (number, record, reading)) in enumerate(read, start=1):
            unseen = {name for name in unseen if not record.has(name)}
            numbers, last = numbers if record is last else count(1), record
            if unseen and done >= _RECORDS_TO_FIND_A_COLUMN:
                break
            tally.note_reading(reading)
            file = printable(record.text("file") if source.is_documents else source.name)
            labels = {well_formed(name): _label(record, name, file) for name in self.by}
            place = "" if source.by_line or source.is_documents else reading.place
            model = str(record.value("model")) if record.names.count("model") == 1 else ""
            for response in conversations.responses(reading, source.name, model):
                turn = response.turn
                if len(turn.answer) + len(turn.reasoning) + sum(len(c.arguments) for c in turn.calls) > LONGEST_TEXT:
                    raise InputError(f"{record.where} has over {LONGEST_TEXT:,} characters, the limit. Split it.")
                own_id = well_formed(reading.id[:SHOWN_CHARACTERS])
                yield Origin(file, number, next(numbers), record.line, own_id, place, labels), response
        tally.last_fields = some_names(last.dotted_names()) if last else ""
        if last and unseen:
            raise InputError(f'{source.name} has no column "{min(unseen)}" for --by. It has: {tally.last_fields}.')


def _settled(
    responses: Iterable[tuple[Origin, Response]], conversations: Conversations
) -> Iterator[tuple[Origin, Response]]:
    """Yield the responses in their order, each when it is known whether its calls brought anything new."""
    held: deque[tuple[Origin, Response]] = deque()
    for pair in responses:
        held.append(pair)
        if len(held) > _RESPONSES_HELD:
            conversations.give_up_on(held[0][1])
        while held and held[0][1].awaits is None:
            yield held.popleft()
    yield from held


def _progress(records: Iterable[Any]) -> Any:
    return tqdm(records, desc="  Scanning", unit=" records", delay=2, mininterval=2, file=sys.stderr)


def _row(verdict: Verdict, response: Response, origin: Origin) -> list[Any]:
    row: list[Any] = [
        origin.record,
        origin.text_number,
        verdict.characters,
        verdict.loops,
        verdict.at_end,
        verdict.lost,
    ]
    where = [origin.file, origin.line, origin.id or None, response.number, response.turn.finish_reason]
    if not verdict.longest:
        return [*row, *[None] * len(_LONGEST_LOOP), *origin.labels.values(), None, None, *where]
    loop, part, _, copies = verdict.longest
    row += [loop.onset, len(loop.unit), copies, loop.end, loop.unit[:SHOWN_CHARACTERS]]
    return [*row, *origin.labels.values(), loop.kind, part, *where]


def _label(record: Record, column: str, file: str) -> str:
    if record.has(column):
        value = record.value(column)
    else:
        value = {"file": file, "folder": PurePath(file).parent.as_posix()}.get(column)
    text = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, bool | list | dict) else str(value)
    return _MISSING if value is None else unicodedata.normalize("NFC", well_formed(text)).strip() or _MISSING
