"""Tumour boxes in PASCAL VOC XML."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from uqdiff.support.errors import UqdiffError

MAX_BYTES = 1_000_000


@dataclass(frozen=True)
class Annotation:
    """One box on a grid of (width, height), which is None where the file does not give it."""

    label: str
    edges: tuple[float, float, float, float]
    grid: tuple[float, float] | None

    def in_pixels(self, shape: Sequence[int]) -> list[float] | None:
        """Return the edges of the part that lies on an image [rows, columns], or None if none does."""
        sides = [shape[1], shape[0]] * 2
        grid = [*self.grid] * 2 if self.grid else sides
        xmin, ymin, xmax, ymax = edges = [
            min(max(edge * side / own, 0), side)
            for edge, side, own in zip(self.edges, sides, grid, strict=True)
        ]
        return edges if xmin < xmax and ymin < ymax else None


def read_annotations(path: Path) -> list[Annotation]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES} bytes")
        root = ElementTree.parse(path).getroot()
        width, height = (float(root.findtext(f"{{*}}size/{{*}}{side}") or 0) for side in ("width", "height"))
        grid = (width, height) if width > 0 and height > 0 else None
        return [_annotation(item, grid) for item in root.findall("{*}object")]
    except (ElementTree.ParseError, LookupError) as error:
        raise UqdiffError(
            f"The box file {path} is not XML in UTF-8 or in its stated encoding ({error})."
        ) from None
    except ValueError as error:
        raise UqdiffError(f"The box file {path} cannot be used: {error}.") from None


def _annotation(item: ElementTree.Element, grid: tuple[float, float] | None) -> Annotation:
    texts = [item.findtext(f"{{*}}bndbox/{{*}}{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]
    xmin, ymin, xmax, ymax = edges = [float(text or "nan") for text in texts]
    if not (all(map(math.isfinite, edges)) and xmin < xmax and ymin < ymax):
        raise ValueError(f"xmin, ymin, xmax, ymax = {texts} is not a box")
    return Annotation((item.findtext("{*}name") or "").strip(), (xmin, ymin, xmax, ymax), grid)
