"""The options of `evaluate`, checked before anything heavy is imported."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from uqdiff import configs
from uqdiff.commands.solver_options import SolverChoice, select_solvers
from uqdiff.errors import UqdiffError
from uqdiff.options import Assignments, CommonOptions, StrPath, UserPath, read_assignments, read_config, split
from uqdiff.settings import MAX_SIZE, Count, build, settings
from uqdiff.tasks import Task, load_task

MAX_CASES, MAX_DRAWS = 10_000, 100_000
GROUPS = ("task", "prior", "solver", "solvers")
_Side = Annotated[int, Field(ge=1, le=MAX_SIZE)]


@settings
class EvaluateOptions(CommonOptions):
    task: str = "toy_identity"
    solver: Any = None  # names, references or objects
    preset: Literal["tuned", "published"] = "tuned"
    prior: Any = None  # a folder, a hub ID, a reference or a callable
    operator: Any = None  # a matrix or its file, a reference or a function
    measurement: UserPath | None = None
    cases: Count | None = None
    draws: int = 100
    batch: Count | None = None
    precision: Literal["fp32", "bf16"] = "fp32"


@settings
class PriorSettings:
    shape: tuple[_Side, _Side, _Side] | None = None  # [C, H, W] of a callable denoiser


@dataclass(frozen=True)
class EvaluatePlan:
    options: EvaluateOptions
    task: Task
    prior: PriorSettings
    choices: dict[str, SolverChoice]  # by label: every built-in solver, and those that the user defined
    selected: list[str]
    optional: set[str]  # selected by `all` alone, so skipped where they do not apply


def plan_evaluation(
    flags: Mapping[str, Any], config: StrPath | None, assignments: Assignments | None
) -> EvaluatePlan:
    from_file = read_config(config)
    values, groups = split(from_file | read_assignments(assignments), flags, GROUPS)
    options = build(EvaluateOptions, values, "")
    if options.draws < 2:
        raise UqdiffError(f"--draws is {options.draws}, but a variance needs at least 2 draws.")
    return plan_from(options, groups, from_file)


def plan_from(
    options: EvaluateOptions, groups: Mapping[str, Any], from_file: Mapping[str, Any]
) -> EvaluatePlan:
    if options.draws > MAX_DRAWS or (options.cases or 0) > MAX_CASES:
        raise UqdiffError(f"The limits are {MAX_CASES} for --cases and {MAX_DRAWS} for --draws.")
    task = load_task(options.task, groups["task"])
    if task.modality == "custom" and (options.prior is None or options.operator is None):
        raise UqdiffError("The task custom needs both --prior and --operator.")
    if options.measurement and (options.data or task.measurement.truth == "prior"):
        raise UqdiffError("--measurement has no truth. Leave out --data and task.truth.")
    presets = configs.load("solvers", task.presets)
    if options.preset == "published":
        if not task.published:
            raise UqdiffError(f"The paper gives no settings for {task.name}. Leave out --preset.")
        presets |= configs.load("published", task.published)

    # Without --solver, a config file that lists solvers means those.
    listed = [key.split(".")[1] for key in from_file if key.startswith("solvers.")]
    asked = (listed or "all") if options.solver is None else options.solver
    choices, selected, optional = select_solvers(asked, groups["solvers"], groups["solver"], presets)
    return EvaluatePlan(
        options, task, build(PriorSettings, groups["prior"], "prior."), choices, selected, optional
    )
