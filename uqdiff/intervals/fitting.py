"""Fit the factors of a calibration, one patient after another."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from uqdiff.intervals.calibration import MARKED
from uqdiff.intervals.pixels import Reconstruction
from uqdiff.intervals.regions import read_regions, stand_in_sides, stand_ins
from uqdiff.intervals.risk import Risk
from uqdiff.places import Array, Region
from uqdiff.rng import Purpose, stream


class Example(NamedTuple):
    """A case that has a truth."""

    case: int
    reconstruction: Reconstruction
    truth: Tensor  # [C, H, W], in the data's units
    regions: Sequence[Region]
    draws: Callable[[], Iterable[Tensor]]  # yields the finite ones, in pieces


class Fitting:
    """`threshold` is that of the regions' areas."""

    def __init__(self, level: float, threshold: float | None) -> None:
        self._level, self._threshold = level, threshold
        self.pixels: dict[str, Risk] = defaultdict(Risk)  # by group
        self._regions: dict[tuple[str, str], Risk] = defaultdict(Risk)  # by kind and quantity

    def add_patient(self, examples: Iterable[Example]) -> None:
        pixels: dict[str, list[Array]] = defaultdict(list)
        regions: dict[tuple[str, str], list[float]] = defaultdict(list)
        for example in examples:
            found = example.reconstruction
            truth = found.domain.view(example.truth.double()).numpy()
            scores = abs(truth - found.mean) / found.scale
            for group, mask in found.groups.items():
                pixels[group].append(scores[mask])
            rng = stream(0, Purpose.STAND_INS, example.case)
            kinds = {
                str(side): [*stand_ins(truth.mean(0), side, rng)] for side in stand_in_sides(truth.shape)
            }
            for kind, own in (kinds | {MARKED: [*example.regions]}).items():
                for reading in read_regions(own, example.draws(), example.truth, found, self._threshold):
                    for name, quantity in reading.quantities.items():
                        regions[kind, name].append(quantity.score)
        for group, parts in pixels.items():
            self.pixels[group].add_patient(np.concatenate(parts))
        for key, values in regions.items():
            self._regions[key].add_patient(values)

    def pixel_factors(self) -> dict[str, float]:
        """Return the factors of the groups that enough patients have."""
        return {group: factor for group, risk in self.pixels.items() if (factor := risk.factor(self._level))}

    def region_factors(self) -> dict[str, dict[str, float]]:
        """Return those of the marked regions if enough patients have one, and else those of the stand-ins."""
        factors: dict[str, dict[str, float]] = defaultdict(dict)
        for (kind, name), risk in self._regions.items():
            if factor := risk.factor(self._level):
                factors[kind][name] = factor
        return {MARKED: factors[MARKED]} if MARKED in factors else dict(factors)
