"""Each spectral form at the paper's size, from an empty cache, and a DDRM draw through it."""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import sigpy.mri
import torch

from benchmarks.common import command
from uqdiff.observation import Problem
from uqdiff.operators.base import LinearOperator
from uqdiff.operators.ct import ParallelBeam
from uqdiff.operators.mri import MultiCoil, column_mask
from uqdiff.operators.scatter import Born
from uqdiff.rng import Rng
from uqdiff.solvers.ddrm import DDRM


def paper_sized(name: str) -> LinearOperator:
    if name == "mri":
        return MultiCoil(torch.from_numpy(sigpy.mri.birdcage_maps((15, 320, 320))), column_mask(320, 4))
    return ParallelBeam(256, 20) if name == "ct" else Born(128, 360, 20)


def measure(name: str) -> None:
    """The prior is white noise, whose denoiser is exact. A draw should fit the measurement."""
    torch.set_num_threads(2)
    operator, started = paper_sized(name), time.perf_counter()
    s = operator.spectral.s
    seconds, rng = time.perf_counter() - started, Rng(0, [(0, 0)])
    y = operator.forward(rng.normal(operator.shape))
    x = DDRM(steps=20).sample(
        lambda x, sigma: x / (1 + sigma**2), Problem(operator, y, 1e-3 * float(s[0])), rng
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    misfit = float((operator.forward(x) - y).norm() / y.norm())
    print(f"{name}: rank {len(s)} in {seconds:.0f} s and {peak:.1f} GB; a draw misses y by {misfit:.1%}")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as temporary:
            os.environ["UQDIFF_CACHE"] = temporary
            for name in ("ct", "mri", "scatter"):
                command(name, Path(temporary), "benchmarks.spectral")
                print(Path(temporary, "log.txt").read_text(), end="", flush=True)
