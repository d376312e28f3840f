"""Simulate CT on a finer grid than the solvers have, so that their model errs as it does on a real scan."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from uqdiff.operators.base import Operator
from uqdiff.operators.projector import Projector
from uqdiff.support.errors import UqdiffError
from uqdiff.support.settings import MAX_SIZE
from uqdiff.tasks.base import Slice

Finer = Annotated[int, Field(ge=1, le=8)]


def on_finer_grid(operator: Operator, source: Slice, factor: int) -> Tensor | None:
    """Project the truth with its data set's detail within each pixel, whose mean stays as it is."""
    if factor == 1:
        return None
    assert isinstance(operator, Projector)
    if (size := factor * operator.size) > MAX_SIZE or source.at_size is None:
        raise UqdiffError(
            f"task.finer = {factor} needs a data set's images at {size} px, and the limit is {MAX_SIZE} px. "
            "Set task.finer=1."
        )
    fine, truth = (torch.as_tensor(image)[None].double() for image in (source.at_size(size), source.truth))
    return operator.resized(size).forward(fine + interpolate(truth - avg_pool2d(fine, factor), size))
