"""Merge a command's config file, its `--set` pairs and its flags, in rising order of precedence."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from uqdiff import configs
from uqdiff.support.errors import UqdiffError
from uqdiff.support.names import unknown
from uqdiff.support.settings import Count, Seed, settings
from uqdiff.support.yaml_text import parse

log = logging.getLogger(__name__)

BUILT_IN = "built-in/"  # before a prior's name, it means the built-in one whatever folders there are
MAX_CONFIG_BYTES = 1_000_000
MAX_DEPTH = 3  # solvers.<label>.<hyperparameter>

# These keys name an option when they hold a plain value, and a group of settings when they hold a mapping.
SHARED_KEYS = ("task", "solver", "model", "data", "prior")

StrPath = str | PathLike[str]
Assignments = Mapping[str, Any] | Iterable[str]


def _not_empty(value: object) -> object:
    if value == "":  # an unset shell variable; Path("") would mean the current folder
        raise ValueError("the path is empty")
    return value


UserPath = Annotated[Path, BeforeValidator(_not_empty), AfterValidator(Path.expanduser)]


@settings
class CommonOptions:
    data: UserPath | None = None
    device: Literal["cpu", "cuda"] | None = None
    devices: Count = 1
    seed: Seed = 0
    out: UserPath | None = None
    wandb: Literal["online", "offline", "disabled"] | None = None


def is_built_in(prior: object) -> bool:
    """Tell whether `--prior` names a built-in prior. A folder of that name comes first."""
    if not isinstance(prior, str) or prior.removeprefix(BUILT_IN) not in configs.names("references"):
        return False
    return prior.startswith(BUILT_IN) or not Path(prior).exists()


def read_config(path: StrPath | None) -> dict[str, Any]:
    """Return the values of a YAML file, under dotted keys."""
    if path is None:
        return {}
    path = Path(path).expanduser()
    if not path.is_file():
        hint = f" There is a {hidden.name}." if (hidden := Path(f"{path}.txt")).is_file() else ""
        raise UqdiffError(f"The config file {path} does not exist.{hint}")
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise UqdiffError(f"The config file {path} is larger than the limit of {MAX_CONFIG_BYTES} bytes.")
    tree = parse(path.read_bytes(), f"The config file {path}")
    if not isinstance(tree, dict | None):
        raise UqdiffError(
            f"The config file {path} must hold `key: value` lines, with a space after the colon."
        )
    return _flatten(tree or {})


def read_assignments(assignments: Assignments | None) -> dict[str, Any]:
    """Return the values of `KEY=VALUE` strings, or of a mapping, under dotted keys."""
    if assignments is None or isinstance(assignments, Mapping):
        return _flatten(assignments or {})
    values = {}
    for pair in [assignments] if isinstance(assignments, str) else assignments:
        key, equals, text = pair.partition("=")
        if not (equals and key.strip() and text.strip()):
            raise UqdiffError(f"--set takes KEY=VALUE, as in task.views=30, not {pair!r}.")
        if key.strip() in values:
            log.warning("--set gives %s twice. The last one counts: %s.", key.strip(), pair)
        values[key.strip()] = parse(text, f"The value in --set {pair}")
    return _flatten(values)


def split(
    values: Mapping[str, Any], flags: Mapping[str, Any], groups: Collection[str]
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Sort dotted keys into the command's options and one mapping per group of settings."""
    options: dict[str, Any] = {}
    grouped: dict[str, dict[str, Any]] = {group: {} for group in groups}
    for key, value in values.items():
        group, dot, rest = key.partition(".")
        if not dot or (rest == "name" and group in SHARED_KEYS):
            options[group] = value
        elif group in groups:
            grouped[group][rest] = value
        else:
            raise unknown("setting", key, [f"{name}.{rest}" for name in groups])
    return options | {key: value for key, value in flags.items() if value is not None}, grouped


def _flatten(tree: Mapping[Any, Any]) -> dict[str, Any]:
    """Return nested values under dotted keys. One key in two spellings is refused."""
    flat, meanings = {}, set()
    for key, value in _leaves(tree, ""):
        meaning = f"{key}.name" if key in SHARED_KEYS else key
        if meaning in meanings:
            raise UqdiffError(f"The setting {key} is set twice. Remove one of the two.")
        meanings.add(meaning)
        flat[key] = value
    return flat


def _leaves(tree: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    if prefix.count(".") >= MAX_DEPTH:
        raise UqdiffError(f"The setting {prefix[:-1]} is nested more than {MAX_DEPTH} levels deep.")
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", None if isinstance(value, Mapping) else value
