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
from .study import studies

# Raise a stage's number when a fix changes what it computes, and its old shards are no longer served.
STAGE_VERSIONS = {"generate": 1, "confidence": 1, "head_check": 1, "precision": 1} | {
    stage: version for study in studies().values() for stage, version in study.versions.items()
}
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
        # The first release's decoder could get this family's last tokens wrong.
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
        "stages": STAGE_VERSIONS,
    }
