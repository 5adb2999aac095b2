"""Where a stored output came from, and which changes to a run put it out of date."""

import tomllib
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from .settings import WITHOUT_EFFECT, Settings, SharedSettings

_EVERYTHING = "the software or the device"
_WITHOUT_MODEL = {"corpus", "corpus_config", "corpus_split", "column", "encoding", "seed", "device"}
_WITH_MODEL = {*SharedSettings.model_fields} - {"profile", "cycles"}


class Origin(NamedTuple):
    notebook: str | None = None
    shipped: bool = False  # our own code made it, unedited
    settings: list[str] | None = None  # those that shape it, or None if any may

    @property
    def maker(self) -> tuple[str | None, bool]:
        return self.notebook, self.shipped

    def is_outdated_by(self, changed: set[str]) -> bool:
        return bool(changed if self.settings is None else changed & {_EVERYTHING, *self.settings})


# For a page, and for whatever else a manifest records no origin of.
UNRECORDED = Origin(shipped=True)


def shipped_origin(notebook: str, listed: Collection[str]) -> Origin:
    """One of our notebooks depends on the settings that it lists, and on the model's only if it lists `model`."""
    shared = _WITH_MODEL if "model" in listed else _WITHOUT_MODEL
    own = {*listed} & {*Settings.model_fields} - {"profile"}
    return Origin(notebook, True, sorted((shared | own) - {*WITHOUT_EFFECT}))


def unrecorded_origin(output: str) -> Origin:
    """It names no notebook, so a table that replaces it counts as another's, and the old one is kept."""
    return _unrecorded().get(output.removeprefix("tables/").rpartition(".")[0], UNRECORDED)


@cache
def _unrecorded() -> dict[str, Origin]:
    sections = tomllib.loads(Path(__file__).with_name("unrecorded.toml").read_text(encoding="utf-8"))
    return {
        name: shipped_origin(notebook, section["settings"])._replace(notebook=None)
        for notebook, section in sections.items()
        for name in (f"notebooks/{notebook}", *section["outputs"])
    }


def changes(stored: Mapping[str, Any], current: Mapping[str, Any]) -> set[str]:
    """Name the settings that differ between two runs. Other weights count as `model`, and other text as `corpus`."""
    changed = _differing(stored["settings"], current["settings"]) - {*WITHOUT_EFFECT}
    if of_model := _differing(stored["model"], current["model"]) | _differing(current["model"], stored["model"]):
        changed.add(_EVERYTHING if of_model & {"libraries", "device"} else "model")
    if of_corpus := _differing(stored["corpus"], current["corpus"]):
        changed.add("corpus" if "fingerprint" in of_corpus else "prompts")
    if _differing(stored["libraries"], current["libraries"]) or stored.get("results", 1) != current.get("results", 1):
        changed.add(_EVERYTHING)
    return changed


def _differing(stored: Mapping[str, Any], current: Mapping[str, Any]) -> set[str]:
    """Ignore what only `current` has: a setting that did not exist cannot have shaped the stored outputs."""
    return {name for name in stored if name not in current or stored[name] != current[name]}
