"""Fit a calibration on a stored run, one patient after another, and record what it holds for."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from uqdiff.conformal.calibration import MARKED, Calibration, SizeGroup
from uqdiff.conformal.pixels import Reconstruction, group_names
from uqdiff.conformal.regions import read_regions, stand_in_sides, stand_ins
from uqdiff.conformal.risk import Risk, bounds_of, patients_needed
from uqdiff.conformal.setup import measurement_statistics, ranges_of, setup_of, shift_statistics
from uqdiff.regions import Array, Region
from uqdiff.rng import Purpose, stream
from uqdiff.runs.store import Store, read_maps
from uqdiff.support.errors import UqdiffError
from uqdiff.support.progress import progress


def fit_calibration(store: Store, label: str, entry: Mapping[str, Any], level: float) -> Calibration:
    """`entry` is the solver's in the run's summary."""
    by_patient = _cases_by_patient(store, label, entry, level)
    threshold, found, setups, grid_errors = store.region_settings.threshold, [], [], []
    fitting = Fitting(level, threshold)

    def example(case: int) -> Example:
        maps = read_maps(store.maps_path(label), case)
        one = Reconstruction(maps["mean"].astype(float), maps["variance"].astype(float), store.domain)
        about = store.case_file.physics(case, store.manifest.task_settings)
        found.append(
            shift_statistics(one, entry["per_case"][case].get("misfit")) | measurement_statistics(about)
        )
        grid_errors.append(about.grid_error)
        if (setup := setup_of(store.manifest, label, entry["draws"], about.geometry)) not in setups:
            setups.append(setup)
        draws = partial(store.finite_draws, label, case, entry["draws"])
        return Example(case, one, torch.as_tensor(store.case_file.truth(case)), store.regions(case), draws)

    for cases in progress(by_patient.values(), "Calibrating", unit="patient"):
        fitting.add_patient(map(example, cases))
    names, factors = group_names(store.domain), fitting.pixel_factors()
    if not factors:
        raise UqdiffError(f"No group of pixels occurs in {patients_needed(level)} patients. Add patients.")
    pixels = [side for case in range(store.cases) if (side := store.pixel_mm(case))]
    return Calibration(
        level=level,
        guarantee=_guarantee(level, len(by_patient), names, [*factors]),
        patients=len(by_patient),
        cases=store.cases,
        factors={name: factors.get(name, max(factors.values())) for name in names},
        group_patients={name: fitting.pixels[name].patients for name in names},
        regions=fitting.region_factors(),
        threshold=threshold,
        setup=setups[0],
        other_tasks=[setup["task"] for setup in setups[1:]],
        synthetic=store.manifest.synthetic,
        traits=ranges_of(found),
        marks=sorted({one for case in store.case_list for one in case.marks}),
        size_groups=fitting.size_groups(),
        marked_pixels=(min(marked), max(marked)) if (marked := fitting.marked_pixels) else None,
        pixel_mm=float(np.median(pixels)) if pixels else None,
        grid_error=float(f"{np.median(grid_errors):.3g}"),
    )


def _cases_by_patient(
    store: Store, label: str, entry: Mapping[str, Any], level: float
) -> dict[str, list[int]]:
    if store.case_file.truth(0) is None:
        raise UqdiffError(f"{store.path} has no ground truths. Calibrate on a run of images from --data.")
    if lost := store.cases - entry["scored_cases"]:
        raise UqdiffError(
            f"{label} diverged on {lost} cases. To leave them out would void the guarantee, "
            "so use other settings."
        )
    by_patient = defaultdict(list)
    for case, patient in enumerate(store.patients):
        by_patient[patient].append(case)
    if len(by_patient) < (needed := patients_needed(level)):
        raise UqdiffError(
            f"The level {level:g} needs at least {needed} patients, and {store.path} has {len(by_patient)} "
            f"(in {store.cases} cases). Slices of one patient count once. Add patients, or lower --level."
        )
    return by_patient


def _guarantee(level: float, patients: int, names: Sequence[str], covered: Sequence[str]) -> str:
    rare = [name for name in names if name not in covered]
    but = f", but not in {' or '.join(rare)}, which too few of them have" if rare else ""
    return (
        f"On average over new patients from the same population as these {patients}, the intervals hold at "
        f"least {100 * level:g}% of the true pixel values in each group ({', '.join(covered)}){but}."
    )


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
        self.lesions: dict[float, dict[str, list[list[float]]]] = {}  # by diameter, quantity and patient
        self.marked_pixels: list[float] = []

    def add_patient(self, examples: Iterable[Example]) -> None:
        pixels: dict[str, list[Array]] = defaultdict(list)
        regions: dict[tuple[str, str], list[float]] = defaultdict(list)
        lesions: dict[tuple[float, str], list[float]] = defaultdict(list)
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
            self.marked_pixels += [region.size for region in example.regions if not region.inserted]
            for kind, own in (kinds | {MARKED: [*example.regions]}).items():
                for reading in read_regions(own, example.draws(), example.truth, found, self._threshold):
                    for name, quantity in reading.quantities.items():
                        if not (inserted := reading.region.inserted):
                            regions[kind, name].append(abs(quantity.error) / quantity.scale)
                        elif inserted.hu is not None:
                            lesions[inserted.diameter_mm, name].append(quantity.error / quantity.unit)
        for (diameter, name), errors in lesions.items():
            self.lesions.setdefault(diameter, defaultdict(list))[name].append(errors)
        for group, parts in pixels.items():
            self.pixels[group].add_patient(np.concatenate(parts))
        for key, values in regions.items():
            self._regions[key].add_patient(values)

    def pixel_factors(self) -> dict[str, float]:
        """Return the factors of the groups that enough patients have."""
        return {group: factor for group, risk in self.pixels.items() if (factor := risk.factor(self._level))}

    def size_groups(self) -> list[SizeGroup]:
        """Return the groups of inserted lesions that enough patients have. Bounds enclose the estimate."""
        groups = []
        for diameter, errors in sorted(self.lesions.items()):
            ends = {name: found for name, own in errors.items() if (found := bounds_of(own, self._level))}
            if offsets := {name: (min(low, 0), max(high, 0)) for name, (low, high) in ends.items()}:
                groups.append(SizeGroup(diameter_mm=diameter, patients=len(errors["mean"]), offsets=offsets))
        return groups

    def region_factors(self) -> dict[str, dict[str, float]]:
        """Return those of the marked regions if enough patients have one, and else those of the stand-ins."""
        factors: dict[str, dict[str, float]] = defaultdict(dict)
        for (kind, name), risk in self._regions.items():
            if factor := risk.factor(self._level):
                factors[kind][name] = factor
        return {MARKED: factors[MARKED]} if MARKED in factors else dict(factors)
