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

    noise: NonNegative | None  # the deviation of a measured value, complex or real; None: the scan's own
    split: Literal["test", "validation"] = "test"  # validation: the patients kept for choosing settings
    truth: Literal["data", "prior"] = "data"  # prior: drawn from the prior, so that only the solver is judged
    held_out: Annotated[float, Field(ge=0, le=0.5)] = 0.1  # the share of a --measurement kept for the check


@settings
class ToyMeasurement(Measurement):
    noise: NonNegative
    operator: Literal["identity", "dct"]


@settings
class CTMeasurement(Measurement):
    noise: NonNegative
    views: Annotated[int, Field(ge=1, le=720)]


@settings
class MRIMeasurement(Measurement):
    acceleration: Annotated[float, Field(ge=1, le=32)]
    kspace: Literal["measured", "simulated"] = "measured"


@settings
class ScatterMeasurement(Measurement):
    noise: NonNegative
    receivers: Annotated[int, Field(ge=2, le=720)]
    transmitters: Annotated[int, Field(ge=1, le=60)] = 20


@settings
class NoSettings:
    pass


@settings
class MRIData:
    trim: Annotated[int, Field(ge=0)] = 5  # slices left out at each end of a volume


@settings
class CTData:
    """The `data.*` settings of CT. They are chosen at training and travel with the prior."""

    window: tuple[float, float] = (-1000.0, 1000.0)  # the HU that map to 0 and 1
    slice_mm: Annotated[float, Field(ge=0.1)] = 1.0

    def __post_init__(self) -> None:
        if self.window[0] >= self.window[1]:
            raise ValueError(f"the window {list(self.window)} must be [low, high]")


MEASUREMENTS: dict[str, type[Measurement]] = {
    "toy": ToyMeasurement,
    "ct": CTMeasurement,
    "mri": MRIMeasurement,
    "scatter": ScatterMeasurement,
    "custom": Measurement,
}
DATA_SETTINGS: dict[str, type[Any]] = {
    "toy": NoSettings,
    "ct": CTData,
    "mri": MRIData,
    "scatter": NoSettings,
    "custom": NoSettings,
}


@dataclass(frozen=True)
class Task:
    name: str
    modality: str
    dataset: str
    presets: str  # the file in configs/solvers
    published: str | None  # the file in configs/published
    cases: Count
    measurement: Measurement


def load_task(name: str, overrides: dict[str, Any]) -> Task:
    name = choose("task", name, configs.names("tasks"))
    preset = configs.load("tasks", name)
    measurement = build(MEASUREMENTS[preset["modality"]], preset.pop("task") | overrides, "task.")
    return Task(name=name, measurement=measurement, **preset)
