"""What ships with the package: YAML presets for tasks, priors and solvers, and trained weights."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

BUILT_IN = "built-in/"  # before a prior's name, it means the built-in one whatever folders there are
_ROOT = Path(__file__).parent


def names(group: str) -> list[str]:
    return sorted(path.stem for path in (_ROOT / group).glob("[!.]*.yaml"))


def load(group: str, name: str) -> dict[str, Any]:
    preset: dict[str, Any] = yaml.safe_load((_ROOT / group / f"{name}.yaml").read_bytes())
    return preset


def spelt(given: Any, packaged: Iterable[str]) -> Any:
    """Return the packaged name that a text spells in other capitals, unless a file has that very name."""
    if not isinstance(given, str) or os.path.exists(given):  # noqa: PTH110
        return given
    return next((name for name in packaged if name == given.lower().replace("-", "_")), given)


def spelt_prior(given: Any) -> Any:
    return spelt(given, [*names("references"), *names("trained")])


def trained_name(address: object) -> str | None:
    """Return the name of the packaged network that a run's `prior` stands for, if it is one."""
    return next((name for name in names("trained") if address == BUILT_IN + name), None)


def trained_folder(name: str) -> Path:
    return _ROOT / "trained" / name


def calibrations() -> dict[str, Path]:
    """Return the files of the packaged calibrations, by name."""
    return {path.stem: path for path in sorted((_ROOT / "calibrations").glob("[!.]*.json"))}


def comment(group: str, name: str) -> str:
    """Return the first line of a preset's file, which says what it is."""
    return (_ROOT / group / f"{name}.yaml").read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
