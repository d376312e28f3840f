"""The command that a run's manifest records, which supplies whatever a later command leaves unsaid."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uqdiff.runs.manifest import PYTHON_OBJECT, Manifest, is_run, read_manifest, task_settings
from uqdiff.solvers import SOLVERS
from uqdiff.support.errors import UqdiffError
from uqdiff.support.user_code import absolute, is_import_path

_INPUTS = ("prior", "data", "measurement", "operator")


class StoredCommand:
    def __init__(self, path: Path) -> None:
        self.path, self._manifest = path, read_manifest(path)
        self._command = self._manifest["command"]
        if not self._command:
            raise UqdiffError(f"{path} holds draws that other code made, which uqdiff cannot draw or add to.")
        self.task: str = self._manifest["identity"]["task"]["name"]
        self.task_settings = task_settings(self._manifest)
        self.preset: str | None = self._command["preset"]
        self.prior_settings = {name: self._command.get(name) for name in ("shape", "range", "window")}
        self.distinct_positions: bool = self._command.get("distinct_positions", False)
        self.labels: list[str] = self._manifest["asked"]
        self.case_counts: list[int] = self._manifest["case_counts"]
        self.solvers: dict[str, dict[str, Any]] = {
            label: record | {"solver": self._located(record["solver"])}
            for label, record in self._command["solvers"].items()
        }

    def completed(self, said: Mapping[str, Any]) -> dict[str, Any]:
        """Return the options `said`, with the run's own in place of those that are left out."""
        manifest, identity = self._manifest, self._manifest["identity"]
        options = {"task": self.task, "seed": identity["seed"], "precision": identity["precision"]}
        options |= {"cases": manifest["cases"], "draws": manifest["draws"], "preset": self.preset or "tuned"}
        if "data" in said or "measurement" in said:  # they exclude each other
            said = {"data": None, "measurement": None, **said}
        for name in _INPUTS:
            options[name] = self._located(self._command[name])
            if options[name] == PYTHON_OBJECT and name not in said:
                raise UqdiffError(
                    f"The manifest of {self.path} cannot name its {name}. Give that {name} again."
                )
        return options | dict(said)

    def _located(self, address: Any) -> Any:
        """If a file is no longer where it was, look for it as if its project had moved here."""
        if not address or exists(address) or not Path(address).is_relative_to(self._command["folder"]):
            return address
        return str(Path(address).relative_to(self._command["folder"]))


def exists(address: str) -> bool:
    """Tell whether the file of a path or an import path exists."""
    return Path(address.rpartition(":")[0] if is_import_path(address) else address).exists()


def address_of(given: Any) -> str | None:
    """Return how a manifest names an input, so that it can be found again from any folder."""
    if isinstance(given, str | os.PathLike):
        return absolute(str(os.fspath(given)))
    return None if given is None else PYTHON_OBJECT


def recorded_command(
    out: Path, inputs: Mapping[str, Any], solvers: Mapping[str, Any], **more: Any
) -> Manifest:
    """Return the manifest's `command`. The solvers of a run in `out` that are not among `solvers` stay."""
    earlier = StoredCommand(out).solvers if is_run(out) else {}
    kept = {label: r | {"solver": _anchored(r["solver"])} for label, r in earlier.items()}
    addresses = {name: address_of(inputs[name]) for name in _INPUTS}
    return {"folder": str(Path.cwd().resolve()), **more, **addresses, "solvers": kept | dict(solvers)}


def _anchored(solver: str) -> str:
    return solver if solver in SOLVERS else absolute(solver)
