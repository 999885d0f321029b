"""A user's module is used as given."""

from pathlib import Path

import numpy as np
import pytest

from rlctl.errors import UsageError
from rlctl.nets.own_modules import OwnModule
from rlctl.storage import checkpoint
from rlctl.storage.folder import RunFolder
from tests.cli.commands import rlctl
from tests.envs.shortcuts import tiny
from tests.support import TESTS, only_policy, resume, same_weights, train, weights
from tests.training.tiny import SMALL, differences, stopped


def using(encoder):
    return *tiny("Pixels"), *SMALL, f"network.encoder={TESTS}/nets/own_encoders.py:{encoder}"


def first_and_last(run):
    return only_policy(checkpoint.read(RunFolder(run).steps()[0])).model, weights(run)


def of_shape(arrays, *shape):
    return [name for name, array in arrays.items() if array.shape == shape]


def test_loaded_weights_start_the_run_and_then_learn():
    first, last = first_and_last(train(*using("pretrained")))
    (name,) = of_shape(first, 4, 3, 5, 5)
    assert (first[name] == 0.03125).all() and (last[name] != 0.03125).any()


def test_a_frozen_part_stays_as_it_is_with_its_statistics():
    first, last = first_and_last(train(*using("frozen")))
    backbone = of_shape(first, 4, 3, 5, 5) + of_shape(first, 3)
    assert len(backbone) == 5 and all(np.array_equal(first[name], last[name]) for name in backbone)
    (head,) = of_shape(first, 5, 64)
    assert not np.array_equal(first[head], last[head])


@pytest.mark.parametrize("encoder", ["with_modes", "only_batch_norm"])
def test_only_updates_run_in_training_mode_and_they_resume_exactly(encoder):
    unevaluated = train(*using(encoder))
    assert same_weights(unevaluated, train(*using(encoder), "eval.every=20"))
    (updates,) = (each for name, each in weights(unevaluated).items() if "num_batches" in name)
    assert updates == 6 * 10  # iterations times epochs
    assert differences(resume(stopped(*using(encoder))), unevaluated) == []


def test_a_linear_layer_is_slowed_by_its_inputs():
    two_steps = (
        "steps=64",
        "algo.horizon=32",
        "algo.epochs=2",
        "algo.lr=1e-3",
        "algo.max_gradient_norm=null",
    )
    first, last = first_and_last(train(*using("wide"), *two_steps))
    many, few = (
        np.abs(last[name] - first[name]).max()
        for name in of_shape(first, 3, 1200) + of_shape(first, 1600, 3)
    )
    assert many / few == pytest.approx((64 / 1200) ** 0.5, rel=0.3)


def test_a_handwritten_module_trains_and_exports():
    run = train(*using("Handwritten"))
    assert rlctl("export", run, "--format", "pt2").status == 0


@pytest.mark.parametrize(
    ("encoder", "message"),
    [("shared", "Make a new module on each call"), ("unflattened", r"gave \[2, 4, 4, 4\]")],
)
def test_a_module_that_cannot_work_is_refused(encoder, message):
    with pytest.raises(UsageError, match=message):
        train(*using(encoder), "network.shared=false")


def test_an_optional_parameter_keeps_its_default():
    Path("wide.py").write_text(
        "import torch\ndef make(shape, features=5):\n"
        "    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, features))"
    )
    assert OwnModule("wide.py:make", (1, 2, 2), same_padding=False).width == 5
