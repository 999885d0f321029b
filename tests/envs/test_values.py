"""What an env gives is stored as it is or refused, and what it takes is what it expects."""

import gymnasium
import numpy as np
import pytest

import rlctl
from rlctl.errors import RlctlError, UsageError
from tests.cli.commands import rlctl as command
from tests.envs.awkward import Fussy, types_in
from tests.envs.shortcuts import AWKWARD, EVALUATED, SMALL, awkward, learnt, quick
from tests.support import metrics, only_policy, train
from tests.training.tiny import newest

BRIEF = (*SMALL, "steps=600", "engine=eager")
MISFITS = [
    ({"value": "[0.9,0,0]", "dtype": "uint8"}, r"obs\.sensor holds 0\.9, .* uint8"),
    ({"value": "[256,0,0]", "dtype": "uint8"}, r"obs\.sensor holds 256"),
    ({"value": "[-1,0,0]", "dtype": "uint8"}, r"obs\.sensor holds -1"),
    ({"value": "[1,2.5,0]", "dtype": "int32"}, r"obs\.sensor holds 2\.5"),
    ({"value": 1.5, "dtype": "discrete"}, r"obs\.sensor holds 1\.5"),
    ({"value": 1}, r"obs\.sensor the shape \(\), .* says \(3,\)"),
    ({"value": "[[1,2]]", "shape": "[3,2]"}, r"obs\.sensor the shape \(1, 2\), .* says \(3, 2\)"),
    ({"value": "[[1,2],[3,4]]", "shape": "[3,2]"}, r"shape \(2, 2\), .* says \(3, 2\)"),
    ({"value": "[[1,2],[3]]", "shape": "[2,2]"}, r"obs\.sensor is not an array"),
    ({"value": "[Monday,1,2]"}, r"obs\.sensor holds 'Monday', which is not a number"),
    ({"value": "[1,null,2]"}, r"obs\.sensor holds None"),
]


@pytest.mark.parametrize(("kwargs", "message"), MISFITS)
def test_an_entry_that_cannot_be_stored_as_it_is_stops_the_run(kwargs, message):
    with pytest.raises(UsageError, match=f"Odd, on its first reset: .*{message}"):
        train(*awkward("Odd", **kwargs), *BRIEF)
    with pytest.raises(RlctlError, match=f"Odd, at step 32: .*{message}"):
        train(*awkward("Odd", **kwargs, at=4), *BRIEF)


def test_whole_numbers_may_come_as_floats_and_a_policy_checks_them_too():
    policy = rlctl.load(train(*awkward("Odd", value="[1.0,2.0,3.0]", dtype="uint8"), *BRIEF))
    assert policy.act({"sensor": np.array([1, 2.0, True], object)}) in range(3)
    with pytest.raises(ValueError, match=r"obs\.sensor holds 0\.5"):
        policy.act({"sensor": [0.5, 0, 0]})


@pytest.mark.parametrize(("legal", "illegal"), [(0, "-inf"), (0, -1e9), (1, -1), (0.9, 0.1)])
def test_a_mask_of_other_numbers_than_0_and_1_is_refused(legal, illegal):
    with pytest.raises(RlctlError, match=r"the action mask holds .* Give 1 or True"):
        train(*awkward("Masked", legal=legal, illegal=illegal), *BRIEF)


def test_a_policy_takes_a_mask_of_floats_and_refuses_logits():
    policy = rlctl.load(train(*awkward("Masked"), *BRIEF))
    assert policy.act([1, 0, 0], mask=[0.0, 0.0, 1.0]) == 2
    for mask in ([0, -np.inf, 0], np.int8([1, -1, 1])):
        with pytest.raises(ValueError, match="the action mask holds -"):
            policy.act([1, 0, 0], mask=mask)


@pytest.mark.parametrize(
    ("heuristic", "reason"),
    [
        ("forbidden_colour", "which the action mask forbids"),
        ("no_colour", "which is not an action"),
    ],
)
def test_a_heuristics_illegal_action_never_reaches_the_env(heuristic, reason):
    with pytest.raises(RlctlError, match=rf"env\.heuristic \({heuristic}\) gave .*, {reason}"):
        train(*awkward("Masked"), *BRIEF, f"env.heuristic={AWKWARD}:{heuristic}")


@pytest.mark.parametrize("last", ["none", "invalid", "empty"])
def test_nothing_reads_the_observation_after_a_true_end(last):
    run = quick(awkward("Hollow", last=last), *EVALUATED, steps=2500)
    assert metrics(run)[-1]["eval_return"] == 6
    rlctl.evaluate(run, 1, record="played.npz")
    (episode,) = rlctl.read_episodes("played.npz")
    assert np.array_equal(episode["obs"][-1], episode["obs"][-2])


