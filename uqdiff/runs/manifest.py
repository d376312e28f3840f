"""Read a run's manifest, in any released format. This imports nothing heavy."""

from pathlib import Path
from typing import Any

from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import read_versioned

FORMAT = 2
MANIFEST = "manifest.json"
PYTHON_OBJECT = "<Python object>"  # stands in a command for what has no name on a command line
_KEYS = {"id", "identity", "solvers", "asked", "case_list", "chunk", "draws"}

Manifest = dict[str, Any]


def is_run(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def read_manifest(path: Path) -> Manifest:
    """Return the manifest of the run in `path`, in the newest format. The file is left as it is."""
    if not is_run(path):
        raise UqdiffError(f"{path} is not a run: it holds no {MANIFEST}.")
    manifest = read_versioned(path / MANIFEST, FORMAT)
    if missing := _KEYS - manifest.keys():
        raise UqdiffError(f"{path / MANIFEST} is damaged or was not written by uqdiff (no {min(missing)!r}).")
    return _from_format_1(manifest) if manifest["format"] == 1 else manifest


def task_settings(manifest: Manifest) -> dict[str, Any]:
    """Return the `task.*` settings of a run."""
    return {
        key: value for key, value in manifest["identity"]["task"].items() if key not in ("name", "modality")
    }


def _from_format_1(old: Manifest) -> Manifest:
    identity = old["identity"]
    # With the task `custom` the prior may be of any domain, and only its data settings tell which.
    by_setting = [name for key, name in (("window", "ct"), ("trim", "mri")) if key in identity["data"]]
    return old | {
        "format": FORMAT,
        "cases": identity["cases"],
        "case_counts": [identity["cases"]],
        "domain": by_setting[0] if by_setting else identity["task"]["modality"],
        "device": "unrecorded",
        "command": old["prior"] and _command_of_format_1(old),
    }


def _command_of_format_1(old: Manifest) -> dict[str, Any]:
    """Format 1 names its inputs as they were typed, but neither an operator nor a user's solver."""
    identity, prior = old["identity"], old["prior"]["source"]
    is_external = old["prior"]["model"] == "external"
    if is_external and prior.strip("<>").isidentifier() and not Path(prior).exists():  # a function's name
        prior = PYTHON_OBJECT
    data = old["data"].removeprefix("samples of the prior").removeprefix(", with the coils and noise of ")
    is_built_in = not data or (data.startswith("built-in ") and data.endswith("(synthetic)"))
    is_measurement = old["case_list"][0]["name"] == "measurement 0"
    return {
        "folder": ".",
        "preset": None,
        "prior": None if prior == "built-in" else prior,
        "shape": identity["shape"] if is_external and (":" in prior or prior == PYTHON_OBJECT) else None,
        "data": None if is_built_in or is_measurement else data,
        "measurement": data if is_measurement else None,
        "operator": PYTHON_OBJECT if identity["own_operator"] else None,
        "solvers": {
            label: {"solver": PYTHON_OBJECT, "settings": {}}
            if entry["family"] == "custom"
            else {"solver": entry["solver"], "settings": entry["hyperparameters"]}
            for label, entry in old["solvers"].items()
        },
    }
