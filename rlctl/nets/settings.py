"""The `network` settings, explained in conf/config.yaml, and the model's heads."""

from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from rlctl.imports import anchored
from rlctl.schema import Count, NonNegative, Plain, Positive, Whole

Width = Annotated[int, Meta(ge=1, le=16_384)]
Activation = Literal["tanh", "relu", "leaky_relu", "silu", "elu", "gelu"]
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
    critic_only: list[str] | Literal["auto"]
    central_critic: bool
    normalise_observations: bool
    normalise_values: bool
    spread_units: bool
    precision: Literal["auto", "float32", "bfloat16"]

    @property
    def code(self) -> list[str]:
        """The outside code that building this network runs."""
        return [name for name in (self.encoder, *self.encoders.values()) if ":" in name]

    def with_absolute_paths(self) -> "NetworkSettings":
        encoders = {entry: anchored(name) for entry, name in self.encoders.items()}
        return replace(self, encoder=anchored(self.encoder), encoders=encoders)


class Scaling(Plain, frozen=True):
    """How an entry is standardised. `ObservationScale` has the equations."""

    dtype: Literal["float32", "float64"]  # in which it is centred
    groups: Count  # how many scales it has: one for each number, or for each channel of an image
    limit: Positive  # standardised values are clipped to this
    floor: NonNegative  # added to each variance
    least_sd: NonNegative  # as a share of the typical departure from the usual value
    skips_outliers: bool = True  # in its statistics
    fixed_factor: Positive | None = None  # if given, it takes the place of all statistics


class Reading(Plain, frozen=True):
    """How the network reads one observation entry."""

    encoder: str  # mlp, attention, an image's encoder, or a user's
    scaling: Scaling | None  # None for a discrete entry, which is one-hot
    channels_last: bool = False
    padding: tuple[Whole, Whole] = (0, 0)  # rows and columns of zeros after an image's own


class ExtraHead(Plain, frozen=True):
    """A linear output that an algorithm adds to a network. It learns with that network."""

    outputs: Count
    network: Literal["actor", "critic"] = "critic"


class Heads(Plain, frozen=True):
    """What the model reads and puts out. It is saved, so a policy loads without its algorithm."""

    stream_weights: tuple[float, ...]
    shared: bool = False  # one body for actor and critic
    variance: Literal["global", "network", "separate"] = "global"
    bounded: bool = False  # mean and sd squashed into their ranges
    action_values: bool = False  # a critic output per action
    # If over 0, two critics predict so many quantiles of an action's return, and tanh bounds it.
    quantiles: Annotated[int, Meta(ge=0, le=256)] = 0
    extra: dict[str, ExtraHead] = field(default_factory=dict)
    # What rules came to. Once saved they bind, so a later change of rule cannot break old runs.
    scaled_actions: bool = False  # every continuous action is scaled to two bounds
    body: str | None = None  # a user's module that reads all entries, joined
    hidden: list[Width] = field(default_factory=list)
    inputs: dict[str, Reading] = field(default_factory=dict)  # by the entry's key
