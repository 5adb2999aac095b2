"""Pin a model's name to exact weights, without loading them."""

import hashlib
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from ..errors import InputError, first_line

TOY = "repetition_lab_toy"  # the model type of the data study's toys
_MODEL_FILE_SUFFIXES = {".safetensors", ".bin", ".json", ".model", ".txt"}


@dataclass(frozen=True)
class ModelSource:
    name: str
    revision: str  # a hub commit, or a digest of a folder's files
    folder: Path | None  # None while files may still have to be downloaded
    trust_remote_code: bool = False

    @property
    def location(self) -> str:
        return str(self.folder or self.name)

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that every loader needs. Left unsaid, transformers would ask about remote code."""
        return {"revision": None if self.folder else self.revision, "trust_remote_code": self.trust_remote_code}


def find_model(name: str | Path, revision: str | None = None, trust_remote_code: bool = False) -> ModelSource:
    if not isinstance(name, str | PathLike):
        raise InputError(
            f"A model is loaded by its hub name or its folder, not from {type(name).__name__}. "
            "If it is a transformers model, write it and its tokenizer to a folder with save_pretrained."
        )
    folder = Path(name).expanduser()
    if not (str(name) and folder.is_dir()):
        return replace(_find_on_hub(str(name), revision), trust_remote_code=trust_remote_code)
    if revision is not None:
        raise InputError(f"{name} is a folder, which has no revisions. Leave out the revision.")
    if (folder / "adapter_config.json").is_file() and not (folder / "config.json").is_file():
        raise InputError(f"{name} holds only an adapter. Merge it into its model with merge_and_unload, and save that.")
    if not (folder / "config.json").is_file():
        raise InputError(f"{name} holds no config.json. Give a folder written by save_pretrained.")
    suffixes = _MODEL_FILE_SUFFIXES | ({".py"} if trust_remote_code else set())
    return ModelSource(str(name), _digest(folder, suffixes), folder.resolve(), trust_remote_code)


def _digest(folder: Path, suffixes: set[str]) -> str:
    """Hash contents, so that a fine-tune saved over its predecessor counts as another model."""
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.is_file() and path.suffix in suffixes:
            with path.open("rb") as file:
                digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]


def _find_on_hub(name: str, revision: str | None) -> ModelSource:
    try:
        # One request with no retries: a download would spend half a minute finding the network down.
        hub.get_hf_file_metadata(hub.hf_hub_url(name, "config.json", revision=revision), timeout=10)
        config = hub.hf_hub_download(name, "config.json", revision=revision)
    except HFValidationError as error:
        raise InputError(
            f'The model "{name}" is neither a folder nor a hub name such as EleutherAI/pythia-70m. Check its spelling.'
        ) from error
    except Exception as error:  # the hub's HTTP client, and so its errors, change between releases
        cached = hub.try_to_load_from_cache(name, "config.json", revision=revision)
        if not isinstance(cached, str):
            raise _unavailable(name, revision, error) from error
        return ModelSource(name, Path(cached).parent.name, Path(cached).parent)
    return ModelSource(name, Path(config).parent.name, None)


def _unavailable(name: str, revision: str | None, error: Exception) -> InputError:
    model = f'"{name}"' + (f' at revision "{revision}"' if revision else "")
    if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return InputError(
            f"The model {model} was not found, as a folder or on the Hugging Face hub. "
            "Check its spelling; for a private or gated model, run `hf auth login`."
        )
    return InputError(
        f"The model {model} is not cached, and the Hugging Face hub cannot be reached ({first_line(error)}). "
        "Connect to the network, or give a folder that holds the model."
    )
