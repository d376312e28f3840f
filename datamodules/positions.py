"""Which of the patients' slices become cases."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")

_SAME_POSITION = 0.5  # in millimetres, or in slices where a format states no positions


def by_position(scans: Sequence[Sequence[tuple[float, T]]]) -> tuple[list[T], list[T]]:
    """Sort one patient's slices, given scan by scan with their positions, along the body.

    Returns one slice for each position, and apart from them those that show a position a second time.
    """
    slices = [(position, scan, item) for scan, own in enumerate(scans) for position, item in own]
    distinct: list[T] = []
    repeats: list[T] = []
    last_position, last_scan = -math.inf, 0
    for position, scan, item in sorted(slices, key=lambda entry: entry[:2]):
        if scan != last_scan and position - last_position <= _SAME_POSITION:
            repeats.append(item)
        else:
            distinct.append(item)
            last_position, last_scan = position, scan
    return distinct, repeats


def spread(lengths: Sequence[int], count: int) -> list[tuple[int, int]]:
    """Pick `count` distinct (patient, slice) pairs: patients in turn, each one's slices evenly spaced."""
    turns = [(turn, who) for who, length in enumerate(lengths) for turn in range(min(length, count))]
    turns = sorted(turns)[:count]
    shares = {who: turn + 1 for turn, who in turns}
    return [(who, (2 * turn + 1) * lengths[who] // (2 * shares[who])) for turn, who in turns]


def spread_in_stages(lengths: Sequence[int], counts: Sequence[int]) -> list[tuple[int, int]]:
    """Pick pairs as `spread` does for the first count, and add to them for each later one.

    A later stage takes those of its own picks that lie furthest from the slices that are taken already.
    """
    picks: list[tuple[int, int]] = []
    for count in counts:
        taken = defaultdict(list)
        for who, index in picks:
            taken[who].append(index)
        offered = spread(lengths[:count], count)
        gaps = {
            (who, i): min((abs(i - other) for other in taken[who]), default=math.inf) for who, i in offered
        }
        furthest = set(sorted(gaps, key=gaps.__getitem__, reverse=True)[: count - len(picks)])
        picks += [pick for pick in offered if pick in furthest]
    return picks
