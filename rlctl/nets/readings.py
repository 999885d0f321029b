"""Chooses how a new network reads each observation entry. A checkpoint stores the choices."""

from typing import Literal

from rlctl.envs.spaces import Leaf, Spaces
from rlctl.errors import UsageError, suggestion
from rlctl.nets.encoders import ENCODERS, remainder_padding
from rlctl.nets.inputs import frame_shape, has_sides, is_image
from rlctl.nets.settings import NetworkSettings, Reading, Scaling
from rlctl.schema import LARGEST

VECTOR_LIMIT, IMAGE_LIMIT = 10, 30  # in standard deviations
LARGEST_PICTURE_RANGE = 2**16
BOARD_SIDES = range(5, 20)
LEAST_SD = 0.2  # so a rare flag, or a small object on a still background, comes out as 5


def choose_readings(
    spaces: Spaces, settings: NetworkSettings, has_boards: bool = False
) -> dict[str, Reading]:
    """In a game that `has_boards`, a small grid is taken for one."""
    keys = [leaf.key for leaf in spaces.observations]
    if unknown := sorted(set(settings.encoders) - set(keys)):
        key = unknown[0]
        raise UsageError(f"network.encoders: there is no entry {key}. {suggestion(key, keys)}")
    known = ["auto", "mlp", "attention", *ENCODERS]
    named = {settings.encoder, *settings.encoders.values()}
    if unknown := sorted(named - {*known, *settings.code}):
        name = unknown[0]
        raise UsageError(f"There is no encoder called {name}. {suggestion(name, known)}")
    readings = {
        leaf.key: _reading(leaf, spaces.stack, settings, has_boards) for leaf in spaces.observations
    }
    used = [reading.encoder for reading in readings.values()]
    is_unused = settings.encoder not in ("auto", "mlp", *used, own_body(spaces, settings))
    if is_unused and not settings.encoders:
        needed = "a table of entities" if settings.encoder == "attention" else "an image"
        raise UsageError(f"The {settings.encoder} encoder needs {needed}. Use network=auto.")
    return readings


def own_body(spaces: Spaces, settings: NetworkSettings) -> str | None:
    """`network.encoder`, where that is a user's and there is no image for it to read."""
    left_to_it = [leaf for leaf in spaces.observations if leaf.key not in settings.encoders]
    has_image = any(has_sides(leaf, spaces.stack) for leaf in left_to_it)
    return settings.encoder if ":" in settings.encoder and not has_image else None


def _reading(leaf: Leaf, stack: int, settings: NetworkSettings, has_boards: bool) -> Reading:
    frame, normalises = frame_shape(leaf, stack), settings.normalise_observations
    may_be_image = has_sides(leaf, stack)
    encoder = settings.encoders.get(leaf.key, settings.encoder if may_be_image else "mlp")
    is_board = encoder == "board" or (
        encoder == "auto" and has_boards and _is_board(frame, settings)
    )
    channels_last = _has_channels_last(frame, settings, is_board)
    sides = frame[:2] if channels_last else frame[-2:]
    if encoder == "auto" and may_be_image:
        encoder = "board" if is_board else _encoder_for(leaf, frame, min(sides))
    elif encoder == "auto":
        encoder = "mlp"
    if encoder == "attention" and (leaf.discrete or len(frame) != 2):
        raise UsageError(
            f"{leaf.name('obs')} is {leaf}, and attention needs a Box of [entities, features]."
        )
    if encoder in ENCODERS and not may_be_image:
        raise UsageError(
            f"{leaf.name('obs')} is {leaf}, not an image, so {encoder} cannot read it."
        )
    if not is_image(leaf, stack, encoder):
        numbers = leaf.size // frame[0] if encoder == "attention" else leaf.size
        scaling = _scaling(leaf, numbers, VECTOR_LIMIT) if normalises else _fixed(1)
        return Reading(encoder, None if leaf.discrete else scaling)
    height, width = sides
    padding = (remainder_padding(encoder, height), remainder_padding(encoder, width))
    # Pixels have a lower bound. Without one it may be a table, so each number gets its own scale.
    is_table = leaf.low[0] < -LARGEST_PICTURE_RANGE and not is_board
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
    # A small grid usually holds category codes and not pixels, so it goes to the dense layers.
    if not is_picture or shorter_side < 20:
        return "mlp"
    return "atari" if shorter_side >= 64 else "simple_cnn"


def _is_board(frame: tuple[int, ...], settings: NetworkSettings) -> bool:
    sides = frame[:2] if _has_channels_last(frame, settings, is_board=True) else frame[-2:]
    return len(frame) == 3 and all(side in BOARD_SIDES for side in sides)


def _has_channels_last(frame: tuple[int, ...], settings: NetworkSettings, is_board: bool) -> bool:
    """The channels are the shorter end. A square board may have more of them than rows."""
    if len(frame) != 3:
        return False
    if settings.layout != "auto":
        return settings.layout == "hwc"
    first, middle, last = frame
    return first == middle if is_board and middle in (first, last) else last <= first
