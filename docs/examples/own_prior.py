"""Use any denoiser as the prior, and check a solver on truths drawn from it."""

from torch import Tensor

import uqdiff


def denoiser(x: Tensor, sigma: Tensor) -> Tensor:
    """E[x0 | x] for white Gaussian images. x is [B, C, H, W] and sigma is [B]."""
    return x / (1 + sigma.view(-1, 1, 1, 1) ** 2)


if __name__ == "__main__":
    settings = {"prior.shape": [1, 4, 4], "task.truth": "prior"}
    run = uqdiff.evaluate(task="toy_identity", prior=denoiser, solver="mmps", cases=40, set=settings)
    print(run.summary["solvers"]["mmps"]["verdict"])
