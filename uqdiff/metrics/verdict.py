"""A solver's calibration in plain words. docs/calibration.md states the rules."""

import math
from collections.abc import Mapping
from typing import Any

LEVEL = 0.05
ENOUGH_PATIENTS, ENOUGH_DRAWS = 20, 10  # for a test that finds nothing to mean something
VARIANCE_TOLERANCE = 0.1
SHAPE_TOLERANCE = 0.25  # on the errors of the variance map and of the mean, beyond what K draws leave
HELD_OUT_RANGE = (0.8, 1.25)

# What a truth that ranks low, or high, says about the draws.
_FAULTS = {
    "roughness": (
        "wrong correlations: the draws vary too roughly",
        "wrong correlations: the draws vary too smoothly",
    ),
    "misfit": ("underfits the measurement", "overfits the measurement"),
    "distance": ("biased away from the baseline", "biased towards the baseline"),
}


def verdict(entry: Mapping[str, Any], patients: int, truths_from_prior: bool) -> str:
    """`entry` holds a solver's pooled metrics, with None for what does not apply."""
    if not entry["scored_cases"]:
        return "diverged"
    rejected = entry["calibration_p"] is not None and entry["calibration_p"] < LEVEL
    if entry["variance_ratio"] is not None:
        words = _against_exact(entry)
        if words is None and rejected:
            blame = "but fails the rank tests" if truths_from_prior else "but the truths are unlike its draws"
            words = f"matches the exact posterior, {blame}"
        words = words or "matches the exact posterior"
    elif rejected:
        words = _rank_faults(entry)
        if patients < entry["scored_cases"]:
            words += f" (slices of {patients} patient{'s' * (patients > 1)}, not independent)"
    elif entry["calibration_p"] is None:
        words = _held_out(entry["held_out_ratio"])
    elif patients < ENOUGH_PATIENTS or entry["draws"] < ENOUGH_DRAWS:
        words = f"too few {'cases' if patients < ENOUGH_PATIENTS else 'draws'} to tell"
    else:
        words = "no miscalibration found"
    return words + (f"; {entry['failed_draws']} draws diverged" if entry["failed_draws"] else "")


def _against_exact(entry: Mapping[str, Any]) -> str | None:
    ratio, draws, error = entry["variance_ratio"], entry["draws"], entry["variance_ratio_error"]
    if draws < 4:
        return "too few draws to tell"
    if abs(ratio - 1) > max(VARIANCE_TOLERANCE, 3 * error):
        return _width(ratio, "the true variance")
    # A runaway draw inflates the standard error too. By Markov's inequality, an exact sampler's ratio
    # exceeds 1 / LEVEL with probability at most LEVEL, whatever its tails.
    if ratio > 1 / LEVEL:
        return _width(ratio, "the true variance, through rare runaway draws")
    if error > VARIANCE_TOLERANCE / 2 or draws < ENOUGH_DRAWS:
        return "too few draws to tell"
    if entry["variance_map_error"] ** 2 > 1.5 * 2 / (draws - 1) + SHAPE_TOLERANCE**2:
        return "right total variance, in the wrong places"
    if entry["mean_error"] ** 2 > 1.5 / draws + SHAPE_TOLERANCE**2:
        return f"right variance, but the mean is off by {entry['mean_error']:.2f} deviations"
    return None


def _rank_faults(entry: Mapping[str, Any]) -> str:
    tests, ratio = entry["rank_tests"], entry["spread_over_error"]
    failed = {name: test for name, test in tests.items() if test["p"] * len(tests) < LEVEL}
    chance = 2 / math.sqrt(12 * entry["scored_cases"])  # two deviations of a mean rank
    leaning = {
        name: test["mean_rank"] > 0.5
        for name, test in failed.items()
        if abs(test["mean_rank"] - 0.5) > chance
    }
    if ratio is not None and leaning.get("spread") == (ratio < 1) and abs(ratio - 1) > VARIANCE_TOLERANCE:
        return _width(ratio, "the squared error")
    faults = [_FAULTS[name][high] for name, high in leaning.items() if name in _FAULTS]
    return "; ".join(faults[:2]) or f"miscalibrated: fails the {' and '.join(failed)} test"


def _held_out(ratio: float | None) -> str:
    if ratio is None:
        return "nothing to check against"
    low, high = HELD_OUT_RANGE
    finding = "too narrow" if ratio > high else "too wide" if ratio < low else "consistent"
    return f"{finding}: held-out measurements miss by {ratio:.2f} times the predicted variance"


def _width(ratio: float, of: str) -> str:
    if ratio < 1:
        return f"too narrow: {ratio:.2g} of {of}"
    return f"too wide: {ratio:{'.3g' if ratio < 100 else ',.0f'}} times {of}"
