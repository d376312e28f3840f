"""Score draws that other code made, by storing them as a run."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqdiff import __version__
from uqdiff.arrays import numbers, read_arrays
from uqdiff.errors import UqdiffError, unknown
from uqdiff.experiment import Experiment
from uqdiff.files import claimed, digest
from uqdiff.modalities import Arrays, Modality
from uqdiff.operators.base import Operator
from uqdiff.operators.matrix import Matrix
from uqdiff.priors.base import Shape
from uqdiff.report.publish import publish
from uqdiff.report.tracking import Mode
from uqdiff.settings import plain
from uqdiff.store.create import open_for_writing
from uqdiff.store.run import MANIFEST, Run, Store
from uqdiff.tasks import Measurement

_PHYSICS = ("measurements", "operator", "noise")
_KEYS = ("samples", "truth", *_PHYSICS, "data_range")


class _Given(Modality):
    offset, scale = 0.0, 1.0

    def __init__(self, matrix: Matrix | None, data_range: float | None) -> None:
        self._matrix, self._data_range = matrix, data_range

    def operator(self, measurement: Any, shape: Shape, arrays: Arrays) -> Operator:
        assert self._matrix is not None
        return self._matrix

    def baseline(self, operator: Any, y: Tensor, sigma_y: float) -> Tensor:
        return super().baseline(operator, y, 0)  # the images' scale is unknown, so no ridge

    def data_range(self, truth: Tensor) -> float | None:
        return self._data_range


def run_scoring(file: Path, out: Path | None, mode: Mode | None) -> Run:
    arrays, label = read_arrays(file, "samples", "truth"), file.stem.lstrip(".") or "draws"
    for name in arrays.keys() - _KEYS:
        if "Did you mean" in str(error := unknown(f"array in {file}:", name, _KEYS)):
            raise error  # a near miss would silently drop figures
    samples, truth = _draws(arrays, file)
    (cases, draws), shape = samples.shape[:2], truth.shape[1:]
    data_range = _scalar(arrays, "data_range", file) if "data_range" in arrays else None
    if data_range is not None and not (
        data_range > 0 and -0.01 <= truth.min() / data_range <= truth.max() / data_range <= 1.01
    ):
        found = f"`truth` runs from {truth.min():g} to {truth.max():g}"
        raise UqdiffError(
            f"`data_range` in {file} is {data_range:g}, but {found}. Shift it into [0, data_range]."
        )
    y, matrix, noise = _physics(arrays, file, cases, shape)
    experiment = Experiment(_Given(matrix, data_range), Measurement(noise=noise), shape)

    def records() -> Iterator[Arrays]:
        for case in range(cases):
            if y is None:
                yield {"truth": truth[case]}
            else:
                record = {"truth": truth[case], "measurement": y[case], "sigma_y": np.array(noise)}
                yield record | experiment.references(record)

    physics = [arrays[name].tobytes() for name in _PHYSICS if name in arrays]
    identity = {
        "task": {"name": "score", "modality": "given", **plain(experiment.measurement)},
        "seed": 0,
        "cases": cases,
        "shape": list(shape),
        "data": {"data_range": data_range},
        "data_hash": digest(truth.tobytes(), *physics),
    }
    case_list = [{"patient": f"case {case}", "name": "", "boxes": []} for case in range(cases)]
    about = {"synthetic": False, "data": str(file), "prior": None, "versions": {"uqdiff": __version__}}
    entry = {"solver": label, "title": label, "family": "custom", "revision": digest(samples.tobytes())}
    out = out or Path("runs", f"score-{digest(identity, entry)[:8]}")
    with claimed(out):
        most = max(draws, Store(out).draws) if (out / MANIFEST).exists() else draws
        entries: dict[str, Any] = {label: entry | {"hyperparameters": {}}}
        store = open_for_writing(
            out, identity, about | {"case_list": case_list}, entries, [label], most, records
        )
        folder = store.chunks(label)
        for chunk in folder.missing(draws):
            block = samples[chunk.cases.start : chunk.cases.stop, chunk.draws.start : chunk.draws.stop]
            folder.write(chunk, block.reshape(-1, *shape), {})
        publish(store, experiment, [label], mode)
    return Run(out)


def _draws(arrays: Arrays, file: Path) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """[N, K, C, H, W] and [N, C, H, W]."""
    samples, truth = (
        numbers(arrays[name], f"`{name}` in {file}", np.float32) for name in ("samples", "truth")
    )
    if samples.ndim < 2 or (*samples.shape[:1], *samples.shape[2:]) != truth.shape:
        found = f"they are {list(samples.shape)} and {list(truth.shape)}"
        raise UqdiffError(f"In {file}, `samples` must be [N, K, ...] and `truth` [N, ...], but {found}.")
    if samples.shape[1] < 2:
        raise UqdiffError(f"{file} has K = 1 draw a case, but a variance needs at least 2.")
    axes = (1, 1, 1, *truth.shape[1:])
    shape = (math.prod(axes[:-2]), *axes[-2:])
    if shape[2] <= 4 < min(shape[:2]):
        raise UqdiffError(f"The images in {file} are {list(shape)}. Put the channels first: [C, H, W].")
    return samples.reshape(*samples.shape[:2], *shape), truth.reshape(-1, *shape)


def _physics(
    arrays: Arrays, file: Path, cases: int, shape: Shape
) -> tuple[NDArray[np.float64] | None, Matrix | None, float | None]:
    missing = [name for name in _PHYSICS if name not in arrays]
    if len(missing) == len(_PHYSICS):
        return None, None, None
    if missing:
        raise UqdiffError(f"{file} has no `{missing[0]}`. Give all of `{'`, `'.join(_PHYSICS)}`, or none.")
    y, matrix = (numbers(arrays[name], f"`{name}` in {file}") for name in _PHYSICS[:2])
    if y.ndim != 2 or len(y) != cases or matrix.shape != (y.shape[1], math.prod(shape)) or not matrix.any():
        raise UqdiffError(
            f"In {file}, `measurements` must be [{cases}, m] and `operator` [m, {math.prod(shape)}] and not "
            f"all zero, but they are {list(y.shape)} and {list(matrix.shape)}."
        )
    return y, Matrix(torch.from_numpy(matrix), shape), _scalar(arrays, "noise", file)


def _scalar(arrays: Arrays, name: str, file: Path) -> float:
    values = numbers(arrays[name], f"`{name}` in {file}")
    if values.size != 1 or values.item() < 0:
        raise UqdiffError(f"`{name}` in {file} must be one number that is not negative.")
    return float(values.item())
