"""The files of a run's maps. Those of a user's measurement are in the units of the user's file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from uqdiff.support.errors import UqdiffError

_SCALE = "scale"  # [N], by which the images were multiplied; a file without it holds them as they are stored


def write_maps(file: Any, maps: Mapping[str, Tensor], case: int, cases: int, scale: float) -> None:
    if scale != 1 and _SCALE not in file:
        file[_SCALE] = np.ones(cases)
    if _SCALE in file:
        file[_SCALE][case] = scale
    for name, values in maps.items():
        if name not in file:
            file.create_dataset(name, (cases, *values.shape), np.float32, fillvalue=np.nan)
        file[name][case] = values.numpy() * _factor(name, scale)


def read_maps(path: Path, case: int) -> dict[str, NDArray[np.floating]]:
    """Return a case's maps in the units of the stored draws, which are those of the summary."""
    try:
        with h5py.File(path, locking=False) as file:
            maps = {name: values[case] for name, values in file.items()}
    except (OSError, KeyError):
        raise UqdiffError(
            f"{path} is damaged. Delete it and run the command again to make it anew."
        ) from None
    scale = float(maps.pop(_SCALE, 1))
    return {name: values / _factor(name, scale) for name, values in maps.items()}


def _factor(name: str, scale: float) -> float:
    return scale**2 if name.endswith("variance") else scale
