"""Shows an evaluation in a window, at the env's own speed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from rlctl.acting.evaluator import Watcher
from rlctl.deploy.video import draw, frame_rate
from rlctl.envs.protocol import EnvBatch, Episode
from rlctl.envs.settings import EnvSettings
from rlctl.errors import UsageError
from rlctl.imports import require

LEAST_SIDE = 400  # pixels; a smaller frame is enlarged


def check_screen() -> None:
    """Refuses `--watch` where there is no screen, since SDL would silently draw into memory."""
    display = _pygame().display
    display.init()
    if display.get_driver() in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ:
        raise UsageError("--watch needs a screen, and there is none. Use --video FILE.mp4.")


@contextmanager
def showing(envs: EnvBatch, settings: EnvSettings) -> Iterator[Watcher]:
    window = Window(settings.id, frame_rate(envs, settings))
    try:
        yield window
    finally:
        window.close()


class Window:
    """A watcher that draws env 0. Once it is closed, the evaluation goes on at full speed."""

    def __init__(self, title: str, rate: float) -> None:
        self.title, self.rate, self.pygame = title, rate, _pygame()
        self.clock, self.is_open = self.pygame.time.Clock(), True

    def __call__(self, envs: EnvBatch, _: Sequence[Episode]) -> None:
        if not self.is_open:
            return
        pygame, frame = self.pygame, draw(envs.first_env())
        colours = frame[..., :3] if frame.ndim == 3 else frame[..., None]
        pixels = np.broadcast_to(colours, (*frame.shape[:2], 3)).swapaxes(0, 1)
        zoom = max(1, LEAST_SIDE // max(frame.shape[:2]))
        image = pygame.transform.scale_by(pygame.surfarray.make_surface(pixels), zoom)
        if pygame.display.get_surface() is None:  # also after an env's close() has quit pygame
            pygame.display.set_mode(image.get_size())
            pygame.display.set_caption(self.title)
        pygame.display.get_surface().blit(image, (0, 0))
        pygame.display.flip()
        self.clock.tick(self.rate)
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            self.close()

    def close(self) -> None:
        self.is_open = False
        self.pygame.display.quit()


def _pygame() -> Any:
    return require("pygame", extra="video", purpose="--watch")
