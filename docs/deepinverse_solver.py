"""uqdiff benchmark --solver docs/deepinverse_solver.py:diffpir"""

from typing import Any

import deepinv

from uqdiff.deepinverse import DeepInverseSolver


def make(denoiser: Any, noise: float) -> Any:
    return deepinv.sampling.DiffPIR(denoiser, deepinv.optim.L2(), sigma=noise, max_iter=30, lambda_=1.0)


diffpir = DeepInverseSolver(make)
