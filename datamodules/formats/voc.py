"""Tumour boxes in PASCAL VOC XML."""

import math
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from uqdiff.observation import Box
from uqdiff.support.errors import UqdiffError

MAX_BYTES = 1_000_000


@dataclass(frozen=True)
class Annotation:
    """One box on a grid of (width, height), which is None where the file does not give it."""

    label: str
    edges: tuple[float, float, float, float]
    grid: tuple[float, float] | None

    def on_grid(self, size: int, image_shape: tuple[int, ...]) -> Box | None:
        """Return the box on a square grid, rounded outwards, or None if it lies outside the image."""
        width, height = self.grid or (image_shape[1], image_shape[0])
        xmin, ymin, xmax, ymax = self.edges
        x0, x1 = max(math.floor(xmin * size / width), 0), min(math.ceil(xmax * size / width), size)
        y0, y1 = max(math.floor(ymin * size / height), 0), min(math.ceil(ymax * size / height), size)
        return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None


def read_annotations(path: Path) -> list[Annotation]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES} bytes")
        root = ElementTree.parse(path).getroot()
        width, height = (float(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
        grid = (width, height) if width > 0 and height > 0 else None
        return [_annotation(item, grid) for item in root.findall("object")]
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UqdiffError(f"Cannot read the box file {path}: {error}. Repair or remove it.") from None


def _annotation(item: ElementTree.Element, grid: tuple[float, float] | None) -> Annotation:
    texts = [item.findtext(f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]
    xmin, ymin, xmax, ymax = edges = [float(text or "nan") for text in texts]
    if not (all(map(math.isfinite, edges)) and xmin < xmax and ymin < ymax):
        raise ValueError(f"xmin, ymin, xmax, ymax = {texts} is not a box")
    return Annotation((item.findtext("name") or "").strip(), (xmin, ymin, xmax, ymax), grid)