@pytest.mark.parametrize("nested", [False, True])
def test_actions_have_the_types_that_their_space_samples(nested):
    run = train(*awkward("Fussy", nested=nested), *BRIEF, "eval.every=600")
    action = rlctl.load(run).act([1, 0, 0])
    assert types_in(action) == types_in(Fussy(nested).action_space.sample())


def test_numbers_in_nested_info_are_logged():
    row = metrics(train(*awkward("Talkative"), *BRIEF))[-1]
    logged = {key: value for key, value in row.items() if key.startswith("info/")}
    assert logged == {"info/terms/alive": 1, "info/terms/arm/torque": 2.5}


def test_a_nested_number_can_be_a_reward_stream():
    run = train(*awkward("Talkative"), *BRIEF, "env.streams={terms/arm/torque: {weight: 1}}")
    rlctl.evaluate(run, 1, record="played.npz")
    assert set(rlctl.read_episodes("played.npz")[0]["streams"][:, 1]) == {2.5}


@pytest.mark.parametrize("workers", [0, 1])
def test_an_env_that_calls_exit_fails_the_run_after_saving(workers, tmp_path):
    options = (*BRIEF, f"env.workers={workers}", "checkpoint.path=run")
    ended = command("train", *awkward("Quitter", at=70), *options)
    assert ended.status == 1 and "Quitter called sys.exit(None)" in ended.err
    assert newest(tmp_path / "run").step == 512


def test_an_env_that_exits_while_it_is_made_or_evaluated_fails_too():
    made = command("train", *awkward("Quitter", at=0))
    assert made.status == 1 and "called sys.exit(0)" in made.err
    run = train(*awkward("Quitter", at=1000), *BRIEF)
    evaluated = command("eval", run, "env.kwargs.at=40", "--episodes", 100)
    assert evaluated.status == 1 and "called sys.exit" in evaluated.err


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
def test_normalising_wrappers_are_refused_anywhere_in_the_chain(wrapper, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec(
        "Inside-v0", "tests.envs.awkward:normalised", kwargs={"inner": wrapper}
    )
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    for env in (
        awkward("normalised", inner=wrapper),
        [f"env.wrappers=[{wrapper}]"],
        ["env=Inside-v0"],
    ):
        with pytest.raises(UsageError, match=f"{wrapper}, .* rlctl normalises"):
            train(*env, *BRIEF)


def test_stable_baselines_normaliser_is_refused_for_what_it_is(monkeypatch):
    normaliser = type("VecNormalize", (), {"__module__": "stable_baselines3.common.vec_env"})
    monkeypatch.setattr("tests.envs.awkward.normaliser", normaliser, raising=False)
    with pytest.raises(UsageError, match=r"VecNormalize, .* rlctl normalises"):
        train("env=tests.envs.awkward:normaliser", *BRIEF)


def test_an_envs_own_argument_parser_sees_no_arguments():
    for workers in (0, 1):
        options = (*BRIEF, f"env.workers={workers}", f"checkpoint.path=run{workers}")
        assert command("train", *awkward("Scripted"), *options).status == 0
    assert command("eval", "run1", "--episodes", 2).status == 0


def test_lists_become_the_tuples_that_wrappers_and_envs_ask_for():
    resized = "env.wrappers=[{_target_: ResizeObservation, shape: [8, 6]}]"
    run = train(*awkward("Corner", side=20), resized, *BRIEF)
    assert only_policy(newest(run)).spaces.observations[0].shape == (8, 6, 3)
    assert learnt(awkward("Sized", size="[2,3]"), steps=2500) == 6


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (awkward("Tabled"), r"needs table, set in env\.kwargs\..* a factory function"),
        (awkward("thunk"), "returns a function, not an env. Name a function that calls it"),
        (awkward("NoInfo"), r"reset returns None as its info.* which may be empty"),
        (awkward("MultiAgentEnv"), "RLlib.* pettingzoo.ParallelEnv"),
        (
            ["env.wrappers=[{_target_: ResizeObservation, shape: [8, 6]}]"],
            "ResizeObservation cannot",
        ),
    ],
)
def test_a_refusal_gives_the_true_cause(overrides, message):
    with pytest.raises(UsageError, match=message) as refusal:
        train(*overrides, *BRIEF)
    assert "old Gym" not in str(refusal.value)


def test_the_remedy_for_an_rllib_env_works():
    assert learnt(awkward("MendedPair"), steps=1500) == 1


def test_rollouts_are_sized_by_all_agents():
    rows = metrics(train(*awkward("Crowd"), "steps=5000", "engine=eager", "algo.epochs=1"))
    assert 5000 <= rows[-1]["step"] < 2 * 5000
    few = train(*awkward("Crowd"), "env.num_envs=1", "steps=5000", "engine=eager", "algo.epochs=1")
    assert metrics(few)[0]["step"] == 2048
