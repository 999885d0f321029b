"""Films an evaluation's first episode."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rlctl.deploy.evaluation import Watcher
from rlctl.envs.seat import Episode
from rlctl.envs.vector import GymnasiumEnvs
from rlctl.errors import UsageError
from rlctl.imports import missing_extra, require
from rlctl.runs.files import replacing

LONGEST_GIF = 1000  # frames, all of which a GIF's writer holds in memory


def prepare_video(file: Path) -> None:
    """Refuses what cannot be written, and turns rendering away from any screen."""
    if file.suffix.lower() not in (".mp4", ".gif"):
        raise UsageError(f"--video {file}: the name must end in .mp4 or .gif.")
    for module in ("imageio", "imageio_ffmpeg"):
        require(module, extra="video", purpose="--video")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")


@contextmanager
def filming(file: Path, env: Any, repeats: int) -> Iterator[Watcher]:
    import imageio.v2 as imageio

    gif = file.suffix.lower() == ".gif"
    rate = (getattr(env, "metadata", {}).get("render_fps") or 30) / repeats
    options: dict[str, Any] = (
        {"duration": max(20, 1000 / rate), "loop": 0}
        if gif
        else {"fps": rate, "macro_block_size": 2}
    )
    frames = 0

    def watch(envs: GymnasiumEnvs, _: Sequence[Episode]) -> None:
        nonlocal frames
        if envs.board.episode[0] == 0 and not (gif and frames == LONGEST_GIF):
            writer.append_data(_frame(envs.group.games[0].env))
            frames += 1

    with replacing(file) as draft, imageio.get_writer(draft, **options) as writer:
        yield watch


def _frame(env: Any) -> Any:
    from gymnasium.error import DependencyNotInstalled

    try:
        frame = env.render()
    except DependencyNotInstalled:
        raise missing_extra("Drawing this env", "video") from None
    except NotImplementedError:
        frame = None
    if np.ndim(frame) not in (2, 3):
        raise UsageError(
            'Video needs an env whose render() gives an image with render_mode="rgb_array".'
        )
    return np.asarray(frame, np.uint8)
