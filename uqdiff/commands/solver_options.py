"""Which solvers a command runs, under which labels and with which settings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from uqdiff.errors import UqdiffError, unknown
from uqdiff.options import canonical, choose
from uqdiff.plugins import is_reference, resolve
from uqdiff.settings import build
from uqdiff.solvers import SOLVERS, solver_class

if TYPE_CHECKING:
    from uqdiff.solvers.base import Solver

_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")  # a label names a folder


@dataclass(frozen=True)
class SolverChoice:
    label: str
    target: Any  # a name in SOLVERS; or a user's reference, class or object
    preset: dict[str, Any]
    overrides: dict[str, Any]

    @property
    def built_in(self) -> bool:
        return isinstance(self.target, str) and self.target in SOLVERS

    @property
    def name(self) -> str:
        return self.target if self.built_in else _class_name(self.target)

    def make(self, **more: Any) -> "Solver":
        values = self.preset | self.overrides | more
        if self.built_in:
            return build(solver_class(self.target), values, f"solvers.{self.label}.")
        from uqdiff.solvers.plugin import Plugin

        return Plugin(resolve(self.target) if is_reference(self.target) else self.target, values, self.label)


def select_solvers(
    asked: Any, by_label: Mapping[str, Any], short: Mapping[str, Any], presets: Mapping[str, Any]
) -> tuple[dict[str, SolverChoice], list[str], set[str]]:
    """Every known choice by label, the labels to run, and those of them that only `all` asked for.

    `by_label` holds the `solvers.*` settings, and `short` the `solver.*` ones.
    """
    items = (
        asked.split(",") if isinstance(asked, str) else asked if isinstance(asked, list | tuple) else [asked]
    )
    names: list[str] = []
    own: dict[str, Any] = {}
    for item in (item.strip() if isinstance(item, str) else item for item in items):
        if isinstance(item, str) and not is_reference(item):
            names += [item] if item else []
            continue
        label = _class_name(item).lower()
        label += "_custom" if canonical(label) in (*SOLVERS, "all") else ""
        if own.setdefault(f"{label}.solver", item) is not item and not isinstance(item, str):
            raise UqdiffError(f"Two solvers are called {label}. Label each: solvers.<label>.solver.")
        names.append(label)
    choices = _choices(own | dict(by_label), presets)
    if not names:
        raise UqdiffError(f"--solver is empty. Give some of {', '.join(choices)}, or all.")
    named = list(dict.fromkeys(choose("solver", name, [*choices, "all"]) for name in names))
    selected = list(choices) if "all" in named else named
    if short:
        if len(selected) > 1:
            key = next(iter(short))
            raise UqdiffError(
                f"solver.{key} needs a single --solver. With several, write solvers.<name>.{key}."
            )
        choices[selected[0]].overrides.update(short)
    return choices, selected, set(selected) - set(named)


def _choices(values: Mapping[str, Any], presets: Mapping[str, Any]) -> dict[str, SolverChoice]:
    """Resolve `<label>.<hyperparameter>` keys. A new label names its algorithm under `solver`."""
    labels = {canonical(name): name for name in SOLVERS}
    given: dict[str, dict[str, Any]] = {name: {} for name in SOLVERS}
    for key, value in values.items():
        label, dot, field = key.partition(".")
        if not dot and value is not None:
            raise UqdiffError(f"solvers.{label} must hold hyperparameters, as in solvers.{label}.steps=50.")
        label = labels.setdefault(canonical(label), label)
        given.setdefault(label, {}).update({field: value} if dot else {})
    choices = {}
    for label, overrides in given.items():
        if label not in SOLVERS and "solver" not in overrides:
            hint = f"For a label of your own, add solvers.{label}.solver."
            raise UqdiffError(f"{unknown('solver', label, SOLVERS)} {hint}")
        if not _LABEL.fullmatch(label) or canonical(label) == "all":
            raise UqdiffError(f"Bad label {label!r}: use up to 40 letters, digits, - and _, and not `all`.")
        target, preset = overrides.pop("solver", label), dict[str, Any]()
        if isinstance(target, str) and not is_reference(target):
            target = choose("solver", target, SOLVERS)
            preset = presets.get(target) or {}
        if label in SOLVERS and target != label:
            raise UqdiffError(f"The label {label} is that of a built-in solver. Give yours a different one.")
        choices[label] = SolverChoice(label, target, preset, overrides)
    return choices


def _class_name(target: Any) -> str:
    if isinstance(target, str):
        return re.split("[:.]", target)[-1]
    return (target if isinstance(target, type) else type(target)).__name__.lstrip("_")
