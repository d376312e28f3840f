"""The toy prior of the paper's appendix D.1, analytic and as a noise-prediction MLP."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from uqdiff.domains import Shape, Toy
from uqdiff.priors.base import Network
from uqdiff.priors.mixture import Mixture, MixtureConfig
from uqdiff.support.settings import Count, Positive, settings

SHAPE = Toy().shape(4)
_RESIDUAL = 0.05  # any value below the covariance's smallest eigenvalue, 0.115, gives the same prior


class ToyPrior(Mixture):
    """An equal mixture of N(mu, Sigma) and N(-mu, Sigma) in 16 dimensions.

    mu is 2 in coordinate 7. Sigma is 0.8^|i - j| on the first eight coordinates and 5 I on the rest.
    """

    mu: Tensor
    eigenvalues: Tensor
    eigenvectors: Tensor

    def __init__(self) -> None:
        super().__init__(SHAPE, MixtureConfig(components=2, rank=16))
        index, identity = torch.arange(8.0).double(), torch.eye(16).double()
        covariance = torch.block_diag(0.8 ** (index[:, None] - index).abs(), 5 * identity[:8, :8])
        mu = 2 * identity[7]
        self.means[:] = self.to_dct(torch.stack([mu, -mu]).view(-1, *SHAPE))
        self.factors[:] = self.to_dct(
            torch.linalg.cholesky(covariance - _RESIDUAL * identity).T.view(-1, *SHAPE)
        )
        self.residual[:] = _RESIDUAL
        names = ("mu", "eigenvalues", "eigenvectors")
        for name, value in zip(names, (mu, *torch.linalg.eigh(covariance)), strict=True):
            self.register_buffer(name, value, persistent=False)

    def forward(self, x: Tensor, sigma: float) -> Tensor:
        """Use the closed form D = x - sigma² Q (x - tanh(mu^T Q x) mu), with Q = (Sigma + sigma² I)^-1."""
        scaled = self.eigenvectors / (self.eigenvalues + sigma**2)
        shrink = ((scaled * self.eigenvalues) @ self.eigenvectors.T).to(x)  # I - sigma² Q
        q_mu, flat = (scaled @ (self.mu @ self.eigenvectors)).to(x), x.flatten(1)
        return torch.addr(flat @ shrink, (flat @ q_mu).tanh(), q_mu, alpha=sigma**2).view_as(x)


@settings
class MLPConfig:
    """The size of a `NoiseMLP`.

    Args:
        width: The units in each hidden layer.
        depth: The number of hidden layers.
        sigma_data: The standard deviation of the training values, in the prior's units.
    """

    width: Count = 128
    depth: Count = 3
    sigma_data: Positive = 1.8


class NoiseMLP(Network):
    """The toy's network. It predicts the noise as the best linear guess for white data, plus a correction.

    Args:
        shape: The [C, H, W] of its images.
        config: Its size.
    """

    kind = "mlp"
    config: MLPConfig

    def __init__(self, shape: Shape, config: MLPConfig) -> None:
        super().__init__(shape, config)
        values = torch.Size(shape).numel()
        widths = [values + 3, *[config.width] * config.depth]
        hidden = [m for a, b in pairwise(widths) for m in (nn.Linear(a, b), nn.SiLU())]
        self.layers = nn.Sequential(*hidden, nn.Linear(config.width, values))
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, sigma: float | Tensor) -> Tensor:
        level = (sigma if isinstance(sigma, Tensor) else x.new_full((len(x),), sigma)).view(-1, 1)
        c_in = (level**2 + self.config.sigma_data**2).rsqrt()
        scaled, noise_share, signal_share = c_in * x.flatten(1), level * c_in, self.config.sigma_data * c_in
        features = torch.cat([scaled, level.log() / 4, noise_share, signal_share], dim=1)
        noise: Tensor = noise_share * scaled + signal_share * self.layers(features)
        return x - (level * noise).view_as(x)

    def loss_weight(self, sigma: Tensor) -> Tensor:
        return 1 / sigma**2  # which makes the loss the squared error of the predicted noise
