"""Judge a solver against the reference: it matches, it differs, or the draws cannot tell.

Each statistic is measured in units of its tolerance, and gets bounds. The solver differs if one is surely
above 1, and matches if all are surely below. docs/verdict.md gives the tolerances and their reasons.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.stats

from uqdiff.metrics.verdict.evidence import LEAST_DRAWS, Evidence, Gap, Ratio

ONE_SIDED = 0.025  # the chance that the distance lies beyond one end of its interval

# A ratio may be this many times too large or too small. The order is that in which faults are named.
TOLERANCES = {
    "variance": 1.1,
    "case_variance": 1.25,
    "misfit": 1.25,
    "case_misfit": 1.5,
    "mean": 0.15,  # RMS, in true deviations
    "case_mean": 0.25,
    "spot": 1.0,
    "lesions": 0.05,  # RMS, in probability
    "lesion_shape": 1.25,
    "band": 1.25,
    "null": 1.25,
    "scale": 1.25,
    "zone": 1.25**0.5,  # of a deviation
    "map": 0.25,  # as a share of the true map's norm
    "tails": 1.1**0.5,  # of a deviation
    "evenness": 1.5,
}


@dataclass(frozen=True)
class Check:
    """One statistic. `distance`, `low` and `high` are in units of its tolerance."""

    name: str  # its kind, then any number of a band, a scale, a zone or a case
    value: float  # the ratio, or the RMS error
    distance: float
    low: float
    high: float

    @property
    def kind(self) -> str:
        return self.name.split()[0]


@dataclass(frozen=True)
class Judgement:
    checks: list[Check]
    can_match: bool  # whether there were enough draws, and every statistic could be computed

    @property
    def distance(self) -> float:
        return max(check.distance for check in self.checks)

    @property
    def interval(self) -> list[float]:
        """The 95% interval of `distance`, from the chance in the draws and in the reference."""
        high = max(check.high for check in self.checks)
        return [max(check.low for check in self.checks), high if self.can_match else max(high, 1.0)]

    @property
    def matches(self) -> bool | None:
        low, high = self.interval
        return False if low > 1 else True if high < 1 else None

    def worst(self) -> dict[str, Check]:
        """Return one check of each kind: the one that is most surely outside, or else the furthest."""
        ranked = sorted(self.checks, key=lambda check: (check.low > 1, check.distance))
        by_kind = {check.kind: check for check in ranked}
        return {kind: by_kind[kind] for kind in (*TOLERANCES, "failed") if kind in by_kind}


def all_match(outcomes: Iterable[bool | None]) -> bool | None:
    """Combine the outcomes of an exam's parts. One that differs decides, and then one that cannot tell."""
    return min(outcomes, key=[False, None, True].index)


def judge(cases: Mapping[int, Evidence], failed_share: float = 0) -> Judgement:
    """Judge the evidence of the cases, by their numbers. `failed_share` of the draws have diverged."""
    evidence = list(cases.values())
    ratios: dict[str, Sequence[Ratio]] = {
        name: [case.ratios[name] for case in evidence if name in case.ratios]
        for name in dict.fromkeys(name for case in evidence for name in case.ratios)
    }
    gaps: dict[str, Sequence[Gap]] = {
        name: [case.gaps[name] for case in evidence if name in case.gaps]
        for name in dict.fromkeys(name for case in evidence for name in case.gaps)
    }
    freedom = dict.fromkeys([*ratios, *gaps], sum(case.draws - 1 for case in evidence))
    for number, case in cases.items():
        ratios |= {f"case_{k} {number}": [case.ratios[k]] for k in ("variance", "misfit") if k in case.ratios}
        gaps |= {f"case_mean {number}": [case.gaps["mean"]]} if case.gaps else {}
        freedom |= {f"case_{name} {number}": case.draws - 1 for name in ("variance", "misfit", "mean")}
    # Any statistic may show a difference, so they share the chance of a false one. A match needs them all.
    level = ONE_SIDED / (len(ratios) + len(gaps) + 1)
    checks = [_ratio_check(name, parts, freedom[name], level) for name, parts in ratios.items()]
    checks += [_gap_check(name, parts, freedom[name], level) for name, parts in gaps.items()]
    checks += _spot_checks(cases, level)
    if failed_share:  # exact draws never diverge, and the others may not be a fair sample
        checks.append(Check("failed", failed_share, *[1 + 100 * failed_share] * 3))
    return Judgement(checks, all(case.is_whole and case.draws >= LEAST_DRAWS for case in evidence))


@cache
def _reach(chance: float, freedom: int) -> float:
    """Return how many standard errors an estimate exceeds with the probability `chance`."""
    return float(scipy.stats.t.isf(chance, freedom))


def _ratio_check(name: str, parts: Sequence[Ratio], freedom: int, level: float) -> Check:
    """Ratios are compared by their logarithms, so that half and double are equally far from 1."""
    found, expected, found_errors, expected_errors = np.array(parts).T
    ratio = max(found.sum() / expected.sum(), 1e-30)
    error = math.hypot(
        np.linalg.norm(found_errors) / max(found.sum(), 1e-300),
        np.linalg.norm(expected_errors) / expected.sum(),
    )
    size, unit = abs(math.log(ratio)), math.log(TOLERANCES[name.split()[0]])
    # A runaway draw inflates the error too. Markov's inequality bounds a large ratio whatever the tails are.
    low = max(size - _reach(level, freedom) * error, math.log(ratio * level), 0)
    return Check(
        name, float(ratio), size / unit, low / unit, (size + _reach(ONE_SIDED, freedom) * error) / unit
    )


def _gap_check(name: str, parts: Sequence[Gap], freedom: int, level: float) -> Check:
    squares, errors = np.array(parts).T
    squared, error = float(squares.mean()), float(np.linalg.norm(errors)) / len(parts)
    ends = (
        squared,
        squared - _reach(level, freedom) * error,
        max(squared, 0) + _reach(ONE_SIDED, freedom) * error,
    )
    size, low, high = (math.sqrt(max(end, 0)) for end in ends)
    unit = TOLERANCES[name.split()[0]]
    return Check(name, size, size / unit, low / unit, high / unit)


def _spot_checks(cases: Mapping[int, Evidence], level: float) -> Iterator[Check]:
    """The worst of many windows is large by chance, so its lower bound allows for their number."""
    windows, unit = sum(case.spot.windows for case in cases.values()), TOLERANCES["spot"]
    for number, case in cases.items():
        found, chance, _ = case.spot
        size = float((found**2 - chance**2).clamp(min=0).max().sqrt())
        low = float((found - _reach(level / (2 * windows), case.draws - 1) * chance).clamp(min=0).max())
        high = float((found + _reach(ONE_SIDED, case.draws - 1) * chance).max())
        yield Check(f"spot {number}", size, size / unit, low / unit, high / unit)
