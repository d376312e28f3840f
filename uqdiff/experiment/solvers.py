"""Which solvers a command runs, under which labels and with which settings."""

import json
import logging
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from uqdiff.runs.manifest import PYTHON_OBJECT, address_of, exists
from uqdiff.solvers import SOLVERS, built_in_name, checked_label, class_name, free_label, solver_class
from uqdiff.support import user_code
from uqdiff.support.errors import UqdiffError, canonical, choose, unknown
from uqdiff.support.settings import build, identifying, plain
from uqdiff.support.user_code import is_import_path

if TYPE_CHECKING:
    from uqdiff.solvers.base import Solver

log = logging.getLogger(__name__)

# A stored run's solvers by label, as `SolverChoice.record` gives them.
Records = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class SolverChoice:
    label: str
    target: Any  # a name in SOLVERS; or a user's import path, class or object
    preset: dict[str, Any]  # the task's settings for it, or those of a stored run
    overrides: dict[str, Any]
    is_stored: bool = False  # whether only a stored run names the target

    @property
    def built_in(self) -> bool:
        return isinstance(self.target, str) and self.target in SOLVERS

    @property
    def name(self) -> str:
        return self.target if self.built_in else class_name(self.target)

    def make(self, **more: Any) -> "Solver":
        values = self.preset | self.overrides | more
        if self.built_in:
            return build(solver_class(self.target), values, f"solvers.{self.label}.")
        from uqdiff.solvers.plugin import Plugin

        if self.is_stored:
            user_code.require_trusted(self.target, "--solver")
        target = user_code.load(self.target) if is_import_path(self.target) else self.target
        return Plugin(target, values, self.label)

    def record(self) -> dict[str, Any]:
        """Return what a manifest needs to make this solver again."""
        if self.built_in:
            return {"solver": self.target, "settings": identifying(self.make())}
        try:
            values = json.loads(json.dumps(self.preset | self.overrides, allow_nan=False))
        except (TypeError, ValueError):
            return {"solver": PYTHON_OBJECT, "settings": {}}
        return {"solver": address_of(self.target), "settings": values}


def select_solvers(
    asked: Any,
    by_label: Mapping[str, Any],
    short: Mapping[str, Any],
    presets: Mapping[str, Any],
    stored: Records,
) -> tuple[dict[str, SolverChoice], list[str], set[str]]:
    """Return every known choice by label, the labels to run, and those of them that only `all` asked for.

    `by_label` holds the `solvers.*` settings, and `short` the `solver.*` ones.
    """
    names, own = _labelled(asked, by_label, stored)
    if not names:
        raise UqdiffError(f"--solver is empty. Give some of {', '.join(SOLVERS)}, or all.")
    given = _by_label({f"{label}.solver": target for label, target in own.items()} | dict(by_label), stored)
    named = list(dict.fromkeys(choose("solver", name, {**given, **stored, "all": None}) for name in names))
    given = given | {label: {} for label in named if label not in given and label != "all"}
    choices = {label: _choice(label, values, presets, stored.get(label)) for label, values in given.items()}
    selected = list(choices) if "all" in named else named
    if short:
        if len(selected) > 1:
            key = next(iter(short))
            raise UqdiffError(
                f"solver.{key} needs a single --solver. With several, write solvers.<name>.{key}."
            )
        choices[selected[0]].overrides.update(short)
    return choices, selected, set(selected) - set(named)


def _labelled(asked: Any, by_label: Mapping[str, Any], stored: Records) -> tuple[list[str], dict[str, Any]]:
    """Return the names and labels that `--solver` asks for, and the code or object behind each new label."""
    if isinstance(asked, Mapping):
        return list(map(checked_label, asked)), dict(asked)
    items = _listed(asked)
    by_name = {canonical(item) for item in items if _is_name(item)}
    # A label that a stored run has for a file is free again once that file has gone.
    earlier = {
        label: record["solver"] for label, record in stored.items() if is_import_path(record["solver"])
    }
    earlier = {label: path for label, path in earlier.items() if exists(path)}
    earlier |= {key.removesuffix(".solver"): v for key, v in by_label.items() if key.endswith(".solver")}
    taken = earlier | {name: name for name in SOLVERS if name in by_name or "all" in by_name}
    names, own = list[str](), dict[str, Any]()
    for item in items:
        if _is_name(item):
            names.append(item)
            continue
        label = free_label(item, [label for label, other in (taken | own).items() if not _same(item, other)])
        if label != (usual := free_label(item, [])):
            level = logging.WARNING if usual in earlier else logging.INFO
            log.log(level, "Another solver has the label %s, so %s is labelled %s.", usual, item, label)
        own[label] = item
        names.append(label)
    return names, own


