"""Whether a game is competitive."""

from contextlib import closing

import pytest

from rlctl.envs.check.competition import is_competitive
from rlctl.envs.check.probe import probe
from rlctl.errors import UsageError
from rlctl.training import auto
from tests.envs.shortcuts import env_settings, game, quick
from tests.support import Notices, make_learner, metrics, only_policy, resume

TEAMS = "env.policies={hunter:hunter_0,prey:prey_0}"


def judged(*overrides):
    settings = env_settings(*overrides)
    return is_competitive(settings, probe(settings))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("nothing", False),
        ("shared", False),
        ("unrelated", False),
        ("unrelated, of opposite signs", False),
        ("zero-sum", True),
        ("one prize", True),
        ("zero-sum with costs", True),
        ("a chase with a fence", True),
    ],
)
def test_rewards_that_cancel_or_oppose_are_competitive(kind, expected):
    assert judged(*game("Payments", kind=f"'{kind}'"), TEAMS) == expected


def test_agents_who_are_paid_at_different_turns_do_not_compete():
    assert not judged(*game("Script"), "env.policies={a:a,others:[b,c]}")


@pytest.mark.parametrize(("setting", "expected"), [("auto", True), ("false", False)])
def test_the_algorithm_can_read_it(setting, expected):
    overrides = (*game("Nim"), f"env.competitive={setting}", "engine=eager")
    with closing(make_learner(*overrides)) as learner:
        assert only_policy(learner).algorithm.rollout.competitive is expected


def test_a_resumed_run_keeps_the_verdict_and_a_wrong_one_is_pointed_out(monkeypatch):
    monkeypatch.setattr(auto, "is_competitive", lambda *_: False)
    run, notices = quick(game("Nim"), "engine=eager", steps=1), Notices()
    monkeypatch.setattr(auto, "is_competitive", lambda *_: True)
    resume(run, "steps=300", "eval.every=auto", display=notices)
    assert "rating" not in metrics(run)[-1]
    assert any("env.competitive=true" in message for message in notices.messages)


def test_one_agent_cannot_compete():
    with pytest.raises(UsageError, match="several agents"):
        make_learner("env.competitive=true")
