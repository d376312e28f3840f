"""Sort a run's cases into stacks of slices, and read their maps in physical units."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray

from uqdiff.regions import Array, Grid, Location
from uqdiff.runs.store import Store, read_maps

Volume = NDArray[np.float32]  # [slices, H, W]
# A slice may lie off an even grid by this share of a pixel and of a step, and by so many mm at most.
_TOLERANCE, _MOST_MM = 0.25, 0.1


@dataclass(frozen=True)
class Stack:
    """Parallel slices of one scan, in order along their normal. Without locations they are a pixel apart."""

    patient: str
    cases: list[int]
    locations: list[Location]
    is_located: bool
    is_sized: bool  # whether the size of its pixels is known, as it may be for a measured scan

    @property
    def grid(self) -> Grid:
        return self.locations[0].grid

    @property
    def origins(self) -> Array:
        return np.array([location.grid.origin for location in self.locations], float)

    @property
    def step(self) -> Array:
        """The mean step from one slice to the next. A single slice is taken to be 1 mm thick."""
        origins = self.origins
        return (origins[-1] - origins[0]) / (len(origins) - 1) if len(origins) > 1 else self.grid.normal

    @property
    def is_even(self) -> bool:
        """Whether one step along the normal describes it, as NIfTI and TIFF need."""
        step = self.grid.normal * (self.step @ self.grid.normal)
        even = self.origins[0] + np.arange(len(self.cases))[:, None] * step
        limit = min(_TOLERANCE * min(*self.grid.spacing, float(np.linalg.norm(step))), _MOST_MM)
        return bool(np.linalg.norm(self.origins - even, axis=1).max() < limit)

    def single_slices(self) -> list["Stack"]:
        pairs = zip(self.cases, self.locations, strict=True)
        return [replace(self, cases=[case], locations=[location]) for case, location in pairs]


def stacks_of(store: Store, cases: list[int]) -> list[Stack]:
    """Cases share a stack if they are of one series and have one grid, or come from one measurement file."""
    members = defaultdict(list)
    for case in cases:
        location = store.location(case)
        if location:
            scan: object = location.series, location.grid.axes.round(3).tobytes()
        else:  # slices of a data set that states no geometry may not be neighbours
            scan = None if store.case_file.truth(case) is None else case
        members[store.patients[case], scan].append((case, location))
    stacks = []
    for (patient, _), own in members.items():
        placed = [(case, location or _unplaced(store, case, at)) for at, (case, location) in enumerate(own)]
        placed.sort(key=lambda pair: float(pair[1].grid.normal @ pair[1].grid.origin))
        ordered, locations = zip(*placed, strict=True)
        stacks.append(
            Stack(patient, [*ordered], [*locations], own[0][1] is not None, bool(store.pixel_mm(ordered[0])))
        )
    return stacks


def _unplaced(store: Store, case: int, position: int) -> Location:
    side = store.pixel_mm(case) or 1
    grid = Grid((0, 0, position * side), (side, 0, 0), (0, side, 0), store.manifest.shape[1:])
    return Location(grid, grid)


def volumes_of(
    store: Store, label: str, stack: Stack, draws: int, has_bounds: bool
) -> Iterator[tuple[str, Volume]]:
    """Yield the maps by name, then the first `draws` draws. One that diverged in any slice is left out."""
    domain, scales = store.domain, np.array([store.case_file.scale(case) for case in stack.cases])

    def physical(images: list[NDArray[np.floating]]) -> Volume:
        in_file_units = torch.from_numpy(np.stack(images)[:, 0] * scales[:, None, None])
        return domain.to_physical(in_file_units).float().numpy()

    maps = [
        read_maps(store.maps_path(label), case) | read_maps(store.maps_path(None), case)
        for case in stack.cases
    ]
    for name in ("mean", *("lower", "upper") * has_bounds, "truth"):
        if name in maps[0]:
            yield name, physical([own[name] for own in maps])
    deviation = np.sqrt([own["variance"][0] for own in maps]) * scales[:, None, None]
    yield "deviation", (domain.physical_scale * deviation).astype(np.float32)
    each = [
        (draw.numpy() for piece in store.draws_of(label, case, draws) for draw in piece)
        for case in stack.cases
    ]
    for number, slices in zip(count(), zip(*each, strict=True)):
        if np.isfinite(slices).all():
            yield f"draw{number:03d}", physical([*domain.view(torch.from_numpy(np.stack(slices))).numpy()])
