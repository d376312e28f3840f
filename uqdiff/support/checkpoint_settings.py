"""What a file of weights cannot state about its network."""

from dataclasses import fields
from typing import Any, Literal

from uqdiff.support.settings import Count, Positive, settings


@settings
class Assumed:
    """The `prior.*` settings for a checkpoint. None takes the usual value of its family.

    Args:
        preconditioning: How EDM's code wrapped the network: "edm", "vp", "ve" or "iddpm".
        sigma_data: The standard deviation of the data, for the preconditioning "edm".
        heads: The number of attention heads, as guided-diffusion's `num_heads`.
        head_channels: The channels of each head instead, as its `num_head_channels`.
        attention_order: "new" if guided-diffusion had `use_new_attention_order`, and else "legacy".
        schedule: guided-diffusion's `noise_schedule`, "linear" or "cosine".
    """

    preconditioning: Literal["edm", "vp", "ve", "iddpm"] | None = None
    sigma_data: Positive | None = None
    heads: Count | None = None
    head_channels: Count | None = None
    attention_order: Literal["legacy", "new"] | None = None
    schedule: Literal["linear", "cosine"] | None = None

    def __post_init__(self) -> None:
        if self.heads and self.head_channels:
            raise ValueError("give heads or head_channels, and not both")


def stated(given: Assumed) -> dict[str, Any]:
    """Return those of these settings that have a value."""
    values = {field.name: getattr(given, field.name) for field in fields(Assumed)}
    return {name: value for name, value in values.items() if value is not None}
