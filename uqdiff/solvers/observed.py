"""A Gaussian draw that treats the observed directions and the null space differently."""

from torch import Tensor

from uqdiff.observation import Problem


def steer(
    problem: Problem, mean: Tensor, null_sd: float | Tensor, z: Tensor, gain: Tensor, sd: Tensor
) -> Tensor:
    """Return mean + null_sd * z in the null space, and along each singular direction j

        mean_j + gain_j * (ybar_j - mean_j) + sd_j * z_j.

    mean_j and z_j are the coordinates along j. `gain` and `sd` are [k], in float64. No basis of the null
    space is needed, and the result does not depend on which singular vectors the factorisation chose.
    """
    spectral = problem.operator.spectral
    mean_j, z_j = spectral.vt_each(mean, z)
    change = gain.to(z) * (problem.ybar - mean_j) + (sd - null_sd).to(z) * z_j
    return mean + null_sd * z + spectral.v(change)
