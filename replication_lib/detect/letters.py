"""Texts as arrays, and what each character is worth in any script."""

import unicodedata
from functools import cache

import numpy as np

_TABLE = 0x20001  # later characters are nearly all Chinese, as this table's last one is


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def worth_in_letters(codes: np.ndarray) -> np.ndarray:
    """A letter is worth 1, and a wide character (Chinese, emoji) 3. Digits, blanks and punctuation are worth 0."""
    return _worths().take(codes, mode="clip")


def count_letters(text: str) -> int:
    """
    >>> count_letters("1. No, 不!")
    5
    """
    return int(worth_in_letters(code_points(text)).sum())


def letters_of(text: str) -> str:
    codes = code_points(text)
    return codes[worth_in_letters(codes) > 0].tobytes().decode("utf-32-le").casefold()


def masked(text: str) -> tuple[str, np.ndarray]:
    """Write each number as "0" and each run of blanks as " ". Also return where each character, and the end, was.

    >>> masked("12.  Go")
    ('0. Go', array([0, 2, 3, 5, 6, 7]))
    """
    codes = code_points(text)
    masks = _masks().take(codes, mode="clip")
    kept = np.ones(len(codes) + 1, bool)
    kept[1:-1] = (masks[1:] != masks[:-1]) | (masks[1:] == 0)
    return np.where(masks, masks, codes)[kept[:-1]].tobytes().decode("utf-32-le"), kept.nonzero()[0]


@cache
def _worths() -> np.ndarray:
    def worth(character: str) -> int:
        category, wide = unicodedata.category(character), unicodedata.east_asian_width(character) == "W"
        return (3 if wide else 1) * (category[0] in "LM" or (wide and category == "So"))

    return np.array([worth(chr(code)) for code in range(_TABLE)], np.uint8)


@cache
def _masks() -> np.ndarray:
    characters = map(chr, range(_TABLE))
    return np.array([ord("0") * each.isdecimal() + ord(" ") * each.isspace() for each in characters], np.uint8)
