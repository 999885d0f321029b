from importlib.util import find_spec

import pytest

from rlctl.errors import UsageError
from tests.envs.shortcuts import EVALUATED, opened, quick, step
from tests.support import Notices, metrics, resume

pytestmark = pytest.mark.skipif(not find_spec("envpool"), reason="needs the envpool extra")
POOLED = ("env=CartPole-v1", "env.backend=envpool")


def test_it_learns_is_evaluated_in_gymnasium_and_resumes_with_a_notice():
    run, display = quick(POOLED, *EVALUATED, "eval.episodes=5", steps=10_000), Notices()
    assert metrics(run)[-1]["eval_return"] > 80
    assert all(row["episode_return"] == row["episode_length"] for row in metrics(run))
    assert metrics(resume(run, "steps=11_000", display=display))[-1]["step"] >= 11_000
    assert any("not exact: EnvPool" in message for message in display.messages)


def test_a_time_limit_is_no_termination():
    with opened("env=Pendulum-v1", "env.backend=envpool", "env.max_steps=5") as envs:
        for _ in range(2):
            assert [each.length for _ in range(5) for each in step(envs)] == [5]
            assert not envs.buffers.terminated[0] and not envs.buffers.valid[0]
            assert not step(envs) and envs.buffers.first[0]


@pytest.mark.parametrize(
    "setting", ["env.stack=2", "env=FrozenLake8x8-v1 env.kwargs.success_rate=0.5", "env=pong"]
)
def test_what_it_cannot_do_is_refused(setting):
    with pytest.raises(UsageError, match=r"Use env\.backend=gymnasium"):
        opened("env.backend=envpool", *setting.split())
