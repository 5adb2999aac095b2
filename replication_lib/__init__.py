"""Find out why a language model gets stuck in a loop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .compat import install

if TYPE_CHECKING:
    from .decoding.generation import generate, sample
    from .decoding.plain_guard import GuardProcessor, guarded_generate
    from .errors import InputError
    from .heads.ablation import ablate
    from .heads.writes import head_writes
    from .lens.contrast import contrast
    from .lens.lens import load_lens
    from .lens.training import train_lens
    from .loops.confidence import confidence
    from .loops.contexts import contexts
    from .loops.cycles import find_cycle
    from .loops.detection import find_loops
    from .loops.pairs import build_pairs
    from .loops.rouge import rouge_l
    from .loops.tokens import read_activations, token_table
    from .loops.watcher import LoopWatcher
    from .models.loading import load_model
    from .report.agreement import agree
    from .report.display import answer
    from .report.marked_text import show_loops
    from .runs.notebook import open_run
    from .runs.stored import load_run
    from .stats import mean_by_unit
    from .studies.synthetic.replacement import replace_tokens
    from .studies.synthetic.structure import repetition_fraction, sequence_mask
    from .text.corpus import load_corpus
    from .tools.cure.cure import cure
    from .tools.diagnose.diagnose import diagnose
    from .tools.scan.api import scan

__all__ = [
    "GuardProcessor",
    "InputError",
    "LoopWatcher",
    "ablate",
    "agree",
    "answer",
    "build_pairs",
    "confidence",
    "contexts",
    "contrast",
    "cure",
    "diagnose",
    "find_cycle",
    "find_loops",
    "generate",
    "guarded_generate",
    "head_writes",
    "load_corpus",
    "load_lens",
    "load_model",
    "load_run",
    "mean_by_unit",
    "open_run",
    "read_activations",
    "repetition_fraction",
    "replace_tokens",
    "rouge_l",
    "sample",
    "scan",
    "sequence_mask",
    "show_loops",
    "token_table",
    "train_lens",
]

# Names load on first use: importing TransformerLens takes seconds, and `--help` needs none of it.
_HOMES = {
    "GuardProcessor": ".decoding.plain_guard",
    "InputError": ".errors",
    "LoopWatcher": ".loops.watcher",
    "ablate": ".heads.ablation",
    "agree": ".report.agreement",
    "answer": ".report.display",
    "build_pairs": ".loops.pairs",
    "confidence": ".loops.confidence",
    "contexts": ".loops.contexts",
    "contrast": ".lens.contrast",
    "cure": ".tools.cure.cure",
    "diagnose": ".tools.diagnose.diagnose",
    "find_cycle": ".loops.cycles",
    "find_loops": ".loops.detection",
    "generate": ".decoding.generation",
    "guarded_generate": ".decoding.plain_guard",
    "head_writes": ".heads.writes",
    "load_corpus": ".text.corpus",
    "load_lens": ".lens.lens",
    "load_model": ".models.loading",
    "load_run": ".runs.stored",
    "mean_by_unit": ".stats",
    "open_run": ".runs.notebook",
    "read_activations": ".loops.tokens",
    "repetition_fraction": ".studies.synthetic.structure",
    "replace_tokens": ".studies.synthetic.replacement",
    "rouge_l": ".loops.rouge",
    "sample": ".decoding.generation",
    "scan": ".tools.scan.api",
    "sequence_mask": ".studies.synthetic.structure",
    "show_loops": ".report.marked_text",
    "token_table": ".loops.tokens",
    "train_lens": ".lens.training",
}

install()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
