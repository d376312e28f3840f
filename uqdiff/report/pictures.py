"""Write image files."""

from pathlib import Path
from typing import Any

import torch
from matplotlib import colormaps, rc_context
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import imsave
from numpy.typing import NDArray
from torch import Tensor

from uqdiff.support.files import atomic

_MIN_SIDE = 256


def save_figure(figure: Figure, path: Path) -> Path:
    """Save as PNG or PDF, by the suffix. A PDF's text stays text, in fonts that journals accept."""
    with atomic(path) as temporary, rc_context({"pdf.fonttype": 42}):
        figure.savefig(temporary, format=path.suffix[1:], dpi=130)
    return path


def save_both(figure: Figure, stem: Path) -> list[Path]:
    png = save_figure(figure, stem.with_name(f"{stem.name}.png"))
    figure.set_layout_engine("none")  # laid out once is enough, and it is most of the time
    return [png, save_figure(figure, png.with_suffix(".pdf"))]


def save_map(values: NDArray[Any], colours: str, norm: Normalize, path: Path, title: str = "") -> Path:
    """Save [H, W] with nothing around it, each pixel enlarged to a square."""
    zoom = max(_MIN_SIDE // len(values), 1)
    pixels = colormaps[colours](norm(values), bytes=True).repeat(zoom, 0).repeat(zoom, 1)
    with atomic(path) as temporary:
        imsave(temporary, pixels, format="png", metadata={"Title": title})
    return path


def contact_sheet(images: Tensor, path: Path) -> None:
    """Save images [N, C, H, W] in [0, 1] side by side."""
    save_map(torch.cat(list(images[:, 0]), dim=1).numpy(), "gray", Normalize(0, 1), path)
