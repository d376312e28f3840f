"""The settings of each modality's tasks and data, and the task presets. Imports nothing heavy."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from uqdiff import configs
from uqdiff.options import choose
from uqdiff.settings import Count, NonNegative, build, settings


@settings
class Measurement:
    """The `task.*` settings that every modality has."""

    noise: NonNegative  # standard deviation, in the measurement's units
    split: Literal["test", "validation"] = "test"  # validation: the patients kept for choosing settings


@settings
class CTMeasurement(Measurement):
    views: Annotated[int, Field(ge=1, le=720)]


@settings
class CTData:
    """The `data.*` settings of CT. They are chosen at training and travel with the prior."""

    window: tuple[float, float] = (-1000.0, 1000.0)  # the HU that map to 0 and 1
    slice_mm: Annotated[float, Field(ge=0.1)] = 1.0

    def __post_init__(self) -> None:
        if self.window[0] >= self.window[1]:
            raise ValueError(f"the window {list(self.window)} must be [low, high]")


MEASUREMENTS: dict[str, type[Measurement]] = {"ct": CTMeasurement}
DATA_SETTINGS: dict[str, type[Any]] = {"ct": CTData}


@dataclass(frozen=True)
class Task:
    name: str
    modality: str
    dataset: str
    solver_settings: str  # the file in configs/solvers
    cases: Count
    measurement: Measurement


def load_task(name: str, overrides: dict[str, Any]) -> Task:
    name = choose("task", name, configs.names("tasks"))
    preset = configs.load("tasks", name)
    measurement = build(MEASUREMENTS[preset["modality"]], preset.pop("task") | overrides, "task.")
    return Task(name=name, measurement=measurement, **preset)
