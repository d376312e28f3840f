"""The options of `evaluate`. Names are checked before anything heavy is imported."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from uqdiff import configs
from uqdiff.commands.options import (
    BUILT_IN,
    Assignments,
    CommonOptions,
    StrPath,
    UserPath,
    is_built_in,
    read_assignments,
    read_config,
    split,
)
from uqdiff.commands.solver_options import Records, SolverChoice, select_solvers
from uqdiff.commands.stored import StoredCommand
from uqdiff.intervals.calibration import read_calibration
from uqdiff.runs.manifest import PYTHON_OBJECT, is_run
from uqdiff.support.errors import UqdiffError
from uqdiff.support.names import choose
from uqdiff.support.settings import MAX_CASES, MAX_DRAWS, MAX_SIZE, Count, build, settings

if TYPE_CHECKING:
    from uqdiff.tasks.presets import Task

log = logging.getLogger(__name__)

GROUPS = ("task", "prior", "solver", "solvers")
Preset = Literal["tuned", "calibrated", "published"]
_Side = Annotated[int, Field(ge=1, le=MAX_SIZE)]


@settings
class EvaluateOptions(CommonOptions):
    task: str = "toy_identity"
    solver: Any = None  # names, import paths or objects
    preset: Preset = "tuned"
    prior: Any = None  # whatever `load_prior` takes or returns
    operator: Any = None  # an operator, a matrix or its file, an import path or a function
    measurement: UserPath | None = None
    cases: Count | None = None
    draws: int = 100
    batch: Count | None = None
    precision: Literal["fp32", "bf16"] = "fp32"
    ksd: bool = False
    calibration: UserPath | None = None
    roi: UserPath | None = None


@settings
class PriorSettings:
    shape: tuple[_Side, _Side, _Side] | None = (
        None  # [C, H, W] of a callable, a checkpoint or a built-in prior
    )
    range: tuple[float, float] | None = None  # the values of the data that a foreign network sees as -1 and 1
    window: tuple[float, float] | None = (
        None  # the HU that a foreign CT prior has as 0 and 1 in the data's units
    )

    def __post_init__(self) -> None:
        if any(ends and ends[0] >= ends[1] for ends in (self.range, self.window)):
            raise ValueError("range and window must be [low, high]")


@dataclass(frozen=True)
class EvaluatePlan:
    options: EvaluateOptions
    task: "Task"
    prior: PriorSettings
    choices: dict[str, SolverChoice]  # by label: every built-in solver, and those that the user defined
    selected: list[str]
    optional: set[str]  # selected by `all` alone, so skipped where they do not apply
    stored: StoredCommand | None  # of the run that is continued or repeated
    regions: Mapping[str, Any]  # the `regions.*` settings
    noise_is_set: bool  # by the user or the stored run, and not just by the task's preset


def plan_evaluation(
    flags: Mapping[str, Any],
    config: StrPath | None,
    assignments: Assignments | None,
    stored: StoredCommand | None = None,
) -> EvaluatePlan:
    """What is left unsaid comes from `stored`, or else from the run that `--out` names."""
    from_file = read_config(config)
    values, groups = split(from_file | read_assignments(assignments), flags, (*GROUPS, "regions"))
    options = build(EvaluateOptions, values, "")
    if "task" not in values and is_built_in(options.prior):
        options = replace(options, task=_about_prior(options).get("task", options.task))
    if stored is None and options.out and is_run(options.out):
        stored = StoredCommand(options.out)
    if stored and "task" in values and choose("task", options.task, configs.names("tasks")) != stored.task:
        stored = None  # its settings are another task's, and the run's identity will refuse this command
    if stored:
        options = build(EvaluateOptions, stored.completed(values), "")
    elif options.calibration:
        options = _suiting_calibration(options, values, groups)
    if options.draws < 2:
        raise UqdiffError(f"--draws is {options.draws}, but a variance needs at least 2 draws.")
    return plan_from(options, groups, from_file, stored)


def plan_from(
    options: EvaluateOptions,
    groups: Mapping[str, Any],
    from_file: Mapping[str, Any],
    stored: StoredCommand | None = None,
) -> EvaluatePlan:
    if options.draws > MAX_DRAWS or (options.cases or 0) > MAX_CASES:
        raise UqdiffError(f"The limits are {MAX_CASES} for --cases and {MAX_DRAWS} for --draws.")
    name = choose("task", options.task, configs.names("tasks"))
    about = configs.load("tasks", name)
    if any(getattr(options, option) is None for option in about.get("needs", ())):
        raise UqdiffError(f"The task {name} needs both --{' and --'.join(about['needs'])}.")
    presets = solver_presets(name, options.preset)

    # Without --solver, a config file that lists solvers means those, and a stored run means its own.
    listed = [key.split(".")[1] for key in from_file if key.startswith("solvers.")]
    asked = options.solver
    if asked is None:
        asked = listed or (_nameable(stored, groups["solvers"]) if stored else "all")
    records = _records(stored, options.preset) if stored else {}
    choices, selected, optional = select_solvers(asked, groups["solvers"], groups["solver"], presets, records)
    prior = build(PriorSettings, (stored.prior_settings if stored else {}) | groups["prior"], "prior.")

    from uqdiff.tasks.presets import load_task  # it imports PyTorch

    changes = groups["task"] if stored else _suiting_prior(options, about) | groups["task"]
    task = load_task(name, changes, stored.task_settings if stored else None)
    if options.measurement and (options.data or task.acquisition.truth == "prior"):
        raise UqdiffError("--measurement has no truth. Leave out --data and task.truth.")
    regions, noise_is_set = groups.get("regions", {}), bool(stored) or "noise" in changes
    return EvaluatePlan(options, task, prior, choices, selected, optional, stored, regions, noise_is_set)


def solver_presets(task: str, preset: str) -> dict[str, Any]:
    """Return the settings that `preset` gives each built-in solver on a task, by the solver's name."""
    about = configs.load("tasks", task)
    tuned = configs.load("solvers", about["presets"])
    if preset == "tuned":
        return tuned
    name = about["published" if preset == "published" else "presets"]
    if name not in configs.names(preset):
        lack = "The paper gives no" if preset == "published" else "There are no calibrated"
        raise UqdiffError(f"{lack} settings for {task}. Leave out --preset.")
    return tuned | configs.load(preset, name)


