"""Make a calibration from a stored run, and tell whether one applies to a run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from uqdiff.intervals.calibration import Calibration
from uqdiff.intervals.fitting import Example, Fitting
from uqdiff.intervals.likeness import ranges_of, traits
from uqdiff.intervals.pixels import Reconstruction, group_names
from uqdiff.intervals.risk import patients_needed
from uqdiff.observation import Geometry
from uqdiff.runs.identity import FINGERPRINTS
from uqdiff.runs.manifest import task_settings
from uqdiff.runs.maps import read_maps
from uqdiff.runs.store import Store
from uqdiff.support.errors import UqdiffError
from uqdiff.support.files import digest
from uqdiff.support.progress import progress
from uqdiff.tasks.presets import load_task


def setup_of(
    identity: Mapping[str, Any], entry: Mapping[str, Any], draws: int, geometry: Geometry
) -> dict[str, Any]:
    """Return all that decides the distribution of a case's draws, apart from the patient.

    `entry` is the solver's in the manifest, and `geometry` the first case's.
    """
    common = {"K": draws, "shape": identity["shape"], "data": identity["data"]}
    if "prior_hash" not in identity:  # other code made the draws, and its settings are unknown
        return {"made_by": "other code", **common, "task": {"noise": identity["task"]["noise"]}}
    task = load_task(identity["task"]["name"], stored=task_settings({"identity": identity}))
    solver = {"name": entry["title"], "revision": entry["revision"], **entry["hyperparameters"]}
    if entry["family"] == "custom":  # its title is a label, and its revision covers its code
        del solver["name"]
    code = identity.get(FINGERPRINTS, {})
    return {
        "made_by": "uqdiff evaluate",
        "prior": {
            "weights": identity["prior_hash"],
            "code": code.get("prior"),
            "precision": identity["precision"],
        },
        **common,
        "solver": solver,
        "task": task.acquisition.measuring(identity["shape"], geometry) | {"operator": code.get("operator")},
    }


def patients_of(case_list: Sequence[Mapping[str, Any]]) -> list[tuple[str, list[str]]]:
    """List each case's patient and marks. Release 0.1 stored no marks, so there the name must do."""
    return [(case["patient"], case.get("marks", [digest("patient", case["patient"])])) for case in case_list]


def stored_setup(store: Store, label: str, draws: int) -> dict[str, Any]:
    return setup_of(store.identity, store.manifest["solvers"][label], draws, store.case_file.geometry(0))


def fit_calibration(store: Store, label: str, entry: Mapping[str, Any], level: float) -> Calibration:
    """`entry` is the solver's in the run's summary."""
    by_patient = _cases_by_patient(store, label, entry, level)
    threshold, found = store.region_settings.threshold, []
    fitting = Fitting(level, threshold)

    def example(case: int) -> Example:
        maps = read_maps(store.maps_path(label), case)
        one = Reconstruction(maps["mean"].astype(float), maps["variance"].astype(float), store.domain)
        found.append(traits(one, entry["per_case"][case].get("misfit")))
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
        synthetic=store.manifest["synthetic"],
        traits=ranges_of(found),
        marks=sorted({mark for _, marks in patients_of(store.case_list) for mark in marks}),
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
