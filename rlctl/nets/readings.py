"""Chooses how a new network reads each observation entry. A checkpoint stores the choices."""

from typing import Literal

from rlctl.envs.spaces import Leaf, Spaces
from rlctl.errors import UsageError, suggestion
from rlctl.nets.encoders import ENCODERS, remainder_padding
from rlctl.nets.inputs import frame_shape
from rlctl.nets.settings import NetworkSettings, Reading, Scaling
from rlctl.schema import LARGEST

VECTOR_LIMIT, IMAGE_LIMIT = 10, 30  # in standard deviations
LARGEST_PICTURE_RANGE = 2**16
LEAST_SD = 0.2  # so a rare flag, or a small object on a still background, comes out as 5


def choose_readings(spaces: Spaces, settings: NetworkSettings) -> dict[str, Reading]:
    keys = [leaf.key for leaf in spaces.observations]
    if unknown := sorted(set(settings.encoders) - set(keys)):
        key = unknown[0]
        raise UsageError(f"network.encoders: there is no entry {key}. {suggestion(key, keys)}")
    known = ["auto", "mlp", *ENCODERS]
    named = {settings.encoder, *settings.encoders.values()}
    if unknown := sorted(named - {*known, *settings.code}):
        name = unknown[0]
        raise UsageError(f"There is no encoder called {name}. {suggestion(name, known)}")
    readings = {leaf.key: _reading(leaf, spaces.stack, settings) for leaf in spaces.observations}
    used = [reading.encoder for reading in readings.values()]
    if settings.encoder not in ("auto", "mlp", *used) and not settings.encoders:
        raise UsageError(f"The {settings.encoder} encoder needs an image. Use network=auto.")
    return readings


def _reading(leaf: Leaf, stack: int, settings: NetworkSettings) -> Reading:
    frame, normalises = frame_shape(leaf, stack), settings.normalise_observations
    has_sides = not leaf.discrete and len(frame) in (2, 3)
    channels_last = _has_channels_last(frame, settings)
    sides = frame[:2] if channels_last else frame[-2:]
    encoder = settings.encoders.get(leaf.key, settings.encoder if has_sides else "mlp")
    if encoder == "auto":
        encoder = _encoder_for(leaf, frame, min(sides)) if has_sides else "mlp"
    if encoder == "mlp":
        scaling = _scaling(leaf, leaf.size, VECTOR_LIMIT) if normalises else _fixed(1)
        return Reading(encoder, None if leaf.discrete else scaling)
    if not has_sides:
        raise UsageError(
            f"{leaf.name('obs')} is {leaf}, not an image, so {encoder} cannot read it."
        )
    height, width = sides
    padding = (remainder_padding(encoder, height), remainder_padding(encoder, width))
    # Light and depth have a lower bound. Without one it may be a table, with units along any axis.
    is_table = leaf.low[0] < -LARGEST_PICTURE_RANGE
    scaling = _scaling(leaf, leaf.size if is_table else leaf.size // (height * width), IMAGE_LIMIT)
    if not normalises:
        scaling = _fixed(1 / 255 if leaf.dtype == "uint8" else 1)
    return Reading(encoder, scaling, channels_last, (0, 0) if settings.same_padding else padding)


def _scaling(leaf: Leaf, groups: int, limit: float) -> Scaling:
    dtype: Literal["float32", "float64"] = (
        "float64" if leaf.stored_dtype == "float64" else "float32"
    )
    return Scaling(dtype, groups, limit, floor=0, least_sd=LEAST_SD)


def _fixed(factor: float) -> Scaling:
    return Scaling("float32", 1, LARGEST, floor=0, least_sd=0, fixed_factor=factor)


def _encoder_for(leaf: Leaf, frame: tuple[int, ...], shorter_side: int) -> str:
    # Two axes may as well be a table of numbers, each with a scale of its own.
    is_bounded = 0 < leaf.high[0] - leaf.low[0] < LARGEST_PICTURE_RANGE
    is_picture = len(frame) == 3 or leaf.dtype == "uint8" or (is_bounded and shorter_side >= 32)
    # Small grids hold codes more often than light, and a normaliser suits those.
    if not is_picture or shorter_side < 20:
        return "mlp"
    return "atari" if shorter_side >= 64 else "simple_cnn"


def _has_channels_last(frame: tuple[int, ...], settings: NetworkSettings) -> bool:
    if len(frame) != 3:
        return False
    return frame[-1] <= frame[0] if settings.layout == "auto" else settings.layout == "hwc"