def _suiting_calibration(
    options: EvaluateOptions, said: Mapping[str, Any], groups: Mapping[str, dict[str, Any]]
) -> EvaluateOptions:
    """A calibration holds for one K and for whole measurements, so those become the defaults."""
    assert options.calibration
    draws = read_calibration(options.calibration).setup.get("K")
    if options.measurement:
        groups["task"].setdefault("held_out", 0)
    return options if "draws" in said or not isinstance(draws, int) else replace(options, draws=draws)


def _about_prior(options: EvaluateOptions) -> dict[str, Any]:
    return configs.load("references", options.prior.removeprefix(BUILT_IN))


def _suiting_prior(options: EvaluateOptions, task: Mapping[str, Any]) -> dict[str, Any]:
    """Return the task settings under which a built-in prior is a hard test. They are for simulated scans."""
    if not is_built_in(options.prior) or options.measurement or options.operator:
        return {}
    suiting = _about_prior(options)["settings"]
    usable = {*task["task"], *(() if options.data else ["truth"])}
    return {key: value for key, value in suiting.items() if key in usable}


def _nameable(stored: StoredCommand, by_label: Mapping[str, Any]) -> list[str]:
    """List the run's solvers, without those that were Python objects unless there are no others."""
    objects = [label for label in stored.labels if stored.solvers[label]["solver"] == PYTHON_OBJECT]
    objects = [label for label in objects if f"{label}.solver" not in by_label]
    others = [label for label in stored.labels if label not in objects]
    if objects and others:
        log.warning(
            "The manifest cannot name the code of %s. To draw with it, give it again.", ", ".join(objects)
        )
    return others or objects


def _records(stored: StoredCommand, preset: str) -> Records:
    """Asking for another preset than the run's is a statement about each solver's settings."""
    if preset == (stored.preset or "tuned"):
        return stored.solvers
    return {label: record | {"settings": None} for label, record in stored.solvers.items()}
