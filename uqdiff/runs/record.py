"""A run's cases in `cases.h5`. No other module knows the keys of that file."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqdiff.observation import Case, Geometry
from uqdiff.references.base import Marginals
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import new_hdf5
from uqdiff.tasks.scanner import Scanner

CASES = "cases.h5"
_GEOMETRY = [field.name for field in fields(Geometry)]
_EXACT = ("mean", "variance", "observed", "directions")


class Record(NamedTuple):
    """A case, with what its draws are compared with."""

    case: Case
    baseline: Tensor | None = None
    exact: Marginals | None = None


class CaseFile:
    """The cases of the run in `folder`. `listed` gives each one's patient, name and boxes."""

    def __init__(self, folder: Path, listed: list[Mapping[str, Any]]) -> None:
        self.path, self._listed = folder / CASES, listed

    def __len__(self) -> int:
        if not self.path.exists():
            return 0
        with self._opened() as file:
            return len(file)

    def truth(self, index: int) -> NDArray[np.float32] | None:
        return self._arrays(index, ["truth"]).get("truth")

    def geometry(self, index: int) -> Geometry:
        return Geometry(**self._arrays(index, _GEOMETRY))

    def case(self, index: int, scanner: Scanner) -> Case:
        """Read a case. `scanner` makes its operator and its noise model again."""
        arrays = self._arrays(index, ["truth", "measurement", "held_out_measurement", "sigma_y", *_GEOMETRY])
        geometry = Geometry(**{name: arrays[name] for name in _GEOMETRY if name in arrays})
        observation = held_out = None
        if "measurement" in arrays:
            level = float(arrays["sigma_y"])
            observation = scanner.observation(geometry, level, arrays["measurement"])
            held_out = scanner.held_out(geometry, level, arrays.get("held_out_measurement"))
        truth, about = torch.from_numpy(arrays["truth"]) if "truth" in arrays else None, self._listed[index]
        boxes = [tuple(box) for box in about["boxes"]]
        return Case(index, observation, truth, about["patient"], about["name"], boxes, held_out, geometry)

    def record(self, index: int, scanner: Scanner) -> Record:
        arrays = self._arrays(index, ["baseline", *(f"exact_{name}" for name in _EXACT)])
        tensors = {key.removeprefix("exact_"): torch.from_numpy(v).double() for key, v in arrays.items()}
        baseline, parts = tensors.pop("baseline", None), dict[str, Any](tensors)
        return Record(self.case(index, scanner), baseline, Marginals(**parts) if parts else None)

    @contextmanager
    def extended(self, records: Iterable[Record]) -> Iterator[None]:
        """Write the file anew with `records` added. It takes the old one's place when the block ends."""
        with new_hdf5(self.path) as file:
            if self.path.exists():
                with self._opened() as old:
                    for name in old:
                        old.copy(name, file)
            for record in records:
                for key, values in _as_arrays(record).items():
                    file.create_dataset(f"{record.case.index}/{key}", data=values, fletcher32=values.ndim > 0)
            yield

    def _arrays(self, index: int, keys: list[str]) -> dict[str, NDArray[Any]]:
        with self._opened() as file:
            group = file[str(index)]
            return {key: np.asarray(group[key][()]) for key in group if key in keys}

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with h5py.File(self.path, locking=False) as file:
                yield file
        except (OSError, KeyError):
            raise UqdiffError(f"{self.path} is damaged. Delete it and run the command again.") from None


def _as_arrays(record: Record) -> dict[str, NDArray[Any]]:
    case = record.case
    values: dict[str, Any] = {"truth": case.truth, "baseline": record.baseline, **case.geometry.arrays}
    if case.observation:
        values |= {"measurement": case.observation.y, "sigma_y": case.observation.noise.level}
    if case.held_out:
        values["held_out_measurement"] = case.held_out.y
    if record.exact:
        values |= {f"exact_{name}": getattr(record.exact, name) for name in _EXACT}
    return {key: np.asarray(value) for key, value in values.items() if value is not None}
