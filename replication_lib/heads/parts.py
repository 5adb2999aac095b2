"""The parts that can be ablated: heads such as L3H1, MLP layers such as L1MLP, and neurons such as L4N217."""

import random
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from ..errors import InputError, require_count, unknown_name
from ..models.inputs import listed
from ..models.model import Model, require_model, uses_model
from ..models.residual import NEURONS
from .writes import head_layout

_LETTERS = {"head": "H", "mlp": "MLP", "neuron": "N"}
KINDS = tuple(_LETTERS)


class Part(NamedTuple):
    layer: int
    kind: str
    number: int = 0

    def __str__(self) -> str:
        return f"L{self.layer}{_LETTERS[self.kind]}{'' if self.kind == 'mlp' else self.number}"


@uses_model
def list_parts(model: Model, kind: str) -> pd.DataFrame:
    """Return each head, mlp or neuron that the model has: its `part` (the name), its `layer` and its `hook` point."""
    if kind not in KINDS:
        raise unknown_name("kind of part", kind, KINDS)
    rows = [
        (str(Part(layer, kind, number)), layer, hook)
        for layer in range(model.bridge.cfg.n_layers)
        if (hook := hook_point(model, layer, kind))
        for number in range(part_count(model, layer, kind))
    ]
    return pd.DataFrame(rows, columns=["part", "layer", "hook"])


def hook_point(model: Model, layer: int, kind: str) -> str | None:
    """An MLP's output is linear in its neurons, so it is ablated through them, unless it is a mixture of experts."""
    names = {"head": ["attn.hook_z"] * (not model.ablation_problem), "neuron": [NEURONS]}
    wanted = (f"blocks.{layer}.{name}" for name in names.get(kind, [NEURONS, "mlp.hook_out"]))
    points = model.bridge.hook_dict
    return next((name for name in wanted if name in points), None)


def part_count(model: Model, layer: int, kind: str) -> int:
    if kind == "neuron":
        return neuron_weight(model.bridge.blocks[layer].mlp.out.original_component).shape[1]
    return model.bridge.cfg.n_heads if kind == "head" else 1


def neuron_weight(linear: torch.nn.Module) -> Tensor:
    """View an MLP's last weight as [d_model, neuron]. GPT-2 stores it the other way round."""
    return linear.get_parameter("weight") if isinstance(linear, torch.nn.Linear) else linear.get_parameter("weight").T


def find_parts(model: Model, names: Iterable[str]) -> list[Part]:
    """Read names in any letter case, and refuse those that the model lacks."""
    require_model(model)
    parts = [_parsed(name) for name in ([names] if isinstance(names, str) else listed(names, "heads"))]
    for part in {part[:2]: part for part in sorted(parts)}.values():  # the highest of each layer and kind
        if part.kind == "head":
            head_layout(model).checked(str(part))
        elif part.layer >= (layers := model.bridge.cfg.n_layers):
            raise InputError(f"There is no {part}. This model's layers run from 0 to {layers - 1}.")
        elif not hook_point(model, part.layer, "mlp"):
            raise InputError(f"There is no {part}: layer {part.layer} has no MLP.")
        elif not hook_point(model, part.layer, part.kind):
            raise InputError(f"There is no {part}: that MLP is not one row of neurons. L{part.layer}MLP is all of it.")
        elif part.number >= (count := part_count(model, part.layer, part.kind)):
            raise InputError(f"There is no {part}. That layer's neurons run from 0 to {count - 1}.")
    return parts


@uses_model
def random_parts(model: Model, names: Iterable[str], seed: int | str = 0, draw: int = 1) -> list[str]:
    """Draw as many others of the same kinds and layers. Where there are too few, the given ones make up the number.

    Each `draw` of a seed is another sample.
    """
    require_count("draw", draw)
    given = dict.fromkeys(find_parts(model, names))
    rng = random.Random(f"{seed} {sorted(map(str, given))}")
    for _ in range(draw):
        drawn = []
        for (layer, kind), count in Counter(part[:2] for part in given).items():
            others = [Part(layer, kind, number) for number in range(part_count(model, layer, kind))]
            drawn += sorted(rng.sample(others, len(others)), key=given.__contains__)[:count]
    return [str(part) for part in sorted(drawn)]


def _parsed(name: str) -> Part:
    """Read one name.

    >>> str(_parsed(" l04n217")), _parsed("L1mlp")
    ('L4N217', Part(layer=1, kind='mlp', number=0))
    """
    if not (match := re.fullmatch(r"L([0-9]{1,9})(?:MLP|([HN])([0-9]{1,9}))", str(name).strip().upper())):
        raise InputError(
            f"\"{name}\" is not a head's name, an MLP's or a neuron's. Write layer 3, head 1 as L3H1, counting from 0; "
            "its MLP as L3MLP; and its neuron 217 as L3N217."
        )
    return Part(int(match[1]), {"H": "head", "N": "neuron"}.get(match[2], "mlp"), int(match[3] or 0))