def _listed(asked: Any) -> list[Any]:
    """List the items of `--solver`. The class of a built-in solver stands for its name."""
    if isinstance(asked, str):
        asked = asked.split(",")
    items = asked if isinstance(asked, list | tuple) else [asked]
    items = [(built_in_name(item) or item) if isinstance(item, type) else item for item in items]
    stripped = [item.strip() if isinstance(item, str) else item for item in items]
    return [item for item in stripped if not (isinstance(item, str) and not item)]


def _is_name(item: Any) -> bool:
    return isinstance(item, str) and not is_import_path(item)


def _same(item: Any, other: Any) -> bool:
    """Tell whether `other` is `item`, or is the import path of its class."""
    if item is other or not is_import_path(other):
        return item is other
    if not isinstance(item, str):
        module = sys.modules.get((item if isinstance(item, type) else type(item)).__module__)
        item = f"{getattr(module, '__file__', '')}:{class_name(item)}"
    return address_of(item) == address_of(other)


def _by_label(values: Mapping[str, Any], stored: Records) -> dict[str, dict[str, Any]]:
    """Sort `<label>.<setting>` keys by label, for every built-in solver and for the labels that they define.

    A spelling that names its algorithm under `solver` is a label of its own, and never joins another.
    """
    spellings = list(dict.fromkeys(key.partition(".")[0] for key in values))
    labels = {}
    for spelling in (spelling for spelling in spellings if f"{spelling}.solver" in values):
        is_alone = list(map(canonical, spellings)).count(canonical(spelling)) == 1
        labels[spelling] = canonical(spelling) if is_alone and canonical(spelling) in SOLVERS else spelling
    known = dict.fromkeys([*SOLVERS, *labels.values(), *stored])
    given: dict[str, dict[str, Any]] = {name: {} for name in SOLVERS}
    for key, value in values.items():
        spelling, dot, field = key.partition(".")
        if not dot and value is not None:
            raise UqdiffError(f"solvers.{spelling} must hold settings, as in solvers.{spelling}.steps=50.")
        if canonical(spelling) not in map(canonical, known):
            hint = f"For a label of your own, add solvers.{spelling}.solver."
            raise UqdiffError(f"{unknown('solver', spelling, known)} {hint}")
        label = labels.get(spelling) or choose("solver", spelling, known)
        given.setdefault(checked_label(label), {}).update({field: value} if dot else {})
    return given


def _choice(
    label: str, values: dict[str, Any], presets: Mapping[str, Any], stored: Mapping[str, Any] | None
) -> SolverChoice:
    is_stored = "solver" not in values
    target = values.pop("solver", stored["solver"] if stored else label)
    if isinstance(target, str) and target == PYTHON_OBJECT:
        raise UqdiffError(f"The run's manifest cannot name the solver {label}. Give that solver again.")
    if name := built_in_name(target):
        target, values = name, ({} if isinstance(target, type) else plain(target)) | values
    is_built_in = _is_name(target)
    if is_built_in and stored and is_stored and target not in SOLVERS:
        raise UqdiffError(
            f"This release has no solver {target}, so its draws can be read and reported, but not continued. "
            "Give --solver another one, or start a fresh run with a new --out."
        )
    target = choose("solver", target, SOLVERS) if is_built_in else target
    if label in SOLVERS and not (is_built_in and target == label):
        raise UqdiffError(f"The label {label} is that of a built-in solver. Give yours a different one.")
    preset = (presets.get(target) or {}) if is_built_in else {}
    if stored and stored["settings"] is not None and isinstance(target, str | type):
        is_same_kind = stored["solver"] == target if is_built_in else stored["solver"] not in SOLVERS
        preset = stored["settings"] if is_same_kind else preset
    return SolverChoice(label, target, dict(preset), values, is_stored)
