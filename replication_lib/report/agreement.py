"""Check a number that a notebook worked out in plain steps against the fast path's."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..progress import in_jupyter, say
from .display import Block, findings, note


def agree(live: Any, stored: Any, within: float = 0) -> Block:
    """Say whether two numbers, or lists of them, differ by at most `within`. If not, the page and the terminal warn."""
    first, second = (np.array(v.tolist() if hasattr(v, "tolist") else v, float).ravel() for v in (live, stored))
    gap = np.abs(first - second).max() if first.shape == second.shape and first.size else np.nan
    if gap <= within:
        size = "exactly" if gap == 0 else f"to within {gap:.1g}"
        return replace(note(f"✓ The full run agrees with the code above, {size}."), roles={"agrees": True})
    size = "they do not give the same values" if np.isnan(gap) else f"they differ by {gap:.2g}, not at most {within:g}"
    warning = (
        f"✗ The full run does not agree with the code above: {size}. If you changed that code, the results below "
        "still use the old one. Otherwise suspect rounding, in half precision or where two tokens nearly tie."
    )
    if not in_jupyter():
        say(f"  {warning}")
    return replace(findings(warning), roles={"agrees": False})
