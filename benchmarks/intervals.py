"""Calibrated intervals over random splits of real patients, and on real lesions.

    python -m benchmarks.intervals RUN [RUN ...] [--nodules DIR --tumours DIR]

Each RUN has one solver, and one slice of each patient. The lesions are read with a calibration on all of the
first. Nodules are taken from every patient, even those that the prior was trained on.
"""

import argparse
import json
import shutil
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import uqdiff
from benchmarks.common import prepare
from uqdiff.conformal.apply import ALL, Coverage
from uqdiff.conformal.calibration import read_calibration
from uqdiff.conformal.pixels import Reconstruction
from uqdiff.conformal.risk import Risk
from uqdiff.conformal.shift import ranges_of, shift, shift_statistics
from uqdiff.runs.store import Store, read_maps

LEVEL, SPLITS, FITTED = 0.9, 200, 24


def print_splits(store: Store, file: Path) -> None:
    (label, entry), *_ = store.summary()["solvers"].items()
    whole, rng, cases = read_calibration(file), np.random.default_rng(0), []
    for case in range(store.cases):
        maps = read_maps(store.maps_path(label), case)
        found = Reconstruction(maps["mean"].astype(float), maps["variance"].astype(float), store.domain)
        cases.append((found, np.asarray(store.case_file.truth(case), float)))
    about = [
        shift_statistics(found, scores["misfit"])
        for (found, _), scores in zip(cases, entry["per_case"], strict=True)
    ]
    figures: dict[str, list[float]] = defaultdict(list)
    for _ in range(SPLITS):
        fitted, tested = np.split(rng.permutation(len(cases)), [FITTED])
        risks: dict[str, Risk] = defaultdict(Risk)
        for found, truth in (cases[case] for case in fitted):
            for group, mask in found.groups.items():
                risks[group].add_patient((abs(truth - found.mean) / found.scale)[mask])
        factors: dict[str, Any] = {group: risk.factor(LEVEL) for group, risk in risks.items()}
        check = Coverage(replace(whole, factors=factors), [*map(str, tested)])
        for case in tested:
            found, truth = cases[case]
            check.add(str(case), found, truth, entry["draws"])
        result, ranges = check.result(), ranges_of([about[case] for case in fitted])
        figures["before"].append(result["groups"][ALL]["coverage_before"])
        for group, one in result["groups"].items():
            figures[group].append(one["coverage"])
        figures["width in HU"].append(store.domain.physical_scale * result["groups"][ALL]["width"])
        figures["constant width"].append(store.domain.physical_scale * result["constant_width"])
        figures["warned"] += [bool(shift(about[case], ranges)) for case in tested]
    print(label, ", ".join(f"{name} {np.mean(values):.3f}" for name, values in figures.items()))
    print("  5% and 95% of the splits' coverage:", np.quantile(figures[ALL], [0.05, 0.95]).round(3))


def print_lesions(store: Store, file: Path, task: str, data: Path, cases: int, folder: Path) -> None:
    prior = shutil.copytree(store.manifest.options["prior"], folder / f"prior-{task}")
    about = json.loads((prior / "prior.json").read_text(encoding="utf-8"))
    about |= {"patients": {"training": [], "validation": []}, "marks": {}}
    (prior / "prior.json").write_text(json.dumps(about), encoding="utf-8")
    options: dict[str, Any] = {
        "task": task,
        "data": data,
        "cases": cases,
        "prior": prior,
        "calibration": file,
    }
    run = uqdiff.evaluate(solver=store.labels[0], out=store.path.with_name(task), **options)
    entry = run.summary["solvers"][store.labels[0]]
    regions, unlike_cases = entry["regions"], entry["calibration"]["unlike_cases"]
    sizes = np.quantile([region["pixels"] for region in regions], [0, 0.5, 1]).round(1)
    print(f"{task}: {len(regions)} regions of {run.summary['patients']} patients; pixels {sizes}")
    for name in ("mean", "area"):
        width = np.median([r[name]["high"] - r[name]["low"] for r in regions])
        held = sum(r[name]["low"] <= r[name]["truth"] <= r[name]["high"] for r in regions)
        print(f"  {name}: {held} held; median width {width:.3g}")
    print(f"  pixels: {entry['calibrated_coverage']:.3f} held; {len(unlike_cases)} cases warned of")


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--nodules", type=Path)
    parser.add_argument("--tumours", type=Path)
    parser.add_argument("--cases", type=int, nargs=2, default=(16, 11), help="of nodules, and of tumours")
    options = parser.parse_args()
    files = [
        uqdiff.calibrate(run, level=LEVEL, out=folder / f"{n}.json") for n, run in enumerate(options.runs)
    ]
    for run, file in zip(options.runs, files, strict=True):
        print_splits(Store(run), file)
    for task, data, cases in zip(
        ("ct_nodules", "ct_ood"), (options.nodules, options.tumours), options.cases, strict=True
    ):
        if data:
            print_lesions(Store(options.runs[0]), files[0], task, data, cases, folder)


if __name__ == "__main__":
    prepare()
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
