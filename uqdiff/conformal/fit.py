"""Fit a calibration on a stored run, one patient after another, and record what it holds for."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from uqdiff.conformal.calibration import MARKED, Calibration
from uqdiff.conformal.pixels import Reconstruction, group_names
from uqdiff.conformal.regions import read_regions, stand_in_sides, stand_ins
from uqdiff.conformal.risk import Risk, patients_needed
from uqdiff.conformal.shift import ranges_of, shift_statistics
from uqdiff.observation import Geometry
from uqdiff.options import EvaluateOptions
from uqdiff.regions import Array, Region
from uqdiff.rng import Purpose, stream
from uqdiff.runs.manifest import Manifest
from uqdiff.runs.store import Store, read_maps
from uqdiff.support.declaring import Kept, declared
from uqdiff.support.errors import UqdiffError
from uqdiff.support.progress import progress
from uqdiff.tasks.presets import load_task


def setup_of(manifest: Manifest, label: str, draws: int, geometry: Geometry) -> dict[str, Any]:
    """Return all that decides the distribution of a solver's draws, apart from the patient.

    `geometry` is the first case's.
    """
    identity, entry, code = manifest.identity, manifest.solvers[label], manifest.fingerprints
    common = {"K": draws, "shape": identity["shape"], "data": identity["data"]}
    if not manifest.command:  # other code made the draws, and its settings are unknown
        return {"made_by": "other code", **common, "task": {"noise": manifest.task_settings["noise"]}}
    task = load_task(manifest.task, stored=manifest.task_settings)
    solver = {"name": entry["title"], "revision": entry["revision"], **entry["hyperparameters"]}
    if entry["family"] == "custom":  # its title is a label, and its revision covers its code
        del solver["name"]
    prior = {"weights": identity["prior_hash"], "code": code.get("prior"), "precision": identity["precision"]}
    further = declared(EvaluateOptions, Kept.IDENTITY).keys() & identity.keys() - {"seed", "precision"}
    return {
        "made_by": "uqdiff evaluate",
        **{name: identity[name] for name in further},
        "prior": prior,
        **common,
        "solver": solver,
        "task": task.acquisition.measuring(manifest.shape, geometry) | {"operator": code.get("operator")},
    }


def stored_setup(store: Store, label: str, draws: int) -> dict[str, Any]:
    return setup_of(store.manifest, label, draws, store.case_file.geometry(0))


def fit_calibration(store: Store, label: str, entry: Mapping[str, Any], level: float) -> Calibration:
    """`entry` is the solver's in the run's summary."""
    by_patient = _cases_by_patient(store, label, entry, level)
    threshold, found = store.region_settings.threshold, []
    fitting = Fitting(level, threshold)

    def example(case: int) -> Example:
        maps = read_maps(store.maps_path(label), case)
        one = Reconstruction(maps["mean"].astype(float), maps["variance"].astype(float), store.domain)
        found.append(shift_statistics(one, entry["per_case"][case].get("misfit")))
        draws = partial(finite_draws, store, label, case, entry["draws"])
        return Example(case, one, torch.as_tensor(store.case_file.truth(case)), store.regions(case), draws)

    for cases in progress(by_patient.values(), "Calibrating", unit="patient"):
        fitting.add_patient(map(example, cases))
    names, factors = group_names(store.domain), fitting.pixel_factors()
    if not factors:
        raise UqdiffError(f"No group of pixels occurs in {patients_needed(level)} patients. Add patients.")
    return Calibration(
        level=level,
        guarantee=_guarantee(level, len(by_patient), names, [*factors]),
        patients=len(by_patient),
        cases=store.cases,
        factors={name: factors.get(name, max(factors.values())) for name in names},
        group_patients={name: fitting.pixels[name].patients for name in names},
        regions=fitting.region_factors(),
        threshold=threshold,
        setup=stored_setup(store, label, entry["draws"]),
        synthetic=store.manifest.synthetic,
        traits=ranges_of(found),
        marks=sorted({one for case in store.case_list for one in case.marks}),
    )


def finite_draws(store: Store, label: str, case: int, draws: int) -> Iterator[Tensor]:
    for piece in map(torch.from_numpy, store.chunks(label).samples(case, draws)):
        yield piece[piece.isfinite().flatten(1).all(1)]


def _cases_by_patient(
    store: Store, label: str, entry: Mapping[str, Any], level: float
) -> dict[str, list[int]]:
    if store.case_file.truth(0) is None:
        raise UqdiffError(f"{store.path} has no truths. Calibrate on a run of images from --data.")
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
        f"On average over new patients who are drawn like these {patients}, the intervals hold at least "
        f"{100 * level:g}% of the true pixel values in each group ({', '.join(covered)}){but}."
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
