"""Notice a scan that is unlike those of a calibration. It uses nothing that needs a truth."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from uqdiff.conformal.pixels import Reconstruction

Ranges = Mapping[str, tuple[float, float]]
_MARGIN = 0.5  # of the calibration's range, beyond each of its ends
_LEAST_MARGIN = math.log(1.25)


def shift_statistics(reconstruction: Reconstruction, misfit: float | None) -> dict[str, float]:
    """Return a few positive numbers that describe a case's draws, under names that messages can use."""
    mean = reconstruction.mean
    steps = sum(float(np.square(np.diff(mean, axis=axis)).sum()) for axis in (1, 2))
    found = {
        "the RMS value": math.sqrt(np.square(mean).mean()),
        "the contrast": float(mean.std()),
        "the roughness": math.sqrt(steps / mean.size),
        "the draws' deviation": math.sqrt(reconstruction.variance.mean()),
        "χ²/m": misfit or 0,
    }
    return {name: value for name, value in found.items() if 0 < value < math.inf}


def ranges_of(cases: Sequence[Mapping[str, float]]) -> dict[str, tuple[float, float]]:
    shared = [name for name in cases[0] if all(name in case for case in cases)]
    return {name: (min(case[name] for case in cases), max(case[name] for case in cases)) for name in shared}


def shift(found: Mapping[str, float], ranges: Ranges) -> list[str]:
    """Describe each statistic that lies well outside its range, on a logarithmic scale."""
    reasons = []
    for name, (low, high) in ranges.items():
        margin = math.exp(max(_MARGIN * math.log(high / low), _LEAST_MARGIN))
        if name in found and not low / margin <= found[name] <= high * margin:
            reasons.append(
                f"{name} is {found[name]:.3g}, where the calibration's had {low:.3g} to {high:.3g}"
            )
    return reasons
