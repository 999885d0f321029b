import re

import pytest
from rich.cells import cell_len
from rich.text import Text

from rlctl.reports import display
from rlctl.reports.display import LineDisplay, LiveDisplay
from rlctl.storage.measure import Measure
from tests.support import TESTS, train

MARKUP = "[/b][red]:smile:"
ROW = {"step": 500, "iteration": 1, "seconds": 2.0, "env_seconds": 1.0}
ROW |= {"episode_return": -12.5, "episode_length": 1234.0, "explained_variance": -1.234e-05}


def shown(kind, capsys, row):
    screen = kind()
    screen.start({"env": MARKUP}, 1000, Measure())
    screen.notice(f"notice {MARKUP}")
    screen.update(row)
    screen.update(row)
    screen.close()
    screen.close()
    return capsys.readouterr()


def test_a_pipe_gets_plain_lines_and_its_notices_apart(capsys):
    out, errors = shown(LineDisplay, capsys, ROW)
    line = "step 500/1,000  return -12.5  length 1,234  evaluation -  steps/s 250  in env 50%"
    assert out.splitlines() == [f"env  {MARKUP}", line, line]
    assert errors == f"notice {MARKUP}\n"


@pytest.mark.parametrize("width", [40, 80, 120])
def test_a_terminal_shows_names_as_typed_and_fits_any_number(width, capsys, monkeypatch):
    for name, value in {"COLUMNS": width, "LINES": 24, "FORCE_COLOR": 1, "TERM": "xterm"}.items():
        monkeypatch.setenv(name, str(value))
    infos = {f"info/{MARKUP}": 1, "info/lap_seconds": 2} | {f"info/{n}": 1e30 for n in range(62)}
    out = shown(LiveDisplay, capsys, ROW | infos).out
    assert out.count("\x1b[?25l") == 1 and "\x1b[?25h" in out.split("return")[0]  # the cursor
    frame = Text.from_ansi(re.split(r"\x1b\[2K", out)[-1]).plain
    for text in (f"info/{MARKUP}", "info/lap_seconds", "-1.234e-05", "more in", "0:00:02 left"):
        assert text in frame
    assert len(frame.splitlines()) < 24
    assert max(map(cell_len, frame.splitlines())) <= width - 2


def test_the_curve_rises_with_the_returns():
    top, *_, bottom = display.curve([0, 5, 10], width=13).plain.splitlines()
    assert top == "       10   █" and bottom == "        0 ▁██"


def test_the_curve_of_a_long_run_stays_small(monkeypatch):
    monkeypatch.setattr(LiveDisplay, "show", lambda _: None)
    screen = LiveDisplay()
    for number in range(10_000):
        screen.update({"episode_return": number})
    assert len(screen.returns) < 1024
    assert screen.returns[0] < 100 and screen.returns[-1] > 9900


@pytest.mark.parametrize("kind", [LineDisplay, LiveDisplay])
def test_long_rollouts_and_evaluations_show_their_progress(kind, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(display, "QUIET_SECONDS", 0)
    monkeypatch.setattr(kind, "seconds_apart", 0)
    tiny = ("env.num_envs=1", "algo.horizon=8", "steps=8", "eval.every=8", "engine=eager")
    train(f"env={TESTS}/training/jobs.py:Cue", *tiny, display=kind())
    out = capsys.readouterr().out
    assert "collecting a rollout: 5/8 after 0:00:0" in out and "evaluating: 3/10" in out
