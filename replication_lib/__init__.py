"""Find out why a language model gets stuck in a loop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import InputError
    from .loops.cycles import find_cycle
    from .loops.generation import generate
    from .loops.pairs import build_pairs
    from .measures.confidence import confidence
    from .models.loading import load_model
    from .runs.notebook import open_run
    from .text.corpus import load_corpus

__all__ = [
    "InputError",
    "build_pairs",
    "confidence",
    "find_cycle",
    "generate",
    "load_corpus",
    "load_model",
    "open_run",
]

# Names load on first use: importing TransformerLens takes seconds, and `--help` needs none of it.
_HOMES = {
    "InputError": ".errors",
    "build_pairs": ".loops.pairs",
    "confidence": ".measures.confidence",
    "find_cycle": ".loops.cycles",
    "generate": ".loops.generation",
    "load_corpus": ".text.corpus",
    "load_model": ".models.loading",
    "open_run": ".runs.notebook",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
