"""The options of `evaluate`, checked before anything heavy is imported."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from uqdiff import configs
from uqdiff.errors import UqdiffError, unknown
from uqdiff.options import (
    Assignments,
    CommonOptions,
    StrPath,
    UserPath,
    canonical,
    choose,
    read_assignments,
    read_config,
    split,
)
from uqdiff.settings import Count, build, settings
from uqdiff.solvers import SOLVERS
from uqdiff.tasks import Task, load_task

MAX_CASES, MAX_DRAWS = 10_000, 100_000
_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")  # a label names a folder


@settings
class EvaluateOptions(CommonOptions):
    task: str = "ct"
    solver: str | list[str] | None = None
    prior: UserPath | None = None
    cases: Count | None = None
    draws: int = 100
    batch: Count | None = None


@dataclass(frozen=True)
class SolverChoice:
    name: str  # in SOLVERS
    preset: dict[str, Any]
    overrides: dict[str, Any]


@dataclass(frozen=True)
class EvaluatePlan:
    options: EvaluateOptions
    task: Task
    cases: int
    choices: dict[str, SolverChoice]  # by label: every built-in solver, and the labels that the user defined
    selected: list[str]
    optional: set[str]  # selected by `all` alone, so skipped where they do not apply


def plan_evaluation(
    flags: Mapping[str, Any], config: StrPath | None, assignments: Assignments | None
) -> EvaluatePlan:
    from_file = read_config(config)
    values = from_file | read_assignments(assignments)
    values, groups = split(values, flags, ("task", "solver", "solvers"))
    options = build(EvaluateOptions, values, "")
    if options.draws < 2:
        raise UqdiffError(f"--draws is {options.draws}, but a variance needs at least 2 draws.")
    if options.draws > MAX_DRAWS or (options.cases or 0) > MAX_CASES:
        raise UqdiffError(f"The limits are {MAX_CASES} for --cases and {MAX_DRAWS} for --draws.")
    task = load_task(options.task, groups["task"])
    choices = _choices(groups["solvers"], configs.load("solvers", task.solver_settings))

    # Without --solver, a config file that lists solvers means those.
    listed = [key.split(".")[1] for key in from_file if key.startswith("solvers.")]
    asked = (listed or "all") if options.solver is None else options.solver
    names = [name.strip() for name in (asked.split(",") if isinstance(asked, str) else asked) if name.strip()]
    if not names:
        raise UqdiffError(f"--solver is empty. Give some of {', '.join(choices)}, or all.")
    named = list(dict.fromkeys(choose("solver", name, [*choices, "all"]) for name in names))
    selected = list(choices) if "all" in named else named
    if groups["solver"]:
        if len(selected) > 1:
            key = next(iter(groups["solver"]))
            raise UqdiffError(
                f"solver.{key} needs a single --solver. With several, write solvers.<name>.{key}."
            )
        choices[selected[0]].overrides.update(groups["solver"])
    return EvaluatePlan(
        options, task, options.cases or task.cases, choices, selected, set(selected) - set(named)
    )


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
        name = choose("solver", str(overrides.pop("solver", label)), SOLVERS)
        if label in SOLVERS and name != label:
            raise UqdiffError(
                f"The label {label} is that of another solver. Give your {name} a different one."
            )
        choices[label] = SolverChoice(name, presets.get(name) or {}, overrides)
    return choices
