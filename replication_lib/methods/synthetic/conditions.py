"""Conditions are written sequence/non-sequence, such as uniform/kept. Settings import this, so it needs no NumPy."""

from numbers import Real

from ...errors import InputError, unknown_name

ORIGINAL = "kept/kept"
NO_REPEATS = "no_repeats"
# A generator is the share of its draws that are uniform; the rest follow the population's own frequencies.
_GENERATORS = {"kept": None, "uniform": 1.0, "observed": 0.0}
NINE = [f"{sequence}/{other}" for sequence in _GENERATORS for other in _GENERATORS]


def uniform_share(generator: str | float) -> float | None:
    """Return how much of a generator is uniform, or None if it keeps the tokens."""
    if isinstance(generator, Real) and not isinstance(generator, bool):
        if not 0 <= float(generator) <= 1:
            raise InputError(f"A mixed generator runs from 0 (observed) to 1 (uniform), and cannot be {generator}.")
        return float(generator)
    if str(generator) not in _GENERATORS:
        raise unknown_name("generator", str(generator), _GENERATORS)
    return _GENERATORS[str(generator)]


def mixed_condition(sequence: float, non_sequence: float) -> str:
    """Name a mix, so that the grid's corners are the named conditions and need no training of their own.

    >>> mixed_condition(1, 0.25), generators("uniform/0.25")
    ('uniform/0.25', ['uniform', 0.25])
    """
    names = {share: name for name, share in _GENERATORS.items()}
    return "/".join(names.get(share, str(share)) for share in (sequence, non_sequence))


def generators(condition: str) -> list[str | float]:
    return [part if part in _GENERATORS else float(part) for part in condition.split("/")]


def named_conditions(entries: list[str]) -> list[str]:
    """Expand "all" and check the names. The original always comes first, as the others' reference."""
    known, names = [*NINE, NO_REPEATS], {entry.lower().replace("-", "_") for entry in entries}
    for name in sorted(names - {*known, "all"}):
        raise unknown_name("condition", name, [*known, "all"])
    return [name for name in known if name == ORIGINAL or {name, "all"} & names]
