"""Requests in which repetition is wanted, and whose answers can be checked exactly."""

import json
import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

_PEOPLE = ("Anna", "Boris", "Carla", "David", "Elena", "Farid", "Grace", "Hugo", "Irene", "Jonas", "Kiran", "Laura")
_TEAMS = ("customer support", "field engineering", "quality control", "regional sales", "product design")
_CITIES = ("Lisbon", "Oslo", "Dublin", "Vienna", "Prague", "Madrid")
_GOODS = ("lamp", "desk", "chair", "shelf", "kettle", "mirror", "carpet", "clock", "basket", "pillow")
_STATES = ("waiting for payment", "ready for delivery", "sent back to the shop", "held at the depot")
_SIGHTS = (
    "The mill has shut its doors",
    "The geese have left the field",
    "The baker lights his oven",
    "The ferry leaves at noon",
    "The snow lies on the roofs",
    "The children have gone home",
    "The orchard drops its pears",
)
_REFRAINS = (
    "and still the river runs down to the sea",
    "and nobody has come to wind the clock",
    "but we will keep a candle in the window",
    "and all the bells are ringing in the valley",
)
_FIELDS = ("name", "email", "city", "phone", "title", "street", "country", "company")
_LINES = ("I will check my {} before I leave.", "Please do not move the {}.", "The {} is not for sale.")
MOST_TASKS = 6 * len(_LINES) * len(_GOODS)


class Task(NamedTuple):
    kind: str
    request: str
    opening: str  # the answer is begun for the model, so that its form is not in doubt
    solution: str  # a right answer, opening included
    read: Callable[[str], object]  # what of an answer must equal the solution's

    def passes(self, answer: str) -> bool:
        return self.read(answer) == self.read(self.solution)


def wanted_tasks(count: int, seed: int = 0) -> list[Task]:
    """Make up to `MOST_TASKS` different tasks, of six kinds in turn. A longer list begins with the shorter one."""
    rng, names = random.Random(seed), random.Random(f"names {seed}")
    makers = [
        *(partial(make, rng) for make in (_records, _table, _quotation, _code_edit, _ten_lines)),
        partial(_notices, names),
    ]
    tasks: dict[str, Task] = {}
    while len(tasks) < min(count, MOST_TASKS):
        task = makers[len(tasks) % len(makers)]()
        tasks[task.request] = task
    return list(tasks.values())


def _records(rng: random.Random) -> Task:
    team, names = rng.choice(_TEAMS), rng.sample(_PEOPLE, rng.randint(4, 9))
    records = [{"name": name, "team": team, "city": rng.choice(_CITIES)} for name in names]
    facts = "\n".join(", ".join(f"{key}: {value}" for key, value in record.items()) for record in records)
    lines = [f"  {json.dumps(record)}" for record in records]
    solution = "[\n" + ",\n".join(lines) + "\n]"
    request = f"Turn these {len(names)} people into a JSON list, in order.\n\n{facts}"
    return Task("JSON records", request, f"[\n{lines[0]},", solution, _first_json)


def _first_json(answer: str) -> object:
    try:
        return json.JSONDecoder().raw_decode(answer.lstrip())[0]
    except ValueError:
        return None


def _table(rng: random.Random) -> Task:
    state, city = rng.choice(_STATES), rng.choice(_CITIES)
    rows = [(good, city, state) for good in rng.sample(_GOODS, rng.randint(5, 10))]
    lines = ["| Item | City | Status |", "|---|---|---|", *(f"| {' | '.join(row)} |" for row in rows)]
    request = f"Put these {len(rows)} orders in a Markdown table.\n\n" + "\n".join(map(", ".join, rows))
    return Task("table", request, "\n".join(lines[:3]), "\n".join(lines), _cells)


def _cells(answer: str) -> object:
    return [[cell.strip() for cell in line.split("|")] for line in map(str.strip, answer.splitlines()) if "|" in line]


def _quotation(rng: random.Random) -> Task:
    refrain = rng.choice(_REFRAINS)
    passage = "\n".join(f"{sight}, {refrain}." for sight in rng.sample(_SIGHTS, rng.randint(4, 7)))
    request = f"Quote this song word for word.\n\n{passage}"

    def read(answer: str) -> object:
        return answer.split()[: len(passage.split())], answer.count(refrain)

    return Task("quoted passage", request, passage.partition(",")[0], passage, read)


def _code_edit(rng: random.Random) -> Task:
    old, new = rng.sample(("row", "user", "entry", "item", "record"), 2)
    fields = rng.sample(_FIELDS, rng.randint(4, 8))

    def code(name: str) -> str:
        body = "".join(f'    {name}["{field}"] = {name}["{field}"].strip()\n' for field in fields)
        return f"```python\ndef clean({name}):\n{body}    return {name}\n```"

    request = f"Rename the variable {old} to {new}. Change nothing else.\n\n{code(old)}"
    return Task("code edit", request, f"```python\ndef clean({new}):", code(new), _first_block)


def _first_block(answer: str) -> object:
    return [line.rstrip() for line in "".join(answer.split("```")[1:2]).splitlines() if line.strip()]


def _ten_lines(rng: random.Random) -> Task:
    line = rng.choice(_LINES).format(rng.choice(_GOODS))
    solution = "\n".join(f"{number}. {line}" for number in range(1, 11))
    request = f'Write the line "{line}" ten times, numbered from 1 to 10.'

    def read(answer: str) -> object:
        return [written.strip() for written in answer.splitlines() if line in written]

    return Task("line ten times", request, f"1. {line}\n2. {line}", solution, read)


def _notices(rng: random.Random) -> Task:
    """The request gives neither a count nor the copies, so this is the task that looks most like a loop."""
    names = rng.sample(_PEOPLE, rng.randint(8, 12))
    notice = f"your {rng.choice(_GOODS)} from {rng.choice(_CITIES)} is now {rng.choice(_STATES)}, so please call us."
    lines = [f"{name}, {notice}" for name in names]
    request = f'For each of these people, in order, write the line "NAME, {notice}"\n\n{", ".join(names)}'

    def read(answer: str) -> object:
        return [written.strip() for written in answer.splitlines() if notice in written]

    return Task("line for each name", request, "\n".join(lines[:2]), "\n".join(lines), read)
