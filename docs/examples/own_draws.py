"""Score draws that other code made. With these arrays in a file, a shell can too: uqdiff score FILE.npz"""

import numpy as np

import uqdiff

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((30, 10))
    y = truth + rng.standard_normal(truth.shape)
    samples = y[:, None] / 2 + 0.4 * rng.standard_normal((30, 50, 10))  # the true deviation is 0.71

    run = uqdiff.score(
        samples=samples, truth=truth, measurements=y, operator=np.eye(10), noise=1, label="overconfident"
    )
    print(run.summary["solvers"]["overconfident"]["verdict"])
