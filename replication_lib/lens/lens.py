"""A trained lens, and its file."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path

import pandas as pd
import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from ..errors import InputError, first_line
from ..heads.names import Layout
from ..models.model import Model, require_model
from ..store import write_result

FORMAT_VERSION = 1

_KEY = "repetition_lab_lens"
_TENSORS = ("weight", "bias", "bias_only", "held_out_kl", "held_out_bias_only_kl")
_FACTS = ("model", "revision", "layers", "positions", "training_rows", "prompt_digests")


@dataclass(frozen=True, eq=False)
class Lens:
    """Head i's lens maps its `z` to the final normalised state `z @ weight[i] + bias[i]`."""

    model: str
    revision: str
    layers: int
    positions: str
    training_rows: int
    prompt_digests: list[str] = field(repr=False)  # of every text that it saw
    weight: Tensor = field(repr=False)  # [head of any layer, d_head, d_model]
    bias: Tensor = field(repr=False)  # [head of any layer, d_model]
    bias_only: Tensor = field(repr=False)  # [d_model]: the best lens that sees no head
    held_out_kl: Tensor = field(repr=False)  # [head of any layer, held-out row]
    held_out_bias_only_kl: Tensor = field(repr=False)  # [held-out row]
    prompt_characters: int | None = None  # not every file has it
    headless: Sequence[int] = ()  # a hybrid model's layers without attention

    @property
    def layout(self) -> Layout:
        return Layout(self.layers, len(self.weight) // (self.layers - len(self.headless)), tuple(self.headless))

    @property
    def quality(self) -> pd.DataFrame:
        """Each head's mean KL in nats on the `n` held-out rows, beside the bias-only lens's."""
        return pd.DataFrame(
            {
                "head": self.layout.names,
                "kl": self.held_out_kl.mean(1).tolist(),
                "bias_only_kl": float(self.held_out_bias_only_kl.mean()),
                "n": len(self.held_out_bias_only_kl),
            }
        )

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name in _TENSORS:
            digest.update(getattr(self, name).contiguous().numpy())
        return digest.hexdigest()

    def require_model(self, model: Model) -> None:
        # A revision is a commit or a digest of the files, so it tells models apart where a name does not.
        if model.revision != self.revision:
            raise InputError(
                f'This lens was trained for "{self.model}" at revision {self.revision[:12]}, not for '
                f'"{model.name}" at {model.revision[:12]}. Load that model, or train a lens for this one.'
            )

    def count_seen(self, prompts: Iterable[str]) -> int:
        seen = set(self.prompt_digests)
        return sum(prompt_digest(prompt[: self.prompt_characters]) in seen for prompt in prompts)

    def to_bytes(self) -> bytes:
        facts = {name: getattr(self, name) for name in (*_FACTS, "prompt_characters")}
        facts |= {"headless": list(self.headless)} if self.headless else {}
        header = json.dumps({"format_version": FORMAT_VERSION, "fingerprint": self.fingerprint, **facts})
        return safetensors.torch.save({name: getattr(self, name).contiguous() for name in _TENSORS}, {_KEY: header})

    def save(self, path: str | Path) -> None:
        """Write a safetensors file, which `load_lens` reads."""
        write_result(Path(path).expanduser(), self.to_bytes())


def load_lens(path: str | Path, model: Model) -> Lens:
    """Read a saved lens, and check that it was trained for this model at this revision."""
    if not isinstance(path, str | PathLike):
        raise InputError(f"load_lens takes a lens file's path and then the model, not {type(path).__name__} first.")
    require_model(model)
    lens = read_lens(Path(path).expanduser())
    lens.require_model(model)
    return lens


def read_lens(path: Path) -> Lens:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            if header["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer repetition-lab. Upgrade to open it.")
            # Copied, so that the lens does not change or vanish with its file.
            tensors = {name: file.get_tensor(name).clone() for name in _TENSORS}
        facts = {name: header[name] for name in _FACTS} | {"prompt_characters": header.get("prompt_characters")}
        lens = Lens(**facts, **tensors, headless=tuple(header.get("headless", ())))
    except KeyError:
        raise InputError(f"{path} is not a lens. Give a file that a lens's save() wrote.") from None
    except (OSError, SafetensorError, json.JSONDecodeError) as error:
        raise InputError(f"The lens {path} cannot be read ({first_line(error)}). Check the path.") from error
    if lens.fingerprint != header["fingerprint"]:
        raise InputError(f"The lens {path} is damaged. Train it again.")
    return lens


def prompt_digest(prompt: str) -> str:
    return hashlib.sha256(prompt.encode()).hexdigest()[:16]
