import os
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pygame
import pytest
from PIL import Image

import rlctl
from rlctl.deploy import video
from rlctl.errors import UsageError
from tests.deploy.runs import BREAKOUT, CARTPOLE, CLOCK, EAGER
from tests.support import TESTS, run_cli

HOPPER = (*EAGER, "env=Hopper-v5")
LANDER = (*EAGER, "env=LunarLander-v3")


@pytest.fixture(autouse=True)
def no_screen(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)


def film(run, file, overrides, episodes=1):
    rlctl.evaluate(run, episodes, trust=True, video=file, overrides=overrides)
    with imageio.get_reader(file) as reader:
        return [frame for frame in reader]  # noqa: C416 (its length is infinite)


@pytest.mark.parametrize("file", ["new [1]/a: b.mp4", "-a.GIF"])
def test_the_first_episode_is_filmed_from_start_to_end(trained, file):
    frames = film(trained(CLOCK), file, {"env.kwargs.even": 5, "env.kwargs.odd": 9}, episodes=4)
    np.testing.assert_allclose([frame[7, 7, 0] for frame in frames], range(0, 120, 20), atol=9)
    assert "SDL_VIDEODRIVER" not in os.environ


def test_a_gif_keeps_real_time_and_says_where_it_stops(trained, monkeypatch, capfd):
    monkeypatch.setattr(video, "LONGEST_GIF", 3)
    overrides = {"env.kwargs.even": 10, "env.action_repeat": 2}
    assert len(film(trained(CLOCK), "a.gif", overrides)) == 3
    with Image.open("a.gif") as gif:
        assert gif.info["duration"] == 100
    assert "stops after 3 frames" in capfd.readouterr().err


@pytest.mark.parametrize("settings", [CARTPOLE, LANDER, BREAKOUT])
def test_each_family_of_envs_draws_with_no_screen(trained, settings):
    first, *_, last = film(trained(settings), "a.gif", {"env.max_steps": 6})
    assert first.std() > 5 and not np.array_equal(first, last)


def test_mujoco_draws_with_no_screen(trained):
    # In a process of its own: once OSMesa is loaded, importing a CUDA torch's triton crashes.
    options = "--episodes=1", "--trust", "--video=a.gif", "env.max_steps=6"
    result = run_cli("eval", trained(HOPPER), *options)
    if "needs OSMesa" in result.stderr:
        pytest.skip(result.stderr)
    assert result.returncode == 0, result.stderr
    first, *_, last = imageio.mimread("a.gif")
    assert first.std() > 5 and not np.array_equal(first, last)


def test_missing_opengl_gets_a_remedy(trained, monkeypatch):
    monkeypatch.setattr(video, "find_library", lambda _: None)
    monkeypatch.setattr("sys.platform", "linux")
    with pytest.raises(UsageError, match="apt install libosmesa6"):
        film(trained(HOPPER), "a.mp4", {})


@pytest.mark.parametrize("file", ["a.mp4", "a.gif"])
def test_an_env_that_draws_nothing_leaves_the_older_file(trained, file):
    Path(file).write_text("older")
    with pytest.raises(UsageError, match="render"):
        film(trained(CLOCK), file, {"env.kwargs.size": None})
    assert [each.read_text() for each in Path().glob("*a.*")] == ["older"]


def test_watching_shows_every_episode_until_the_window_is_closed(trained, monkeypatch):
    run, shown, flip = (
        trained((*EAGER, f"env={TESTS}/training/jobs.py:Cue")),
        [],
        pygame.display.flip,
    )
    with pytest.raises(UsageError, match="needs a screen"):
        rlctl.evaluate(run, trust=True, watch=True)

    def note_and_flip():
        shown.append(pygame.display.get_surface().get_at((399, 399)).r)
        if len(shown) == 7:
            pygame.event.post(pygame.event.Event(pygame.QUIT))
        flip()

    pygame.display.quit()
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(pygame.display, "flip", note_and_flip)
    watched = rlctl.evaluate(run, 3, trust=True, watch=True)
    assert shown == [0, 50, 100, 150, 200, 0, 50]
    assert watched.returns == rlctl.evaluate(run, 3, trust=True).returns
