"""Running totals of a scan. They grow with the distinct units and groups, and keep only a few texts as examples."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd
from sympy.utilities.iterables import least_rotation

from ...stats import exact_share
from ..logs.turns import MODEL, USER, Form, Reading
from .conversations import Response
from .sources import Source
from .verdicts import ACROSS_TURNS, Shown, Verdict

SHOWN_CHARACTERS = 200
_EXAMPLES_OF_A_KIND = 3
_COUNTS = ["texts", "looping", "looping_at_end", "characters", "lost_characters"]


class Origin(NamedTuple):
    file: str
    record: int
    text_number: int
    line: int | None
    id: str
    place: str  # the field that was read
    labels: dict[str, str]  # its group in each column of --by


class Example(NamedTuple):
    origin: Origin
    turn: int
    request: str | None
    shown: Shown


@dataclass
class Tally:
    records: int = 0
    blank: int = 0
    without_answer: int = 0  # failed requests, and conversations in which the model has no turn
    resent: int = 0  # the model's turns that an earlier record had
    copies: int = 0  # records that give another view of an earlier one's answer
    reached_limit: int = 0  # texts that the token limit cut off
    end_in_request: int = 0  # conversations whose last turn is the user's
    files: int = 0
    files_left_out: list[str] = field(default_factory=list)
    by_line: bool = False
    last_fields: str = ""  # those of the last record, for an error
    places: Counter[str] = field(default_factory=Counter)  # texts, by the field that they were read from
    having: Counter[str] = field(default_factory=Counter)  # texts, by what else the log gave for them
    # (column, value) -> counts. The whole scan is ("", "").
    groups: dict[tuple[str, str], Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    # The rest describe each text's longest loop.
    kinds: Counter[str] = field(default_factory=Counter)
    parts: Counter[str] = field(default_factory=Counter)
    onsets: Counter[int] = field(default_factory=Counter)
    periods: Counter[int] = field(default_factory=Counter)
    examples: dict[str, list[Example]] = field(default_factory=lambda: defaultdict(list))  # by kind
    _unit_counts: Counter[bytes] = field(default_factory=Counter)
    _units: dict[bytes, tuple[str, int]] = field(default_factory=dict)

    def add(self, verdict: Verdict, response: Response, origin: Origin) -> None:
        self._note_read(response, origin.place)
        counts = (1, int(verdict.longest is not None), int(verdict.at_end), verdict.characters, verdict.lost)
        for group in [("", ""), *origin.labels.items()]:
            self.groups[group].update(dict(zip(_COUNTS, counts, strict=True)))
        if not verdict.longest:
            return
        loop = verdict.longest.loop
        self.kinds[loop.kind] += 1
        self.parts[verdict.longest.part] += 1
        examples = self.examples[loop.kind]
        if len(examples) < _EXAMPLES_OF_A_KIND and all(loop.unit != example.shown.loop.unit for example in examples):
            examples.append(Example(origin, response.number, response.prompt, verdict.longest))
        if loop.kind != ACROSS_TURNS:
            self.onsets[loop.onset] += 1
            self.periods[len(loop.unit)] += 1
        # Entered at another character, it is still the same loop.
        shift = least_rotation(loop.unit, key=str)  # its default key parses each as mathematics
        key = hashlib.sha256((loop.unit[shift:] + loop.unit[:shift]).encode()).digest()[:12]
        self._unit_counts[key] += 1
        self._units.setdefault(key, (loop.unit[:SHOWN_CHARACTERS], len(loop.unit)))

    def note_reading(self, reading: Reading) -> None:
        is_answered = any(turn.speaker == MODEL for turn in reading.texts)
        self.copies += reading.form is Form.COPY
        self.without_answer += not is_answered and reading.form is not Form.COPY
        self.end_in_request += is_answered and reading.form is Form.HISTORY and reading.turns[-1].speaker == USER

    def _note_read(self, response: Response, place: str) -> None:
        self.reached_limit += response.turn.finish_reason == "length"
        self.places[place] += 1
        self.having["reasoning"] += bool(response.turn.reasoning)
        self.having["tool calls"] += bool(response.turn.calls)
        self.having["a request"] += bool(response.prompt)
        self.having["a finish reason"] += bool(response.turn.finish_reason)

    def note_source(self, source: Source, records: int, answered: bool) -> None:
        self.records += records
        if answered:
            self.files += records if source.is_documents else 1
            self.by_line |= source.by_line
        else:
            self.files_left_out.append(source.name)

    def rates(self) -> pd.DataFrame:
        """Return the whole scan's row, and then each column's groups, the largest first."""
        rows = [(*group, *(counts[name] for name in _COUNTS)) for group, counts in self.groups.items()]
        table = pd.DataFrame(rows, columns=["column", "value", *_COUNTS])
        table[["rate", "low", "high"]] = [exact_share(row.looping, row.texts) for row in table.itertuples()]
        table["share_lost"] = table.lost_characters / table.characters
        return table.sort_values(["column", "texts"], ascending=[True, False], ignore_index=True)

    def commonest_units(self, count: int = 15) -> pd.DataFrame:
        rows = [(texts, *self._units[key]) for key, texts in self._unit_counts.most_common(count)]
        return pd.DataFrame(rows, columns=["texts", "unit", "period"])
