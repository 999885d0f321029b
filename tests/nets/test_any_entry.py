"""A user's module for any entry or for the whole body, and the attention encoder."""

from contextlib import closing

import numpy as np
import pytest
import torch

import rlctl
from rlctl.errors import UsageError
from tests.nets.entities import Nearest
from tests.support import TESTS, Notices, make_learner, only_policy, resume, train, weights
from tests.training.tiny import differences, stopped

FILE = TESTS / "nets" / "entities.py"
NEAREST, SHORT = f"env={FILE}:Nearest", ("env.num_envs=2", "algo.horizon=16", "steps=160")
ATTENTION = (NEAREST, "network.encoders.others=attention")


def shapes(run, prefix):
    return [array.shape for name, array in weights(run).items() if name.startswith(prefix)]


def test_a_module_for_vectors_is_the_whole_body_and_runs_natively():
    overrides, display = (*SHORT, f"network.encoder={FILE}:layer_norm_mlp"), Notices()
    run = train(*overrides, "engine=check", display=display)
    assert not display.messages
    assert shapes(run, "actor/")[:2] == [(64, 4), (64,)] == shapes(run, "critic/")[:2]
    assert not shapes(run, "actor/layer")
    with closing(make_learner(*overrides)) as learner:
        assert learner.engine.kind == "native"


def test_the_body_reads_all_entries_joined_and_resumes_exactly():
    overrides = (NEAREST, *SHORT, "engine=eager", "env.drop=[others]")
    overrides += (f"network.encoder={FILE}:with_an_option",)
    whole = train(*overrides)
    assert shapes(whole, "actor/body") == [(7, 2), (7,)]
    assert not differences(whole, resume(stopped(*overrides)))


@pytest.mark.parametrize(
    ("env", "entry", "inputs"), [(NEAREST, "agent", 2), ("env=Blackjack-v1", "0", 32)]
)
def test_a_module_can_read_one_vector_or_discrete_entry(env, entry, inputs):
    run = train(env, *SHORT, "engine=eager", f"network.encoders.{entry}={FILE}:as_for_images")
    assert shapes(run, f"actor/obs.{entry}/") == [(5, inputs), (5,)]


def test_attention_learns_which_entity_is_nearest_whatever_their_order():
    run = train(*ATTENTION, "env.kwargs.count=4", "steps=50000", "algo.gamma=0", "algo.epochs=4")
    assert rlctl.evaluate(run, 50, trust=True).mean_return > 0.75  # chance gets a third
    assert shapes(run, "obs.others/mean") == [(5,)]

    policy, env, generator = rlctl.load(run), Nearest(4), np.random.default_rng(0)
    for seed in range(20):
        seen, _ = env.reset(seed=seed)
        shuffled = seen | {"others": generator.permutation(seen["others"])}
        assert policy.act(seen, sample=False) == policy.act(shuffled, sample=False)
        assert policy.log_prob(seen, 0) == pytest.approx(policy.log_prob(shuffled, 0), abs=1e-4)


def test_attention_agrees_with_eager_torch_on_stacked_tables_and_exports():
    run = train(*ATTENTION, *SHORT, "env.stack=2", "engine=check")
    assert shapes(run, "obs.others/mean") == [(10,)]
    assert rlctl.export(run, "policy.onnx").path.exists()


def test_each_entity_keeps_its_own_frames_in_a_stack():
    with closing(
        make_learner(
            *ATTENTION, "env.stack=2", "network.normalise_observations=false", "engine=eager"
        )
    ) as learner:
        frames = torch.arange(120.0).view(1, 2, 12, 5)
        table = only_policy(learner).model.inputs([None, frames])[1]
    assert table[0, 1].tolist() == [5, 6, 7, 8, 9, 65, 66, 67, 68, 69]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            (NEAREST, "network.encoders.agent=attention"),
            r"obs.agent is float32\[2\], and attention",
        ),
        (("network=attention",), "needs a table of entities"),
    ],
)
def test_attention_refuses_what_is_no_table(overrides, message):
    with pytest.raises(UsageError, match=message):
        make_learner(*overrides)
