"""Turn a notebook's parameters into a run."""

import warnings
from collections.abc import Mapping, MutableMapping
from pathlib import Path, PurePath
from typing import Any

from ..errors import InputError
from ..progress import in_jupyter, say
from ..report.theme import configure_notebook_plots
from .checks import refuse_misfits
from .folder import RunFolder
from .freshness import watch
from .notebook_files import origin_of_cell
from .parameters import MARK, SESSION, notebook_parameters, own_parameters, parameter_cells
from .run import Run
from .settings import WITHOUT_EFFECT, Settings, SharedSettings, resolve_settings
from .stored import StoredRun, labelled_runs

DEFAULT_OUT = "runs/notebooks"
_FILLED, _FILLED_AFTER = "_repetition_lab_filled", "_repetition_lab_filled_after"


def open_run(namespace: Mapping[str, Any]) -> Run:
    """Check the parameters in a notebook's `globals()`, and return the run that they describe.

    Each setting that the notebook lists then holds its value: the profile's, where it was None.
    """
    known = [*Settings.model_fields, "out"]
    given, own = notebook_parameters(namespace, known), own_parameters(namespace, known)
    out = str(given.pop("out") or DEFAULT_OUT)
    stored = RunFolder(out).stored_settings()
    if "In" not in namespace or not isinstance(namespace, MutableMapping):
        run = Run(resolve_settings(given, stored), out)
        run.folder.announce(run.description)
        return run

    filled = namespace.get(_FILLED, {}) if namespace.get(_FILLED_AFTER) == _times_given(namespace) else {}
    # A value that an earlier call filled in was never the user's choice.
    listed = {name: None if filled.get(name) is value else value for name, value in given.items() if name in namespace}
    run = Run(resolve_settings(_inherited(listed, stored) | listed, stored), out)
    refuse_misfits(run, parameter_cells(namespace)[0])
    run.folder.announce(run.description)
    values = {name: getattr(run.settings, name) for name in listed}
    namespace.update(own | values)
    namespace[_FILLED] = {name: value for name, value in values.items() if listed[name] is None}
    namespace[_FILLED_AFTER] = _times_given(namespace)

    name = PurePath(namespace[SESSION]).stem if SESSION in namespace else None
    run.parameters, run.origin = own, lambda: origin_of_cell(namespace["In"], name)
    configure_notebook_plots()
    if not in_jupyter():  # nobody is reading the cells, so warnings go to the terminal
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
    watch(namespace, [*known, *own])
    return run


def stored_runs(namespace: Mapping[str, Any]) -> list[StoredRun]:
    """Return the run in a notebook's `out`, as it was stored, and then its `other_runs`."""
    given = notebook_parameters(namespace, [*Settings.model_fields, "out", "other_runs"])
    folder, others = RunFolder(given.pop("out") or DEFAULT_OUT), given.pop("other_runs") or []
    settings = resolve_settings(given)
    if not folder.holds_a_run():
        folder.claim(Run(settings, folder.path).description)
    stored = folder.stored_run()["settings"]
    for name, value in settings.model_dump().items():
        # The profile is always given, since it has a default of its own in every notebook.
        if name not in ("profile", *WITHOUT_EFFECT) and given[name] is not None and stored.get(name, value) != value:
            raise InputError(
                f"{folder.path} holds a run with {name} = {stored[name]}, not {value}. The scorecard judges what is "
                "stored: give that run's settings, or run the other sections with these first."
            )
    return labelled_runs([folder.path, *([others] if isinstance(others, str | Path) else others)])


def _times_given(namespace: Mapping[str, Any]) -> int:
    """Count the times that a parameter cell has been run."""
    return sum(source.startswith(MARK) for source in namespace["In"])


def _inherited(listed: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """A setting that a notebook does not list stays as its folder has it, so that no notebook undoes another.

    With another profile nothing stays, and with another model or corpus only the notebooks' own settings do.
    """
    stored = {name: value for name, value in settings.items() if name in Settings.model_fields}
    trusted = stored.pop("trust_remote_code", False)  # the folder may be someone else's
    profile = (listed.get("profile") or "quick") if "profile" in listed else stored.get("profile")
    if not stored or profile != stored["profile"]:
        return {}
    shared = {name: value for name, value in listed.items() if name in SharedSettings.model_fields}
    wanted = resolve_settings(shared | {"profile": profile}).model_dump()
    same = all(wanted[name] == stored[name] for name in ("model", "corpus", "chat") if name in shared)
    if same and trusted and "trust_remote_code" not in listed:
        raise InputError(
            "This folder's run let its model run code of its own. To go on with it, add trust_remote_code = True "
            "to the parameters."
        )
    return {
        name: value
        for name, value in stored.items()
        if same or name not in SharedSettings.model_fields.keys() - {"profile"}
    }
