"""Entries that only the critic sees, and a central critic."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import rlctl
from rlctl.errors import UsageError
from tests.envs.shortcuts import EVALUATED, QUICK, quick
from tests.support import make_learner, metrics, only_policy, resume, same_weights, train
from tests.training.tiny import stopped

FILE = Path(__file__).with_name("privileged.py")
COIN, SHARED = f"env={FILE}:Coin", f"env={FILE}:SharedCoin"
CENTRAL = (SHARED, "network.central_critic=true")


def hidden(*overrides):
    with closing(make_learner(*overrides)) as learner:
        return [
            leaf.key for leaf in only_policy(learner).spaces.observations if leaf.role == "critic"
        ]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("env.kwargs.name=critic", ["critic"]),
        ("env.kwargs.name=privileged_state", ["privileged_state"]),
        ("env.kwargs.name=truth", []),
        ("env.kwargs.others=[]", []),
        ("network.critic_only=[]", []),
        ("env.kwargs.name=truth network.critic_only=[truth]", ["truth"]),
    ],
)
def test_which_entries_are_the_critics(overrides, expected):
    assert hidden(COIN, *overrides.split()) == expected


@pytest.mark.parametrize("algo", ["ppo", "actor_critic"])
def test_the_critic_learns_from_its_entry_and_the_actor_cannot(algo):
    quickly = QUICK if algo == "ppo" else ("algo=actor_critic", "algo.lr=1e-2")
    run = train(COIN, *quickly, "steps=5000")
    policy, seen = rlctl.load(run), np.float32([0.5])
    down, up = ({"policy": seen, "critic": np.float32([coin])} for coin in (0, 1))
    assert policy.value(up) - policy.value(down) == pytest.approx(10, abs=1.2)
    assert (
        policy.log_prob(up, 1) == policy.log_prob(down, 1) == policy.log_prob({"policy": seen}, 1)
    )
    assert policy.act({"policy": seen}) == policy.act(up)
    assert list(rlctl.export(run, "policy.pt2").description["inputs"]) == ["obs.policy"]


def test_weights_keep_the_roles_that_they_were_trained_with():
    run = quick([COIN], "network.critic_only=[]", steps=256)
    spaces = rlctl.load(quick([COIN], f"init_from={run}", steps=256)).model.spaces
    assert [leaf.key for leaf in spaces.for_actor] == ["critic", "policy"]


@pytest.mark.parametrize("extra", ["env.workers=0", "env.workers=1 env.stack=2"])
def test_a_central_critic_sees_the_state_and_nothing_deployed_needs_it(extra):
    run = quick(CENTRAL, *extra.split(), *EVALUATED)
    assert metrics(run)[-1]["explained_variance"] > 0.9
    policy, seen = rlctl.load(run), np.float32([0])
    down, up = (policy.value(seen, state=np.float32([coin, 0])) for coin in (0, 1))
    assert up - down == pytest.approx(19, abs=3)
    assert policy.act(seen) in (0, 1)
    with pytest.raises(ValueError, match="needs state="):
        policy.value(seen)
    assert list(rlctl.export(run, "policy.pt2").description["inputs"]) == ["obs"]
    assert len(rlctl.evaluate(run, episodes=3, record="played.npz").returns) == 3
    assert rlctl.read_episodes("played.npz")[0]["obs.state()"].shape[-1] == 2


def test_without_it_the_critic_explains_little():
    assert metrics(quick([SHARED]))[-1]["explained_variance"] < 0.3


def test_a_run_with_a_central_critic_resumes_exactly():
    settings = (*CENTRAL, "env.num_envs=2", "algo.horizon=7", "steps=200")
    assert same_weights(resume(stopped(*settings)), train(*settings))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (f"{COIN} network.critic_only=[critik]", "no entry critik.*critic"),
        (f"{COIN} network.critic_only=[critic,policy]", "leaves the actor no"),
        (f"{COIN} env.wrappers=[FlattenObservation]", "would show the entry critic to the actor"),
        ("network.critic_only=[critic]", "single array"),
        (f"{COIN} network.shared=true", "Leave network.shared out"),
        ("network.central_critic=true", "needs a PettingZoo env.*network.critic_only"),
        ("network.central_critic=true env.backend=vector", "needs a PettingZoo env"),
        (f"{' '.join(CENTRAL)} env.kwargs.has_state=false", r"does not implement state\(\)"),
    ],
)
def test_what_cannot_work_is_refused(overrides, message):
    with pytest.raises(UsageError, match=message):
        make_learner(*overrides.split())
