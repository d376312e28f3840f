"""A metric of your own: python docs/examples/own_metric.py"""

from torch import Tensor

import uqdiff


def largest_error(draws: Tensor, truth: Tensor) -> Tensor:
    """Return each draw's largest absolute error. The draws are [K, C, H, W], and the truth is [C, H, W]."""
    return (draws - truth).abs().flatten(1).amax(1)


largest_error.higher_is_better = False  # type: ignore[attr-defined]

if __name__ == "__main__":
    run = uqdiff.evaluate(task="toy_null", solver="ddrm", cases=4, draws=10, metric=largest_error)
    print(run.summary["solvers"]["ddrm"]["largest_error"])
