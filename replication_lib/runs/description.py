"""All that determines a run's results, as its manifest records it."""

import hashlib
from importlib.metadata import version
from typing import Any

import pandas as pd
import torch

from ..models.architecture import read_config
from ..models.precision import rounds_on_cpu, uses_tf32
from ..models.source import ModelSource
from ..models.vocabulary import Vocabulary
from ..text.prompts import Draw
from .settings import Settings

# Raise it when a fix changes what the library computes, and no earlier shard is served.
RESULTS_VERSION = 1
_MODEL_LIBRARIES = ("torch", "transformers", "transformer-lens")
_OTHER_LIBRARIES = ("repetition-lab", "numpy", "pandas")


def describe(
    settings: Settings,
    source: ModelSource,
    vocabulary: Vocabulary,
    device: torch.device,
    draw: Draw,
    other_columns: pd.DataFrame,
) -> dict[str, Any]:
    model = {
        "revision": source.revision,
        "dtype": settings.dtype,
        "device": device.type,
        "bos_id": vocabulary.bos_id,
        "libraries": {name: version(name) for name in _MODEL_LIBRARIES},
    }
    # Entered only where they apply, so that other models' stored shards keep their names.
    unusual = {
        "chat_prompt": settings.chat and vocabulary.rendered("…"),
        "remote_code": settings.trust_remote_code,
        "window": vocabulary.window,
        "tf32": uses_tf32(device),
        "rounded_products": rounds_on_cpu(device),
        # Stored shards of this family that lack this mark can end in wrong tokens.
        "decoder": 2 * (read_config(source).model_type == "gpt_neo"),
    }
    return {
        "settings": settings.model_dump(),
        "model": model | {name: value for name, value in unusual.items() if value},
        "corpus": {
            "fingerprint": draw.fingerprint,
            "documents": draw.total,
            "blank_prompts": draw.blank,
            "duplicate_prompts": draw.duplicate,
            "prompts": len(other_columns),
            "other_columns": hashlib.sha256(other_columns.to_csv().encode()).hexdigest()[:12],
        },
        "libraries": {name: version(name) for name in _OTHER_LIBRARIES},
        "results": RESULTS_VERSION,
    }
