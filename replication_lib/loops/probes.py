"""Contexts in which copying is right: a name, or a line of code, that has been given and is begun again."""

import random

import pandas as pd

from ..errors import require_count
from ..models.model import Model, require_model
from ..models.vocabulary import Vocabulary

_SYLLABLES = ("bar", "cor", "del", "fen", "gal", "kith", "lor", "mun", "nev", "pol", "quin", "ras", "tov", "vex", "zan")
_WORDS = ("batch", "cache", "count", "field", "index", "limit", "node", "offset", "queue", "row", "score", "width")
# What stands before the item, and between it and its second mention.
_NAME_FRAMES = (
    ("The ship was called the", ". It left the harbour at dawn, and by evening the crew of the"),
    ("They founded a company named", " in the spring. Ten years later, the directors of"),
    ("The road ends at the village of", ", high in the hills. Few visitors ever come to"),
)
_CODE_FRAMES = (
    ("def load(data):\n   ", "\n    return data\n\ndef reload(data):\n   "),
    ("if ready:\n   ", "\n    start()\nelse:\n   "),
    ("try:\n   ", "\nexcept TimeoutError:\n    # try again\n   "),
)
_CUE_TOKENS = 2


def copy_probes(vocabulary: Vocabulary, count: int, seed: int) -> pd.DataFrame:
    """Make probes whose `target_ids` finish the second mention. Every second one is `held_out`.

    Half stand in the prompt, and half count as the model's own text, since some penalties ignore the prompt.
    """
    rows = []
    for number in range(count):
        rng = random.Random(f"{seed} {number}")
        held_out, is_code, own_text = (bool(number >> bit & 1) for bit in range(3))
        before, between = rng.choice(_CODE_FRAMES if is_code else _NAME_FRAMES)
        item = vocabulary.encode(" " + (_code_line(rng) if is_code else _name(rng)))
        ids = vocabulary.start_ids + vocabulary.encode(before) + item + vocabulary.encode(between) + item[:_CUE_TOKENS]
        if item[_CUE_TOKENS:] and len(ids) + len(item) <= vocabulary.context_length:
            rows.append(
                (number, held_out, "code" if is_code else "name", 0 if own_text else len(ids), ids, item[_CUE_TOKENS:])
            )
    return pd.DataFrame(rows, columns=["case", "held_out", "start", "prompt_length", "context_ids", "target_ids"])


def wanted_copies(model: Model, count: int = 24, seed: int = 0) -> pd.DataFrame:
    """Return the contest's probes as texts, whose last copy is the rest of the name or of the line of code."""
    require_model(model)
    require_count("count", count)
    probes = copy_probes(model.vocabulary, count, seed)
    rows = [
        (case, f"probe {case}", "wanted", len(rest), given + rest, [len(given)], held_out)
        for case, held_out, given, rest in probes[["case", "held_out", "context_ids", "target_ids"]].to_numpy()
    ]
    return pd.DataFrame(rows, columns=["pair", "unit", "condition", "period", "context_ids", "copy_starts", "held_out"])


def _name(rng: random.Random) -> str:
    return " ".join("".join(rng.sample(_SYLLABLES, length)).capitalize() for length in (3, 2))


def _code_line(rng: random.Random) -> str:
    return "{}_{} = get_{}({}, {})".format(*rng.sample(_WORDS, 4), rng.randrange(10, 100))
