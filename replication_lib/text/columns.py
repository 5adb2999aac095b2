"""Find the text column by a name as people type it."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError


def matching_columns(names: Sequence[str], column: str) -> list[int]:
    """Return the places of the exact name or, failing that, of the name in any case and spacing."""
    exact = [place for place, name in enumerate(names) if name == column]
    wanted = column.strip().casefold()
    return exact or [place for place, name in enumerate(names) if name.strip().casefold() == wanted]


def find_column(names: Sequence[str], column: str, where: str | Path) -> int:
    places = matching_columns(names, column)
    if not places:
        listed = ", ".join(name.strip()[:40] for name in names[:20])
        raise InputError(f'{where} has no column "{column}". It has: {listed}. Choose one with --column.')
    if len(places) > 1:
        raise InputError(f'{where} has {len(places)} columns named "{column}". Rename all but one.')
    return places[0]
