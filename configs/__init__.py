"""The YAML presets that ship with the package: tasks, priors and solver settings."""

from pathlib import Path
from typing import Any

import yaml

_ROOT = Path(__file__).parent


def names(group: str) -> list[str]:
    return sorted(path.stem for path in (_ROOT / group).glob("[!.]*.yaml"))


def load(group: str, name: str) -> dict[str, Any]:
    preset: dict[str, Any] = yaml.safe_load((_ROOT / group / f"{name}.yaml").read_bytes())
    return preset
