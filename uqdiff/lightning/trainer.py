"""One Trainer set-up for both commands."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from uqdiff.errors import UqdiffError

# Advice that does not apply: the loaders are cheap, positioned by step, and have no length on purpose.
_ADVICE = "|".join(
    [
        "does not have many workers",
        "resuming from a checkpoint that ended before",
        "module\\(s\\) in eval mode",
        "LeafSpec",
        "predict returned None",
        "Grad strides do not match",
        "`srun` command is available",
    ]
)


def check_devices(devices: int) -> None:
    gpus = torch.cuda.device_count()
    available, kind = (gpus, "GPUs") if gpus else (max(os.cpu_count() or 1, 2), "CPU cores")
    if devices > available:
        raise UqdiffError(f"--devices is {devices}, but this machine has {available} {kind}.")


@contextmanager
def quiet_lightning() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        hush()
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def hush() -> None:
    """Silence Lightning's banners and advice for the rest of the process."""
    warnings.filterwarnings("ignore", f"(?s).*({_ADVICE})")
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)


@contextmanager
def make_trainer(devices: int, *plugins: Any, **options: Any) -> Iterator[Trainer]:
    """A Trainer on `devices` GPUs of this machine, or on as many CPU processes if it has none.

    DDP workers are spawned, so the caller prepares everything once and carries on alone afterwards.
    """
    check_devices(devices)
    if devices > 1 and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with quiet_lightning():
        yield Trainer(
            accelerator="cuda" if torch.cuda.is_available() else "cpu",
            devices=devices,
            strategy=DDPStrategy(start_method="spawn") if devices > 1 else "auto",
            plugins=[LightningEnvironment(), *plugins],
            use_distributed_sampler=False,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )
