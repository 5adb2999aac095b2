"""Files that are whole or absent: a saved lens, and the checkpoints of its training."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from .errors import InputError

Tensors = dict[str, Tensor]


class Checkpoints:
    """Pieces of work, named after all that determines them. With no folder, nothing is kept."""

    def __init__(self, folder: str | Path | None, determinants: Any) -> None:
        key = hashlib.sha256(json.dumps(determinants).encode()).hexdigest()[:32]
        self._folder = None if folder is None else Path(folder).expanduser() / key
        if self._folder:
            write_whole(self._folder / "started", b"")  # a bad folder fails before the work
            (self._folder / "started").unlink(missing_ok=True)

    def get(self, name: str, compute: Callable[[], Tensors]) -> Tensors:
        path = self._folder and self._folder / f"{name}.safetensors"
        if path:
            with suppress(FileNotFoundError, SafetensorError):
                return safetensors.torch.load(path.read_bytes())
        tensors = {key: tensor.cpu().contiguous() for key, tensor in compute().items()}
        if path:
            write_whole(path, safetensors.torch.save(tensors))
        return tensors


def write_whole(path: Path, content: bytes) -> None:
    scratch = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path} ({error.strerror}). Free some space, or choose another place."
        ) from error
    finally:
        with suppress(OSError):
            scratch.unlink()
