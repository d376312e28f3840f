"""The options of `train`, checked before anything heavy is imported."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from uqdiff import configs
from uqdiff.commands.options import Assignments, CommonOptions, StrPath, read_assignments, read_config, split
from uqdiff.domains import Domain, domain_class
from uqdiff.support.errors import UqdiffError
from uqdiff.support.names import choose
from uqdiff.support.settings import MAX_SIZE, Count, build, settings


@settings
class TrainOptions(CommonOptions):
    task: str = "toy"
    model: str | None = None
    profile: str = "small"
    size: Annotated[int, Field(ge=8, le=MAX_SIZE)] | None = None
    steps: Count | None = None


@dataclass(frozen=True)
class TrainPlan:
    options: TrainOptions
    domain: Domain
    dataset: str
    kind: str  # of model
    size: int
    out: Path
    model: dict[str, Any]
    train: dict[str, Any]


def plan_training(
    flags: Mapping[str, Any], config: StrPath | None, assignments: Assignments | None
) -> TrainPlan:
    values, groups = split(
        read_config(config) | read_assignments(assignments), flags, ("data", "model", "train")
    )
    options = build(TrainOptions, values, "")
    name = choose("task", options.task, configs.names("priors"))
    preset, domain = configs.load("priors", name), build(domain_class(name), groups["data"], "data.")
    profile = preset["profiles"][choose("profile", options.profile, preset["profiles"])]
    kinds = [key for key in profile if key not in ("size", "train")]
    kind = choose("model", options.model or kinds[0], kinds)
    if domain.fixed_shape and options.size:
        raise UqdiffError(f"The task {name} has a fixed size. Leave out --size, or choose another --task.")
    steps = {"steps": options.steps} if options.steps else {}
    return TrainPlan(
        options=options,
        domain=domain,
        dataset=preset["dataset"],
        kind=kind,
        size=options.size or profile["size"],
        out=options.out or Path("priors", name),
        model=profile[kind] | groups["model"],
        train=profile["train"] | groups["train"] | steps,
    )
