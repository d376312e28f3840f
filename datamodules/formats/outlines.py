"""The radiologists' outlines of nodules in LIDC-IDRI's XML files."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from skimage.draw import polygon2mask

from uqdiff.places import Location, Region
from uqdiff.support.errors import UqdiffError

MAX_BYTES = 20_000_000
Mask = NDArray[np.bool_]
# One reader's mark of one nodule on one slice. A contour is [whether it includes, its (row, column) points].
Mark = list[list[Any]]


def read_marks(path: Path) -> dict[str, list[Mark]] | None:
    """Return the marks by the UID of their slice, or None if this is some other XML file.

    A mark of one point stands for a nodule under 3 mm, which has no outline, and is left out.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES} bytes")
        root = ElementTree.parse(path).getroot()
        if not root.tag.endswith("LidcReadMessage"):
            return None
        marks = defaultdict(list)
        for nodule in root.iterfind(".//{*}unblindedReadNodule"):
            by_slice: dict[str, Mark] = defaultdict(list)
            for contour in nodule.iterfind("{*}roi"):
                if len(points := _points(contour)) > 2:
                    includes = _text(contour, "inclusion").upper() != "FALSE"
                    by_slice[_text(contour, "imageSOP_UID")].append([includes, points])
            for uid, mark in by_slice.items():
                marks[uid].append(mark)
        return dict(marks)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UqdiffError(f"The XML file {path} cannot be read ({error}).") from None


def _text(element: ElementTree.Element, name: str) -> str:
    return (element.findtext(f"{{*}}{name}") or "").strip()


def _points(contour: ElementTree.Element) -> list[list[int]]:
    return [
        [int(_text(edge, "yCoord")), int(_text(edge, "xCoord"))] for edge in contour.iterfind("{*}edgeMap")
    ]


def filled(mark: Mark, shape: Sequence[int]) -> Mask:
    """Return the pixels of a mark. Readers drew just outside the nodule, so a contour is no part of it."""
    mask = np.zeros(shape, bool)
    for includes, points in sorted(mark, reverse=True):  # holes come last
        inside = polygon2mask(shape, points)
        rows, columns = np.clip(points, 0, np.subtract(shape, 1)).T
        inside[rows, columns] = not includes
        mask = mask | inside if includes else mask & ~inside
    return mask


def nodules(masks: Iterable[NDArray[Any]], location: Location) -> list[Region]:
    """Join the readers' masks on one slice. Those that overlap are one nodule, whatever IDs they had.

    A nodule has the pixels that at least half of those who marked it include.
    """
    drawn = [mask != 0 for mask in masks if mask.any()]
    links = DisjointSet(range(len(drawn)))
    for first, second in zip(*np.triu_indices(len(drawn), 1), strict=True):
        if (drawn[first] & drawn[second]).any():
            links.merge(first, second)
    agreed = [np.mean([drawn[index] for index in group], axis=0) >= 0.5 for group in links.subsets()]
    weights = [shares for mask in agreed if (shares := location.shrunk(mask)).any()]
    return [Region(f"nodule {number}", shares) for number, shares in enumerate(weights, start=1)]
