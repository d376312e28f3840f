"""The options of `tune`, with the ranges that it searches."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from uqdiff import configs
from uqdiff.commands.evaluate_options import GROUPS, EvaluateOptions, EvaluatePlan, plan_from
from uqdiff.commands.options import Assignments, StrPath, read_assignments, read_config, split
from uqdiff.commands.suites import parts_of
from uqdiff.support.errors import UqdiffError
from uqdiff.support.names import canonical
from uqdiff.support.settings import build, settings

DISTANCE = "distance"
_FOR_DISTANCE = {"draws": 40, "passes": 150}  # unless the user gives others
_SUITE_DECIDES = ("task", "prior", "data", "operator")


@settings
class TuneOptions(EvaluateOptions):
    metric: str = "psnr"
    trials: Annotated[int, Field(ge=1, le=10_000)] = 20
    draws: Annotated[int, Field(ge=1, le=1000)] = 2
    suite: str | None = None
    passes: Annotated[int, Field(ge=2, le=100_000)] | None = None


@dataclass(frozen=True)
class TunePlan:
    options: TuneOptions
    evaluations: list[EvaluatePlan]  # one, or one for each part of a suite
    spaces: dict[str, dict[str, list[Any]]]  # by label, then by hyperparameter
    task: dict[str, Any]  # the user's own task settings
    config: Path  # to write


def plan_tuning(
    flags: Mapping[str, Any], config: StrPath | None, assignments: Assignments | None
) -> TunePlan:
    from_file = read_config(config)
    values, groups = split(from_file | read_assignments(assignments), flags, (*GROUPS, "search"))
    values = {"metric": DISTANCE} | values if values.get("suite") else values
    is_distance = canonical(str(values.get("metric"))) == DISTANCE
    options, task = (
        build(TuneOptions, _FOR_DISTANCE | values if is_distance else values, ""),
        dict(groups["task"]),
    )
    if options.measurement or task.pop("split", "validation") != "validation" or options.devices > 1:
        raise UqdiffError(
            "Tuning runs on validation cases and one device. Leave out measurement, task.split and devices."
        )
    if options.suite and (not is_distance or task or groups["prior"] or values.keys() & _SUITE_DECIDES):
        raise UqdiffError("--suite tunes for distance on its own tasks and priors. Leave those options out.")
    plans = []
    for part in parts_of(options.suite).values() if options.suite else [{}]:
        fixed, more = split(part, {}, GROUPS)
        fixed |= {"draws": options.draws, "cases": options.cases or fixed.get("cases")}
        own = replace(options, **fixed)
        more = {
            "task": more["task"] | task | {"split": "validation"},
            "prior": more["prior"] | groups["prior"],
        }
        plans.append(plan_from(own, groups | more, from_file))
    spaces = _spaces(plans[0], groups["search"], "calibrated" if is_distance else "solvers")
    out = options.out or Path("tuned", options.suite or plans[0].task.name)
    return TunePlan(
        options, plans, spaces, task, out if out.suffix in (".yaml", ".yml") else out / "config.yaml"
    )


def _spaces(plan: EvaluatePlan, own: dict[str, Any], group: str) -> dict[str, dict[str, list[Any]]]:
    """Return the ranges to search for each solver: the user's `own`, or else those in configs/<group>."""
    if own and len(plan.selected) > 1:
        raise UqdiffError(f"search.{next(iter(own))} needs a single --solver.")
    for name, space in own.items():
        _check_space(name, space)
    spaces = {}
    for label in plan.selected:
        choice = plan.choices[label]
        usual = configs.load(group, "search").get(choice.name, {}) if choice.built_in else {}
        if space := own or {name: space for name, space in usual.items() if name not in choice.overrides}:
            spaces[label] = space
        elif label not in plan.optional:
            raise UqdiffError(
                f"{label} has nothing to tune. Name a range, as in --set search.steps=[10,100]."
            )
    return spaces


def _check_space(name: str, space: Any) -> None:
    if not isinstance(space, list | tuple) or len(space) < 2:
        raise UqdiffError(f"search.{name} must be [low, high] or a list of choices, not {space!r}.")
    if len(space) == 2 and all(type(end) in (int, float) for end in space) and not space[0] < space[1]:
        raise UqdiffError(f"search.{name} is {space}, which must be [low, high].")
