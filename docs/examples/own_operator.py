"""Put your own forward model in place of a task's. This one is not linear, so some solvers are skipped."""

from torch import Tensor

import uqdiff


def saturating(x: Tensor) -> Tensor:
    """Images [B, C, H, W] to measurements [B, ...]."""
    return 3 * (x / 3).tanh()


if __name__ == "__main__":
    settings = {
        "task.noise": 0.2,
        "solvers.daps": {"steps": 30, "gamma": 0.01, "langevin_steps": 30},  # the Langevin loop
        "solvers.diffpir.lam": 1e5,  # its gradient step overshoots with less
    }
    run = uqdiff.evaluate(task="toy_identity", operator=saturating, cases=5, draws=20, set=settings)
    print({label: entry["verdict"] for label, entry in run.summary["solvers"].items()})
