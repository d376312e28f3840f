"""Noise levels. A grid is a falling list of positive levels; its last step goes to 0."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise


def edm_levels(count: int, high: float = 100.0, low: float = 0.01) -> list[float]:
    """Return the grid of Karras et al. (2022), with rho = 7."""
    top, bottom = high ** (1 / 7), low ** (1 / 7)
    return [high] + [(top + i / (count - 1) * (bottom - top)) ** 7 for i in range(1, count)]


def vp_levels(count: int) -> list[float]:
    """Return the DDPM schedule (beta linear from 0.1 to 20), from 152.2 down to 0.0105."""
    times = [1 - 0.999 * i / max(count - 1, 1) for i in range(count)]
    return [math.sqrt(math.expm1(9.95 * t**2 + 0.1 * t)) for t in times]


def transitions(levels: Sequence[float]) -> Iterator[tuple[float, float]]:
    """Pair each level with the next one, and the last with 0."""
    return pairwise([*levels, 0.0])


def extrapolations(levels: Sequence[float]) -> Iterator[tuple[float, float, float]]:
    """Yield each transition with the lead of a second-order step: h / (2 h_before), h = ln(sigma / next)."""
    for before, (sigma, sigma_next) in zip([math.inf, *levels], transitions(levels), strict=False):
        weight = math.log(sigma / sigma_next) / (2 * math.log(before / sigma)) if sigma_next else 0
        yield sigma, sigma_next, weight
