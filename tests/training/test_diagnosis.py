"""Each fault has an env that raises it once, and a healthy run raises none."""

from contextlib import closing

import pytest

from rlctl.training.diagnosis import MESSAGES
from tests.envs.shortcuts import game
from tests.support import TESTS, Notices, make_learner, only_policy, resume, train
from tests.training.tiny import stopped

FAULTY = (f"env={TESTS}/training/jobs.py:Faulty", "steps=30000")


def diagnosed(*overrides, run=None):
    display = Notices()
    resume(run, display=display) if run else train(*overrides, display=display)
    endings = {text[-40:]: fault for fault, text in MESSAGES.items()}
    return [endings[each[-40:]] for each in display.messages if each[-40:] in endings]


@pytest.mark.parametrize("fault", ["reward", "observations", "critic"])
def test_a_fault_of_the_env_is_named_once(fault):
    assert diagnosed(*FAULTY, f"env.kwargs.fault={fault}") == [fault]


def test_actions_that_stay_at_a_bound_are_named():
    assert diagnosed(*FAULTY, "env.kwargs.fault=bounds", "steps=60000") == ["bounds"]


def test_a_rate_that_is_far_too_high_is_named():
    assert diagnosed("algo.lr=0.3", "steps=20000")[:1] == ["updates"]


def test_a_task_in_which_all_states_are_worth_the_same_is_healthy():
    assert diagnosed(*FAULTY) == []


def test_a_resumed_run_does_not_repeat_a_diagnosis():
    run = stopped(*FAULTY, "env.kwargs.fault=observations", "steps=12000", after=3)
    assert diagnosed(run=run) == []


def test_one_spike_of_the_kl_is_no_fault_but_three_are():
    with closing(make_learner("engine=eager")) as learner:
        diagnosis, spike = only_policy(learner).diagnosis, {"kl": 0.9, "clip_fraction": 0.5}
        assert [len(list(diagnosis.of_update(spike, 0, 1))) for _ in range(4)] == [0, 0, 1, 0]


def test_a_policy_that_only_passes_on_a_goal_is_not_told_that_it_sees_no_change():
    overrides = ("algo.epochs=1", "steps=16000")
    assert "observations" not in diagnosed(*game("Briefed"), *overrides)
    assert "observations" in diagnosed(
        *game("Briefed", unlike=False, names="[a0,a1,a2]"), *overrides
    )
