"""What a metric may need besides a case's draws: the prior, the device, or a network of its own.

A row of the table lists these under `needs`, and its function gets them as further arguments, in that order.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from uqdiff.sampling import Sampler


@dataclass(frozen=True)
class Context:
    """What is at hand while one run is scored."""

    options: Mapping[str, Any] = field(default_factory=dict)  # the run's; some of them ask for a metric
    sampler: Sampler | None = None  # it holds the prior, which `report` and `score` do not have
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    networks: dict[object, nn.Module] = field(default_factory=dict)  # by the function that loaded each


Need = Callable[[Context], Any]  # it gives None if the context cannot meet it, and the metric is left out


def prior(context: Context) -> Sampler | None:
    """The run's prior, within the `Sampler` that poses its problems."""
    return context.sampler


def device(context: Context) -> torch.device:
    return context.device


def network(load: Callable[[], nn.Module]) -> Need:
    """The network that `load` returns, on the device. It is loaded once, when a case first needs it."""

    def need(context: Context) -> nn.Module:
        if load not in context.networks:
            context.networks[load] = load().eval().requires_grad_(False).to(context.device)
        return context.networks[load]

    return need
