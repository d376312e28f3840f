"""The options of `tune`, with the ranges that it searches."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from uqdiff import configs
from uqdiff.commands.evaluate_options import GROUPS, EvaluateOptions, EvaluatePlan, plan_from
from uqdiff.commands.options import Assignments, StrPath, read_assignments, read_config, split
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import build, settings


@settings
class TuneOptions(EvaluateOptions):
    metric: str = "psnr"
    trials: Annotated[int, Field(ge=1, le=10_000)] = 20
    draws: Annotated[int, Field(ge=1, le=1000)] = 2


@dataclass(frozen=True)
class TunePlan:
    options: TuneOptions
    evaluation: EvaluatePlan
    spaces: dict[str, dict[str, list[Any]]]  # by label, then by hyperparameter
    task: dict[str, Any]  # the user's own task settings
    config: Path  # to write


def plan_tuning(
    flags: Mapping[str, Any], config: StrPath | None, assignments: Assignments | None
) -> TunePlan:
    from_file = read_config(config)
    values, groups = split(from_file | read_assignments(assignments), flags, (*GROUPS, "search"))
    options, task = build(TuneOptions, values, ""), dict(groups["task"])
    if options.measurement or task.pop("split", "validation") != "validation" or options.devices > 1:
        raise UqdiffError(
            "Tuning runs on validation cases and one device. Leave out measurement, task.split and devices."
        )
    plan = plan_from(options, groups | {"task": task | {"split": "validation"}}, from_file)
    own = groups["search"]
    if own and len(plan.selected) > 1:
        raise UqdiffError(f"search.{next(iter(own))} needs a single --solver.")
    for name, space in own.items():
        _check_space(name, space)
    spaces = {}
    for label in plan.selected:
        choice = plan.choices[label]
        usual = configs.load("solvers", "search").get(choice.name, {}) if choice.built_in else {}
        if space := own or {name: space for name, space in usual.items() if name not in choice.overrides}:
            spaces[label] = space
        elif label not in plan.optional:
            raise UqdiffError(
                f"{label} has nothing to tune. Name a range, as in --set search.steps=[10,100]."
            )
    out = options.out or Path("tuned", plan.task.name)
    return TunePlan(
        options, plan, spaces, task, out if out.suffix in (".yaml", ".yml") else out / "config.yaml"
    )


def _check_space(name: str, space: Any) -> None:
    if not isinstance(space, list | tuple) or len(space) < 2:
        raise UqdiffError(f"search.{name} must be [low, high] or a list of choices, not {space!r}.")
    if len(space) == 2 and all(type(end) in (int, float) for end in space) and not space[0] < space[1]:
        raise UqdiffError(f"search.{name} is {space}, which must be [low, high].")
