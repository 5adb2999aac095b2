"""Read several sources in turn, and leave out the files that are no logs."""

from collections.abc import Callable, Iterator, Sequence

from ...errors import InputError
from ...text.columns import NoColumnError
from ...text.records import Record
from ..logs.log import Entry, Log, OnlyScoresError
from ..logs.named_field import NamedField
from ..logs.turns import MODEL
from .sources import ANSWER_COLUMNS, Source


def entries(
    sources: Sequence[Source], column: str | None, note_source: Callable[[Source, int, bool], None]
) -> Iterator[tuple[Source, Entry]]:
    """At each source's end, `note_source` is told how many records it had, and whether any had an answer."""
    named = None if column is None else NamedField(column)
    beside_documents = any(source.is_documents for source in sources)
    refusals, any_answered = [], False
    for source in sources:
        log, answered = Log(named), False
        records = source.records(named.columns) if named else map(_checked, source.records(ANSWER_COLUMNS))
        try:
            for entry in log.entries(records):
                answered = answered or any(turn.speaker == MODEL for turn in entry.reading.texts)
                yield source, entry
        except RecursionError as error:
            raise InputError(f"Record {log.records + 1} of {source.name} is nested too deeply. Flatten it.") from error
        except InputError as error:
            is_no_log = isinstance(error, NoColumnError) or (beside_documents and not log.records)
            if answered or not (isinstance(error, OnlyScoresError) or (source.may_be_other and is_no_log)):
                raise
            refusals.append(error)
        any_answered |= answered
        note_source(source, log.records, answered)
    if refusals and not any_answered:
        raise refusals[0]


def _checked(record: Record) -> Record:
    names = set(record.names)
    if len(names) < len(record.names):
        for name in names:
            if record.names.count(name) > 1 and Record([name], [None], "").first_of(ANSWER_COLUMNS):
                record.value(name)  # which refuses a name that is used twice
    if {"generated_ids", "outcome"} <= names and "text" not in names:
        raise InputError(
            f"{record.where} has token ids and no text. In Python, load its model and call "
            "rl.scan(pd.read_parquet(path).generated_ids.map(model.vocabulary.decode))."
        )
    return record
