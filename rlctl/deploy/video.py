"""Films an evaluation's first episode, with no need for a screen."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes.util import find_library
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled

from rlctl.acting.evaluator import Watcher
from rlctl.console import notify
from rlctl.envs.making import family_of
from rlctl.envs.protocol import EnvBatch, Episode
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import Array
from rlctl.errors import UsageError
from rlctl.imports import missing_extra, require
from rlctl.storage.files import check_writable, replacing

FASTEST_GIF = 50  # frames a second; browsers slow down anything faster
LONGEST_GIF = 1000  # frames, all of which are held in memory

# Takes a function that draws a frame, so that a frame which is not wanted is never drawn.
Camera = Callable[[Callable[[], Array]], None]


def check_video(file: Path) -> None:
    check_writable(file, ".mp4", ".gif")
    for module in ("imageio", "imageio_ffmpeg"):
        require(module, extra="video", purpose="--video")


def frame_rate(envs: EnvBatch, settings: EnvSettings) -> float:
    """The actions in a second, at the env's own speed."""
    return family_of(settings).frame_rate(envs.first_env()) / settings.repeats


@contextmanager
def filming(file: Path, envs: EnvBatch, settings: EnvSettings) -> Iterator[Watcher]:
    rate = frame_rate(envs, settings)
    camera = _gif if file.suffix.lower() == ".gif" else _mp4

    def watch(envs: EnvBatch, _: Sequence[Episode]) -> None:
        if envs.buffers.episode[0] == 0:
            shoot(lambda: draw(envs.first_env()))

    with _off_screen(envs.first_env()), replacing(file) as draft, camera(draft, rate) as shoot:
        yield watch


@contextmanager
def _mp4(file: Path, rate: float) -> Iterator[Camera]:
    import imageio.v2 as imageio

    even_sides = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2"]  # H.264 takes no others
    with imageio.get_writer(file, fps=rate, macro_block_size=1, output_params=even_sides) as writer:
        yield lambda frame: writer.append_data(frame())


@contextmanager
def _gif(file: Path, rate: float) -> Iterator[Camera]:
    from PIL import Image

    frames: list[Image.Image] = []
    steps, stride = 0, math.ceil(rate / FASTEST_GIF)

    def shoot(frame: Callable[[], Array]) -> None:
        nonlocal steps
        if steps % stride == 0 and len(frames) < LONGEST_GIF:
            frames.append(Image.fromarray(frame()).quantize(method=Image.Quantize.FASTOCTREE))
        steps += 1

    yield shoot
    if steps > LONGEST_GIF * stride:
        notify(f"The GIF stops after {LONGEST_GIF:,} frames. An .mp4 holds the whole episode.")
    milliseconds = round(1000 * stride / rate, -1)  # GIF counts in hundredths of a second
    frames[0].save(file, save_all=True, append_images=frames[1:], duration=milliseconds, loop=0)


@contextmanager
def _off_screen(env: Any) -> Iterator[None]:
    """Sets the variables that keep drawing away from a screen, unless the user has."""
    variables = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
    is_mujoco = hasattr(getattr(env, "unwrapped", env), "mujoco_renderer")
    if is_mujoco and sys.platform == "linux" and "MUJOCO_GL" not in os.environ:
        variables["MUJOCO_GL"] = _opengl()
    added = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _opengl() -> str:
    for library in ("OSMesa", "EGL"):
        if find_library(library):
            return library.lower()
    raise UsageError("Filming MuJoCo needs OSMesa or EGL. On Debian: sudo apt install libosmesa6")


def draw(env: Any) -> Array:
    try:
        frame = env.render()
    except DependencyNotInstalled:
        raise missing_extra("Drawing this env", "video") from None
    except NotImplementedError:
        frame = None
    if np.ndim(frame) not in (2, 3):
        raise UsageError(
            '--video and --watch need render() to give an image with render_mode="rgb_array".'
        )
    return np.asarray(frame, np.uint8)
