"""Read the settings that users type, in a config file or after `--set`, without the surprises of YAML 1.1."""

import json
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import yaml

from uqdiff.support.errors import UqdiffError, unknown
from uqdiff.support.files import require_small

log = logging.getLogger(__name__)

MAX_CONFIG_BYTES = 1_000_000
MAX_DEPTH = 3  # solvers.<label>.<hyperparameter>

# These keys name an option when they hold a plain value, and a group of settings when they hold a mapping.
SHARED_KEYS = ("task", "solver", "model", "data", "prior")

_CURES = {  # by a part of the parser's message
    "'\\t'": "Indent with spaces, not with tabs",
    "double-quoted": "Put a Windows path in single quotes",
    "single document": "Remove the --- between its parts",
    "constructor": "Remove the tag that starts with !",
}
_USUAL_CURE = "Check its brackets, quotes and indentation, and put text that holds a colon in quotes"

StrPath = str | PathLike[str]
Assignments = Mapping[str, Any] | Iterable[str]
_INT, _FLOAT, _DATE, _TEXT = (f"tag:yaml.org,2002:{name}" for name in ("int", "float", "timestamp", "str"))


def read_config(path: StrPath | None) -> dict[str, Any]:
    """Return the values of a YAML file, under dotted keys."""
    if path is None:
        return {}
    if not isinstance(path, str | PathLike):
        raise UqdiffError(f"config must be the path of a YAML file, not {path!r}. Give a mapping to `set`.")
    path = Path(path).expanduser()
    if not path.is_file():
        hint = f" There is a {hidden.name}." if (hidden := Path(f"{path}.txt")).is_file() else ""
        raise UqdiffError(f"The config file {path} does not exist.{hint}")
    require_small(f"The config file {path}", path.stat().st_size, MAX_CONFIG_BYTES)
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
        elif group == "set":
            raise UqdiffError(f"A config file has no key set. Put {rest} at its top level.")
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
        elif isinstance(value, str) and re.search(r"[\b\f\n\r\t]\w", value):
            raise UqdiffError(
                f"{prefix}{key} holds a backslash that starts an escape. Write a Windows path with /."
            )
        else:
            yield f"{prefix}{key}", None if isinstance(value, Mapping) else value


class _Mistake(yaml.MarkedYAMLError):
    """Its `problem` is in this package's words."""


class _Loader(yaml.SafeLoader):
    """Numbers are decimal, so that 020 is not 16, 1:30 is not 90, and 1e-5 is not text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag not in (_INT, _FLOAT, _DATE)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuse a repeated key, of which plain YAML would silently keep the last."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise _Mistake(problem=f"{key.value!r} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _whole_number(loader: Any, node: Any) -> int:
    return int(node.value, 0 if node.value.lstrip("+-")[:2] in ("0x", "0b") else 10)


def _text(loader: Any, node: Any) -> str:
    if node.style == '"' and re.search(r"[\x00-\x1f\x85\xa0\u2028\u2029]", node.value):
        problem = "a backslash between double quotes starts an escape; put a Windows path in single quotes"
        raise _Mistake(problem=problem, problem_mark=node.start_mark)
    return str(node.value)


_DIGITS = r"\d+(_\d+)*"
_Loader.add_implicit_resolver(_INT, re.compile(rf"[-+]?({_DIGITS}|0x[\da-fA-F]+|0b[01]+)$"), "-+0123456789")
_Loader.add_implicit_resolver(
    _FLOAT,
    re.compile(rf"[-+]?(({_DIGITS}\.?\d*|\.\d+)([eE][-+]?\d+)?|\.(inf|Inf|INF|nan|NaN|NAN))$"),
    "-+.0123456789",
)
_Loader.add_constructor(_INT, _whole_number)
_Loader.add_constructor(_TEXT, _text)


def parse(text: str | bytes, what: str) -> Any:
    """Return the value of YAML text, or of JSON, whose tabs and escapes YAML would refuse.

    `what` names it in messages.
    """
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text, object_pairs_hook=partial(_once_each, what)), dict | list):
            return value
    try:
        return yaml.load(text, _Loader)
    except yaml.reader.ReaderError as error:
        raise UqdiffError(
            f"{what} is not text in UTF-8, at byte {error.position}. Save it as UTF-8."
        ) from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        cure = next((cure for sign, cure in _CURES.items() if sign in str(error)), _USUAL_CURE)
        cure = f": {error.problem}" if isinstance(error, _Mistake) else f". {cure}"
        raise UqdiffError(f"{what} is not valid YAML{where}{cure}.") from None


def _once_each(what: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise UqdiffError(f"{what} is ambiguous: {twice[0]!r} is set twice.")
    return dict(pairs)
