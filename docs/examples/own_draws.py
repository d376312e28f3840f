"""Score draws that other code made. From a shell: uqdiff score overconfident.npz"""

import numpy as np

import uqdiff

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((30, 10))
    y = truth + rng.standard_normal(truth.shape)
    samples = y[:, None] / 2 + 0.4 * rng.standard_normal((30, 50, 10))  # the true deviation is 0.71
    np.savez("overconfident.npz", samples=samples, truth=truth, measurements=y, operator=np.eye(10), noise=1)

    run = uqdiff.score("overconfident.npz")
    print(run.summary["solvers"]["overconfident"]["verdict"])
