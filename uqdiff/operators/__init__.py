"""Forward models. They map real images [B, C, H, W] to real measurements [B, m], row by row."""

from uqdiff.operators.base import LinearOperator, Operator
from uqdiff.operators.ct import FanBeam, ParallelBeam
from uqdiff.operators.diagonal import SVD
from uqdiff.operators.fourier import FourierMagnitude
from uqdiff.operators.function import from_function
from uqdiff.operators.matrix import Matrix
from uqdiff.operators.mri import MultiCoil, column_mask
from uqdiff.operators.pictures import Blur, Downsample, Mask
from uqdiff.operators.scatter import Born

__all__ = [
    "SVD",
    "Blur",
    "Born",
    "Downsample",
    "FanBeam",
    "FourierMagnitude",
    "LinearOperator",
    "Mask",
    "Matrix",
    "MultiCoil",
    "Operator",
    "ParallelBeam",
    "column_mask",
    "from_function",
]
