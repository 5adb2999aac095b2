"""All that determines a run's results, as its manifest records it."""

import hashlib
from importlib.metadata import version
from typing import Any

import pandas as pd
import torch

from ..models.architecture import read_config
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
        "bans": vocabulary.bans.arguments,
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


def with_builds_of(earlier: dict[str, Any], run: dict[str, Any]) -> dict[str, Any]:
    """Two builds of one release, such as 2.13.0 and 2.13.0+cpu, share their work, under the name that came first."""
    libraries, theirs = dict(run["model"]["libraries"]), earlier.get("model", {}).get("libraries", {})
    for name, release in theirs.items():
        if libraries.get(name, "").partition("+")[0] == release.partition("+")[0]:
            libraries[name] = release
    return run | {"model": run["model"] | {"libraries": libraries}}
