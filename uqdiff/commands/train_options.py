"""The options of `train`, checked before anything heavy is imported."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from uqdiff import configs
from uqdiff.errors import UqdiffError
from uqdiff.options import Assignments, CommonOptions, StrPath, choose, read_assignments, read_config, split
from uqdiff.settings import MAX_SIZE, Count, build, settings
from uqdiff.tasks import DATA_SETTINGS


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
    modality: str
    dataset: str
    kind: str  # of model
    size: int
    out: Path
    data: Any  # the modality's data settings
    model: dict[str, Any]
    train: dict[str, Any]


def plan_training(
    flags: Mapping[str, Any], config: StrPath | None, assignments: Assignments | None
) -> TrainPlan:
    values, groups = split(
        read_config(config) | read_assignments(assignments), flags, ("data", "model", "train")
    )
    options = build(TrainOptions, values, "")
    modality = choose("task", options.task, configs.names("priors"))
    preset = configs.load("priors", modality)
    profile = preset["profiles"][choose("profile", options.profile, preset["profiles"])]
    kinds = [key for key in profile if key not in ("size", "train")]
    kind = choose("model", options.model or kinds[0], kinds)
    if modality == "toy" and options.size:
        raise UqdiffError("The toy has a fixed size. Leave out --size, or choose another --task.")
    steps = {"steps": options.steps} if options.steps else {}
    return TrainPlan(
        options=options,
        modality=modality,
        dataset=preset["dataset"],
        kind=kind,
        size=options.size or profile["size"],
        out=options.out or Path("priors", modality),
        data=build(DATA_SETTINGS[modality], groups["data"], "data."),
        model=profile[kind] | groups["model"],
        train=profile["train"] | groups["train"] | steps,
    )
