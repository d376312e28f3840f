"""The MLP's denoising error over the analytic denoiser's: python -m benchmarks.toy_denoiser priors/toy"""

import sys
from pathlib import Path

import torch

from uqdiff import load_prior
from uqdiff.priors.toy import ToyPrior
from uqdiff.rng import Rng

if __name__ == "__main__":
    analytic, trained = ToyPrior(), load_prior(Path(sys.argv[1])).model
    rng = Rng(1, [(row,) for row in range(50_000)])
    clean, noise = analytic.sample(rng), rng.normal(analytic.shape)
    for sigma in (0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0):
        with torch.no_grad():
            errors = [
                (model(clean + sigma * noise, sigma) - clean).square().mean() for model in (trained, analytic)
            ]
        print(f"sigma {sigma:g}: {errors[0] / errors[1]:.4f}")
