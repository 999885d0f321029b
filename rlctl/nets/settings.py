"""The `network` settings, explained in conf/config.yaml, and the model's heads."""

from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from rlctl.imports import anchored
from rlctl.schema import Plain

Width = Annotated[int, Meta(ge=1, le=16_384)]
Activation = Literal["tanh", "relu", "leaky_relu", "silu"]
Layout = Literal["hwc", "chw"]


class NetworkSettings(Plain, frozen=True):
    encoder: str
    encoders: dict[str, str]
    layout: Layout | Literal["auto"]
    same_padding: bool
    hidden: list[Width] | Literal["auto"]
    critic_hidden: list[Width] | None
    activation: Activation
    critic_activation: Activation | None
    memory: Annotated[int, Meta(ge=0, le=4096)]
    shared: bool | Literal["auto"]
    precision: Literal["auto", "float32", "bfloat16"]

    @property
    def code(self) -> list[str]:
        """The outside code that building this network runs."""
        return [name for name in (self.encoder, *self.encoders.values()) if ":" in name]

    def with_absolute_paths(self) -> "NetworkSettings":
        encoders = {entry: anchored(name) for entry, name in self.encoders.items()}
        return replace(self, encoder=anchored(self.encoder), encoders=encoders)


class Heads(Plain, frozen=True):
    """What the model puts out. It is saved, so a policy loads without its algorithm."""

    stream_weights: tuple[float, ...]
    shared: bool = False  # one body for actor and critic
    variance: Literal["global", "network", "separate"] = "global"
    bounded: bool = False  # mean and sd squashed into their ranges
    action_values: bool = False  # a critic output per action
    # What `auto` came to. Once saved they bind, so a later change of rule cannot break old runs.
    hidden: list[Width] | None = None
    encoders: dict[str, str] | None = None
