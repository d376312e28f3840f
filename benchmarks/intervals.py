"""Calibrated pixel intervals over random splits of real patients, beside rivals that need no draws.

    python -m benchmarks.intervals RUN [RUN ...]

Each RUN has one solver, and one slice of each patient. Every rival is calibrated in the same way.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks.common import prepare
from uqdiff.conformal.pixels import ALL, Reconstruction, true_groups
from uqdiff.conformal.risk import Risk
from uqdiff.conformal.setup import ranges_of, shift, shift_statistics
from uqdiff.regions import Array
from uqdiff.runs.store import Store, read_maps

LEVEL, SPLITS, FITTED = 0.9, 40, 24


def local_contrast(found: Reconstruction) -> Array:
    """Return the mean image's standard deviation within about a pixel, with a floor as the spread has."""
    smooth, squares = (gaussian_filter(found.mean**power, 1, axes=(1, 2)) for power in (1, 2))
    contrast = np.sqrt((squares - smooth**2).clip(min=0))
    return np.asarray(contrast + 0.1 * contrast.mean())


RIVALS: dict[str, tuple[Callable[[Reconstruction], Array], bool]] = {
    # the scale of each, and whether it has a factor for each tissue
    "the draws' spread, by tissue": (lambda found: found.scale, True),
    "the local contrast, by tissue": (local_contrast, True),
    "a constant for each tissue": (lambda found: np.ones_like(found.mean), True),
    "one constant": (lambda found: np.ones_like(found.mean), False),
}


def print_splits(store: Store) -> None:
    (label, entry), *_ = store.summary()["solvers"].items()
    cases = []
    for case in range(store.cases):
        maps = read_maps(store.maps_path(label), case)
        found = Reconstruction(maps["mean"].astype(float), maps["variance"].astype(float), store.domain)
        truth = np.asarray(store.case_file.truth(case), float)
        shown = {ALL: np.ones(truth.shape, bool)} | found.groups
        shown |= {f"true {name}": mask for name, mask in true_groups(found, truth).items()}
        cases.append((found, abs(truth - found.mean), shown))
    rng = np.random.default_rng(0)
    splits = [np.split(rng.permutation(len(cases)), [FITTED]) for _ in range(SPLITS)]
    for rival, (scale_of, by_tissue) in RIVALS.items():
        scales, figures = [scale_of(found) for found, *_ in cases], defaultdict(list)
        groups = [found.groups if by_tissue else {ALL: shown[ALL]} for found, _, shown in cases]
        for fitted, tested in splits:
            risks: dict[str, Risk] = defaultdict(Risk)
            for case in fitted:
                for group, mask in groups[case].items():
                    risks[group].add_patient((cases[case][1] / scales[case])[mask])
            factors = {group: risk.factor(LEVEL) or np.inf for group, risk in risks.items()}
            for case in tested:
                half = scales[case] * sum(factors[group] * mask for group, mask in groups[case].items())
                _, error, shown = cases[case]
                figures["width in HU"].append(2 * store.domain.physical_scale * half.mean())
                for group, mask in shown.items():
                    figures[group] += [np.mean((error <= half)[mask])] if mask.any() else []
        print(f"{label}, {rival}:", ", ".join(f"{name} {np.mean(v):.3f}" for name, v in figures.items()))
    about = [shift_statistics(one[0], s["misfit"]) for one, s in zip(cases, entry["per_case"], strict=True)]
    warned = [
        bool(shift(about[c], ranges_of([about[k] for k in known]))) for known, new in splits for c in new
    ]
    print(f"{np.mean(warned):.1%} of the new patients get the warning of an unlike scan.")


if __name__ == "__main__":
    prepare()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    for path in parser.parse_args().runs:
        print_splits(Store(path))
