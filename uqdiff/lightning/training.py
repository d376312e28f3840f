"""Train a denoising network with the EDM loss (Karras et al., 2022)."""

import copy
import math
from contextlib import nullcontext
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from uqdiff.errors import UqdiffError
from uqdiff.modalities import Modality
from uqdiff.priors.base import Network
from uqdiff.rng import Purpose, Rng
from uqdiff.settings import Count, CountOrZero, Fraction, Positive, settings


@settings
class TrainConfig:
    steps: Count
    batch: Count  # images per step, over all devices
    lr: Positive
    warmup: CountOrZero  # steps of linear rise
    decay_after: Count  # from here the rate falls as 1 / sqrt(step), whatever `steps` is
    ema: Fraction  # the average's decay per step, once it has warmed up
    every: Count  # steps between validations and checkpoints
    microbatch: Count | None = None  # images per device and pass; limits memory, changes no result
    log_sigma_mean: float = -1.2
    log_sigma_std: Positive = 1.2
    validation_images: Count = 64
    preview_images: CountOrZero = 4


class DenoiserTraining(LightningModule):
    """Trains `network` and keeps `average`, its exponential moving average, which becomes the prior.

    Images, noise and learning rate depend on the step alone, so neither a restart nor the number of
    devices changes the result beyond rounding. Batches come in the data's units.
    """

    def __init__(self, network: Network, config: TrainConfig, seed: int, modality: Modality) -> None:
        super().__init__()
        self.automatic_optimization = False  # for micro-batches
        self.network = network
        self.average = copy.deepcopy(network).requires_grad_(False)
        self.config, self.seed, self.modality = config, seed, modality

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.network.parameters(), betas=(0.9, 0.99))

    def training_step(self, images: Tensor) -> dict[str, Any]:
        config, step, world = self.config, self.global_step, self.trainer.world_size
        optimizer: Any = self.optimizers()
        lr = config.lr * min(
            (step + 1) / max(config.warmup, 1), 1, math.sqrt(config.decay_after / (step + 1))
        )
        optimizer.param_groups[0]["lr"] = lr
        optimizer.zero_grad()
        clean, noise, sigma = self._corrupt(images, Purpose.TRAINING, step, self.global_rank, world)
        total = torch.zeros((), device=self.device)
        parts = torch.arange(len(images), device=self.device).split(config.microbatch or len(images))
        for rows in parts:
            # DDP averages over processes, whose shares of the batch may differ in size.
            loss = (
                self._losses(self.network, clean[rows], noise[rows], sigma[rows]).sum() * world / config.batch
            )
            strategy: Any = self.trainer.strategy
            with strategy.block_backward_sync() if world > 1 and rows is not parts[-1] else nullcontext():
                self.manual_backward(loss)
            total += loss.detach()
        total = self.trainer.strategy.reduce(total, reduce_op="mean")
        if not total.isfinite():
            raise UqdiffError(
                f"The loss is not finite at step {step + 1}. Start afresh with a lower train.lr."
            )
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        optimizer.step()
        decay = min(config.ema, (step + 1) / (step + 10))
        for average, current in zip(self.average.parameters(), self.network.parameters(), strict=True):
            average.lerp_(current.detach(), 1 - decay)
        return {"loss": total, "lr": lr}

    @torch.no_grad()
    def validation_loss(self, images: Tensor) -> float:
        """The loss of the average, always with the same noise, so that steps can be compared."""
        tensors = self._corrupt(images.to(self.device), Purpose.VALIDATION, 0)
        parts = zip(*(t.split(self.config.microbatch or self.config.batch) for t in tensors), strict=True)
        return float(torch.cat([self._losses(self.average, *part) for part in parts]).mean())

    def _corrupt(
        self, images: Tensor, purpose: Purpose, step: int, rank: int = 0, world: int = 1
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Clean images in the prior's units, their noise, and its level."""
        rows = self.config.batch if world > 1 else len(images)
        rng = Rng(self.seed, [(step,)], purpose=purpose, device=self.device)
        sigma = (self.config.log_sigma_mean + self.config.log_sigma_std * rng.normal([rows])[0]).exp()
        noise = rng.normal([rows, *images.shape[1:]])[0]
        return self.modality.to_prior(images), noise[rank::world], sigma[rank::world]

    @staticmethod
    def _losses(network: Network, clean: Tensor, noise: Tensor, sigma: Tensor) -> Tensor:
        denoised: Tensor = network(clean + sigma.view(-1, 1, 1, 1) * noise, sigma)
        return network.loss_weight(sigma) * (denoised - clean).square().flatten(1).mean(1)
