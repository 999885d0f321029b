import multiprocessing
import os

import pytest

from rlctl.errors import RlctlError
from rlctl.storage.folder import find_checkpoint
from tests.envs.shortcuts import TINY, quick, tiny
from tests.support import metrics, same_weights


@pytest.mark.parametrize(
    "env",
    [
        (*tiny("Walk"), "env.stack=2", "env.streams.time.weight=0.1"),
        (*tiny("Lock"), f"env.heuristic={TINY}:combination"),
        tiny("Relay"),
    ],
    ids=["entries and masks", "heuristic", "team"],
)
def test_workers_change_nothing(env):
    alone, helped = (quick(env, f"env.workers={count}", steps=1000) for count in (0, 2))
    assert same_weights(alone, helped)
    assert metrics(alone) == metrics(helped)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("workers", "fault", "kind", "message"),
    [
        (0, "raise", ZeroDivisionError, "the arm fell off"),
        (1, "raise", RlctlError, r"(?s)tiny\.py.*ZeroDivisionError: the arm fell off"),
        (1, "die", RlctlError, "envs 4 to 7 died with exit code 3"),
        (1, "pair", RlctlError, "at step 320: in env 4, the reward must be one number"),
    ],
)
def test_a_failure_is_passed_on_and_the_last_iteration_saved(
    workers, fault, kind, message, tmp_path
):
    env = tiny("Faulty", fault=fault, spare=os.getpid() * workers)
    with pytest.raises(kind, match=message):
        quick(env, f"env.workers={workers}", f"checkpoint.path={tmp_path / 'run'}")
    assert find_checkpoint(tmp_path / "run", False, print)[1].step == 256
    assert not multiprocessing.active_children()
